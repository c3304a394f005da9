"""The figures that a crawl leaves in a store for `status` and the report, and how to read them.

A store only adds to whole numbers. Money is therefore counted in billionths, and a figure that
rises and falls is moved by its difference. Each run keeps those under a key of its own, with the
time, so that one which was killed leaves no queue behind.
"""

from __future__ import annotations

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

from ..core.events import Blamed
from ..core.outcome import Outcome, Sign
from ..core.pool import Lease
from ..core.states import Key
from ..stores.base import SERVED, Counts
from .clock import Timer
from .driver import Driver
from .faults import Faults
from .ledger import Account, Ledger
from .summary import worst_first

INTERVAL = 5.0
STALE_AFTER = 60.0
SITES = 50  # the dearest, and those that are held back most
OURS = "*"  # begins a key's site where that is no host
POOL: Key = (None, OURS)
RUNS = "runs"

_UNITS = {"bytes": 1, "pages": 1, "cost": 10**9, "wasted": 10**9}
_PACE_UNITS = 10**6
_QUEUE = ("waiting", "in_flight", "stalled_for", "is_held_back")
_ROUTE_SIGNS = (Sign.REFUSED, Sign.THROTTLED, Sign.UNREACHABLE)


class Tally:
    def __init__(
        self, count: Callable[[Key, str, int], None], driver: Driver, ledger: Ledger
    ) -> None:
        self._count, self._driver, self._ledger = count, driver, ledger
        self.faults = Faults(count)
        self._run: Key = (None, OURS + uuid.uuid4().hex[:12])
        self._saved: WeakKeyDictionary[Account, dict[str, int]] = WeakKeyDictionary()
        self._gauges: dict[str, int] = {}
        self._timer: Timer | None = None
        driver.listen(Blamed, self.faults.blamed)

    def start(self) -> None:
        self._count(POOL, RUNS, 1)
        self._timer = self._driver.clock.callLater(INTERVAL, self._tick)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._save()

    def classified(self, lease: Lease, outcome: Outcome) -> None:
        label = lease.endpoint.label
        if outcome.sign is Sign.SERVED:
            self._count((label, None), SERVED, 1)
        if outcome.cause:
            self._count((label, None), outcome.cause.value, 1)
        if outcome.sign in _ROUTE_SIGNS:
            self._count((label, lease.page.site), outcome.sign.name.lower(), 1)

    def _tick(self) -> None:
        self._timer = self._driver.clock.callLater(INTERVAL, self._tick)
        self._save()

    def _save(self) -> None:
        for tier, account in self._ledger.tiers.items():
            self._save_account(POOL, f"/{tier}", account)
        for site, account in self._ledger.dearest_sites(SITES).items():
            self._save_account((None, site), "", account)
        self._save_sites()

    def _save_account(self, key: Key, suffix: str, account: Account) -> None:
        now = {name + suffix: round(n * _UNITS[name]) for name, n in asdict(account).items()}
        self._move(key, self._saved.get(account, {}), now)
        self._saved[account] = now

    def _save_sites(self) -> None:
        pool, now = self._driver.pool, self._driver.now()
        gauges: dict[str, int] = {}
        for status in worst_first(pool.site_status(now, notable_only=True).values())[:SITES]:
            figures = {name: round(getattr(status, name)) for name in _QUEUE}
            figures["pace"] = round((status.pace or 0) * _PACE_UNITS)
            for name in ("tier", "waiting_for"):
                if text := getattr(status, name):
                    figures[f"{name}={text}"] = 1
            gauges |= {f"{status.site} {name}": value for name, value in figures.items()}
        if gauges or self._gauges:
            gauges["time"] = round(time.time())
            self._move(self._run, self._gauges, gauges)
            self._gauges = gauges

    def _move(self, key: Key, old: Mapping[str, int], new: Mapping[str, int]) -> None:
        for name in old.keys() | new.keys():
            if difference := new.get(name, 0) - old.get(name, 0):
                self._count(key, name, difference)


def is_ours(key: Key) -> bool:
    return key[0] is None and (key[1] or OURS).startswith(OURS)


def read_account(counts: Mapping[str, int], suffix: str = "") -> Account:
    size, pages, cost, wasted = (counts.get(name + suffix, 0) for name in _UNITS)
    return Account(size, pages, cost / _UNITS["cost"], wasted / _UNITS["wasted"])


def read_tiers(counts: Counts) -> dict[str, Account]:
    pool = counts.get(POOL, {})
    tiers = [name.partition("/")[2] for name in pool if name.startswith("bytes/")]
    return {tier: read_account(pool, f"/{tier}") for tier in sorted(tiers)}


def read_sites(counts: Counts, now: float) -> dict[str, dict[str, Any]]:
    """By site: the latest pace and tier, and the queues of the crawls that are running."""
    sites: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    runs = [named for key, named in counts.items() if is_ours(key) and "time" in named]
    for run in sorted(runs, key=lambda run: run["time"]):
        is_running = now - run["time"] < STALE_AFTER
        latest: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for counter, value in run.items():
            site, _, figure = counter.partition(" ")
            name, _, text = figure.partition("=")
            if figure and value and (is_running or name in ("pace", "tier")):
                latest[site][name] = text or value
        for site, figures in latest.items():
            known = sites[site]
            known["pace"] = figures.pop("pace", 0) / _PACE_UNITS or None
            for name in ("waiting", "in_flight"):
                figures[name] = figures.get(name, 0) + known.get(name, 0)
            known.update(figures)
    return sites
