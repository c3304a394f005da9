"""What the pool remembers about endpoints, routes, sites and sessions.

Only `breakers` writes the plain fields, unless another writer is named. Each part that a record
holds belongs to the module that defines it. Serial numbers order attempts by when they were sent.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from .choice.rank import MAX_SCORES, Score, SiteRank
from .endpoint import Endpoint, Kind
from .outcome import Outcome, Suspect
from .pace.gates import AccountPace, SitePace
from .policy import Policy
from .recent import Recent
from .states import UNLIMITED, Key, State, Transition
from .truth import Truth
from .waiting.latency import Latency
from .waiting.stall import Stall

RECENT_SERVERS = 64
HANDFUL = 8  # requests of the pool's own, which each site is allowed from the start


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
        "was_probed_by_control",
        "window",
    )
    suspect: Suspect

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
        self.was_probed_by_control = False  # the last time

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
        "address",
        "agreed_at",
        "answered",
        "answered_at",
        "elsewhere_at",
        "endpoint",
        "has_failed",
        "in_flight",
        "last_served",
        "last_site",
        "listed",
        "pace",
        "proven",
        "refused_logins",
        "score",
        "throttled_at",
    )
    label: str
    suspect = Suspect.ENDPOINT

    def __init__(self, endpoint: Endpoint, address: str = "") -> None:
        super().__init__(endpoint.label, None)
        self.endpoint = endpoint
        self.address = address or endpoint.label  # what sites know it by: see Breakers.add
        self.listed = True
        self.proven = False  # has brought an answer from some site, in any run
        self.last_served = 0  # the latest attempt of this run that brought a page
        self.agreed_at = ""  # a site where it got the same page as another exit, kept by inquiries
        self.has_failed = False
        self.answered = 0  # the latest attempt of this run that brought an answer
        self.answered_at = self.elsewhere_at = -math.inf
        self.last_site = ""
        self.in_flight = 0
        self.refused_logins = 0
        # A gateway's first exit says little about it, so it does not start with one request.
        self.window = UNLIMITED if endpoint.rotating else 1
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
        if eligible and not self.has_failed:
            return Standing.RETURNING if self.proven else Standing.UNTRIED
        return Standing.RETURNING if self.proven and not eligible else Standing.UNPROMISING

    @property
    def has_served(self) -> bool:
        return self.last_served > 0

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
    suspect = Suspect.ROUTE

    def __init__(self, label: str, site: str, has_served: bool) -> None:
        super().__init__(label, site)
        self.has_served = has_served


class Control(NamedTuple):
    """A page that was served a moment ago, and can be asked for again."""

    url: str
    kind: Kind
    policy: Policy
    replica: object
    had_cookies: bool


class Site(Breaker):
    __slots__ = (
        "allowance",
        "closed_routes",
        "controls",
        "falls",
        "has_pages",
        "heard",
        "in_flight",
        "in_use",
        "is_failing",
        "last_failure",
        "last_served",
        "latencies",
        "misses",
        "needs_no_cookies",
        "owners",
        "pace",
        "rank",
        "routes",
        "scores",
        "servers",
        "slumped",
        "stalls",
        "truth",
        "warned_after",
        "withheld",
    )
    site: str
    suspect = Suspect.SITE

    def __init__(self, name: str, turn: int) -> None:
        super().__init__(None, name)
        self.routes: dict[str, Route] = {}
        self.closed_routes: set[str] = set()
        self.in_flight = 0
        self.in_use: dict[str, int] = {}  # leases by endpoint
        self.has_pages = False  # it has served more than robots.txt, errors and redirects
        self.heard = 0  # its refusals and errors, less its silences through endpoints that work
        self.last_served = 0
        self.servers: Recent[Proxy, int] = Recent(RECENT_SERVERS)  # each with its latest serial
        self.last_failure: Outcome | None = None
        self.misses = 0  # failures in a row of every kind, through any endpoint
        self.falls = 0  # those of them through endpoints that have served
        self.slumped = 0  # the latest attempt that was out while many fell, as in an outage
        self.is_failing = False  # its pages have been ruled out as the cause; kept by evidence
        self.controls: list[Control] = []  # the first and the latest; this and two more by controls
        self.allowance = float(HANDFUL)
        self.needs_no_cookies = False
        self.withheld = 0  # pages, kept by inquiries
        self.warned_after = -1  # `last_served` at the latest warning of a stall, kept by patience
        self.owners: dict[str, Session] = {}  # by endpoint, kept by sessions
        self.latencies = (Latency(), Latency())  # of plain requests, and of a browser's
        self.truth = Truth()
        self.pace = SitePace()
        self.rank = SiteRank(turn)
        self.scores: Recent[Proxy, Score] = Recent(MAX_SCORES)  # of its routes, kept by rank
        self.stalls: dict[Kind, Stall] = {}

    def has_served_through(self, proxy: Proxy) -> bool:
        """On a list too long to remember, a page from any site will do."""
        route = self.routes.get(proxy.address)
        if route is not None:
            return route.has_served
        return proxy in self.servers or (proxy.has_served and len(self.servers) >= RECENT_SERVERS)

    @property
    def is_in_doubt(self) -> bool:
        """Whether it is out of service, or its pages have been ruled out as the cause."""
        return self.is_failing or self.state is not State.ELIGIBLE

    @property
    def has_answered(self) -> bool:
        """A proxy's own error may pass for the site's, so a stray one does not count."""
        return bool(self.servers) or self.heard > 0

    @property
    def demand(self) -> int:
        """Requests that wait for a lease or hold one."""
        return sum(stall.demand for stall in self.stalls.values())

    @property
    def is_idle(self) -> bool:
        """Whether nothing would be lost, beyond what can be learned again, if it were forgotten."""
        busy = self.demand or self.in_flight or self.owners or self.withheld
        return bool(self.window) and not (busy or self.closed_routes)


@dataclass(slots=True, eq=False)
class Session:
    """Kept by `sessions`."""

    proxy: Proxy | None = None
    id: str = ""  # fills a {session} placeholder
    settled: bool = False  # the site has seen it, so a move matters
    moved_from: str | None = None  # until the next request to leave has been told
    lost: str | None = None  # why, if it had to move and may not
    settled_by: int = 0  # the attempt's serial, while there has been only one
    sites: list[Site] = field(default_factory=list)  # where it has its endpoint to itself
    stall: Stall = field(default_factory=Stall)
    in_flight: int = 0
    awaits_exit: bool = False
    bad_gateways: int = 0  # in a row, which may be the site's or its exit's
    is_foreign: bool = False  # it stands for a session of another process
