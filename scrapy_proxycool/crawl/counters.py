"""Changes to a store's counters, gathered so that they can be sent every few seconds."""

from __future__ import annotations

from collections import Counter, defaultdict

from ..core.states import Key
from ..stores.base import Counters


class PendingCounts:
    """What is to be erased comes first, and then what is to be added."""

    def __init__(self) -> None:
        self.erased: set[Counters] = set()
        self.added: defaultdict[Key, Counter[str]] = defaultdict(Counter)

    def __bool__(self) -> bool:
        return bool(self.erased or self.added)

    def add(self, key: Key, name: str, amount: int = 1) -> None:
        self.added[key][name] += amount

    def erase(self, key: Key, name: str | None = None) -> None:
        """Without a name, all of the key's counters."""
        self.erased.add((key, name))
        if name is None:
            self.added.pop(key, None)
        elif key in self.added:
            self.added[key].pop(name, None)

    def take(self) -> PendingCounts:
        taken = PendingCounts()
        taken.erased, self.erased = self.erased, taken.erased
        taken.added, self.added = self.added, taken.added
        return taken

    def put_back(self, earlier: PendingCounts) -> None:
        """They could not be sent, and what has been erased since stays erased."""
        for key, named in earlier.added.items():
            for name, amount in named.items():
                if self.erased.isdisjoint([(key, name), (key, None)]):
                    self.add(key, name, amount)
        self.erased |= earlier.erased
