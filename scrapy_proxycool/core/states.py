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
from typing import TypeAlias

HISTORY_LENGTH = 20
UNLIMITED = sys.maxsize // 2

Key: TypeAlias = tuple[str | None, str | None]  # endpoint label, site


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
