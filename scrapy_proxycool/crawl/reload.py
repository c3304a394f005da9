"""Re-reads the sources in a thread, and applies the difference to the running pool."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

from twisted.python.failure import Failure

from ..config import Config
from ..core.endpoint import Endpoint
from ..core.events import Changed
from ..core.states import Cause, State
from ..core.values import ConfigError
from .clock import Timer, Worker
from .driver import Driver
from .telemetry import Telemetry

logger = logging.getLogger(__name__)

LEAST_INTERVAL = 2.0  # between two readings, when refused logins bring one forward


class _Difference(NamedTuple):
    listed: list[Endpoint]  # new, or with new options
    gone: list[str]
    errors: list[str]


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
        self._read_at = driver.now()
        self._is_hastened = False
        self._least_interval = LEAST_INTERVAL
        driver.listen(Changed, self._changed)
        self._worker: Worker | None = Worker("proxycool-sources")
        self._timer: Timer | None = None
        self._schedule()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._worker:
            self._worker.stop()
            self._worker = None

    def _changed(self, change: Changed) -> None:
        """Refused logins may mean that the source has renewed them."""
        transition = change.transition
        if transition.cause is not Cause.AUTH or transition.new is not State.COOLING:
            return
        if self._timer and self._worker and not self._is_hastened:
            self._is_hastened = True
            self._timer.cancel()
            # Each early reload that brings nothing new doubles the least time to the next.
            soonest = self._read_at + min(self._least_interval, self._config.reload_interval)
            delay = max(0.0, soonest - self._driver.now())
            self._timer = self._driver.clock.callLater(delay, self._reload)

    def _schedule(self) -> None:
        self._timer = self._driver.clock.callLater(self._config.reload_interval, self._reload)

    def _reload(self) -> None:
        assert self._worker
        self._timer = None
        self._worker.submit(self._read).addErrback(self._crashed).addCallback(self._apply)

    def _read(self) -> _Difference:
        errors = []
        for source in self._config.sources:
            try:
                source.load()
            except ConfigError as error:
                errors.append(str(error))
        endpoints, note = self._config.endpoints()
        if not endpoints:
            return _Difference([], [], [*errors, str(note)])
        old, self._known = self._known, {each.label: each for each in endpoints}
        listed = [each for each in endpoints if _options(each) != _options(old.get(each.label))]
        return _Difference(listed, [label for label in old if label not in self._known], errors)

    def _crashed(self, failure: Failure) -> _Difference:
        return _Difference([], [], [f"reading raised {type(failure.value).__name__}"])

    def _apply(self, difference: _Difference) -> None:
        if self._worker is None:
            return
        self._telemetry.count("reloads")
        in_vain = self._is_hastened and not difference.listed
        self._least_interval = 2 * self._least_interval if in_vain else LEAST_INTERVAL
        self._read_at, self._is_hastened = self._driver.now(), False
        for error in difference.errors:
            self._telemetry.count("reload_errors")
            logger.warning("Keeping the last good list: %s", error)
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
        self._schedule()


def _options(endpoint: Endpoint | None) -> object:
    return endpoint and endpoint.options
