"""The only way into the core: calls in, frozen events out.

A page asks for a lease, departs on it, and has its outcome reported. After any call, `advance`
follows up what has become possible and returns the events. It is due again at `next_deadline`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from random import Random

from .dispatch import Dispatch
from .endpoint import Endpoint
from .events import EndpointStatus, GiveUp, PoolEvent, SiteStatus, Snapshot, Verdict
from .judgement import Judgement
from .outcome import Answer, Outcome, Quota
from .pages import retry
from .pages.deadlines import FIRST_REVIEW, Progress, Watch
from .pages.lease import Lease
from .pages.page import Kind, Page, Purpose
from .policy import Policy
from .records import Breaker, Proxy
from .selection.sessions import SavedSession
from .selection.sharing import Limit, Rule, Sharing
from .selection.spending import Spending
from .states import Event, Key, State, Transition
from .status import site_statuses

__all__ = [
    "FIRST_REVIEW",
    "Kind",
    "Lease",
    "Limit",
    "Page",
    "Pool",
    "Progress",
    "Purpose",
    "Rule",
    "SavedSession",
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
    ) -> None:
        self._events: list[PoolEvent] = []
        self._dispatch = Dispatch(policy, capacity, random, self._events)
        self._registry = self._dispatch.registry
        self._admission = self._dispatch.admission
        self._judgement = Judgement(self._dispatch, self._events)
        self._spending = Spending(max_cost, self._events)
        paces, sessions = self._admission.paces, self._admission.sessions
        self.sharing = Sharing(self._registry, paces, sessions, self._dispatch.room.stir)
        self._registry.add(endpoints)

    # A page's way

    def ask(self, page: Page, now: float) -> Lease | None:
        """A lease, if one is to be had at once. Otherwise an `Answered` event will follow."""
        return self._dispatch.ask(page, now)

    def withdraw(self, page: Page, now: float) -> bool:
        """End a page's wait without an event. False if it was already over."""
        return self._dispatch.withdraw(page, now)

    def depart(self, lease: Lease, now: float, timeout: float) -> Lease | None:
        """Start the attempt, on another lease if this one is no longer the right choice."""
        departed = self._dispatch.depart(lease, now, timeout)
        if departed is None:
            self._judgement.dropped(lease, now)
        elif self._spending.is_over and departed.endpoint.is_priced:
            self.release(departed, now)
            return None
        return departed

    def release(self, lease: Lease, now: float) -> None:
        """Give a lease back without a result."""
        if self._dispatch.take_back(lease, now):
            self._judgement.dropped(lease, now)

    def review(self, lease: Lease, progress: Progress, now: float) -> Outcome | float:
        """Why a download should be abandoned, or the seconds until it should be reviewed again."""
        watch = lease.watch = lease.watch or Watch()
        result = watch.review(lease, progress)
        self._dispatch.controls.consider_scout(lease, watch, now)
        return result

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
    ) -> Verdict:
        """`size` is in bytes, and `seconds` the network's part of the time, if not all of it."""
        lease.elapsed = now - lease.started if seconds is None else seconds
        lease.size = size
        if lease.endpoint.is_priced:
            self._spending.add(lease.endpoint.price(size))
        return self._judgement.report(lease, outcome, answer, quota, now)

    def report_block(self, lease: Lease, outcome: Outcome, now: float) -> None:
        """Amend an attempt that was reported as served."""
        self._judgement.report_block(lease, outcome, now)

    def obstacle(self, page: Page) -> GiveUp | None:
        """Why a page that has failed may not be sent again, if it may not."""
        return retry.obstacle(page)

    def end_session(self, key: Hashable) -> None:
        self._admission.sessions.end(key)
        self._dispatch.room.stir_all()

    def close(self, now: float) -> None:
        """Send nothing more of our own, and have every withheld page retried."""
        self._dispatch.controls.is_closing = True
        self._judgement.close(now)

    # Time

    def advance(self, now: float, queued: Callable[[], Iterable[Lease]] = tuple) -> list[PoolEvent]:
        """`queued` gives the leases that are still on their way out, and so not lost."""
        for lease in self._dispatch.lost_leases(now, queued):
            self.release(lease, now)
        self._judgement.checks.advance(now)
        self._dispatch.advance(now)
        events, self._events[:] = self._events[:], ()
        return events

    @property
    def next_deadline(self) -> float | None:
        times = (*self._dispatch.deadlines, self._judgement.checks.next_deadline)
        return min((time for time in times if time is not None), default=None)

    @property
    def is_quiet(self) -> bool:
        """Whether `advance` can be skipped until `next_deadline`."""
        return not (self._events or self._dispatch.room.lanes or self._dispatch.holds.by_site)

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    @property
    def is_full(self) -> bool:
        return len(self._registry.leases) >= self._admission.capacity

    # The list, and the operator

    def update(self, listed: list[Endpoint], gone: list[str], now: float) -> None:
        """List new endpoints or give listed ones new options, and remove others."""
        known = self._registry.endpoints
        leaving = [known[label] for label in (*gone, *(e.label for e in listed)) if label in known]
        for rings in self._admission.rings.values():
            rings.count(leaving, -1)
        self._registry.add(listed)
        self._registry.remove(gone, now)
        for rings in self._admission.rings.values():
            rings.count(listed, +1)
        self._dispatch.room.stir_all()

    def disable(self, label: str, reason: str) -> None:
        if (proxy := self._registry.proxy(label)).state is not State.DISABLED:
            self._registry.fire(proxy, Event.DISABLE, reason)

    def enable(self, label: str) -> None:
        if (proxy := self._registry.proxy(label)).state is State.DISABLED:
            self._registry.fire(proxy, Event.ENABLE, "enabled by an operator")

    # Looking

    @property
    def endpoints(self) -> list[Endpoint]:
        return list(self._registry.endpoints.values())

    def counts(self) -> dict[State, int]:
        others = self._registry.out_of_service
        counts = {state: others[state] for state in State}
        counts[State.ELIGIBLE] = len(self._registry.endpoints) - others.total()
        return counts

    def stalled_for(self, now: float) -> float:
        return self._dispatch.patience.crawl.seconds(now)

    def endpoint_status(self, now: float) -> dict[str, EndpointStatus]:
        statuses = {}
        for label, endpoint in self._registry.endpoints.items():
            proxy = self._registry.proxies.get(label) or Proxy(endpoint)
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
        return site_statuses(self._dispatch, now, notable_only=notable_only)

    # Sharing with a store

    def snapshot(self, key: Key, now: float) -> Snapshot | None:
        """None if it has never changed state, or its endpoint is not listed."""
        if (breaker := self._registry.find(key)) is None or not breaker.history:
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
        return {each.key for each in self._registry.breakers()}

    def changed_keys(self) -> list[Key]:
        """Every endpoint, route and site that has ever changed state."""
        return [each.key for each in self._registry.breakers() if each.history]

    def adopt(self, history: list[Transition], level: float, left: float, now: float) -> bool:
        """Take over the state that the history ends in. False if its endpoint is not listed."""
        if breaker := self._registry.find((history[-1].endpoint, history[-1].site)):
            self._registry.adopt(breaker, history, level, left, now)
        return breaker is not None

    def restore(self, label: str) -> None:
        """An earlier run found that the endpoint works."""
        if label in self._registry.endpoints:
            self._registry.restore(label)

    def saved_sessions(self) -> list[SavedSession]:
        return self._admission.sessions.saved()

    def resume_sessions(self, saved: Iterable[SavedSession], now: float) -> None:
        self._admission.sessions.resume(saved, self._registry, now)

    def is_current(self, lease: Lease) -> bool:
        return not lease.is_stale


def _left(breaker: Breaker, now: float) -> float:
    cooling = breaker.state is State.COOLING and breaker.deadline
    return max(0.0, cooling - now) if cooling else 0.0
