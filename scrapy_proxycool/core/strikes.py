"""Counting evidence against a breaker until it cools."""

from __future__ import annotations

from .ledger import Ledger
from .outcome import Outcome, Sign
from .records import Member
from .states import Breaker, Cause, Event, State
from .tickets import Ticket

# One failure behind a gateway is one bad exit among many.
EXIT_WEIGHT = 1 / 4
WEAK = 1 / 3
MAX_WITNESSES = 64


def exit_weight(ticket: Ticket) -> float:
    return EXIT_WEIGHT if ticket.member.endpoint.rotating else 1.0


def strike(
    ledger: Ledger,
    ticket: Ticket,
    breaker: Breaker,
    outcome: Outcome,
    now: float,
    *,
    credit: bool = True,
    weight: float = 1.0,
) -> None:
    """Cool at the threshold; at once after a probe, or if the breaker has earned no `credit`."""
    if not ticket.is_current(breaker):
        return
    assert outcome.cause
    policy = ticket.need.policy
    if breaker.state is State.PROBE_ALLOWED:
        if isinstance(breaker, Member):
            refused = outcome.cause is Cause.AUTH
            breaker.refused_logins = breaker.refused_logins + 1 if refused else 0
            if breaker.refused_logins >= policy.disable_after:
                ledger.fire(breaker, Event.DISABLE, outcome)
                return
    elif credit or ticket.member.endpoint.rotating:
        if outcome.sign is not Sign.PROXY_FAILED:
            weight *= exit_weight(ticket)
        threshold = policy.for_cause(outcome.cause).failure_threshold
        if breaker.strike(outcome.cause, weight) < threshold:
            return
    ledger.cool(breaker, outcome, policy, ticket.elapsed, now)


def testify(ledger: Ledger, ticket: Ticket, outcome: Outcome, now: float, weight: float) -> None:
    """Strike the site, which takes the word of several endpoints if there are several."""
    site, member = ticket.site, ticket.member
    if site.state is State.ELIGIBLE and not member.endpoint.rotating:
        threshold = ticket.need.policy.for_cause(outcome.cause).failure_threshold
        rotation = ticket.rotation
        others = rotation.in_service - (0 if rotation.site else len(site.cooling_routes))
        share = threshold / max(1, min(threshold, others))
        said = site.witnesses.get(member.label, 0.0)
        weight = max(0.0, min(weight, share - said))
        site.witnesses[member.label] = said + weight
        if len(site.witnesses) > MAX_WITNESSES:
            del site.witnesses[next(iter(site.witnesses))]
    strike(ledger, ticket, site, outcome, now, weight=weight)


def note_failing_site(ticket: Ticket) -> bool:
    """Whether the endpoint has now failed for more than one site since it last worked."""
    member = ticket.member
    if ticket.site.site not in member.failing_sites:
        member.failing_sites = (*member.failing_sites[-1:], ticket.site.site)
    return len(member.failing_sites) > 1
