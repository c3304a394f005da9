"""What the record of lost pages adds up to, for `lost` and the report."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from ..stores.base import Store
from ..stores.lost import (
    BEAT,
    FINISHED,
    SILENCE,
    LostPage,
    Run,
    last_runs,
    lost_pages,
    read_runs,
    requeued_shelf,
)


class Listed(NamedTuple):
    spider: str
    page: LostPage
    is_requeued: bool


def spiders_of(store: Store) -> list[str]:
    return sorted({run.spider for run in read_runs(store).values()})


def listed(store: Store, spiders: Iterable[str]) -> Iterator[Listed]:
    for spider in spiders:
        has_marks = not store.is_bare(marks := requeued_shelf(spider))
        for batch in lost_pages(store, spider):
            marked = store.look_up(marks, list(batch)) if has_marks else {}
            yield from (Listed(spider, page, key in marked) for key, page in batch.items())


def grouped(pages: Iterable[Listed]) -> list[dict[str, Any]]:
    """By spider, site and cause, the largest first."""
    groups: dict[tuple[str, str, str], dict[str, Any]] = {}
    for spider, page, is_requeued in pages:
        if (group := groups.get(key := (spider, page.site, page.cause))) is None:
            group = groups[key] = {
                **dict(zip(("spider", "site", "cause"), key, strict=True)),
                **dict.fromkeys(("pages", "requeued", "may_be_delivered", "unserialised"), 0),
                "example": page.url,
                "why": page.why,
            }
        group["pages"] += 1
        group["requeued"] += is_requeued
        group["may_be_delivered"] += page.may_be_delivered
        group["unserialised"] += page.request is None
    return [groups[key] for key in sorted(groups, key=lambda key: (-groups[key]["pages"], key))]


def troubled_runs(store: Store, spiders: Collection[str]) -> list[dict[str, Any]]:
    """The last runs that did not finish. One that is still going is no trouble."""
    first = runs = {k: r for k, r in last_runs(read_runs(store)).items() if r.spider in spiders}
    # A run that was killed a moment ago looks alive, until it fails to give its next sign.
    deadline = time.monotonic() + SILENCE
    while time.monotonic() < deadline and any(
        run.reason is None and run == first[key] and store.now() - run.seen < SILENCE
        for key, run in runs.items()
    ):
        time.sleep(BEAT / 5)
        runs = {key: run for key, run in read_runs(store).items() if key in first}
    return [
        {"spider": run.spider, "reason": run.reason, "trouble": trouble}
        for key, run in runs.items()
        if (trouble := _trouble(run, is_silent=run == first[key]))
    ]


def _trouble(run: Run, *, is_silent: bool) -> str | None:
    if run.jobdir:
        return f"kept its record elsewhere: add -s JOBDIR={run.jobdir}"
    if run.reason is None:
        return "was killed, hangs, or lost its store" if is_silent else None
    return None if run.reason == FINISHED else f"closed early ({run.reason})"
