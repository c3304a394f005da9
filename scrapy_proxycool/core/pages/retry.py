"""What a failure costs a page, and whether and when it may be sent again."""

from __future__ import annotations

from dataclasses import replace

from ..events import GiveUp, Reason
from ..health.suspects import SILENT
from ..health.suspicion import CLEAR
from ..outcome import ERROR_STATUSES, Attempt, Outcome, Reach, Sign
from ..policy import Policy
from ..records import Site
from .lease import Lease
from .page import Page, Trail

REMEMBERED_ENDPOINTS = 20
# Even with no time to wait, a page may pass over a few proxies that fail at once.
MIN_FREE_SECONDS = 1.0
# A robots.txt that is refused to all means no rules, so this many proxies are asked for it.
ROBOTS_WITNESSES = 20
USUAL_ATTEMPTS = Policy().max_attempts
EXCUSES = 3  # for each of the usual attempts, while its site serves others
_TURNED_DOWN = (Sign.REFUSED, Sign.PAGE_ERROR)


def trail_of(page: Page) -> Trail:
    page.trail = page.trail or Trail()
    return page.trail


def record(lease: Lease, outcome: Outcome, *, suspected: bool) -> None:
    """Enter a failed attempt. It is charged only if the evidence points at the page."""
    page, site, label = lease.page, lease.site, lease.proxy.label
    trail = trail_of(page)
    refund(page, site)
    is_final = False
    if site.last_served > trail.last_serial:
        trail.uncompared = 0
        # Where bans come and go, each refusal has an excuse, and a forbidden page would not end.
        if outcome.sign in _TURNED_DOWN and not (lease.probed or lease.answer):
            trail.passed_over += 1
            is_final = trail.passed_over > EXCUSES * USUAL_ATTEMPTS * site.noise.dilution()
    trail.tried = [*(each for each in trail.tried[-REMEMBERED_ENDPOINTS:] if each != label), label]
    trail.last, trail.last_serial, trail.suspected = outcome, lease.serial, suspected
    trail.failures += suspected
    trail.uncompared += suspected
    trail.cuts += outcome.sign is Sign.OVERDUE and not lease.trial
    charged = is_final or (suspected and not _chance_explains(page, trail, site, outcome))
    if suspected and not (lease.probed or is_final):
        trail.charges[len(page.attempts)] = lease
    seconds = round(lease.elapsed, 3)
    page.attempts.append(
        Attempt(label, outcome.cause, outcome.phase, outcome.evidence, seconds, charged)
    )


def _chance_explains(page: Page, trail: Trail, site: Site, outcome: Outcome) -> bool:
    """Where good pages often fail, a page is not given up on a run of bad luck."""
    if page.policy.max_attempts < USUAL_ATTEMPTS:  # whoever lowers it would rather give up
        return False
    if page.charged + 1 >= page.policy.max_attempts:
        # A route that refuses pages which others get is probably banned, and will soon cool.
        routes = (each.route for each in trail.charges.values())
        is_early = any(each and each.suspicion and each.suspicion.strikes for each in routes)
        return trail.failures < page.policy.max_attempts * max(site.noise.dilution(), 1 + is_early)
    if outcome.sign in ERROR_STATUSES and not page.error_retries:
        # Scrapy allows half as many attempts, so each has to say twice as much.
        dilution = site.noise.dilution(CLEAR**2, error_statuses=True)
        return trail.failures < round(page.error_attempts * dilution)
    return False


def refund(page: Page, site: Site) -> None:
    """Failures since pinned on a route, an endpoint or an outage were not its own."""
    if not (trail := page.trail):
        return
    outage = trail.outages != site.doubt.outages
    latest = list(trail.charges)[-trail.uncompared :] if outage and trail.uncompared else []
    for place, lease in list(trail.charges.items()):
        if (
            place in latest
            or not lease.is_current(lease.proxy)
            or ((route := lease.route) and not lease.is_current(route))
        ):
            del trail.charges[place]
            page.attempts[place] = replace(page.attempts[place], charged=False)
            trail.failures -= 1
    if outage:
        trail.outages, trail.uncompared, trail.suspected = site.doubt.outages, 0, False


def hold_back(page: Page, retry_after: float, now: float) -> None:
    trail, seconds = trail_of(page), min(retry_after, page.policy.max_retry_after)
    trail.not_before = now + seconds
    trail.held_for += seconds


def obstacle(page: Page) -> GiveUp | None:
    """Why the page may not be sent again, if it may not."""
    policy, last = page.policy, page.trail and page.trail.last
    if not page.may_retry:
        return GiveUp(Reason.ATTEMPTS, "dont_retry is set")
    if (not last or last.reach is Reach.SITE) and not page.repeatable:
        message = "the request may have been delivered; set retry_unsafe to send it again"
        return GiveUp(Reason.ATTEMPTS, message)
    keeps_being_lied_to = page.trail and page.trail.opinions > 2 * policy.max_attempts
    if page.charged >= policy.max_attempts or (keeps_being_lied_to and page.was_turned_down):
        return GiveUp(Reason.ATTEMPTS, f"max_attempts ({policy.max_attempts}) is spent")
    if page.trail and page.trail.held_for > policy.max_wait:
        return GiveUp(Reason.WAIT, f"it was told to wait for over max_wait ({policy.max_wait:g}s)")
    # After a cut it gets one more attempt, which has no short deadline.
    if page.spent > max(policy.max_wait, MIN_FREE_SECONDS) and not (
        last and last.sign is Sign.OVERDUE
    ):
        return GiveUp(Reason.WAIT, f"max_wait ({policy.max_wait:g}s) is spent")
    return None


def robots_is_forbidden(lease: Lease) -> bool:
    witnesses = len(trail_of(lease.page).refused_by)
    return witnesses >= min(ROBOTS_WITNESSES, lease.rings.size) and not lease.endpoint.rotating


def needs_comparison(page: Page, site: Site) -> bool:
    """Whether its next attempt should wait until the site has served something else.

    Otherwise a page could spend all its attempts within the first second of an outage.
    """
    trail = page.trail
    if not (trail and trail.last and trail.suspected) or trail.failures < 2:
        return False
    if site.last_served > trail.last_serial or site.doubt.trouble or not site.window:
        return False
    sign = trail.last.sign
    if sign is Sign.PAGE_ERROR and not (site.servers or page.is_robots):
        return False
    # To ask again at once after a 429 would be to go faster still.
    if sign is Sign.THROTTLED or _has_one_attempt_left(page, sign):
        return True
    unanswered = sign in SILENT or (page.is_robots and sign in ERROR_STATUSES)
    return unanswered and trail.uncompared >= page.policy.failure_threshold


def seek_second_witness(page: Page, now: float) -> None:
    """A page that only one endpoint has failed keeps its last attempt for another, for a while."""
    trail, policy = trail_of(page), page.policy
    if not (trail.last and trail.charges and page.session is None):
        return
    first, *others = trail.charges.values()
    if first.endpoint.rotating or first.rings.size == 1:
        return
    if trail.sole_witness and not first.rings.has_unused:  # its time is already running
        return
    is_sole = all(each.proxy is first.proxy for each in others)
    if is_sole and _has_one_attempt_left(page, trail.last.sign):
        # It is long enough for a cooling endpoint's probe, and must not end the page or the crawl.
        patience = min(policy.max_wait, policy.max_outage or policy.max_wait)
        trail.sole_witness = first.proxy.label
        trail.avoids_until = now + min(policy.backoff(policy.failure_threshold), patience / 2)


def _has_one_attempt_left(page: Page, sign: Sign) -> bool:
    return page.charged + 1 >= page.policy.max_attempts or (
        sign in ERROR_STATUSES and not (page.error_retries or page.is_robots)
    )
