"""Builds the parts that one crawl needs, and starts and stops them with the spider."""

from __future__ import annotations

import logging
from random import Random
from typing import TYPE_CHECKING

from scrapy import signals
from scrapy.crawler import Crawler

from ..classify.classifier import Classifier
from ..compat.engine import before_closing, close_spider
from ..compat.robots import watch_robots_waits
from ..compat.selfcheck import SelfCheck
from ..compat.slots import check_slots
from ..compat.wrappers import intercept_downloads, wrap_fingerprinter
from ..config import Config
from ..core.events import Changed, Hopeless
from ..core.pool import Pool
from ..core.states import UNLIMITED, State
from ..core.values import ConfigError, located
from ..stores import open_store
from ..stores.labelled import for_crawl
from .answers import AnswerReader
from .checking import CheckDeadline, is_check
from .clock import Clock, ReactorClock
from .departures import Departures
from .domains import domain_of
from .download import Transport
from .driver import Driver
from .interrupts import interruptible
from .keeping import Keeping
from .lives import Lives
from .meta import PageReader
from .parking import Parking
from .record import Records
from .redirects import BlockPages
from .reload import Reloader
from .retries import Retries
from .robots import RobotsGuard
from .saved_sessions import SavedSessions
from .session_pages import SessionPages
from .spelling import check_spelling
from .store_sync import StoreSync
from .tally import Tally
from .telemetry import Telemetry
from .watchdog import Watchdog

if TYPE_CHECKING:
    from .metrics import Metrics

logger = logging.getLogger(__name__)


class Runtime:
    def __init__(self, crawler: Crawler, middleware: type, clock: Clock | None) -> None:
        self._crawler = crawler
        # `scrapy shell` creates its spider only later.
        self.config = config = Config(crawler.settings, crawler.spider or crawler.spidercls)
        config.check_components(middleware)
        self._check_spelling()
        wrap_fingerprinter(crawler)
        for source in config.sources if is_check() else ():
            source.patience = config.check_timeout  # a check shows no log of the waiting
        with interruptible("the proxy lists were being read"):
            endpoints = config.load_endpoints()
        pool = Pool(
            endpoints,
            config.policies.base,
            capacity=crawler.settings.getint("CONCURRENT_REQUESTS") or UNLIMITED,
            random=Random(),
            max_cost=None if is_check() else config.max_cost,  # a check cannot be closed
            domain_of=domain_of,
        )
        self.driver = driver = Driver(pool, clock or ReactorClock())
        self.telemetry = telemetry = Telemetry(crawler, driver)
        self.check = CheckDeadline(config.check_timeout, driver) if is_check() else None
        self.sync = None if self.check else self._open_store()
        if (jobdir := crawler.settings.get("JOBDIR")) and not self.check:
            self._saved_sessions = SavedSessions(jobdir, driver, config.labels)
            crawler.signals.connect(self._saved_sessions.save, signals.spider_closed)
        self.classifier = Classifier(crawler, config.hooks)
        self.robots = RobotsGuard(crawler)
        records = Records(config.labels)
        self.reader = PageReader(crawler, config, records)
        self.parking = Parking(crawler, driver, self.reader, records, telemetry)
        self.lives = Lives(crawler, config, driver, self.parking, telemetry)
        self.sessions = SessionPages(self.lives, self.reader)
        self.keeping = Keeping(crawler, config, driver, self.classifier, self.sync)
        self.retries = Retries(
            crawler,
            pool,
            records,
            self.classifier,
            self.robots,
            telemetry,
            self.keeping.lost,
            self.sessions,
            BlockPages(crawler, records, self.parking),
        )
        self._watchdog = Watchdog(crawler, driver.clock)
        transport = Transport(self._watchdog, self.classifier)
        answers = AnswerReader(crawler, self.classifier)
        self.departures = Departures(
            crawler,
            driver,
            config.handlers,
            transport,
            answers,
            telemetry,
            self.sync,
            self.check,
            self.sessions,
        )
        self._reloader: Reloader | None = None

        self.selfcheck = hooks = SelfCheck(crawler, stops_start=not self.check)
        hooks.add("notice the spider closing", before_closing, self._begin_closing)
        hooks.add("let requests wait", check_slots)
        hooks.add("leave waiting requests in the scheduler", self.parking.attach)
        hooks.add("keep robots.txt in force", watch_robots_waits, self.parking.park_early)
        config.handlers.add_hooks(hooks)
        hooks.add("give requests their proxies", intercept_downloads, self.departures.send)
        driver.listen(Changed, self._retire)
        driver.listen(Hopeless, self._close)
        self._metrics = None if self.check else self._serve_metrics()
        crawler.signals.connect(self._start, signals.spider_opened)
        crawler.signals.connect(self._stop, signals.spider_closed)

    def _check_spelling(self) -> None:
        try:
            check_spelling(self._crawler.spider or self._crawler.spidercls, self.config.hooks)
        except ConfigError as error:
            if is_check():
                raise
            logger.warning("%s", error)  # it is only a guess, which should stop no crawl

    def _serve_metrics(self) -> Metrics | None:
        if not (address := self.config.metrics_address):
            return None
        from .metrics import Metrics  # prometheus-client is optional

        with located("PROXYCOOL_METRICS_PORT"):
            return Metrics(address, self._crawler, self.driver, self.telemetry.ledger)

    def _open_store(self) -> StoreSync | None:
        if not self.config.store:
            return None
        with located("PROXYCOOL_STORE"):
            store = open_store(self.config.store, self.config.namespace)
        sync = StoreSync(for_crawl(store, self.config.labels), self.driver, self.config.policies)
        self.telemetry.tally = Tally(sync.counts, self.driver, self.telemetry.ledger)
        return sync

    async def _start(self) -> None:
        self.config.handlers.announce()
        if self.sync:
            await self.sync.start()
        await self.keeping.start()
        if self.config.sources and self.config.reload_interval:
            on_added = self.sync.refresh if self.sync else lambda labels: None
            self._reloader = Reloader(self.config, self.driver, self.telemetry, on_added)
        self.telemetry.start()

    def _retire(self, change: Changed) -> None:
        transition = change.transition
        if transition.scope == "endpoint" and transition.new in (State.COOLING, State.DISABLED):
            self.config.handlers.retire(transition.endpoint or "")

    def _close(self, event: Hopeless) -> None:
        if self.check or self.driver.closing:
            return
        kept = self._crawler.settings.get("JOBDIR")
        logger.warning(
            "Closing the spider (%s): %s. %s",
            event.reason,
            event.why,
            "Unfinished pages stay in JOBDIR" if kept else "Set JOBDIR to keep unfinished pages",
            extra={"spider": self._crawler.spider},
        )
        close_spider(self._crawler, event.reason)
        self._begin_closing()

    def _begin_closing(self) -> None:
        if not self.driver.closing:
            self.driver.begin_closing()
            self._watchdog.begin_closing()
            self.lives.close()

    async def _stop(self, reason: str) -> None:
        if self._reloader:
            self._reloader.stop()
        self.telemetry.stop()  # first, since the store gets its last figures
        await self.keeping.stop(reason)
        if self.sync:
            await self.sync.stop()
        self.driver.stop()
        if self._metrics:
            self._metrics.stop()
