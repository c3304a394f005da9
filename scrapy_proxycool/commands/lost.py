"""`scrapy proxycool lost`: the pages that were given up or left unfinished, and what to do now."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from typing import Any

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError

from ..core.outcome import printable
from ..crawl.summary import counted
from ..stores.base import BATCH, Store
from ..stores.lost import RUNS, LostPage, lost_pages, lost_shelf, read_runs, requeued_shelf
from .common import config_of, existing_record, print_table
from .losses import Listed, grouped, listed, spiders_of, troubled_runs

ROWS = 50
_COLUMNS = ("site", "cause", "spider", "pages", "requeued", "example", "why")


def lost(command: ScrapyCommand, opts: argparse.Namespace) -> int:
    if opts.unsafe and not opts.requeue:
        raise UsageError("--unsafe goes with --requeue", print_help=False)
    if opts.forget and opts.requeue:
        raise UsageError("choose --requeue or --forget", print_help=False)
    with existing_record(config_of(command, opts.spider)) as store:
        spiders = [opts.spider] if opts.spider else spiders_of(store)
        if opts.requeue or opts.forget:
            (_forget if opts.forget else _requeue)(store, spiders, opts)
            return 0
        runs = troubled_runs(store, spiders)
        pages = (each for each in listed(store, spiders) if opts.site in (None, each.page.site))
        count = _print_json(pages, runs) if opts.json else _print_summary(pages, runs)
    return int(bool(count or runs))


def _print_json(pages: Iterable[Listed], runs: list[dict[str, Any]]) -> int:
    """A page to a line, as they are read, since there may be millions."""
    count = 0
    print(f'{{"runs": {json.dumps(runs)}, "pages": [', end="")
    for count, each in enumerate(pages, 1):
        sys.stdout.write((",\n" if count > 1 else "\n") + json.dumps(_shown(each)))
    print("\n]}")
    return count


def _shown(each: Listed) -> dict[str, Any]:
    """Not the request itself, whose headers, body and meta may hold the spider's secrets."""
    fields = {"spider": each.spider, **each.page._asdict(), "requeued": each.is_requeued}
    del fields["request"], fields["is_plain"]
    time = datetime.fromtimestamp(each.page.time, timezone.utc)
    return fields | {"time": time.isoformat(timespec="seconds")}


def _print_summary(pages: Iterable[Listed], runs: list[dict[str, Any]]) -> int:
    groups = grouped(pages)
    total, unsafe, unserialised, requeued = (
        sum(group[name] for group in groups)
        for name in ("pages", "may_be_delivered", "unserialised", "requeued")
    )
    if groups:
        print_table(_COLUMNS, ([group[name] for name in _COLUMNS] for group in groups[:ROWS]))
    if len(groups) > ROWS:
        print(f"And {counted(len(groups) - ROWS, 'more row')}; --json gives every page.")
    print(f"{counted(total, 'lost page')}." if total else "No lost pages.")
    if total > requeued + unserialised:
        print("With --requeue, the next run fetches them.")
    for line in _exceptions(unsafe, unserialised):
        print(line)
    for run in runs:
        print(printable(f"The last run of {run['spider']} {run['trouble']}.", 1000))
    return int(total)


def _exceptions(unsafe: int, unserialised: int) -> Iterator[str]:
    if unsafe:
        yield f"{unsafe:,} may have been delivered; only --requeue --unsafe sends those again."
    if unserialised:
        yield f"{unserialised:,} could not be serialised, so cannot be requeued; --json says why."


def _requeue(store: Store, spiders: list[str], opts: argparse.Namespace) -> None:
    counts = dict.fromkeys(("requeued", "may_be_delivered", "unserialised"), 0)
    for spider in spiders:
        keys = []
        for key, page in _chosen(store, spider, opts.site):
            counts[fate := _fate(page, is_unsafe_allowed=opts.unsafe)] += 1
            if fate == "requeued":
                keys.append(key)
        for batch in _batches(keys):
            store.shelve(requeued_shelf(spider), dict.fromkeys(batch, ""))
    if opts.json:
        print(json.dumps(counts))
        return
    print(f"Requeued {counted(counts['requeued'], 'page')} for the next run.")
    for line in _exceptions(counts["may_be_delivered"], counts["unserialised"]):
        print(line)


def _fate(page: LostPage, *, is_unsafe_allowed: bool) -> str:
    if page.request is None:
        return "unserialised"
    return "may_be_delivered" if page.may_be_delivered and not is_unsafe_allowed else "requeued"


def _forget(store: Store, spiders: list[str], opts: argparse.Namespace) -> None:
    count = 0
    for spider in spiders:
        for batch in _batches(key for key, _ in _chosen(store, spider, opts.site)):
            store.shelve(requeued_shelf(spider), dict.fromkeys(batch))
            store.shelve(lost_shelf(spider), dict.fromkeys(batch))
            count += len(batch)
    if not opts.site:  # or a spider that is never run again would fail for good
        runs = read_runs(store)
        store.shelve(RUNS, {key: None for key, run in runs.items() if run.spider in spiders})
    print(json.dumps({"forgotten": count}) if opts.json else f"Forgot {counted(count, 'page')}.")


def _chosen(store: Store, spider: str, site: str | None) -> Iterator[tuple[str, LostPage]]:
    for batch in lost_pages(store, spider):
        yield from ((key, page) for key, page in batch.items() if site in (None, page.site))


def _batches(keys: Iterable[str]) -> Iterator[list[str]]:
    ordered = sorted(keys)  # SQLite then writes each page of its index once
    return (ordered[first : first + BATCH] for first in range(0, len(ordered), BATCH))
