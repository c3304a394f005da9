"""The one account of patience: for how long pages have been wanted and none has been served."""

from __future__ import annotations

import math


class Stall:
    """The crawl has one, and so has each session, and each site for each kind of page."""

    __slots__ = (
        "demand",
        "failures",
        "idle_since",
        "in_flight",
        "last_call",
        "progress_at",
        "said",
        "since",
    )

    def __init__(self) -> None:
        self.demand = 0  # pages that wait or hold a lease
        self.in_flight = 0
        self.idle_since = 0.0
        self.since: float | None = None
        self.progress_at = -math.inf
        self.last_call: float | None = None  # when the last probes were called for
        self.failures = 0  # since then
        self.said: tuple[str, ...] = ()  # the warnings given in this stall

    def seconds(self, now: float) -> float:
        return 0.0 if self.since is None else now - self.since

    def join(self, now: float) -> None:
        if not self.demand and self.since is not None:
            # Idle time does not count, and wins back as much patience again.
            idle = now - self.idle_since
            self.since += 2 * idle
            if self.since >= now:
                self.progress(now)
        self.demand += 1

    def leave(self, now: float) -> None:
        self.demand -= 1
        self.idle_since = now

    def begin(self, since: float) -> None:
        if self.since is None:
            self.since = max(since, self.progress_at)

    def fail(self, sent_at: float) -> None:
        self.begin(sent_at)
        self.failures += 1

    def progress(self, now: float) -> None:
        self.since, self.last_call, self.said, self.progress_at = None, None, (), now

    def is_news(self, topic: str) -> bool:
        """True only the first time in one stall."""
        if topic in self.said:
            return False
        self.said += (topic,)
        return True
