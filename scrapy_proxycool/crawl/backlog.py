"""The requests in the scheduler, and how to reach those that can go past those that cannot.

A scheduler offers only its next request. So they are counted by lane as they go in and out, and
nothing is taken out while all of them belong to crowded lanes. Otherwise a crowded lane's request
is set back behind all the others. Not every scheduler can do that: a stack cannot, and Scrapy's
offers whatever it has in memory first. A request that keeps coming up is kept in hand meanwhile.
"""

from __future__ import annotations

import math
import uuid
from collections import Counter, deque
from collections.abc import Callable, Sized
from typing import TypeAlias

from scrapy import Request

from ..doors.scheduler import Queue

SET_BACK = "_proxycool_set_back"  # its own priority and dont_filter, and how deep it lies
SEEN = "_proxycool_seen"  # the count that it is part of, the search that met it, and how often
SET_BACK_PRIORITY = 1_000_000
BATCH = 200  # requests set back in one turn of the reactor
# A request may land on top of those at its depth, but a second push takes it below them all.
MOST_PUSHES = 2
# Seconds before wrong counts are made again, and more for each request, which takes a pop.
RECOUNT, RECOUNT_EACH = 30.0, 0.02

# A site, and whatever else narrows the choice. None for requests that never stay behind.
Lane: TypeAlias = tuple[str, str] | None


class Backlog:
    def __init__(
        self,
        queue: Queue,
        lane_of: Callable[[Request], Lane],
        on_set_back: Callable[[], None],
    ) -> None:
        self._queue, self._lane_of, self._on_set_back = queue, lane_of, on_set_back
        self._crowded: set[Lane] = set()
        self._hand: dict[Lane, deque[Request]] = {}
        self._depth = 1
        self._search = self._search_at_rest = 0  # a search ends with a request that can go
        self._met = 0  # requests, in this search
        self._forget_counts()
        self.is_searching = False

    def _forget_counts(self) -> None:
        self._count_id = uuid.uuid4().hex
        self._recount_at = math.inf
        # By lane, and by whether it was set back. Kept apart, an uncounted request that is set
        # back cannot pass for a counted one for ever.
        self._counts: Counter[tuple[Lane, bool]] = Counter()
        self._total = self._blocked = 0
        self._wanted = 0  # were set back, and their lanes have room again
        self._free: Counter[str] = Counter()  # by site, those that are not blocked

    def _count(self, lane: Lane, is_set_back: bool, change: int) -> None:
        count = self._counts.pop((lane, is_set_back), 0)
        change = max(change, -count)  # an earlier run or another process put it there
        if count + change:
            self._counts[lane, is_set_back] = count + change
        self._total += change
        self._sort(lane, is_set_back, change)

    def _sort(self, lane: Lane, is_set_back: bool, change: int) -> None:
        if lane in self._crowded:
            self._blocked += change
            return
        self._wanted += change * is_set_back
        if lane and (free := self._free.pop(lane[0], 0) + change):
            self._free[lane[0]] = free

    @property
    def size(self) -> int:
        return len(self._queue) if isinstance(self._queue, Sized) else self._total

    @property
    def in_hand(self) -> int:
        return sum(map(len, self._hand.values()))

    def set_crowded(self, lane: Lane, is_crowded: bool) -> None:
        for sign in (-1, +1):  # out of the sums as it was, and into them as it is
            for is_set_back in (False, True):
                self._sort(lane, is_set_back, sign * self._counts[lane, is_set_back])
            (self._crowded.add if is_crowded else self._crowded.discard)(lane)

    def has_work_for(self, site: str) -> bool:
        return site in self._free

    def hand_over(self, request: Request) -> None:
        """Make it the next to go, without the scheduler."""
        self._hand.setdefault(None, deque()).append(request)

    def can_go(self, request: Request) -> bool:
        return self._lane_of(request) not in self._crowded

    def push(self, request: Request) -> bool:
        if is_taken := self._queue.enqueue_request(request):
            self._count(self._lane_of(request), False, +1)
        return is_taken

    def pop(self) -> Request | None:
        """A request that can go. After None, `is_searching` says whether to ask again at once."""
        self.is_searching = False
        request = self._from_hand() or self._from_queue()
        if request is not None:
            self._search, self._met = self._search + 1, 0
            request.meta.pop(SEEN, None)
            if own := request.meta.pop(SET_BACK, None):
                request.priority, request.dont_filter, _ = own
        return request

    def _from_hand(self) -> Request | None:
        for lane, requests in self._hand.items():
            if lane not in self._crowded:
                if len(requests) == 1:
                    del self._hand[lane]
                return requests.popleft()
        return None

    def _from_queue(self) -> Request | None:
        for _ in range(BATCH):
            if self._blocked and isinstance(self._queue, Sized) and self._unblocked() == 0:
                return None
            if (request := self._queue.next_request()) is None:
                if self._total and not self.size:
                    self._forget_counts()
                return None
            lane = self._lane_of(request)
            count_id, search, pushes = request.meta.get(SEEN, (None, 0, 0))
            self._count(lane, was_counted := count_id == self._count_id, -1)
            if lane not in self._crowded:
                return request
            if SET_BACK in request.meta and self._unblocked() <= 0:
                self._set_back(request, lane, 0)
                return None
            self._put_aside(request, lane, pushes if was_counted and search == self._search else 0)
        self.is_searching = True
        return None

    def _put_aside(self, request: Request, lane: Lane, pushes: int) -> None:
        """It is in the way of others. `pushes`: how often this search has set it back already."""
        self._met += not pushes
        if self._wanted and self._met > self.size + self.in_hand + 1:
            self._forget_wanted()
        if pushes < MOST_PUSHES:
            self._set_back(request, lane, pushes + 1)
        else:
            self._hand.setdefault(lane, deque()).append(request)

    def _unblocked(self) -> int:
        """How many might go. Below zero, another process has taken some that are counted."""
        return self._wanted or self.size - self._blocked

    def _forget_wanted(self) -> None:
        """A whole search has not met them, so another process has taken them."""
        for (lane, is_set_back), count in list(self._counts.items()):
            if is_set_back and lane not in self._crowded:
                self._count(lane, True, -count)

    def _set_back(self, request: Request, lane: Lane, pushes: int) -> None:
        """With `pushes` 0 it is not in the way of anything, and need sink no further."""
        meta = request.meta
        priority, dont_filter, depth = meta.get(
            SET_BACK, (request.priority, request.dont_filter, 0)
        )
        if not depth:
            self._on_set_back()
        if pushes:
            depth = self._depth = max(self._depth, depth + 1)
        meta[SET_BACK] = (priority, dont_filter, depth)
        meta[SEEN] = (self._count_id, self._search, pushes)
        request.priority, request.dont_filter = priority - depth * SET_BACK_PRIORITY, True
        if self._queue.enqueue_request(request):
            self._count(lane, True, +1)

    def rest(self, now: float) -> None:
        """Nothing can go. If nothing has since the last rest, the hand is of no more use."""
        if self._search == self._search_at_rest:
            self.empty_hand()
        self._search_at_rest = self._search
        if self._total <= (size := self.size):
            self._recount_at = math.inf
        elif now < self._recount_at:  # another process has taken some
            self._recount_at = min(self._recount_at, now + RECOUNT + size * RECOUNT_EACH)
        else:
            self._forget_counts()

    def empty_hand(self) -> None:
        while self._hand:
            lane, requests = self._hand.popitem()
            for request in reversed(requests):
                self._set_back(request, lane, 0)
