"""What the pool remembers about endpoints, routes and sites."""

from __future__ import annotations

import math
from collections import OrderedDict
from enum import IntEnum, auto

from .endpoint import Endpoint
from .states import UNLIMITED, Breaker, State

MAX_SITES = 10_000
MAX_ROUTES = 100_000
RECENT_WINNERS = 32
OUTAGE_PAGES = 3


class Tier(IntEnum):
    """Which kind of work an endpoint is offered."""

    TRUSTED = 0  # ordinary work
    RETURNING = auto()  # has worked before, and is due a probe or a check
    UNTRIED = auto()
    UNPROMISING = auto()  # due a probe but has never worked, or due a check but was slow
    RESTING = auto()  # only when there is nothing else


class Member(Breaker):
    """An endpoint in the pool. Serial numbers order attempts by when they were sent."""

    __slots__ = (
        "endpoint",
        "failing_sites",
        "has_served",
        "in_flight",
        "last_served",
        "last_site",
        "last_site_at",
        "listed",
        "on_trial",
        "other_site_at",
        "proven",
        "refused_logins",
        "resting",
        "slow_streak",
        "trusted",
    )
    label: str

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint.label, None)
        self.endpoint = endpoint
        self.listed = True
        self.proven = False  # has brought an answer from some site
        self.has_served = False  # has brought a page
        # A gateway's first exit says little about it, so it skips the trial.
        self.trusted = endpoint.rotating
        self.on_trial = False
        self.resting = False
        self.in_flight = 0
        self.slow_streak = 0
        self.refused_logins = 0
        self.last_served = 0
        self.last_site = ""
        self.last_site_at = self.other_site_at = -math.inf
        self.failing_sites: tuple[str, ...] = ()  # two at most, since its last success

    @property
    def tier(self) -> Tier | None:
        if not (self.listed and self.window):
            return None
        if self.state is State.ELIGIBLE:
            if self.trusted:
                return Tier.TRUSTED
            if self.resting:
                return Tier.RESTING
            if not self.proven:
                return Tier.UNTRIED
        return Tier.RETURNING if self.proven and self.slow_streak < 2 else Tier.UNPROMISING

    @property
    def has_room(self) -> bool:
        limit = self.endpoint.max_concurrency or UNLIMITED
        return self.load < self.window and self.in_flight < limit

    def worked_elsewhere_at(self, site: str) -> float:
        return self.other_site_at if site == self.last_site else self.last_site_at


class Route(Breaker):
    """An endpoint as one site sees it. Most never fail, and those have no record."""

    __slots__ = ("reported",)
    label: str
    site: str

    def __init__(self, label: str, site: str) -> None:
        super().__init__(label, site)
        self.reported = 0  # blocks that callbacks found, less the pages served since


class Site(Breaker):
    __slots__ = (
        "cooling_routes",
        "cuts",
        "down_since",
        "failing_pages",
        "first_failure",
        "in_flight",
        "last_served",
        "routes",
        "turn",
        "typical",
        "winners",
        "witnesses",
    )
    site: str

    def __init__(self, name: str, turn: int) -> None:
        super().__init__(None, name)
        self.turn = turn  # its own place in the rotation, so that it sees every endpoint
        self.routes: dict[str, Route] = {}
        self.cooling_routes: set[str] = set()
        self.in_flight = 0
        self.last_served = 0
        self.typical: float | None = None  # running median of the seconds that a page takes
        self.winners: dict[Member, int] = {}
        # The rest describes its trouble since its last success.
        self.down_since: float | None = None
        self.first_failure = 0
        self.failing_pages = 0.0
        self.cuts = 0
        self.witnesses: dict[str, float] = {}

    @property
    def in_outage(self) -> bool:
        """Too many different pages are failing for the fault to lie with any one of them."""
        return self.failing_pages >= OUTAGE_PAGES

    def served(self, member: Member, serial: int, elapsed: float) -> None:
        self.last_served = max(self.last_served, serial)
        member.has_served = True
        remember(self.winners, member, serial)
        if self.typical is None:
            self.typical = max(elapsed, 0.001)
        else:
            self.typical *= 1.1 if elapsed > self.typical else 1 / 1.1
        self.cuts = 0
        if self.down_since is not None:
            self.down_since = None
            self.first_failure = 0
            self.failing_pages = 0.0
            self.witnesses.clear()


def remember(winners: dict[Member, int], member: Member, serial: int) -> None:
    winners[member] = max(winners.pop(member, 0), serial)
    if len(winners) > RECENT_WINNERS:
        del winners[next(iter(winners))]


class Sites:
    """Site and route records, of which the least recently used go once they are idle."""

    def __init__(self) -> None:
        self.by_name: OrderedDict[str, Site] = OrderedDict()
        self.routes: OrderedDict[Route, Site] = OrderedDict()
        self._created = 0

    def get(self, name: str) -> Site:
        site = self.by_name.get(name)
        if site is not None:
            self.by_name.move_to_end(name)
            return site
        self._evict_sites()
        self._created += 1
        site = self.by_name[name] = Site(name, self._created)
        return site

    def route(self, site: Site, label: str) -> Route:
        route = site.routes.get(label)
        if route is not None:
            self.routes.move_to_end(route)
            return route
        self._evict_routes()
        route = site.routes[label] = Route(label, site.site)
        self.routes[route] = site
        return route

    # Each insertion looks at a few of the oldest, so that a surplus drains without a sweep.

    def _evict_sites(self) -> None:
        for _ in range(min(4, len(self.by_name) - MAX_SITES + 1)):
            name, site = self.by_name.popitem(last=False)
            if site.in_flight or site.cooling_routes or not site.window:
                self.by_name[name] = site
                continue
            for route in site.routes.values():
                del self.routes[route]
            site.routes.clear()

    def _evict_routes(self) -> None:
        for _ in range(min(4, len(self.routes) - MAX_ROUTES + 1)):
            route, site = self.routes.popitem(last=False)
            if route.load or not route.window:
                self.routes[route] = site
            else:
                del site.routes[route.label]
