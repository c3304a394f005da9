"""`scrapy proxycool report`: which proxies to replace, what was lost or false, and the cost."""

from __future__ import annotations

import argparse
import json
from collections import defaultdict
from importlib import resources
from pathlib import Path
from typing import Any

from scrapy.commands import ScrapyCommand

from ..config import Config
from ..core.states import HISTORY_LENGTH, Key, State
from ..core.values import ConfigError
from ..crawl import false_pages
from ..crawl.origins import Origins, read_origins
from ..crawl.site_notes import read_notes
from ..crawl.tally import FAULTS, REFUSALS
from ..stores.base import Record, Store, StoreError
from .advice import Adviser
from .common import config_of, existing_record, existing_store, print_json
from .losses import grouped, listed, spiders_of, troubled_runs
from .stored import stored_cost, stored_records

_Routes = dict[str, dict[str, Any]]  # an endpoint's by site, or a site's by label


def report(command: ScrapyCommand, opts: argparse.Namespace) -> int:
    config = config_of(command, opts.spider)
    with existing_store(config) as store:
        data = gather(store) | _shelved(store, config, opts.spider)
    origins: Origins = data.pop("origins")
    for each in data["endpoints"]:
        each["origins"] = origins.get(each["name"], [])
    if opts.json:
        print_json(data)
        return 0
    try:
        Path(opts.output).write_text(render(data), encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{opts.output} cannot be written: {error.strerror}") from None
    print(f"Wrote {opts.output}")
    return 0


def _shelved(store: Store, config: Config, spider: str | None) -> dict[str, Any]:
    """The rest of the report is worth having even if these parts cannot be read."""
    data: dict[str, Any] = {"false_pages": [], "lost": [], "runs": [], "unread": None}
    data["origins"] = {}
    try:
        data["origins"], _ = read_origins(store)
        notes, _ = read_notes(store, false_pages.SHELF)
        data["false_pages"] = [
            {"site": site, **sample} for site in sorted(notes) for sample in notes[site]
        ]
        with existing_record(config) as record:
            spiders = [spider] if spider else spiders_of(record)
            data["runs"] = troubled_runs(record, spiders)
            data["lost"] = grouped(listed(record, spiders))
    except (ConfigError, StoreError) as error:
        data["unread"] = str(error)
    return data


def render(data: dict[str, Any]) -> str:
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = template.replace("HISTORY_LENGTH", str(HISTORY_LENGTH))
    # Without "<" nothing can end the script element. The page sets text only through textContent.
    return template.replace(
        '"DATA"', json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    )


def gather(store: Store) -> dict[str, Any]:
    records, counts, now = stored_records(store), store.counts(), store.now()
    entries = {
        key: _entry(key, records.get(key), counts.get(key, {}), now)
        for key in dict.fromkeys([*records, *counts])
    }
    by_label, by_site = defaultdict[str, _Routes](dict), defaultdict[str, _Routes](dict)
    for (label, site), entry in entries.items():
        if label and site:
            by_label[label][site] = by_site[site][label] = entry
    adviser = Adviser(counts)
    endpoints = [
        _endpoint(entry, by_label[entry["name"]], adviser)
        for (_, site), entry in entries.items()
        if site is None
    ]
    sites = [
        _site(_entry((None, site), records.get((None, site)), {}, now), by_site[site])
        for site in {*by_site, *(site for _, site in records if site)}
    ]
    order = ("replace", "watch", "keep")
    endpoints.sort(
        key=lambda each: (order.index(each["advice"]), -each["failure_share"], each["name"])
    )
    sites.sort(key=lambda each: (-each["refusals"], each["name"]))
    return {"now": now, "endpoints": endpoints, "sites": sites, "cost": stored_cost(counts)}


def _endpoint(entry: dict[str, Any], routes: _Routes, adviser: Adviser) -> dict[str, Any]:
    faults = sum(each["counts"].get(FAULTS, 0) for each in (entry, *routes.values()))
    refusing = [
        site
        for site, route in routes.items()
        if route["state"] is not State.ELIGIBLE and route["counts"].get(FAULTS)
    ]
    advice = adviser.advise(entry["state"], {**entry["counts"], FAULTS: faults}, refusing)
    reason = entry["reason"] or (routes[refusing[0]]["reason"] if refusing else "")
    return {**entry, **advice._asdict(), "faults": faults, "reason": reason}


def _site(entry: dict[str, Any], routes: _Routes) -> dict[str, Any]:
    shown = [
        {**route, "refusals": sum(route["counts"].get(name, 0) for name in REFUSALS.values())}
        for route in routes.values()
    ]
    shown.sort(key=lambda route: -route["refusals"])
    return {**entry, "refusals": sum(route["refusals"] for route in shown), "routes": shown}


def _entry(key: Key, record: Record | None, counts: dict[str, int], now: float) -> dict[str, Any]:
    timeline, reason = [], ""
    history = record.history if record else ()
    for number, (at, transition) in enumerate(history, 1):
        timeline.append([round(at, 1), transition.new])
        following = history[number][0] if number < len(history) else now
        if transition.new is State.COOLING and at + transition.pause < following:
            timeline.append([round(at + transition.pause, 1), State.PROBE_ALLOWED])
        if transition.new in (State.COOLING, State.DISABLED):
            cause = f"{transition.cause}/{transition.phase}: " if transition.cause else ""
            reason = cause + transition.evidence
    return {
        "name": key[0] or key[1],
        "state": record.state if record else State.ELIGIBLE,
        "reason": reason,
        "counts": counts,
        "timeline": timeline,
    }
