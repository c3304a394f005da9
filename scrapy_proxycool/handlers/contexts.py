"""The contexts of one browser: which one a page opens in, and when each is closed.

A context has one proxy for life. It is shared by the requests with the same `Profile`, and closed
only while it has no page. The cookies of a session outlive its context, and go into its next
one, for as long as the same life of the session lasts.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Coroutine, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from scrapy import Request
from scrapy.utils.datatypes import LocalCache

from ..classify.browser import BrowserError
from ..compat.playwright import Browser
from ..core.endpoint import Endpoint
from ..errors import WaitExpired

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, Page

# Without PLAYWRIGHT_MAX_CONTEXTS, a long list would otherwise leave a context for every proxy.
MAX_IDLE_CONTEXTS = 32
MAX_REMEMBERED = 10_000
MIN_PATIENCE = 60.0

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True, repr=False)
class Profile:
    """What a request needs of a context."""

    name: str  # as the spider knows it
    arguments: dict[str, Any] = field(compare=False)  # with the proxy's login
    endpoint: Endpoint | None = None  # None outside the pool
    session: Hashable | None = None
    variant: Hashable = None  # whatever else keeps two contexts apart
    single_use: bool = False
    life: str | None = None  # of the session

    @classmethod
    def outside_pool(cls, name: str, arguments: dict[str, Any]) -> Profile:
        return cls(name, arguments, variant=repr(arguments.get("proxy")))

    @property
    def owner(self) -> Hashable | None:
        """Whose cookies the context keeps, if they matter to anyone."""
        if self.endpoint is None:
            return (self.name,)
        return None if self.session is None else (self.name, self.session, self.life)


@dataclass(eq=False, repr=False)
class _Context:
    name: str  # as scrapy-playwright knows it
    profile: Profile
    live: BrowserContext
    owner: Hashable | None
    retired: bool = False  # takes no more requests
    opening: int = 0
    pages: dict[Page, bool] = field(default_factory=dict)  # whether a callback is to close it
    closed: asyncio.Future[None] = field(default_factory=asyncio.Future)

    @property
    def is_idle(self) -> bool:
        return not (self.opening or self.pages)

    async def unless_closed(self, call: Coroutine[Any, Any, _T]) -> _T:
        """Playwright never answers a call that is opening a page when its browser crashes."""
        task = asyncio.create_task(call)
        either: list[asyncio.Future[Any]] = [task, self.closed]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if task.cancel():
            raise BrowserError("the browser context closed while a page was opening")
        return task.result()


class Contexts:
    """Runs on Playwright's event loop, which on Windows is not Scrapy's."""

    def __init__(self, browser: Browser, startup: dict[str, dict[str, Any]]) -> None:
        self._browser = browser
        self._startup = dict(startup)
        self._open: list[_Context] = []  # the least recently used first
        self._storage: LocalCache[Hashable, Any] = LocalCache(MAX_REMEMBERED)
        self._serials = itertools.count(1)
        self._lock = asyncio.Lock()  # held to open or close a context, never to wait for room
        self._freed = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._loop: asyncio.AbstractEventLoop | None = None

    def profile_of(self, page: Page) -> Profile | None:
        return next((each.profile for each in self._open if each.live is page.context), None)

    def retire(self, label: str) -> None:
        """May be called from any thread."""
        if self._loop:
            self._loop.call_soon_threadsafe(self._retire, label)

    def close_page(self, page: Page) -> None:
        """May be called from any thread."""
        if self._loop and self.profile_of(page):
            self._loop.call_soon_threadsafe(lambda: self._spawn(_close(page)))

    async def new_page(self, request: Request, profile: Profile) -> Page:
        self._loop = asyncio.get_running_loop()
        # An interrupted scrapy-playwright would lose one of its places for good.
        opening: asyncio.Task[Page] = self._spawn(self._new_page(request, profile))
        try:
            return await asyncio.shield(opening)
        except asyncio.CancelledError:
            self._spawn(_close_once_open(opening))
            raise

    async def _new_page(self, request: Request, profile: Profile) -> Page:
        while (context := await self._reserve(profile)) is None:
            await self._wait_for_room(max(MIN_PATIENCE, request.meta.get("download_timeout") or 0))
        try:
            opening = self._browser.new_page(request, context.name, profile.arguments)
            page = await context.unless_closed(opening)
            self._track(context, page, held=bool(request.meta.get("playwright_include_page")))
            return page
        finally:
            context.opening -= 1
            self._released()

    async def _reserve(self, profile: Profile) -> _Context | None:
        async with self._lock:
            self._adopt_startup_contexts()
            usable = (each for each in self._open if each.profile == profile and not each.retired)
            if (context := next(usable, None)) is None:
                if not await self._make_room():
                    self._freed.clear()
                    return None
                context = await self._create(profile)
            self._open.sort(key=lambda each: each is context)
            context.opening += 1
            return context

    async def _make_room(self) -> bool:
        while self._browser.is_full:
            if not (idle := [each for each in self._open if each.is_idle]):
                return False
            # A context that keeps nobody's cookies is the cheapest to replace.
            await self._close(min(idle, key=lambda each: (not each.retired, bool(each.owner))))
        return True

    async def _wait_for_room(self, patience: float) -> None:
        try:
            await asyncio.wait_for(self._freed.wait(), patience)
        except asyncio.TimeoutError:
            if all(held for each in self._open for held in each.pages.values()):
                raise WaitExpired(
                    f"for {patience:g}s, every browser context has had a page that the spider"
                    " holds; close those pages, or raise PLAYWRIGHT_MAX_CONTEXTS"
                ) from None

    async def _create(self, profile: Profile) -> _Context:
        owner, arguments = profile.owner, profile.arguments
        for earlier in [each for each in self._open if owner and each.owner == owner]:
            await self._save_storage(earlier)
            earlier.owner, earlier.retired = None, True
        if owner in self._storage:
            arguments = {**arguments, "storage_state": self._storage[owner]}
        name = profile.name
        if profile.endpoint or name in self._browser.contexts:
            name = f"{name} #{next(self._serials)}"
        if profile.endpoint:
            name += f" via {profile.endpoint.label}"
        context = self._add(name, profile, await self._browser.new_context(name, arguments))
        self._storage.pop(owner, None)
        return context

    def _adopt_startup_contexts(self) -> None:
        """PLAYWRIGHT_CONTEXTS take places too, and may have to give them up."""
        for name in [name for name in self._startup if name in self._browser.contexts]:
            profile = Profile.outside_pool(name, self._startup.pop(name))
            if all(each.name != name for each in self._open):
                self._add(name, profile, self._browser.contexts[name])

    def _add(self, name: str, profile: Profile, live: BrowserContext) -> _Context:
        context = _Context(name, profile, live, profile.owner, retired=profile.single_use)

        async def opened(page: Page) -> None:
            # A callback may open pages itself. Nobody would close a site's pop-up.
            if await page.opener() is None and page not in context.pages:
                self._track(context, page, held=True)

        live.on("page", opened)
        live.on("close", lambda _: self._forget(context))
        self._open.append(context)
        return context

    def _track(self, context: _Context, page: Page, *, held: bool) -> None:
        def closed(_: Page) -> None:
            context.pages.pop(page, None)
            self._released()

        if not page.is_closed():
            context.pages[page] = held
            page.once("close", closed)

    def _retire(self, label: str) -> None:
        for context in self._open:
            if context.profile.endpoint and context.profile.endpoint.label == label:
                context.retired = True
        self._released()

    def _released(self) -> None:
        self._freed.set()
        if self._next_unwanted():
            self._spawn(self._close_unwanted())

    def _next_unwanted(self) -> _Context | None:
        idle = [each for each in self._open if each.is_idle]
        pooled = [each for each in idle if each.profile.endpoint]
        unwanted = [each for each in idle if each.retired] or pooled[:-MAX_IDLE_CONTEXTS]
        return unwanted[0] if unwanted else None

    async def _close_unwanted(self) -> None:
        async with self._lock:
            while context := self._next_unwanted():
                await self._close(context)

    async def _close(self, context: _Context) -> None:
        await self._save_storage(context)
        await _close(context.live)
        self._forget(context)

    async def _save_storage(self, context: _Context) -> None:
        if context.owner and not context.profile.arguments.get("user_data_dir"):
            with suppress(Exception):  # the browser has crashed, and taken the cookies with it
                reading = context.live.storage_state()
                self._storage[context.owner] = await context.unless_closed(reading)

    def _forget(self, context: _Context) -> None:
        if context in self._open:
            self._open.remove(context)
            context.closed.set_result(None)
            self._freed.set()

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _close(target: Page | BrowserContext) -> None:
    with suppress(Exception):  # it went with its browser
        await target.close()


async def _close_once_open(opening: asyncio.Task[Page]) -> None:
    with suppress(Exception):
        await (await opening).close()
