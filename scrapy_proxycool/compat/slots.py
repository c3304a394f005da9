"""All that touches the downloader's slots."""

from __future__ import annotations

from collections.abc import Callable

from scrapy import Request
from scrapy.crawler import Crawler

from .engine import engine_of


def park(crawler: Crawler, request: Request) -> Callable[[], None]:
    """Let the crawl go on around a waiting request, until the returned function is called.

    The request stops counting towards CONCURRENT_REQUESTS, and starts counting towards its slot so
    that DownloaderAwarePriorityQueue turns to other sites.
    """
    engine = engine_of(crawler)
    downloader = engine.downloader
    takes_spider = not hasattr(downloader.handlers, "download_request_async")
    _, slot = downloader._get_slot(request, *[crawler.spider] * takes_spider)
    allowance = 1 if downloader.total_concurrency else 0  # zero means no limit
    slot.active.add(request)
    downloader.total_concurrency += allowance
    engine._slot.nextcall.schedule()

    def unpark() -> None:
        slot.active.discard(request)
        downloader.total_concurrency -= allowance

    return unpark


def in_downloader(crawler: Crawler) -> set[Request]:
    return engine_of(crawler).downloader.active  # type: ignore[no-any-return]
