"""`scrapy proxycool lost`: the pages that were given up or left unfinished, and what to do now."""

from __future__ import annotations

import argparse
import json
import sys
from collections import Counter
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
            return _change(store, spiders, opts)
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


def _change(store: Store, spiders: list[str], opts: argparse.Namespace) -> int:
    counts: Counter[str] = Counter()
    for spider in spiders:
        chosen = []
        for batch in lost_pages(store, spider):
            for key, page in batch.items():
                if opts.site in (None, page.site):
                    counts[fate := _fate(page, opts)] += 1
                    if fate in ("requeued", "forgotten"):
                        chosen.append(key)
        chosen.sort()  # SQLite then writes each page of its index once
        for first in range(0, len(chosen), BATCH):
            keys = chosen[first : first + BATCH]
            store.shelve(requeued_shelf(spider), dict.fromkeys(keys, None if opts.forget else ""))
            if opts.forget:
                store.shelve(lost_shelf(spider), dict.fromkeys(keys))
    if opts.forget and not opts.site:  # or a spider that is never run again would fail for good
        runs = read_runs(store)
        store.shelve(RUNS, {key: None for key, run in runs.items() if run.spider in spiders})
    names = ("forgotten",) if opts.forget else ("requeued", "may_be_delivered", "unserialised")
    if opts.json:
        print(json.dumps({name: counts[name] for name in names}))
    elif opts.forget:
        print(f"Forgot {counted(counts['forgotten'], 'page')}.")
    else:
        print(f"Requeued {counted(counts['requeued'], 'page')} for the next run.")
        for line in _exceptions(counts["may_be_delivered"], counts["unserialised"]):
            print(line)
    return 0


def _fate(page: LostPage, opts: argparse.Namespace) -> str:
    if opts.forget:
        return "forgotten"
    if page.request is None:
        return "unserialised"
    return "may_be_delivered" if page.may_be_delivered and not opts.unsafe else "requeued"
