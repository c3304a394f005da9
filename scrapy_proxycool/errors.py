"""What an errback receives when the pool gives up on a request."""

from __future__ import annotations

from collections.abc import Sequence

from scrapy.http import Response

from .core.events import Reason
from .core.outcome import Attempt


class ProxyCoolError(Exception):
    """The pool gave up on a request. `response` is the last one received, if any."""

    def __init__(
        self, message: str, attempts: Sequence[Attempt] = (), response: Response | None = None
    ) -> None:
        super().__init__(message)
        self.attempts = tuple(attempts)
        self.response = response


class AttemptsExhausted(ProxyCoolError):
    """The request spent `max_attempts`, or may not be sent again."""


class WaitExpired(ProxyCoolError):
    """The request spent `max_wait`."""


class CannotCarry(ProxyCoolError):
    """No proxy of the pool could ever carry this request, and it must not go direct."""


class SessionLost(ProxyCoolError):
    """The request's session would have to change its exit, and `session_failover` is "fail"."""


ERRORS: dict[Reason, type[ProxyCoolError]] = {
    Reason.ATTEMPTS: AttemptsExhausted,
    Reason.WAIT: WaitExpired,
    Reason.CANNOT_CARRY: CannotCarry,
    Reason.SESSION_LOST: SessionLost,
}
