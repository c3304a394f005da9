"""A hook at the moment that a request leaves its slot's queue."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future

from .engine import engine_of

Fetch: TypeAlias = Callable[[Request], Coroutine[Any, Any, Response]]


def intercept_downloads(
    crawler: Crawler, send: Callable[[Request, Fetch], Coroutine[Any, Any, Response]]
) -> None:
    """Have `send` make each download, at the moment that it leaves its slot's queue.

    Middleware hooks run before that queue, where a request can sit for minutes, and offer no way to
    abandon a download. Scrapy has no public hook here.
    """
    handlers = engine_of(crawler).downloader.handlers
    if hasattr(handlers, "download_request_async"):
        download = handlers.download_request_async
        handlers.download_request_async = lambda request: send(request, download)
    else:
        original = handlers.download_request

        async def deferred_download(request: Request) -> Response:
            return await maybe_deferred_to_future(original(request, crawler.spider))  # type: ignore[no-any-return]

        handlers.download_request = lambda request, spider: deferred_from_coro(
            send(request, deferred_download)
        )
