"""Requests that wait for the pool, queued by what they wait for so that none is asked in vain."""

from __future__ import annotations

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from .pool import Pool
from .records import Member
from .states import Breaker
from .tickets import Block, Lack, Need, NoSuchEndpoint, Ticket

# Any freed endpoint might help a site whose routes are cooling, but seldom does. A few such sites
# are asked in turn each time, and the deadlines of their own routes wake the rest.
ROUTE_QUEUES_PER_ROUND = 4

Result: TypeAlias = Ticket | Block | NoSuchEndpoint  # a Block: its time ran out behind that
_Key: TypeAlias = tuple[Block, int]


@dataclass(eq=False, slots=True)
class Waiter:
    need: Need
    deadline: float
    on_move: Callable[[Waiter], None]  # its `block` has changed
    block: Block | None = None
    arrival: int = 0


class WaitingRoom:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._queues: dict[_Key, OrderedDict[Waiter, None]] = {}
        self._by_topic: dict[object, OrderedDict[_Key, None]] = {}
        self._alarms: list[tuple[float, int, Waiter]] = []
        self._order = itertools.count()
        self._due: set[_Key] = set()
        self._granted = 0
        self.size = 0

    def enter(self, waiter: Waiter, block: Block) -> None:
        waiter.arrival = next(self._order)
        self._move(waiter, block)
        self._due.add((block, waiter.need.rank))
        trail = waiter.need.trail
        for time in {waiter.deadline, min(trail.held_until, waiter.deadline) if trail else None}:
            if time is not None:
                heapq.heappush(self._alarms, (time, next(self._order), waiter))
        if len(self._alarms) > 4 * self.size + 64:
            self._alarms = [alarm for alarm in self._alarms if alarm[2].block]
            heapq.heapify(self._alarms)

    def leave(self, waiter: Waiter) -> None:
        self._move(waiter, None)

    def everyone(self) -> list[Waiter]:
        return [waiter for queue in self._queues.values() for waiter in queue]

    @property
    def next_deadline(self) -> float | None:
        return self._alarms[0][0] if self.size and self._alarms else None

    def serve(self, now: float) -> list[tuple[Waiter, Result]]:
        """Settle every request that can now go, or has waited long enough."""
        stirred, settled = self._pool.ledger.stirred, list[tuple[Waiter, Result]]()
        if not self.size:
            stirred.clear()
            return settled
        due = self._queues_woken_by(stirred)
        stirred.clear()
        # The longest-waiting queue goes first; but probes go to the requests that suit them best.
        self._drain(due, now, settled, self._first_arrival, any_probe=False)
        self._drain(due, now, settled, lambda key: key[1], any_probe=True)
        while self._alarms and self._alarms[0][0] <= now:
            waiter = heapq.heappop(self._alarms)[2]
            if waiter.block:
                self._ask(waiter, now, settled, may_probe=True)
        return settled

    def _queues_woken_by(self, stirred: set[Breaker]) -> set[_Key]:
        due, self._due = self._due, set()
        for breaker in stirred:
            topic = ("label", breaker.label) if isinstance(breaker, Member) else breaker.site
            due.update(self._by_topic.get(topic, ()))
        if stirred:
            due.update(self._by_topic.get(Lack.ENDPOINT, ()))
            routes = self._by_topic.get(Lack.ROUTE) or OrderedDict()
            for key in list(itertools.islice(routes, ROUTE_QUEUES_PER_ROUND)):
                routes.move_to_end(key)
                due.add(key)
        return due

    def _drain(
        self,
        due: set[_Key],
        now: float,
        settled: list[tuple[Waiter, Result]],
        order: Callable[[_Key], int],
        *,
        any_probe: bool,
    ) -> None:
        line = [(order(key), next(self._order), key) for key in due if key in self._queues]
        heapq.heapify(line)
        while line:
            key = heapq.heappop(line)[2]
            if key not in self._queues:
                continue
            waiter = self._next(key)
            self._ask(waiter, now, settled, may_probe=any_probe or key[1] == 0)
            if waiter.block == key[0]:
                continue
            if waiter.block:
                due.add((waiter.block, key[1]))
            if key in self._queues:
                heapq.heappush(line, (order(key), next(self._order), key))

    def _first_arrival(self, key: _Key) -> int:
        return next(iter(self._queues[key])).arrival

    def _next(self, key: _Key) -> Waiter:
        """The two ends take turns, so that a run of bad pages does not supply every probe."""
        queue = self._queues[key]
        return next(reversed(queue) if self._granted % 2 else iter(queue))

    def _ask(
        self, waiter: Waiter, now: float, settled: list[tuple[Waiter, Result]], *, may_probe: bool
    ) -> None:
        result: Result
        waiter.need.out_of_time = now >= waiter.deadline
        try:
            result = self._pool.admit(waiter.need, now, may_probe=may_probe)
        except NoSuchEndpoint as error:
            result = error
        if isinstance(result, Block) and not (may_probe and self._is_over(waiter, result, now)):
            self._move(waiter, result)
        else:
            self._move(waiter, None)
            self._granted += 1
            settled.append((waiter, result))

    def _is_over(self, waiter: Waiter, block: Block, now: float) -> bool:
        if block.lack is Lack.CAPACITY:
            return False  # ordinary queueing, which Scrapy does not time out either
        # The pages of a dead site share one wait, or a long queue of them would never end.
        return waiter.need.out_of_time or (
            block.lack in (Lack.SITE, Lack.ROUTE)
            and self._pool.down_for(waiter.need.site, now) > waiter.need.policy.max_wait
        )

    def _move(self, waiter: Waiter, block: Block | None) -> None:
        if block == waiter.block:
            return
        rank = waiter.need.rank
        if waiter.block:
            key = (waiter.block, rank)
            del self._queues[key][waiter]
            self.size -= 1
            if not self._queues[key]:
                del self._queues[key]
                for topic in _topics(waiter.block):
                    del self._by_topic[topic][key]
                    if not self._by_topic[topic]:
                        del self._by_topic[topic]
        if block:
            key = (block, rank)
            if key not in self._queues:
                self._queues[key] = OrderedDict()
                for topic in _topics(block):
                    self._by_topic.setdefault(topic, OrderedDict())[key] = None
            self._queues[key][waiter] = None
            self.size += 1
        waiter.block = block
        waiter.on_move(waiter)


def _topics(block: Block) -> list[object]:
    """What has to stir for the block to lift."""
    if block.site is None:
        return [Lack.ENDPOINT]
    if block.lack is Lack.SESSION:
        return [block.site, ("label", block.label)]
    return [block.site, Lack.ROUTE] if block.lack is Lack.ROUTE else [block.site]
