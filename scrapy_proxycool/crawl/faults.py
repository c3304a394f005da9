"""Which of the pool's verdicts should still count against a proxy once the crawl is over.

To steer work, the pool blames an endpoint at once, in the first moments of an outage too. Advice
has the benefit of hindsight. A verdict stands as a fault only when the same site serves a request
that was sent later, and neither that site nor the whole pool was out in between.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from ..core.events import Blamed
from ..core.outcome import Outcome, Sign
from ..core.pool import Lease
from ..core.states import Key
from .counters import PendingCounts

# Counters in a store.
FAULTS = "faults"  # of an endpoint or a route
UNANSWERED = "faults_since_served"  # of an endpoint, those of its routes included

WITNESSES = 3  # working endpoints that fail with no success between, which is an outage
REMEMBERED = 64
MAX_SITES = 1000
# Our own speed causes these.
_TOO_FAST = (Sign.THROTTLED, Sign.PROXY_BUSY)


class _Verdict(NamedTuple):
    serial: int
    label: str
    key: Key


class _Outages:
    """The latest outages of a site or of the pool, as ranges of the attempts' serial numbers."""

    __slots__ = ("_failed", "_outages", "_working", "pending", "served")

    def __init__(self) -> None:
        self.served = 0
        self.pending: list[_Verdict] = []
        self._working: dict[str, None] = {}
        self._failed: dict[str, tuple[int, bool]] = {}  # since when, and whether it was working
        self._outages: deque[range] = deque(maxlen=4)

    def __contains__(self, serial: int) -> bool:
        return any(serial in outage for outage in self._outages)

    def fail(self, label: str, serial: int) -> None:
        was_working = label in self._working
        self._working.pop(label, None)
        if serial > self.served and (was_working or len(self._failed) < REMEMBERED):
            self._failed.setdefault(label, (serial, was_working))

    def serve(self, label: str, serial: int) -> None:
        if label not in self._working:
            self._working[label] = None
            if len(self._working) > REMEMBERED:
                del self._working[next(iter(self._working))]
        if serial <= self.served:
            return
        if self._failed:
            before = [each for each, (sent, _) in self._failed.items() if sent < serial]
            witnesses = sum(self._failed.pop(each)[1] for each in before)
            # An endpoint that failed too is no witness against the others.
            if witnesses >= WITNESSES or label in before:
                self._outages.append(range(self.served, serial))
        self.served = serial


class Faults:
    def __init__(self, counts: PendingCounts) -> None:
        self._counts = counts
        self._pool = _Outages()
        self._sites: dict[str, _Outages] = {}
        self._last_served: dict[str, int] = {}
        self._unanswered: set[str] = set()

    def failed(self, lease: Lease, outcome: Outcome) -> None:
        self._site(lease).fail(lease.endpoint.label, lease.serial)
        if outcome.sign is not Sign.REFUSED:
            self._pool.fail(lease.endpoint.label, lease.serial)

    def served(self, lease: Lease) -> None:
        label, serial, site = lease.endpoint.label, lease.serial, self._site(lease)
        self._pool.serve(label, serial)
        site.serve(label, serial)
        if serial > self._last_served.get(label, 0):
            # Its first page of a run answers the faults of earlier runs too.
            if label in self._unanswered or label not in self._last_served:
                self._counts.erase((label, None), UNANSWERED)
                self._unanswered.discard(label)
            self._last_served[label] = serial
        if site.pending:
            self._settle(site)

    def blamed(self, event: Blamed) -> None:
        lease, site = event.lease, self._site(event.lease)
        if event.outcome.sign not in _TOO_FAST:
            verdict = _Verdict(lease.serial, lease.endpoint.label, event.key)
            site.pending = [*site.pending[-REMEMBERED:], verdict]
            self._settle(site)

    def _settle(self, site: _Outages) -> None:
        due = [each for each in site.pending if each.serial < site.served]
        site.pending = [each for each in site.pending if each.serial >= site.served]
        for serial, label, key in due:
            if serial in site or serial in self._pool:
                continue
            self._counts.add(key, FAULTS)
            if serial >= self._last_served.get(label, 0):
                self._unanswered.add(label)
                self._counts.add((label, None), UNANSWERED)

    def _site(self, lease: Lease) -> _Outages:
        name, sites = lease.page.site, self._sites
        site = sites[name] = sites.pop(name) if name in sites else _Outages()  # the latest is last
        if len(sites) > MAX_SITES:
            del sites[next(iter(sites))]
        return site
