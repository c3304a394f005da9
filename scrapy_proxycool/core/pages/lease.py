"""The two answers that a page can get when it asks for an endpoint."""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from ..outcome import Answer
from ..states import Key, State

if TYPE_CHECKING:
    from ..records import Breaker, Proxy, Route, Site
    from ..selection.pace import Gate
    from ..selection.rings import Rings
    from ..selection.sessions import Session
    from .deadlines import Watch
    from .page import Page


class Lease:
    """An endpoint, lent to a page for one attempt."""

    __slots__ = (
        "answer",
        "elapsed",
        "endpoint",
        "expires",
        "gates",
        "generations",
        "is_blamed",
        "is_checked",
        "is_in_doubt",
        "issued",
        "moved_from",
        "pace_cuts",
        "page",
        "probed",
        "proxy",
        "rings",
        "serial",
        "session",
        "session_id",
        "site",
        "size",
        "started",
        "tier",
        "timeout",
        "trial",
        "url",
        "was_test",
        "watch",
    )

    def __init__(self, page: Page, rings: Rings, proxy: Proxy, site: Site, now: float) -> None:
        self.page = page
        self.url = page.url
        self.endpoint = proxy.endpoint
        self.tier = rings.tier
        self.session_id = ""  # fills a {session} placeholder
        self.moved_from: str | None = None
        self.issued = self.started = self.expires = now
        self.elapsed = self.timeout = 0.0
        self.serial = 0  # set as it departs
        self.size = 0  # the bytes that travelled
        # The rest is for the core alone.
        self.rings = rings
        self.proxy = proxy
        self.site = site
        self.session: Session | None = None
        self.answer: Answer | None = None
        self.pace_cuts = 0
        self.gates: tuple[Gate, ...] = ()  # whose turn it holds
        self.watch: Watch | None = None
        self.was_test = False  # of a tier
        self.is_blamed = False
        self.is_checked = False  # its answer was withheld, and then borne out
        self.is_in_doubt = False  # its answer may be a lie, and nothing has settled that
        self.generations: dict[Breaker, int] = {proxy: proxy.generation, site: site.generation}
        if site.routes and (route := self.route):
            self.generations[route] = route.generation
        self.probed = [each for each in self.generations if each.state is State.PROBE_ALLOWED]
        self.trial = not proxy.is_credible or any(each is not site for each in self.probed)

    @property
    def is_probe(self) -> bool:
        return bool(self.probed)

    @property
    def probes(self) -> list[Key]:
        return [each.key for each in self.probed]

    @property
    def route(self) -> Route | None:
        return self.site.routes.get(self.proxy.label)

    @property
    def is_pinned(self) -> bool:
        """Whether its retry would have to go the same way."""
        session = self.session
        return session is not None and session.settled and session.id == self.session_id

    def is_current(self, breaker: Breaker) -> bool:
        # A route that had no record when the lease was issued was in its first generation.
        return self.generations.get(breaker, 0) == breaker.generation

    @property
    def is_stale(self) -> bool:
        route = self.route if self.site.routes else None
        return not (
            self.is_current(self.proxy)
            and self.is_current(self.site)
            and (route is None or self.is_current(route))
        )


class Lack(Enum):
    """What a page waits for, in the words that the user reads."""

    CAPACITY = "a free download"
    PACE = "its turn"
    OWN_EXIT = "a proxy that no other session has"
    ENDPOINT = "a working proxy"
    ROUTE = "a proxy that the site accepts"
    SITE = "the site to recover"
    SESSION = "its session's proxy"

    @property
    def is_queueing(self) -> bool:
        """Nothing is wrong: the page's turn will come, however long that takes."""
        return self in (Lack.CAPACITY, Lack.PACE, Lack.OWN_EXIT)


class Block(NamedTuple):
    """Why a page must wait. Pages with equal blocks wait for the same thing."""

    lack: Lack
    site: str | None = None
    label: str | None = None
    detail: Hashable = None
    is_shared: bool = False  # it may lift when another site gives an endpoint back


class Wait(NamedTuple):
    block: Block
    until: float | None = None  # when to ask again, if no event would tell
