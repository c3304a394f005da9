"""A shelf with one note for each site, bounded in number and in age."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from typing import Any

from ..stores.base import KEEP_FOR, Store
from .shelves import Shelves

MAX_SITES = 1000


def read_notes(
    store: Store, shelf: str, most: int | None = None
) -> tuple[dict[str, Any], set[str]]:
    """The notes that still count, oldest first, and the sites of the others."""
    texts, oldest, dated = store.read_shelf(shelf), store.now() - KEEP_FOR, []
    for site, text in texts.items():
        with suppress(ValueError, TypeError):  # a damaged note is only forgotten
            written, note = json.loads(text)
            if written > oldest:
                dated.append((written, site, note))
    notes = {site: note for _, site, note in sorted(dated)[-(most or MAX_SITES) :]}
    return notes, texts.keys() - notes.keys()


class SiteNotes:
    def __init__(self, shelves: Shelves, shelf: str) -> None:
        self._shelves, self._shelf = shelves, shelf
        self.notes: dict[str, Any] = {}

    async def load(self) -> None:
        found = await self._shelves.ask(lambda: read_notes(self._shelves.store, self._shelf))
        self.notes, outdated = found or ({}, set())
        for site in outdated:
            self._shelves.put(self._shelf, site, None)

    def write(self, site: str, note: Any) -> None:
        self.notes.pop(site, None)
        self.notes[site] = note
        self._shelves.put(self._shelf, site, json.dumps([round(time.time()), note]))
        if len(self.notes) > MAX_SITES:
            del self.notes[oldest := next(iter(self.notes))]
            self._shelves.put(self._shelf, oldest, None)
