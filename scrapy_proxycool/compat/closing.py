"""Closing the spider, and learning early that it is closing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro

from .engine import engine_of
from .selfcheck import override


def before_closing(crawler: Crawler, callback: Callable[[], None]) -> None:
    """`spider_closed` comes only after every request has ended, too late for those that wait."""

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
