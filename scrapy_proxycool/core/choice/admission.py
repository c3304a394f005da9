"""From a page to a lease, or to the reason that it must wait."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from ..breakers import Breakers
from ..endpoint import Kind
from ..events import GiveUp, PoolEvent, Reason
from ..evidence import Evidence
from ..pace.paces import Paces
from ..page import Lease, Page, Purpose
from ..recent import Recent
from ..records import Breaker, Proxy, Session, Site
from ..sessions import Sessions
from ..states import State
from ..timers import Timers
from .mismatch import why_none_suits
from .picker import Picker
from .rings import Rings
from .spending import Spending
from .tiers import Tiers
from .trials import TrialBudget
from .wait import Block, Lack, Wait

# A lease is taken back this long after its request was last seen queued, or after its download's
# timeout. A lost probe therefore cannot wedge an endpoint.
GRACE = 3.0
MAX_KINDS = 1024  # of page, whose rings are kept

_FULL = Wait(Block(Lack.CAPACITY))


class Admission:
    def __init__(
        self,
        breakers: Breakers,
        evidence: Evidence,
        capacity: int,
        spending: Spending,
        random: Random,
        timers: Timers,
        events: list[PoolEvent],
        stir: Callable[[Breaker], None],
    ) -> None:
        self._breakers, self._evidence, self._random, self._stir = breakers, evidence, random, stir
        self.capacity = capacity
        self.paces = Paces(events)
        self.tiers = Tiers(events)
        self._spending = spending
        self.sessions = Sessions(random, timers, stir)
        self.trials = TrialBudget(capacity)
        self.rings: Recent[tuple[Kind, str | None], Rings] = Recent(MAX_KINDS)

    def rings_of(self, page: Page, tier: str | None = None) -> Rings:
        rings = self.rings.get(key := (page.kind, tier))
        return self.rings.keep(key, rings or Rings(page.kind, tier, self._breakers, self._random))

    def issue(self, page: Page, now: float, may_probe: bool) -> Lease | Wait | GiveUp:
        result = self._issue(page, now, may_probe)
        if page.session is not None:
            taken = isinstance(result, Wait) and result.block.lack is Lack.OWN_EXIT
            self.sessions.note_wait(page, for_an_exit=taken)
        return result

    def _issue(self, page: Page, now: float, may_probe: bool) -> Lease | Wait | GiveUp:
        site = self._breakers.site(page.site)
        session = None if page.session is None else self.sessions.of(page)
        home = session and self.sessions.home(session, page, site)
        if loss := self.sessions.loss(session):
            return loss
        tiers = [each for each in page.policy.tiers if self.rings_of(page, each).size]
        if not (tiers if page.policy.tiers else self.rings_of(page).size):
            return GiveUp(Reason.CANNOT_CARRY, why_none_suits(page, self.rings_of))
        if wait := self._wait_for_site(page, site, now, may_probe):
            return wait

        def search(rings: Rings) -> Picker:
            case, breakers = self._evidence.case(site), self._breakers
            return Picker(page, site, case, rings, breakers, self.paces, session, now, may_probe)

        if page.via:
            home = self._breakers.proxies.get(page.via)
            if not (home and home.standing is not None and page.may_use(home.endpoint)):
                return GiveUp(Reason.CANNOT_CARRY, "the proxy cannot take this control")
        if home:
            picker = search(rings := self.rings_of(page))
            if not picker.only(home):
                return picker.wait(home.label)
            lease = self._lend(page, rings, home, site, session, now)
            lease.tier = next((each for each in tiers if each in home.endpoint.tags), None)
            return lease
        if tiers:
            found = self._among_tiers(page, site, tiers, search, now)
            if isinstance(found, Wait):
                return found
            rings, proxy, is_test = found
            lease = self._lend(page, rings, proxy, site, session, now)
            if is_test:
                self.tiers.begin_test(lease)
            return lease
        picker = search(rings := self.rings_of(page))
        chosen = picker.pick(self.trials.allows)
        return self._lend(page, rings, chosen, site, session, now) if chosen else picker.wait()

    def _wait_for_site(self, page: Page, site: Site, now: float, may_probe: bool) -> Wait | None:
        awaits_verdict = page.purpose is Purpose.WORK and self._evidence.case(site).is_in_question
        if site.load >= site.window or awaits_verdict:
            return Wait(Block(Lack.SITE, site.site))
        if site.state is State.PROBE_ALLOWED and not may_probe:
            return Wait(Block(Lack.SITE, site.site))
        if (ready := self.paces.site_ready_at(site, page.policy, now)) > now:
            return Wait(Block(Lack.SITE if site.is_failing else Lack.PACE, site.site), ready)
        leases = self._breakers.leases
        return _FULL if len(leases) >= self.capacity or self._spending.is_reserved(leases) else None

    def _among_tiers(
        self,
        page: Page,
        site: Site,
        offered: list[str],
        search: Callable[[Rings], Picker],
        now: float,
    ) -> tuple[Rings, Proxy, bool] | Wait:
        """The endpoint, and whether it is a test of its tier."""
        tiers, order = self.tiers, page.policy.tiers
        if tiers.is_deciding(site, page):
            return Wait(Block(Lack.SITE, site.site))
        state = tiers.state(site, page)
        # Its tags or its handler may keep the page from the site's own tier.
        dearer = (each for each in offered if order.index(each) >= order.index(state.current))
        own = self.rings_of(page, next(dearer, offered[-1]))
        picker = search(own)
        if own.tier != state.current:
            proxy = picker.pick(self.trials.allows)
            return (own, proxy, False) if proxy else picker.wait()
        for exhausted in (False, True):
            while tier := tiers.test_due(site, page, offered, now, exhausted=exhausted):
                tester = search(rings := self.rings_of(page, tier))
                if proxy := tester.pick(self.trials.allows):
                    return rings, proxy, True
                if tester.is_busy:
                    break
                tiers.test_failed(site, page, tier, now)  # it has no endpoint to test with
            if not exhausted and (proxy := picker.pick(self.trials.allows)):
                return own, proxy, state.candidate is not None
            if picker.is_busy:
                return picker.wait()
        if state.candidate and not (state.up.failed and self._recall(site, own)):
            tiers.move(site, page, state.candidate, f"no proxy of {own.tier!r} is left for it", now)
            self._evidence.dismiss(site)
            return self._among_tiers(page, site, offered, search, now)
        wait = picker.wait()
        tests = [each.next for each in (state.up, state.down) if each.next > now]
        return Wait(wait.block._replace(site=site.site), min(tests, default=None))

    def _recall(self, site: Site, rings: Rings) -> bool:
        """It looked like an outage, which may have just ended: probe the cheaper tier soon."""
        proxy = max(rings.recorded, key=lambda each: each.answered, default=None)
        if proxy is None or not proxy.answered:
            return False
        cooling = [
            each for each in (proxy, site.routes.get(proxy.address)) if each and each.deadline
        ]
        for breaker in cooling:
            self._breakers.hasten(breaker, 0.0)
        return bool(cooling)

    def _lend(
        self,
        page: Page,
        rings: Rings,
        proxy: Proxy,
        site: Site,
        session: Session | None,
        now: float,
    ) -> Lease:
        lease = Lease(page, rings, proxy, site, now)
        lease.expires = now + GRACE
        self._breakers.lend(lease)
        self.paces.lend(lease, now)
        self.trials.in_progress += lease.trial
        if page.purpose is Purpose.WITNESS:  # several may be on their way at once
            page.tried.append(proxy.address)
        if session:
            self.sessions.lend(session, lease, now)
        elif proxy.endpoint.has_placeholder:
            lease.session_id = self.sessions.new_id()
        return lease

    def is_still_good(self, lease: Lease) -> bool:
        """Whether what has happened while the lease was queued would have changed the choice."""
        proxy, site, session = lease.proxy, lease.site, lease.session
        if lease.is_stale or not proxy.listed or lease.pace_cuts != self.paces.cuts:
            return False
        if session:
            return session.id == lease.session_id and not session.lost
        if lease.page.via:
            return True
        if (tier := self.tiers.by_site.get(site)) and tier.moved_at > lease.issued:
            return False
        case = self._evidence.case(site)
        if (run := case.runs.get(proxy)) and run[-1].raised_at >= lease.issued:
            return False
        if case.is_in_question and lease.page.purpose is Purpose.WORK:
            return False
        # It was lent for want of a working endpoint, and one has turned up since.
        return not (
            lease.trial and self.trials.is_crowded and lease.rings.working and not lease.probed
        )

    def depart(self, lease: Lease, now: float, timeout: float) -> None:
        self._breakers.depart(lease)
        lease.started, lease.timeout, lease.expires = now, timeout, now + timeout + GRACE
        had_turns = bool(lease.gates)
        self.paces.depart(lease, now)
        if had_turns:
            self._stir(lease.site)
            self._stir(lease.proxy)
        if lease.session:
            self.sessions.depart(lease.session, lease)

    def take_back(self, lease: Lease, now: float) -> None:
        self._breakers.take_back(lease)
        self.trials.in_progress -= lease.trial
        self.tiers.give_back(lease)
        self.paces.take_back(lease)
        if lease.session:
            self.sessions.give_back(lease.session, now)
        self._stir(lease.site)
        self._stir(lease.proxy)
