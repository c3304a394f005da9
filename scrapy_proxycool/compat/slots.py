"""All that touches the downloader's slots."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.defer import maybe_deferred_to_future

from .engine import engine_of
from .selfcheck import HookFailed


def _spider_argument(crawler: Crawler) -> list[Any]:
    takes_spider = not hasattr(engine_of(crawler).downloader.handlers, "download_request_async")
    return [crawler.spider] * takes_spider


def check_slots(crawler: Crawler) -> None:
    downloader = engine_of(crawler).downloader
    for name in ("_enqueue_request", "_get_slot", "active", "slots", "total_concurrency"):
        if not hasattr(downloader, name):
            raise HookFailed(f"{type(downloader).__name__} has no {name}")


def park(crawler: Crawler, request: Request) -> Callable[[], None]:
    """Let the crawl go on around a waiting request, until the returned function is called.

    The request stops counting towards CONCURRENT_REQUESTS, and starts counting towards its slot so
    that DownloaderAwarePriorityQueue turns to other sites.
    """
    downloader = engine_of(crawler).downloader
    _, slot = downloader._get_slot(request, *_spider_argument(crawler))
    allowance = 1 if downloader.total_concurrency else 0  # zero means no limit
    slot.active.add(request)
    downloader.total_concurrency += allowance

    def unpark() -> None:
        slot.active.discard(request)
        downloader.total_concurrency -= allowance

    return unpark


async def download_in_slot(crawler: Crawler, request: Request) -> Response:
    """Download within the site's delay and concurrency, but past every middleware."""
    pending = engine_of(crawler).downloader._enqueue_request(request, *_spider_argument(crawler))
    response: Response = await (
        maybe_deferred_to_future(pending) if _spider_argument(crawler) else pending
    )
    return response


def in_downloader(crawler: Crawler) -> set[Request]:
    return engine_of(crawler).downloader.active  # type: ignore[no-any-return]


def slot_delay(crawler: Crawler, site: str) -> float:
    slot = engine_of(crawler).downloader.slots.get(site)
    return slot.delay if slot else 0.0
