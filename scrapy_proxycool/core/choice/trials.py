"""How much of the crawl may be spent on endpoints and routes that are not known to work."""

from __future__ import annotations

from ..page import Lease
from ..records import Standing

SLOT_SHARE = 1 / 4
MAX_SLOTS = 1024  # stands in for a concurrency without limit
WASTE_SHARE = 0.1
# With fewer, a few failures leave each with over a tenth of the load, so more are worth seeking.
ENOUGH_WORKING = 16
SEEKING_SHARE = 0.3
MAX_BALANCE = 30.0  # saved up or owed, counted in the time that one page takes
MAX_COST = 10.0
UNPROMISING_MARKUP = 4


class TrialBudget:
    """Limits the number of trials, and the time that failed ones waste.

    Neither limit applies while no working endpoint is free to take the page instead.
    """

    def __init__(self, capacity: int) -> None:
        self.in_progress = 0
        self._floor = self._width = max(1, int(min(capacity, MAX_SLOTS) * SLOT_SHARE))
        self._capacity = capacity
        self._balance = MAX_BALANCE

    @property
    def is_crowded(self) -> bool:
        return self.in_progress > self._width

    @property
    def allows(self) -> Standing:
        """The worst standing that may be tried now."""
        if self.in_progress >= self._width:
            return Standing.WORKING
        return Standing.UNPROMISING if self._balance > 0 else Standing.RETURNING

    def succeeded(self, lease: Lease) -> None:
        if lease.trial:
            self._width = min(self._width + 1, self._capacity)
        if self._balance < MAX_BALANCE:
            seeking = len(lease.rings.working) < ENOUGH_WORKING and lease.rings.has_unused
            self._balance += SEEKING_SHARE if seeking else WASTE_SHARE

    def failed(self, lease: Lease) -> None:
        if not (lease.trial and lease.site.servers):
            return
        median = lease.site.latencies[lease.page.renders].median
        cost = min(max(lease.elapsed / median, 1.0), MAX_COST) if median else 1.0
        if lease.probed and not lease.proxy.proven:
            cost *= UNPROMISING_MARKUP
        self._balance = max(self._balance - cost, -MAX_BALANCE)
        self._width = max(self._width // 2, self._floor)
