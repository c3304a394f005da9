"""The only way into the core: calls in, frozen events out.

A page asks for a lease, departs on it, and has its outcome reported. After any call, `advance`
follows up what has become possible and returns the events. It is due again at `next_deadline`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from random import Random

from . import account
from .choice.spending import Spending
from .controls import Need
from .endpoint import Endpoint, Kind
from .events import EndpointStatus, GiveUp, PoolEvent, Reason, SiteStatus, Snapshot, Verdict
from .inquiries import Inquiries
from .outcome import ANSWERED, Answer, Outcome, Quota, Sign
from .pace.sharing import Limit, Rule, Sharing
from .page import Doubt, Lease, Page, Purpose
from .policy import Policy
from .records import Breaker, Proxy, Site
from .results import Results
from .sessions import MAX_SESSIONS, SavedSession
from .settling import Settling
from .states import Event, Key, State, Transition
from .status import site_statuses
from .timers import Timers
from .truth import Shape
from .waiting.deadlines import FIRST_REVIEW, Progress, Watch
from .waiting.dispatch import Dispatch
from .witnesses import Witnesses

SCOUT_SHARE = 1 / 5  # of trial_timeout

__all__ = [
    "FIRST_REVIEW",
    "MAX_SESSIONS",
    "Kind",
    "Lease",
    "Limit",
    "Page",
    "Pool",
    "Progress",
    "Purpose",
    "Rule",
    "SavedSession",
    "Shape",
    "Watch",
]


class Pool:
    def __init__(
        self,
        endpoints: Iterable[Endpoint],
        policy: Policy,
        *,
        capacity: int,
        random: Random,
        max_cost: float | None = None,
        domain_of: Callable[[str], str] = str,
    ) -> None:
        """`domain_of` names a site's registered domain, under which sites may share a guard."""
        self._events: list[PoolEvent] = []
        self._timers = timers = Timers()
        self._spending = spending = Spending(max_cost, self._events)
        self._dispatch = dispatch = Dispatch(
            policy, capacity, spending, random, timers, self._events, self._dropped, domain_of
        )
        self._breakers, self._admission = dispatch.breakers, dispatch.admission
        self._results = Results(dispatch, self._events)
        self._witnesses = Witnesses(dispatch, self._results)
        self._inquiries = Inquiries(
            dispatch, self._results, self._witnesses, self._events, self._review_soon
        )
        self._settling = Settling(dispatch, self._results, self._inquiries, timers)
        paces, sessions = self._admission.paces, self._admission.sessions
        self.sharing = Sharing(self._breakers, paces, sessions, self._dispatch.room.stir)
        self._breakers.add(endpoints)

    # A page's way

    def ask(self, page: Page, now: float) -> Lease | None:
        """A lease, if one is to be had at once. Otherwise an `Answered` event will follow."""
        return self._dispatch.ask(page, now)

    def withdraw(self, page: Page, now: float) -> bool:
        """End a page's wait without an event. False if it was already over."""
        return self._dispatch.withdraw(page, now)

    def depart(self, lease: Lease, now: float, timeout: float) -> Lease | None:
        """Start the attempt, on another lease if this one is no longer the right choice."""
        if lease.page.purpose is not Purpose.WORK and lease not in self._breakers.leases:
            return None  # it was given up for lost, and nothing waits for it any more
        departed = self._dispatch.depart(lease, now, timeout)
        if departed is None:
            self._dropped(lease.page, now)
        elif not self._spending.may_depart(departed, self._breakers.leases):
            self.release(departed, now)
            return None
        return departed

    def release(self, lease: Lease, now: float) -> None:
        """Give a lease back without a result."""
        if self._dispatch.take_back(lease, now):
            self._dropped(lease.page, now)

    def charge(self, lease: Lease, size: int) -> None:
        """Count a download that was cut without a result, before its lease is released."""
        lease.size = size
        self._spending.add(lease, is_whole=False)

    def _dropped(self, page: Page, now: float) -> None:
        """A request has ended without a result."""
        if page.purpose is Purpose.CONTROL:
            self._settling.control_dropped(page, self._breakers.site(page.site))
        elif page.purpose in (Purpose.WITNESS, Purpose.CONTRAST):
            self._witnesses.copy_ended(page, None, None)
        self._review_soon(self._breakers.site(page.site), now)

    def _review_soon(self, site: Site, now: float) -> None:
        self._timers.no_later_than((site, self), now, partial(self._settling.follow_up, site))

    def review(self, lease: Lease, watch: Watch, progress: Progress, now: float) -> Outcome | float:
        """Why a download should be abandoned, or the seconds until it should be reviewed again."""
        result = watch.review(lease, progress)
        is_silent = watch.quiet_for >= SCOUT_SHARE * lease.page.policy.trial_timeout > 0
        if is_silent and lease.trial and not watch.has_scout:
            watch.has_scout = self._scout(lease, now)
        return result

    def _scout(self, after: Lease, now: float) -> bool:
        """Rather than sit out a silent trial, try the same page through the next endpoint too."""
        controls, rings, site = self._dispatch.controls, after.rings, after.site
        is_slot_full = any(not each.serial for each in self._breakers.leases if each.site is site)
        if rings.working or rings.prices[1] or is_slot_full or not (after.replica and site.demand):
            return False
        return controls.can_afford(site, Need.NEWS) and self._dispatch.send_now(
            controls.copy(after, Purpose.SCOUT), now
        )

    def report(
        self,
        lease: Lease,
        outcome: Outcome,
        now: float,
        *,
        answer: Answer | None = None,
        quota: Quota | None = None,
        size: int = 0,
        seconds: float | None = None,
        is_final: bool = False,
    ) -> Verdict | GiveUp:
        """`size` is in bytes, and `seconds` the network's part of the time, if not all of it.

        `is_final`: the result goes on to the spider, whatever it shows.
        """
        lease.elapsed = now - lease.started if seconds is None else seconds
        lease.size, lease.answer = size, answer
        self._spending.add(lease, is_whole=outcome.sign is Sign.SERVED)
        purpose = lease.page.purpose
        if not self._dispatch.take_back(lease, now):  # it was given up for lost
            if purpose is not Purpose.WORK:
                return Verdict.DELIVER
            self._breakers.make_stale(lease)
        if lease.page.is_set_up and answer and answer.content:
            # It is taken as it comes, but a notice that all pages get must vouch for nothing.
            lease.answer = answer._replace(content=None)
            if lease.site.truth.has_met_elsewhere(answer.content, lease.url):
                return Verdict.DELIVER
        doubt = self._read(lease, outcome, quota, now)
        verdict: Verdict | GiveUp = Verdict.DELIVER
        if purpose is Purpose.WORK:
            verdict = self._work_ended(lease, doubt, now, is_final=is_final)
        elif purpose is Purpose.CONTROL:
            self._settling.control_ended(lease, doubt, now)
        elif purpose is Purpose.CONTRAST:  # its words have been seen, and it proves nothing else
            self._witnesses.copy_ended(lease.page, None, None)
        else:
            self._copy_ended(lease, doubt, now)
        for each in (*lease.page.redirects, lease):
            self._settling.follow_up(each.site, now)
        return verdict

    def _read(
        self, lease: Lease, outcome: Outcome, quota: Quota | None, now: float
    ) -> Doubt | None:
        """Learn what any attempt teaches, and return its doubt, if it has one."""
        evidence = self._dispatch.evidence
        if outcome.sign in ANSWERED:
            self._breakers.answered(lease, now)
            evidence.answered(lease)
        if quota:
            self._dispatch.lessons.read_quota(lease, quota, now)
        doubt = self._results.doubt_in(lease, outcome, now)
        if not (doubt and evidence.is_damning(doubt)):
            self._results.answered(lease, now)
        return doubt

    def _work_ended(
        self, lease: Lease, doubt: Doubt | None, now: float, *, is_final: bool
    ) -> Verdict | GiveUp:
        page = lease.page
        if doubt is None and lease.is_redirect:
            page.redirects.append(lease)  # it is judged by where it ends
            return Verdict.DELIVER
        if doubt is None:
            self._results.served(lease, now)
            self._results.delivered(lease, now)
            return Verdict.DELIVER
        if page.blames_session and not is_final and self._shuts_out(doubt):
            # The login is gone, which is no evidence against the exit or the page.
            page.earlier.append(replace(doubt.attempt, charged=False))
            return GiveUp(Reason.SESSION_LOST, "the session was refused")
        self._results.doubted(doubt, now)
        if is_final:
            return Verdict.DELIVER
        return self._admission.sessions.loss(lease.session) or self._inquiries.open(doubt, now)

    def _shuts_out(self, doubt: Doubt) -> bool:
        """Whether it is a block page, or a demand to log in."""
        if not doubt.is_answer:
            return doubt.outcome.sign is Sign.REFUSED
        is_unauthorised = doubt.lease.answer is not None and doubt.lease.answer.status == 401
        return is_unauthorised or self._dispatch.evidence.is_damning(doubt)

    def _copy_ended(self, lease: Lease, doubt: Doubt | None, now: float) -> None:
        page, controls = lease.page, self._dispatch.controls
        if doubt is None:
            self._results.served(lease, now)
        elif page.purpose is Purpose.WITNESS or not doubt.is_answer:
            self._results.doubted(doubt, now)
        has_failed = doubt is not None and not doubt.is_answer
        if page.purpose is Purpose.WITNESS:
            self._witnesses.copy_ended(page, lease, doubt)
            if has_failed:
                controls.refund(lease.site)
        elif not has_failed:
            controls.spend(lease.site)
        elif doubt and doubt.outcome.sign is not Sign.OVERDUE:
            self._scout(lease, now)

    def report_block(self, lease: Lease, outcome: Outcome, now: float) -> None:
        """Amend an attempt that was delivered. `resume` then says what becomes of its page."""
        doubt = self._results.reported(lease, outcome, now)
        self._inquiries.trace_back(doubt, now)
        self._settling.follow_up(lease.site, now)

    def resume(self, page: Page, now: float) -> Verdict | GiveUp:
        """Whether a page that the spider has reported, or that comes from another run, may go."""
        if not page.doubts:
            return account.exhausted(page) if page.is_spent else Verdict.RETRY
        verdict = self._inquiries.open(last := page.doubts[-1], now)
        self._settling.follow_up(last.lease.site, now)
        return verdict

    def obstacle(self, page: Page) -> GiveUp | None:
        """Why a page whose result was final may not be sent again, if it may not."""
        return account.obstacle(page) or (account.exhausted(page) if page.is_spent else None)

    def end_session(self, key: Hashable, place: frozenset[str] | None = None) -> None:
        self._admission.sessions.end(key, place)
        self._dispatch.room.stir_all()

    def close(self, now: float) -> None:
        """Send nothing more of our own, and withhold nothing."""
        self._dispatch.controls.is_closing = True
        for site in list(self._inquiries.by_site):
            self._inquiries.review(site, now)

    # Time

    def advance(self, now: float, queued: Callable[[], Iterable[Lease]] = tuple) -> list[PoolEvent]:
        """`queued` gives the leases that are still on their way out, and so not lost."""
        for lease in self._dispatch.lost_leases(now, queued):
            self.release(lease, now)
        self._dispatch.room.serve(now)
        while action := self._timers.take_due(now):
            action(now)
            self._dispatch.room.serve(now)
        events, self._events[:] = self._events[:], ()
        return events

    @property
    def next_deadline(self) -> float | None:
        times = self._timers.next_deadline, self._dispatch.next_expiry
        return min((time for time in times if time is not None), default=None)

    @property
    def is_quiet(self) -> bool:
        """Whether `advance` can be skipped until `next_deadline`."""
        return not (self._events or self._dispatch.room.lanes or self._timers.has_changed)

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    @property
    def is_full(self) -> bool:
        return len(self._breakers.leases) >= self._admission.capacity

    # The list, and the operator

    def update(self, listed: list[Endpoint], gone: list[str], now: float) -> None:
        """List new endpoints or give listed ones new options, and remove others."""
        known = self._breakers.endpoints
        leaving = [known[label] for label in (*gone, *(e.label for e in listed)) if label in known]
        for rings in self._admission.rings.values():
            rings.count(leaving, -1)
        self._breakers.add(listed)
        self._breakers.remove(gone, now)
        if gone:
            self._dispatch.evidence.forget_unlisted()
        for rings in self._admission.rings.values():
            rings.count(listed, +1)
        self._dispatch.room.stir_all()

    def disable(self, label: str, reason: str) -> None:
        if (proxy := self._breakers.proxy(label)).state is not State.DISABLED:
            self._breakers.fire(proxy, Event.DISABLE, reason)

    def enable(self, label: str) -> None:
        if (proxy := self._breakers.proxy(label)).state is State.DISABLED:
            self._breakers.fire(proxy, Event.ENABLE, "enabled by an operator")

    # Looking

    @property
    def endpoints(self) -> list[Endpoint]:
        return list(self._breakers.endpoints.values())

    def counts(self) -> dict[State, int]:
        others = self._breakers.out_of_service
        counts = {state: others[state] for state in State}
        counts[State.ELIGIBLE] = len(self._breakers.endpoints) - others.total()
        return counts

    def stalled_for(self, now: float) -> float:
        return self._dispatch.patience.crawl.seconds(now)

    def endpoint_status(self, now: float) -> dict[str, EndpointStatus]:
        statuses = {}
        for label, endpoint in self._breakers.endpoints.items():
            proxy = self._breakers.proxies.get(label) or Proxy(endpoint)
            statuses[label] = EndpointStatus(
                label=label,
                state=proxy.state,
                tags=endpoint.tags,
                proven=proxy.proven,
                in_flight=proxy.in_flight,
                seconds_left=_left(proxy, now),
                history=proxy.history,
            )
        return statuses

    def site_status(self, now: float, *, notable_only: bool = False) -> dict[str, SiteStatus]:
        """`notable_only`: just the sites that have pages waiting, a pace or a tier."""
        return site_statuses(self._dispatch, self._inquiries, now, notable_only=notable_only)

    # Sharing with a store

    def snapshot(self, key: Key, now: float) -> Snapshot | None:
        """None if it has never changed state, or its endpoint is not listed."""
        if (breaker := self._breakers.find(key)) is None or not breaker.history:
            return None
        return Snapshot(
            breaker.history[-1],
            breaker.level,
            _left(breaker, now),
            breaker.generation,
            breaker.load > 0,
        )

    def known_keys(self) -> set[Key]:
        """Every endpoint, route and site that has a record. The pool forgets the idle ones."""
        return {each.key for each in self._breakers.all()}

    def changed_keys(self) -> list[Key]:
        """Every endpoint, route and site that has ever changed state."""
        return [each.key for each in self._breakers.all() if each.history]

    def adopt(self, history: list[Transition], level: float, left: float, now: float) -> bool:
        """Take over the state that the history ends in. False if its endpoint is not listed."""
        if breaker := self._breakers.find((history[-1].endpoint, history[-1].site)):
            self._breakers.adopt(breaker, history, level, left, now)
        return breaker is not None

    def restore(self, label: str) -> None:
        """An earlier run found that the endpoint works."""
        if label in self._breakers.endpoints:
            self._breakers.restore(label)

    def shapes(self) -> dict[str, list[Shape]]:
        """By site, what its true pages look like."""
        sites = self._breakers.sites.values()
        return {site.site: site.truth.trusted for site in sites if site.truth.has_history}

    def restore_shapes(self, site: str, shapes: Iterable[Shape]) -> None:
        self._breakers.site(site).truth.restore(shapes)

    def saved_sessions(self) -> list[SavedSession]:
        return self._admission.sessions.saved()

    def resume_sessions(self, saved: Iterable[SavedSession], now: float) -> None:
        self._admission.sessions.resume(saved, self._breakers, now)

    def is_current(self, lease: Lease) -> bool:
        return not lease.is_stale


def _left(breaker: Breaker, now: float) -> float:
    cooling = breaker.state is State.COOLING and breaker.deadline
    return max(0.0, cooling - now) if cooling else 0.0
