"""Keeps what each site's true pages look like, so that a run can doubt its very first page."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..core.pool import Pool, Shape
from .shelves import Shelves
from .site_notes import MAX_SITES, SiteNotes

SHELF = "shapes"
MAX_SHAPES = 16  # for each site, the latest


class SavedShapes:
    def __init__(self, shelves: Shelves, pool: Pool) -> None:
        self._sites, self._pool = SiteNotes(shelves, SHELF), pool
        self._saved: dict[str, int] = {}

    async def restore(self) -> None:
        await self._sites.load()
        for site, note in self._sites.notes.items():
            with suppress(ValueError, TypeError):  # a damaged note is only forgotten
                # With a credit of 1, one report from the spider ends the trust.
                shapes = [
                    Shape(int(markup, 16), int(size), frozenset(flaws), credit=1)
                    for markup, size, flaws in note
                ]
                self._pool.restore_shapes(site, shapes)
                self._saved[site] = _state(shapes)

    def save(self) -> None:
        """Only what has changed, so that a site which is no longer crawled grows old."""
        before, self._saved = self._saved, {}
        for site, shapes in list(self._pool.shapes().items())[-MAX_SITES:]:
            self._saved[site] = _state(shapes)
            if self._saved[site] != before.get(site):
                self._sites.write(site, [_plain(each) for each in shapes[:MAX_SHAPES]])


def _state(shapes: list[Shape]) -> int:
    return hash(frozenset((each.markup, each.size, each.credit) for each in shapes))


def _plain(shape: Shape) -> list[Any]:
    return [f"{shape.markup:x}", shape.size, sorted(shape.flaws)]
