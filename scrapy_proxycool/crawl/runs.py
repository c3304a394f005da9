"""Tells a store that this run is alive, and at last how it ended. A killed run falls silent."""

from __future__ import annotations

import json

from ..stores.lost import RUNS, Run, last_runs, lost_shelf, read_runs
from .shelves import Shelves


class RunNote:
    def __init__(self, shelves: Shelves, spider: str, jobdir: str | None = None) -> None:
        self._shelves, self._spider, self._jobdir = shelves, spider, jobdir
        self._started: float | None = None

    async def write(self, reason: str | None = None) -> bool | None:
        """Whether the spider has pages on the record, or None if the store cannot be reached."""
        has_pages = await self._shelves.ask(lambda: self._write(reason), even_offline=True)
        if has_pages is not None:
            self._shelves.reconnected()
            self._shelves.flush()
        return has_pages

    def _write(self, reason: str | None) -> bool:
        store = self._shelves.store
        now, is_first = store.now(), self._started is None
        self._started = self._started or now
        run = Run(self._spider, self._started, max(now, self._started), reason, self._jobdir)
        store.shelve(RUNS, {self._shelves.id: json.dumps(run)})
        if is_first:
            runs = read_runs(store)
            store.shelve(RUNS, dict.fromkeys(runs.keys() - last_runs(runs).keys()))
            store.shelve(lost_shelf(self._spider), {})  # so that Redis keeps it
        return not store.is_bare(lost_shelf(self._spider))
