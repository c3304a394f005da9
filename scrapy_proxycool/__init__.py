"""A Scrapy proxy pool that cools failing proxies, probes them once and blames the right party.

The names below, `signals` and `testing` are the whole public interface.
"""

from . import signals
from .addon import Addon
from .api import (
    disable,
    enable,
    endpoint_status,
    provenance,
    release_session,
    report_block,
    site_status,
)
from .core.states import Cause, Phase, State, Transition
from .core.values import ConfigError
from .errors import AttemptsExhausted, CannotCarry, ProxyCoolError, SessionLost, WaitExpired
from .lists.reader import read_proxies
from .middleware import ProxyCoolMiddleware

__all__ = [
    "Addon",
    "AttemptsExhausted",
    "CannotCarry",
    "Cause",
    "ConfigError",
    "Phase",
    "ProxyCoolError",
    "ProxyCoolMiddleware",
    "SessionLost",
    "State",
    "Transition",
    "WaitExpired",
    "disable",
    "enable",
    "endpoint_status",
    "provenance",
    "read_proxies",
    "release_session",
    "report_block",
    "signals",
    "site_status",
]
