"""What a request asks of the pool, and the two answers that it can get."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from .outcome import Outcome
from .policy import Policy
from .records import Member, Route, Site
from .states import Breaker, State

if TYPE_CHECKING:
    from .rotation import Rotation
    from .sessions import Session


class NoSuchEndpoint(LookupError):
    """No endpoint in the pool, whatever its state, could carry the request."""


@dataclass(slots=True)
class Trail:
    """The earlier failures of one page, kept to compare its later attempts with."""

    tried: list[str] = field(default_factory=list)  # labels, the latest last
    first_failure: int = 0  # serial of the first failure that may have been the page's own
    failures: int = 0
    cuts: int = 0
    yields: bool = False  # other pages should go first, to have something to compare it with
    holds: int = 0
    held_until: float = 0.0
    held_after: float = 0.0  # the success of a later serial ends the hold early
    suspicions: list[tuple[Ticket, Outcome]] = field(default_factory=list)


@dataclass(slots=True)
class Need:
    site: str
    policy: Policy
    schemes: frozenset[str]  # the proxy schemes that its download handler speaks
    session: Hashable | None = None
    safe: bool = True  # GET or HEAD
    repeatable: bool = True  # may be abandoned and sent again
    is_robots: bool = False  # an error page will not do in its place
    trail: Trail | None = None
    out_of_time: bool = False  # rather than fail, it may go beside an untried endpoint's trial

    @property
    def rank(self) -> int:
        """How poorly it would serve as a probe: 0 is a safe request that has never failed."""
        return 2 * (not self.repeatable) + (not self.safe) + (self.trail is not None)


class Ticket:
    """The lease of an endpoint for one attempt."""

    __slots__ = (
        "elapsed",
        "expires",
        "generations",
        "member",
        "moved_from",
        "need",
        "probes",
        "rotation",
        "serial",
        "session",
        "session_id",
        "site",
        "started",
        "trial",
    )

    def __init__(self, need: Need, rotation: Rotation, member: Member, site: Site) -> None:
        self.need = need
        self.rotation = rotation
        self.member = member
        self.site = site
        self.generations: dict[Breaker, int] = {member: member.generation, site: site.generation}
        if site.routes and (route := self.route):
            self.generations[route] = route.generation
        self.probes = [each for each in self.generations if each.state is State.PROBE_ALLOWED]
        self.trial = member.state is State.PROBE_ALLOWED or not member.trusted
        self.session: Session | None = None
        self.session_id = ""
        self.moved_from: str | None = None
        self.serial = 0
        self.started = self.expires = self.elapsed = 0.0

    @property
    def route(self) -> Route | None:
        return self.site.routes.get(self.member.label)

    def is_current(self, breaker: Breaker) -> bool:
        # A route that had no record when the ticket was issued was in its first generation.
        return self.generations.get(breaker, 0) == breaker.generation

    @property
    def is_stale(self) -> bool:
        route = self.route if self.site.routes else None
        return not (
            self.is_current(self.member)
            and self.is_current(self.site)
            and (route is None or self.is_current(route))
        )


class Lack(Enum):
    CAPACITY = auto()  # as many requests are out as the crawl allows
    ENDPOINT = auto()
    ROUTE = auto()
    SITE = auto()
    SESSION = auto()
    PAGE = auto()  # the page itself is held back


class Block(NamedTuple):
    """Why a request must wait. Requests with equal blocks wait for the same thing."""

    lack: Lack
    site: str | None = None
    label: str | None = None
    detail: Hashable = None
    selective: bool = True  # other requests may well get through meanwhile
