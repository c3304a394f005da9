"""Writes to a store's shelves in the background, and keeps what it could not write yet."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from typing import TypeVar

from scrapy.utils.defer import maybe_deferred_to_future

from ..stores.base import BATCH, Store
from .store_link import StoreLink

logger = logging.getLogger(__name__)

_T = TypeVar("_T")
_Changes = defaultdict[str, dict[str, str | None]]


class Shelves(StoreLink):
    """It has a connection of its own, so no request waits behind its writes or its refusals."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.trouble = ""  # why the latest call failed
        self._pending: _Changes = defaultdict(dict)
        self._is_writing = False

    def put(self, shelf: str, key: str, text: str | None) -> None:
        self._pending[shelf][key] = text

    def is_pending(self, shelf: str, key: str) -> bool:
        return key in self._pending.get(shelf, ())

    async def ask(self, job: Callable[[], _T], *, even_offline: bool = False) -> _T | None:
        """None if the store cannot be reached."""
        return await maybe_deferred_to_future(self.call(job, even_offline=even_offline))

    def flush(self) -> None:
        """One write is under way at a time, and the next takes all that has gathered since."""
        if self._pending and not self._is_writing and self.is_online:
            self._write()

    async def drain(self) -> bool:
        """Whether everything could be written, with one more try if the store has been away."""
        self.reconnected()
        self.flush()
        while self._is_writing:
            await self.ask(lambda: None, even_offline=True)  # jobs report in order
        return not self._pending

    async def stop(self) -> None:
        await maybe_deferred_to_future(self.close())

    def _write(self) -> None:
        changes, self._pending = self._pending, defaultdict(dict)

        def write() -> bool:
            for shelf, texts in changes.items():
                items = iter(texts.items())
                while batch := dict(islice(items, BATCH)):  # so that others get their turn
                    self.store.shelve(shelf, batch)
            return True

        def written(is_done: bool | None) -> None:
            self._is_writing = False
            if is_done:
                self.flush()
            else:
                for shelf, texts in changes.items():
                    self._pending[shelf] = texts | self._pending[shelf]

        self._is_writing = True
        self.call(write).addCallback(written)

    def _failed(self, error: Exception) -> None:
        self.trouble = str(error)
        logger.debug("The store's shelves cannot be used just now: %s", error)
        super()._failed(error)

    def _say(self, topic: str, level: int, text: str) -> None:
        """The pool's own link tells of outages, and the closing warning of what they cost."""
