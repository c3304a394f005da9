"""The core's one heap of deadlines."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Hashable
from typing import TypeAlias

Action: TypeAlias = Callable[[float], object]
_Entry: TypeAlias = tuple[float, int, Hashable, Action]


class Timers:
    """Each key has one timer at most. An entry that was replaced stays until it surfaces."""

    def __init__(self) -> None:
        self._heap: list[_Entry] = []
        self._live: dict[Hashable, _Entry] = {}
        self._order = itertools.count()
        self.has_changed = False  # one has been set since they were last run

    def set(self, key: Hashable, time: float, action: Action) -> None:
        entry = self._live[key] = (time, next(self._order), key, action)
        heapq.heappush(self._heap, entry)
        self.has_changed = True
        if len(self._heap) > 2 * len(self._live) + 64:
            self._heap = sorted(self._live.values())

    def no_later_than(self, key: Hashable, time: float, action: Action) -> None:
        if key not in self._live or time < self._live[key][0]:
            self.set(key, time, action)

    def cancel(self, key: Hashable) -> None:
        self._live.pop(key, None)

    @property
    def next_deadline(self) -> float | None:
        heap = self._heap
        while heap and self._live.get(heap[0][2]) is not heap[0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def take_due(self, now: float) -> Action | None:
        if (deadline := self.next_deadline) is None or deadline > now:
            self.has_changed = False
            return None
        return self._live.pop(heapq.heappop(self._heap)[2])[3]
