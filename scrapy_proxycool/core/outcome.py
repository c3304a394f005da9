"""What one attempt showed, before anybody is blamed for it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from .states import Cause, Phase


class Sign(Enum):
    NOTHING = auto()  # says nothing about the path: a size limit, a cancelled download
    SERVED = auto()  # the site answered the request, if only with a redirect or a 404
    PAGE_ERROR = auto()  # the site answered, but with an error of its own
    PROXY_FAILED = auto()  # only the proxy can be at fault: closed port, refused login
    BROKEN = auto()  # proxy, site or URL: reset, timeout, cut body
    OVERDUE = auto()  # abandoned at a short deadline, perhaps only slow
    REFUSED = auto()  # 403, a challenge, a block page
    THROTTLED = auto()  # 429, Retry-After
    UNREACHABLE = auto()  # the proxy says that it cannot, or will not, reach the site
    UNAVAILABLE = auto()  # the site says that it is down


class Reach(IntEnum):
    """How far the attempt may have got."""

    PROXY = auto()
    HANDSHAKE = auto()  # past the proxy, but the request itself was not sent
    SITE = auto()


@dataclass(frozen=True, slots=True)
class Outcome:
    sign: Sign
    cause: Cause | None = None
    phase: Phase = Phase.UNKNOWN
    evidence: str = ""  # printable and free of secrets
    reach: Reach = Reach.SITE
    retry_after: float | None = None


SERVED = Outcome(Sign.SERVED)
NOTHING = Outcome(Sign.NOTHING)


def printable(text: str, limit: int = 200) -> str:
    """Outside text, made safe for one line of a log or a terminal."""
    return "".join(char if char.isprintable() else "?" for char in text[:limit])
