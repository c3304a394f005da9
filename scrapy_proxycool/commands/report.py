"""`scrapy proxycool report`: which proxies to replace, what was lost or false, and the cost."""

from __future__ import annotations

import argparse
import json
from collections import Counter, defaultdict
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
    endpoints, routes = [], defaultdict[str, list[dict[str, Any]]](list)
    refusing, route_faults = defaultdict[str, list[str]](list), Counter[str]()
    for key in dict.fromkeys([*records, *counts]):
        label, site = key
        entry = _entry(key, records.get(key), counts.get(key, {}), now)
        if site is None:
            endpoints.append(entry)
        elif label is not None:
            refusals = sum(entry["counts"].get(name, 0) for name in REFUSALS.values())
            routes[site].append({**entry, "refusals": refusals})
            route_faults[label] += entry["counts"].get(FAULTS, 0)
            if entry["state"] is not State.ELIGIBLE and entry["counts"].get(FAULTS):
                refusing[label].append(site)
        elif key in records:
            routes.setdefault(site, [])
    adviser = Adviser(counts)
    for each in endpoints:
        own = refusing[each["name"]]
        faults = each["counts"].get(FAULTS, 0) + route_faults[each["name"]]
        advice = adviser.advise(each["state"], {**each["counts"], FAULTS: faults}, own)
        each.update(advice._asdict(), faults=faults)
        if own and not each["reason"]:
            key = (each["name"], own[0])
            each["reason"] = _entry(key, records[key], {}, now)["reason"]
    sites = [
        {
            **_entry((None, site), records.get((None, site)), {}, now),
            "refusals": sum(route["refusals"] for route in own),
            "routes": sorted(own, key=lambda route: -route["refusals"]),
        }
        for site, own in routes.items()
    ]
    order = ("replace", "watch", "keep")
    endpoints.sort(
        key=lambda each: (order.index(each["advice"]), -each["failure_share"], each["name"])
    )
    sites.sort(key=lambda each: (-each["refusals"], each["name"]))
    return {"now": now, "endpoints": endpoints, "sites": sites, "cost": stored_cost(counts)}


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
