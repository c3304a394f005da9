"""What a success is worth: to its endpoint, to its site, and as evidence against others."""

from __future__ import annotations

from dataclasses import replace

from .ledger import Ledger
from .outcome import Outcome, Sign
from .states import Breaker, Cause, Event, State
from .strikes import WEAK, note_failing_site, strike
from .tickets import Ticket

# Far slower than the rest: this many times the site's median, and at least this much later.
SLOW_FACTOR = 4
SLOW_MARGIN = 0.2
MAX_REST_FACTOR = 64


def credit_endpoint(ledger: Ledger, ticket: Ticket, now: float) -> bool:
    """The site's answer, whatever it was, came through. Returns whether it came promptly."""
    member, site = ticket.member, ticket.site
    if not ticket.is_current(member):
        return True
    _reward(ledger, member)
    member.proven = True
    member.refused_logins = 0
    member.failing_sites = ()
    member.last_served = max(member.last_served, ticket.serial)
    if member.last_site != site.site:
        member.last_site, member.other_site_at = site.site, member.last_site_at
    member.last_site_at = now

    slow = (
        site.typical is not None
        and ticket.elapsed > max(SLOW_FACTOR * site.typical, site.typical + SLOW_MARGIN)
        and len(ticket.rotation.trusted) > member.trusted  # there is somebody to steer towards
        and not member.endpoint.rotating
    )
    member.slow_streak = member.slow_streak + 1 if slow else 0
    if member.slow_streak > 1:  # one slow page is usually just a slow page
        factor = min(4 ** min(member.slow_streak - 1, 8), MAX_REST_FACTOR)
        ledger.rest(member, now + min(ticket.elapsed * factor, ticket.need.policy.max_cooldown))
    elif ticket.trial or not member.trusted:
        ledger.set_trust(member, member.trusted or not slow)
    return not slow


def credit_site(ledger: Ledger, ticket: Ticket) -> None:
    site = ticket.site
    if ticket.is_current(site):
        _reward(ledger, site)
    site.served(ticket.member, ticket.serial, ticket.elapsed)
    if site.routes and (route := ticket.route) and ticket.is_current(route):
        _reward(ledger, route)
        route.reported = max(0, route.reported - 1)
    if ticket.session and ticket.session.id == ticket.session_id:
        ticket.session.settled = True


def _reward(ledger: Ledger, breaker: Breaker) -> None:
    if breaker.state is State.PROBE_ALLOWED:
        ledger.fire(breaker, Event.PROBE_PASSED, "the probe succeeded")
    else:
        breaker.reward()


def confirm_suspicions(
    ledger: Ledger, success: Ticket, now: float
) -> tuple[tuple[Ticket, Outcome], ...]:
    """The page came through another endpoint, so its earlier failures were not its own.

    Returns the abandoned attempts that thereby turn out to be failures.
    """
    assert success.need.trail
    suspicions, success.need.trail.suspicions = success.need.trail.suspicions, []
    confirmed = []
    for ticket, outcome in suspicions:
        member, site = ticket.member, ticket.site
        if member is success.member or not ticket.is_current(site):
            continue
        unredeemed = member.last_served < ticket.serial
        if outcome.sign is Sign.OVERDUE:
            if success.elapsed < ticket.elapsed / 2:
                confirmed.append((ticket, outcome))
                if unredeemed:
                    strike(ledger, ticket, member, outcome, now, credit=False)
        elif outcome.sign is Sign.BROKEN:
            if unredeemed:
                strike(ledger, ticket, member, outcome, now, credit=member.proven)
        elif site.winners.get(member, 0) < ticket.serial:
            route = ledger.sites.route(ledger.sites.get(site.site), member.label)
            credit = member in site.winners
            # A refusal was counted when it came; all that is new is that no credit is due.
            weight = 0.0 if outcome.sign in (Sign.REFUSED, Sign.THROTTLED) else 1.0
            if outcome.sign is Sign.UNAVAILABLE:  # sites also send these at random
                credit, weight = True, WEAK if credit else 1.0
            strike(ledger, ticket, route, outcome, now, credit=credit, weight=weight)
            if outcome.sign is Sign.UNREACHABLE and unredeemed and note_failing_site(ticket):
                strike(ledger, ticket, member, own_fault(outcome), now, credit=member.proven)
    return tuple(confirmed)


def own_fault(claim: Outcome) -> Outcome:
    evidence = f"{claim.evidence}, for sites that others reach"
    return replace(claim, cause=Cause.CONNECTION, evidence=evidence)
