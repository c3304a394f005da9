"""Re-reads the sources in a thread, and applies the difference to the running pool."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import NamedTuple

from twisted.python.failure import Failure

from ..config import Config
from ..core.endpoint import Endpoint
from ..core.values import ConfigError
from .clock import Timer, Worker
from .driver import Dispatcher
from .telemetry import Monitor

logger = logging.getLogger(__name__)


class _Difference(NamedTuple):
    listed: list[Endpoint]  # new, or with new options
    gone: list[str]
    errors: list[str]


class Reloader:
    def __init__(
        self, config: Config, dispatcher: Dispatcher, monitor: Monitor, on_added: Callable[[], None]
    ) -> None:
        self._config = config
        self._dispatcher = dispatcher
        self._monitor = monitor
        self._on_added = on_added
        self._known = {
            label: each.endpoint for label, each in dispatcher.pool.ledger.members.items()
        }
        self._worker: Worker | None = Worker("proxycool-sources")
        self._timer: Timer | None = None
        self._schedule()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._worker:
            self._worker.stop()
            self._worker = None

    def _schedule(self) -> None:
        self._timer = self._dispatcher.clock.callLater(self._config.reload_interval, self._reload)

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
        self._monitor.count("reloads")
        for error in difference.errors:
            self._monitor.count("reload_errors")
            logger.warning("Keeping the last good list: %s", error)
        ledger, now = self._dispatcher.pool.ledger, self._dispatcher.clock.seconds()
        ledger.add(difference.listed)
        ledger.remove(difference.gone, now)
        ledger.forget_removed(now)
        if difference.listed or difference.gone:
            logger.info(
                "Proxy list reloaded: %d new or changed, %d removed",
                len(difference.listed),
                len(difference.gone),
            )
            self._monitor.update_gauges()
            self._on_added()
            self._dispatcher.settle()
        self._schedule()


def _options(endpoint: Endpoint | None) -> object:
    return endpoint and endpoint.options
