"""The pace of each site, route and account. Only the modules beside this write them.

A lease may sit in Scrapy's queue for long. A gate therefore lends one turn at a time, and times the
next from the moment that this one departs.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Iterable

from ..recent import Recent
from .crowding import Crowding
from .leading import Lead, Usage
from .learning import LearnedRate
from .quota import Allowance, SharedCounter

RECENT = 48  # successes, from which the rate achieved is taken
MAX_ADDRESSES = 1024  # whose use a site remembers
POLL = 0.05  # the soonest that a gate whose turn is lent is looked at again


class Gate:
    __slots__ = ("allowance", "closed_until", "first_refusal", "is_lent", "last", "refusals")

    def __init__(self) -> None:
        self.last = -math.inf
        self.closed_until = -math.inf  # it is backing off, or other processes have its turn
        self.is_lent = False
        self.refusals = self.first_refusal = 0  # how many in a row, and from which serial
        self.allowance: Allowance | None = None

    def ready_at(self, gap: float, in_use: int, now: float) -> float:
        ready = self.allowance.ready_at(in_use, now) if self.allowance else -math.inf
        if gap:
            ready = max(ready, now + max(gap, POLL) if self.is_lent else self.last + gap)
        return max(ready, self.closed_until)


class AccountPace:
    __slots__ = ("gate", "is_counted", "learned", "recent", "workers")

    def __init__(self) -> None:
        self.gate = Gate()
        self.learned: LearnedRate | None = None
        self.recent: deque[tuple[float, str]] = deque(maxlen=RECENT)
        # The processes that share its stated limits. The learned rate is this one's own part.
        self.workers = 1
        self.is_counted = False

    @property
    def rate(self) -> float | None:
        return self.learned.rate if self.learned else None

    def achieved(self, now: float) -> float:
        """The rate of successes, or infinity until there are enough to tell."""
        if len(self.recent) < RECENT:
            return math.inf
        return RECENT / max(now - self.recent[0][0], 0.001)


class SitePace(AccountPace):
    __slots__ = (
        "counter",
        "crowding",
        "lead",
        "prune_at",
        "routes",
        "slot_bound",
        "spread",
        "usage",
    )

    def __init__(self) -> None:
        super().__init__()
        self.routes: dict[str, Gate] = {}
        self.prune_at = 64
        self.usage: Recent[str, Usage] = Recent(MAX_ADDRESSES)  # by address
        self.spread = 1.0  # the number of full shares in the learned rate
        self.lead = Lead()
        self.crowding = Crowding()
        self.counter: SharedCounter | None = None
        self.slot_bound = 0

    @property
    def is_limited(self) -> bool:
        return bool(self.rate or self.lead.rate)

    def usage_of(self, address: str, now: float) -> Usage:
        return self.usage.keep(address, self.usage.get(address) or Usage(address, now))

    def served_share(self, address: str) -> float:
        """How often it has been served lately, beside the address that was served most."""
        counts = Counter(each for _, each in self.recent)
        if 2 * len(counts) > RECENT:  # too many to compare
            return 1.0
        return (counts[address] + 0.5) / (max(counts.values(), default=0) + 0.5)

    def respread(self, resting: Iterable[str]) -> None:
        """Divide the learned rate among the addresses that have been served lately, or rest."""
        addresses = {address for _, address in self.recent}.union(resting)
        shares = [self.usage[each].share for each in addresses if each in self.usage] or [1.0]
        spread = sum(shares)
        self.spread = spread if len(self.recent) == RECENT else max(spread, self.spread)
