"""Tells the log, the stats and the signal what the pool is doing."""

from __future__ import annotations

import logging

from scrapy.crawler import Crawler

from .. import signals
from ..core.ledger import Change
from ..core.states import State, Transition
from .clock import Timer
from .driver import Dispatcher

logger = logging.getLogger("scrapy_proxycool")

# Transitions past this many in one summary interval are logged at DEBUG.
LINES_PER_INTERVAL = 100


class Monitor:
    def __init__(self, crawler: Crawler, dispatcher: Dispatcher) -> None:
        assert crawler.stats
        self._crawler = crawler
        self._stats = crawler.stats
        self._dispatcher = dispatcher
        self._interval = crawler.settings.getfloat("LOGSTATS_INTERVAL")
        self._lines = 0
        self._timer: Timer | None = None
        self.last_failure: Transition | None = None
        dispatcher.on_change.append(self._changed)

    def count(self, name: str, amount: float = 1) -> None:
        self._stats.inc_value(f"proxycool/{name}", amount)  # type: ignore[arg-type]

    def start(self) -> None:
        self._summarise()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.update_gauges()

    def update_gauges(self) -> None:
        for state in State:
            self._stats.set_value(
                f"proxycool/endpoints/{state}", self._dispatcher.pool.ledger.counts[state]
            )

    def _changed(self, change: Change) -> None:
        transition, spider = change.transition, self._crawler.spider
        self._lines += 1
        level = logging.WARNING if transition.new is State.DISABLED else logging.INFO
        logger.log(
            level if self._lines <= LINES_PER_INTERVAL else logging.DEBUG,
            "%s",
            transition,
            extra={"spider": spider},
        )
        if transition.new in (State.COOLING, State.DISABLED):
            self.last_failure = transition
        self.count(f"transitions/{transition.scope}/{transition.new}")
        self.update_gauges()
        self._crawler.signals.send_catch_log(
            signals.state_changed, transition=transition, spider=spider
        )

    def _summarise(self) -> None:
        counts, hidden = self._dispatcher.pool.ledger.counts, self._lines - LINES_PER_INTERVAL
        logger.info(
            "Proxies: %s; %d requests waiting%s",
            ", ".join(f"{counts[state]} {state}" for state in State),
            self._dispatcher.room.size,
            f"; {hidden} more transitions were logged at DEBUG" if hidden > 0 else "",
            extra={"spider": self._crawler.spider},
        )
        self._lines = 0
        self.update_gauges()
        if self._interval:
            self._timer = self._dispatcher.clock.callLater(self._interval, self._summarise)
