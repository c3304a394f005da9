"""The pool: admit a request, see it depart, report how it went."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from random import Random

from .blame import Verdict, judge_block_report, judge_failure
from .choice import Choice
from .credit import confirm_suspicions, credit_endpoint, credit_site
from .endpoint import Endpoint
from .ledger import Ledger
from .outcome import Outcome, Sign
from .ration import Ration
from .records import Member, Site, remember
from .rotation import Rotation
from .sessions import Sessions
from .states import Event, State
from .tickets import Block, Lack, Need, NoSuchEndpoint, Ticket

# A ticket is taken back this long after its request was last seen queued, or after its download's
# timeout. A lost probe therefore cannot wedge an endpoint.
LEASE = 3.0

_FULL = Block(Lack.CAPACITY, selective=False)
_NO_RETRY = Verdict(charged=True)


class Pool:
    def __init__(self, endpoints: Iterable[Endpoint], *, capacity: int, random: Random) -> None:
        self.ledger = Ledger(random)
        self.ledger.add(endpoints)
        self.capacity = capacity
        self.tickets: set[Ticket] = set()
        self.sessions = Sessions(random)
        self.failing_since: float | None = None  # no endpoint has worked since
        self.queued: Callable[[], Iterable[Ticket]] = tuple  # those still on their way out
        self._ration = Ration(capacity)
        self._winners: dict[Member, int] = {}
        self._serial = 0
        self._next_expiry: float | None = None

    def admit(self, need: Need, now: float, *, may_probe: bool) -> Ticket | Block:
        """Lease an endpoint, or say what stands in the way. Probes include trials here."""
        site = self.ledger.sites.get(need.site)
        rotation = self.ledger.rotations.get(need, site)
        if not rotation.size:
            raise NoSuchEndpoint
        trail = need.trail
        if trail and trail.held_until > now and site.last_served <= trail.held_after:
            return Block(Lack.PAGE, need.site, detail=trail.held_after)
        if site.load >= site.window or (site.state is State.PROBE_ALLOWED and not may_probe):
            return Block(Lack.SITE, need.site)
        if len(self.tickets) >= self.capacity:
            return _FULL

        choice = Choice(need, site, rotation, may_probe)
        session = None if need.session is None else self.sessions.get((need.session, rotation.tags))
        member = session.member if session else None
        if session and member and rotation.matches(member) and session.stays(need, site):
            choice.avoid = ()
            if not choice.suits(member) or (member.state is State.PROBE_ALLOWED and not may_probe):
                return Block(Lack.SESSION, need.site, member.label, need.session)
        elif not (member := choice.make(self._ration.tiers, self._winners, len(self.tickets))):
            return self._shortage(choice)

        ticket = self._issue(need, rotation, member, site, now)
        if session:
            self.sessions.bind(session, ticket)
        elif member.endpoint.has_placeholder:
            ticket.session_id = self.sessions.new_id()
        return ticket

    def depart(self, ticket: Ticket, now: float, timeout: float) -> Ticket | None:
        """Start the attempt, on another endpoint if the ticket's has fallen out since."""
        member = ticket.member
        if (
            ticket not in self.tickets
            or ticket.is_stale
            or not member.listed
            or not (ticket.trial or member.trusted or ticket.session)
            or (ticket.session and ticket.session.id != ticket.session_id)
        ):
            self.release(ticket)
            try:
                other = self.admit(ticket.need, now, may_probe=ticket.need.rank == 0)
            except NoSuchEndpoint:
                return None
            if isinstance(other, Block):
                return None
            ticket = other
        if ticket.session:
            ticket.moved_from, ticket.session.moved_from = ticket.session.moved_from, None
        self._serial += 1
        ticket.serial, ticket.started, ticket.expires = self._serial, now, now + timeout + LEASE
        return ticket

    def release(self, ticket: Ticket) -> bool:
        """Give a ticket back without a verdict. False if it was no longer out."""
        if ticket not in self.tickets:
            return False
        self.tickets.remove(ticket)
        for breaker, generation in ticket.generations.items():
            if breaker.generation == generation:
                breaker.load -= 1
        member = ticket.member
        member.in_flight -= 1
        ticket.site.in_flight -= 1
        if ticket.trial:
            self._ration.in_progress -= 1
            if ticket.is_current(member):
                member.on_trial = False
        self.ledger.stirred.update(ticket.generations)
        return True

    def report(self, ticket: Ticket, outcome: Outcome, now: float) -> Verdict:
        ticket.elapsed = now - ticket.started
        if not self.release(ticket):
            return Verdict(charged=False)
        sign = outcome.sign
        if sign is Sign.NOTHING:
            return _NO_RETRY
        if sign in (Sign.PROXY_FAILED, Sign.BROKEN, Sign.OVERDUE, Sign.UNREACHABLE):
            if ticket.trial:
                self._ration.spend(
                    max(ticket.elapsed, ticket.site.typical or 0.0),
                    unpromising=bool(ticket.probes) and not ticket.member.proven,
                )
            if self.failing_since is None and sign is not Sign.UNREACHABLE:
                self.failing_since = ticket.started
        else:
            self.failing_since = None
            if credit_endpoint(self.ledger, ticket, now):
                self._ration.earn(ticket.elapsed, trial=ticket.trial)
            elif ticket.trial:
                self._ration.spend(ticket.elapsed, unpromising=True)
        if sign is not Sign.SERVED:
            return judge_failure(self.ledger, ticket, outcome, now)
        credit_site(self.ledger, ticket)
        remember(self._winners, ticket.member, ticket.serial)
        if ticket.need.trail:
            confirmed = confirm_suspicions(self.ledger, ticket, now)
            return Verdict(charged=True, confirmed=confirmed)
        return _NO_RETRY

    def report_block(self, ticket: Ticket, outcome: Outcome, now: float) -> Verdict:
        """Amend an attempt that was reported as served."""
        return judge_block_report(self.ledger, ticket, outcome, now)

    def disable(self, label: str, reason: str) -> None:
        member = self.ledger.members[label]
        if member.state is not State.DISABLED:
            self.ledger.fire(member, Event.DISABLE, reason)

    def enable(self, label: str) -> None:
        member = self.ledger.members[label]
        if member.state is State.DISABLED:
            self.ledger.fire(member, Event.ENABLE, "enabled by an operator")

    @property
    def next_deadline(self) -> float | None:
        ours, ledgers = self._next_expiry, self.ledger.next_deadline
        return ledgers if ours is None else ours if ledgers is None else min(ours, ledgers)

    def advance(self, now: float) -> None:
        self.ledger.advance(now)
        if self._next_expiry is not None and self._next_expiry <= now:
            for ticket in self.queued():
                ticket.expires = max(ticket.expires, now + LEASE)
            for ticket in [ticket for ticket in self.tickets if ticket.expires <= now]:
                self.release(ticket)
            self._next_expiry = min((ticket.expires for ticket in self.tickets), default=None)

    def down_for(self, name: str, now: float) -> float:
        """How long a site has served nothing, unless a request is out that could change that."""
        site = self.ledger.sites.get(name)
        return 0.0 if site.down_since is None or site.in_flight else now - site.down_since

    def _issue(
        self, need: Need, rotation: Rotation, member: Member, site: Site, now: float
    ) -> Ticket:
        ticket = Ticket(need, rotation, member, site)
        self.tickets.add(ticket)
        for breaker in ticket.generations:
            breaker.load += 1
        member.in_flight += 1
        site.in_flight += 1
        if ticket.trial:
            self._ration.in_progress += 1
            # An endpoint that is merely slow may do as much work as it is needed for.
            member.on_trial = not (member.resting and member.slow_streak)
        ticket.expires = now + LEASE
        if self._next_expiry is None or self._next_expiry > ticket.expires:
            self._next_expiry = ticket.expires
        return ticket

    def _shortage(self, choice: Choice) -> Block:
        rotation = choice.rotation
        kind = (rotation.tags, rotation.schemes)
        all_cooling = not (self.ledger.counts[State.ELIGIBLE] or rotation.in_service)
        if choice.met_route and not all_cooling:
            return Block(Lack.ROUTE, choice.site.site, detail=kind)
        return Block(Lack.ENDPOINT, detail=kind, selective=rotation.size < len(self.ledger.members))
