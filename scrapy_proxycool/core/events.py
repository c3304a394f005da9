"""What comes out of the pool: frozen events, and snapshots of its state."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from .outcome import Outcome
from .page import Lease, Page
from .states import Cause, Event, Key, State, Transition

ALL_DISABLED = "proxycool_all_disabled"
OUTAGE = "proxycool_outage"
BUDGET = "proxycool_budget"


class Verdict(Enum):
    """What becomes of an attempt's result."""

    DELIVER = auto()
    WITHHOLD = auto()  # until a `Judged` event gives one of the others
    SUBSTITUTE = auto()  # deliver the result of `page.substitute` in its place
    RETRY = auto()
    RESTART = auto()  # from the URL first asked for, before its redirects


class Reason(Enum):
    """Why a page is given up. The values name its stat."""

    ATTEMPTS = "attempts"
    WAIT = "wait"
    CANNOT_CARRY = "cannot_carry"
    SESSION_LOST = "session_lost"


class GiveUp(NamedTuple):
    reason: Reason
    message: str


@dataclass(frozen=True, slots=True)
class Changed:
    transition: Transition
    event: Event | None  # None: another process made the change


@dataclass(frozen=True, slots=True)
class Answered:
    """A page's wait for a lease is over."""

    page: Page
    result: Lease | GiveUp


@dataclass(frozen=True, slots=True)
class Judged:
    """A withheld result has been settled."""

    page: Page
    verdict: Verdict | GiveUp


@dataclass(frozen=True, slots=True)
class ControlDue:
    """The pool wants a request of its own sent, and reported like any other."""

    lease: Lease


@dataclass(frozen=True, slots=True)
class Blamed:
    """An endpoint or a route failed a page that another then got, with no outage in between."""

    key: Key
    outcome: Outcome
    has_served_since: bool


@dataclass(frozen=True, slots=True)
class FalsePage:
    """An answer with a good status has proved false, and was kept from the spider."""

    lease: Lease
    evidence: str


@dataclass(frozen=True, slots=True)
class PaceLearned:
    key: Key  # a site, or an endpoint for its account's limit
    rate: float | None  # requests a second; None once the limit has lifted
    addresses: float = 1.0  # that share it


@dataclass(frozen=True, slots=True)
class AddressLimit:
    """What a site has been found to allow each address."""

    site: str
    rate: float | None  # requests a second, where going faster gets it banned
    at_once: int | None
    bans: int  # that it took to learn


@dataclass(frozen=True, slots=True)
class SlotBound:
    """Scrapy's own limits, and not the pace, are what holds a paced site back."""

    site: str


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that the user should be told."""

    text: str
    warning: bool = False
    site: str | None = None  # for a warning that each site of a broad crawl might bring


@dataclass(frozen=True, slots=True)
class Hopeless:
    """The crawl should close."""

    reason: str
    why: str


PoolEvent: TypeAlias = (
    Changed
    | Answered
    | Judged
    | ControlDue
    | Blamed
    | FalsePage
    | PaceLearned
    | AddressLimit
    | SlotBound
    | Notice
    | Hopeless
)


@dataclass(frozen=True, slots=True)
class EndpointStatus:
    label: str
    state: State
    tags: frozenset[str]
    proven: bool
    in_flight: int
    seconds_left: float
    history: tuple[Transition, ...]


@dataclass(frozen=True, slots=True)
class SiteStatus:
    site: str
    state: State
    pace: float | None  # the learned requests a second
    tier: str | None
    waiting: int
    waiting_for: str | None  # in the log's words
    is_held_back: bool  # by a pace or by trouble, and not just by the crawl's concurrency
    in_flight: int
    routes_cooling: int
    stalled_for: float
    next_try: float | None  # seconds until a waiting page can go, where that is known
    cause: Cause | None  # of the latest failure
    evidence: str


@dataclass(frozen=True, slots=True)
class Snapshot:
    """An endpoint, a route or a site, as a store needs it."""

    last: Transition
    level: float
    left: float  # seconds of cooldown
    generation: int
    in_use: bool
