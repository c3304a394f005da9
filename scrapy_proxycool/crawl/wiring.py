"""Builds the parts that one crawl needs, and starts and stops them with the spider."""

from __future__ import annotations

import logging
from random import Random

from scrapy import signals
from scrapy.crawler import Crawler

from ..classify.classifier import Classifier
from ..compat.closing import before_closing, close_spider
from ..compat.robots import share_robots_parser
from ..compat.selfcheck import SelfCheck
from ..config import Config
from ..core.blame import Verdict
from ..core.ledger import Change
from ..core.outcome import SERVED, Outcome, Sign
from ..core.pool import Pool
from ..core.states import UNLIMITED, State
from ..core.tickets import Ticket
from ..core.values import located
from ..errors import Attempt
from ..stores import open_store
from .checking import CheckDeadline, is_check
from .clock import Clock, ReactorClock
from .download import Transport
from .driver import ALL_DISABLED, Dispatcher
from .meta import Journey, Journeys
from .parking import Lobby
from .reload import Reloader
from .store_sync import StoreSync
from .telemetry import Monitor

logger = logging.getLogger(__name__)


class Runtime:
    def __init__(self, crawler: Crawler, middleware: type, clock: Clock | None) -> None:
        self._crawler = crawler
        # `scrapy shell` creates its spider only later.
        self.config = config = Config(crawler.settings, crawler.spider or crawler.spidercls)
        config.check_components(middleware)
        clock = clock or ReactorClock()
        capacity = crawler.settings.getint("CONCURRENT_REQUESTS") or UNLIMITED
        pool = Pool(config.load_endpoints(), capacity=capacity, random=Random())
        self.dispatcher = Dispatcher(pool, clock, config.policies.base.max_outage)
        self.monitor = Monitor(crawler, self.dispatcher)
        self.dispatcher.on_change.append(self._retire)
        self.lobby = Lobby(crawler, self.dispatcher, self.monitor)
        self.classifier = Classifier(crawler, config.hooks)
        self.transport = Transport(crawler, clock, pool.ledger, self.classifier)
        self.journeys = Journeys()
        self.sync: StoreSync | None = None
        self.check = CheckDeadline(config.check_timeout, self.dispatcher) if is_check() else None
        if config.store and not self.check:
            with located("PROXYCOOL_STORE"):
                store = open_store(config.store, config.namespace)
            self.sync = StoreSync(store, self.dispatcher, config.policies)
        self._reloader: Reloader | None = None
        self.selfcheck = SelfCheck(crawler, stops_start=not self.check)
        self.selfcheck.add(
            "notice the spider closing", before_closing, self.dispatcher.begin_closing
        )
        config.handlers.add_hooks(self.selfcheck)
        crawler.signals.connect(self._start, signals.spider_opened)
        crawler.signals.connect(self._stop, signals.spider_closed)

    def record(
        self, journey: Journey, outcome: Outcome, verdict: Verdict, *, amends: bool = False
    ) -> None:
        """Enter an attempt's outcome in the stats, the store's counters and the page's journey."""
        ticket, sign = journey.ticket, outcome.sign
        assert ticket
        if not amends:
            self.monitor.count("attempts")
            if ticket.probes:
                self.monitor.count("probes")
        if outcome is SERVED and not (self.sync or verdict.confirmed):
            return
        if sign is Sign.OVERDUE:
            self.monitor.count("abandoned")
        # An abandoned attempt is a failure only once its retry has shown that the page is quick.
        if sign is not Sign.OVERDUE or ticket.probes:
            self._count(ticket, outcome)
        for earlier in verdict.confirmed:
            self._count(*earlier)
        if sign is not Sign.SERVED:
            label, seconds = ticket.member.label, round(ticket.elapsed, 3)
            journey.attempts.append(
                Attempt(
                    label, outcome.cause, outcome.phase, outcome.evidence, seconds, verdict.charged
                )
            )

    def _count(self, ticket: Ticket, outcome: Outcome) -> None:
        if outcome.cause:
            self.monitor.count(f"failures/{outcome.cause}")
        if self.sync:
            self.sync.count(ticket, outcome)

    def _retire(self, change: Change) -> None:
        transition = change.transition
        if transition.scope == "endpoint" and transition.new in (State.COOLING, State.DISABLED):
            self.config.handlers.retire(transition.endpoint or "")

    async def _start(self) -> None:
        self.config.handlers.announce()
        share_robots_parser(self._crawler)
        if self.sync:
            await self.sync.start()
        if self.config.sources and self.config.reload_interval:
            on_added = self.sync.refresh if self.sync else lambda: None
            self._reloader = Reloader(self.config, self.dispatcher, self.monitor, on_added)
        if not self.check:
            self.dispatcher.on_hopeless = self._close
        self.monitor.start()

    async def _stop(self) -> None:
        if self._reloader:
            self._reloader.stop()
        if self.sync:
            await self.sync.stop()
        self.dispatcher.stop()
        self.monitor.stop()

    def _close(self, reason: str) -> None:
        problem = f"no proxy has worked for {self.config.policies.base.max_outage:g}s (max_outage)"
        logger.error(
            "Closing the spider: %s; latest: %s",
            "every proxy is disabled" if reason == ALL_DISABLED else problem,
            self.monitor.last_failure or "none has answered",
        )
        close_spider(self._crawler, reason)
