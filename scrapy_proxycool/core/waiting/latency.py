"""How long a site usually takes."""

from __future__ import annotations

from collections import deque

WINDOW = 256
RECOMPUTE_EVERY = 16


class Latency:
    __slots__ = (
        "_last_source",
        "_run",
        "_samples",
        "_seen",
        "is_known",
        "longest",
        "median",
        "slowdowns",
    )

    def __init__(self) -> None:
        self.is_known = False  # no single endpoint sets what is normal
        self.median = 0.0
        self.longest = 0.0  # about the 99th percentile
        self.slowdowns = 0.0  # doublings of the deadline, since everything times out
        self._samples: deque[float] | None = None
        self._seen = 0
        self._last_source = ""
        self._run = 0

    def add(self, seconds: float, source: str, *, speaks_for_all: bool) -> None:
        self.slowdowns = 0.0
        if self._samples is None:
            self._samples = deque(maxlen=WINDOW)
        elif source != self._last_source:
            self.is_known, self._run = True, 0
        self.is_known |= speaks_for_all
        self._last_source = source
        self._run += 1
        if self._run > RECOMPUTE_EVERY and self._run % RECOMPUTE_EVERY and not speaks_for_all:
            return  # or one quick endpoint would push the others' samples out
        self._samples.append(seconds)
        self._seen += 1
        if self._seen < RECOMPUTE_EVERY or self._seen % RECOMPUTE_EVERY == 0:
            ordered = sorted(self._samples)
            self.median = ordered[len(ordered) // 2]
            self.longest = ordered[-1 - len(ordered) // 200]
        elif self._seen < WINDOW:
            self.longest = max(self.longest, seconds)
