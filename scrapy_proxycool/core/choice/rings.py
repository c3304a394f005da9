"""The endpoints that suit each kind of page, kept so that choosing never scans the list."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from random import Random
from typing import Protocol

from ..endpoint import GIGABYTE, Endpoint, Kind
from ..records import Proxy, Standing
from .rank import Score, SiteRank, earns_turn

# No endpoint should carry over four even shares or a tenth. These three leave a margin under that.
BEST_SHARE = 0.27  # a shade over a quarter
FEWEST_BEST = 14
HEAD_START = 0.08  # of all pages
NOMINAL_SIZE = 100_000  # bytes, to compare prices by the gigabyte with prices by the request


class Roster(Protocol):
    """The list, and the records of those of its endpoints that have been used."""

    @property
    def endpoints(self) -> Mapping[str, Endpoint]: ...

    @property
    def proxies(self) -> Mapping[str, Proxy]: ...

    def proxy(self, label: str) -> Proxy: ...


class Ring:
    """A set that can be walked in a circle from any place."""

    __slots__ = ("_places", "members", "turn")

    def __init__(self) -> None:
        self.members: list[Proxy] = []
        self.turn = 0
        self._places: dict[Proxy, int] = {}

    def add(self, proxy: Proxy) -> None:
        if proxy not in self._places:
            self._places[proxy] = len(self.members)
            self.members.append(proxy)

    def discard(self, proxy: Proxy) -> None:
        place = self._places.pop(proxy, None)
        if place is not None:
            last = self.members.pop()
            if last is not proxy:
                self.members[place] = last
                self._places[last] = place


class Rings:
    """One ring for each standing. Endpoints out of service are in none, and so cost nothing."""

    def __init__(self, kind: Kind, tier: str | None, roster: Roster, random: Random) -> None:
        self.kind = kind._replace(tags=kind.tags | {tier}) if tier else kind
        self.tier = tier
        self.by_standing = [Ring() for _ in Standing]
        self.working = self.by_standing[Standing.WORKING].members
        self.size = 0  # matching endpoints in any state
        self.countries: Counter[str] = Counter()  # of those endpoints
        self.pages = 0  # that they have served
        self.prices = (0.0, 0.0)  # the lowest and the highest, of a page of nominal size
        self._roster = roster
        self._random = random
        self._unused: list[str] = []  # may also name some that have since been used or removed
        self._recorded: set[Proxy] = set()
        self.count(roster.endpoints.values(), +1)
        for proxy in roster.proxies.values():
            self.refile(proxy)

    @property
    def in_service(self) -> int:
        return self.size - len(self._recorded) + sum(len(ring.members) for ring in self.by_standing)

    @property
    def has_unused(self) -> bool:
        return self.size > len(self._recorded)

    @property
    def recorded(self) -> list[Proxy]:
        return [proxy for proxy in self._roster.proxies.values() if proxy in self._recorded]

    @property
    def greatest_share(self) -> float:
        return max(1 / (BEST_SHARE * self.size), HEAD_START)

    def earns_turn(self, proxy: Proxy, score: Score, rank: SiteRank) -> bool:
        working, (lowest, highest) = len(self.working), self.prices
        if self.has_unused and proxy.score.pages > self.pages * max(HEAD_START, 1.5 / working):
            return False  # it carried the crawl while few were known, so the newly found take over
        markup = 0.0
        if highest > lowest:
            floor = highest / 20  # or anything would be infinitely dearer than a free endpoint
            markup = math.log((proxy.endpoint.price(NOMINAL_SIZE) + floor) / (lowest + floor))
        # On a long list where few work, it takes more than a quarter to keep each under a tenth.
        share = max(BEST_SHARE, min(BEST_SHARE * self.size, FEWEST_BEST) / working)
        return earns_turn(score, rank, markup, min(share, 0.9))

    def count(self, endpoints: Iterable[Endpoint], change: int) -> None:
        matching = list(filter(self.kind.matches, endpoints))
        if change > 0 and matching:
            self._unused += [each.label for each in matching]
            if len(self._unused) > 2 * (self.size + len(matching)):
                listed = self._roster.endpoints
                self._unused = [each for each in dict.fromkeys(self._unused) if each in listed]
            rates = {(each.price_per_request, each.price_per_gb) for each in matching}
            prices = [fixed + per_gb * NOMINAL_SIZE / GIGABYTE for fixed, per_gb in rates]
            prices += self.prices if self.size else ()
            self.prices = min(prices), max(prices)
        self.size += change * len(matching)
        countries = Counter(each.country for each in matching if each.country)
        self.countries = self.countries + countries if change > 0 else self.countries - countries

    def refile(self, proxy: Proxy) -> None:
        standing = None
        if proxy.listed and self.kind.matches(proxy.endpoint):
            standing = proxy.standing
            self._recorded.add(proxy)
        else:
            self._recorded.discard(proxy)
        for index, ring in enumerate(self.by_standing):
            if index == standing:
                ring.add(proxy)
            else:
                ring.discard(proxy)

    def draw(self) -> Proxy | None:
        """An endpoint never used. At random, or short crawls would all lean on the list's head."""
        unused, roster = self._unused, self._roster
        while unused:
            place = self._random.randrange(len(unused))
            label, unused[place] = unused[place], unused[-1]
            unused.pop()
            endpoint = roster.endpoints.get(label)
            if endpoint and label not in roster.proxies and self.kind.matches(endpoint):
                return roster.proxy(label)
        return None
