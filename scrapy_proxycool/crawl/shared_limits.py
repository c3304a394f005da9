"""Makes limits hold for all the workers of a store together.

Everything here is a claim on one of a few places, which lapses by itself. A turn under a delay or
a rate is left to lapse. The place of a download or of a session is renewed until it is given back.
Workers also claim a place wherever they are paced, merely so that they can count each other.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import partial

from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ..core.pool import Lease, Limit, Rule
from ..core.states import UNLIMITED, Key
from ..stores.base import LEASE, Claim, Vacancy, key_text
from .clock import sleep
from .driver import Driver
from .store_link import StoreLink

SHORT_WAIT = 0.1  # a turn that comes this soon is not worth going back through the scheduler
GATHERING = 1.0  # seconds for the other workers to show up, before they are counted
LINGER = 2.0  # for which a worker keeps a share that it does not use


@dataclass(slots=True)
class _Presence:
    since: float
    until: float
    is_counted: bool = False


class SharedLimits:
    def __init__(self, link: StoreLink, driver: Driver) -> None:
        self._link, self._driver, self._sharing = link, driver, driver.pool.sharing
        self._numbers = itertools.count()
        self._downloads: dict[Lease, tuple[Limit, Claim]] = {}
        self._exits: dict[Limit, Lease] = {}
        self._awaited: set[Limit] = set()  # other workers have every place
        self._present: dict[Key, _Presence] = {}
        self._workers = 1  # the most at the last count, for a scope first met without the store

    async def claim(self, lease: Lease) -> bool:
        """Whether the lease may leave now. Without the store it may, within this worker's share."""
        for scope, gap in self._sharing.scopes(lease).items():
            self._attend(scope, gap)
        limits = [each for each in self._sharing.limits(lease) if each not in self._exits]
        if not limits:
            return True
        holder = f"{self._link.id} {next(self._numbers)}"
        claims = [self._claim(limit, holder) for limit in limits]
        patience = self._driver.now() + SHORT_WAIT
        while True:
            vacancies = await maybe_deferred_to_future(self._ask(claims, together=True))
            now = self._driver.now()
            answers = zip(limits, vacancies, strict=True) if vacancies else ()
            full = {limit: vacancy.wait for limit, vacancy in answers if vacancy.wait}
            if not full:
                self._granted(lease, limits, claims, now)
                return True
            wait = max(full.values())
            if now + wait > patience or not all(limit.gap for limit in full):
                self._refused(lease, limits, full, now)
                return False
            await sleep(self._driver.clock, wait)

    def ended(self, lease: Lease) -> None:
        if held := self._downloads.pop(lease, None):
            self._ask([held[1]._replace(seconds=0)])

    def tend(self, *, renew: bool) -> None:
        """Look for freed places and count newcomers. `renew`: also keep what is still in use."""
        now = self._driver.now()
        if renew:
            self._give_back([*self._drop_unused_places(), *self._drop_idle_scopes(now)])
            self._renew()
        if scopes := [key for key, each in self._present.items() if renew or not each.is_counted]:
            asked = self._ask([self._presence(scope) for scope in scopes])
            asked.addCallback(self._counted, scopes)
        if awaited := list(self._awaited):
            asked = self._ask([self._claim(limit)._replace(seconds=0) for limit in awaited])
            asked.addCallback(self._looked, awaited)

    def stop(self) -> None:
        claims = [
            *(claim for _, claim in self._downloads.values()),
            *map(self._claim, self._exits),
            *map(self._presence, self._present),
        ]
        self._give_back(claims)

    def _granted(self, lease: Lease, limits: list[Limit], claims: list[Claim], now: float) -> None:
        self._sharing.confirm(lease, limits, now)
        for limit, claim in zip(limits, claims, strict=True):
            if limit.rule is Rule.SESSION_EXCLUSIVE:
                self._exits[limit] = lease
            elif not limit.gap:
                self._downloads[lease] = limit, claim

    def _refused(
        self, lease: Lease, limits: list[Limit], full: dict[Limit, float], now: float
    ) -> None:
        self._sharing.recall(lease, limits)
        for limit, wait in full.items():
            if limit.gap:
                self._sharing.close(limit, now + wait)
            else:
                self._await(limit)

    def _await(self, limit: Limit) -> None:
        self._sharing.close(limit)
        self._awaited.add(limit)

    def _attend(self, scope: Key, gap: float) -> None:
        now = self._driver.now()
        presence = self._present.setdefault(scope, _Presence(now, now))
        presence.until = max(presence.until, now + gap + LINGER)

    def _drop_unused_places(self) -> list[Claim]:
        unused = []
        for lease, (limit, claim) in list(self._downloads.items()):
            if not self._sharing.is_needed(limit, lease):
                unused.append(claim)
                del self._downloads[lease]
        for limit, lease in list(self._exits.items()):
            if not self._sharing.is_needed(limit, lease):
                unused.append(self._claim(limit))
                del self._exits[limit]
        return unused

    def _drop_idle_scopes(self, now: float) -> list[Claim]:
        for limit in (*self._awaited, *(limit for limit, _ in self._downloads.values())):
            if presence := self._present.get((None, limit.site)):
                presence.until = max(presence.until, now + LINGER)
        idle = [scope for scope, presence in self._present.items() if presence.until < now]
        for scope in idle:
            del self._present[scope]
        return [self._presence(scope) for scope in idle]

    def _renew(self) -> None:
        if self._downloads:
            self._ask([claim for _, claim in self._downloads.values()])
        if exits := list(self._exits):
            self._ask([self._claim(limit) for limit in exits]).addCallback(self._renewed, exits)

    def _renewed(self, vacancies: list[Vacancy] | None, exits: list[Limit]) -> None:
        for limit, vacancy in zip(exits, vacancies or (), strict=False):
            # It lapsed while the store was out of reach, and another worker has taken it.
            if vacancy.wait and limit in self._exits:
                del self._exits[limit]
                self._await(limit)

    def _counted(self, vacancies: list[Vacancy] | None, scopes: list[Key]) -> None:
        if vacancies is None:
            for scope in scopes:
                self._sharing.share(scope, self._sharing.workers(scope) or self._workers)
            return
        counts = []
        for scope, vacancy in zip(scopes, vacancies, strict=True):
            presence = self._present.get(scope)
            if presence and self._driver.now() >= presence.since + GATHERING:
                presence.is_counted = True
                counts.append(vacancy.others + 1)
                self._sharing.share(scope, counts[-1])
        self._workers = max(counts, default=self._workers)

    def _looked(self, vacancies: list[Vacancy] | None, awaited: list[Limit]) -> None:
        for number, limit in enumerate(awaited):
            # Without the store, downloads keep to their share, and others' exits stay theirs.
            is_exit = limit.rule is Rule.SESSION_EXCLUSIVE
            if not (vacancies[number].wait if vacancies else is_exit):
                self._awaited.discard(limit)
                self._sharing.reopen(limit)

    def _claim(self, limit: Limit, holder: str | None = None) -> Claim:
        # Among this worker's own sessions the pool decides, so no session's key reaches the store.
        if holder is None or limit.rule is Rule.SESSION_EXCLUSIVE:
            holder = self._link.id
        name = f"{limit.rule.value}:{key_text((limit.label, limit.site))}"
        return Claim(name, holder, limit.places, limit.gap or LEASE)

    def _presence(self, scope: Key) -> Claim:
        return Claim(f"workers:{key_text(scope)}", self._link.id, UNLIMITED, LEASE)

    def _give_back(self, claims: list[Claim]) -> None:
        if claims:
            self._ask([claim._replace(seconds=0) for claim in claims])

    def _ask(
        self, claims: list[Claim], *, together: bool = False
    ) -> Deferred[list[Vacancy] | None]:
        return self._link.call(partial(self._link.store.claim, claims, together=together))
