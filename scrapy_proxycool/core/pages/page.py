"""One record for a page across all its attempts and redirects."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from ..endpoint import Endpoint
from ..outcome import Attempt, Outcome
from ..policy import Policy
from ..states import Cause

if TYPE_CHECKING:
    from ..health.suspicion import Accusation
    from .lease import Lease
    from .stall import Stall

OPINION_TRIES = 16


class Kind(NamedTuple):
    """Which endpoints could carry a page."""

    tags: frozenset[str]
    carries: Callable[[Endpoint], bool]  # its download handler's say

    def matches(self, endpoint: Endpoint) -> bool:
        return self.tags <= endpoint.tags and self.carries(endpoint)


class Purpose(Enum):
    WORK = auto()
    # The rest are the pool's own requests, whose responses go to nobody.
    CONTROL = auto()  # a page that was served a moment ago
    SCOUT = auto()  # a page whose trial is silent, while no endpoint is known to work


@dataclass(slots=True, eq=False)
class Trail:
    """What a page's failures have left to compare its later attempts with."""

    tried: list[str] = field(default_factory=list)  # labels, the latest last
    charges: dict[int, Lease] = field(default_factory=dict)  # by their place among the attempts
    accusations: list[Accusation] = field(default_factory=list)
    last: Outcome | None = None
    first_serial: int = 0
    last_serial: int = 0
    suspected: bool = False  # the last failure may have been the page's own
    failures: int = 0  # all such failures, those that chance explains included
    uncompared: int = 0  # of those, how many since its site last served anything
    passed_over: int = 0  # refusals after its site had served something else, whoever was blamed
    outages: int = 0  # the site's count when it last failed
    cuts: int = 0
    holds: int = 0
    not_before: float = 0.0
    held_for: float = 0.0  # by Retry-After, in all
    throttled: int = 0
    opinions: int = 0  # further attempts made to check an answer
    refused_by: set[str] = field(default_factory=set)  # robots.txt asks each endpoint once
    sole_witness: str | None = None  # the endpoint that it avoids for its last attempt
    avoids_until: float = 0.0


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
    error_retries: int = 0  # how many of its retries are left
    is_robots: bool = False
    renders: bool = False
    # Makes whatever the caller needs to repeat the request, where that would be harmless.
    replicate: Callable[[], object] | None = None
    # Its story, which the pool writes.
    attempts: list[Attempt] = field(default_factory=list)  # those that failed
    waited: float = 0.0
    moved: bool = False  # its session did
    trail: Trail | None = None
    redirected_by: Lease | None = None  # sent it somewhere that may be a block page
    stall: Stall | None = None  # while it waits or holds a lease
    waiting_since: float = 0.0
    purpose: Purpose = Purpose.WORK
    replica: object = None
    via: str | None = None  # the only endpoint that will do

    def resume(self, attempts: list[Attempt], failures: int) -> None:
        """Take up a story from another process, or from an earlier run."""
        self.attempts = attempts
        if failures := max(failures, self.charged):
            self.trail = Trail(failures=failures, first_serial=1)

    def may_use(self, endpoint: Endpoint) -> bool:
        tiers = self.policy.tiers
        return self.kind.matches(endpoint) and not (tiers and endpoint.tags.isdisjoint(tiers))

    @property
    def failures(self) -> int:
        return self.trail.failures if self.trail else 0

    @property
    def sole_witness(self) -> str | None:
        return self.trail.sole_witness if self.trail else None

    @property
    def seeks_opinion(self) -> bool:
        """Whether its answer is in doubt, so that a new endpoint is worth some failed trials."""
        return bool(self.trail and self.trail.opinions) and len(self.attempts) < OPINION_TRIES

    @property
    def was_refused(self) -> bool:
        """Whether a robots.txt has been forbidden to those who could ask for it."""
        return bool(self.trail and self.trail.refused_by)

    @property
    def was_turned_down(self) -> bool:
        """Whether the site has refused it outright, besides any answers that were only doubted."""
        return self.refusals > 0

    @property
    def refusals(self) -> int:
        answered = sum(each.cause is Cause.DESTINATION_HTTP for each in self.attempts)
        return answered - (self.trail.opinions if self.trail else 0)

    @property
    def charged(self) -> int:
        return sum(attempt.charged for attempt in self.attempts)

    @property
    def spent(self) -> float:
        """The seconds of its free attempts, which max_wait limits."""
        return sum(each.seconds for each in self.attempts if not each.charged)

    @property
    def repeatable(self) -> bool:
        """Whether an attempt may be abandoned and made again."""
        return self.may_retry and (self.safe or self.policy.retry_unsafe)

    @property
    def suits_a_probe(self) -> bool:
        """A page that has failed may be the trouble itself, and a POST is too dear to risk."""
        return self.safe and self.may_retry and self.trail is None

    @property
    def lane(self) -> Hashable:
        """Pages in one lane can take the same endpoints, and so wait for the same thing."""
        narrowing = self.session, self.via, self.is_robots, self.sole_witness
        return self.site, self.kind, self.purpose, narrowing
