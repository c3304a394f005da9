"""What a store says of each site, and of the money spent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ..core.states import Key, State
from ..crawl import tally
from ..crawl.ledger import Account, total_of
from ..stores.base import Counts, Record, Store


def stored_records(store: Store) -> dict[Key, Record]:
    return {record.key: record for record in store.read()}


def stored_sites(
    store: Store, records: Mapping[Key, Record], counts: Counts
) -> list[dict[str, Any]]:
    """The fields of `site_status`, worst first. A queue is known only while its crawl runs."""
    lifted = {pace.key for pace in store.paces()[0] if pace.rate is None}
    queues = tally.read_sites(counts, lifted, store.now())
    by_site: defaultdict[str, list[Record]] = defaultdict(list, {site: [] for site in queues})
    for (_, site), record in records.items():
        if site:
            by_site[site].append(record)
    rows = [_site(site, own, queues.get(site, {})) for site, own in by_site.items()]
    rows.sort(
        key=lambda row: (
            -row["waiting"],
            not row["is_held_back"],
            -row["routes_cooling"],
            row["site"],
        )
    )
    return rows


def _site(site: str, records: list[Record], queue: Mapping[str, Any]) -> dict[str, Any]:
    own = next((each for each in records if each.key[0] is None), None)
    state = own.state if own else State.ELIGIBLE
    pauses = [each.left for each in records if each is not own and each.state is State.COOLING]
    failures = (
        entry for each in records for entry in each.history if entry[1].new is State.COOLING
    )
    _, last = max(failures, key=lambda entry: entry[0], default=(0, None))
    next_try = None
    if own and state is State.COOLING:
        next_try = own.left
    elif queue.get("stalled_for"):
        next_try = min(pauses, default=None)
    return {
        "site": site,
        "state": state,
        "pace": queue.get("pace"),
        "tier": queue.get("tier"),
        "waiting": queue.get("waiting", 0),
        "waiting_for": queue.get("waiting_for"),
        "is_held_back": state is State.COOLING or "is_held_back" in queue,
        "in_flight": queue.get("in_flight", 0),
        "routes_cooling": len(pauses),
        "stalled_for": queue.get("stalled_for", 0),
        "next_try": next_try and round(next_try, 1),
        "cause": last and last.cause,
        "evidence": last.evidence if last else "",
    }


def stored_cost(counts: Counts) -> list[dict[str, Any]]:
    """The total, then each tier, then the sites, dearest first. Empty if nothing had a price."""
    tiers = tally.read_tiers(counts)
    total = total_of(tiers.values())
    if not total.cost:
        return []
    sites = {
        site: tally.read_account(named)
        for (label, site), named in counts.items()
        if site and not label and "cost" in named
    }
    named = total_of(sites.values())
    rows = [_cost("total", None, total)]
    rows += [_cost("tier", tier or None, each) for tier, each in tiers.items() if any(tiers)]
    rows += [
        _cost("site", site, each)
        for site, each in sorted(sites.items(), key=lambda item: -item[1].cost)
    ]
    if total.bytes > named.bytes:
        rest = (getattr(total, name) - value for name, value in asdict(named).items())
        rows.append(_cost("site", None, Account(*(max(0, each) for each in rest))))
    return rows


def _cost(scope: str, name: str | None, account: Account) -> dict[str, Any]:
    return {
        "scope": scope,
        "name": name,
        "cost": account.cost,
        "bytes": account.bytes,
        "good_pages": account.pages,
        "cost_per_thousand": account.cost_per_thousand,
        "wasted_share": account.wasted_share,
    }
