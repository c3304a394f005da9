"""Pages on their way out: asking, waiting and departing, and the pool's own requests."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterable
from random import Random

from .admission import GRACE, Admission
from .events import Answered, ControlDue, GiveUp, PoolEvent
from .health.evidence import Evidence
from .health.registry import Registry
from .pages import retry
from .pages.deadlines import SCOUT_SHARE, Watch
from .pages.lease import Lease, Wait
from .pages.page import Page, Purpose
from .pages.patience import Patience
from .pages.stall import Stall
from .pages.waiting import WaitingRoom
from .policy import Policy
from .records import Breaker, Proxy, Site
from .states import State

# After this many in a row, pages that make poor probes are evidently all there is.
POOR_PROBES = 8


class Dispatch:
    def __init__(
        self, policy: Policy, capacity: int, random: Random, events: list[PoolEvent]
    ) -> None:
        self._events = events
        self.room = WaitingRoom(self._issue, self._answer)
        self.registry = Registry(random, events, self._changed)
        self.evidence = Evidence(self.registry, events)
        self.admission = Admission(
            self.registry, self.evidence, capacity, random, events, self.room.stir
        )
        self.patience = Patience(
            self.registry, self.room, policy, events, self.admission.rings_of, self._give_up
        )
        self.on_control_dropped: Callable[[Page, float], None] = lambda page, now: None
        self.is_closing = False
        # Pages whose next attempt waits for a comparison or for a time, by site.
        self.held: dict[Site, dict[Page, float]] = {}
        self._hold_timers: list[tuple[float, int, Site]] = []
        self._order = itertools.count()
        self._next_expiry: float | None = None
        self._poor_probes = 0
        self._controls: dict[Site, Page] = {}  # each site's one control request, while it is due
        self._last_served: tuple[Site, Policy] | None = None
        self._failed_on_work: set[Breaker] = set()

    @property
    def deadlines(self) -> tuple[float | None, ...]:
        return (
            self._next_expiry,
            self.registry.next_deadline,
            self.room.next_deadline,
            self.patience.next_deadline,
            self.admission.sessions.next_deadline,
            self._hold_timers[0][0] if self.held and self._hold_timers else None,
        )

    @property
    def waiting_pages(self) -> list[Page]:
        pages = itertools.chain(*self.room.lanes.values(), *self.held.values())
        return [page for page in pages if page.purpose is Purpose.WORK]

    def advance(self, now: float) -> None:
        self.admission.sessions.advance(now)
        while self._hold_timers and self._hold_timers[0][0] <= now:
            self.review_held(heapq.heappop(self._hold_timers)[2], now)
        self.registry.advance(now)
        self.room.serve(now)
        self.patience.advance(now)

    def _changed(self, breaker: Breaker) -> None:
        if isinstance(breaker, Proxy):
            for rings in self.admission.rings.values():
                rings.refile(breaker)
        if breaker.window:
            self.room.stir(breaker, widely=bool(breaker.history or breaker.generation))
        elif self.room.lanes:  # a session may now have to move, or a site to change its tier
            self.room.stir(breaker)

    # Asking

    def ask(self, page: Page, now: float) -> Lease | None:
        site = self.registry.site(page.site)
        self._join(page, site, now)
        if page.trail:
            retry.refund(page, site)
            if self._hold(page, site, now):
                return None
        else:
            self._poor_probes = 0 if page.suits_a_probe else self._poor_probes + 1
        if not (self.room.lanes and page.lane in self.room.lanes):
            may_probe = page.suits_a_probe or self._poor_probes > POOR_PROBES
            if isinstance(lease := self._issue(page, now, may_probe), Lease):
                return lease
        self._enter(page, now)
        return None

    def withdraw(self, page: Page, now: float) -> bool:
        if was_waiting := self.room.leave(page) or self._unhold(
            page, self.registry.site(page.site)
        ):
            page.waited += now - page.waiting_since
            self._leave(page, now)
        return was_waiting

    def _join(self, page: Page, site: Site, now: float) -> None:
        if page.session is not None:
            stall = self.admission.sessions.of(page).stall
        elif (found := site.stalls.get(page.kind)) is None:
            stall = site.stalls[page.kind] = Stall()
        else:
            stall = found
        page.stall, page.waiting_since = stall, now
        stall.join(now)
        self.patience.crawl.join(now)

    def _leave(self, page: Page, now: float) -> None:
        assert page.stall
        page.stall.leave(now)
        self.patience.crawl.leave(now)

    def _enter(self, page: Page, now: float) -> None:
        if lane := self.room.enter(page, now):
            self.patience.watch(lane, page, now)

    def _issue(self, page: Page, now: float, may_probe: bool) -> Lease | Wait | GiveUp:
        lease = self.admission.issue(page, now, may_probe)
        if not isinstance(lease, Lease):
            return lease
        self._count(lease, +1)
        if self._next_expiry is None or lease.expires < self._next_expiry:
            self._next_expiry = lease.expires
        if lease.probed and page.purpose is Purpose.WORK and self._probe_by_control(lease, now):
            return self._issue(page, now, may_probe)
        return lease

    def _count(self, lease: Lease, change: int) -> None:
        assert lease.page.stall
        lease.page.stall.in_flight += change
        self.patience.crawl.in_flight += change

    def _answer(self, page: Page, result: Lease | GiveUp, now: float) -> None:
        if not isinstance(result, Lease):
            self._leave(page, now)
        if page.purpose is Purpose.WORK:
            page.waited += now - page.waiting_since
            self._events.append(Answered(page, result))
        elif isinstance(result, Lease):
            self._events.append(ControlDue(result))
        else:
            self.on_control_dropped(page, now)

    def _give_up(self, page: Page, reason: GiveUp, now: float) -> None:
        self.room.leave(page)
        self._answer(page, reason, now)

    # Leases

    def depart(self, lease: Lease, now: float, timeout: float) -> Lease | None:
        page, is_out = lease.page, lease in self.registry.leases
        if page.purpose is Purpose.SCOUT and lease.rings.working:
            self.take_back(lease, now)
            return None
        if not (is_out and self.admission.is_still_good(lease)):
            self.take_back(lease, now)
            self._join(page, lease.site, now)
            self.admission.tiers.give_back(lease)
            other = self._issue(page, now, bool(lease.probed) or page.suits_a_probe)
            if not isinstance(other, Lease):
                self._leave(page, now)
                return None
            lease = other
        self.admission.depart(lease, now, timeout)
        if page.replicate and not lease.rings.working:  # it may need a scout
            page.replica = page.replicate()
        return lease

    def take_back(self, lease: Lease, now: float) -> bool:
        """False if the lease was no longer out."""
        if lease not in self.registry.leases:
            return False
        self.admission.take_back(lease, now)
        self._count(lease, -1)
        self._leave(lease.page, now)
        return True

    def lost_leases(self, now: float, queued: Callable[[], Iterable[Lease]]) -> list[Lease]:
        if self._next_expiry is None or self._next_expiry > now:
            return []
        for lease in queued():
            lease.expires = max(lease.expires, now + GRACE)
        times = [lease.expires for lease in self.registry.leases if lease.expires > now]
        self._next_expiry = min(times, default=None)
        return [lease for lease in self.registry.leases if lease.expires <= now]

    # Holding a page back

    def _hold(self, page: Page, site: Site, now: float) -> bool:
        trail = retry.trail_of(page)
        until = trail.not_before
        if retry.needs_comparison(page, site):
            policy = page.policy.for_cause(trail.last.cause if trail.last else None)
            pause = policy.backoff(trail.holds)
            trail.holds += 1
            until = max(until, now + min(pause, page.policy.max_wait))
        if until <= now:
            return False
        self.held.setdefault(site, {})[page] = until
        for time in {until, max(now, trail.not_before)}:
            heapq.heappush(self._hold_timers, (time, next(self._order), site))
        if len(self._hold_timers) > 1024 + 4 * self.patience.crawl.demand:
            self._hold_timers = [
                each
                for each in self._hold_timers
                if each[2] in self.held and each[0] in self.held[each[2]].values()
            ]
            heapq.heapify(self._hold_timers)
        return True

    def _unhold(self, page: Page, site: Site) -> bool:
        held = self.held.get(site, {})
        found = held.pop(page, None) is not None
        if not held:
            self.held.pop(site, None)
        return found

    def review_held(self, site: Site, now: float) -> None:
        """Let held pages go, and send a control request if they or the site's doubt need one."""
        uncompared = None
        for page, until in list(self.held.get(site, {}).items()):
            retry.refund(page, site)
            waits = retry.needs_comparison(page, site)
            # With a control page the comparison is sure to come. Without, the pause has to do.
            may_wait_on = now < page.waiting_since + page.policy.max_wait
            if now >= until and waits and site.answers.control and may_wait_on:
                until = self.held[site][page] = now + page.policy.cooldown
                heapq.heappush(self._hold_timers, (until, next(self._order), site))
            if now >= until or (not waits and now >= retry.trail_of(page).not_before):
                self._unhold(page, site)
                self._enter(page, now)
            elif waits:
                uncompared = page
        if site in self._controls or not site.answers.control or site.doubt.trouble:
            return
        if site.doubt.control and site.doubt.failures:
            self.send_control(site, site.doubt.failures[-1].lease.page.policy, now)
        elif uncompared and not site.leases:
            self.send_control(site, uncompared.policy, now)

    # The pool's own requests

    def send_control(self, site: Site, policy: Policy, now: float, via: str | None = None) -> None:
        if (page := self._control_page(site, policy, via)) is not None:
            if via is None:
                self._controls[site] = page
            self._join(page, site, now)
            self._enter(page, now)

    def control_ended(self, page: Page) -> None:
        site = self.registry.site(page.site)
        if self._controls.get(site) is page:
            del self._controls[site]
        site.answers.controlled.discard(page.via or "")

    def _control_page(self, site: Site, policy: Policy, via: str | None) -> Page | None:
        if self.is_closing or (control := site.answers.control) is None:
            return None
        page = Page(site.site, control.url, policy, control.kind, purpose=Purpose.CONTROL, via=via)
        page.replica = control.replica
        return page

    def note_served(self, lease: Lease) -> None:
        if lease.site.answers.control:
            self._last_served = lease.site, lease.page.policy
        if self._failed_on_work:
            self._failed_on_work.clear()

    def note_failed_probe(self, lease: Lease) -> None:
        if lease.page.purpose is Purpose.WORK:
            self._failed_on_work.update(lease.probed)
        else:
            self._failed_on_work.difference_update(lease.probed)

    def _probe_by_control(self, lease: Lease, now: float) -> bool:
        """While nothing is served, every other probe is a control, lest the pages be at fault."""
        if lease.session or not self._failed_on_work.intersection(lease.probed):
            return False
        site, policy = lease.site, lease.page.policy
        if not site.answers.control and lease.probed == [lease.proxy] and self._last_served:
            site, policy = self._last_served
        if lease.rings.working and not site.doubt.trouble and site.state is State.ELIGIBLE:
            return False
        control = self._control_page(site, policy, lease.proxy.label)
        if control is None or not control.kind.matches(lease.endpoint):
            return False
        self._failed_on_work.difference_update(lease.probed)
        self.admission.take_back(lease, now)
        self._count(lease, -1)
        self.admission.tiers.give_back(lease)
        self._send_now(control, site, now)
        return True

    def consider_scout(self, lease: Lease, watch: Watch, now: float) -> None:
        """Rather than sit out a silent trial, try the same page through the next endpoint too."""
        overdue = watch.quiet_for >= SCOUT_SHARE * lease.page.policy.trial_timeout > 0
        if overdue and lease.trial and not watch.has_scout:
            watch.has_scout = self.scout(lease, now)

    def scout(self, after: Lease, now: float) -> bool:
        page, site, rings = after.page, after.site, after.rings
        if (
            self.is_closing
            or rings.working
            or rings.prices[1]
            or not (page.policy.control_requests and page.replica)
            or page.session is not None
            or any(not each.serial for each in site.leases)  # the site's slot is full
            or not any(stall.demand for stall in site.stalls.values())
        ):
            return False
        scout = Page(page.site, page.url, page.policy, page.kind, purpose=Purpose.SCOUT)
        scout.replica = page.replica
        return self._send_now(scout, site, now)

    def _send_now(self, page: Page, site: Site, now: float) -> bool:
        self._join(page, site, now)
        if isinstance(lease := self._issue(page, now, True), Lease):
            self._events.append(ControlDue(lease))
            return True
        self._leave(page, now)
        return False
