"""Keeps the pool in step with a store.

A pause is stored as the time that was left, by the store's clock, so workers' clocks need not
agree. A worker may change a record only if it has seen the latest version, and otherwise takes
over the stored state; an operator's disable and enable always win. A worker claims each probe and
renews the claim, so that another takes over if it dies, and its late result is rejected. A store
that takes no writes is away. Each worker then probes for itself, and later writes what changed,
unless another wrote first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred, gatherResults

from ..core.events import Changed, Snapshot
from ..core.policy import Policies, Policy
from ..core.pool import Lease
from ..core.states import Event, Key, State, Transition
from ..stores.base import LEASE, SERVED, Record, Store, Write
from .clock import Timer
from .counters import PendingCounts
from .driver import Driver
from .shared_limits import SharedLimits
from .shared_paces import SharedPaces
from .store_link import StoreLink
from .tally import is_ours

POLL_INTERVAL = 0.25
POLLS_PER_RENEWAL = 4
POLLS_PER_FLUSH = 20
POLLS_PER_RETRY = 40  # of a store that refuses us
SPARE_KEYS = 1000  # that may be kept beyond those that the pool needs


class StoreSync:
    def __init__(self, store: Store, driver: Driver, policies: Policies) -> None:
        self._store = store
        self._driver = driver
        self._pool = driver.pool
        self._policies = policies
        self._link = link = StoreLink(store)
        self._limits = SharedLimits(link, driver)
        self._paces = SharedPaces(link, driver, policies)
        self._cursor: Any = None  # None: the next poll reads everything
        self._joined: set[str] = set()  # endpoints whose records have yet to be looked for
        self._is_reading = False
        self._seen: dict[Key, int] = {}  # the store's own generations
        self._writing: Counter[Key] = Counter()
        self._unsaved: dict[Key, bool] = {}  # changed while offline; True by an operator
        self._leases: dict[Key, int] = {}
        self.counts = PendingCounts()
        self._forget_at = SPARE_KEYS
        self._polls = 0
        self._timer: Timer | None = None
        self._stopped = False
        driver.listen(Changed, self._publish)

    async def start(self) -> None:
        """Resume from what the store holds."""
        reading = self._link.call(partial(self._store.counts, endpoints_only=True))
        for (label, _), named in (await maybe_deferred_to_future(reading) or {}).items():
            if label and named.get(SERVED):
                self._pool.restore(label)
        await self._read()
        self._timer = self._driver.clock.callLater(POLL_INTERVAL, self._poll)

    async def stop(self) -> None:
        self._stopped = True
        if self._timer:
            self._timer.cancel()
        self._tend_leases(renew=False)
        self._limits.stop()
        self._flush_counts()
        await maybe_deferred_to_future(self._link.close())

    def refresh(self, labels: Iterable[str]) -> None:
        """Look for the records of endpoints that have just joined."""
        self._joined.update(labels)

    async def claim(self, lease: Lease) -> bool:
        """Whether the lease may leave now, given what the other processes have sent."""
        if lease.is_probe and not await self._claim_probe(lease):
            self._pool.sharing.recall(lease, self._pool.sharing.limits(lease))
            return False
        return await self._limits.claim(lease)

    def ended(self, lease: Lease) -> None:
        """The lease's download is over, so another process may have its place."""
        self._limits.ended(lease)

    async def _claim_probe(self, lease: Lease) -> bool:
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
            writer=self._link.id,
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
            return record.writer == self._link.id

        self._writing[key] += 1
        return self._link.call(lambda: self._store.write(write)).addCallback(written)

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
        is_ours = record.writer == self._link.id and self._snapshot(key)
        if is_ours or self._pool.adopt(history, record.level, left, self._driver.now()):
            self._seen[key] = record.generation

    def _policy(self, transition: Transition) -> Policy:
        return self._policies.for_site(transition.site or "").for_cause(transition.cause)

    def _poll(self) -> None:
        self._timer = self._driver.clock.callLater(POLL_INTERVAL, self._poll)
        self._polls += 1
        if renew := self._polls % POLLS_PER_RENEWAL == 0:
            self._tend_leases(renew=True)
        self._limits.tend(renew=renew)
        if self._polls % POLLS_PER_FLUSH == 0 and self._link.is_online:
            self._flush_counts()
        self._forget()
        if not (self._is_reading or (self._link.is_refused and self._polls % POLLS_PER_RETRY)):
            deferred_from_coro(self._read())

    async def _read(self) -> None:
        self._is_reading = True
        try:
            self._paces.poll()
            if not (self._link.is_online and await self._read_news()):
                await self._read_all()
            elif self._joined:
                await self._read_joined()
        finally:
            self._is_reading = False
        self._settle()

    async def _read_news(self) -> bool:
        if self._cursor is None:
            return False
        reading = self._link.call(partial(self._store.news, self._cursor))
        if (news := await maybe_deferred_to_future(reading)) is None:
            return not self._link.is_online
        records, self._cursor = news
        for record in records:
            self._adopt(record)
        return True

    async def _read_joined(self) -> None:
        batches, self._joined = self._store.scan(self._joined), set()
        while (batch := await self._next(batches)) is not None:
            for record in batch:
                self._adopt(record)
            self._settle()

    async def _read_all(self) -> None:
        """A batch at a time, so that a large store takes bounded memory and holds up no request."""
        self._joined.clear()
        reading = self._link.call(self._fresh_cursor, even_offline=True)
        self._cursor = await maybe_deferred_to_future(reading)
        if self._cursor is None:
            return
        self._link.reconnected()
        unmet, batches = set(self._pool.changed_keys()), self._store.scan()
        while (batch := await self._next(batches)) is not None:
            for record in batch:
                if record.key in unmet:
                    unmet.remove(record.key)
                    self._reconcile(record.key, record.generation)
                self._adopt(record)
            self._settle()  # the pool forgets no route until it has seen that its pause is over
            self._forget()
        for key in unmet if self._link.is_online and not self._stopped else ():
            self._reconcile(key, None)

    def _fresh_cursor(self) -> Any:
        # Requests wait for writes, so a store that can only be read is not back.
        if not self._link.is_online:
            self._store.try_writing()
        return self._store.cursor()

    async def _next(self, batches: Iterator[list[Record]]) -> list[Record] | None:
        reading = self._link.call(lambda: next(batches, None))
        return await maybe_deferred_to_future(reading)

    def _reconcile(self, key: Key, stored: int | None) -> None:
        """Offer what changed meanwhile, or was lost. Where another process wrote first, it wins."""
        # A lower generation than was seen means that Redis came back from an older snapshot.
        if is_lost := stored is None or stored < self._seen.get(key, 0):
            self._seen[key] = stored or 0
        if (is_lost or key in self._unsaved) and (snapshot := self._snapshot(key)):
            self._write(snapshot, snapshot.left, force=self._unsaved.pop(key, False))

    def _forget(self) -> None:
        """Drop what is kept about the routes and sites that the pool itself has forgotten."""
        tables: tuple[dict[Key, Any], ...] = (self._seen, self._unsaved)
        if not self._link.is_online:  # counters pile up only then
            tables += (self.counts.added,)
        if sum(map(len, tables)) > self._forget_at:
            known = self._pool.known_keys()
            for table in tables:
                for key in table.keys() - known:
                    if not is_ours(key):  # the crawl's totals are sent only as differences
                        del table[key]
            self._forget_at = 2 * sum(map(len, tables)) + SPARE_KEYS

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
        counts = self.counts.take()

        def save() -> bool:
            self._store.add_counts(counts.added, counts.erased)
            return True

        def keep_unless(saved: bool | None) -> None:
            if not saved:
                self.counts.put_back(counts)

        if counts:
            self._link.call(save).addCallback(keep_unless)

    def _settle(self) -> None:
        if not self._stopped:
            self._driver.settle()
