"""Who could have caused each kind of failure, and what speaks for or against them."""

from __future__ import annotations

from enum import Flag, auto

from ..outcome import Outcome, Sign
from ..pages.lease import Lease
from ..states import Cause


class Suspect(Flag):
    PAGE = auto()
    ROUTE = auto()
    ENDPOINT = auto()
    SITE = auto()


PAGE, ROUTE, ENDPOINT, SITE = Suspect.PAGE, Suspect.ROUTE, Suspect.ENDPOINT, Suspect.SITE
SUSPECTS = {
    Sign.PROXY_FAILED: ENDPOINT,
    Sign.PROXY_BUSY: ENDPOINT,
    Sign.DENIED: ROUTE | ENDPOINT,
    Sign.BROKEN: PAGE | ROUTE | ENDPOINT | SITE,
    Sign.OVERDUE: PAGE | ROUTE | ENDPOINT | SITE,
    Sign.UNREACHABLE: PAGE | ROUTE | ENDPOINT | SITE,
    Sign.REFUSED: PAGE | ROUTE,
    Sign.THROTTLED: PAGE | ROUTE | SITE,
    Sign.UNAVAILABLE: PAGE | ROUTE | SITE,
    Sign.PAGE_ERROR: PAGE | ROUTE | SITE,
}
# Nobody spoke, so a dead site and a dead endpoint look the same.
SILENT = (Sign.BROKEN, Sign.OVERDUE)

ALIBI_SECONDS = 60.0  # how long an answer from another site speaks for an endpoint
GATEWAY_DILUTION = 4  # one failure behind a gateway is one bad exit among many


def suspects_of(outcome: Outcome) -> Suspect:
    # Providers also use a refused login to turn down one site.
    refused_login = outcome.sign is Sign.PROXY_FAILED and outcome.cause is Cause.AUTH
    return ROUTE | ENDPOINT if refused_login else SUSPECTS[outcome.sign]


def run_needed(lease: Lease, outcome: Outcome) -> int:
    """How many failures in a row outweigh chance."""
    dilution = lease.site.noise.dilution()
    if lease.endpoint.rotating and suspects_of(outcome) & PAGE:
        dilution = max(dilution, GATEWAY_DILUTION)
    return round(lease.page.policy.for_cause(outcome.cause).failure_threshold * dilution)


def has_credit(lease: Lease) -> bool:
    """Whether the route has served, so that one failure does not condemn it."""
    return lease.endpoint.rotating or lease.site.has_served_through(lease.proxy)


def is_believed(lease: Lease) -> bool:
    """Whether the route has credit, and its endpoint has not since been caught lying anywhere."""
    return lease.endpoint.rotating or (lease.proxy.has_served and has_credit(lease))


def has_alibi(lease: Lease) -> bool:
    return lease.proxy.answered_elsewhere_at(lease.site.site) > lease.started - ALIBI_SECONDS


def is_on_a_run(lease: Lease) -> bool:
    """Whether the route stands accused by another attempt too, with no success since."""
    route = lease.route
    accused = route.suspicion.accused if route and route.suspicion else ()
    return not lease.endpoint.rotating and any(serial != lease.serial for serial in accused)
