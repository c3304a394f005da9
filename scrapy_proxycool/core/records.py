"""What the pool remembers about endpoints, routes and sites.

Only `health.registry` writes the plain fields. Each part that a record holds belongs to the module
that defines it. Serial numbers order attempts by when they were sent.
"""

from __future__ import annotations

import math
from enum import IntEnum, auto
from typing import TYPE_CHECKING

from .endpoint import Endpoint
from .health.answers import Answers
from .health.latency import Latency
from .health.suspicion import Doubt, Noise, Suspicion
from .pages.stall import Stall
from .selection.pace import AccountPace, SitePace
from .selection.rank import Score, SiteRank
from .selection.tiers import SiteTier
from .states import UNLIMITED, Key, State, Transition

if TYPE_CHECKING:
    from .pages.lease import Lease
    from .pages.page import Kind
    from .selection.rings import Rings
    from .selection.sessions import Session

RECENT_SERVERS = 64


class Breaker:
    """The health of an endpoint (no site), a site (no label) or a route (both)."""

    __slots__ = (
        "deadline",
        "down_since",
        "earliest_probe",
        "generation",
        "history",
        "label",
        "level",
        "load",
        "site",
        "state",
        "suspicion",
        "window",
    )

    def __init__(self, label: str | None, site: str | None) -> None:
        self.label = label
        self.site = site
        self.state = State.ELIGIBLE
        self.generation = 0
        self.window = UNLIMITED
        self.load = 0  # leases of this generation that are out
        self.level = 0.0  # how many times the next pause is doubled
        self.down_since = -math.inf  # when it last left `eligible`
        self.deadline: float | None = None
        self.earliest_probe = math.inf  # how far its pause may be cut short
        self.history: tuple[Transition, ...] = ()
        self.suspicion: Suspicion | None = None

    @property
    def key(self) -> Key:
        return self.label, self.site


class Standing(IntEnum):
    """What an endpoint in service has shown, best first. All but the first get only trials."""

    WORKING = 0
    RETURNING = auto()  # worked before a pause, or in an earlier run
    UNTRIED = auto()
    UNPROMISING = auto()  # has done nothing but fail


class Proxy(Breaker):
    """The record of an endpoint, made when it is first needed."""

    __slots__ = (
        "advert",
        "answered",
        "answered_at",
        "elsewhere_at",
        "endpoint",
        "has_served",
        "in_flight",
        "last_answer",
        "last_site",
        "listed",
        "pace",
        "proven",
        "refused_logins",
        "score",
        "sole_answer",
        "throttled_at",
    )
    label: str

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint.label, None)
        self.endpoint = endpoint
        self.listed = True
        self.proven = False  # has brought an answer from some site, in any run
        self.has_served = False  # has brought a page in this run
        self.sole_answer: int | None = None  # the digest, while all its pages have had one
        self.answered = 0  # the latest attempt of this run that brought an answer
        self.answered_at = self.elsewhere_at = -math.inf
        self.last_site = ""
        self.in_flight = 0
        self.refused_logins = 0
        # A gateway's first exit says little about it, so it does not start with one request.
        self.window = UNLIMITED if endpoint.rotating else 1
        self.last_answer = (0, "")  # digest and URL, kept by health.answers
        self.advert: int | None = None  # the digest of a body with which it was caught lying
        self.score = Score()
        self.pace: AccountPace | None = None
        self.throttled_at: str | None = None  # the site of a 429 since a success, kept by pace

    @property
    def standing(self) -> Standing | None:
        if not (self.listed and self.window):
            return None
        eligible = self.state is State.ELIGIBLE
        if eligible and (self.answered or self.endpoint.rotating):
            return Standing.WORKING
        if eligible and not self.suspicion:
            return Standing.RETURNING if self.proven else Standing.UNTRIED
        return Standing.RETURNING if self.proven and not eligible else Standing.UNPROMISING

    @property
    def is_credible(self) -> bool:
        """Whether a failure through it could well be somebody else's."""
        return bool(self.answered) or self.endpoint.rotating

    def answered_elsewhere_at(self, site: str) -> float:
        return self.elsewhere_at if site == self.last_site else self.answered_at


class Route(Breaker):
    """An endpoint as one site sees it. Most never fail, and those have no record."""

    __slots__ = ("has_served",)
    label: str
    site: str

    def __init__(self, label: str, site: str, has_served: bool) -> None:
        super().__init__(label, site)
        self.has_served = has_served


class Site(Breaker):
    __slots__ = (
        "answers",
        "closed_routes",
        "doubt",
        "has_pages",
        "heard",
        "in_use",
        "last_served",
        "latencies",
        "leases",
        "noise",
        "owners",
        "pace",
        "rank",
        "routes",
        "servers",
        "stalls",
        "tier",
        "warned_after",
    )
    site: str

    def __init__(self, name: str, turn: int) -> None:
        super().__init__(None, name)
        self.routes: dict[str, Route] = {}
        self.closed_routes: set[str] = set()
        self.leases: dict[Lease, None] = {}
        self.in_use: dict[str, int] = {}  # leases by endpoint
        self.has_pages = False  # it has served more than robots.txt, errors and redirects
        self.heard = 0  # its refusals and errors, less its silences through endpoints that work
        self.last_served = 0
        self.warned_after = -1  # `last_served` at the latest warning of a stall, kept by patience
        self.servers: dict[Proxy, int] = {}  # those that served it lately, the latest last
        self.latencies = (Latency(), Latency())  # of plain requests, and of a browser's
        self.answers = Answers()
        self.doubt = Doubt()
        self.noise = Noise()
        self.pace = SitePace()
        self.rank = SiteRank(turn)
        self.tier: SiteTier | None = None
        self.stalls: dict[Kind, Stall] = {}
        self.owners: dict[str, Session] = {}  # by endpoint, under `session_exclusive`

    def has_served_through(self, proxy: Proxy) -> bool:
        """On a list too long to remember, a page from any site will do."""
        route = self.routes.get(proxy.label)
        if route is not None:
            return route.has_served
        return proxy in self.servers or (proxy.has_served and len(self.servers) >= RECENT_SERVERS)

    def open_routes(self, rings: Rings) -> int:
        """At least so many of those working endpoints are not cooling here."""
        return len(rings.working) - len(self.closed_routes)

    @property
    def is_in_doubt(self) -> bool:
        """Whether it is out of service, or its pages have been ruled out as the cause."""
        return self.doubt.trouble or self.state is not State.ELIGIBLE

    @property
    def has_answered(self) -> bool:
        """A proxy's own error may pass for the site's, so a stray one does not count."""
        return bool(self.servers) or self.heard > 0

    @property
    def awaits_verdict(self) -> bool:
        """Its pages are failing, and with no control to send, those that are out will decide."""
        awaits = self.doubt.awaits
        return bool(awaits) and any(0 < each.serial <= awaits for each in self.leases)

    @property
    def is_idle(self) -> bool:
        """Whether nothing would be lost, beyond what can be learned again, if it were forgotten."""
        wanted = any(stall.demand for stall in self.stalls.values())
        busy = wanted or self.leases or self.owners or self.answers.withheld
        return bool(self.window) and not (busy or self.closed_routes)
