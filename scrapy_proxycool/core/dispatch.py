"""Pages on their way out: asking, waiting and departing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from random import Random

from .admission import GRACE, Admission
from .controls import Controls
from .events import Answered, ControlDue, GiveUp, PoolEvent
from .health.evidence import Evidence
from .health.registry import Registry
from .pages import retry
from .pages.holds import Holds
from .pages.lease import Lease, Wait
from .pages.page import Page, Purpose
from .pages.patience import Patience
from .pages.stall import Stall
from .pages.waiting import WaitingRoom
from .policy import Policy
from .records import Breaker, Proxy, Site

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
        self.holds = Holds(self._enter)
        self.controls = Controls(self)
        self._next_expiry: float | None = None
        self._poor_probes = 0

    @property
    def deadlines(self) -> tuple[float | None, ...]:
        return (
            self._next_expiry,
            self.registry.next_deadline,
            self.room.next_deadline,
            self.patience.next_deadline,
            self.admission.sessions.next_deadline,
            self.holds.next_deadline,
        )

    @property
    def waiting_pages(self) -> list[Page]:
        pages = itertools.chain(*self.room.lanes.values(), *self.holds.by_site.values())
        return [page for page in pages if page.purpose is Purpose.WORK]

    def advance(self, now: float) -> None:
        self.admission.sessions.advance(now)
        for site in self.holds.due(now):
            self.review(site, now)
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
            retry.seek_second_witness(page, now)
            if self.holds.hold(page, site, now):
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
        site = self.registry.site(page.site)
        if was_waiting := self.room.leave(page) or self.holds.drop(page, site):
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

    def _issue(
        self, page: Page, now: float, may_probe: bool, may_swap: bool = True
    ) -> Lease | Wait | GiveUp:
        lease = self.admission.issue(page, now, may_probe)
        if not isinstance(lease, Lease):
            return lease
        self._count(lease, +1)
        if self._next_expiry is None or lease.expires < self._next_expiry:
            self._next_expiry = lease.expires
        is_test = lease.probed or lease.site.doubt.trouble
        if (
            is_test
            and may_swap
            and page.purpose is Purpose.WORK
            and (control := self.controls.in_place_of(lease))
        ):
            self.admission.take_back(lease, now)
            self.admission.tiers.give_back(lease)
            self._count(lease, -1)
            return self._issue(page, now, may_probe, self.send_now(*control, now))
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

    # The pool's own requests

    def review(self, site: Site, now: float) -> None:
        """Let the site's held pages go, or send the control that they are waiting for."""
        self.controls.test_site(site, self.holds.review(site, now), now)

    def queue(self, control: Page, site: Site, now: float) -> None:
        self._join(control, site, now)
        self._enter(control, now)

    def send_now(self, page: Page, site: Site, now: float) -> bool:
        self._join(page, site, now)
        if isinstance(lease := self._issue(page, now, True), Lease):
            self._events.append(ControlDue(lease))
            return True
        self._leave(page, now)
        return False
