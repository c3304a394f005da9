"""The record of lost pages as it lies on a store's shelves, and how each run ended."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .base import Store, StoreError

RUNS = "runs"  # it also tells which spiders have a record
BEAT = 1.0  # seconds between a run's signs of life
SILENCE = 4 * BEAT  # after which it is taken for dead
FINISHED = "finished"


def lost_shelf(spider: str) -> str:
    return f"lost:{spider}"


def requeued_shelf(spider: str) -> str:
    """It holds only keys. A page stays on the other shelf until it has been served."""
    return f"requeued:{spider}"


class LostPage(NamedTuple):
    site: str
    cause: str
    why: str
    url: str  # without a login
    method: str
    callback: str
    attempts: list[str]
    time: float
    may_be_delivered: bool  # and is not safe to repeat
    is_plain: bool  # the spider expects the same answer each time
    obstacle: str | None  # why there is no request
    request: str | None  # JSON, which only a crawl reads

    def text(self) -> str:
        """The request has a line of its own, so that a listing need not parse it."""
        return f"{json.dumps(self[:-1])}\n{self.request or ''}"


class Run(NamedTuple):
    spider: str
    started: float  # Unix times, by the store's clock
    seen: float
    reason: str | None  # None until it closes
    jobdir: str | None = None  # where its record is, if not in this store


def read_page(text: str) -> LostPage:
    head, _, request = text.partition("\n")
    try:
        return LostPage._make([*json.loads(head), request or None])
    except (ValueError, TypeError):  # it still counts, and keeps no other from being read
        why = "its entry cannot be read"
        return LostPage("", "damaged", why, "", "GET", "", [], 0, False, False, why, None)


def lost_pages(store: Store, spider: str) -> Iterator[dict[str, LostPage]]:
    for batch in store.browse(lost_shelf(spider)):
        yield {key: read_page(text) for key, text in batch.items()}


def read_runs(store: Store) -> dict[str, Run]:
    try:
        return {key: Run(*json.loads(text)) for key, text in store.read_shelf(RUNS).items()}
    except (ValueError, TypeError):
        raise StoreError("the record of a run is damaged") from None


def last_runs(runs: Mapping[str, Run]) -> dict[str, Run]:
    """Each spider's latest, and any that ran beside it, as the workers of a fleet do."""
    latest = {run.spider: run.started for run in sorted(runs.values(), key=lambda r: r.started)}
    return {key: run for key, run in runs.items() if run.seen >= latest[run.spider]}
