"""What becomes of the page? How many witnesses it needs, and what those that it has amount to.

Everything here is derived from the page's doubts and its site's tallies, and changes nothing.
"""

from __future__ import annotations

import math
from collections import Counter

from .content import Look
from .events import GiveUp, Reason, Verdict
from .evidence import Case
from .outcome import ERROR_STATUSES, OVERLOADS, Reach, Sign
from .page import Doubt, Page
from .policy import Policy

FALSE_LOSS = 1e-4  # of the pages that are given up, the share that may have been merely unlucky
MOST_WITNESSES = 30
USUAL_ATTEMPTS = Policy().max_attempts
# For the first answer of its kind: a short page that several URLs got, an odd one, and a status.
WALL_WITNESSES, SUSPECT_WITNESSES, STATUS_WITNESSES = 6, 4, 2
FIRST_WITNESSES = {Look.RICH: 1, Look.PLAIN: 6, Look.THIN: 9}  # through proxies that are unknown
MANY_EXITS = 20  # that must refuse a page or give a poor one, while most of the list may be banned
OTHER_EXITS_WAIT = 60.0  # seconds, for those that are cooling
# Even with no time to wait, a page may pass over a few proxies that fail at once.
MIN_FREE_SECONDS = 1.0


def witnesses_needed(doubt: Doubt, page: Page, case: Case) -> int:
    """How many sound routes must end the page's attempt this way before that is its own."""
    tally, least = case.tally(doubt.kind), _fewest_witnesses(doubt, page, case)
    gives_up_sooner = page.policy.max_attempts < USUAL_ATTEMPTS  # by the user's choice
    # A site's load passes, so it may meet a good page again and again whatever was blamed before.
    strays = tally.overturned if doubt.outcome.sign in OVERLOADS else tally.strays
    if strays < 1 or gives_up_sooner:
        return least
    return max(least, _to_rule_out_chance(strays, tally.stood, case.pages))


def _fewest_witnesses(doubt: Doubt, page: Page, case: Case) -> int:
    policy, stood = page.policy, case.tally(doubt.kind).stood
    if doubt.outcome.sign in ERROR_STATUSES and not page.is_robots:
        # As Scrapy would, unless that status has mostly met good pages.
        is_passing = page.error_attempts > 1 and case.is_discredited(doubt.lease, doubt.kind)
        return policy.max_attempts if is_passing else min(page.error_attempts, policy.max_attempts)
    if not doubt.is_answer:
        is_familiar = stood >= policy.failure_threshold and "max_attempts" not in policy.stated
        return policy.failure_threshold if is_familiar else policy.max_attempts
    if case.is_discredited(doubt.lease, doubt.kind):
        return policy.max_attempts
    return max(1, unheard_witnesses(doubt, case))


def unheard_witnesses(doubt: Doubt, case: Case) -> int:
    """What the answer's kind still lacks. One that passed on a single word has proved nothing."""
    return first_witnesses(doubt) - case.tally(doubt.kind).seconded


def _to_rule_out_chance(strays: float, stood: float, pages: float) -> int:
    """The least n for which by_chance ** n <= FALSE_LOSS * truly."""
    strays += math.sqrt(strays) - 1  # it leans high, since too low loses pages
    by_chance = strays / (strays + pages + 1)  # that a good page fails once
    truly = (stood + 0.01) / (stood + pages + 1)  # that a page is bad
    return min(math.ceil(math.log(FALSE_LOSS * truly, by_chance)), MOST_WITNESSES)


def first_witnesses(doubt: Doubt) -> int:
    """For the first answer of its kind."""
    lease = doubt.lease
    is_honest = lease.proxy.has_served or lease.proxy.agreed_at not in ("", lease.site.site)
    is_unknown = not (lease.site.has_pages or is_honest)
    if lease.sighting is None:
        # A redirect may lead to a wall, and a crawl's lone first page has no other to show it.
        is_alone = not lease.site.has_pages and lease.site.withheld == 1
        return WALL_WITNESSES if lease.is_redirect and is_alone else STATUS_WITNESSES + is_unknown
    look = lease.sighting.content.look
    if not lease.site.has_pages and lease.site.truth.is_weak(lease.sighting):
        return MANY_EXITS
    if is_unknown and lease.page.redirected_by:  # the rest of the budget is for the redirect
        return min(FIRST_WITNESSES[look], SUSPECT_WITNESSES)
    if is_unknown:
        return FIRST_WITNESSES[look]
    # With no history at the site, only a lack of text speaks against a page.
    has_history = lease.site.has_pages or lease.site.truth.has_history
    is_suspect = doubt.is_suspect if has_history else look is Look.THIN
    if is_suspect:
        # Once a wall has stood its like pass easily, so chance must seldom bring that about.
        if doubt.is_wall_like:
            return WALL_WITNESSES
        return STATUS_WITNESSES if lease.sighting.shape.is_varied else SUSPECT_WITNESSES
    return STATUS_WITNESSES if has_history and lease.site.truth.is_odd(lease.sighting) else 1


def witnesses_of(held: Doubt) -> list[Doubt]:
    """The attempts that got the same answer, and for a page those that found it gone since."""
    is_page = _is_page(held)
    alike = [
        each
        for each in held.lease.page.doubts
        if each.lease.url == held.lease.url
        and not each.is_cleared
        and (each.is_like(held) or (is_page and each.is_answer and not _is_page(each)))
    ]
    # An endpoint that has served nothing is one witness, however often it is asked.
    return list({e if e.lease.proxy.has_served else e.lease.exit: e for e in alike}.values())


def second_opinions(held: Doubt) -> int:
    return sum(each is not held and each.is_like(held) for each in witnesses_of(held))


def needs_another_exit(doubt: Doubt) -> bool:
    """Whether a session should move for its second opinion, as no control can test its exit.

    One that cannot log in again has more to lose, so it moves only for damage in transit.
    """
    lease = doubt.lease
    if lease.site.controls or not lease.sighting:
        return False
    is_flawed = lease.site.truth.has_new_flaw(lease.sighting)
    return is_flawed or (lease.page.can_log_in_again and doubt.is_suspect)


def of_answer(doubt: Doubt, case: Case) -> Verdict | GiveUp | None:
    """A retry, if the answer is likely false. None if it is worth withholding."""
    page, tally = doubt.lease.page, case.tally(doubt.kind)
    if doubt.is_cleared and tally.overturned:
        return obstacle(page) or Verdict.RETRY
    if not case.is_discredited(doubt.lease, doubt.kind):
        return None
    witnesses = witnesses_of(doubt)
    if len(witnesses) >= witnesses_needed(doubt, page, case) and not may_be_outage(witnesses):
        return None
    # Too few exits may be left ever to convince.
    is_endless = len(_alike(doubt, page)) >= 2 * MOST_WITNESSES
    if why := obstacle(page) or (exhausted(page) if is_endless else None):
        return why if doubt.lease.sighting else None  # a status may be its own, as its route shows
    return Verdict.RETRY


def is_agreed(held: Doubt) -> bool:
    """Whether two exits got the same words, of a full page that no other URL has got."""
    lease, sighting = held.lease, held.lease.sighting
    if not (sighting and lease.site.truth.has_history and lease.site.truth.has_own_words(sighting)):
        return False
    return _is_seconded(held)


def _is_seconded(held: Doubt) -> bool:
    others = (each.lease for each in _alike(held, held.lease.page))
    return any(each.exit != held.lease.exit and each.got_the_same(held.lease) for each in others)


def may_be_outage(witnesses: list[Doubt]) -> bool:
    """Whether pages have been served only since they all came, as after maintenance or a ban."""
    if not witnesses:
        return False
    first = min(witnesses, key=lambda each: each.lease.serial).lease
    return max(each.follows for each in witnesses) < first.serial < first.last_served


def is_last_answer(doubt: Doubt, page: Page) -> bool:
    """Whether the page has been asked often enough. It does not end on an outvoted answer."""
    answers = [each for each in page.doubts if each.is_answer and each.lease.page is page]
    votes = len(_alike(doubt, page))
    is_outvoted = any(len(_alike(each, page)) > votes for each in answers)
    return len(answers) >= (MOST_WITNESSES if is_outvoted else page.policy.max_attempts)


def rival_of(doubt: Doubt, case: Case) -> Doubt | None:
    """Another page or redirect that could be true, and that the URL has got more often or since."""
    page, alike = doubt.lease.page, _alike(doubt, doubt.lease.page)
    votes = 0 if doubt.is_suspect and may_be_outage(alike) else len(alike)
    others = (e for e in page.doubts if e.lease.url == doubt.lease.url and e not in alike)
    if _has_proved_its_words(doubt):  # whereas nobody has seen where a redirect leads
        others = (each for each in others if not each.lease.is_redirect)
    credible = (e for e in others if _is_page(e) and not case.is_discredited(e.lease, e.kind))
    return next((each for each in credible if len(_alike(each, page)) > votes), None)


def _has_proved_its_words(doubt: Doubt) -> bool:
    """Whether they differ with the URL, and not with the exit."""
    lease, sighting = doubt.lease, doubt.lease.sighting
    is_tried = sighting and (sighting.shape.is_varied or sighting.shape in lease.page.contrasted)
    return bool(is_tried and not doubt.is_wall_like and _is_seconded(doubt))


def _is_page(doubt: Doubt) -> bool:
    """Whether it is a page or a redirect, and not an error."""
    return doubt.is_answer and doubt.lease.answer is not None and doubt.lease.answer.status < 400


def has_come_before(doubt: Doubt) -> bool:
    return len(_alike(doubt, doubt.lease.page)) > 1


def _alike(doubt: Doubt, page: Page) -> list[Doubt]:
    return [e for e in page.doubts if e.is_like(doubt) and e.lease.url == doubt.lease.url]


def of_failure(page: Page, case: Case, now: float, *, may_ask_again: bool) -> Verdict | GiveUp:
    """WITHHOLD while it has failed often enough, but its routes have yet to be shown sound."""
    if why := obstacle(page):
        return why
    # After a long attempt or very many, it is cheaper to settle each doubt than to try again.
    is_dear = len(page.doubts) > 2 * page.policy.max_attempts
    waiting = (each for each in page.standing_doubts if each.is_open)
    if any(is_dear or each.lease.elapsed > OTHER_EXITS_WAIT for each in waiting):
        return Verdict.WITHHOLD
    if _weight(page, case) < 1 or awaits_exits_until(page, case) > now:
        return Verdict.RETRY
    if any(each.is_open for each in page.standing_doubts):
        return Verdict.WITHHOLD
    is_unbound = may_ask_again and page.policy.max_attempts >= USUAL_ATTEMPTS
    return Verdict.RETRY if is_unbound and may_be_outage(page.standing_doubts) else exhausted(page)


def _weight(page: Page, case: Case) -> float:
    """The page's failures, each as its part of the witnesses for its kind."""
    doubts = [each for each in page.standing_doubts if each.lease.page is page]
    if doubts and doubts[-1].outcome.is_reported:  # and so were the like answers before it
        failures = [doubts[-1]] * len(doubts)
    else:
        failures = [each for each in doubts if not (each.is_answer or _was_too_fast(each))]
    earlier = sum(each.charged for each in page.earlier) / page.policy.max_attempts
    return round(earlier + sum(1 / witnesses_needed(each, page, case) for each in failures), 6)


def _was_too_fast(doubt: Doubt) -> bool:
    """By what has been learned since."""
    pace = doubt.lease.site.pace
    is_limit = doubt.kind in pace.crowding.kinds
    return is_limit and pace.learned is not None and pace.learned.explains(doubt.lease.serial)


def awaits_exits_until(page: Page, case: Case) -> float:
    """For a while, a page is not given up on the word of too few addresses."""
    policy, doubts = page.policy, page.standing_doubts
    if not doubts or doubts[-1].lease.is_pinned or policy.max_attempts < USUAL_ATTEMPTS:
        return -math.inf
    last = doubts[-1]
    can_compare = last.lease.site.has_pages and not page.is_robots
    has_sound_exit = can_compare and any(each.lease.proxy.has_served for each in doubts)
    # Where good pages fail like this too, the few exits that are in service may be overworked.
    tally = case.tally(last.kind)
    wanted = policy.max_attempts if tally.strays > tally.stood else 2
    has_got_past = not last.outcome.is_reported and any(each.is_answer for each in page.doubts)
    if last.outcome.sign is Sign.REFUSED and (has_got_past or not has_sound_exit):
        wanted = MANY_EXITS
    exits, rings = len({each.lease.exit for each in doubts if not each.is_answer}), last.lease.rings
    if exits >= min(wanted, rings.size):
        return -math.inf
    # One that is cooling is awaited only so long, but one that is merely busy will come.
    is_busy = len(rings.working) - len(last.lease.site.closed_routes) > exits
    return doubts[0].raised_at + min(math.inf if is_busy else OTHER_EXITS_WAIT, policy.max_wait / 2)


def has_heard_enough(page: Page, case: Case) -> bool:
    """Whether only another exit could still change its fate."""
    return _weight(page, case) >= 1


def exits_heard(page: Page) -> frozenset[str]:
    """Those that have given their word on the page, or have failed it again and again for free."""
    failures = Counter(each.lease.proxy.address for each in page.doubts)
    spent = (address for address, count in failures.items() if count > page.policy.max_attempts)
    return frozenset((*spent, *(each.lease.proxy.address for each in page.standing_doubts)))


def not_before(doubt: Doubt, case: Case) -> float:
    """When the page may go again. Its last attempt waits out what may be passing trouble."""
    page = doubt.lease.page
    doubts, policy = page.standing_doubts, page.policy.for_cause(doubt.outcome.cause)
    wait = told_to_wait(doubt)
    if len(doubts) > 1 and doubt in doubts and _may_pass(doubt, case):
        is_last = _weight(page, case) + 1 / witnesses_needed(doubt, page, case) >= 0.999
        wait = max(wait, min(policy.cooldown, policy.max_wait)) if is_last else wait
    return doubt.raised_at + wait


def _may_pass(doubt: Doubt, case: Case) -> bool:
    """Whether it may be an outage that no control can rule out, or a limit that is yet unknown."""
    page, site = doubt.lease.page, doubt.lease.site
    is_silent = site.last_served < page.standing_doubts[0].lease.serial
    others = (each for run in case.runs.values() for each in run if each.lease.page is not page)
    is_rife = not case.tally(doubt.kind).stood and any(each.kind == doubt.kind for each in others)
    return site.has_pages and (is_rife or (is_silent and not site.controls))


def told_to_wait(doubt: Doubt) -> float:
    """The seconds of a Retry-After that are the page's own, and not just its route's."""
    lease, outcome = doubt.lease, doubt.outcome
    if not outcome.retry_after:
        return 0.0
    if outcome.is_told and not (lease.endpoint.rotating or is_told_alone(doubt)):
        return 0.0
    return min(outcome.retry_after, lease.page.policy.max_retry_after)


def is_told_alone(doubt: Doubt) -> bool:
    """Whether its page is told to wait again, though the site has served others meanwhile."""
    lease = doubt.lease
    earlier = (e for e in lease.page.doubts if e.outcome.is_told and e.lease.serial < lease.serial)
    return any(
        each.lease.serial < lease.site.last_served
        and doubt.raised_at < each.raised_at + (each.outcome.retry_after or 0.0)
        for each in earlier
    )


def obstacle(page: Page) -> GiveUp | None:
    """Why the page may not be sent again, whoever was at fault."""
    policy = page.policy
    last = next((each.outcome for each in reversed(page.doubts) if each.lease.page is page), None)
    if not page.may_retry:
        return GiveUp(Reason.ATTEMPTS, "dont_retry is set")
    if (not last or last.reach is Reach.SITE) and not page.repeatable:
        message = "the request may have been delivered; set retry_unsafe to send it again"
        return GiveUp(Reason.ATTEMPTS, message)
    told = [each.lease for each in page.doubts if each.outcome.is_told][-MOST_WITNESSES:]
    is_told_most = len(told) == MOST_WITNESSES and told[0].site.last_served > told[-2].serial
    if page.holds >= policy.max_attempts or is_told_most:
        return GiveUp(Reason.ATTEMPTS, "it keeps being told to wait, while other pages are served")
    if page.held_for > policy.max_wait:
        return GiveUp(Reason.WAIT, f"it was told to wait for over max_wait ({policy.max_wait:g}s)")
    # After a cut it gets one more attempt, which has no short deadline.
    was_cut = last and last.sign is Sign.OVERDUE
    if page.spent > max(policy.max_wait, MIN_FREE_SECONDS) and not was_cut:
        return GiveUp(Reason.WAIT, f"max_wait ({policy.max_wait:g}s) is spent")
    return None


def exhausted(page: Page) -> GiveUp:
    if page.is_spent:
        return GiveUp(Reason.ATTEMPTS, f"max_attempts ({page.policy.max_attempts}) is spent")
    return GiveUp(Reason.ATTEMPTS, "it fails through proxies that get the site's other pages")
