"""Whether a site's refusals come from how hard a route is used, told without slowing down.

Chance fails a request whatever went before it. A limit on the rate fails those that follow closely
on one that was served, and a limit on connections those that find more under way than any that was.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

CONVINCING = 20  # refusals that came close behind another request, less the weighted others
AGAINST = 2.5  # the weight of one that did not; by chance half of them do


class Crowd(NamedTuple):
    """What a request found on its route, not counting those that were refused."""

    previous: float = -math.inf  # when the one before it left
    others: int = 0  # that were under way


class Crowding:
    __slots__ = (
        "_gap",
        "_overturned",
        "_peak",
        "_peaked",
        "_scores",
        "_since_raised",
        "kinds",
        "most_at_once",
    )

    def __init__(self) -> None:
        self.kinds: frozenset[Hashable] = frozenset()  # of doubt, which mean "too fast" here
        self.most_at_once: int | None = None
        self._gap = 0.0  # about the median, before a request that is served
        self._peak = 0  # the most that a route has had served at once
        self._peaked = self._since_raised = 0
        self._overturned: tuple[Hashable, ...] = ()  # the latest kinds to have met a good page
        self._scores: dict[Hashable, float] | None = None

    def served(self, gap: float, others: int) -> None:
        if gap < math.inf:
            step = 1 + 1 / AGAINST
            self._gap = self._gap * (step if gap > self._gap else 1 / step) or gap
        if others >= self._peak:
            self._peak, self._peaked = others + 1, 0
        if self.most_at_once:  # now and then one more is tried, ever more rarely if it is refused
            self._since_raised += 1
            if self._since_raised > self._peaked**2 and self.most_at_once <= self._peak:
                self.most_at_once, self._since_raised = self.most_at_once + 1, 0

    def is_one_too_many(self, others: int, enough: int) -> bool:
        """Count a refusal that may be of the connection. True once `enough` show such a limit."""
        if not 0 < self._peak <= others:
            self._peaked = 0 if self.most_at_once is None else self._peaked
            return False
        self._peaked += 1
        if self._peaked >= enough:
            self.most_at_once, self._since_raised = self._peak, 0
        return self.most_at_once is not None

    def relented(self, kind: Hashable, gap: float) -> None:
        """A route is served after a refusal. Enough that came close behind teach their kind."""
        scores = self._scores = self._scores or {}
        score = scores.pop(kind, 0.0) + (1 if gap < self._gap else -AGAINST)
        if score >= CONVINCING and kind in self._overturned:
            self.kinds |= {kind}
        elif score > 0 and len(scores) < CONVINCING:
            scores[kind] = score

    def met_good_page(self, kind: Hashable) -> None:
        """No kind is a limit until it has, since a run of bad pages fails close together too."""
        if kind not in self._overturned:
            self._overturned = *self._overturned[-CONVINCING:], kind

    def forget(self, kind: Hashable) -> bool:
        """Returns whether it had been taken to mean "too fast"."""
        was_known, self.kinds = kind in self.kinds, self.kinds - {kind}
        if self._scores:
            self._scores.pop(kind, None)
        return was_known
