"""Drives the pool with a clock: one timer, set for whichever deadline comes first."""

from __future__ import annotations

from collections.abc import Callable

from twisted.internet.defer import Deferred

from ..core.blame import Verdict
from ..core.ledger import Change
from ..core.outcome import SERVED, Outcome
from ..core.pool import Pool
from ..core.states import State
from ..core.tickets import Block, Need, NoSuchEndpoint, Ticket
from ..core.waiting import Result, Waiter, WaitingRoom
from .clock import Clock, Timer

ALL_DISABLED = "proxycool_all_disabled"
OUTAGE = "proxycool_outage"

# After this many in a row, unsafe requests are evidently all there is, and must do the probing.
UNSAFE_RUN = 8


class Dispatcher:
    def __init__(self, pool: Pool, clock: Clock, max_outage: float) -> None:
        self.pool = pool
        self.clock = clock
        self.room = WaitingRoom(pool)
        self.closing = False
        self.on_change: list[Callable[[Change], None]] = []
        self.on_hopeless: Callable[[str], None] | None = None
        self._max_outage = max_outage
        self._answers: dict[Waiter, Deferred[Result]] = {}
        self._timer: Timer | None = None
        self._timer_at = 0.0
        self._unsafe_run = 0

    def admit(self, need: Need) -> Result:
        """A ticket, if one is to be had at once."""
        if need.trail is None:
            self._unsafe_run = self._unsafe_run + 1 if need.rank else 0
        may_probe = need.trail is None and not 0 < self._unsafe_run < UNSAFE_RUN
        try:
            result = self.pool.admit(need, now := self.clock.seconds(), may_probe=may_probe)
        except NoSuchEndpoint as error:
            return error
        if self._timer is None:
            self._set_timer(now)
        return result

    def wait(self, waiter: Waiter, block: Block) -> Deferred[Result]:
        """Fires with a ticket; or with the block, when time is up or the wait is called off."""
        answer = self._answers[waiter] = Deferred()
        self.room.enter(waiter, block)
        self.settle()
        if self.closing:
            self.call_off(waiter)
        return answer

    def call_off(self, waiter: Waiter) -> None:
        if block := waiter.block:
            self.room.leave(waiter)
            self._answers.pop(waiter).callback(block)

    def depart(self, ticket: Ticket, timeout: float) -> Ticket | None:
        departed = self.pool.depart(ticket, self.clock.seconds(), timeout)
        if departed is not ticket:
            self.settle()
        return departed

    def report(self, ticket: Ticket, outcome: Outcome) -> Verdict:
        verdict = self.pool.report(ticket, outcome, self.clock.seconds())
        if self.room.size or self.pool.ledger.changes or outcome is not SERVED:
            self.settle(after_attempt=True)
        else:  # the usual case: nobody waits, and any deadline that it set only ends a rest
            self.pool.ledger.stirred.clear()
        return verdict

    def release(self, ticket: Ticket) -> None:
        if self.pool.release(ticket):
            self.settle()

    def begin_closing(self) -> None:
        self.closing = True
        for waiter in self.room.everyone():
            self.call_off(waiter)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def settle(self, *, after_attempt: bool = False) -> None:
        """Follow up whatever has just happened to the pool."""
        now, ledger = self.clock.seconds(), self.pool.ledger
        self.pool.advance(now)
        while ledger.changes:
            changes, ledger.changes = ledger.changes, []
            for change in changes:
                for listener in self.on_change:
                    listener(change)
        at_risk = not (ledger.trusted or self.closing)
        if at_risk and self.on_hopeless and (reason := self._hopeless(now, after_attempt)):
            self.begin_closing()
            self.on_hopeless(reason)
        settled = self.room.serve(now)
        self._set_timer(now)
        # Last, because without asyncio each request runs on from here and may come back in.
        for waiter, result in settled:
            self._answers.pop(waiter).callback(result)

    def _hopeless(self, now: float, after_attempt: bool) -> str | None:
        ledger, stuck = self.pool.ledger, self.room.size and not self.pool.tickets
        if self.room.size and ledger.counts[State.DISABLED] == len(ledger.members):
            return ALL_DISABLED
        limit = self._outage_limit()
        return OUTAGE if limit is not None and now >= limit and (stuck or after_attempt) else None

    def _outage_limit(self) -> float | None:
        since = self.pool.failing_since
        return since + self._max_outage if since is not None and self._max_outage else None

    def _set_timer(self, now: float) -> None:
        due = self.pool.next_deadline
        if self.room.size:
            limit = self._outage_limit()
            times = (due, self.room.next_deadline, limit if limit and limit > now else None)
            due = min((time for time in times if time is not None), default=None)
        if due is not None and (self._timer is None or due < self._timer_at):
            self.stop()
            self._timer, self._timer_at = self.clock.callLater(max(0.0, due - now), self._wake), due

    def _wake(self) -> None:
        self._timer = None
        self.settle()
