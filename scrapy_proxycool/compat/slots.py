"""All that touches the downloader's slots."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached

from .engine import engine_of
from .selfcheck import HookFailed


def _spider_argument(crawler: Crawler) -> list[Any]:
    takes_spider = not hasattr(engine_of(crawler).downloader.handlers, "download_request_async")
    return [crawler.spider] * takes_spider


def check_slots(crawler: Crawler) -> None:
    downloader = engine_of(crawler).downloader
    for name in (
        "_enqueue_request",
        "_get_slot",
        "active",
        "handlers",
        "slots",
        "total_concurrency",
    ):
        if not hasattr(downloader, name):
            raise HookFailed(f"{type(downloader).__name__} has no {name}")


def lend_place(crawler: Crawler) -> Callable[[], None]:
    """Allow one request over CONCURRENT_REQUESTS, until the returned function is called."""
    downloader = engine_of(crawler).downloader
    allowance = 1 if downloader.total_concurrency else 0  # zero means no limit
    downloader.total_concurrency += allowance

    def take_back() -> None:
        downloader.total_concurrency -= allowance

    return take_back


class _Active(set[Request]):
    """A slot's requests, which can seem more than any other slot has."""

    crowds = 0
    has_work: Callable[[], bool]

    def __len__(self) -> int:
        return super().__len__() + (1_000_000 if self.crowds and not self.has_work() else 0)


def pass_over(
    crawler: Crawler, request: Request, has_work: Callable[[str], bool]
) -> Callable[[], None]:
    """Until the returned function is called, DownloaderAwarePriorityQueue turns to other slots.

    That is only while `has_work(slot)` is false, and never for a slot that sites may share.
    """
    key, slot = engine_of(crawler).downloader._get_slot(request, *_spider_argument(crawler))
    if not isinstance(slot.active, _Active):
        slot.active = _Active(slot.active)
        slot.active.has_work = partial(has_work, key)
    is_own = key == urlparse_cached(request).hostname
    slot.active.crowds += is_own

    def undo() -> None:
        slot.active.crowds -= is_own

    return undo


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
