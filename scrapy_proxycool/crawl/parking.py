"""Where requests wait, so that they starve no other site, cost no CPU and take bounded memory.

A waiting request is parked: it gives up its place among CONCURRENT_REQUESTS. Once a lane has enough
parked, it is crowded, and its other requests stay in the scheduler. They are set back there, once,
behind everything else. When one of those comes up again nothing else is left, and the engine is
paused until a lane has room or a request for another is scheduled.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from scrapy import Request
from scrapy.crawler import Crawler

from ..compat.scheduler import Queue, wake_engine
from ..compat.slots import park
from .driver import Driver
from .meta import PageReader
from .record import SET_BACK, Records
from .telemetry import Telemetry

MAX_PARKED = 10_000  # lanes get fewer places each beyond this, and none beyond twice this
MIN_PER_LANE = 64
SET_BACK_PRIORITY = 1_000_000
BATCH = 200  # requests set back in one turn of the reactor
POLL = 2.0  # the longest pause, since other processes may fill a shared scheduler

_Lane = tuple[str, str]


class Parking:
    def __init__(
        self,
        crawler: Crawler,
        driver: Driver,
        reader: PageReader,
        records: Records,
        telemetry: Telemetry,
    ) -> None:
        self._crawler, self._driver, self._telemetry = crawler, driver, telemetry
        self._lane_of, self._records = reader.lane_of, records
        # More than any other site can have in progress, so the scheduler prefers every other site.
        self._per_lane = max(MIN_PER_LANE, 2 * crawler.settings.getint("CONCURRENT_REQUESTS"))
        self._parked: Counter[_Lane] = Counter()
        self._total = 0
        self._crowded: set[_Lane] = set()
        self._lanes_are_sites = True
        self._set_back: Counter[_Lane] = Counter()
        self._wanted: set[_Lane] = set()  # have room again, and requests that were set back
        self._to_sift: int | None = 0  # what is left of one pass through the scheduler
        self._has_passed = False  # an earlier run may have set requests back too
        self._paused_until = 0.0

    def park(self, request: Request) -> Callable[[], None]:
        lane = self._lane_of(request) or ("", "")
        undo = park(self._crawler, request)
        self._parked[lane] += 1
        self._total += 1
        self._lanes_are_sites &= not lane[1]
        if self._parked[lane] >= self._limit:
            self._crowded.add(lane)
            self._wanted.discard(lane)
        wake_engine(self._crawler)

        def unpark() -> None:
            undo()
            self._total -= 1
            self._parked[lane] -= 1
            if lane in self._crowded and self._parked[lane] <= self._limit * 3 // 4:
                self._make_room(lane)
            if not self._parked[lane]:
                del self._parked[lane]

        return unpark

    @property
    def _limit(self) -> int:
        return max(1, min(self._per_lane, MAX_PARKED // len(self._parked)))

    def _make_room(self, lane: _Lane) -> None:
        self._crowded.remove(lane)
        if lane in self._set_back:
            self._wanted.add(lane)
            self._to_sift = None
        self._paused_until = 0.0
        wake_engine(self._crawler)

    # What the engine asks

    def is_paused(self) -> bool:
        if self._paused_until and self._driver.now() < self._paused_until:
            return True
        return self._driver.pool.is_full or self._total >= 2 * MAX_PARKED

    def enqueued(self, request: Request) -> None:
        if self._paused_until and not self._must_stay(request, self._lane_of(request)):
            self._paused_until = 0.0

    def next_request(self, queue: Queue) -> Request | None:
        if not (self._crowded or self._set_back):
            return queue.pop()
        for _ in range(BATCH):
            if (request := queue.pop()) is None:
                self._set_back.clear()
                self._wanted.clear()
                return None
            lane = self._lane_of(request)
            times = request.meta.get(SET_BACK, (0, 0, 0))[2]
            if times and lane is not None and lane in self._set_back:
                self._count(lane, -1)
            if lane is None or not self._must_stay(request, lane):
                return request
            by_slot = queue.is_by_slot and self._lanes_are_sites
            goes_on = not by_slot and (not times or self._sifts(queue))
            self._put_back(queue, request, lane, times + goes_on)
            if not goes_on:
                self._paused_until = self._driver.now() + POLL
                return None
        wake_engine(self._crawler)
        return None

    def _must_stay(self, request: Request, lane: _Lane | None) -> bool:
        # A retry has been parked before, so it adds nothing, and its evidence is waiting for it.
        return lane in self._crowded and not self._records.is_retry(request)

    def _sifts(self, queue: Queue) -> bool:
        """Whether to look further among the requests that were set back, for one that can go."""
        if self._to_sift is None or (not self._has_passed and not self._to_sift):
            size = queue.size() or self._set_back.total()
            self._to_sift = size if self._wanted else max(0, size - self._set_back.total())
        if self._to_sift and (self._wanted or not self._has_passed):
            self._to_sift -= 1
            self._has_passed |= not self._to_sift
            return True
        self._has_passed = True
        while self._wanted:  # another process must have taken them
            del self._set_back[self._wanted.pop()]
        return False

    def _put_back(self, queue: Queue, request: Request, lane: _Lane, times: int) -> None:
        meta = request.meta
        priority, dont_filter, before = meta.get(
            SET_BACK, (request.priority, request.dont_filter, 0)
        )
        meta[SET_BACK] = (priority, dont_filter, times)
        # Sinking further each time makes them take turns, also in a last-in, first-out queue.
        request.priority, request.dont_filter = priority - times * SET_BACK_PRIORITY, True
        queue.push(request)
        if times:
            self._count(lane, +1)
        if times > before:
            self._telemetry.count("deferrals")

    def _count(self, lane: _Lane, change: int) -> None:
        self._set_back[lane] += change
        if not self._set_back[lane]:
            del self._set_back[lane]
            self._wanted.discard(lane)
