"""A scheduler around the user's own, which keeps its queues and whatever it saves."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any, Protocol

from scrapy import Request, Spider
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.misc import build_from_crawler, load_object

from .fingerprints import DupeFilterWrapper
from .settings import WRAPPED
from .wrapper import Wrapper


class Queue(Protocol):
    def enqueue_request(self, request: Request) -> bool: ...

    def next_request(self) -> Request | None: ...


class Feeder(Queue, Protocol):
    """Stands between the engine and a queue, and may hold some of its requests."""

    def in_hand(self) -> int: ...

    def empty_hand(self) -> None: ...


class SchedulerWrapper(Wrapper):
    feeder: Feeder | None = None

    @staticmethod
    def from_crawler(crawler: Crawler) -> SchedulerWrapper:
        kind = load_object(crawler.settings[WRAPPED]["scheduler"])
        return SchedulerWrapper.around(crawler, build_from_crawler(kind, crawler))

    @staticmethod
    def around(crawler: Crawler, scheduler: Any) -> SchedulerWrapper:
        kind = _SizedWrapper if isinstance(scheduler, Sized) else SchedulerWrapper
        return kind(crawler, scheduler)

    def open(self, spider: Spider) -> Any:
        opened = self.wrapped.open(spider) if hasattr(self.wrapped, "open") else None
        dupe_filter = getattr(self.wrapped, "df", None)
        if dupe_filter is not None and type(dupe_filter) is not RFPDupeFilter:
            self.wrapped.df = DupeFilterWrapper(spider.crawler, dupe_filter)
        return opened

    @property
    def shared_filter(self) -> Any:
        """Its duplicate filter, if other processes may be using that or the queue."""
        dupe_filter = getattr(self.wrapped, "df", None)
        is_local = isinstance(self.wrapped, Scheduler) and isinstance(dupe_filter, RFPDupeFilter)
        return None if is_local else dupe_filter

    def enqueue_request(self, request: Request) -> bool:
        return (self.feeder or self.wrapped).enqueue_request(request)

    def next_request(self) -> Request | None:
        return (self.feeder or self.wrapped).next_request()

    def has_pending_requests(self) -> bool:
        return bool(self._in_hand() or self.wrapped.has_pending_requests())

    def _in_hand(self) -> int:
        return self.feeder.in_hand() if self.feeder else 0

    def close(self, reason: str) -> Any:
        if self.feeder:
            self.feeder.empty_hand()
        return self.wrapped.close(reason) if hasattr(self.wrapped, "close") else None


class _SizedWrapper(SchedulerWrapper):
    def __len__(self) -> int:
        return len(self.wrapped) + self._in_hand()
