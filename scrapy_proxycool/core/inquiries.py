"""Pages whose results are withheld until their doubts are settled, and how each one ends."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace

from . import account
from .content import Look
from .controls import Need
from .events import GiveUp, Judged, PoolEvent, Verdict
from .first_page import FirstPage
from .outcome import Sign
from .page import Doubt, Page
from .records import Site
from .results import Results
from .waiting.dispatch import Dispatch
from .witnesses import Inquiry, Witnesses

BUDGET_WAIT = 30.0  # seconds, for which an answer may wait until a second opinion can be afforded


class Inquiries:
    def __init__(
        self,
        dispatch: Dispatch,
        results: Results,
        witnesses: Witnesses,
        events: list[PoolEvent],
        on_filed: Callable[[Site, float], None],
    ) -> None:
        self._dispatch, self._results, self._events = dispatch, results, events
        self._evidence, self._controls = dispatch.evidence, dispatch.controls
        self._witnesses, self._first_page = witnesses, FirstPage(dispatch, results, witnesses)
        self._on_filed = on_filed
        self.by_site: dict[Site, dict[Page, Inquiry]] = {}

    def open(self, doubt: Doubt, now: float) -> Verdict | GiveUp:
        """After WITHHOLD, a `Judged` event will follow."""
        page = doubt.lease.page
        page.held_for += account.told_to_wait(doubt)
        page.holds += doubt.outcome.is_told and account.is_told_alone(doubt)
        inquiry = Inquiry(doubt.lease, self.trace_back(doubt, now))
        self._file(inquiry, now)
        held = self.by_site[inquiry.doubt.lease.site].values()
        return self._step(inquiry, {each.doubt.kind for each in held if each.copies}, now)

    def review(self, site: Site, now: float) -> None:
        has_changed = site in self.by_site
        while has_changed:  # one page that is accepted may show others to be ordinary
            has_changed = False
            leading: set[Hashable] = set()
            for inquiry in list(self.by_site.get(site, {}).values()):
                if (verdict := self._step(inquiry, leading, now)) is not Verdict.WITHHOLD:
                    self._events.append(Judged(inquiry.lease.page, verdict))
                    has_changed |= verdict in (Verdict.DELIVER, Verdict.SUBSTITUTE)

    def trace_back(self, doubt: Doubt, now: float) -> Doubt:
        """A refusal at the end of a redirect is laid on the redirect, once it has come again."""
        page, outcome = doubt.lease.page, doubt.outcome
        origin = page.redirected_by
        if not (
            origin and origin.answer and outcome.is_refusal and self._evidence.is_damning(doubt)
        ):
            return doubt
        refusals = [e for e in page.doubts if e.lease.url == page.url and e.outcome.is_refusal]
        is_known = self._evidence.case(origin.site).tally(origin.answer.target).overturned
        if len(refusals) < page.policy.failure_threshold and not (is_known or outcome.is_reported):
            return doubt
        for each in refusals:
            self._evidence.withdraw(each)
        page.url, page.redirects = origin.url, []
        refusal = replace(outcome, sign=Sign.REFUSED, retry_after=None)
        self._results.doubted(
            traced := Doubt(origin, refusal, origin.answer.target, now), now, is_late=True
        )
        return traced

    # One step towards the verdict

    def _step(self, inquiry: Inquiry, leading: set[Hashable], now: float) -> Verdict | GiveUp:
        """`leading`: the kinds of answer for which another page is finding witnesses already."""
        inquiry.awaits, inquiry.until = (), None
        if inquiry.doubt.is_answer:
            verdict = self._of_answer(inquiry, leading, now)
        else:
            verdict = self._of_failure(inquiry, now)
        if verdict is Verdict.DELIVER and self._reopen_for_redirect(inquiry, now):
            return self._step(inquiry, leading, now)
        return verdict if verdict is Verdict.WITHHOLD else self._close(inquiry, verdict, now)

    def _of_failure(self, inquiry: Inquiry, now: float) -> Verdict | GiveUp:
        doubt, page = inquiry.doubt, inquiry.lease.page
        case = self._evidence.case(doubt.lease.site)
        verdict = account.of_failure(
            page, case, now, may_ask_again=self._witnesses.may_ask_again(doubt.lease)
        )
        if self._controls.is_closing:
            return Verdict.RETRY if verdict is Verdict.WITHHOLD else verdict
        if verdict is Verdict.WITHHOLD:
            inquiry.awaits = tuple(each for each in page.standing_doubts if each.is_open)
        elif verdict is Verdict.RETRY and (until := account.not_before(doubt, case)) > now:
            inquiry.until = until
            return Verdict.WITHHOLD
        elif verdict is Verdict.RETRY and account.has_heard_enough(page, case):
            page.barred = account.exits_heard(page)
            page.barred_until = account.awaits_exits_until(page, case)
        return verdict

    def _of_answer(self, inquiry: Inquiry, leading: set[Hashable], now: float) -> Verdict | GiveUp:
        doubt, lease = inquiry.doubt, inquiry.doubt.lease
        case = self._evidence.case(lease.site)
        if lease.sighting:  # other pages may have got its words meanwhile
            doubt.kind = lease.site.truth.kind_of(lease.sighting)
        if inquiry.is_same_page or self._results.is_ordinary(lease) or account.is_agreed(doubt):
            return Verdict.DELIVER
        if verdict := self._witnesses.for_a_better(inquiry) or account.of_answer(doubt, case):
            return verdict
        if self._controls.is_closing:  # the next run can ask again, where that does no harm
            return Verdict.RETRY if lease.replica else Verdict.DELIVER
        if lease.sighting and not lease.site.truth.has_history:
            verdict = self._first_page.judge(inquiry, self.by_site[lease.site], now)
        else:
            verdict = self._hear_witnesses(inquiry, leading, now)
        if verdict is not Verdict.DELIVER:
            return verdict
        if self._witnesses.is_worth_a_retry(inquiry):
            return Verdict.RETRY
        until = doubt.raised_at + lease.page.policy.trial_timeout / 2
        if now < until and self._can_only_wait(doubt):
            inquiry.until = until
            return Verdict.WITHHOLD
        return Verdict.DELIVER

    def _can_only_wait(self, doubt: Doubt) -> bool:
        """Whether nothing speaks for a thin page but the requests that are out may tell of it."""
        lease, sighting = doubt.lease, doubt.lease.sighting
        if lease.replica or not sighting or account.has_come_before(doubt):
            return False
        site = lease.site
        if site.has_served_through(lease.proxy) and not site.truth.has_new_flaw(sighting):
            return False
        is_known = sighting.shape.is_trusted or self._evidence.case(site).tally(doubt.kind).stood
        is_news = sighting.content.look is Look.THIN and not is_known
        return bool(is_news and lease.page.repeatable and self._dispatch.breakers.leases)

    def _hear_witnesses(self, inquiry: Inquiry, leading: set[Hashable], now: float) -> Verdict:
        doubt, lease = inquiry.doubt, inquiry.doubt.lease
        case = self._evidence.case(lease.site)
        witnesses = account.witnesses_of(doubt)
        needed = account.witnesses_needed(doubt, lease.page, case)
        if case.is_full(lease.proxy) or lease.endpoint.rotating or doubt.is_wall_like:
            needed = max(needed, 2)  # its route's word is not enough
        is_confirmed = sum(each.is_charged for each in witnesses) >= needed
        # Copies that found the page gone say nothing for the route that brought it.
        is_confirmed &= not doubt.is_open or account.has_come_before(doubt)
        if is_confirmed and needed > 1 and doubt.is_suspect and account.may_be_outage(witnesses):
            needed = len(witnesses) + 1
        elif is_confirmed and not inquiry.copies_out:
            return Verdict.DELIVER
        inquiry.awaits = tuple(each for each in witnesses if each.is_open)
        missing = needed - len(witnesses)
        need = Need.of_witness(doubt, case)
        # Until a kind has proved true or false, one page finds witnesses for all that share it.
        is_unproven = need is not Need.ROUTINE and not case.tally(doubt.kind).overturned
        if is_unproven and (inquiry.copies or missing > 0):
            if doubt.kind in leading and not inquiry.copies:
                return Verdict.WITHHOLD
            leading.add(doubt.kind)
        if missing > 0 and self._is_its_own_witness(doubt):
            self._controls.spend(lease.site)
            return Verdict.RETRY
        if missing > 0 and now < inquiry.rests_until:
            inquiry.until = inquiry.rests_until
            return Verdict.WITHHOLD
        self._witnesses.send_copies(inquiry, missing, now)
        if inquiry.awaits or inquiry.copies_out:
            return Verdict.WITHHOLD
        # While other pages keep the crawl busy, they earn a copy, or show a wall by getting it too.
        may_learn = lease.replica and need is not Need.ROUTINE
        if may_learn and lease.site.demand and now < (until := doubt.raised_at + BUDGET_WAIT):
            inquiry.until = until
            return Verdict.WITHHOLD
        return Verdict.DELIVER

    def _is_its_own_witness(self, doubt: Doubt) -> bool:
        """A page that may not be copied may still be retried, if all that it got is an error."""
        lease, site = doubt.lease, doubt.lease.site
        case = self._evidence.case(site)
        if lease.replica or not (lease.answer and lease.answer.status >= 400):
            return False
        can_go = lease.page.repeatable and not lease.is_pinned and lease.rings.size > 1
        is_needed = case.is_full(lease.proxy) or not site.controls
        return (
            can_go and is_needed and self._controls.can_afford(site, Need.of_witness(doubt, case))
        )

    def _reopen_for_redirect(self, inquiry: Inquiry, now: float) -> bool:
        """A block page looks the same to everybody, so the redirect itself has to be checked."""
        lease, sighting = inquiry.lease, inquiry.lease.sighting
        if not sighting or sighting.content.look is Look.RICH or sighting.shape.is_trusted:
            return False
        checked = inquiry.doubt.lease.serial  # the hops are checked from the last to the first
        hops = (e for e in reversed(lease.page.redirects) if e.answer and e.answer.target)
        origin = next((each for each in hops if each.serial < checked), None)
        can_check = origin and (origin.replica or self._witnesses.may_ask_again(lease))
        if not (origin and origin.answer and can_check):
            return False
        self._unfile(inquiry)
        # The exits that got the target like everybody else are the best witnesses of the redirect.
        for each in account.witnesses_of(inquiry.doubt):
            self._evidence.withdraw(each)
        lease.page.tried[:] = [origin.proxy.address]
        unusual = replace(inquiry.doubt.outcome, sign=Sign.UNUSUAL, evidence="a redirect")
        inquiry.doubt, inquiry.copies = Doubt(origin, unusual, origin.answer.target, now), 0
        self._results.doubted(inquiry.doubt, now, is_late=True)
        self._file(inquiry, now)
        return True

    def _close(self, inquiry: Inquiry, verdict: Verdict | GiveUp, now: float) -> Verdict | GiveUp:
        doubt, lease, page = inquiry.doubt, inquiry.lease, inquiry.lease.page
        self._unfile(inquiry)
        for copy in [each for each in inquiry.copies_out if self._dispatch.withdraw(each, now)]:
            self._witnesses.copy_ended(copy, None, None)  # it had yet to leave
        if verdict is Verdict.DELIVER:
            self._results.accept(lease, now)
            return verdict
        if doubt.is_answer:
            self._results.reject(doubt, now)
            if (session := doubt.lease.session) and account.needs_another_exit(doubt):
                self._dispatch.admission.sessions.move_on(session, doubt.lease)
        if verdict is Verdict.SUBSTITUTE and page.substitute:
            self._results.delivered(page.substitute, now, page=page)
            return verdict
        if isinstance(verdict, GiveUp):
            self._results.give_up(doubt, now)
        elif doubt.lease is not lease:
            page.url, page.redirects = doubt.lease.url, []
            return Verdict.RESTART
        return verdict

    def _file(self, inquiry: Inquiry, now: float) -> None:
        site = inquiry.doubt.lease.site
        self.by_site.setdefault(site, {})[inquiry.lease.page] = inquiry
        site.withheld += 1
        inquiry.is_open = True
        self._on_filed(site, now)

    def _unfile(self, inquiry: Inquiry) -> None:
        site = inquiry.doubt.lease.site
        del self.by_site[site][inquiry.lease.page]
        site.withheld -= 1
        inquiry.is_open = False
        if not site.withheld:
            del self.by_site[site]
