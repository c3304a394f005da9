"""Starts and stops what a run keeps on shelves: lost pages, shapes, samples and its own fate."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.defer import deferred_from_coro

from ..classify.classifier import Classifier
from ..config import Config
from ..core.values import located
from ..stores import is_file, open_store
from ..stores.base import BATCH
from ..stores.lost import BEAT
from .checking import is_check
from .clock import Timer
from .driver import Driver
from .false_pages import FalsePages
from .lost import LostPages, shown_url
from .origins import SavedOrigins
from .requeue import Requeuer
from .runs import RunNote
from .saved_shapes import SavedShapes
from .shelves import Shelves
from .store_sync import StoreSync
from .summary import NAMED, counted
from .unfinished import Unfinished

logger = logging.getLogger(__name__)

BEATS_PER_SAVE = 30  # of the shapes
BEATS_PER_ORIGINS = 5


def _is_a_try(crawler: Crawler) -> bool:
    """`scrapy check`, `shell`, `fetch` or `parse`, which must not pass for a spider's run."""
    start = getattr(crawler.spidercls, "start", None)
    is_replaced = getattr(start, "__module__", "").startswith("scrapy.commands.")
    return is_check() or is_replaced or crawler.settings.getbool("KEEP_ALIVE")


def _is_same(one: str, other: str) -> bool:
    return one == other or (is_file(one) and Path(one).resolve() == Path(other).resolve())


class Keeping:
    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        driver: Driver,
        classifier: Classifier,
        sync: StoreSync | None,
    ) -> None:
        self._crawler, self._config, self._driver = crawler, config, driver
        self._is_a_try = _is_a_try(crawler)
        self._record: Shelves | None = None  # for lost pages
        self._store: Shelves | None = None  # for the rest; often the same
        self._shapes: SavedShapes | None = None
        self._false_pages: FalsePages | None = None
        self._origins: SavedOrigins | None = None
        if config.record and not self._is_a_try:
            self._record = self._open(config.record)
            if sync and config.store:
                is_same = _is_same(config.store, config.record)
                self._store = self._record if is_same else self._open(config.store)
                self._shapes = SavedShapes(self._store, driver.pool)
                self._false_pages = FalsePages(self._store, sync.counts, driver)
                self._origins = SavedOrigins(self._store, config, driver.pool)
        self._links = [each for each in dict.fromkeys([self._record, self._store]) if each]
        self.lost = LostPages(crawler, classifier, self._record, in_jobdir=bool(config.jobdir))
        self.unfinished = Unfinished(crawler)
        self._notes: list[RunNote] = []  # one for each link
        self._timer: Timer | None = None
        self._beats = 0
        self._is_stopped = False

    def _open(self, location: str) -> Shelves:
        with located("PROXYCOOL_STORE" if location == self._config.store else "JOBDIR"):
            return Shelves(open_store(location, self._config.namespace))

    async def start(self) -> None:
        if not (self._record and self._crawler.spider):
            return
        name = self._crawler.spider.name
        # Unless the store says where the record is, `lost` without JOBDIR would find all well.
        self._notes = [
            RunNote(each, name, None if each is self._record else self._config.jobdir)
            for each in self._links
        ]
        await self._beat()
        if self._store and self._store.is_refused:
            self._warn(f"The store will keep no lost pages or shapes: {self._store.trouble}")
        if self._shapes and self._false_pages:
            await self._shapes.restore()
            await self._false_pages.load()
        self._requeuer = Requeuer(self._crawler, self._driver, self._record, self.lost.packer, name)
        await self._requeuer.start()

    async def _beat(self) -> None:
        has_pages, *_ = [await note.write() for note in self._notes]
        if self._is_stopped:
            return
        self.lost.has_older = bool(has_pages)
        self._beats += 1
        if self._shapes and self._beats % BEATS_PER_SAVE == 0:
            self._shapes.save()
        if self._origins and self._beats % BEATS_PER_ORIGINS == 0:
            deferred_from_coro(self._origins.save())
        self._timer = self._driver.clock.callLater(BEAT, lambda: deferred_from_coro(self._beat()))

    async def stop(self, reason: str) -> None:
        self._is_stopped = True
        if self._timer:
            self._timer.cancel()
        if self._is_a_try:
            return
        left = self.unfinished.left()
        if self._record is None:
            advice = "Set JOBDIR or PROXYCOOL_STORE to keep a record of them, and to requeue them"
            self._sum_up(advice, left)
        elif await self._finish(self._record, left, reason):
            self._sum_up("`scrapy proxycool lost` lists them, and can requeue them")
        else:
            self._sum_up(f"The record of them could not be written: {self._record.trouble}")

    async def _finish(self, record: Shelves, left: list[Request], reason: str) -> bool:
        """Whether the record is whole."""
        for number, request in enumerate(left, 1):
            self.lost.add(request, None, "unfinished", f"the crawl closed first ({reason})")
            if number % BATCH == 0 and record.is_online:
                await record.drain()
        if self._shapes:
            self._shapes.save()
        if self._origins:
            await self._origins.save()
        is_whole, *_ = [await each.drain() for each in self._links]
        # A run whose losses are missing from the record must not look as if it had none.
        for note in self._notes if is_whole else ():
            await note.write(reason)
        for each in self._links:
            await each.stop()
        return is_whole

    def _sum_up(self, advice: str, unrecorded: Sequence[Request] = ()) -> None:
        if count := len(self.lost.urls) + len(unrecorded):
            urls = chain(self.lost.urls.values(), map(shown_url, unrecorded))
            named = " ".join(islice(urls, NAMED))
            self._warn(f"Lost {counted(count, 'page')}. {advice}. Among them: {named}")

    def _warn(self, text: str) -> None:
        logger.warning("%s", text, extra={"spider": self._crawler.spider})
