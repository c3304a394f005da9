"""The two middlewares that the add-on installs for sessions."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware

from .crawl.record import is_for_the_pool, options_to_extend
from .crawl.wiring import Runtime
from .middleware import ProxyCoolMiddleware

if TYPE_CHECKING:
    from typing_extensions import Self


def _runtime_of(crawler: Crawler) -> Runtime | None:
    middleware = crawler.get_downloader_middleware(ProxyCoolMiddleware)
    return middleware.runtime if middleware else None


class SessionJars:
    """Stands just before Scrapy's cookies. A request waits here until its session is set up."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @cached_property
    def _runtime(self) -> Runtime | None:
        return _runtime_of(self._crawler)

    async def process_request(self, request: Request, spider: Spider | None = None) -> None:
        if runtime := self._runtime:
            if not runtime.selfcheck.passed:
                await runtime.selfcheck.run()
            await runtime.sessions.join(request)

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Response:
        if self._runtime:
            self._runtime.sessions.part(request)
        return response

    def process_exception(
        self, request: Request, exception: Exception, spider: Spider | None = None
    ) -> None:
        if self._runtime:
            self._runtime.sessions.part(request)


class SessionInheritance(BaseSpiderMiddleware):
    """If the spider sets its sessions up, a callback's requests stay in their page's session."""

    @cached_property
    def _runtime(self) -> Runtime | None:
        runtime = _runtime_of(self.crawler)
        return runtime if runtime and runtime.lives.has_hook else None

    def get_processed_request(self, request: Request, response: Response | None) -> Request:
        parent = response.request if response else None
        if not (self._runtime and parent and is_for_the_pool(request)):
            return request
        reader, meta, options = self._runtime.reader, request.meta, options_to_extend(request)
        if options is None or "session" in options:
            return request
        claim, own = reader.claim(parent), reader.claim(request)
        if claim and claim.session is not None and not (own and own.session is not None):
            # With other tags or another jar, it would not be the session that has logged in.
            named = options_to_extend(parent) or {}
            tags = {"tags": named["tags"]} if "tags" in named else {}
            meta["proxycool"] = {"session": claim.session, **tags, **options}
            for name in ("cookiejar", "playwright_context"):
                if name in parent.meta:
                    meta.setdefault(name, parent.meta[name])
        return request
