"""The one state machine behind endpoints, routes and sites.

A breaker lets `window` requests through at once: none while it cools, one while it may be probed,
and one more for each success after that. Every change of state starts a new generation, and only
a request issued in the current generation may change anything. That is why sixteen failures from
one outage make one transition, and why a late success cannot end a cooldown.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from enum import Enum

HISTORY_LENGTH = 20
UNLIMITED = sys.maxsize // 2
SUCCESSES_PER_LEVEL = 10


class _Name(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class State(_Name):
    ELIGIBLE = "eligible"
    COOLING = "cooling"
    PROBE_ALLOWED = "probe_allowed"
    DISABLED = "disabled"


class Cause(_Name):
    CONNECTION = "connection"
    AUTH = "auth"
    SLOW_BODY = "slow_body"
    DESTINATION_HTTP = "destination_http"


class Phase(_Name):
    DNS = "dns"
    CONNECT = "connect"
    TUNNEL = "tunnel"
    TLS = "tls"
    HEADERS = "headers"
    BODY = "body"
    UNKNOWN = "unknown"


class Event(_Name):
    THRESHOLD_REACHED = "threshold reached"
    DEADLINE_PASSED = "deadline passed"
    PROBE_PASSED = "probe passed"
    PROBE_FAILED = "probe failed"
    DISABLE = "disable"
    ENABLE = "enable"


NEXT_STATE = {
    (State.ELIGIBLE, Event.THRESHOLD_REACHED): State.COOLING,
    (State.COOLING, Event.DEADLINE_PASSED): State.PROBE_ALLOWED,
    (State.PROBE_ALLOWED, Event.PROBE_PASSED): State.ELIGIBLE,
    (State.PROBE_ALLOWED, Event.PROBE_FAILED): State.COOLING,
    (State.ELIGIBLE, Event.DISABLE): State.DISABLED,
    (State.COOLING, Event.DISABLE): State.DISABLED,
    (State.PROBE_ALLOWED, Event.DISABLE): State.DISABLED,
    (State.DISABLED, Event.ENABLE): State.PROBE_ALLOWED,
}


def scope_of(endpoint: str | None, site: str | None) -> str:
    return "site" if endpoint is None else "endpoint" if site is None else "route"


def describe(endpoint: str | None, site: str | None) -> str:
    return f"{scope_of(endpoint, site)} {' to '.join(filter(None, (endpoint, site)))}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Transition:
    """One change of state. On the way back to `eligible`, the cause is the one recovered from."""

    endpoint: str | None
    site: str | None
    old: State
    new: State
    cause: Cause | None
    phase: Phase
    evidence: str
    pause: float

    @property
    def scope(self) -> str:
        """`endpoint`, `route` or `site`."""
        return scope_of(self.endpoint, self.site)

    def __str__(self) -> str:
        pause = f" for {self.pause:.1f}s" if self.new is State.COOLING else ""
        cause = f"{self.cause}/{self.phase}: " if self.cause else ""
        subject = describe(self.endpoint, self.site)
        return f"{subject}: {self.old} -> {self.new}{pause} ({cause}{self.evidence})"


class Breaker:
    """The health of an endpoint (no site), a site (no label) or a route (both)."""

    __slots__ = (
        "deadline",
        "generation",
        "history",
        "label",
        "level",
        "load",
        "site",
        "state",
        "stored_generation",
        "strikes",
        "window",
    )

    def __init__(self, label: str | None, site: str | None) -> None:
        self.label = label
        self.site = site
        self.state = State.ELIGIBLE
        self.generation = 0
        self.stored_generation = 0  # the store's own count, as last seen
        self.window = UNLIMITED
        self.load = 0  # requests of this generation in progress
        self.level = 0.0  # how many times the next pause is doubled
        self.deadline: float | None = None
        self.strikes: dict[Cause, float] | None = None  # since the last success
        self.history: tuple[Transition, ...] = ()

    def enter(self, state: State) -> None:
        self.state = state
        self.generation += 1
        self.window = 1 if state in (State.ELIGIBLE, State.PROBE_ALLOWED) else 0
        self.load = 0
        self.deadline = None
        self.strikes = None

    def strike(self, cause: Cause, weight: float) -> float:
        """Add evidence against this breaker and return its total for that cause."""
        if self.strikes is None:
            self.strikes = {}
        # Rounded so that three thirds make one.
        total = self.strikes[cause] = self.strikes.get(cause, 0.0) + weight
        return round(total, 6)

    def reward(self) -> None:
        self.strikes = None
        if self.window < UNLIMITED:
            self.window += 1
        if self.level:
            self.level = max(0.0, self.level - 1 / SUCCESSES_PER_LEVEL)
