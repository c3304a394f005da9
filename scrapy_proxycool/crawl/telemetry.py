"""Tells the log, the stats and the signal what the pool is doing."""

from __future__ import annotations

import logging
from collections.abc import Callable

from scrapy.crawler import Crawler

from .. import signals
from ..compat.slots import slot_delay
from ..core.events import Blamed, Changed, GiveUp, Notice, PaceLearned, SlotBound
from ..core.outcome import Outcome, Sign, printable
from ..core.pool import Lease, Page, Purpose
from ..core.states import Key, State, Transition, describe
from .clock import Timer
from .driver import Driver

logger = logging.getLogger("scrapy_proxycool")

# Transitions past this many in one summary interval are logged at DEBUG.
LINES_PER_INTERVAL = 100


class Telemetry:
    def __init__(self, crawler: Crawler, driver: Driver) -> None:
        assert crawler.stats
        self._crawler = crawler
        self._stats = crawler.stats
        self._driver = driver
        self._interval = crawler.settings.getfloat("LOGSTATS_INTERVAL")
        self._lines = 0
        self._timer: Timer | None = None
        self._paced: set[Key] = set()
        self._has_named_the_slot = False
        self.last_failure: Transition | None = None
        self.on_outcome: Callable[[Lease, Outcome], None] | None = None
        driver.listen(Changed, self._changed)
        driver.listen(Blamed, self._blamed)
        driver.listen(Notice, self._noticed)
        driver.listen(PaceLearned, self._pace_learned)
        driver.listen(SlotBound, self._slot_bound)

    def count(self, name: str, amount: float = 1) -> None:
        self._stats.inc_value(f"proxycool/{name}", amount)  # type: ignore[arg-type]

    def start(self) -> None:
        self._summarise()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.update_gauges()

    def update_gauges(self) -> None:
        for state, count in self._driver.pool.counts().items():
            self._stats.set_value(f"proxycool/endpoints/{state}", count)

    def attempted(self, lease: Lease, outcome: Outcome, size: int) -> None:
        if lease.page.purpose is Purpose.WORK:
            self.count("attempts")
        else:
            self.count("controls")
        if lease.is_probe:
            self.count("probes")
        self.count("bytes", size)
        if lease.tier:
            self.count(f"bytes/{lease.tier}", size)
        if lease.endpoint.is_priced:
            self.count("cost", cost := lease.endpoint.price(size))
            if lease.tier:
                self.count(f"cost/{lease.tier}", cost)
        if outcome.sign is Sign.OVERDUE:
            self.count("abandoned")
        # An abandoned attempt is a failure only once its retry has shown that the page is quick.
        if outcome.sign is not Sign.OVERDUE or lease.is_probe:
            self.classified(lease, outcome)

    def classified(self, lease: Lease, outcome: Outcome) -> None:
        if outcome.cause:
            self.count(f"failures/{outcome.cause}")
        if self.on_outcome:
            self.on_outcome(lease, outcome)

    def gave_up(self, page: Page, why: GiveUp) -> None:
        self.count(f"gave_up/{why.reason.value}")

    def _blamed(self, event: Blamed) -> None:
        if event.outcome.sign is Sign.OVERDUE and not event.lease.is_probe:
            self.classified(event.lease, event.outcome)

    def _log(self, level: int, text: str) -> None:
        logger.log(level, "%s", printable(text, 1000), extra={"spider": self._crawler.spider})

    def _noticed(self, notice: Notice) -> None:
        self._log(logging.WARNING if notice.warning else logging.INFO, notice.text)

    def _pace_learned(self, event: PaceLearned) -> None:
        subject, is_news = describe(*event.key), event.key not in self._paced
        if event.rate is None:
            self._paced.discard(event.key)
            self._log(logging.INFO, f"{subject}: no longer paced")
        else:
            self._paced.add(event.key)
            text = f"{subject}: paced to {event.rate:.3g} requests a second, after a refusal"
            self._log(logging.INFO if is_news else logging.DEBUG, text)

    def _slot_bound(self, event: SlotBound) -> None:
        if self._has_named_the_slot:
            return
        self._has_named_the_slot = True
        if not slot_delay(self._crawler, event.site):
            change = "raise CONCURRENT_REQUESTS_PER_DOMAIN"
        elif self._crawler.settings.getbool("AUTOTHROTTLE_ENABLED"):
            change = "raise AUTOTHROTTLE_TARGET_CONCURRENCY, or lower DOWNLOAD_DELAY"
        else:
            change = "lower DOWNLOAD_DELAY, and raise CONCURRENT_REQUESTS_PER_DOMAIN"
        self._log(
            logging.INFO,
            f"Scrapy's own limits hold {event.site} back more than its pace does. They apply to "
            f"the whole site, however many proxies there are. To go faster, {change}",
        )

    def _changed(self, change: Changed) -> None:
        transition = change.transition
        self._lines += 1
        level = logging.WARNING if transition.new is State.DISABLED else logging.INFO
        self._log(level if self._lines <= LINES_PER_INTERVAL else logging.DEBUG, str(transition))
        if transition.new in (State.COOLING, State.DISABLED):
            self.last_failure = transition
        self.count(f"transitions/{transition.scope}/{transition.new}")
        self.update_gauges()
        self._crawler.signals.send_catch_log(
            signals.state_changed, transition=transition, spider=self._crawler.spider
        )

    def _summarise(self) -> None:
        counts, hidden = self._driver.pool.counts(), self._lines - LINES_PER_INTERVAL
        self._log(
            logging.INFO,
            f"Proxies: {', '.join(f'{count} {state}' for state, count in counts.items())}; "
            f"{self._driver.waiting} requests waiting"
            + (f"; {hidden} more transitions were logged at DEBUG" if hidden > 0 else ""),
        )
        self._lines = 0
        self.update_gauges()
        if self._interval:
            self._timer = self._driver.clock.callLater(self._interval, self._summarise)
