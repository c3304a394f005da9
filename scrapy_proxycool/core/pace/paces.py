"""The earliest start for each site, route and account, and what each answer teaches of it."""

from __future__ import annotations

import math

from ..events import PaceLearned, PoolEvent, SlotBound
from ..outcome import Outcome, Quota, Sign
from ..page import Lease
from ..policy import Policy
from ..records import Proxy, Site
from .gates import POLL, RECENT, AccountPace, Gate
from .learning import LearnedRate
from .quota import Allowance, SharedCounter

ROUTE_SLACK = 0.9  # or the routes' gates, and not the site's, would set the pace
PAUSE_TURNS = 3  # without a success, which make a pause
FREE_MISSES = 50  # failures in a row, beyond which a site is asked ever more slowly
SLOT_BOUND_AFTER = 20


class Paces:
    def __init__(self, events: list[PoolEvent]) -> None:
        self._events = events
        self.cuts = 0  # a lease issued before the latest must be looked at again

    # The earliest start

    def site_ready_at(self, site: Site, policy: Policy, now: float) -> float:
        return site.pace.gate.ready_at(self._site_gap(site, policy), site.in_flight, now)

    def route_ready_at(self, site: Site, proxy: Proxy, policy: Policy, now: float) -> float:
        ready = -math.inf
        if proxy.pace:
            ready = proxy.pace.gate.ready_at(self._account_gap(proxy), 0, now)
        if site.pace.routes or policy.route_concurrency:
            in_use = site.in_use.get(proxy.label, 0)
            share = max(1, policy.route_concurrency // site.pace.workers)
            if policy.route_concurrency and in_use >= share:
                return math.inf
            if gate := site.pace.routes.get(proxy.label):
                ready = max(ready, gate.ready_at(self._route_gap(site, proxy, policy), in_use, now))
        return ready

    def _site_gap(self, site: Site, policy: Policy) -> float:
        pace, misses = site.pace, site.misses - FREE_MISSES
        gap = 1 / rate if (rate := pace.rate) else 0.0
        if misses > 0 and site.is_failing:  # or a long list would be thrown at a closed door
            return max(gap, policy.cooldown * min(misses / (2 * FREE_MISSES), 1.0))
        return gap

    def _route_gap(self, site: Site, proxy: Proxy, policy: Policy) -> float:
        pace, owner = site.pace, site.owners.get(proxy.label)
        # Other workers' sessions keep off a route that one of ours has to itself.
        gap = policy.route_delay * (1 if owner and not owner.is_foreign else pace.workers)
        if (rate := pace.rate) and not proxy.endpoint.rotating:
            gap = max(gap, ROUTE_SLACK * pace.spread / rate)
        return gap

    def _account_gap(self, proxy: Proxy) -> float:
        assert proxy.pace
        stated = (proxy.endpoint.max_rate or math.inf) / proxy.pace.workers
        return 1 / min(stated, proxy.pace.rate or math.inf)

    # Taking a turn

    def lend(self, lease: Lease, now: float) -> None:
        site, proxy, policy = lease.site, lease.proxy, lease.page.policy
        lease.pace_cuts = self.cuts
        if site.pace.learned or site.is_failing:
            lease.gates += (site.pace.gate,) if self._site_gap(site, policy) else ()
        if policy.route_delay or (site.pace.rate and not proxy.endpoint.rotating):
            lease.gates += (self._route_gate(lease, now),)
        if proxy.endpoint.max_rate or (proxy.pace and proxy.pace.rate):
            proxy.pace = proxy.pace or AccountPace()
            lease.gates += (proxy.pace.gate,)
        for gate in lease.gates:
            gate.is_lent = True

    def depart(self, lease: Lease, now: float) -> None:
        for gate in lease.gates:
            gate.last = now
        self.give_back(lease)
        pace = lease.site.pace
        if pace.slot_bound < SLOT_BOUND_AFTER:
            queued = now - lease.issued > 2 * POLL
            pace.slot_bound = pace.slot_bound + 1 if queued else max(0, pace.slot_bound - 1)
            if pace.slot_bound == SLOT_BOUND_AFTER:
                self._events.append(SlotBound(lease.site.site))

    def give_back(self, lease: Lease) -> None:
        for gate in lease.gates:
            gate.is_lent = False
        lease.gates = ()

    def _route_gate(self, lease: Lease, now: float) -> Gate:
        pace = lease.site.pace
        if (gate := pace.routes.get(lease.proxy.label)) is None:
            if len(pace.routes) >= pace.prune_at:
                gap = self._route_gap(lease.site, lease.proxy, lease.page.policy)
                pace.routes = {
                    label: each
                    for label, each in pace.routes.items()
                    if each.ready_at(gap, 0, now) > now or label in lease.site.in_use
                }
                pace.prune_at = 2 * len(pace.routes) + 64
            gate = pace.routes[lease.proxy.label] = Gate()
        return gate

    # Learning

    def accepted(self, lease: Lease, now: float) -> None:
        site, proxy = lease.site, lease.proxy
        proxy.throttled_at = None
        for pace, key in ((site.pace, site.key), (proxy.pace, proxy.key)):
            if pace is None:
                continue
            if lease.probed and self._ends_a_pause(lease, pace):  # which says nothing of the rate
                pace.recent.clear()
                if pace.learned:
                    pace.learned.resume(now)
            pace.recent.append((lease.started, proxy.label))
            if pace.learned:
                was_paced = pace.learned.rate
                # With routes cooling, a low rate does not show that the pace has stopped binding.
                achieved = math.inf if site.closed_routes else pace.achieved(now)
                pace.learned.accepted(lease.serial, achieved)
                if was_paced and not pace.learned.rate:
                    self._events.append(PaceLearned(key, None))
        gate = site.pace.routes.get(proxy.label) if site.pace.routes else None
        if gate and lease.serial > gate.first_refusal:
            gate.refusals = 0

    def _ends_a_pause(self, probe: Lease, pace: AccountPace) -> bool:
        """Most probes are of one endpoint or route, while the others have kept the traffic up."""
        if probe.site.in_flight > 1:
            return False
        idle = probe.started - pace.recent[-1][0] if pace.recent else math.inf
        usual = max(probe.page.policy.cooldown, PAUSE_TURNS / (pace.rate or math.inf))
        return idle >= usual or probe.site in probe.probed

    def refused(self, lease: Lease, outcome: Outcome, latest_serial: int, now: float) -> bool:
        """Learn from a refusal. Returns whether our own speed explains it."""
        site, proxy, page = lease.site, lease.proxy, lease.page
        pace: AccountPace
        if not page.policy.learn_pace:
            return False
        if outcome.sign is Sign.PROXY_BUSY:
            pace, key = proxy.pace or AccountPace(), proxy.key
            proxy.pace = pace
        elif outcome.sign is Sign.THROTTLED and self._is_telling(lease):
            pace, key = site.pace, site.key
        else:
            for each in (site.pace, proxy.pace):
                if each and each.learned:
                    each.learned.missed()
            return False
        learned = pace.learned = pace.learned or LearnedRate()
        if lease.probed and pace is site.pace and not outcome.retry_after:
            if learned.penalised(latest_serial, now):
                self.cuts += 1
                self._events.append(PaceLearned(key, learned.rate))
            return False
        if pace is site.pace:
            # A second refusal in a row, of the route or of the page, says nothing new of the rate.
            again = not proxy.endpoint.rotating and self._count_refusal(lease, now) > 1
            if again or page.count(Sign.THROTTLED) > 1:
                return learned.explains(lease.serial)
        if learned.explains(lease.serial):
            return True

        before, wait = learned.rate, min(outcome.retry_after or 0, page.policy.max_retry_after)
        if wait > page.policy.cooldown or (wait and learned.has_windows):
            learned.told_to_wait(latest_serial, now, wait)
            explained = True
        else:
            achieved = pace.achieved(now) if before else self._sending(lease, pace, now)
            explained = learned.refused(latest_serial, achieved, now)
        if learned.rate != before:
            self.cuts += 1
            self._events.append(PaceLearned(key, learned.rate))
            if not learned.rate:
                pace.recent.clear()
            elif pace is site.pace:
                self._spread(lease, now, is_new=not before)
        return explained

    def _is_telling(self, lease: Lease) -> bool:
        """A route that has never served may be banned, and a 429 at every site is the proxy's."""
        site, proxy = lease.site, lease.proxy
        before, proxy.throttled_at = proxy.throttled_at, site.site
        if before not in (None, site.site) and not proxy.endpoint.rotating:
            return False
        is_first_try = site.pace.rate is not None and proxy.label not in site.routes
        return proxy.endpoint.rotating or is_first_try or site.has_served_through(proxy)

    def _count_refusal(self, lease: Lease, now: float) -> int:
        gate = self._route_gate(lease, now)
        if not gate.refusals:
            gate.first_refusal = lease.serial
        gate.refusals += 1
        return gate.refusals

    def _sending(self, lease: Lease, pace: AccountPace, now: float) -> float:
        """The rate of the latest requests that were not refused, those still out included."""
        out = lease.site.in_flight if pace is lease.site.pace else lease.proxy.in_flight
        median = lease.site.latencies[lease.page.renders].median or 1.0
        span = max(now - pace.recent[0][0], median) if pace.recent else median
        return min((len(pace.recent) + out + 1) / span, (out + 1) / median)

    def _spread(self, lease: Lease, now: float, *, is_new: bool) -> None:
        pace = lease.site.pace
        labels = dict.fromkeys(label for _, label in pace.recent)
        pace.spread = max(len(labels), 1 if len(pace.recent) == RECENT else pace.spread)
        if is_new:  # any of them may have been used just now
            for label in (*labels, *lease.site.in_use):
                gate = pace.routes.setdefault(label, Gate())
                gate.last = now
        pace.gate.last = now

    def read_quota(self, lease: Lease, quota: Quota, now: float) -> None:
        policy, pace = lease.page.policy, lease.site.pace
        if not policy.learn_pace:
            return
        until = now + min(quota.reset, policy.max_retry_after)
        pace.counter = pace.counter or SharedCounter()
        gates = [] if lease.endpoint.rotating else [self._route_gate(lease, now)]
        if pace.counter.is_shared(quota.remaining, until, lease.exit):
            gates.append(pace.gate)
        else:
            pace.gate.allowance = None
        for gate in gates:
            gate.allowance = gate.allowance or Allowance()
            gate.allowance.update(quota, until, lease.serial)
