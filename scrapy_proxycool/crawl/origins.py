"""Notes where each proxy that a crawl uses was listed, so that the report needs no list."""

from __future__ import annotations

import json
from collections.abc import Iterable

from ..config import Config
from ..core.endpoint import Endpoint
from ..core.pool import Pool
from ..lists.places import Places
from ..stores.base import Store
from .shelves import Shelves
from .site_notes import read_notes

SHELF = "origins"
MAX_LABELS = 100_000
MAX_PLACES = 5  # for a proxy that is listed again and again

Origins = dict[str, list[dict[str, str]]]  # by label: each source, and the place in it


def read_origins(store: Store) -> tuple[Origins, set[str]]:
    """Also the labels whose notes are outdated."""
    return read_notes(store, SHELF, MAX_LABELS)


class SavedOrigins:
    def __init__(self, shelves: Shelves, config: Config, pool: Pool) -> None:
        self._shelves, self._config, self._pool = shelves, config, pool
        self._noted: set[str | None] = set()
        self._is_tidy = False

    async def save(self) -> None:
        """Those of the proxies that have come into use since the last time."""
        used = {label for label, site in self._pool.known_keys() if site is None}
        if new := used - self._noted:
            listed = self._pool.endpoints
            endpoints = (each for each in listed if each.label in new)
            if (changes := await self._shelves.ask(lambda: self._changes(endpoints))) is None:
                return
            for label, text in changes.items():
                self._shelves.put(SHELF, label, text)
            self._shelves.flush()
        self._noted = used

    def _changes(self, endpoints: Iterable[Endpoint]) -> dict[str, str | None]:
        """In the store's thread, since it goes through every list."""
        store = self._shelves.store
        now = round(store.now())
        changes: dict[str, str | None] = (
            {} if self._is_tidy else dict.fromkeys(read_origins(store)[1])
        )
        self._is_tidy = True
        found = find_origins(self._config, endpoints)
        return changes | {label: json.dumps([now, each]) for label, each in found.items()}


def find_origins(config: Config, endpoints: Iterable[Endpoint]) -> Origins:
    labels = {each: each.label for each in endpoints}  # the pool's, which a list's may not be
    lists = {"PROXYCOOL_PROXIES": Places(config.proxies, range(1, len(config.proxies) + 1))}
    names = [str(source) for source in config.sources]
    for number, (name, source) in enumerate(zip(names, config.sources, strict=True), 1):
        # A URL is known only by its host, which two lists may share.
        lists[f"{name} (source {number})" if names.count(name) > 1 else name] = source.places
    origins: Origins = {}
    for name, places in lists.items():
        for endpoint, place in places.find(labels.keys()):
            if len(own := origins.setdefault(labels[endpoint], [])) < MAX_PLACES:
                own.append({"source": name, "place": place})
    return origins
