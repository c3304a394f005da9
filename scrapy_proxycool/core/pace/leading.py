"""One address leads, so that a limit which bans without warning hits it while the rest have room.

Two leaders that are banned at about the same count show such a limit. Its window is unknown, so
the next leader tries that count over a longer time, and the others keep behind it. A ban that is
over sooner than the window costs less than the pace would, and teaches nothing.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

from ..recent import Recent

MAX_BANNED = 64
LEAD = 1.5  # the leader's requests, over those of the next busiest address
BEHIND = 0.85  # the others' rate, over a rate that the leader is testing
MINUTE = 60.0  # windows are tried at its doubles and halves, where most sites set them
UNKNOWN_BAN = 86_400.0  # seconds, until one has been seen to end


@dataclass(slots=True, eq=False)
class Usage:
    """What one address has asked of one site."""

    address: str
    since: float
    count: int = 0  # requests that were not refused
    out: int = 0  # that are under way
    last: float = -math.inf  # when the latest of those left
    is_refused: bool = False  # since it was last served
    refusals: tuple[tuple[Hashable, float], ...] = ()  # the first few since then: kind and gap
    share: float = 1.0  # of what the site allows other addresses


class Lead:
    __slots__ = (
        "_ban",
        "_banned",
        "_count",
        "_runner_up",
        "_span",
        "bans",
        "kind",
        "leader",
        "rate",
        "total",
    )

    def __init__(self) -> None:
        self.leader: Usage | None = None
        self.rate: float | None = None  # the leader's requests a second
        self.kind: Hashable = None  # of the refusal that bans
        self.total = self.bans = 0
        self._runner_up = 0
        self._count, self._span = 0, 0.0  # a banned leader's requests, and the time that they took
        self._banned: Recent[str, float] = Recent(MAX_BANNED)  # former leaders, and since when
        self._ban = UNKNOWN_BAN

    def count(self, usage: Usage) -> None:
        usage.count += 1
        self.total += 1
        leader = self.leader = self.leader or usage
        if usage is not leader:
            self._runner_up = max(self._runner_up, min(usage.count, leader.count))
            self.leader = usage if usage.count > leader.count else leader
        elif self.rate:  # at most one address is lost to such tests in the time of one ban
            self.rate *= 1 + (1 - BEHIND) / (self.rate * self._ban)
        elif BEHIND * (usage.count - usage.out) > self._count:
            self._count = 0  # the last leader was banned for some other reason

    def is_due(self, most: float) -> bool:
        """Whether the leader should take the next request. `most` is its greatest share."""
        if self.leader is None or self.leader.count + 1 > most * self.total:
            return False
        is_testing = self._count and self._ban == UNKNOWN_BAN
        return bool(is_testing) or self.leader.count + 1 <= LEAD * self._runner_up

    def ready_at(self, usage: Usage, workers: int) -> float:
        """What an address asked before the limit was known counts towards it too."""
        if self.rate is None:
            return -math.inf
        gap = self._gap(usage, self.rate, workers)
        return max(usage.last + BEHIND * gap, usage.since + usage.count * gap)

    def forfeit_idle_time(self, usage: Usage, workers: int, now: float) -> None:
        """An address that made up for it would cross the line in a later window."""
        if self.rate:
            busy = (usage.count + 1) * self._gap(usage, self.rate, workers)
            usage.since = max(usage.since, now - busy)

    def _gap(self, usage: Usage, rate: float, workers: int) -> float:
        return workers / rate / (1 if usage is self.leader else BEHIND)

    def banned(self, usage: Usage, others: list[Usage], kind: Hashable, now: float) -> bool:
        """Take an address out of the running. Returns whether that has taught a slower rate."""
        count, span = usage.count - usage.out, max(now - usage.since, 1e-3)
        ranked = sorted((each for each in others if each is not usage), key=lambda e: -e.count)
        served = [each.count - each.out for each in ranked if not each.is_refused]
        has_led = kind is not None and count >= max(served, default=0) > 0
        usage.count, usage.since = 0, now
        if usage is self.leader:
            self.leader = ranked[0] if ranked else None
            self._runner_up = ranked[1].count if len(ranked) > 1 else 0
        if not has_led:
            return False
        self._banned.keep(usage.address, now)
        self.bans += 1
        if not (self.rate or (self._count and kind == self.kind and count > self._count / 2)):
            self._count, self._span, self.kind = count, span, kind
            return False
        if self.rate and BEHIND * count > self._count:  # so the window is no longer than we took it
            gained = (count - self._count) / max(span - self._span, 1e-3)
            self.rate = min(BEHIND * self.rate, gained)
            for each in others:
                each.count, each.since = 0, now
            self._runner_up = self.total = 0
        else:
            window = MINUTE * 2 ** math.ceil(math.log2(LEAD * BEHIND * span / MINUTE))
            self.rate = (count - 1 or 0.5) / window
            self._count, self._span = count, span
        return not self._lift_if_futile()

    def returned(self, address: str, now: float) -> bool:
        """A ban has ended. Returns whether that lifts the pace."""
        if (since := self._banned.pop(address, None)) is not None:
            self._ban = min(self._ban, now - since)
        return self._lift_if_futile()

    def _lift_if_futile(self) -> bool:
        is_futile = self.rate is not None and self.rate * self._ban < self._count
        if is_futile:
            self.rate, self._count = None, 0
        return is_futile

    def adopt(self, rate: float) -> None:
        """Start from what an earlier run, or another process, has paid to learn."""
        self.rate = min(rate, self.rate or math.inf)
