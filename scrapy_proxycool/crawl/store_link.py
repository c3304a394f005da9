"""Calls to a store, made from a thread, and what the user is told when they fail."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable
from typing import TypeVar

from twisted.internet.defer import Deferred, succeed

from ..core.values import ConfigError
from ..stores.base import Store, StoreError, StoreRefused
from .clock import Worker

logger = logging.getLogger(__name__)

_T = TypeVar("_T")


class StoreLink:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.id = uuid.uuid4().hex  # this process, to the others
        self.is_online = True  # cleared by the thread, so that jobs behind a failed one fail fast
        self.is_refused = False  # by a store that is there, so asking again soon will not help
        self._worker = Worker("proxycool-store")
        self._is_closed = False
        self._said: set[str] = set()

    def call(self, job: Callable[[], _T], *, even_offline: bool = False) -> Deferred[_T | None]:
        """Jobs run and report in order. One gives None if the store cannot be reached."""

        def guarded() -> _T | None:
            try:
                return job() if self.is_online or even_offline else None
            except (StoreError, ConfigError) as error:
                self._failed(error)
                return None

        # An attempt to reconnect may keep the thread for seconds, and no request should wait on it.
        if self._is_closed or not (self.is_online or even_offline):
            return succeed(None)
        return self._worker.submit(guarded)

    def reconnected(self) -> None:
        if not self.is_online:
            self._say("back", logging.INFO, "The store is back")
        self.is_online, self.is_refused = True, False

    def close(self) -> Deferred[None]:
        self._is_closed = True
        closed = self._worker.submit(self.store.close)
        self._worker.stop()
        return closed

    def _failed(self, error: Exception) -> None:
        self.is_refused = isinstance(error, StoreRefused | ConfigError)
        if self.is_refused:
            text = f"PROXYCOOL_STORE cannot be used: {error}. Going on with local state"
            self._say(text, logging.WARNING, text)
        elif self.is_online:
            text = f"The store is unavailable ({error}); going on with local state"
            self._say("away", logging.WARNING, text)
        self.is_online = False

    def _say(self, topic: str, level: int, text: str) -> None:
        logger.log(logging.DEBUG if topic in self._said else level, "%s", text)
        self._said.add(topic)
