"""A say in which request the engine takes from the scheduler, and when."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

from scrapy.crawler import Crawler

from .engine import engine_of
from .selfcheck import override


class _Queue:
    """The scheduler's own methods."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self.next_request, self.enqueue_request = scheduler.next_request, scheduler.enqueue_request


class _SizedQueue(_Queue):
    def __len__(self) -> int:
        return len(self._scheduler)


def feed_through(crawler: Crawler, feeder: Any) -> None:
    engine = engine_of(crawler)
    scheduler = engine._slot.scheduler
    feeder.attach((_SizedQueue if isinstance(scheduler, Sized) else _Queue)(scheduler))
    override(scheduler, "next_request", lambda _: feeder.next_request, engine)
    override(scheduler, "enqueue_request", lambda _: feeder.enqueue_request, engine)
    override(scheduler, "has_pending_requests", lambda has: lambda: has() or feeder.in_hand() > 0)
    if hasattr(scheduler, "close"):
        override(scheduler, "close", lambda close: lambda why: feeder.empty_hand() or close(why))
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
