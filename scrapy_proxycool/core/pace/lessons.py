"""What each answer teaches of a site's or an account's limits."""

from __future__ import annotations

import math

from ..breakers import Breakers
from ..events import AddressLimit, PaceLearned, PoolEvent
from ..outcome import OVERLOADS, Quota, Sign
from ..page import Doubt, Lease
from ..records import Site
from .crowding import Crowd
from .gates import RECENT, AccountPace, Gate
from .leading import BEHIND
from .learning import LearnedRate
from .paces import Paces
from .quota import Allowance, SharedCounter

WEAK = 0.5  # a share, below which an address's refusals say nothing of the others
RECOVERY = 1.025  # of a share, with each success


class Lessons:
    def __init__(self, breakers: Breakers, paces: Paces, events: list[PoolEvent]) -> None:
        self._breakers, self._paces, self._events = breakers, paces, events

    # Answers

    def accepted(self, lease: Lease, now: float) -> None:
        site, proxy = lease.site, lease.proxy
        proxy.throttled_at = None
        site.pace.crowding.served(lease.started - lease.crowd.previous, lease.crowd.others)
        if usage := lease.usage:
            for kind, gap in () if site.pace.rate else usage.refusals:  # paced gaps are all alike
                site.pace.crowding.relented(kind, gap)
            usage.is_refused, usage.refusals = False, ()
        if usage and usage.share < 1:
            usage.share = min(1.0, usage.share * RECOVERY)
            _respread(site)
        if lease.probed and site.pace.lead.returned(proxy.address, now):
            self._announce(lease)
        is_only_way = (
            site in lease.probed or len(lease.rings.working) <= len(site.closed_routes) + 1
        )
        has_paused = lease.probed and is_only_way and not site.in_flight
        for pace, key in ((site.pace, site.key), (proxy.pace, proxy.key)):
            if pace is None:
                continue
            if has_paused:  # a pause says nothing of the rate
                pace.recent.clear()
                if pace.learned:
                    pace.learned.resume(now)
            pace.recent.append((lease.started, proxy.address))
            if pace.learned:
                was_paced = pace.learned.rate
                # With routes cooling, a low rate does not show that the pace has stopped binding.
                achieved = math.inf if site.closed_routes else pace.achieved(now)
                pace.learned.accepted(achieved, now)
                if was_paced and not pace.learned.rate:
                    self._events.append(PaceLearned(key, None))
        gate = site.pace.routes.get(proxy.address) if site.pace.routes else None
        if gate and lease.serial > gate.first_refusal:
            gate.refusals = 0

    def read_quota(self, lease: Lease, quota: Quota, now: float) -> None:
        policy, pace = lease.page.policy, lease.site.pace
        if not policy.learn_pace:
            return
        until = now + min(quota.reset, policy.max_retry_after)
        pace.counter = pace.counter or SharedCounter(RECENT)
        gates = [] if lease.endpoint.rotating else [self._paces.route_gate(lease, now)]
        witnesses = min(policy.failure_threshold, lease.rings.size)
        reading = quota.remaining, now + quota.reset, lease.exit, lease.proxy.label
        if pace.counter.is_shared(*reading, witnesses, now):
            gates.append(pace.gate)
        else:
            pace.gate.allowance = None
        for gate in gates:
            gate.allowance = gate.allowance or Allowance()
            gate.allowance.update(quota, until, lease.serial)

    # Refusals

    def uncount(self, doubt: Doubt, *, is_usually_false: bool) -> None:
        """A request that was refused has used up nothing, and stood in nobody's way."""
        lease = doubt.lease
        if (usage := lease.usage) is None:
            return
        usage.is_refused = True
        # A bad page's retries follow closely on one another too.
        if lease.probed:  # so it is shut out, however long it rests
            usage.refusals = ()
        elif is_usually_false or not (lease.page.doubts or doubt.is_answer):
            refusals = *usage.refusals, (doubt.kind, lease.started - lease.crowd.previous)
            usage.refusals = refusals[: lease.page.policy.failure_threshold]
        usage.count = max(usage.count - 1, 0)
        if usage.last == lease.started:
            usage.last = lease.crowd.previous
        for other in self._breakers.leases:
            if other.usage is usage and other.serial > lease.serial:
                previous, others = other.crowd
                previous = lease.crowd.previous if previous == lease.started else previous
                other.crowd = Crowd(previous, max(others - 1, 0))

    def refused(self, doubt: Doubt, now: float) -> bool:
        """Learn from a refusal. Returns whether our own speed explains it."""
        lease, outcome = doubt.lease, doubt.outcome
        site, proxy, page = lease.site, lease.proxy, lease.page
        if not page.policy.learn_pace:
            return False
        if outcome.sign is Sign.PROXY_BUSY:
            proxy.pace = proxy.pace or AccountPace()
            return self._slow_down(doubt, proxy.pace, now)
        is_limit = outcome.sign is Sign.THROTTLED or doubt.kind in site.pace.crowding.kinds
        if site.pace.learned and not is_limit:
            site.pace.learned.missed()
        if not is_limit:
            return False
        is_telling = _note_throttled(lease)
        if is_telling and self._is_one_too_many(lease):
            return True
        is_again = sum(each.kind == doubt.kind for each in page.doubts) > 1
        self._slow_address(lease, now)
        if not is_telling:
            return _is_slowed(lease)
        learned = site.pace.learned = site.pace.learned or LearnedRate()
        if lease.probed and not outcome.retry_after:
            if not _is_weak(lease) and learned.penalised(self._breakers.serial, now):
                self._changed(lease, site.pace)
            return False
        # A second refusal of the page says nothing new of the rate, nor does one of a weak address.
        if learned.rate and (is_again or _is_the_addresses(lease)):
            return learned.explains(lease.serial) or _is_slowed(lease)
        return self._slow_down(doubt, site.pace, now) or _is_slowed(lease)

    def _is_one_too_many(self, lease: Lease) -> bool:
        pace = lease.site.pace
        was_known = pace.crowding.most_at_once
        if not pace.crowding.is_one_too_many(
            lease.crowd.others, lease.page.policy.failure_threshold
        ):
            return False
        if not was_known:
            self._announce(lease)
            if pace.rate:  # it was learned from the same refusals
                pace.learned = None
                self._changed(lease, pace)
        return True

    def _slow_address(self, lease: Lease, now: float) -> None:
        """Its share is what it has been served, and it rests as long as it has been refused."""
        pace, usage = lease.site.pace, lease.usage
        if usage is None:
            return
        gate = self._paces.route_gate(lease, now)
        gate.refusals += 1
        if gate.refusals == 1:
            gate.first_refusal, usage.share = lease.serial, pace.served_share(usage.address)
            _respread(lease.site)
        if _is_slowed(lease):
            rest = min(now - lease.crowd.previous, lease.page.policy.cooldown)
            gate.closed_until = max(gate.closed_until, now + rest)

    def _slow_down(self, doubt: Doubt, pace: AccountPace, now: float) -> bool:
        lease, policy, serial = doubt.lease, doubt.lease.page.policy, self._breakers.serial
        learned = pace.learned = pace.learned or LearnedRate()
        if learned.explains(lease.serial):
            return True
        before, wait = learned.rate, min(doubt.outcome.retry_after or 0, policy.max_retry_after)
        if wait > policy.cooldown or (wait and learned.has_windows):
            learned.told_to_wait(serial, now, wait)
            explained = True
        else:
            explained = learned.refused(serial, _sending(lease, pace), pace.achieved(now), now)
        if learned.rate != before:
            if not learned.rate:
                pace.recent.clear()
                lease.site.pace.crowding.kinds = frozenset()  # slowing down did not help
            elif pace is lease.site.pace:
                self._hold_routes(lease, now, is_new=not before)
            self._changed(lease, pace)
        return explained

    def _hold_routes(self, lease: Lease, now: float, *, is_new: bool) -> None:
        pace = lease.site.pace
        _respread(lease.site)
        if is_new:  # any of them may have been used just now
            for address in (*(each for _, each in pace.recent), *lease.site.in_use):
                pace.routes.setdefault(address, Gate()).last = now
        pace.gate.last = now

    def _changed(self, lease: Lease, pace: AccountPace) -> None:
        self._paces.cuts += 1
        is_sites = pace is lease.site.pace
        key, addresses = (
            (lease.site.key, lease.site.pace.spread) if is_sites else (lease.proxy.key, 1)
        )
        self._events.append(PaceLearned(key, pace.rate, addresses))

    # Verdicts

    def overturned(self, doubt: Doubt, now: float) -> None:
        """A good page was refused, in a way that does not say why."""
        lease, pace = doubt.lease, doubt.lease.site.pace
        if not (lease.page.policy.learn_pace and lease.usage) or lease.probed:
            return
        if pace.lead.rate and lease.usage is pace.lead.leader and doubt.kind == pace.lead.kind:
            self.banned(doubt, now)  # at this pace its run would take too long to come
        pace.crowding.met_good_page(doubt.kind)
        if not (doubt.outcome.sign is Sign.THROTTLED or doubt.kind in pace.crowding.kinds):
            self._is_one_too_many(lease)

    def stood(self, doubt: Doubt, *, is_usual: bool) -> None:
        """A page is refused at any speed. `is_usual`: most such refusals have been their pages'."""
        pace = doubt.lease.site.pace
        if is_usual and pace.crowding.forget(doubt.kind) and pace.rate:
            pace.learned = None
            self._changed(doubt.lease, pace)

    def banned(self, doubt: Doubt, now: float) -> None:
        """Its route or its endpoint has cooled."""
        lease, pace = doubt.lease, doubt.lease.site.pace
        if not (lease.page.policy.learn_pace and lease.usage):
            return
        outcome = doubt.outcome
        is_telling = outcome.may_be_ban and not (lease.site.is_failing or outcome.retry_after)
        is_telling &= lease.site.has_served_through(lease.proxy)  # or it was shut out all along
        before = pace.lead.rate
        pace.lead.banned(
            lease.usage, [*pace.usage.values()], doubt.kind if is_telling else None, now
        )
        if pace.lead.rate != before:
            self._announce(lease)

    def fell(self, doubt: Doubt, now: float) -> None:
        """A site is about to cool. If it was only just back, it is being asked too fast."""
        lease, site, pace = doubt.lease, doubt.lease.site, doubt.lease.site.pace
        if not (lease.page.policy.learn_pace and site.level and doubt.outcome.sign in OVERLOADS):
            return
        if served := sum(started > site.down_since for started, _ in pace.recent):
            pace.learned = pace.learned or LearnedRate()
            pace.crowding.kinds |= {doubt.kind}
            borne = served / (now - site.down_since)
            pace.learned.relapsed(self._breakers.serial, _sending(lease, pace), borne, now)
            self._changed(lease, pace)

    def _announce(self, lease: Lease) -> None:
        self._paces.cuts += 1
        pace = lease.site.pace
        rate = pace.lead.rate and BEHIND * pace.lead.rate
        self._events.append(
            AddressLimit(lease.site.site, rate, pace.crowding.most_at_once, pace.lead.bans)
        )


def _sending(lease: Lease, pace: AccountPace) -> float:
    """The most that is being sent. Too high a first guess is soon cut, but a low one lasts."""
    out = lease.site.in_flight if pace is lease.site.pace else lease.proxy.in_flight
    return (out + 1) / (lease.site.latencies[lease.page.renders].median or 1.0)


def _note_throttled(lease: Lease) -> bool:
    """Returns whether the refusal speaks of the site's limit.

    A route that has never served may be banned, and a 429 at every site is the proxy's.
    """
    site, proxy = lease.site, lease.proxy
    before, proxy.throttled_at = proxy.throttled_at, site.site
    is_everywhere = before not in (None, site.site)
    return proxy.endpoint.rotating or (site.has_served_through(proxy) and not is_everywhere)


def _is_the_addresses(lease: Lease) -> bool:
    """Whether it has not been served since its last refusal, or is refused for less than others."""
    gate = lease.site.pace.routes.get(lease.proxy.address)
    return (gate is not None and gate.refusals > 1) or _is_weak(lease)


def _is_weak(lease: Lease) -> bool:
    return lease.usage is not None and lease.usage.share < WEAK


def _is_slowed(lease: Lease) -> bool:
    """Whether its address has just been slowed down, which may be all that it needs."""
    gate = lease.site.pace.routes.get(lease.proxy.address)
    is_brief = lease.started - lease.crowd.previous < lease.page.policy.cooldown / 2
    return bool(lease.site.pace.rate and gate and (gate.refusals == 1 or is_brief))


def _respread(site: Site) -> None:
    """A route that cools leaves its share unused, or the others would be pushed over the limit."""
    site.pace.respread(each for each in site.closed_routes if site.routes[each].has_served)
