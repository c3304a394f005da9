"""A page, the leases on which it is sent, and the doubts in which those attempts end."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto

from .choice.rings import Rings
from .endpoint import Endpoint, Kind
from .outcome import UNCHECKED, Answer, Attempt, Outcome, Sign
from .pace.crowding import Crowd
from .pace.gates import Gate
from .pace.leading import Usage
from .policy import Policy
from .records import Breaker, Proxy, Route, Session, Site
from .states import Key, State
from .truth import Shape, Sighting
from .waiting.stall import Stall

_ALONE = Crowd()


class Purpose(Enum):
    WORK = auto()
    # The rest are the pool's own requests, whose responses go to nobody.
    CONTROL = auto()  # a page that was served a moment ago
    WITNESS = auto()  # a page whose answer is in doubt, through another exit
    CONTRAST = auto()  # another URL through that answer's exit, to see if its words are the same
    SCOUT = auto()  # a page whose trial is silent, while no endpoint is known to work


@dataclass(slots=True, eq=False)
class Page:
    # What is asked for, which the caller sets afresh for each attempt.
    site: str
    url: str
    policy: Policy
    kind: Kind
    session: Hashable | None = None
    safe: bool = True  # GET, HEAD or OPTIONS
    may_retry: bool = True
    error_attempts: int = 1  # how many Scrapy allows for an error status
    is_robots: bool = False
    is_set_up: bool = False  # of a session, which has come for the login page or its like
    renders: bool = False
    replica: object = None  # what the caller needs to copy the request, where that is harmless
    has_cookies: bool = False  # which a copy would lack
    can_log_in_again: bool = False  # so its session loses little by moving
    blames_session: bool = False  # a refusal would mean that its login is gone, and not its exit
    # Its account.
    earlier: list[Attempt] = field(default_factory=list)  # in another process, or an earlier run
    doubts: list[Doubt] = field(default_factory=list)
    redirects: list[Lease] = field(default_factory=list)  # that led to its present URL
    tried: list[str] = field(default_factory=list)  # labels, the latest last
    barred: frozenset[str] = frozenset()  # those that it has heard enough from, for now
    barred_until: float = 0.0
    substitute: Lease | None = None  # a copy that got an ordinary page
    contrasted: frozenset[Shape] = frozenset()  # those for which a contrast has been sent
    held_for: float = 0.0  # by Retry-After, in all
    holds: int = 0  # how often it alone was told so
    moved: bool = False  # its session did
    # Its waiting.
    waited: float = 0.0
    waiting_since: float = 0.0
    stall: Stall | None = None  # while it waits or holds a lease
    # For a request of the pool's own.
    purpose: Purpose = Purpose.WORK
    via: str | None = None  # the only endpoint that will do

    def may_use(self, endpoint: Endpoint) -> bool:
        tiers = self.policy.tiers
        return self.kind.matches(endpoint) and not (tiers and endpoint.tags.isdisjoint(tiers))

    @property
    def attempts(self) -> list[Attempt]:
        """Those that did not bring the page."""
        return self.earlier + [each.attempt for each in self.doubts if each.lease.page is self]

    @property
    def standing_doubts(self) -> list[Doubt]:
        """Those about its present URL that may yet be its own."""
        return [each for each in self.doubts if each.lease.url == self.url and not each.is_cleared]

    @property
    def redirected_by(self) -> Lease | None:
        """The attempt that sent it on to some other page, which may be a block page."""
        return next((each for each in self.redirects if each.answer and each.answer.target), None)

    @property
    def charged(self) -> int:
        return sum(each.charged for each in self.attempts)

    @property
    def is_spent(self) -> bool:
        return self.charged >= self.policy.max_attempts

    @property
    def spent(self) -> float:
        """The seconds of its free attempts, which max_wait limits."""
        free = (e.lease.elapsed for e in self.doubts if e.is_cleared and e.lease.page is self)
        return sum(free) + sum(each.seconds for each in self.earlier if not each.charged)

    @property
    def repeatable(self) -> bool:
        """Whether an attempt may be abandoned and made again."""
        return self.may_retry and (self.safe or self.policy.retry_unsafe)

    @property
    def suits_a_probe(self) -> bool:
        """A page that has failed may be the trouble itself, and a POST is too dear to risk."""
        return self.safe and self.may_retry and not self.doubts

    @property
    def lane(self) -> Hashable:
        """Pages in one lane can take the same endpoints, and so wait for the same thing."""
        return self.site, self.kind, self.purpose, self.session, self.via, self.barred

    def count(self, sign: Sign) -> int:
        return sum(each.outcome.sign is sign for each in self.doubts)


class Lease:
    """An endpoint, lent to a page for one attempt."""

    __slots__ = (
        "answer",
        "crowd",
        "elapsed",
        "endpoint",
        "expires",
        "gates",
        "generations",
        "is_test",
        "issued",
        "moved_from",
        "pace_cuts",
        "page",
        "policy",
        "probed",
        "proxy",
        "replica",
        "response",
        "rings",
        "sample",
        "serial",
        "session",
        "session_id",
        "sighting",
        "site",
        "size",
        "started",
        "tier",
        "timeout",
        "trial",
        "url",
        "usage",
        "vouched_for",
    )

    def __init__(self, page: Page, rings: Rings, proxy: Proxy, site: Site, now: float) -> None:
        self.page = page
        self.url = page.url
        self.endpoint = proxy.endpoint
        self.tier = rings.tier
        self.session_id = ""  # fills a {session} placeholder
        self.moved_from: str | None = None
        self.issued = self.started = self.expires = now
        self.elapsed = self.timeout = 0.0
        self.serial = 0  # set as it departs
        self.size = 0  # the bytes that travelled
        self.sample = ""  # of a result that was not delivered at once, kept by the caller
        self.response: object = None  # of a copy, kept by the caller
        # The rest is for the core alone.
        self.replica = page.replica
        self.rings = rings
        self.proxy = proxy
        self.site = site
        self.session: Session | None = None
        self.answer: Answer | None = None
        self.sighting: Sighting | None = None
        self.vouched_for: list[Doubt] = []  # in case its own answer proves false
        self.pace_cuts = 0
        self.policy = page.policy  # which a redirect may change
        self.usage: Usage | None = None
        self.crowd = _ALONE
        self.gates: tuple[Gate, ...] = ()  # whose turn it holds
        self.is_test = False  # of a tier
        self.generations: dict[Breaker, int] = {proxy: proxy.generation, site: site.generation}
        if site.routes and (route := self.route):
            self.generations[route] = route.generation
        self.probed = [each for each in self.generations if each.state is State.PROBE_ALLOWED]
        self.trial = not proxy.is_credible or any(each is not site for each in self.probed)

    @property
    def is_probe(self) -> bool:
        return bool(self.probed)

    @property
    def probes(self) -> list[Key]:
        return [each.key for each in self.probed]

    @property
    def route(self) -> Route | None:
        return self.site.routes.get(self.proxy.address)

    @property
    def country(self) -> str:
        return self.page.kind.country_at(self.endpoint)

    @property
    def exit(self) -> Hashable:
        """Stands for the address that the site saw, which behind a gateway is a new one."""
        return self.session_id or self if self.endpoint.rotating else self.proxy.address

    @property
    def is_redirect(self) -> bool:
        return self.answer is not None and self.answer.target is not None

    @property
    def is_pinned(self) -> bool:
        """Whether its retry would have to go the same way."""
        session = self.session
        return session is not None and session.settled and session.id == self.session_id

    @property
    def last_served(self) -> int:
        """The serial of the latest ordinary page that came by any way which its retry could go."""
        return self.site.servers.get(self.proxy, 0) if self.is_pinned else self.site.last_served

    @property
    def keeps_session(self) -> bool:
        """Whether its session can go on from the same exit."""
        return bool(self.session and self.session.id == self.session_id) and not self.is_stale

    def got_the_same(self, other: Lease) -> bool:
        """Whether both got a page, with the same shape and words."""
        if not (self.sighting and other.sighting):
            return False
        (mine, shape), (its, its_shape) = self.sighting, other.sighting
        return shape is its_shape and mine.digest == its.digest

    def is_current(self, breaker: Breaker) -> bool:
        # A route that had no record when the lease was issued was in its first generation.
        return self.generations.get(breaker, 0) == breaker.generation

    @property
    def is_stale(self) -> bool:
        route = self.route if self.site.routes else None
        return not (
            self.is_current(self.proxy)
            and self.is_current(self.site)
            and (route is None or self.is_current(route))
        )


@dataclass(slots=True, eq=False)
class Doubt:
    """An attempt that did not end in an ordinary page. Only `evidence` settles it."""

    lease: Lease
    outcome: Outcome
    kind: Hashable
    raised_at: float
    is_fresh: bool = False  # nothing spoke against its page before
    is_proven: bool = False  # its page is known to be good
    is_charged: bool = False  # to the page, since its route works
    is_cleared: bool = False  # it is not the page's
    is_overturned: bool = False  # its page was served after all
    is_stray: bool = False  # counted among its site's chance failures
    follows: int = field(init=False)  # its lease's `last_served` at the time

    def __post_init__(self) -> None:
        self.follows = self.lease.last_served

    @property
    def is_open(self) -> bool:
        return not (self.is_charged or self.is_cleared)

    @property
    def is_answer(self) -> bool:
        """Whether it would go to the callback, if it stood."""
        return self.outcome.sign in UNCHECKED

    @property
    def is_suspect(self) -> bool:
        """Whether it is a failure, or a page that looks like one."""
        sighting = self.lease.sighting
        return not self.is_answer or bool(sighting and self.lease.site.truth.is_suspect(sighting))

    @property
    def is_wall_like(self) -> bool:
        sighting = self.lease.sighting
        return bool(sighting and self.lease.site.truth.is_wall_like(sighting))

    def is_like(self, other: Doubt) -> bool:
        """A page's kind may change as its shape becomes known, so its words count too."""
        return self.kind == other.kind or self.lease.got_the_same(other.lease)

    @property
    def attempt(self) -> Attempt:
        lease, outcome = self.lease, self.outcome
        seen = outcome.cause, outcome.phase, outcome.evidence
        return Attempt(lease.proxy.label, *seen, round(lease.elapsed, 3), not self.is_cleared)
