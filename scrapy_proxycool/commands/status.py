"""`scrapy proxycool status`: the proxies, the sites and the cost, as the store has them."""

from __future__ import annotations

import argparse
from typing import Any

from scrapy.commands import ScrapyCommand

from ..core.states import Cause, Key, State, scope_of
from ..crawl.ledger import money
from ..stores.base import SERVED, Record
from .common import config_of, existing_store, print_json, print_table
from .stored import stored_cost, stored_records, stored_sites

_COUNTERS = (SERVED, *(cause.value for cause in Cause))
_WORST_FIRST = [State.DISABLED, State.COOLING, State.PROBE_ALLOWED, State.ELIGIBLE]
_SITE_COLUMNS = (
    *("site", "state", "pace", "tier", "waiting", "waiting_for"),
    *("routes_cooling", "next_try", "cause", "evidence"),
)
_UNNAMED = {"total": "everything", "tier": "no tier", "site": "other sites"}
_ROWS = 20  # of sites and of cost, without --sites


def status(command: ScrapyCommand, opts: argparse.Namespace) -> int:
    with existing_store(config_of(command, opts.spider)) as store:
        records, counts = stored_records(store), store.counts()
        sites, cost = stored_sites(store, records, counts), stored_cost(counts)
    if opts.json and opts.sites:
        print_json({"sites": sites, "cost": cost})
    elif opts.json:
        print_json(_breakers(records, counts))
    else:
        if not opts.sites:
            _print_breakers(_breakers(records, counts))
        _print_sites(sites, limit := None if opts.sites else _ROWS)
        _print_cost(cost, limit)
    return 0


def _breakers(
    records: dict[Key, Record], counts: dict[Key, dict[str, int]]
) -> list[dict[str, Any]]:
    # Routes and sites are listed only while something is wrong with them.
    keys = {key for key in (*records, *counts) if key[1] is None}
    keys |= {key for key, record in records.items() if record.state is not State.ELIGIBLE}
    rows = [_status(key, records.get(key), counts.get(key, {})) for key in keys]
    rows.sort(
        key=lambda row: (_WORST_FIRST.index(row["state"]), row["label"] or "", row["site"] or "")
    )
    return rows


def _print_breakers(rows: list[dict[str, Any]]) -> None:
    columns = ("label", "site", "state", "cause", "phase", "seconds_left")
    print_table(
        (*columns, *_COUNTERS),
        ([*(row[name] for name in columns), *map(row["counts"].get, _COUNTERS)] for row in rows),
    )


def _print_sites(sites: list[dict[str, Any]], limit: int | None) -> None:
    if sites:
        print_table(
            _SITE_COLUMNS,
            (
                map({**row, "pace": row["pace"] and f"{row['pace']:.3g}"}.get, _SITE_COLUMNS)
                for row in sites[:limit]
            ),
        )
        _print_remainder(sites, limit)


def _print_cost(cost: list[dict[str, Any]], limit: int | None) -> None:
    if cost:
        print_table(
            ("spent on", "cost", "MB", "good pages", "cost of 1,000", "wasted"),
            (
                (
                    f"{row['scope']} {row['name']}" if row["name"] else _UNNAMED[row["scope"]],
                    money(row["cost"]),
                    f"{row['bytes'] / 1e6:,.2f}",
                    row["good_pages"],
                    row["cost_per_thousand"] and money(row["cost_per_thousand"]),
                    f"{row['wasted_share']:.0%}",
                )
                for row in cost[:limit]
            ),
        )
        _print_remainder(cost, limit)


def _print_remainder(rows: list[dict[str, Any]], limit: int | None) -> None:
    if limit and len(rows) > limit:
        print(f"--sites shows {len(rows) - limit} more")


def _status(key: Key, record: Record | None, counts: dict[str, int]) -> dict[str, Any]:
    state = record.state if record else State.ELIGIBLE
    last = record.last if record and state is not State.ELIGIBLE else None
    return {
        "scope": scope_of(*key),
        "label": key[0],
        "site": key[1],
        "state": state,
        "cause": last and last.cause,
        "phase": last.phase if last and last.cause else None,
        "evidence": last and last.evidence,
        "seconds_left": round(record.left, 1) if record and state is State.COOLING else None,
        "counts": counts,
    }
