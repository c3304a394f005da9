"""Re-reads each source in a thread of its own, and applies the difference to the running pool."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

from twisted.internet.defer import Deferred, succeed
from twisted.python.failure import Failure

from ..config import Config
from ..core.endpoint import Endpoint
from ..core.events import Changed
from ..core.states import Cause, State
from ..core.values import ConfigError
from ..lists.sources import Source
from .clock import Timer, Worker
from .driver import Driver
from .telemetry import Telemetry

logger = logging.getLogger(__name__)

LEAST_INTERVAL = 2.0  # between two readings, when refused logins bring one forward
OVERDUE = 120.0  # seconds after which a reading is worth a warning


class _Difference(NamedTuple):
    listed: list[Endpoint]  # new, or with new options
    gone: list[str]


class Reloader:
    def __init__(
        self,
        config: Config,
        driver: Driver,
        telemetry: Telemetry,
        on_added: Callable[[Iterable[str]], None],
    ) -> None:
        self._config = config
        self._driver = driver
        self._telemetry = telemetry
        self._on_added = on_added
        self._known = {each.label: each for each in driver.pool.endpoints}
        self._is_stopped = False
        self._comparer = Worker("proxycool-sources")  # one, so that differences come in order
        self._turns = [
            _Turns(source, config.reload_interval, driver, self._reload)
            for source in config.sources
        ]
        driver.listen(Changed, self._changed)

    def stop(self) -> None:
        self._is_stopped = True
        self._comparer.stop()
        for turns in self._turns:
            turns.stop()

    def _changed(self, change: Changed) -> None:
        """Refused logins may mean that a source has renewed them."""
        transition = change.transition
        if transition.cause is Cause.AUTH and transition.new is State.COOLING:
            for turns in () if self._is_stopped else self._turns:
                turns.hasten()

    def _reload(self, turns: _Turns) -> None:
        reading = turns.worker.submit(lambda: _load(turns.source))
        reading.addCallback(self._loaded).addErrback(self._failed).addCallback(self._apply, turns)

    def _loaded(self, is_changed: bool) -> Deferred[_Difference]:
        return self._comparer.submit(self._compare) if is_changed else succeed(_Difference([], []))

    def _compare(self) -> _Difference:
        endpoints, note = self._config.endpoints()
        if not endpoints:
            raise ConfigError(str(note))
        old, self._known = self._known, {each.label: each for each in endpoints}
        listed = [each for each in endpoints if _options(each) != _options(old.get(each.label))]
        return _Difference(listed, [label for label in old if label not in self._known])

    def _failed(self, failure: Failure) -> _Difference:
        if not self._is_stopped:
            error = failure.value
            is_ours = isinstance(error, ConfigError)  # another's text may quote a password
            why = str(error) if is_ours else f"reading raised {type(error).__name__}"
            self._telemetry.count("reload_errors")
            logger.warning("Keeping the last good list: %s", why)
        return _Difference([], [])

    def _apply(self, difference: _Difference, turns: _Turns) -> None:
        if self._is_stopped:
            return
        self._telemetry.count("reloads")
        self._driver.pool.update(difference.listed, difference.gone, self._driver.now())
        for label in difference.gone:
            self._config.handlers.retire(label)
        if difference.listed or difference.gone:
            logger.info(
                "Proxy list reloaded: %d new or changed, %d removed",
                len(difference.listed),
                len(difference.gone),
            )
            self._telemetry.update_gauges()
            self._on_added(each.label for each in difference.listed)
            self._driver.settle()
        turns.ended(has_news=bool(difference.listed))


class _Turns:
    """When one source is read. Each keeps its own time, so a slow one holds up no other."""

    def __init__(
        self, source: Source, interval: float, driver: Driver, read: Callable[[_Turns], None]
    ) -> None:
        self.source, self.worker = source, Worker("proxycool-source")
        self._interval, self._driver, self._read = interval, driver, read
        self._read_at = driver.now()
        self._is_reading = self._is_hastened = False
        self._least_interval = LEAST_INTERVAL
        self._timer: Timer | None = driver.clock.callLater(interval, self._begin)

    def hasten(self) -> None:
        if not (self._is_reading or self._is_hastened):
            self._is_hastened = True
            soonest = self._read_at + min(self._least_interval, self._interval)
            self._set_timer(max(0.0, soonest - self._driver.now()), self._begin)

    def ended(self, *, has_news: bool) -> None:
        # Each early reload that brings nothing new doubles the least time to the next.
        in_vain = self._is_hastened and not has_news
        self._least_interval = 2 * self._least_interval if in_vain else LEAST_INTERVAL
        self._read_at = self._driver.now()
        self._is_reading = self._is_hastened = False
        self._set_timer(self._interval, self._begin)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.worker.stop()

    def _set_timer(self, delay: float, function: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._driver.clock.callLater(delay, function)

    def _begin(self) -> None:
        self._is_reading = True
        self._timer = self._driver.clock.callLater(OVERDUE, self._warn)
        self._read(self)

    def _warn(self) -> None:
        self._timer = None
        logger.warning(
            "Still reading %s after %.0fs; its last good list stays in use", self.source, OVERDUE
        )


def _load(source: Source) -> bool:
    """Whether its list has changed. If not, the other sources' lists need not be gone through."""
    old = source.endpoints
    source.load()
    new = source.endpoints
    return new != old or any(a.options != b.options for a, b in zip(old, new, strict=True))


def _options(endpoint: Endpoint | None) -> object:
    return endpoint and endpoint.options
