"""The figures that a crawl leaves in a store for `status` and the report, and how to read them.

A store counts in whole numbers, so money is counted in billionths. Each run keeps the figures that
rise and fall under a key of its own, which it replaces whole. They include the time, so that a run
which was killed leaves no queue behind.
"""

from __future__ import annotations

import time
import uuid
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

from ..core.events import Blamed
from ..core.outcome import Outcome, Sign
from ..core.pool import Lease
from ..core.states import Key
from ..stores.base import SERVED, Counts
from .clock import Timer
from .counters import PendingCounts
from .driver import Driver
from .ledger import Account, Ledger
from .summary import worst_first

INTERVAL = 5.0
STALE_AFTER = 60.0
SITES = 50  # the dearest, and those that are held back most
OURS = "*"  # begins a key's site where that is no host
POOL: Key = (None, OURS)
RUNS = "runs"  # its presence tells this release's counters from those of version 0.1.0
FAULTS = "faults"  # of an endpoint or a route
UNANSWERED = "faults_since_served"  # of an endpoint, those of its routes included

_UNITS = {"bytes": 1, "pages": 1, "cost": 10**9, "wasted": 10**9}
_PACE_UNITS = 10**6
_QUEUE = ("waiting", "in_flight", "stalled_for", "is_held_back")
REFUSALS = {sign: sign.name.lower() for sign in (Sign.REFUSED, Sign.THROTTLED, Sign.UNREACHABLE)}


class Tally:
    def __init__(self, counts: PendingCounts, driver: Driver, ledger: Ledger) -> None:
        self._counts, self._driver, self._ledger = counts, driver, ledger
        self._clean: set[str] = set()  # endpoints that have served since their latest fault
        self._run: Key = (None, OURS + uuid.uuid4().hex[:12])
        self._saved: WeakKeyDictionary[Account, dict[str, int]] = WeakKeyDictionary()
        self._has_gauges = False
        self._timer: Timer | None = None
        driver.listen(Blamed, self._blamed)

    def start(self) -> None:
        self._counts.add(POOL, RUNS)
        self._timer = self._driver.clock.callLater(INTERVAL, self._tick)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._save()

    def classified(self, lease: Lease, outcome: Outcome) -> None:
        label = lease.endpoint.label
        if outcome.sign is Sign.SERVED:
            self._counts.add((label, None), SERVED)
        if outcome.cause:
            self._counts.add((label, None), outcome.cause.value)
        if outcome.sign in REFUSALS:
            self._counts.add((label, lease.page.site), REFUSALS[outcome.sign])

    def served(self, lease: Lease) -> None:
        """Its first page of a run answers the faults of earlier runs too."""
        if (label := lease.endpoint.label) not in self._clean:
            self._clean.add(label)
            self._counts.erase((label, None), UNANSWERED)

    def _blamed(self, event: Blamed) -> None:
        label = event.key[0] or ""
        self._counts.add(event.key, FAULTS)
        if not event.has_served_since:
            self._clean.discard(label)
            self._counts.add((label, None), UNANSWERED)

    def retract(self, lease: Lease) -> None:
        """What was counted as served has proved false."""
        self._counts.add((lease.endpoint.label, None), SERVED, -1)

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
        before, self._saved[account] = self._saved.get(account, {}), now
        for name, value in now.items():
            if difference := value - before.get(name, 0):
                self._counts.add(key, name, difference)

    def _save_sites(self) -> None:
        pool, now = self._driver.pool, self._driver.now()
        gauges: dict[str, int] = {}
        for status in worst_first(pool.site_status(now, notable_only=True).values())[:SITES]:
            figures = {name: round(getattr(status, name)) for name in _QUEUE}
            figures["pace"] = round((status.pace or 0) * _PACE_UNITS)
            for name in ("tier", "waiting_for"):
                if text := getattr(status, name):
                    figures[f"{name}={text}"] = 1
            gauges |= {f"{status.site} {name}": value for name, value in figures.items() if value}
        if self._has_gauges:
            self._counts.erase(self._run)
        if gauges:
            gauges["time"] = round(time.time())
        for name, value in gauges.items():
            self._counts.add(self._run, name, value)
        self._has_gauges = bool(gauges)


def is_ours(key: Key) -> bool:
    return key[0] is None and (key[1] or OURS).startswith(OURS)


def read_account(counts: Mapping[str, int], suffix: str = "") -> Account:
    size, pages, cost, wasted = (counts.get(name + suffix, 0) for name in _UNITS)
    return Account(size, pages, cost / _UNITS["cost"], wasted / _UNITS["wasted"])


def read_tiers(counts: Counts) -> dict[str, Account]:
    pool = counts.get(POOL, {})
    tiers = [name.partition("/")[2] for name in pool if name.startswith("bytes/")]
    return {tier: read_account(pool, f"/{tier}") for tier in sorted(tiers)}


def read_sites(counts: Counts, lifted: Container[Key], now: float) -> dict[str, dict[str, Any]]:
    """By site: the latest pace and tier, and the queues of the crawls that are running.

    `lifted` are the sites whose learned pace has been given up since a run ended with it.
    """
    sites: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    runs = [named for key, named in counts.items() if is_ours(key) and "time" in named]
    for run in sorted(runs, key=lambda run: run["time"]):
        is_running = now - run["time"] < STALE_AFTER
        latest: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for counter, value in run.items():
            site, _, figure = counter.partition(" ")
            name, _, text = figure.partition("=")
            lasts = name == "tier" or (name == "pace" and (None, site) not in lifted)
            if figure and value and (is_running or lasts):
                latest[site][name] = text or value
        for site, figures in latest.items():
            known = sites[site]
            known["pace"] = figures.pop("pace", 0) / _PACE_UNITS or None
            for name in ("waiting", "in_flight"):
                figures[name] = figures.get(name, 0) + known.get(name, 0)
            known.update(figures)
    return sites
