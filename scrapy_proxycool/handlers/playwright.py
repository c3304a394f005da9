"""scrapy-playwright, whose browser takes its proxy from the context that a page opens in."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.datatypes import LocalCache

from ..classify.browser import BrowserError, is_crash, is_load_timeout, is_status_only
from ..compat.playwright import Browser
from ..compat.selfcheck import HookFailed, SelfCheck
from ..core.endpoint import DIRECT, Endpoint
from ..core.outcome import NOTHING
from ..doors.handler import Fetch
from ..doors.settings import handler_class
from ..errors import CannotCarry
from .base import OPT_OUT, SAFE_METHODS, Handler
from .contexts import MAX_REMEMBERED, Contexts, Profile
from .navigation import Navigation
from .transfer import Transfer

if TYPE_CHECKING:
    from playwright.async_api import Page

UNNAMED = "default"  # scrapy-playwright writes this name into the meta of a request without one
# Older ones answer a site's 401 with the login of the context's proxy.
OLDEST_PLAYWRIGHT = "1.65.3"


@dataclass(slots=True)
class _Visit:
    transfer: Transfer
    profile: Profile
    held: Page | None  # from an earlier response
    navigation: Navigation | None = None
    download: asyncio.Task[Response] | None = None
    rendering: asyncio.Task[Any] | None = None  # the same, unless Playwright has its own thread

    def interrupt(self) -> None:
        for task in {self.download, self.rendering}:
            if task and not task.done():
                task.get_loop().call_soon_threadsafe(task.cancel)


class PlaywrightHandler(Handler):
    name = "scrapy-playwright"
    schemes = frozenset({"http", "https", "socks4", "socks5", "socks5h", DIRECT.scheme})
    renders = True

    def __init__(self, settings: BaseSettings) -> None:
        super().__init__(settings)
        self._is_chromium = (settings.get("PLAYWRIGHT_BROWSER_TYPE") or "chromium") == "chromium"
        contexts = settings.getdict("PLAYWRIGHT_CONTEXTS")
        self._startup = {name: dict(arguments or {}) for name, arguments in contexts.items()}
        # Only the first request to a named context need give its arguments.
        self._named: LocalCache[str, dict[str, Any]] = LocalCache(MAX_REMEMBERED)
        self._contexts: list[Contexts] = []
        self._visits: dict[Request, _Visit] = {}

    def add_hooks(self, selfcheck: SelfCheck, scheme: str) -> None:
        selfcheck.add("keep proxy logins from sites", _refuse_old_playwright)
        selfcheck.add("give scrapy-playwright's pages their proxies", self._attach, scheme)

    def _attach(self, crawler: Crawler, scheme: str) -> None:
        """Open all of the browser's pages from now on, since opt-outs compete for its contexts."""
        browser = Browser(crawler, scheme)
        self._contexts.append(contexts := Contexts(browser, self._startup))
        browser.intercept_pages(partial(self._open_page, contexts))

    def carries(self, endpoint: Endpoint) -> bool:
        """A browser cannot log in to a SOCKS proxy."""
        if endpoint.scheme.startswith("socks") and (endpoint.user or endpoint.password):
            return False
        return super().carries(endpoint)

    def opts_out(self, request: Request) -> bool:
        if page := _page_of(request):
            held = self._profile_of(page)
            return bool(held and not held.endpoint and held.arguments.get("proxy"))
        return bool(self._arguments(request).get("proxy"))

    def session_of(self, request: Request) -> Hashable | None:
        if (page := _page_of(request)) and (held := self._profile_of(page)):
            return held.session
        return None if (name := _name_of(request)) == UNNAMED else name

    def retire(self, label: str) -> None:
        for contexts in self._contexts:
            contexts.retire(label)

    def discard(self, request: Request) -> None:
        if page := request.meta.pop("playwright_page", None):
            self._close_page(page)

    async def send(self, transfer: Transfer, fetch: Fetch) -> Response:
        request, held = transfer.request, _page_of(transfer.request)
        transfer.outcome = NOTHING
        # Only for the record, and for the guard: the browser does not read it.
        request.meta["proxy"] = None if transfer.endpoint.is_direct else transfer.endpoint.address
        visit = self._visits[request] = _Visit(transfer, self._profile(transfer, held), held)
        request.meta.pop("playwright_page", None)  # so that the handler asks us for a page
        request.headers.pop(b"Proxy-Authorization", None)  # the browser would give it to the site
        transfer.started = math.inf
        download = visit.download = asyncio.create_task(fetch(request))
        try:
            await asyncio.wait([download])
        finally:
            await self._end(visit)
        return self._result(visit, download)

    async def _end(self, visit: _Visit) -> None:
        transfer, navigation = visit.transfer, visit.navigation
        assert visit.download
        del self._visits[transfer.request]
        transfer.started = min(transfer.started, transfer.now())
        interrupted = not visit.download.done() or visit.download.cancelled()
        visit.interrupt()
        if navigation:
            stopping = asyncio.run_coroutine_threadsafe(navigation.stop(), navigation.loop)
            if interrupted:
                self._close_page(navigation.page)
            else:
                await asyncio.wrap_future(stopping)
        elif visit.held:
            transfer.request.meta["playwright_page"] = visit.held  # for the errback to close

    def _result(self, visit: _Visit, download: asyncio.Task[Response]) -> Response:
        transfer, navigation = visit.transfer, visit.navigation
        if navigation is None:
            download.result()
            raise CannotCarry("the handler opened its page in a context without the proxy")
        try:
            if download.cancelled():
                raise BrowserError(f"the document did not arrive whole: {navigation.failure}")
            return download.result()
        except Exception as error:
            transfer.outcome = navigation.outcome(error)
            if transfer.outcome is not NOTHING:
                raise
            transfer.document = navigation.document()
            if transfer.document and is_status_only(navigation.failure or ""):
                return transfer.document
            # These may pass next time, whereas a page method would only fail again.
            if is_crash(error) or is_load_timeout(error):
                self._close_page(navigation.page)  # or it would hold a context until its retry
                raise BrowserError(str(error)) from error
            raise

    def _profile(self, transfer: Transfer, page: Page | None) -> Profile:
        request, endpoint, session = transfer.request, transfer.endpoint, transfer.session
        name, arguments = _name_of(request), self._arguments(request)
        if not self.carries(endpoint):
            raise CannotCarry(f"a browser cannot use {endpoint.label}")
        if page:
            if (held := self._profile_of(page)) is None or held.endpoint is None:
                raise CannotCarry(f'meta["playwright_page"] was opened without a proxy; {OPT_OUT}')
            name, arguments = held.name, {**held.arguments}
            arguments.pop("proxy", None)
            request.meta["playwright_context"] = name  # for a retry, which goes without the page
        if arguments.get("user_data_dir"):
            raise CannotCarry(
                "a context with user_data_dir can be open only once, so it cannot change proxies;"
                f" give it a proxy of its own, or {OPT_OUT}"
            )
        single_use = transfer.new_connection and session is None
        variant = repr(arguments) if name == UNNAMED else None
        if not endpoint.is_direct:
            arguments["proxy"] = self._proxy(endpoint)
        return Profile(name, arguments, endpoint, session, variant, single_use, transfer.life)

    def _proxy(self, endpoint: Endpoint) -> dict[str, str]:
        # A browser always leaves it to a SOCKS5 proxy to resolve names.
        proxy = {"server": endpoint.address.replace("socks5h:", "socks5:")}
        if endpoint.user or endpoint.password:
            proxy.update(username=endpoint.user, password=endpoint.password)
        if self._is_chromium:
            proxy["bypass"] = "<-loopback>"  # cancels its built-in exceptions
        return proxy

    def _arguments(self, request: Request) -> dict[str, Any]:
        name, given = _name_of(request), request.meta.get("playwright_context_kwargs")
        if name != UNNAMED:
            earlier = self._named.pop(name, {})
            given = self._named[name] = {**earlier, **(given or {})}
        return {**self._startup.get(name, {}), **(given or {})}

    async def _open_page(self, contexts: Contexts, request: Request) -> Page:
        if (visit := self._visits.get(request)) is None:
            profile = Profile.outside_pool(_name_of(request), self._arguments(request))
            return await contexts.new_page(request, profile)
        if visit.navigation:  # the handler starts again when its browser has crashed
            await visit.navigation.stop()
            if visit.navigation.has_begun and request.method not in SAFE_METHODS:
                raise BrowserError(f"the browser closed during the {request.method}")
        transfer, visit.rendering = visit.transfer, asyncio.current_task()
        transfer.started, transfer.first_byte, transfer.answered_at = math.inf, None, None
        transfer.reloaded = None
        page = await self._page_for(visit, contexts)
        visit.navigation = Navigation(transfer, page)
        visit.navigation.interrupt = visit.interrupt
        return page

    async def _page_for(self, visit: _Visit, contexts: Contexts) -> Page:
        request, held = visit.transfer.request, visit.held
        if held is None or held.is_closed():
            return await contexts.new_page(request, visit.profile)
        if (profile := self._profile_of(held)) and profile.endpoint == visit.profile.endpoint:
            await held.unroute("**")  # as the handler does for a page that it is given
            request.meta["playwright_page"] = held
            return held
        # A page cannot change proxies, so one with the same cookies takes its place.
        cookies: Any = await held.context.cookies()
        await held.close()
        page = await contexts.new_page(request, visit.profile)
        with suppress(Exception):  # the browser has crashed, as the navigation will find
            await page.context.add_cookies(cookies)
        return page

    def _profile_of(self, page: Page) -> Profile | None:
        return next(filter(None, (each.profile_of(page) for each in self._contexts)), None)

    def _close_page(self, page: Page) -> None:
        for contexts in self._contexts:
            contexts.close_page(page)


def browser_schemes(settings: BaseSettings) -> list[str]:
    """The URL schemes whose download handler is scrapy-playwright's."""
    return [
        scheme
        for scheme in ("http", "https")
        for each in getattr(handler_class(settings, scheme), "__mro__", ())
        if each.__name__ == "ScrapyPlaywrightDownloadHandler"
    ]


def _refuse_old_playwright(crawler: Crawler) -> None:
    if _release(installed := version("playwright")) < _release(OLDEST_PLAYWRIGHT):
        raise HookFailed(
            f"Playwright {installed} can give a proxy's login to a site that answers 401; "
            f"run pip install 'playwright>={OLDEST_PLAYWRIGHT}', and then playwright install"
        )


def _release(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)[:3]]


def _name_of(request: Request) -> str:
    name: str = request.meta.get("playwright_context", UNNAMED)
    return name


def _page_of(request: Request) -> Page | None:
    page = request.meta.get("playwright_page")
    return page if page and not page.is_closed() else None
