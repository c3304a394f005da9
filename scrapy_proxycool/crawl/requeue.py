"""Hands the scheduler the lost pages that `scrapy proxycool lost --requeue` has marked."""

from __future__ import annotations

import logging
from collections import Counter
from functools import partial

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider
from scrapy.utils.defer import deferred_from_coro

from ..handlers.base import SAFE_METHODS
from ..stores.base import Store
from ..stores.lost import LostPage, lost_shelf, read_page, requeued_shelf
from .driver import Driver
from .lost_keys import REQUEUED, Requeued, fresh
from .packing import CannotPack, Packer
from .shelves import Shelves
from .summary import NAMED, counted

logger = logging.getLogger(__name__)


class Requeuer:
    def __init__(
        self, crawler: Crawler, driver: Driver, shelves: Shelves, packer: Packer, spider: str
    ) -> None:
        self._crawler, self._driver, self._shelves = crawler, driver, shelves
        self._packer, self._spider = packer, spider
        self._fed = 0
        self._obstacles: Counter[str] = Counter()
        self._is_feeding = False
        self._offered: Request | None = None
        crawler.signals.connect(self._stay_open, signals.spider_idle)
        crawler.signals.connect(self._insist, signals.request_dropped)

    async def start(self) -> None:
        """The first batch goes before the spider's own requests, and the rest beside them."""
        if await self._feed_batch():
            self._is_feeding = True
            deferred_from_coro(self._feed_rest())

    async def _feed_rest(self) -> None:
        try:
            while await self._feed_batch():
                pass
        finally:
            self._is_feeding = False
        extra = {"spider": self._crawler.spider}
        logger.info("Requeued %s", counted(self._fed, "lost page"), extra=extra)
        for why, count in self._obstacles.most_common(NAMED):
            text = "Could not requeue %s: %s. They stay on the record"
            logger.warning(text, counted(count, "lost page"), why, extra=extra)

    async def _feed_batch(self) -> bool:
        pages = await self._shelves.ask(partial(take_batch, self._shelves.store, self._spider))
        if pages is None or self._driver.closing:
            return False
        assert self._crawler.engine
        for key, page in pages.items():
            if self._shelves.is_pending(lost_shelf(self._spider), key):
                continue  # the spider has just asked for it by itself
            try:
                self._crawler.engine.crawl(self._rebuild(key, page))
                self._fed += 1
            except CannotPack as error:
                self._obstacles[str(error)] += 1
        return True

    def _rebuild(self, key: str, page: LostPage) -> Request:
        request = fresh(self._packer.unpack(page.request or ""), self._crawler)
        if request.meta.get("proxycool") is False:
            raise CannotPack("it would go without the pool")
        if self._crawler.settings.getbool("HTTPCACHE_ENABLED"):
            request.meta["dont_cache"] = True  # the cache may hold the error page
        # Through the duplicate filter if it can, so that the spider's own request is the duplicate.
        request.dont_filter = not page.is_plain
        mark = Requeued(key, page.is_plain, page.may_be_delivered)
        request.meta[REQUEUED] = tuple(mark)
        self._offered = request
        return request

    def _insist(self, request: Request) -> None:
        if request is self._offered and self._crawler.engine:
            self._crawler.engine.crawl(request.replace(dont_filter=True))

    def _stay_open(self) -> None:
        if self._is_feeding:
            raise DontCloseSpider


def take_batch(store: Store, spider: str) -> dict[str, LostPage] | None:
    """A batch that no other worker gets, or None when none is left."""
    if not (keys := store.take(requeued_shelf(spider))):
        return None
    texts = store.look_up(lost_shelf(spider), keys)
    pages = {key: read_page(text) for key, text in texts.items()}
    # Should this run be killed, nobody could tell whether they had been sent.
    unsafe = {key: page for key, page in pages.items() if page.method not in SAFE_METHODS}
    sent = {key: page._replace(may_be_delivered=True).text() for key, page in unsafe.items()}
    store.shelve(lost_shelf(spider), sent)
    return pages
