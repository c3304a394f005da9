"""Keeps the pool in step with a store. docs/stores.md has the time and ownership model."""

from __future__ import annotations

import logging
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred, gatherResults

from ..core.events import Changed, Snapshot
from ..core.outcome import Outcome, Sign
from ..core.policy import Policies, Policy
from ..core.pool import Lease
from ..core.states import Event, Key, State, Transition
from ..core.values import ConfigError
from ..stores.base import SERVED, Record, Store, StoreError, Write
from .clock import Timer, Worker
from .driver import Driver

logger = logging.getLogger(__name__)

POLL_INTERVAL = 0.25
LEASE = 5.0
POLLS_PER_RENEWAL = 4
POLLS_PER_FLUSH = 20

_T = TypeVar("_T")
_Reading = tuple[list[Record], Any, bool]


class StoreSync:
    def __init__(self, store: Store, driver: Driver, policies: Policies) -> None:
        self._store = store
        self._driver = driver
        self._pool = driver.pool
        self._policies = policies
        self._id = uuid.uuid4().hex
        self._worker = Worker("proxycool-store")
        self._online = True  # cleared by the worker, so that jobs behind a failed one fail fast
        self._cursor: Any = None
        self._read_everything = False
        self._seen: dict[Key, int] = {}  # the store's own generations
        self._writing: Counter[Key] = Counter()
        self._unsaved: dict[Key, bool] = {}  # changed while offline; True by an operator
        self._leases: dict[Key, int] = {}
        self._counts: defaultdict[Key, Counter[str]] = defaultdict(Counter)
        self._polls = 0
        self._timer: Timer | None = None
        self._stopped = False
        driver.listen(Changed, self._publish)

    async def start(self) -> None:
        """Resume from what the store holds."""
        counts = await maybe_deferred_to_future(self._call(self._store.counts))
        for (label, site), named in (counts or {}).items():
            if label and site is None and named.get(SERVED):
                self._pool.restore(label)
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

    def count(self, lease: Lease, outcome: Outcome) -> None:
        label = lease.endpoint.label
        if outcome.sign is Sign.SERVED:
            self._counts[label, None][SERVED] += 1
        if outcome.cause:
            self._counts[label, None][outcome.cause.value] += 1
        if outcome.sign in (Sign.REFUSED, Sign.THROTTLED, Sign.UNREACHABLE):
            self._counts[label, lease.page.site][outcome.sign.name.lower()] += 1

    async def claim(self, lease: Lease) -> bool:
        """Whether this process may send the lease's probe, rather than another one."""
        if not lease.is_probe:
            return True
        writes = []
        for key in lease.probes:
            if snapshot := self._snapshot(key):
                self._leases[key] = snapshot.generation
                writes.append(self._write(snapshot, LEASE, is_news=False))
        won = all(await maybe_deferred_to_future(gatherResults(writes)))
        return won and self._pool.is_current(lease)

    def _snapshot(self, key: Key) -> Snapshot | None:
        return self._pool.snapshot(key, self._driver.now())

    def _publish(self, change: Changed) -> None:
        # Each process sees a deadline pass for itself.
        if change.event not in (None, Event.DEADLINE_PASSED):
            last = change.transition
            by_operator = change.event in (Event.DISABLE, Event.ENABLE) and not last.cause
            if snapshot := self._snapshot((last.endpoint, last.site)):
                self._write(replace(snapshot, last=last), snapshot.left, force=by_operator)

    def _write(
        self, snapshot: Snapshot, left: float, *, is_news: bool = True, force: bool = False
    ) -> Deferred[bool]:
        last = snapshot.last
        key = (last.endpoint, last.site)
        write = Write(
            last=last,
            level=snapshot.level,
            left=left,
            expected=None if force else self._seen.get(key, 0),
            writer=self._id,
            is_news=is_news,
            exceeds_policy=last.pause > self._policy(last).max_cooldown,
        )

        def written(record: Record | None) -> bool:
            self._writing[key] -= 1
            if not self._writing[key]:
                del self._writing[key]
            if record is None:
                if is_news:
                    self._unsaved[key] = force
                return True
            self._adopt(record)
            self._settle()
            return record.writer == self._id

        self._writing[key] += 1
        return self._call(lambda: self._store.write(write)).addCallback(written)

    def _adopt(self, record: Record) -> None:
        # With a write under way, its answer will bring whatever is newest.
        key = record.key
        if key in self._writing or record.generation == self._seen.get(key):
            return
        left, policy = record.left, self._policy(record.last)
        if record.last.new is State.COOLING:
            left = min(
                left, max(policy.max_cooldown, record.exceeds_policy * policy.max_retry_after)
            )
        history = [*(transition for _, transition in record.history[:-1]), record.last]
        is_ours = record.writer == self._id and self._snapshot(key)
        if is_ours or self._pool.adopt(history, record.level, left, self._driver.now()):
            self._seen[key] = record.generation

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
        self._timer = self._driver.clock.callLater(POLL_INTERVAL, self._poll)
        if reading is None:
            return
        records, self._cursor, complete = reading
        if complete:
            if not self._online:
                logger.info("The store is back")
            self._online = True
            self._reconcile({record.key: record.generation for record in records})
        for record in records:
            self._adopt(record)
        self._settle()

    def _reconcile(self, stored: dict[Key, int]) -> None:
        """Offer what changed meanwhile, or was lost. Where another process wrote first, it wins."""
        unsaved, self._unsaved = self._unsaved, {}
        for key in self._pool.changed_keys():
            # A lower generation than was seen means that Redis came back from an older snapshot.
            lost = stored.get(key, -1) < self._seen.get(key, 0)
            if lost:
                self._seen[key] = stored.get(key, 0)
            if (lost or key in unsaved) and (snapshot := self._snapshot(key)):
                self._write(snapshot, snapshot.left, force=unsaved.get(key, False))

    def _tend_leases(self, *, renew: bool) -> None:
        for key, generation in list(self._leases.items()):
            snapshot = self._snapshot(key)
            if snapshot and snapshot.generation == generation:
                is_held = renew and snapshot.in_use
                self._write(snapshot, LEASE if is_held else 0.0, is_news=False)
                if is_held:
                    continue
            del self._leases[key]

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
            self._driver.settle()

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
