"""Keeps the pool in step with a store. docs/stores.md has the time and ownership model."""

from __future__ import annotations

import logging
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred, gatherResults

from ..core.ledger import Change
from ..core.outcome import Outcome, Sign
from ..core.policy import Policies, Policy
from ..core.states import Breaker, Event, State, Transition
from ..core.tickets import Ticket
from ..core.values import ConfigError
from ..stores.base import SERVED, Key, Record, Store, StoreError, Write
from .clock import Timer, Worker
from .driver import Dispatcher

logger = logging.getLogger(__name__)

POLL_INTERVAL = 0.25
LEASE = 5.0
POLLS_PER_RENEWAL = 4
POLLS_PER_FLUSH = 20

_T = TypeVar("_T")
_Reading = tuple[list[Record], Any, bool]


class StoreSync:
    def __init__(self, store: Store, dispatcher: Dispatcher, policies: Policies) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._ledger = dispatcher.pool.ledger
        self._policies = policies
        self._id = uuid.uuid4().hex
        self._worker = Worker("proxycool-store")
        self._online = True  # cleared by the worker, so that jobs behind a failed one fail fast
        self._cursor: Any = None
        self._read_everything = False
        self._writing: Counter[Breaker] = Counter()
        self._unsaved: dict[Breaker, bool] = {}  # changed while offline; True by an operator
        self._leases: dict[Breaker, int] = {}
        self._counts: defaultdict[Key, Counter[str]] = defaultdict(Counter)
        self._polls = 0
        self._timer: Timer | None = None
        self._stopped = False
        dispatcher.on_change.append(self._publish)

    async def start(self) -> None:
        """Resume from what the store holds."""
        counts = await maybe_deferred_to_future(self._call(self._store.counts))
        for (label, site), named in (counts or {}).items():
            if (
                site is None
                and named.get(SERVED)
                and (member := self._ledger.members.get(label or ""))
            ):
                member.proven = member.has_served = True
                self._ledger.set_trust(member, True)
        await maybe_deferred_to_future(self._poll())

    async def stop(self) -> None:
        self._stopped = True
        if self._timer:
            self._timer.cancel()
        self._tend_leases(renew=False)
        self._flush_counts()
        await maybe_deferred_to_future(self._worker.submit(self._store.close))
        self._worker.stop()

    def refresh(self) -> None:
        """Look for the records of endpoints that have just joined."""
        self._read_everything = True

    def count(self, ticket: Ticket, outcome: Outcome) -> None:
        label = ticket.member.label
        if outcome.sign is Sign.SERVED:
            self._counts[label, None][SERVED] += 1
        if outcome.cause:
            self._counts[label, None][outcome.cause.value] += 1
        if outcome.sign in (Sign.REFUSED, Sign.THROTTLED, Sign.UNREACHABLE):
            self._counts[label, ticket.site.site][outcome.sign.name.lower()] += 1

    async def claim(self, ticket: Ticket) -> bool:
        """Whether this process may send the ticket's probe, rather than another one."""
        for breaker in ticket.probes:
            self._leases[breaker] = breaker.generation
        writes = [
            self._write(each, each.history[-1], LEASE, is_news=False) for each in ticket.probes
        ]
        return all(await maybe_deferred_to_future(gatherResults(writes))) and not ticket.is_stale

    def _publish(self, change: Change) -> None:
        # Each process sees a deadline pass for itself.
        if change.event not in (None, Event.DEADLINE_PASSED):
            by_operator = (
                change.event in (Event.DISABLE, Event.ENABLE) and not change.transition.cause
            )
            self._write(
                change.breaker, change.transition, self._left(change.breaker), force=by_operator
            )

    def _left(self, breaker: Breaker) -> float:
        if breaker.state is not State.COOLING or breaker.deadline is None:
            return 0.0
        return max(0.0, breaker.deadline - self._dispatcher.clock.seconds())

    def _write(
        self,
        breaker: Breaker,
        last: Transition,
        left: float,
        *,
        is_news: bool = True,
        force: bool = False,
    ) -> Deferred[bool]:
        write = Write(
            last=last,
            level=breaker.level,
            left=left,
            expected=None if force else breaker.stored_generation,
            writer=self._id,
            is_news=is_news,
            exceeds_policy=last.pause > self._policy(last).max_cooldown,
        )

        def written(record: Record | None) -> bool:
            self._writing[breaker] -= 1
            if not self._writing[breaker]:
                del self._writing[breaker]
            if record is None:
                if is_news:
                    self._unsaved[breaker] = force
                return True
            self._adopt(breaker, record)
            self._settle()
            return record.writer == self._id

        self._writing[breaker] += 1
        return self._call(lambda: self._store.write(write)).addCallback(written)

    def _adopt(self, breaker: Breaker, record: Record) -> None:
        # With a write under way, its answer will bring whatever is newest.
        if breaker in self._writing or record.generation == breaker.stored_generation:
            return
        breaker.stored_generation = record.generation
        if record.writer == self._id and breaker.history:
            return
        left, policy = record.left, self._policy(record.last)
        if record.last.new is State.COOLING:
            left = min(
                left, max(policy.max_cooldown, record.exceeds_policy * policy.max_retry_after)
            )
        if not breaker.history:
            breaker.history = tuple(transition for _, transition in record.history[:-1])
        self._ledger.adopt(
            breaker, record.last, record.level, left, self._dispatcher.clock.seconds()
        )

    def _policy(self, transition: Transition) -> Policy:
        return self._policies.for_site(transition.site or "").for_cause(transition.cause)

    def _poll(self) -> Deferred[None]:
        self._timer = None
        self._polls += 1
        if self._polls % POLLS_PER_RENEWAL == 0:
            self._tend_leases(renew=True)
        if self._polls % POLLS_PER_FLUSH == 0 and self._online:
            self._flush_counts()
        cursor = self._cursor if self._online and not self._read_everything else None
        self._read_everything = False
        return self._call(lambda: self._store.read(cursor), even_offline=True).addCallback(
            self._polled
        )

    def _polled(self, reading: _Reading | None) -> None:
        if self._stopped:
            return
        self._timer = self._dispatcher.clock.callLater(POLL_INTERVAL, self._poll)
        if reading is None:
            return
        records, self._cursor, complete = reading
        if complete:
            if not self._online:
                logger.info("The store is back")
            self._online = True
            self._reconcile({record.key: record.generation for record in records})
        for record in records:
            if breaker := self._ledger.find(*record.key):
                self._adopt(breaker, record)
        self._settle()

    def _reconcile(self, stored: dict[Key, int]) -> None:
        """Offer what changed meanwhile, or was lost. Where another process wrote first, it wins."""
        unsaved, self._unsaved = self._unsaved, {}
        for breaker in self._ledger.breakers():
            key = (breaker.label, breaker.site)
            # A lower generation than was seen means that Redis came back from an older snapshot.
            lost = breaker.history and stored.get(key, -1) < breaker.stored_generation
            if lost:
                breaker.stored_generation = stored.get(key, 0)
            if lost or breaker in unsaved:
                force = unsaved.get(breaker, False)
                self._write(breaker, breaker.history[-1], self._left(breaker), force=force)

    def _tend_leases(self, *, renew: bool) -> None:
        for breaker, generation in list(self._leases.items()):
            current, held = breaker.generation == generation, renew and breaker.load
            if current:
                self._write(breaker, breaker.history[-1], LEASE if held else 0.0, is_news=False)
            if not (current and held):
                del self._leases[breaker]

    def _flush_counts(self) -> None:
        counts, self._counts = self._counts, defaultdict(Counter)

        def save() -> bool:
            self._store.add_counts(counts)
            return True

        def keep_unless(saved: bool | None) -> None:
            for key in () if saved else counts:
                self._counts[key].update(counts[key])

        if counts:
            self._call(save).addCallback(keep_unless)

    def _settle(self) -> None:
        if not self._stopped:
            self._dispatcher.settle()

    def _call(self, job: Callable[[], _T], *, even_offline: bool = False) -> Deferred[_T | None]:
        """Run a job in the worker. It gives None if the store cannot be reached."""

        def guarded() -> _T | None:
            try:
                return job() if self._online or even_offline else None
            except (StoreError, ConfigError) as error:
                if self._online:
                    logger.warning(
                        "The store is unavailable (%s); going on with local state", error
                    )
                self._online = False
                return None

        return self._worker.submit(guarded)
