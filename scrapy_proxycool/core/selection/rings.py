"""The endpoints that suit each kind of page, kept so that choosing never scans the list."""

from __future__ import annotations

from collections.abc import Iterable
from random import Random

from ..endpoint import GIGABYTE, Endpoint
from ..health.registry import Registry
from ..pages.page import Kind
from ..records import Proxy, Standing
from .rank import NOMINAL_SIZE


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

    def __init__(self, kind: Kind, tier: str | None, registry: Registry, random: Random) -> None:
        self.kind = Kind(kind.tags | {tier}, kind.carries) if tier else kind
        self.tier = tier
        self.by_standing = [Ring() for _ in Standing]
        self.working = self.by_standing[Standing.WORKING].members
        self.size = 0  # matching endpoints in any state
        self.pages = 0  # that they have served
        self.prices = (0.0, 0.0)  # the lowest and the highest, of a page of nominal size
        self._registry = registry
        self._random = random
        self._unused: list[str] = []  # may also name some that have since been used or removed
        self._recorded: set[Proxy] = set()
        self.count(registry.endpoints.values(), +1)
        for proxy in registry.proxies.values():
            self.refile(proxy)

    @property
    def in_service(self) -> int:
        return self.size - len(self._recorded) + sum(len(ring.members) for ring in self.by_standing)

    @property
    def has_unused(self) -> bool:
        return self.size > len(self._recorded)

    @property
    def recorded(self) -> list[Proxy]:
        return [proxy for proxy in self._registry.proxies.values() if proxy in self._recorded]

    def count(self, endpoints: Iterable[Endpoint], change: int) -> None:
        tags, carries = self.kind
        matching = [each for each in endpoints if tags <= each.tags and carries(each)]
        if change > 0 and matching:
            self._unused += [each.label for each in matching]
            if len(self._unused) > 2 * (self.size + len(matching)):
                listed = self._registry.endpoints
                self._unused = [each for each in dict.fromkeys(self._unused) if each in listed]
            rates = {(each.price_per_request, each.price_per_gb) for each in matching}
            prices = [fixed + per_gb * NOMINAL_SIZE / GIGABYTE for fixed, per_gb in rates]
            prices += self.prices if self.size else ()
            self.prices = min(prices), max(prices)
        self.size += change * len(matching)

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
        unused, registry = self._unused, self._registry
        while unused:
            place = self._random.randrange(len(unused))
            label, unused[place] = unused[place], unused[-1]
            unused.pop()
            endpoint = registry.endpoints.get(label)
            if endpoint and label not in registry.proxies and self.kind.matches(endpoint):
                return registry.proxy(label)
        return None
