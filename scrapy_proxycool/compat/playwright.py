"""The step at which scrapy-playwright's handler finds a context for a request and opens a page.

The handler has no public way to close a context, or to make room for one. Taking over this step
also keeps the proxy's login out of `meta`, where the handler would otherwise have to find it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.crawler import Crawler

from .selfcheck import override
from .wrappers import download_handler

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, Page


class Browser:
    """One instance of the handler. Scrapy makes one for http and another for https."""

    def __init__(self, crawler: Crawler, scheme: str) -> None:
        self._crawler = crawler
        self._handler = handler = download_handler(crawler, scheme)
        self._create_page = handler._create_page
        self._create_context = handler._create_browser_context
        self._wrappers = handler.context_wrappers
        self._places = handler.context_semaphore if handler.config.max_contexts else None

    def intercept_pages(self, open_page: Callable[[Request], Awaitable[Page]]) -> None:
        override(
            self._handler, "_create_page", lambda _: lambda request, spider: open_page(request)
        )

    @property
    def contexts(self) -> dict[str, BrowserContext]:
        return {name: each.context for name, each in self._wrappers.items()}

    @property
    def is_full(self) -> bool:
        """Whether PLAYWRIGHT_MAX_CONTEXTS are open."""
        return self._places is not None and self._places.locked()

    async def new_context(self, name: str, arguments: dict[str, Any]) -> BrowserContext:
        wrapper = await self._create_context(
            name=name, context_kwargs=arguments, spider=self._crawler.spider
        )
        context: BrowserContext = wrapper.context
        return context

    async def new_page(self, request: Request, name: str, arguments: dict[str, Any]) -> Page:
        # Without the arguments, a context that has just crashed would reopen with no proxy.
        meta = {**request.meta, "playwright_context": name, "playwright_context_kwargs": arguments}
        page: Page = await self._create_page(
            request=request.replace(meta=meta), spider=self._crawler.spider
        )
        return page
