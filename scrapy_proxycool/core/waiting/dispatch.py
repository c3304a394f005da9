"""Pages on their way out: asking, waiting and departing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from random import Random

from ..breakers import Breakers
from ..choice.admission import GRACE, Admission
from ..choice.spending import Spending
from ..choice.wait import Wait
from ..controls import Controls
from ..events import Answered, ControlDue, GiveUp, PoolEvent
from ..evidence import Evidence
from ..pace.lessons import Lessons
from ..page import Doubt, Lease, Page, Purpose
from ..policy import Policy
from ..records import Breaker, Proxy, Site
from ..timers import Timers
from .patience import Patience
from .room import WaitingRoom
from .stall import Stall

# After this many in a row, pages that make poor probes are evidently all there is.
POOR_PROBES = 8


class Dispatch:
    def __init__(
        self,
        policy: Policy,
        capacity: int,
        spending: Spending,
        random: Random,
        timers: Timers,
        events: list[PoolEvent],
        on_dropped: Callable[[Page, float], None],
        domain_of: Callable[[str], str],
    ) -> None:
        """`on_dropped` hears of each request of the pool's own that cannot be sent."""
        self._events, self._on_dropped = events, on_dropped
        self.room = room = WaitingRoom(timers, self._issue, self._answer)
        self.breakers = breakers = Breakers(
            random, timers, events, self._changed, self._forget, domain_of
        )
        self.evidence = Evidence(breakers, events, self._banned, self._fell)
        self.admission = Admission(
            breakers, self.evidence, capacity, spending, random, timers, events, room.stir
        )
        self.lessons = Lessons(breakers, self.admission.paces, events)
        self.patience = Patience(
            breakers, room, timers, policy, events, self.admission.rings_of, self._give_up
        )
        self.controls = Controls()
        self.next_expiry: float | None = None  # of a lease
        self._poor_probes = 0

    def _banned(self, doubt: Doubt, now: float) -> None:
        self.lessons.banned(doubt, now)

    def _fell(self, doubt: Doubt, now: float) -> None:
        self.lessons.fell(doubt, now)

    def _forget(self, site: Site) -> None:
        self.evidence.forget(site)
        self.admission.tiers.by_site.pop(site, None)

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
        site = self.breakers.site(page.site)
        self._join(page, site, now)
        self.evidence.archive(page)
        if not page.doubts:
            self._poor_probes = 0 if page.suits_a_probe else self._poor_probes + 1
        if not (self.room.lanes and page.lane in self.room.lanes):
            may_probe = page.suits_a_probe or self._poor_probes > POOR_PROBES
            if isinstance(lease := self._issue(page, now, may_probe), Lease):
                return lease
        self._enter(page, now)
        return None

    def withdraw(self, page: Page, now: float) -> bool:
        if was_waiting := self.room.leave(page):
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
        may_swap = page.purpose is Purpose.WORK
        while isinstance(lease := self.admission.issue(page, now, may_probe), Lease):
            control = may_swap and lease.probed and self.controls.in_place_of(lease)
            if not control:
                self._count(lease, +1)
                self.next_expiry = min(self.next_expiry or lease.expires, lease.expires)
                break
            self.admission.take_back(lease, now)
            may_swap = self.send_now(control, now)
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
            self._on_dropped(page, now)

    def _give_up(self, page: Page, reason: GiveUp, now: float) -> None:
        self.room.leave(page)
        self._answer(page, reason, now)

    # Leases

    def depart(self, lease: Lease, now: float, timeout: float) -> Lease | None:
        page, is_out = lease.page, lease in self.breakers.leases
        if page.purpose is Purpose.SCOUT and lease.rings.working:
            self.take_back(lease, now)
            return None
        if not (is_out and self.admission.is_still_good(lease)):
            self.take_back(lease, now)
            self._join(page, lease.site, now)
            other = self._issue(page, now, bool(lease.probed) or page.suits_a_probe)
            if not isinstance(other, Lease):
                self._leave(page, now)
                return None
            lease = other
        self.admission.depart(lease, now, timeout)
        return lease

    def take_back(self, lease: Lease, now: float) -> bool:
        """False if the lease was no longer out."""
        if lease not in self.breakers.leases:
            return False
        self.admission.take_back(lease, now)
        self._count(lease, -1)
        self._leave(lease.page, now)
        return True

    def lost_leases(self, now: float, queued: Callable[[], Iterable[Lease]]) -> list[Lease]:
        if self.next_expiry is None or self.next_expiry > now:
            return []
        for lease in queued():
            lease.expires = max(lease.expires, now + GRACE)
        times = [lease.expires for lease in self.breakers.leases if lease.expires > now]
        self.next_expiry = min(times, default=None)
        return [lease for lease in self.breakers.leases if lease.expires <= now]

    # The pool's own requests

    def queue(self, page: Page, now: float) -> None:
        self._join(page, self.breakers.site(page.site), now)
        self._enter(page, now)

    def send_now(self, page: Page, now: float) -> bool:
        self._join(page, self.breakers.site(page.site), now)
        if isinstance(lease := self._issue(page, now, True), Lease):
            self._events.append(ControlDue(lease))
            return True
        self._leave(page, now)
        return False
