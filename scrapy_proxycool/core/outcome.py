"""What one attempt showed, before anybody is blamed for it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Flag, IntEnum, auto
from typing import NamedTuple

from .content import Content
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
    # What the pool makes of an answer that was SERVED, where that is not ordinary.
    UNUSUAL = auto()  # a status such as 404, or a redirect that may lead to a block page
    UNFAMILIAR = auto()  # status 200, but not like the site's true pages


class Suspect(Flag):
    PAGE = auto()
    ROUTE = auto()
    ENDPOINT = auto()
    SITE = auto()


_PATH = Suspect.ROUTE | Suspect.ENDPOINT
_REFUSAL = Suspect.PAGE | Suspect.ROUTE
SUSPECTS = {
    Sign.NOTHING: Suspect.PAGE,
    Sign.PROXY_FAILED: Suspect.ENDPOINT,
    Sign.PROXY_BUSY: Suspect.ENDPOINT,
    Sign.DENIED: _PATH,
    **dict.fromkeys((Sign.BROKEN, Sign.OVERDUE, Sign.UNREACHABLE), _REFUSAL | _PATH | Suspect.SITE),
    **dict.fromkeys((Sign.REFUSED, Sign.UNUSUAL), _REFUSAL),
    **dict.fromkeys(
        (Sign.THROTTLED, Sign.UNAVAILABLE, Sign.PAGE_ERROR, Sign.UNFAMILIAR),
        _REFUSAL | Suspect.SITE,
    ),
}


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
    is_reported: bool = False  # by the spider, which has seen the page
    wall: str | None = None  # whose block page it is

    @property
    def suspects(self) -> Suspect:
        """Who could have caused it. Providers also refuse a login to turn down one site."""
        is_login = self.sign is Sign.PROXY_FAILED and self.cause is Cause.AUTH
        return _PATH if is_login else SUSPECTS[self.sign]

    @property
    def is_told(self) -> bool:
        """Whether the site has said when this address may come back."""
        return self.sign is Sign.THROTTLED and bool(self.retry_after)

    @property
    def may_be_ban(self) -> bool:
        """Whether the site could be shutting this address out."""
        return Suspect.PAGE in self.suspects and self.sign not in (Sign.OVERDUE, Sign.NOTHING)

    @property
    def is_refusal(self) -> bool:
        """Whether it could be a block page."""
        return self.sign in BANS or self.sign is Sign.UNFAMILIAR


SERVED = Outcome(Sign.SERVED)
NOTHING = Outcome(Sign.NOTHING)

UNCHECKED = frozenset({Sign.UNUSUAL, Sign.UNFAMILIAR})
# The site itself spoke, so the proxy did its part.
ANSWERED = UNCHECKED | {
    Sign.SERVED,
    Sign.PAGE_ERROR,
    Sign.REFUSED,
    Sign.THROTTLED,
    Sign.UNAVAILABLE,
}
# Nobody spoke, so a dead site and a dead endpoint look the same.
SILENT = frozenset({Sign.BROKEN, Sign.OVERDUE})
BANS = frozenset({Sign.REFUSED, Sign.THROTTLED})
OVERLOADS = frozenset({Sign.THROTTLED, Sign.UNAVAILABLE})  # which waiting may mend
# Scrapy's RETRY_* settings say how often these are retried.
ERROR_STATUSES = frozenset({Sign.PAGE_ERROR, Sign.UNAVAILABLE})


class Answer(NamedTuple):
    """A served response, reduced to what it takes to compare it with others."""

    status: int
    content: Content | None = None  # of a page that is to be checked
    # For a redirect that will be followed: where to, or "" if only to https, www or a final slash.
    target: str | None = None
    is_cached: bool = False
    is_misplaced: bool = False  # a web page, where robots.txt was asked for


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
