"""A hook at the moment that a request leaves its slot's queue."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeAlias

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future

from .engine import engine_of
from .selfcheck import override
from .tls import certificate_check

Fetch: TypeAlias = Callable[[Request], Coroutine[Any, Any, Response]]


def intercept_downloads(
    crawler: Crawler, send: Callable[[Request, Fetch], Coroutine[Any, Any, Response]]
) -> None:
    """Have `send` make each download, at the moment that it leaves its slot's queue.

    Middleware hooks run before that queue, where a request can sit for minutes, and offer no way to
    abandon a download. Scrapy has no public hook here.
    """

    def start(request: Request, fetch: Fetch) -> Coroutine[Any, Any, Response]:
        certificate_check.set(None)  # the reactor may call us in another download's context
        return send(request, fetch)

    def wrap_coroutine(fetch: Fetch) -> Fetch:
        return lambda request: start(request, fetch)

    def wrap_deferred(download: Any) -> Any:
        fetch = _awaiting(crawler, download)
        return lambda request, spider: deferred_from_coro(start(request, fetch))

    downloader = engine_of(crawler).downloader
    if hasattr(downloader.handlers, "download_request_async"):
        override(downloader.handlers, "download_request_async", wrap_coroutine, downloader)
    else:
        override(downloader.handlers, "download_request", wrap_deferred, downloader)


def unhooked_fetch(crawler: Crawler) -> Fetch:
    handlers = engine_of(crawler).downloader.handlers
    if hasattr(handlers, "download_request_async"):
        return partial(type(handlers).download_request_async, handlers)
    return _awaiting(crawler, partial(type(handlers).download_request, handlers))


def _awaiting(crawler: Crawler, download: Any) -> Fetch:
    async def fetch(request: Request) -> Response:
        return await maybe_deferred_to_future(download(request, crawler.spider))  # type: ignore[no-any-return]

    return fetch
