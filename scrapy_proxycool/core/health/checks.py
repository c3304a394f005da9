"""A success is evidence too. An answer that may be a lie is withheld until it has been checked.

It is genuine once the same route gives a later request an ordinary page, which costs nothing where
there is traffic. Otherwise the route is asked for a control page, or the page is asked for
elsewhere. A page that cannot go elsewhere keeps its answer, unless the route is caught lying.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import replace

from ..events import Verdict
from ..outcome import Answer, Outcome, Sign
from ..pages.lease import Lease
from ..pages.page import Purpose
from ..records import Proxy, Site
from ..states import Cause, Phase
from .answers import Withheld
from .evidence import Evidence
from .registry import Registry
from .suspects import is_believed

WAIT_MEDIANS = 2  # for a page that vouches for the route
MIN_WAIT = 0.25
QUEUED_WAIT = 30.0  # more, where pages are waiting their turn
MAX_OPINIONS = 3


def doubt_of(outcome: Outcome, answer: Answer) -> Outcome:
    """The answer, as the failure that it may be."""
    if answer.status >= 400:
        evidence = f"HTTP {answer.status}"
    elif answer.status >= 300:
        evidence = f"a redirect ({answer.status})"
    else:
        evidence = "a web page for robots.txt" if answer.odd else "one body for several pages"
    phase = Phase.HEADERS if answer.odd else Phase.BODY
    return replace(
        outcome, sign=Sign.REFUSED, cause=Cause.DESTINATION_HTTP, phase=phase, evidence=evidence
    )


def can_go_elsewhere(lease: Lease, answer: Answer) -> bool:
    """A session's step is not repeated once it has had its effect, or has an exit to keep."""
    is_free = lease.session is None or (answer.status >= 400 and not lease.is_pinned)
    return lease.page.repeatable and is_free


def expose_advert(lease: Lease, answer: Answer) -> bool:
    """A body with which the endpoint was caught at another site is a lie here too."""
    proxy, answers = lease.proxy, lease.site.answers
    is_advert = answer.digest == proxy.advert and not answers.is_familiar(answer, proxy.label)
    if is_advert:
        answers.expose(answer)
    return is_advert


def _are_enough(witnesses: set[Proxy], lease: Lease, answer: Answer) -> bool:
    """Lists are full of proxies that tell one lie, so two will do only if one has said more."""
    servers = (each for each in witnesses if each.has_served or each in lease.site.servers)
    is_credible = any(each.sole_answer != answer.digest for each in servers)
    if len(witnesses) > 1 and (is_credible or lease.site.answers.was_accepted(answer)):
        return True
    return len(witnesses) >= max(2, min(MAX_OPINIONS + 1, lease.rings.size))


class Checks:
    def __init__(
        self,
        registry: Registry,
        evidence: Evidence,
        judge: Callable[[Withheld, Verdict, float], None],
        send_control: Callable[[Lease, float], bool],
    ) -> None:
        self._registry, self._evidence = registry, evidence
        self._judge, self._send_control = judge, send_control
        self._deadlines: list[tuple[float, int, Site]] = []
        self._order = itertools.count()

    @property
    def next_deadline(self) -> float | None:
        return self._deadlines[0][0] if self._deadlines else None

    def advance(self, now: float) -> None:
        while self._deadlines and self._deadlines[0][0] <= now:
            self.review(heapq.heappop(self._deadlines)[2], now)

    def withholds(self, lease: Lease, outcome: Outcome, answer: Answer, now: float) -> bool:
        page, site, answers = lease.page, lease.site, lease.site.answers
        repeated = answers.is_repeated(lease, answer) | expose_advert(lease, answer)
        label = lease.proxy.label
        if not (answer.odd or repeated) or answers.is_usual(answer, repeated, label):
            return False
        # With one endpoint there is nobody to compare with.
        alone = lease.rings.size == 1 and not (lease.endpoint.rotating or page.policy.tiers)
        if alone or self._is_confirmed(lease, answer):
            return False
        if answer.status < 400 and not page.policy.control_requests:  # it may have had its effect
            return False
        if repeated:
            answers.distrust(answer)
        if (lease.session or not page.repeatable) and answer.status < 400 and not repeated:
            return False  # logins and forms redirect all the time
        may_get_control = answers.control or (site.leases and not answer.odd)
        if not (can_go_elsewhere(lease, answer) or may_get_control or answers.is_lie(answer)):
            lease.is_in_doubt = True
            return False
        wait = max(MIN_WAIT, WAIT_MEDIANS * site.latencies[page.renders].median)
        held = Withheld(lease, outcome, answer, repeated, self._registry.serial, now + wait)
        answers.withheld.setdefault(label, []).append(held)
        heapq.heappush(self._deadlines, (held.deadline, next(self._order), site))
        return True

    def _is_confirmed(self, lease: Lease, answer: Answer) -> bool:
        """Whether enough other exits have given this page the same answer."""
        page, trail = lease.page, lease.page.trail
        if not (trail and trail.opinions):
            return False
        same = [
            each.lease
            for each in trail.accusations
            if each.lease.answer and each.lease.answer.digest == answer.digest
        ]
        has_witnesses = _are_enough({each.proxy for each in (*same, lease)}, lease, answer)
        if lease.site.answers.is_lie(answer):
            if not (has_witnesses or lease.endpoint.rotating):  # liars may be all that is up
                return False
            needed = page.policy.max_attempts * lease.site.noise.dilution()
            return trail.opinions >= needed and not page.was_turned_down
        if lease.endpoint.rotating:  # any share of its exits may be banned
            return len(same) >= (MAX_OPINIONS if answer.status < 400 else 1)
        return trail.opinions >= MAX_OPINIONS or has_witnesses

    def vouch(self, lease: Lease, now: float) -> None:
        """The route has served an ordinary page, so what it answered before was genuine."""
        answers, label = lease.site.answers, lease.proxy.label
        if any(held.answer == lease.answer for held in answers.withheld.get(label, ())):
            return  # it is the same answer again, to a page that could not be held
        if label in answers.unchecked:
            answers.unchecked.remove(label)
        if label in answers.withheld and not lease.endpoint.rotating:
            self._bear_out(lease.site, label, now, before=lease.serial)

    def control_ended(self, lease: Lease, answer: Answer | None, now: float) -> None:
        """A control request has shown what the route makes of a page that others get."""
        site, label = lease.site, lease.proxy.label
        withheld = site.answers.withheld.get(label, [])
        site.answers.controlled.discard(label)
        for held in withheld if answer else ():
            assert answer
            same_status = answer.odd and answer.status == held.answer.status
            if answer.digest == held.answer.digest or same_status:
                lease.answer = held.answer
                why = "it says so of a page that another proxy just got"
                self._evidence.lied(lease, doubt_of(held.outcome, held.answer), why, now)
                break
        else:
            if answer:
                self._bear_out(site, label, now)
        self._settle(site, label, Verdict.RETRY, now)

    def abandon(self, site: Site, label: str, now: float) -> None:
        """No control can be sent, or the crawl is closing."""
        site.answers.controlled.discard(label)
        self._settle(site, label, Verdict.RETRY, now)

    def review(self, site: Site, now: float) -> None:
        """Check the answers that no page has vouched for in good time."""
        withheld = site.answers.withheld
        for label in list(withheld):
            first = None
            while label in withheld and withheld[label][0] is not first:
                first = withheld[label][0]
                self._review_route(site, label, now)

    def _review_route(self, site: Site, label: str, now: float) -> None:
        answers, withheld = site.answers, site.answers.withheld[label]
        first, lease = withheld[0], withheld[0].lease
        is_probe = lease.route in lease.probed
        if (is_probe or first.answer.digest == lease.proxy.advert) and self._needs_no_proof(first):
            why = "that was its probe" if is_probe else "it has been caught with that body before"
            self._evidence.lied(lease, doubt_of(first.outcome, first.answer), why, now)
        if lease.proxy.standing is None or label in site.closed_routes or not site.window:
            self.abandon(site, label, now)
            return
        threshold = lease.page.policy.failure_threshold
        is_run = len(withheld) >= answers.unlikely_run(withheld[-1].answer, threshold)
        can_be_vouched = site.leases and not lease.endpoint.rotating
        is_queued = any(stall.demand > stall.in_flight for stall in site.stalls.values())
        if is_queued and answers.control and not lease.endpoint.rotating:
            can_be_vouched = True
            if now >= first.deadline and not first.has_waited:
                first.deadline, first.has_waited = now + QUEUED_WAIT, True
                heapq.heappush(self._deadlines, (first.deadline, next(self._order), site))
        if is_run or not can_be_vouched or (now >= first.deadline and label not in site.in_use):
            self._check(site, label, withheld, is_run and not lease.endpoint.rotating, now)

    def _needs_no_proof(self, held: Withheld) -> bool:
        """A known lie may be true this once, which matters where a mistake would cost the page."""
        lease, answers = held.lease, held.lease.site.answers
        is_last_chance = lease.page.repeatable and not (answers.control or held.answer.odd)
        is_safe = can_go_elsewhere(lease, held.answer) or is_last_chance
        return is_safe and answers.is_lie(held.answer)

    def _check(
        self, site: Site, label: str, withheld: list[Withheld], is_run: bool, now: float
    ) -> None:
        answers, first = site.answers, withheld[0]
        lease, answer, control = first.lease, first.answer, site.answers.control
        if any(each.page.via == label for each in site.leases) or label in answers.controlled:
            return
        # These are not worth a request of their own.
        plain_redirect = answer.status < 400 and not first.repeated and not lease.probed
        trusted = lease.endpoint.rotating or (is_believed(lease) and label not in answers.unchecked)
        if not is_run and (plain_redirect or (trusted and answers.is_familiar(answer, label))):
            if not plain_redirect and label not in answers.unchecked:
                answers.unchecked.append(label)
            self._settle(site, label, Verdict.DELIVER, now, before=lease.serial + 1)
        elif control and control.digest != answer.digest and not lease.endpoint.rotating:
            answers.checking.add(label)
            answers.controlled.add(label)
            if not self._send_control(lease, now):
                self.abandon(site, label, now)
        elif self._awaits_others(site, first):
            answers.checking.update([label] if is_run else ())
        elif not (control or lease.endpoint.rotating) and self._all_agree(site, first):
            for other in [each for each in answers.withheld if self._gave(site, each, answer)]:
                answers.checking.discard(other)
                self._settle(site, other, Verdict.DELIVER, now)
        else:
            self.abandon(site, label, now)

    def _awaits_others(self, site: Site, held: Withheld) -> bool:
        """With no control yet, the attempts that were already out will bring one, or will agree."""
        out = (each for each in site.leases if each.page.purpose is Purpose.WORK)
        return not site.answers.control and any(0 < each.serial <= held.awaits for each in out)

    def _all_agree(self, site: Site, held: Withheld) -> bool:
        answers, lease = site.answers, held.lease
        if answers.is_lie(held.answer):
            return False
        firsts = (route[0] for route in answers.withheld.values())
        agreeing = {each.lease.proxy for each in firsts if each.answer.digest == held.answer.digest}
        is_familiar = answers.is_familiar(held.answer, lease.proxy.label)
        return is_familiar or _are_enough(agreeing, lease, held.answer)

    def _gave(self, site: Site, label: str, answer: Answer) -> bool:
        return site.answers.withheld[label][0].answer.digest == answer.digest

    def _bear_out(self, site: Site, label: str, now: float, before: float = math.inf) -> None:
        for held in site.answers.withheld.get(label, ()):
            held.lease.is_checked = held.lease.serial < before
        self._settle(site, label, Verdict.DELIVER, now, before)

    def _settle(
        self, site: Site, label: str, verdict: Verdict, now: float, before: float = math.inf
    ) -> None:
        withheld = site.answers.withheld.pop(label, [])
        if later := [each for each in withheld if each.lease.serial >= before]:
            site.answers.withheld[label] = later
        elif label not in site.answers.controlled:
            site.answers.checking.discard(label)
        for held in withheld:
            if held.lease.serial < before:
                is_false = held.lease.is_stale and site.answers.is_lie(held.answer)
                stands = not (can_go_elsewhere(held.lease, held.answer) or is_false)
                held.lease.is_in_doubt = verdict is not Verdict.DELIVER
                self._judge(held, Verdict.DELIVER if stands else verdict, now)
