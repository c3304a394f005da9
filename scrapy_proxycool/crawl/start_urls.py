"""scrapy-redis's spiders take start URLs only when idle, which a waiting page would prevent.

They are asked directly. A false `spider_idle` would tell other components that all work is done.
"""

from __future__ import annotations

from scrapy.crawler import Crawler

from ..config import is_fed
from .backlog import Backlog

# Requests that may pile up in the scheduler, by whether it keeps them when the worker is gone.
MOST_QUEUED = {True: 100_000, False: 64}


def take_start_urls(crawler: Crawler, backlog: Backlog) -> bool:
    """Whether the scheduler has more requests now."""
    if not is_fed(spider := crawler.spider):
        return False
    before = backlog.size
    if before + backlog.in_hand < MOST_QUEUED[crawler.settings.getbool("SCHEDULER_PERSIST")]:
        spider.schedule_next_requests()  # type: ignore[union-attr]
    return backlog.size > before
