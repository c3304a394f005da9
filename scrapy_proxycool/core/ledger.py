"""The only place where states change, and the deadlines that change them."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from random import Random

from .endpoint import Endpoint
from .outcome import Outcome
from .policy import Policy
from .records import Member, Route, Sites, Tier
from .rotation import Rotations
from .states import HISTORY_LENGTH, NEXT_STATE, Breaker, Cause, Event, Phase, State, Transition

KEEP_REMOVED_FOR = 3600.0


@dataclass(frozen=True, slots=True)
class Change:
    breaker: Breaker
    transition: Transition
    event: Event | None  # None: another process made the change


class Ledger:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.members: dict[str, Member] = {}
        self.sites = Sites()
        self.rotations = Rotations(self.members, random)
        self.counts: Counter[State] = Counter()
        self.trusted: set[Member] = set()
        # Both are emptied by whoever drives the pool.
        self.changes: list[Change] = []
        self.stirred: set[Breaker] = set()  # may have room for a waiting request
        self._removed: dict[str, tuple[Member, float]] = {}
        self._deadlines: list[tuple[float, int, Breaker]] = []
        self._order = itertools.count()

    def add(self, endpoints: Iterable[Endpoint]) -> None:
        """List new endpoints, or give listed ones their new options."""
        for endpoint in endpoints:
            label = endpoint.label
            if label in self.members:
                self.remove([label], 0.0)
            member = self._removed.pop(label)[0] if label in self._removed else Member(endpoint)
            member.endpoint, member.listed = endpoint, True
            self.members[label] = member
            self.counts[member.state] += 1
            if self.rotations or member.trusted:  # neither at start-up, when this loop is longest
                self.rotations.count(member, +1)
                self.refile(member)

    def remove(self, labels: Iterable[str], now: float) -> None:
        for label in labels:
            if member := self.members.pop(label, None):
                member.listed = False
                self._removed[label] = (member, now)
                self.counts[member.state] -= 1
                self.rotations.count(member, -1)
                self.refile(member)

    def forget_removed(self, now: float) -> None:
        self._removed = {
            label: entry
            for label, entry in self._removed.items()
            if now - entry[1] < KEEP_REMOVED_FOR
        }

    def find(self, label: str | None, site: str | None) -> Breaker | None:
        if site is None:
            return self.members.get(label or "")
        if label is None:
            return self.sites.get(site)
        return self.sites.route(self.sites.get(site), label) if label in self.members else None

    def breakers(self) -> list[Breaker]:
        return [*self.members.values(), *self.sites.by_name.values(), *self.sites.routes]

    def refile(self, member: Member) -> None:
        if member.tier is Tier.TRUSTED:
            self.trusted.add(member)
        else:
            self.trusted.discard(member)
        self.rotations.refile(member)
        self.stirred.add(member)

    def fire(self, breaker: Breaker, event: Event, why: Outcome | str, pause: float = 0.0) -> None:
        new = NEXT_STATE[breaker.state, event]
        cause, phase = None, Phase.UNKNOWN
        if isinstance(why, Outcome):
            cause, phase, why = why.cause, why.phase, why.evidence
        elif breaker.history and event not in (Event.DISABLE, Event.ENABLE):
            cause, phase = breaker.history[-1].cause, breaker.history[-1].phase
        self._move(breaker, event, new, cause, phase, why, pause)

    def cool(
        self, breaker: Breaker, outcome: Outcome, policy: Policy, wasted: float, now: float
    ) -> None:
        policy = policy.for_cause(outcome.cause)
        pause = max(
            policy.pause(breaker.level, wasted, self.random),
            min(outcome.retry_after or 0.0, policy.max_retry_after),
        )
        # The level stops where the pause does, so that successes soon bring the pause down again.
        if policy.backoff(breaker.level) < policy.max_cooldown:
            breaker.level += 1
        probed = breaker.state is State.PROBE_ALLOWED
        self.fire(
            breaker, Event.PROBE_FAILED if probed else Event.THRESHOLD_REACHED, outcome, pause
        )
        self._set_deadline(breaker, now + pause)

    def adopt(
        self, breaker: Breaker, last: Transition, level: float, left: float, now: float
    ) -> None:
        """Take over a state from a store. Time `left` on a probe is another process's lease."""
        if last.new is not breaker.state or last.new is State.COOLING:
            self._move(breaker, None, last.new, last.cause, last.phase, last.evidence, last.pause)
        elif last.new is State.PROBE_ALLOWED:
            breaker.enter(last.new)
        breaker.level = level
        if last.new is State.COOLING or (last.new is State.PROBE_ALLOWED and left):
            breaker.window = 0
            self._set_deadline(breaker, now + left)
        if isinstance(breaker, Member) and last.new is State.ELIGIBLE:
            breaker.proven = breaker.trusted = True
        self._reindex(breaker)

    def set_trust(self, member: Member, trusted: bool) -> None:
        member.trusted, member.resting = trusted, False
        self.refile(member)

    def rest(self, member: Member, until: float) -> None:
        """Steer work away from an eligible endpoint for a while, without blaming it."""
        if member.state is State.ELIGIBLE and not member.endpoint.rotating:
            member.trusted, member.resting = False, True
            self._set_deadline(member, until)
            self.refile(member)

    @property
    def next_deadline(self) -> float | None:
        return self._deadlines[0][0] if self._deadlines else None

    def advance(self, now: float) -> None:
        while self._deadlines and self._deadlines[0][0] <= now:
            deadline, _, breaker = heapq.heappop(self._deadlines)
            if breaker.deadline != deadline:
                continue
            breaker.deadline = None
            if breaker.state is State.COOLING:
                self.fire(breaker, Event.DEADLINE_PASSED, "the pause is over")
                continue
            if breaker.state is State.PROBE_ALLOWED:
                breaker.window = 1  # the other process's lease has run out
            if isinstance(breaker, Member):
                breaker.resting = False
            self._reindex(breaker)

    def _set_deadline(self, breaker: Breaker, deadline: float) -> None:
        breaker.deadline = deadline
        heapq.heappush(self._deadlines, (deadline, next(self._order), breaker))

    def _move(
        self,
        breaker: Breaker,
        event: Event | None,
        new: State,
        cause: Cause | None,
        phase: Phase,
        evidence: str,
        pause: float,
    ) -> None:
        transition = Transition(
            endpoint=breaker.label,
            site=breaker.site,
            old=breaker.state,
            new=new,
            cause=cause,
            phase=phase,
            evidence=evidence,
            pause=pause,
        )
        if isinstance(breaker, Member):
            self.counts[breaker.state] -= breaker.listed
            self.counts[new] += breaker.listed
            breaker.trusted = breaker.endpoint.rotating
            breaker.resting = breaker.on_trial = False
            if new is State.DISABLED:
                breaker.refused_logins = 0
        breaker.enter(new)
        breaker.history = (*breaker.history[1 - HISTORY_LENGTH :], transition)
        self.changes.append(Change(breaker, transition, event))
        self._reindex(breaker)

    def _reindex(self, breaker: Breaker) -> None:
        if isinstance(breaker, Member):
            self.refile(breaker)
        elif isinstance(breaker, Route) and (site := self.sites.routes.get(breaker)):
            if breaker.window:
                site.cooling_routes.discard(breaker.label)
            else:
                site.cooling_routes.add(breaker.label)
            self.rotations.route_changed(site, breaker.label)
        self.stirred.add(breaker)
