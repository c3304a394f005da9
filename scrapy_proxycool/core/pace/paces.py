"""The earliest start for each site, route and account."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

from ..events import PoolEvent, SlotBound
from ..page import Lease
from ..policy import Policy
from ..records import Proxy, Site
from .crowding import Crowd
from .gates import POLL, AccountPace, Gate

ROUTE_SLACK = 0.9  # or the routes' gates, and not the site's, would set the pace
FREE_MISSES = 50  # failures in a row, beyond which a site is asked ever more slowly
SLOT_BOUND_AFTER = 20


class Paces:
    def __init__(self, events: list[PoolEvent]) -> None:
        self._events = events
        self.cuts = 0  # a lease issued before the latest must be looked at again
        # For the limits of a `sites` entry, which hold over all its hosts. By entry and address.
        self.entry_gates: defaultdict[tuple[str, str], Gate] = defaultdict(Gate)
        self.entries: set[str] = set()
        self._entry_use: Counter[tuple[str, str]] = Counter()

    # The earliest start

    def site_ready_at(self, site: Site, policy: Policy, now: float) -> float:
        return site.pace.gate.ready_at(self._site_gap(site, policy), site.in_flight, now)

    def route_ready_at(self, site: Site, proxy: Proxy, policy: Policy, now: float) -> float:
        pace, address, ready = site.pace, proxy.address, -math.inf
        if proxy.pace:
            ready = proxy.pace.gate.ready_at(self._account_gap(proxy), 0, now)
        in_use = site.in_use.get(address, 0)
        if policy.route_concurrency:
            scope = policy.entries.get("route_concurrency")
            stated = self._entry_use[scope, address] if scope else in_use
            if stated >= max(1, policy.route_concurrency // pace.workers):
                return math.inf
        if in_use >= (pace.crowding.most_at_once or math.inf) and not proxy.endpoint.rotating:
            return math.inf
        for scope in policy.entries.values():
            if gate := self.entry_gates.get((scope, address)):
                gap = self._stated_gap(site, proxy, policy) * (
                    scope == policy.entries.get("route_delay")
                )
                ready = max(ready, gate.ready_at(gap, 0, now))
        if pace.routes and (gate := pace.routes.get(address)):
            ready = max(ready, gate.ready_at(self._route_gap(site, proxy, policy), in_use, now))
        if pace.lead.rate and (usage := pace.usage.get(address)):
            ready = max(ready, pace.lead.ready_at(usage, pace.workers))
        return ready

    def _site_gap(self, site: Site, policy: Policy) -> float:
        pace, misses = site.pace, site.misses - FREE_MISSES
        gap = 1 / rate if (rate := pace.rate) else 0.0
        if misses > 0 and site.is_failing:  # or a long list would be thrown at a closed door
            return max(gap, policy.cooldown * min(misses / (2 * FREE_MISSES), 1.0))
        return gap

    def _stated_gap(self, site: Site, proxy: Proxy, policy: Policy) -> float:
        owner = site.owners.get(proxy.address)
        # Other workers' sessions keep off a route that one of ours has to itself.
        return policy.route_delay * (1 if owner and not owner.is_foreign else site.pace.workers)

    def _route_gap(self, site: Site, proxy: Proxy, policy: Policy) -> float:
        pace, gap = site.pace, self._stated_gap(site, proxy, policy)
        if proxy.endpoint.rotating:
            return gap
        if rate := pace.rate:
            usage = pace.usage.get(proxy.address)
            gap = max(gap, ROUTE_SLACK * pace.spread / rate / (usage.share if usage else 1.0))
        return max(gap, POLL) if pace.lead.rate else gap

    def _account_gap(self, proxy: Proxy) -> float:
        assert proxy.pace
        stated = (proxy.endpoint.max_rate or math.inf) / proxy.pace.workers
        return 1 / min(stated, proxy.pace.rate or math.inf)

    # Taking a turn

    def lend(self, lease: Lease, now: float) -> None:
        site, proxy, policy = lease.site, lease.proxy, lease.page.policy
        lease.pace_cuts = self.cuts
        self.entries.update(policy.entries.values())
        if site.pace.learned or site.is_failing:
            lease.gates += (site.pace.gate,) if self._site_gap(site, policy) else ()
        is_paced = site.pace.is_limited and not proxy.endpoint.rotating
        if policy.route_delay or is_paced:
            lease.gates += (self.route_gate(lease, now),)
        if policy.route_delay and (scope := policy.entries.get("route_delay")):
            lease.gates += (self.entry_gates[scope, proxy.address],)
        if scope := policy.entries.get("route_concurrency"):
            self._entry_use[scope, proxy.address] += 1
        if proxy.endpoint.max_rate or (proxy.pace and proxy.pace.rate):
            proxy.pace = proxy.pace or AccountPace()
            lease.gates += (proxy.pace.gate,)
        for gate in lease.gates:
            gate.is_lent = True

    def depart(self, lease: Lease, now: float) -> None:
        pace, address = lease.site.pace, lease.proxy.address
        if not lease.endpoint.rotating:
            usage = lease.usage = pace.usage_of(address, now)
            lease.crowd = Crowd(usage.last, usage.out)
            usage.last, usage.out = now, usage.out + 1
            pace.lead.forfeit_idle_time(usage, pace.workers, now)
            pace.lead.count(usage)
        if lease.gates and pace.slot_bound < SLOT_BOUND_AFTER:
            queued = now - lease.issued > 2 * POLL
            pace.slot_bound = pace.slot_bound + 1 if queued else max(0, pace.slot_bound - 1)
            if pace.slot_bound == SLOT_BOUND_AFTER:
                self._events.append(SlotBound(lease.site.site))
        for gate in lease.gates:
            gate.last, gate.is_lent = now, False
        lease.gates = ()

    def take_back(self, lease: Lease) -> None:
        for gate in lease.gates:
            gate.is_lent = False
        lease.gates = ()
        if lease.usage:
            lease.usage.out -= 1
        if scope := lease.policy.entries.get("route_concurrency"):
            self._entry_use[key := (scope, lease.proxy.address)] -= 1
            if not self._entry_use[key]:
                del self._entry_use[key]

    def route_gate(self, lease: Lease, now: float) -> Gate:
        pace = lease.site.pace
        if (gate := pace.routes.get(lease.proxy.address)) is None:
            if len(pace.routes) >= pace.prune_at:
                gap = self._route_gap(lease.site, lease.proxy, lease.page.policy)
                pace.routes = {
                    address: each
                    for address, each in pace.routes.items()
                    if each.ready_at(gap, 0, now) > now or address in lease.site.in_use
                }
                pace.prune_at = 2 * len(pace.routes) + 64
            gate = pace.routes[lease.proxy.address] = Gate()
        return gate
