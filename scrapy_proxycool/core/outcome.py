"""What one attempt showed, before anybody is blamed for it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from .states import Cause, Phase


class Sign(IntEnum):
    NOTHING = auto()  # says nothing about the path: a size limit, a cancelled download
    SERVED = auto()  # the site answered the request, if only with a redirect or a 404
    PAGE_ERROR = auto()  # the site answered, but with an error of its own
    PROXY_FAILED = auto()  # only the proxy can be at fault: closed port, refused login
    PROXY_BUSY = auto()  # the proxy's own limit on the account's rate or connections
    DENIED = auto()  # the proxy will not go to this site, or not on this account
    BROKEN = auto()  # proxy, site or URL: reset, timeout, cut body
    OVERDUE = auto()  # abandoned at a short deadline, perhaps only slow
    REFUSED = auto()  # 403, a challenge, a block page
    THROTTLED = auto()  # 429, Retry-After
    UNREACHABLE = auto()  # the proxy says that it cannot reach the site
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
    imitable: bool = False  # it reads as the proxy's error, but the site could have sent it


SERVED = Outcome(Sign.SERVED)
NOTHING = Outcome(Sign.NOTHING)

# The site itself spoke, so the proxy did its part.
ANSWERED = frozenset({Sign.SERVED, Sign.PAGE_ERROR, Sign.REFUSED, Sign.THROTTLED, Sign.UNAVAILABLE})
BANS = frozenset({Sign.REFUSED, Sign.THROTTLED})
# Scrapy's RETRY_* settings say how often these are retried.
ERROR_STATUSES = frozenset({Sign.PAGE_ERROR, Sign.UNAVAILABLE})


class Answer(NamedTuple):
    """A served response, reduced to what it takes to compare it with others."""

    digest: int  # of an error's status, a redirect's target, or else the body
    status: int
    odd: bool = False  # not the page that was asked for: e.g. an error or a redirect elsewhere


class Quota(NamedTuple):
    """What a site's rate-limit headers say."""

    remaining: int
    reset: float  # seconds from now
    limit: int | None = None


@dataclass(frozen=True, slots=True)
class Attempt:
    """One attempt that did not bring the page."""

    endpoint: str
    cause: Cause | None
    phase: Phase
    evidence: str
    seconds: float
    charged: bool  # counted towards max_attempts

    def __str__(self) -> str:
        return (
            f"{self.cause or 'unclassified'}/{self.phase} through {self.endpoint}: {self.evidence}"
        )


def printable(text: str, limit: int = 200) -> str:
    """Outside text, made safe for one line of a log or a terminal."""
    return "".join(char if char.isprintable() else "?" for char in text[:limit])
