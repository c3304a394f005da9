"""A say in which request the engine takes from the scheduler, and when."""

from __future__ import annotations

from collections.abc import Callable, Sized
from typing import Any, Protocol

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.pqueues import DownloaderAwarePriorityQueue

from .engine import engine_of
from .selfcheck import override


class Queue:
    """The scheduler's own methods."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self.pop: Callable[[], Request | None] = scheduler.next_request
        self.push: Callable[[Request], bool] = scheduler.enqueue_request
        kind = getattr(scheduler, "pqclass", None)
        # It offers the site with the fewest active requests, whatever their priority.
        self.is_by_slot = isinstance(kind, type) and issubclass(kind, DownloaderAwarePriorityQueue)

    def size(self) -> int | None:
        return len(self._scheduler) if isinstance(self._scheduler, Sized) else None


class Feeder(Protocol):
    def next_request(self, queue: Queue) -> Request | None: ...

    def enqueued(self, request: Request) -> None: ...

    def is_paused(self) -> bool: ...


def feed_through(crawler: Crawler, feeder: Feeder) -> None:
    engine = engine_of(crawler)
    scheduler = engine._slot.scheduler
    queue = Queue(scheduler)

    def enqueue_request(request: Request) -> bool:
        feeder.enqueued(request)
        return queue.push(request)

    override(scheduler, "next_request", lambda _: lambda: feeder.next_request(queue), engine)
    override(scheduler, "enqueue_request", lambda _: enqueue_request, engine)
    # An empty answer alone would tell a lazy `start()` to send more.
    override(
        engine.downloader,
        "needs_backout",
        lambda full: lambda: full() or feeder.is_paused(),
        engine,
    )


def wake_engine(crawler: Crawler) -> None:
    if (slot := engine_of(crawler)._slot) and not slot.closing:
        slot.nextcall.schedule()
