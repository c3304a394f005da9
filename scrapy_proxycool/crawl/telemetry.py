"""Tells the stats, the signal, the log, the ledger and the store's tally what the pool is doing."""

from __future__ import annotations

from scrapy.crawler import Crawler

from .. import signals
from ..core.events import Blamed, Changed, FalsePage, GiveUp, Judged, Verdict
from ..core.outcome import Outcome, Sign
from ..core.pool import Lease, Page, Purpose
from ..core.states import State, Transition
from .clock import Timer
from .driver import Driver
from .ledger import Ledger
from .log import Log
from .tally import Tally


class Telemetry:
    def __init__(self, crawler: Crawler, driver: Driver) -> None:
        assert crawler.stats
        self._crawler = crawler
        self._stats = crawler.stats
        self._driver = driver
        self._interval = crawler.settings.getfloat("LOGSTATS_INTERVAL")
        self._timer: Timer | None = None
        self._log = Log(crawler, driver)
        self._withheld: dict[Page, tuple[Lease, int]] = {}  # with the response's status
        self.ledger = Ledger()
        self.tally: Tally | None = None
        self.last_failure: Transition | None = None
        driver.listen(Changed, self._changed)
        driver.listen(Blamed, self._blamed)
        driver.listen(FalsePage, self._false_page)
        # Before the page goes on, since its next attempt or its callback may follow at once.
        driver.listen(Judged, self._judged, first=True)

    def count(self, name: str, amount: float = 1) -> None:
        self._stats.inc_value(f"proxycool/{name}", amount)  # type: ignore[arg-type]

    def start(self) -> None:
        if self.tally:
            self.tally.start()
        self._summarise()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self.tally:
            self.tally.stop()
        self.update_gauges()
        self._log.close(self.ledger)

    def update_gauges(self) -> None:
        for state, count in self._driver.pool.counts().items():
            self._stats.set_value(f"proxycool/endpoints/{state}", count)

    def attempted(
        self, lease: Lease, outcome: Outcome, verdict: Verdict | GiveUp, status: int
    ) -> None:
        """`status` is the response's, or 0 without one."""
        size, is_work = lease.size, lease.page.purpose is Purpose.WORK
        if is_work:
            self.count("attempts")
        else:
            self.count("controls")
        if lease.is_probe:
            self.count("probes")
        self._count_by_tier("bytes", size, lease.tier)
        if cost := _cost(lease):
            self._count_by_tier("cost", cost, lease.tier)
        if outcome.sign is Sign.OVERDUE:  # a failure only once the evidence pins it on the proxy
            self.count("abandoned")
        else:
            self._classified(lease, outcome)

        self.ledger.enter(lease, size=size, cost=cost)
        if outcome.sign is not Sign.SERVED or not is_work:
            self.ledger.enter(lease, wasted=cost)
        elif verdict is Verdict.WITHHOLD:
            self._withheld[lease.page] = lease, status
        else:
            self._settled(lease, status, verdict)

    def blocked(self, lease: Lease, outcome: Outcome, status: int) -> None:
        """A callback has found that what passed for a page was none."""
        self._classified(lease, outcome)
        self._retract(lease, pages=_is_page(lease, status))

    def gave_up(self, page: Page, why: GiveUp) -> None:
        self.count(f"gave_up/{why.reason.value}")
        self._log.losses.add(page, why)

    def _count_by_tier(self, name: str, amount: float, tier: str | None) -> None:
        self.count(name, amount)
        if tier:
            self.count(f"{name}/{tier}", amount)

    def _settled(self, lease: Lease, status: int, verdict: Verdict | GiveUp) -> None:
        if verdict is not Verdict.DELIVER:
            self._retract(lease, pages=0)
        elif _is_page(lease, status):
            self.ledger.enter(lease, pages=1)
            if self.tally:
                self.tally.served(lease)

    def _classified(self, lease: Lease, outcome: Outcome) -> None:
        if outcome.cause:
            self.count(f"failures/{outcome.cause}")
        if self.tally:
            self.tally.classified(lease, outcome)

    def _judged(self, event: Judged) -> None:
        if withheld := self._withheld.pop(event.page, None):
            self._settled(*withheld, event.verdict)
        if event.verdict is Verdict.SUBSTITUTE and (copy := event.page.substitute):
            self.ledger.enter(copy, pages=1, wasted=-_cost(copy))

    def _false_page(self, event: FalsePage) -> None:
        self.count("false_pages")
        self._log.false_page(event)

    def _retract(self, lease: Lease, pages: int) -> None:
        self.ledger.enter(lease, pages=-pages, wasted=_cost(lease))
        if self.tally:
            self.tally.retract(lease)

    def _blamed(self, event: Blamed) -> None:
        if event.outcome.sign is Sign.OVERDUE:
            self.count(f"failures/{event.outcome.cause}")

    def _changed(self, change: Changed) -> None:
        transition = change.transition
        self._log.changed(transition)
        if transition.new in (State.COOLING, State.DISABLED):
            self.last_failure = transition
        self.count(f"transitions/{transition.scope}/{transition.new}")
        self.update_gauges()
        self._crawler.signals.send_catch_log(
            signals.state_changed, transition=transition, spider=self._crawler.spider
        )

    def _summarise(self) -> None:
        self._log.summarise()
        self.update_gauges()
        if self._interval:
            self._timer = self._driver.clock.callLater(self._interval, self._summarise)


def _cost(lease: Lease) -> float:
    return lease.endpoint.price(lease.size)


def _is_page(lease: Lease, status: int) -> bool:
    """A redirect, a 404 or a robots.txt is worth its price, but is not what the crawl came for."""
    return (200 <= status < 300 or status == 304) and not lease.page.is_robots
