"""Whose fault a failure is: the endpoint's, the route's, the site's or the page's own.

Most failures look alike whoever caused them, so they are judged by comparison:

- A page counts once. Its retries go through the surest endpoints, and so test the page. If one of
  them succeeds, the earlier suspicion is confirmed (see credit.py).
- A failure is void for whoever has since served a request that was sent after it.
- Once several different pages fail and none succeeds, the pages are cleared. That is an outage: of
  the site, if the endpoints are working elsewhere, and otherwise of the endpoints.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from .credit import own_fault
from .ledger import Ledger
from .outcome import Outcome, Reach, Sign
from .records import Route
from .states import Breaker, Event
from .strikes import WEAK, exit_weight, note_failing_site, strike, testify
from .tickets import Ticket, Trail

ALIBI_SECONDS = 60.0  # how long a success at another site speaks for an endpoint
HEARSAY = 1 / 8
PROMPT_RETRIES = 2  # after these, a page with nothing to be compared to is retried with pauses
REMEMBERED_ATTEMPTS = 20


@dataclass(frozen=True, slots=True)
class Verdict:
    charged: bool  # uses up one of the page's attempts
    confirmed: tuple[tuple[Ticket, Outcome], ...] = ()  # abandoned attempts, now proved failures


def judge_failure(ledger: Ledger, ticket: Ticket, outcome: Outcome, now: float) -> Verdict:
    return Verdict(charged=_Case(ledger, ticket, outcome, now).decide())


def judge_block_report(ledger: Ledger, ticket: Ticket, outcome: Outcome, now: float) -> Verdict:
    """A callback found a block page. The success that came first has reset the usual count."""
    case = _Case(ledger, ticket, outcome, now)
    route = case.route()
    ticket.site.winners.pop(ticket.member, None)
    probed = route in ticket.probes and route.generation == ticket.generations[route] + 1
    if case.first and (probed or ticket.is_current(route)):
        route.reported += 2
        threshold = ticket.need.policy.for_cause(outcome.cause).failure_threshold
        if probed or route.reported * exit_weight(ticket) >= 2 * threshold - 1:
            route.reported = 0
            ledger.cool(route, outcome, ticket.need.policy, ticket.elapsed, now)
    case.doubt_page()
    case.leave_exit()
    return Verdict(charged=not probed)


class _Case:
    def __init__(self, ledger: Ledger, ticket: Ticket, outcome: Outcome, now: float) -> None:
        self.ledger, self.ticket, self.outcome, self.now = ledger, ticket, outcome, now
        self.member, self.site, self.policy = ticket.member, ticket.site, ticket.need.policy
        self.trail = trail = ticket.need.trail = ticket.need.trail or Trail()
        self.first = not trail.first_failure
        # The site has served a request that was sent after this page began to fail.
        self.compared = self.site.last_served > (trail.first_failure or ticket.serial)
        # A session's retries cannot go elsewhere, so they have to count against its endpoint.
        self.insisting = (
            ticket.session is not None
            and trail.tried == [self.member.label]
            and self.site.winners.get(self.member, 0) < trail.first_failure
        )
        others = [label for label in trail.tried if label != self.member.label]
        trail.tried = [*others[-REMEMBERED_ATTEMPTS:], self.member.label]

    def decide(self) -> bool:
        """Blame whoever is due, and return whether the page pays for the attempt."""
        sign, ticket = self.outcome.sign, self.ticket
        self.trail.yields = False
        if sign is Sign.PAGE_ERROR:
            if self.site in ticket.probes:
                self.fail_site_probe()
            return self.site not in ticket.probes
        if sign is Sign.PROXY_FAILED:
            self.strike(self.member, credit=self.member.proven)
            return False
        if sign is Sign.OVERDUE:
            self.overdue()
            return False

        if self.site.down_since is None:
            self.site.down_since = self.now
        if self.first and not self.compared and (self.member.trusted or not self.site.last_served):
            self.site.failing_pages += exit_weight(ticket)
            self.site.first_failure = self.site.first_failure or ticket.serial
        # Crediting the endpoint for the site's answer may just have passed its probe.
        stale = ticket.is_stale and not ticket.probes
        charged = {
            Sign.BROKEN: self.broken,
            Sign.REFUSED: self.refused,
            Sign.THROTTLED: self.throttled,
            Sign.UNREACHABLE: self.unreachable,
            Sign.UNAVAILABLE: self.unavailable,
        }[sign]()
        self.doubt_page()
        self.leave_exit()
        if not ticket.is_stale:
            self.space_retries()
        return charged and not (stale or ticket.probes)

    def overdue(self) -> None:
        self.trail.cuts += 1
        if self.ticket.elapsed >= self.policy.trial_timeout * 2**self.site.cuts:
            self.site.cuts += 1
        if self.ticket.probes:
            self.strike(self.ticket.probes[0])
        else:
            self.suspect()
        self.leave_exit()

    def broken(self) -> bool:
        member, site, ticket = self.member, self.site, self.ticket
        if member in ticket.probes:
            self.strike(member)
        elif not ticket.is_current(site):
            pass
        elif not (member.proven or member.endpoint.rotating):
            return self.broken_untried()
        elif site in ticket.probes:
            self.fail_site_probe()
        elif ticket.probes:
            self.strike(self.route())
        elif site.in_outage and member.last_served > site.first_failure:
            testify(self.ledger, ticket, self.outcome, self.now, 1.0)
        elif member.last_served > ticket.serial:
            pass
        elif self.first or self.insisting or site.in_outage:
            self.strike_path(credit=True)
        else:
            self.suspect()
        return not site.in_outage and (self.outcome.reach > Reach.PROXY or not self.first)

    def broken_untried(self) -> bool:
        if self.compared and self.trail.failures > 1:
            self.suspect()
            return True
        if self.site.last_served or len(self.ledger.sites.by_name) == 1:
            self.strike(self.member, credit=False)
        else:  # nothing is known of either, and another site will soon tell them apart
            self.suspect()
            self.strike_path(credit=False)
        return False

    def strike_path(self, *, credit: bool) -> None:
        """Strike the endpoint, or just the route while the trouble may be this site's alone."""
        member, outcome = self.member, self.outcome
        assert outcome.cause
        alibi = member.worked_elsewhere_at(self.site.site) > self.now - ALIBI_SECONDS
        weight = WEAK if alibi and not self.site.last_served else 1.0
        if note_failing_site(self.ticket) or (credit and not alibi):
            self.strike(member, credit=credit, weight=weight)
            return
        if self.ticket.is_current(member):
            member.strike(outcome.cause, weight * exit_weight(self.ticket))
            self.strike(self.route(), credit=credit)

    def refused(self) -> bool:
        self.site_is_up()
        self.strike_route()
        return True

    def strike_route(self) -> None:
        counts = self.first or (self.insisting and self.policy.session_failover == "move")
        if self.route() in self.ticket.probes or (counts and not self.route_has_served_since()):
            self.strike(self.route())
        self.suspect()

    def throttled(self) -> bool:
        pages_own = self.compared and self.trail.failures > 1 and not self.ticket.probes
        # Without Retry-After it may be the page's own answer, and a page counts once if it can.
        told = self.outcome.retry_after and not pages_own
        if told:
            self.strike(self.route(), credit=False)
        else:
            self.strike_route()
        alone = not self.site.in_flight
        if told or self.site in self.ticket.probes or (not self.compared and (self.first or alone)):
            testify(self.ledger, self.ticket, self.outcome, self.now, 1.0)
        if self.outcome.retry_after and not self.ticket.is_stale:
            # Nothing cooled, so the page itself waits as it was asked to.
            self.hold(min(self.outcome.retry_after, self.policy.max_retry_after), math.inf)
        return True

    def unreachable(self) -> bool:
        member, ticket = self.member, self.ticket
        if member in ticket.probes and len(member.failing_sites) > 1:
            strike(self.ledger, ticket, member, own_fault(self.outcome), self.now)
            return False
        if member in ticket.probes and ticket.is_current(member):
            self.ledger.fire(member, Event.PROBE_PASSED, "the proxy answered")
        unsent = self.outcome.reach is Reach.PROXY
        self.accuse_site(counts=self.first or unsent, weight=1.0)
        return self.compared and not self.first if unsent else not self.site.in_outage

    def unavailable(self) -> bool:
        self.accuse_site(counts=self.first, weight=WEAK)
        return True

    def accuse_site(self, *, counts: bool, weight: float) -> None:
        if self.site in self.ticket.probes:
            self.fail_site_probe()
            return
        pinned = self.insisting or (self.first and self.ticket.session)
        if (route := self.ticket.route) and route in self.ticket.probes:
            self.strike(route)
        elif pinned and self.outcome.sign is Sign.UNREACHABLE:
            self.strike(self.route())
        if not (self.member.has_served or self.member.endpoint.rotating):
            # Lists are full of proxies that answer everything with an error.
            weight = 0.0 if self.site.winners else HEARSAY
        if counts and weight and not self.compared:
            testify(self.ledger, self.ticket, self.outcome, self.now, weight)
        self.suspect()

    def fail_site_probe(self) -> None:
        self.site.witnesses.setdefault(self.member.label, 0.0)  # the next goes another way
        self.strike(self.site)

    def site_is_up(self) -> None:
        if self.site in self.ticket.probes and self.ticket.is_current(self.site):
            self.ledger.fire(self.site, Event.PROBE_PASSED, "the site answered")

    def route(self) -> Route:
        return self.ledger.sites.route(self.ledger.sites.get(self.site.site), self.member.label)

    def route_has_served_since(self) -> bool:
        return self.site.winners.get(self.member, 0) > self.ticket.serial

    def strike(self, breaker: Breaker, *, credit: bool = True, weight: float = 1.0) -> None:
        strike(
            self.ledger, self.ticket, breaker, self.outcome, self.now, credit=credit, weight=weight
        )

    def suspect(self) -> None:
        """Leave the question to the page's retry, and meanwhile spare others the same trial."""
        suspicions = self.trail.suspicions[-REMEMBERED_ATTEMPTS:]
        self.trail.suspicions = [*suspicions, (self.ticket, self.outcome)]
        if self.ticket.trial and not self.member.trusted and self.ticket.is_current(self.member):
            wait = max(self.ticket.elapsed, 4 * (self.site.typical or 0.0))
            self.ledger.rest(self.member, self.now + wait)

    def doubt_page(self) -> None:
        self.trail.first_failure = self.trail.first_failure or self.ticket.serial
        self.trail.failures += 1

    def leave_exit(self) -> None:
        """A session behind a gateway moves by taking a new id, or an untested one at all."""
        session = self.ticket.session
        if session is None or session.id != self.ticket.session_id:
            return
        if not session.settled and not self.member.trusted:
            session.member = None
        elif self.member.endpoint.rotating and self.member.endpoint.has_placeholder:
            moves = self.policy.session_failover == "move" or not session.settled
            if moves and self.outcome.sign is not Sign.UNAVAILABLE:
                session.id = ""

    def space_retries(self) -> None:
        """Keep a page from spending all its attempts within the first second of an outage."""
        if self.compared or not self.member.trusted or self.trail.held_until > self.now:
            return
        sign = self.outcome.sign
        answered = sign is Sign.REFUSED or (
            sign is Sign.UNAVAILABLE and not self.ticket.need.is_robots
        )
        if self.site.in_outage or (not answered and self.trail.failures > PROMPT_RETRIES):
            policy = self.policy.for_cause(self.outcome.cause)
            self.hold(policy.backoff(self.trail.holds), self.ticket.serial)
            self.trail.holds += 1
        else:
            self.trail.yields = self.trail.failures >= PROMPT_RETRIES

    def hold(self, seconds: float, unless_served_after: float) -> None:
        self.trail.held_until = self.now + seconds
        self.trail.held_after = unless_served_after
