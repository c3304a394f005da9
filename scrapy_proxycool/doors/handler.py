"""A download handler around the user's own. Unlike a middleware, it runs after the slot's queue."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, ClassVar, TypeAlias

import scrapy
from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured, NotSupported
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from scrapy.utils.misc import build_from_crawler
from twisted.internet.defer import Deferred, maybeDeferred

from . import guard
from .settings import handler_class
from .wrapper import Wrapper

logger = logging.getLogger(__name__)

Fetch: TypeAlias = Callable[[Request], Coroutine[Any, Any, Response]]
Send: TypeAlias = Callable[[Request, Fetch], Coroutine[Any, Any, Response]]

TAKES_DEFERREDS = scrapy.version_info < (2, 14)


class HandlerWrapper(Wrapper):
    lazy = False
    scheme: ClassVar[str]

    def __init__(self, crawler: Crawler, handler: Any = None) -> None:
        super().__init__(crawler, handler)
        self._crawler = crawler
        self._problem: str | None = None
        self.send: Send | None = None  # makes each download, with `fetch`

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> HandlerWrapper:
        kind: Any = handler_class(crawler.settings, cls.scheme)
        is_lazy = getattr(kind, "lazy", True)
        return cls(crawler, None if is_lazy else build_from_crawler(kind, crawler))

    def load(self) -> Any:
        """The user's handler, built now if it is lazy, or None if it cannot be."""
        if self.wrapped is None and self._problem is None:
            kind: Any = handler_class(self._crawler.settings, self.scheme)
            try:
                self.wrapped = build_from_crawler(kind, self._crawler)
            except Exception as error:
                if not isinstance(error, NotConfigured):
                    logger.exception("The download handler for %s cannot be loaded", self.scheme)
                self._problem = str(error)
        return self.wrapped

    async def fetch(self, request: Request) -> Response:
        guard.check(request)
        if (handler := self.load()) is None:
            raise NotSupported(f"Unsupported URL scheme '{self.scheme}': {self._problem}")
        download = handler.download_request
        if inspect.iscoroutinefunction(download) and not TAKES_DEFERREDS:
            pending: Awaitable[Response] = download(request)
        else:
            pending = _result_of(download, request, self._crawler.spider)
        return await pending

    async def _download(self, request: Request) -> Response:
        return await (self.send(request, self.fetch) if self.send else self.fetch(request))

    async def _close(self) -> None:
        if close := getattr(self.wrapped, "close", None):
            await (close() if inspect.iscoroutinefunction(close) else _result_of(close))

    def _download_deferred(self, request: Request, spider: Spider) -> Deferred[Response]:
        return deferred_from_coro(self._download(request))

    def _close_deferred(self) -> Deferred[None]:
        return deferred_from_coro(self._close())

    download_request: Any = _download_deferred if TAKES_DEFERREDS else _download
    close: Any = _close_deferred if TAKES_DEFERREDS else _close


async def _result_of(function: Callable[..., Any], *arguments: object) -> Any:
    return await maybe_deferred_to_future(maybeDeferred(function, *arguments))


class HttpWrapper(HandlerWrapper):
    scheme = "http"


class HttpsWrapper(HandlerWrapper):
    scheme = "https"


WRAPPERS = {each.scheme: each for each in (HttpWrapper, HttpsWrapper)}
