"""Stopping before the refusal, where a site's headers say how many requests are left."""

from __future__ import annotations

import math
from collections import deque

from ..outcome import Quota

SAME_WINDOW = 1.5  # seconds; resets are given in whole ones


class Allowance:
    __slots__ = ("_limit", "_remaining", "_serial", "_until")

    def __init__(self) -> None:
        self._remaining = self._limit = self._serial = 0
        self._until = -math.inf

    def update(self, quota: Quota, until: float, serial: int) -> None:
        self._limit = quota.limit or max(self._limit, quota.remaining + 1)
        if abs(until - self._until) < SAME_WINDOW and serial < self._serial:
            self._remaining = min(self._remaining, quota.remaining)  # answers overtake each other
        elif serial > self._serial:
            self._remaining, self._until, self._serial = quota.remaining, until, serial

    def ready_at(self, in_use: int, now: float) -> float:
        """Requests that are out may not have been counted yet."""
        if now >= self._until:
            return -math.inf if in_use < self._limit else math.inf
        return -math.inf if in_use < self._remaining else self._until


class SharedCounter:
    """Tells one count for the whole site from one for each address, which repeats its numbers."""

    __slots__ = ("_is_per_address", "_readings")

    def __init__(self, memory: int) -> None:
        self._readings: deque[tuple[int, float, object, str]] = deque(maxlen=memory)
        self._is_per_address = False

    def is_shared(
        self, remaining: int, until: float, address: object, proxy: str, witnesses: int, now: float
    ) -> bool:
        """What one proxy could have written says nothing of the others, so several must agree."""
        alike = [each for each in self._readings if abs(until - each[1]) < SAME_WINDOW]
        # One count repeats its numbers too, but only in its next window.
        self._is_per_address |= remaining > 0 and any(
            count == remaining and other != address and ends > now
            for count, ends, other, _ in alike
        )
        self._readings.append((remaining, until, address, proxy))
        is_agreed = len(alike) > 1 and len({proxy, *(each[3] for each in alike)}) >= witnesses
        return is_agreed and not self._is_per_address
