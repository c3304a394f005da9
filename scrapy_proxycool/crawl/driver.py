"""Drives the pool with a clock: one timer, and the pool's events to whoever listens for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from twisted.internet.defer import Deferred

from ..core.events import Answered, GiveUp, Judged, Verdict
from ..core.pool import Lease, Page, Pool
from .clock import Clock, Timer

_E = TypeVar("_E")

# A new lease has a deadline this far off (admission.GRACE), which a later timer would miss.
LEASE_CHECK = 3.0


class Driver:
    def __init__(self, pool: Pool, clock: Clock) -> None:
        self.pool = pool
        self.clock = clock
        self.now = clock.seconds
        self.closing = False
        self.queued: Callable[[], Iterable[Lease]] = tuple  # leases still on their way out
        self._listeners: defaultdict[type, list[Callable[[Any], None]]] = defaultdict(list)
        self._answers: dict[Page, Deferred[Lease | GiveUp | None]] = {}
        self._verdicts: defaultdict[Page, Deferred[Verdict | GiveUp]] = defaultdict(Deferred)
        self._timer: Timer | None = None
        self._timer_at = 0.0
        self._is_settling = self._is_stopped = False
        self.listen(Answered, lambda event: self._answers.pop(event.page).callback(event.result))
        self.listen(Judged, lambda event: self._verdicts[event.page].callback(event.verdict))

    def listen(
        self, kind: type[_E], listener: Callable[[_E], None], *, first: bool = False
    ) -> None:
        listeners = self._listeners[kind]
        listeners.insert(0 if first else len(listeners), listener)

    @property
    def waiting(self) -> int:
        return len(self._answers)

    def ask(self, page: Page) -> Lease | Deferred[Lease | GiveUp | None]:
        """A lease, or a wait for one. That gives None if the crawl closes meanwhile."""
        if lease := self.pool.ask(page, now := self.now()):
            if self._timer is None or self._timer_at > now + LEASE_CHECK:
                self.settle()
            else:
                self.follow_up()
            return lease
        answer = self._answers[page] = Deferred()
        self.settle()
        if self.closing:
            self._call_off(page)
        return answer

    def resume(self, page: Page) -> Verdict | GiveUp:
        verdict = self.pool.resume(page, self.now())
        self.settle()
        return verdict

    def verdict_on(self, page: Page) -> Deferred[Verdict | GiveUp]:
        """For a result that the pool has withheld. The verdict may have come already."""

        def collect(verdict: Verdict | GiveUp) -> Verdict | GiveUp:
            del self._verdicts[page]
            return verdict

        return self._verdicts[page].addCallback(collect)

    def release(self, lease: Lease) -> None:
        self.pool.release(lease, self.now())
        self.settle()

    def begin_closing(self) -> None:
        self.closing = True
        self.pool.close(self.now())
        self.settle()
        for page in list(self._answers):
            self._call_off(page)

    def _call_off(self, page: Page) -> None:
        if self.pool.withdraw(page, self.now()):
            self._answers.pop(page).callback(None)

    def stop(self) -> None:
        self._is_stopped = True
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def follow_up(self) -> None:
        """Like `settle`, but free in the usual case, where nobody waits and nothing has changed."""
        if not self.pool.is_quiet:
            self.settle()

    def settle(self) -> None:
        """Follow up whatever has just happened to the pool."""
        # Without asyncio, a request runs on from its listener and may come back in.
        if self._is_settling or self._is_stopped:
            return
        self._is_settling = True
        try:
            while events := self.pool.advance(self.now(), self.queued):
                for event in events:
                    for listener in self._listeners[type(event)]:
                        listener(event)
        finally:
            self._is_settling = False
        due = self.pool.next_deadline
        if due is not None and (self._timer is None or due < self._timer_at):
            if self._timer:
                self._timer.cancel()
            self._timer = self.clock.callLater(max(0.0, due - self.now()), self._wake)
            self._timer_at = due

    def _wake(self) -> None:
        self._timer = None
        self.settle()
