"""What changes when other processes keep to the same limits.

Each process paces itself to an even share of a limit, so that it seldom asks in vain. Only the
store knows when the others went, so it has the last word on each departure.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from ..breakers import Breakers
from ..page import Lease
from ..records import Breaker
from ..sessions import Sessions
from ..states import Key
from .gates import AccountPace, Gate
from .leading import BEHIND
from .learning import LearnedRate
from .paces import Paces

SAME_RATE = 0.98  # workers that are refused together make nearly the same cut


class Rule(Enum):
    ROUTE_DELAY = "route_delay"
    MAX_RATE = "max_rate"
    ROUTE_CONCURRENCY = "route_concurrency"
    SESSION_EXCLUSIVE = "session_exclusive"


class Limit(NamedTuple):
    """A rule, as it applies to one route or endpoint."""

    rule: Rule
    label: str
    site: str | None
    places: int = 1
    gap: float = 0.0  # for how long a departure keeps its place; 0: until it is given back


class Sharing:
    """A scope is the key of what has a pace: a site, or an endpoint for its account."""

    def __init__(
        self, breakers: Breakers, paces: Paces, sessions: Sessions, stir: Callable[[Breaker], None]
    ) -> None:
        self._breakers, self._paces, self._sessions, self._stir = breakers, paces, sessions, stir

    # Stated limits

    def limits(self, lease: Lease) -> list[Limit]:
        policy, label, site = lease.page.policy, lease.proxy.address, lease.site.site
        limits = []
        if policy.route_delay:
            limits.append(
                Limit(
                    Rule.ROUTE_DELAY,
                    label,
                    policy.entries.get("route_delay", site),
                    gap=policy.route_delay,
                )
            )
        if rate := lease.endpoint.max_rate:
            limits.append(Limit(Rule.MAX_RATE, lease.proxy.label, None, gap=1 / rate))
        if policy.route_concurrency:
            limits.append(
                Limit(
                    Rule.ROUTE_CONCURRENCY,
                    label,
                    policy.entries.get("route_concurrency", site),
                    policy.route_concurrency,
                )
            )
        if lease.session and lease.site.owners.get(label) is lease.session:
            limits.append(Limit(Rule.SESSION_EXCLUSIVE, label, site))
        return limits

    def is_needed(self, limit: Limit, lease: Lease) -> bool:
        """Whether the place that was taken for the lease is still in use."""
        if limit.rule is Rule.SESSION_EXCLUSIVE:
            owner = lease.site.owners.get(limit.label)
            return owner is not None and not owner.is_foreign
        return lease in self._breakers.leases

    def confirm(self, lease: Lease, limits: list[Limit], now: float) -> None:
        """The store has agreed, which took a moment: the departure is only now."""
        lease.expires += now - lease.started
        lease.started = now
        for gate in self._turns(limits):
            gate.last = now

    def recall(self, lease: Lease, limits: list[Limit]) -> None:
        """The lease has not left after all, so it has used no turn and told nobody of a move."""
        for gate in self._turns(limits):
            gate.last = -math.inf
        if lease.session:
            self._sessions.recall(lease.session, lease)

    def close(self, limit: Limit, until: float = math.inf) -> None:
        """Other processes have every place."""
        if limit.rule is Rule.SESSION_EXCLUSIVE:
            if proxy := self._breakers.proxies.get(limit.label):
                self._sessions.cede(self._breakers.site(limit.site or ""), proxy)
        elif gate := self._gate(limit):
            gate.closed_until = max(gate.closed_until, until)

    def reopen(self, limit: Limit) -> None:
        site = self._breakers.sites.get(limit.site or "")
        if site and limit.rule is Rule.SESSION_EXCLUSIVE:
            self._sessions.reclaim(site, limit.label)
        elif gate := self._gate(limit):
            gate.closed_until = -math.inf
        if site:
            self._stir(site)
        if proxy := self._breakers.proxies.get(limit.label):  # for the other hosts of an entry
            self._stir(proxy)

    def _turns(self, limits: list[Limit]) -> list[Gate]:
        return [gate for limit in limits if limit.gap and (gate := self._gate(limit))]

    def _gate(self, limit: Limit) -> Gate | None:
        if limit.site in self._paces.entries:
            return self._paces.entry_gates[limit.site or "", limit.label]
        if limit.site is not None:
            return self._breakers.site(limit.site).pace.routes.setdefault(limit.label, Gate())
        proxy = self._breakers.proxies.get(limit.label)
        return proxy.pace.gate if proxy and proxy.pace else None

    # Shares

    def scopes(self, lease: Lease) -> dict[Key, float]:
        """Where the lease draws on a share, and the seconds until it could do so again."""
        policy, site, account = lease.page.policy, lease.site.pace, lease.proxy.pace
        scopes = {}
        if policy.route_delay or policy.route_concurrency or site.rate or site.lead.rate:
            learned = 1 / (site.rate or math.inf)
            scopes[lease.site.key] = max(policy.route_delay * site.workers, learned)
        if account and (lease.endpoint.max_rate or account.rate):
            stated = account.workers / (lease.endpoint.max_rate or math.inf)
            scopes[lease.proxy.key] = max(stated, 1 / (account.rate or math.inf))
        return scopes

    def workers(self, scope: Key) -> int | None:
        """How many processes share the scope, if they have been counted."""
        found = self._find(scope)
        return found[1].workers if found and found[1].is_counted else None

    def share(self, scope: Key, workers: int) -> None:
        """A learned rate is this process's own part, so it changes with their number."""
        if (found := self._find(scope)) is None:
            return
        breaker, pace = found
        if workers != pace.workers:
            if pace.is_counted and pace.learned:
                pace.learned.scale(pace.workers / workers)
            self._stir(breaker)
        pace.workers, pace.is_counted = workers, True

    def adopt_pace(self, scope: Key, rate: float, workers: int | None) -> None:
        """Slow down to what each of so many `workers` has learned. Each speeds up by itself."""
        if (found := self._find(scope)) is None:
            return
        pace = found[1]
        if workers and pace.is_counted:
            rate *= workers / pace.workers
        elif workers:
            pace.workers, pace.is_counted = workers, True
        if rate < SAME_RATE * (pace.rate or math.inf):
            pace.learned = pace.learned or LearnedRate()
            pace.learned.adopt(rate, self._breakers.serial)
            pace.recent.clear()  # it may span a pause
            self._paces.cuts += 1

    def adopt_address_limit(self, site: str, rate: float) -> None:
        self._breakers.site(site).pace.lead.adopt(rate / BEHIND)

    def _find(self, scope: Key) -> tuple[Breaker, AccountPace] | None:
        label, name = scope
        if label is None:
            site = self._breakers.site(name or "")
            return site, site.pace
        if label not in self._breakers.endpoints:
            return None
        proxy = self._breakers.proxy(label)
        proxy.pace = proxy.pace or AccountPace()
        return proxy, proxy.pace
