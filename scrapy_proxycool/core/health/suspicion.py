"""The evidence on file against each suspect. Only `evidence` and its two cases write it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ..outcome import Outcome
from ..states import Cause

if TYPE_CHECKING:
    from ..pages.lease import Lease

# A failure is "clear" where chance would cause it no more often than this.
CLEAR = 0.1
NOISE_WINDOW = 400
REMEMBERED = 64  # the bound on every list of evidence


class Accusation(NamedTuple):
    lease: Lease
    outcome: Outcome


class Strike(NamedTuple):
    """A failure for which the page and the site have been ruled out."""

    serial: int
    cause: Cause | None
    site: str


class Suspicion:
    """What an endpoint or a route has to answer for since it last worked."""

    __slots__ = ("accused", "accused_at", "reports", "strikes")

    def __init__(self) -> None:
        self.accused: list[int] = []  # serials of failures whose pages have yet to be ruled out
        self.accused_at = -math.inf
        self.strikes: list[Strike] = []
        self.reports = 0  # blocks that callbacks found, less the pages served since

    def __bool__(self) -> bool:
        return bool(self.accused or self.strikes or self.reports)


class Doubt:
    """A site's failures since it last served, which may be the pages' or something wider."""

    __slots__ = (
        "awaits",
        "control",
        "failed_controls",
        "failures",
        "in_a_row",
        "last",
        "misses",
        "outages",
        "slowdowns",
        "timeouts",
        "trouble",
        "witnesses",
    )

    def __init__(self) -> None:
        self.failures: list[Accusation] = []  # one for each page
        self.in_a_row = 0  # of those, as they came back
        self.misses = 0  # failures in a row of every kind, through any endpoint
        self.last: Outcome | None = None
        self.failed_controls = 0
        self.awaits = 0  # with no control to send: the attempts up to this serial will decide
        self.trouble = False  # the pages have been ruled out
        self.outages = 0  # how often that has happened
        self.witnesses: set[str] = set()
        self.slowdowns = 0  # how often the deadline for an unknown speed has been doubled
        self.timeouts = 0  # in a row, at that deadline
        self.control = False  # a control request is called for


class Noise:
    """How often good pages fail at a site through routes that work."""

    __slots__ = ("_attempts", "_errors", "_failures")

    def __init__(self) -> None:
        self._attempts = self._failures = self._errors = 0.0

    def add(self, *, failed: bool = False, error_status: bool = False) -> None:
        self._attempts += 1
        self._failures += failed
        self._errors += error_status
        if self._attempts > NOISE_WINDOW:
            self._attempts /= 2
            self._failures /= 2
            self._errors /= 2

    def dilution(self, clear: float = CLEAR, *, error_statuses: bool = False) -> float:
        """How many failures it takes here to say as much as one clear failure."""
        count = self._errors if error_statuses else self._failures
        if count < 1:
            return 1.0
        # Too low an estimate loses pages, so it leans high.
        rate = min((count + math.sqrt(count) - 1) / self._attempts, 0.8)
        return max(1.0, math.log(clear) / math.log(rate))
