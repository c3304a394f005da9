"""The requests that a close would drop, because the scheduler has them only in memory."""

from __future__ import annotations

import gc
import pickle
from weakref import WeakSet

from scrapy import Request, signals
from scrapy.crawler import Crawler

from .record import is_for_the_pool


class Unfinished:
    """A request that a scheduler has written to a disk or a server drops out of the weak set."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._requests: WeakSet[Request] = WeakSet()
        crawler.signals.connect(self._scheduled, signals.request_scheduled)
        crawler.signals.connect(self.moved_on, signals.request_dropped)

    def _scheduled(self, request: Request) -> None:
        self._requests.add(request)

    def moved_on(self, request: Request) -> None:
        self._requests.discard(request)

    def left(self) -> list[Request]:
        assert self._crawler.stats
        count = self._crawler.stats.get_value
        if count("scheduler/enqueued/memory", 0) <= count("scheduler/dequeued/memory", 0):
            return []
        gc.collect()  # of those that a middleware has replaced or ignored
        return [
            each for each in self._requests if is_for_the_pool(each) and not self._is_kept(each)
        ]

    def _is_kept(self, request: Request) -> bool:
        """The spider may still hold a request that is safe in JOBDIR."""
        if not self._crawler.settings.get("JOBDIR"):
            return False
        try:
            pickle.dumps(request.to_dict(spider=self._crawler.spider), protocol=4)
        except Exception:
            return False
        return True
