"""What a crawl has spent, by tier and by site, and how much of that brought nothing."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ..core.pool import Lease

MAX_SITES = 1000  # at twice this many, the cheaper half are forgotten
NO_TIER = ""


@dataclass(eq=False)
class Account:
    bytes: int = 0
    pages: int = 0  # good ones
    cost: float = 0.0
    wasted: float = 0.0

    @property
    def cost_per_thousand(self) -> float | None:
        return 1000 * self.cost / self.pages if self.pages else None

    @property
    def wasted_share(self) -> float:
        return self.wasted / self.cost if self.cost else 0.0


def total_of(accounts: Iterable[Account]) -> Account:
    total = Account()
    for each in accounts:
        total.bytes += each.bytes
        total.pages += each.pages
        total.cost += each.cost
        total.wasted += each.wasted
    return total


class Ledger:
    def __init__(self) -> None:
        self.tiers: defaultdict[str, Account] = defaultdict(Account)
        self._sites: defaultdict[str, Account] = defaultdict(Account)

    @property
    def total(self) -> Account:
        return total_of(self.tiers.values())

    def dearest_sites(self, count: int) -> dict[str, Account]:
        paid = (item for item in self._sites.items() if item[1].cost)
        return dict(heapq.nlargest(count, paid, key=lambda item: item[1].cost))

    def enter(
        self, lease: Lease, *, size: int = 0, pages: int = 0, cost: float = 0.0, wasted: float = 0.0
    ) -> None:
        """Add an attempt to its tier's and its site's accounts, or amend it."""
        if len(self._sites) >= 2 * MAX_SITES:
            self._sites = defaultdict(Account, self.dearest_sites(MAX_SITES))
        for account in (self.tiers[lease.tier or NO_TIER], self._sites[lease.page.site]):
            account.bytes += size
            account.pages += pages
            account.cost += cost
            account.wasted += wasted


def money(amount: float) -> str:
    """Two decimals, or as many as three significant digits need, and never an exponent."""
    exponent = int(f"{amount:.2e}".partition("e")[2])
    return f"{amount:,.{max(2, 2 - exponent)}f}"
