"""Pages whose results are withheld until their doubts are settled, and how each one ends."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

from . import account
from .content import Look
from .controls import Need
from .events import GiveUp, Judged, PoolEvent, Verdict
from .outcome import Sign
from .page import Doubt, Lease, Page, Purpose
from .records import Site
from .results import Results
from .states import State
from .waiting.dispatch import Dispatch

SPARE_COPIES = 8  # for those that fail on the way
BUDGET_WAIT = 30.0  # seconds, for which an answer may wait until a second opinion can be afforded


@dataclass(slots=True, eq=False)
class Inquiry:
    lease: Lease  # whose result is withheld
    doubt: Doubt  # about that, or about the redirect that led to it
    copies: int = 0
    copies_out: list[Page] = field(default_factory=list)
    has_better: bool = False  # a copy got an answer that is likelier to be true
    is_same_page: bool = False  # a copy got the same page in a trusted shape, or a worse one
    was_controlled: bool = False  # and the control showed nothing
    rests_until: float = 0.0  # a copy has got a 429, and more at once would be wasted
    awaits: tuple[Doubt, ...] = ()  # those that their routes have yet to settle
    until: float | None = None  # or else the time that it waits for


class Inquiries:
    def __init__(
        self,
        dispatch: Dispatch,
        results: Results,
        events: list[PoolEvent],
        on_filed: Callable[[Site, float], None],
    ) -> None:
        self._dispatch, self._results, self._events = dispatch, results, events
        self._evidence, self._controls = dispatch.evidence, dispatch.controls
        self._on_filed = on_filed
        self.by_site: dict[Site, dict[Page, Inquiry]] = {}
        self._subjects: dict[Page, Inquiry] = {}  # of the copies that are out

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
            page, case, now, may_ask_again=self._may_ask_again(doubt.lease)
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
        if verdict := self._for_a_better(inquiry) or account.of_answer(doubt, case):
            return verdict
        if self._controls.is_closing:  # the next run can ask again, where that does no harm
            return Verdict.RETRY if lease.replica else Verdict.DELIVER
        if not lease.site.truth.has_history and self._awaits_contrast(inquiry, now):
            return Verdict.WITHHOLD
        if lease.sighting and not lease.site.truth.has_history:
            verdict = self._of_first_page(inquiry, now)
        else:
            verdict = self._hear_witnesses(inquiry, leading, now)
        if verdict is not Verdict.DELIVER:
            return verdict
        if self._is_worth_a_retry(inquiry):
            if lease.session and account.needs_another_exit(doubt):
                self._dispatch.admission.sessions.move_on(lease.session, lease)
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
        self._send_copies(inquiry, missing, now)
        if inquiry.awaits or inquiry.copies_out:
            return Verdict.WITHHOLD
        # While other pages keep the crawl busy, they earn a copy, or show a wall by getting it too.
        may_learn = lease.replica and need is not Need.ROUTINE
        if may_learn and lease.site.demand and now < (until := doubt.raised_at + BUDGET_WAIT):
            inquiry.until = until
            return Verdict.WITHHOLD
        return Verdict.DELIVER

    def _is_worth_a_retry(self, inquiry: Inquiry) -> bool:
        """Whether all has been heard, and the answer is outvoted or short of witnesses."""
        doubt, lease, page = inquiry.doubt, inquiry.doubt.lease, inquiry.lease.page
        is_spent = account.is_last_answer(doubt, page) or account.obstacle(page)
        if is_spent or self._results.is_ordinary(lease):
            return False
        case = self._evidence.case(lease.site)
        rival = account.rival_of(doubt, case)
        if self._may_ask_again(lease):
            # A false error looks like a true one, and its route may have stopped lying since.
            is_error = lease.answer is not None and lease.answer.status >= 400
            needed = max(account.witnesses_needed(doubt, page, case), 1 + is_error)
            if not (lease.site.truth.has_history or doubt.is_wall_like):
                needed = min(needed, account.SUSPECT_WITNESSES)  # where few exits get through
            return bool(rival) or 1 + account.second_opinions(doubt) < needed
        # On healthy proxies a page that is outvoted is likely a link that works only once.
        has_flaws = bool(lease.sighting and lease.site.truth.is_altered(lease.sighting))
        is_moved = rival and not (rival.lease.sighting or lease.site.truth.has_history)
        return bool(rival and (has_flaws or is_moved or account.has_come_before(doubt)))

    def _may_ask_again(self, lease: Lease) -> bool:
        """Only where answers have been proving false is one given up with no better in hand."""
        may_repeat = lease.page.repeatable and lease.page.policy.control_requests
        return self._controls.is_alert and may_repeat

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

    def _for_a_better(self, inquiry: Inquiry) -> Verdict | None:
        """A copy's page will do, unless it lacked cookies. Then it is only the last resort."""
        page, answer = inquiry.lease.page, inquiry.lease.answer
        copies = (each.lease for each in page.standing_doubts if each.lease.page is not page)
        # A copy of a redirect's target says nothing of the redirect.
        for copy in (each for each in copies if each.url == inquiry.doubt.lease.url):
            if not page.substitute and self._results.is_ordinary(copy):  # it has been trusted since
                page.substitute, inquiry.has_better = copy, True
        is_gone = not inquiry.has_better and answer is not None and answer.status >= 400
        is_alike = page.substitute and page.substitute.url == inquiry.lease.url
        if is_alike and (is_gone or (inquiry.has_better and not page.has_cookies)):
            return Verdict.SUBSTITUTE
        return Verdict.RETRY if inquiry.has_better else None

    def _of_first_page(self, inquiry: Inquiry, now: float) -> Verdict | GiveUp:
        """With no history, the best of the answers is believed once enough exits have answered."""
        site, page = inquiry.lease.site, inquiry.lease.page
        candidates = self._candidates(site)
        best = max(candidates, key=self._merit, default=inquiry.doubt)
        if best not in page.doubts:
            return Verdict.WITHHOLD  # the page that holds the best answer decides for all
        sighting, patience = best.lease.sighting, page.policy.trial_timeout
        assert sighting
        heard = {each.lease.exit for each in candidates}
        first_at = min((each.raised_at for each in candidates), default=now)
        if self._has_rivals(best, heard) and now < (until := first_at + patience / 2):
            inquiry.until = until
            return Verdict.WITHHOLD

        needed = account.first_witnesses(best)
        if not best.lease.endpoint.rotating:
            needed = min(needed, best.lease.rings.size)
        # Other exits may be getting pages that leave no shape here, such as by a redirect.
        has_served = any(site.has_served_through(each.lease.proxy) for each in candidates)
        if site.has_pages and not has_served and site.truth.is_weak(sighting):
            return self._disbelieve(best, page)
        if len(heard) >= needed:
            return self._believe(best, inquiry, now)
        if self._seek_first_witnesses(inquiry, needed, len(heard), now):
            return Verdict.WITHHOLD
        is_poor = site.truth.is_poor(sighting)  # as a liar's page is
        agreeing = {each.lease.exit for each in candidates if each.lease.got_the_same(best.lease)}
        if (len(agreeing) > 1 and not is_poor) or self._evidence.case(site).voices <= len(heard):
            return self._believe(best, inquiry, now)
        if is_poor:
            return self._disbelieve(inquiry.doubt, page)
        # Its page is not damned, since another exit may yet get the same.
        self._evidence.convict_route(inquiry.doubt, "more proxies fail at the site", now)
        return account.obstacle(page) or Verdict.RETRY

    def _seek_first_witnesses(self, inquiry: Inquiry, needed: int, heard: int, now: float) -> bool:
        """Returns whether to wait: for copies or, if those failed, for the site's other pages."""
        page, raised_at = inquiry.lease.page, inquiry.doubt.raised_at
        patience = page.policy.trial_timeout
        answered = sum(each.lease.page is not page for each in page.doubts)
        if now < raised_at + patience:
            self._send_copies(inquiry, needed - max(heard, 1 + answered), now)
        until = raised_at + (patience if inquiry.copies_out else patience / 2)
        if (inquiry.copies_out or inquiry.copies > answered) and now < until:
            inquiry.until = until
        return inquiry.until is not None

    def _candidates(self, site: Site) -> list[Doubt]:
        """The withheld answers that could be the site's first true page."""
        doubts = (each for page in self.by_site[site] for each in page.doubts)
        pages = (each for each in doubts if each.lease.site is site and each.lease.sighting)
        return [each for each in pages if not self._evidence.is_damning(each)]

    def _disbelieve(self, doubt: Doubt, page: Page) -> Verdict | GiveUp:
        self._evidence.discredit(doubt)
        return account.obstacle(page) or Verdict.RETRY

    def _believe(self, best: Doubt, inquiry: Inquiry, now: float) -> Verdict:
        if best is inquiry.doubt or self._merit(best) == self._merit(inquiry.doubt):
            return Verdict.DELIVER
        assert best.lease.sighting  # another attempt did better, so it sets the standard
        if best.lease.sighting.content.look is Look.THIN and self._is_worth_a_retry(inquiry):
            return Verdict.RETRY
        inquiry.lease.site.truth.accept(best.lease.sighting)
        self._results.served(best.lease, now)
        if self._results.is_ordinary(inquiry.lease):
            return Verdict.DELIVER
        return self._for_a_better(inquiry) or Verdict.RETRY

    def _merit(self, doubt: Doubt) -> tuple[object, ...]:
        assert doubt.lease.sighting
        return doubt.lease.site.truth.merit(doubt.lease.sighting)

    def _has_rivals(self, best: Doubt, heard: set[Hashable]) -> bool:
        """Walls are quick, so the requests that are out may yet bring a better answer."""
        site, sighting = best.lease.site, best.lease.sighting
        assert sighting
        look = sighting.content.look
        is_weak = look is Look.THIN or site.truth.is_weak(sighting)
        if not is_weak and len(heard) >= account.FIRST_WITNESSES[look]:
            return False
        leases = self._dispatch.breakers.leases
        return any(each.site is site and each.exit not in heard for each in leases)

    def _reopen_for_redirect(self, inquiry: Inquiry, now: float) -> bool:
        """A block page looks the same to everybody, so the redirect itself has to be checked."""
        lease, sighting = inquiry.lease, inquiry.lease.sighting
        if not sighting or sighting.content.look is Look.RICH or sighting.shape.is_trusted:
            return False
        checked = inquiry.doubt.lease.serial  # the hops are checked from the last to the first
        hops = (e for e in reversed(lease.page.redirects) if e.answer and e.answer.target)
        origin = next((each for each in hops if each.serial < checked), None)
        if not (origin and origin.answer and (origin.replica or self._may_ask_again(lease))):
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
            self.copy_ended(copy, None, None)  # it had yet to leave, and is needed no more
        if verdict is Verdict.DELIVER:
            self._results.accept(lease, now)
            return verdict
        if doubt.is_answer:
            self._results.reject(doubt, now)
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
        self._on_filed(site, now)

    def _unfile(self, inquiry: Inquiry) -> None:
        site = inquiry.doubt.lease.site
        del self.by_site[site][inquiry.lease.page]
        site.withheld -= 1
        if not site.withheld:
            del self.by_site[site]

    # Second opinions

    def _send_copies(self, inquiry: Inquiry, missing: int, now: float) -> None:
        doubt = inquiry.doubt
        if self._controls.is_alert and doubt.lease.site.state is not State.ELIGIBLE:
            return  # the page itself will wait for the site, and be asked for again
        site = doubt.lease.site
        usual = Need.of_witness(doubt, self._evidence.case(site))
        # The page at the end of a redirect may have used up even the overdraft.
        first = Need.FIRST_CHECK if doubt.lease is inquiry.lease else Need.TROUBLE
        while (
            doubt.lease.replica
            and len(inquiry.copies_out) < missing
            and inquiry.copies < missing + SPARE_COPIES
        ):
            need = first if usual is Need.NEWS and not inquiry.copies else usual
            if not self._controls.can_afford(site, need):
                break
            self._controls.spend(site, need)
            inquiry.copies += 1
            self._send(self._controls.copy(doubt.lease, Purpose.WITNESS), inquiry, now)

    def _awaits_contrast(self, inquiry: Inquiry, now: float) -> bool:
        """Where exits disagree on a first page, each is asked for another URL as well."""
        page = inquiry.lease.page
        for shape, lease in account.disputed(page).items():
            if self._controls.can_afford(lease.site, Need.FIRST_CHECK):
                self._controls.spend(lease.site, Need.FIRST_CHECK)
                page.contrasted |= {shape}
                self._send(self._controls.contrast(lease), inquiry, now)
        until = inquiry.doubt.raised_at + 2 * page.policy.trial_timeout
        if now < until and any(each.via for each in inquiry.copies_out):
            inquiry.until = until
        return inquiry.until is not None

    def _send(self, copy: Page, inquiry: Inquiry, now: float) -> None:
        self._subjects[copy] = inquiry
        inquiry.copies_out.append(copy)
        self._dispatch.queue(copy, now)

    def copy_ended(self, copy: Page, lease: Lease | None, doubt: Doubt | None) -> None:
        """Without a lease it was never sent. Without a doubt it got an ordinary page."""
        inquiry = self._subjects.pop(copy)
        inquiry.copies_out.remove(copy)
        if doubt and doubt.outcome.sign is Sign.THROTTLED:
            inquiry.rests_until = doubt.raised_at + copy.policy.cooldown
        if not lease or (doubt and not doubt.is_answer):
            return
        if lease.url == inquiry.doubt.lease.url:
            self._hear_copy(inquiry, lease, doubt)
        elif doubt:  # it was a contrast, or the inquiry has gone on to a redirect
            self._evidence.withdraw(doubt)

    def _hear_copy(self, inquiry: Inquiry, copy: Lease, doubt: Doubt | None) -> None:
        held, page = inquiry.doubt.lease, inquiry.lease.page
        mine, other = held.sighting, copy.sighting
        if mine and held.got_the_same(copy) and held.site.truth.is_sound(mine):
            for each in (held, copy):
                each.proxy.agreed_at = each.proxy.agreed_at or held.site.site
        # Even an unfamiliar page beats a status, a redirect or a likely wall.
        is_better = other and (not mine or held.site.truth.is_outdone(mine, other))
        if doubt and (not is_better or self._evidence.is_damning(doubt)):
            if self.by_site.get(held.site, {}).get(page) is inquiry:
                page.doubts.append(doubt)  # a witness
            else:
                self._evidence.withdraw(doubt)
        elif mine and other and held.site.truth.compare(mine, other):
            inquiry.is_same_page = True
        elif not (page.substitute and inquiry.has_better):
            inquiry.has_better, page.substitute = True, None if doubt else copy
            if doubt:
                self._evidence.withdraw(doubt)
                if held.is_redirect or inquiry.doubt.is_wall_like:  # or its like could yet stand
                    self._evidence.discredit(replace(inquiry.doubt))
            # A retry may take the way that did better.
            page.tried[:] = (each for each in page.tried if each != copy.proxy.address)
