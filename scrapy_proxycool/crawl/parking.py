"""How many requests wait in memory, so that they starve no site and a kill loses few of them.

A waiting request is parked: it gives up its place among CONCURRENT_REQUESTS. That many may be
parked in all, which is enough to resume at full speed. Beyond it, a lane needs only one untried
page that is ready to go, as its probe. It is then crowded, and the rest stay in the scheduler.

A page whose result is withheld is parked too, but is no such probe: it needs others to go on.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import cast

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter

from ..compat.engine import back_out_while, wake_engine
from ..compat.slots import lend_place, pass_over
from ..compat.wrappers import scheduler_wrapper
from .backlog import Backlog, Lane
from .clock import Timer
from .driver import Driver
from .life import mark_of
from .meta import PageReader
from .record import Records, is_successor
from .start_urls import take_start_urls
from .telemetry import Telemetry

USUAL_PLACES = 16  # where CONCURRENT_REQUESTS sets no limit
MAX_PER_LANE = 64  # of every kind, or twice CONCURRENT_REQUESTS if that is more
MAX_PARKED = 20_000
POLL = 2.0  # the longest pause, since other processes may fill a shared scheduler
ARRIVAL = 0.01  # seconds, after which a request is taken to be held up by another middleware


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
        self._reader, self._records = reader, records
        self._places = crawler.settings.getint("CONCURRENT_REQUESTS") or USUAL_PLACES
        self._per_lane = max(MAX_PER_LANE, 2 * self._places)
        self._parked: Counter[Lane] = Counter()
        self._untried: Counter[Lane] = Counter()
        self._total = 0
        self._crowded: dict[Lane, Callable[[], None]] = {}  # and how to undo `pass_over`
        self._coming = 0  # have left the scheduler, and may be about to park
        self._arrival: Timer | None = None
        self._paused_until = 0.0
        self._backlog: Backlog
        self.shared_filter: BaseDupeFilter | None = None

    def attach(self, crawler: Crawler) -> None:
        scheduler = scheduler_wrapper(crawler)
        on_set_back = partial(self._telemetry.count, "deferrals")
        self._backlog = Backlog(scheduler.wrapped, self._lane_of, on_set_back)
        scheduler.feeder, self.shared_filter = self, scheduler.shared_filter
        back_out_while(crawler, self._is_paused)

    def _lane_of(self, request: Request) -> Lane:
        return None if self._is_awaited(request) else self._reader.lane_of(request)

    def _is_awaited(self, request: Request) -> bool:
        """A retry's evidence waits for it, and so does the session of a redirect."""
        mark = mark_of(request)
        is_redirect = mark and mark.is_redirected(request) and is_successor(request)
        return bool(is_redirect) or self._records.is_retry(request)

    def park(self, request: Request, *, is_untried: bool) -> Callable[[], None]:
        lane = self._reader.lane_of(request) or ("", "")
        take_place_back = lend_place(self._crawler)

        def count(change: int) -> None:
            self._total += change
            self._parked[lane] += change
            self._untried[lane] += change * is_untried
            self._review(lane, request)
            if not self._parked[lane]:
                del self._parked[lane], self._untried[lane]

        def unpark() -> None:
            take_place_back()
            count(-1)

        count(+1)
        wake_engine(self._crawler)
        return unpark

    def park_early(self, request: Request) -> Callable[[], None]:
        """For one that waits in an earlier middleware."""
        self.arrived()
        return self.park(request, is_untried=True)

    def _review(self, lane: tuple[str, str], request: Request) -> None:
        is_crowded = self._parked[lane] >= self._per_lane or (
            self._untried[lane] > 0 and self._total >= self._places
        )
        if is_crowded == (lane in self._crowded):
            return
        self._backlog.set_crowded(lane, is_crowded)
        if is_crowded:
            self._crowded[lane] = pass_over(self._crawler, request, self._backlog.has_work_for)
        else:
            self._crowded.pop(lane)()
            self._paused_until = 0.0
            wake_engine(self._crawler)

    # The engine takes many requests at once, before any of them could show that its lane is full.

    def arrived(self) -> None:
        self._coming = max(0, self._coming - 1)
        if self._arrival and not self._coming:
            self._arrival.cancel()
            self._stop_expecting()

    def _expect(self) -> None:
        self._coming += 1
        if self._total and self._total + self._coming >= self._places and not self._arrival:
            self._arrival = self._driver.clock.callLater(ARRIVAL, self._stop_expecting)

    def _stop_expecting(self) -> None:
        self._coming, self._arrival = 0, None
        wake_engine(self._crawler)

    # What the engine asks

    def _is_paused(self) -> bool:
        if self._arrival or (self._paused_until and self._driver.now() < self._paused_until):
            return True
        return self._driver.pool.is_full or self._total >= MAX_PARKED

    def enqueue_request(self, request: Request) -> bool:
        if self._paused_until and self._backlog.can_go(request):
            self._paused_until = 0.0
        if self._is_awaited(request) and self._reader.lane_of(request) in self._crowded:
            self._backlog.hand_over(request)  # or it might lie behind all that stay
            return True
        if self.shared_filter is not None and self._must_stay_here(request):
            if not request.dont_filter and self.shared_filter.request_seen(request):
                self.shared_filter.log(request, cast(Spider, self._crawler.spider))
                return False
            self._backlog.hand_over(request)
            return True
        return self._backlog.push(request)

    def _must_stay_here(self, request: Request) -> bool:
        """Another worker could not go back from a block page to the page that was asked for."""
        if not self._records.may_be_misled(request):
            return False
        return self._parked[self._reader.lane_of(request)] < self._per_lane + self._places

    def next_request(self) -> Request | None:
        backlog = self._backlog
        if (request := backlog.pop()) is not None:
            self._expect()
        elif backlog.is_searching or (self._total and take_start_urls(self._crawler, backlog)):
            wake_engine(self._crawler)
        elif self._crowded:
            backlog.rest(now := self._driver.now())
            self._paused_until = now + POLL
        return request

    def in_hand(self) -> int:
        return self._backlog.in_hand

    def empty_hand(self) -> None:
        self._backlog.empty_hand()
