"""The engine: waking it, holding it back, closing it, and learning early that it is closing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro

from .selfcheck import override


def engine_of(crawler: Crawler) -> Any:
    """Untyped, since its private parts differ between versions."""
    return crawler.engine


def wake_engine(crawler: Crawler) -> None:
    if (slot := engine_of(crawler)._slot) and not slot.closing:
        slot.nextcall.schedule()


def back_out_while(crawler: Crawler, is_paused: Callable[[], bool]) -> None:
    """An empty answer from the scheduler would not do: it tells a lazy `start()` to send more."""
    engine = engine_of(crawler)
    override(engine.downloader, "needs_backout", lambda full: lambda: full() or is_paused(), engine)


def before_closing(crawler: Crawler, callback: Callable[[], None]) -> None:
    """The scheduler and the signal hear of it only after every request has ended."""

    def wrap(close: Callable[[], Any]) -> Callable[[], Any]:
        def notify_and_close() -> Any:
            callback()
            return close()

        return notify_and_close

    engine = engine_of(crawler)
    override(engine._slot, "close", wrap, engine)


def close_spider(crawler: Crawler, reason: str) -> None:
    engine = engine_of(crawler)
    if hasattr(engine, "close_spider_async"):
        deferred_from_coro(engine.close_spider_async(reason=reason))
    else:
        engine.close_spider(crawler.spider, reason)
