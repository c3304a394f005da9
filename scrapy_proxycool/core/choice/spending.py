"""The cap on what one run may spend."""

from __future__ import annotations

from ..events import BUDGET, Hopeless, Notice, PoolEvent

WARN_AT = 0.8


class Spending:
    def __init__(self, max_cost: float | None, events: list[PoolEvent]) -> None:
        self._max_cost = max_cost
        self._events = events
        self._spent = 0.0
        self.is_over = False

    def add(self, cost: float) -> None:
        before, self._spent = self._spent, self._spent + cost
        if (cap := self._max_cost) is None:
            return
        spent = f"{self._spent:.4g} of PROXYCOOL_MAX_COST ({cap:g}) is spent"
        if before < WARN_AT * cap <= self._spent:
            self._events.append(Notice(f"{spent}; the spider will close at the cap", warning=True))
        if before < cap <= self._spent:
            self.is_over = True
            self._events.append(Hopeless(BUDGET, spent))
