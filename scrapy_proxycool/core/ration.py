"""How much of the crawl may be spent on endpoints that are not known to work."""

from __future__ import annotations

from .records import Tier

SLOT_SHARE = 1 / 8
MAX_SLOTS = 1024  # stands in for a concurrency without limit
TIME_SHARE = 0.1
MAX_BALANCE = 10.0  # seconds, saved up or owed
UNPROMISING_MARKUP = 4


class Ration:
    """Trials are limited in number, and in the time that failed ones waste.

    The number widens with each good trial and halves with each bad one. The time is earned as a
    share of the work that succeeds. Both apply only while a trusted endpoint could do the work.
    """

    def __init__(self, capacity: int) -> None:
        self.in_progress = 0
        self._floor = self._width = max(1, int(min(capacity, MAX_SLOTS) * SLOT_SHARE))
        self._capacity = capacity
        self._balance = MAX_BALANCE

    @property
    def tiers(self) -> tuple[Tier, ...]:
        """The tiers that may be tried now, best first."""
        if self.in_progress >= self._width:
            return ()
        if self._balance <= 0:
            return (Tier.RETURNING,)
        return (Tier.RETURNING, Tier.UNTRIED, Tier.UNPROMISING)

    def earn(self, seconds: float, *, trial: bool) -> None:
        if self._balance < MAX_BALANCE:
            self._balance += seconds * (1 if trial else TIME_SHARE)
        if trial:
            self._width = min(self._width + 1, self._capacity)

    def spend(self, seconds: float, *, unpromising: bool) -> None:
        cost = seconds * (UNPROMISING_MARKUP if unpromising else 1)
        self._balance = max(self._balance - cost, -MAX_BALANCE)
        self._width = max(self._width // 2, self._floor)
