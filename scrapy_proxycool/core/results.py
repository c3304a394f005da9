"""What each result is, an ordinary page or a doubt, and who has to hear of it."""

from __future__ import annotations

from collections.abc import Container, Hashable
from dataclasses import replace

from .account import second_opinions
from .choice.rank import measure, penalise, score_at
from .events import FalsePage, Notice, PoolEvent
from .outcome import ANSWERED, Outcome, Sign
from .page import Doubt, Lease, Page, Purpose
from .states import Cause, Phase
from .waiting.deadlines import note_cut
from .waiting.dispatch import Dispatch

TRIED = 32  # endpoints that a page remembers, to avoid them


class Results:
    def __init__(self, dispatch: Dispatch, events: list[PoolEvent]) -> None:
        self._events = events
        self._breakers, self._evidence = dispatch.breakers, dispatch.evidence
        self._admission, self._patience = dispatch.admission, dispatch.patience
        self._controls, self._lessons = dispatch.controls, dispatch.lessons
        self._last_refused_target: str | None = None

    # Reading

    def doubt_in(self, lease: Lease, outcome: Outcome, now: float) -> Doubt | None:
        """None for an ordinary page, and for a redirect, which is judged by where it ends."""
        answer, site = lease.answer, lease.site

        def doubt(sign: Sign, kind: Hashable, seen: str, phase: Phase = Phase.HEADERS) -> Doubt:
            return Doubt(lease, Outcome(sign, Cause.DESTINATION_HTTP, phase, seen), kind, now)

        if outcome.sign is Sign.DENIED and outcome.cause is not Cause.AUTH and site.servers:
            # The site is allowed, so the provider may be turning down just this page.
            evidence = f"{outcome.evidence}, by its provider's policy"
            outcome = replace(outcome, sign=Sign.REFUSED, evidence=evidence)
        if outcome.sign is not Sign.SERVED:
            return Doubt(lease, outcome, (outcome.sign, outcome.cause), now)
        if answer is None:
            return None
        case = self._evidence.case(site)
        if answer.target is not None:
            is_own = lease.page.purpose is not Purpose.WORK  # so nobody will follow it
            if is_own or case.is_discredited(lease, answer.target):
                return doubt(Sign.UNUSUAL, answer.target, f"a redirect ({answer.status})")
        elif answer.is_misplaced:
            return doubt(Sign.UNUSUAL, answer.status, "a web page for robots.txt", Phase.BODY)
        elif answer.status >= 400:
            return doubt(Sign.UNUSUAL, answer.status, f"HTTP {answer.status}")
        elif answer.content:
            lease.sighting = sighting = site.truth.see(answer.content, lease.url, lease.exit)
            kind = site.truth.kind_of(sighting)
            if (wall := answer.content.wall) and not sighting.shape.is_trusted:
                seen = f"a block page of {wall}"
                walled = Outcome(Sign.REFUSED, Cause.DESTINATION_HTTP, Phase.BODY, seen, wall=wall)
                return Doubt(lease, walled, kind, now)
            if not self.is_ordinary(lease):
                return doubt(Sign.UNFAMILIAR, kind, site.truth.describe(sighting), Phase.BODY)
        return None

    def is_ordinary(self, lease: Lease) -> bool:
        """Whether the lease's page is like its site's true ones, by all that is known now."""
        truth, sighting = lease.site.truth, lease.sighting
        if not (sighting and truth.is_ordinary(sighting)):
            return False
        return not self._evidence.case(lease.site).is_discredited(lease, truth.kind_of(sighting))

    # Telling

    def answered(self, lease: Lease, now: float) -> None:
        """The site took the request, whatever its answer proves to be worth."""
        self._lessons.accepted(lease, now)
        if lease.session and not (lease.answer and lease.answer.status >= 400):
            self._admission.sessions.served(lease.session, lease)

    def served(self, lease: Lease, now: float) -> None:
        """An ordinary page speaks for its route, and for those that redirected to it."""
        page, site = lease.page, lease.site
        for each in (*page.redirects, lease):
            self._breakers.served(each, now)
            self._evidence.served(each)
            self._admission.trials.succeeded(each)
            if each.tier and self._admission.tiers.served(each, now):
                self._evidence.dismiss(each.site)
        self._controls.served(lease)
        if not (lease.sighting and site.truth.is_weak(lease.sighting)):  # walls are quick
            self._measure(lease)
        self.progressed(lease, now, served=True)

    def _measure(self, lease: Lease) -> None:
        site, proxy, renders = lease.site, lease.proxy, lease.page.renders
        speaks_for_all = lease.endpoint.rotating or lease.rings.size == 1
        site.latencies[renders].add(lease.elapsed, proxy.label, speaks_for_all=speaks_for_all)
        if not renders:
            lease.rings.pages += 1
            measure(
                score_at(site.scores, proxy, proxy.score), proxy.score, site.rank, lease.elapsed
            )

    def progressed(self, lease: Lease, now: float, *, served: bool) -> None:
        if served and lease.page.stall:
            lease.page.stall.progress(now)
        self._patience.progress(now, served=served)

    def doubted(self, doubt: Doubt, now: float, *, is_late: bool = False) -> None:
        """`is_late`: the attempt had passed for a page or a redirect."""
        lease, outcome = doubt.lease, doubt.outcome
        if outcome.sign is Sign.NOTHING:  # such as a size limit, which is the page's own affair
            doubt.is_charged = True
            lease.page.doubts.append(doubt)
            return
        is_excused = False
        self._breakers.doubted(lease, outcome)
        if is_late:
            if lease.session:
                self._admission.sessions.retract(lease.session, lease)
            self._evidence.retract(lease)
        elif self._evidence.is_damning(doubt):
            tally = self._evidence.case(lease.site).tally(doubt.kind)
            self._lessons.uncount(doubt, is_usually_false=tally.strays > tally.stood)
            is_excused = self._is_too_fast(doubt, now) and not (outcome.retry_after or lease.probed)
        if outcome.sign is Sign.OVERDUE:
            note_cut(lease)
        if lease.page.purpose is not Purpose.WITNESS:
            lease.page.tried[:] = *lease.page.tried[-TRIED:], lease.proxy.address
        self._evidence.enter(doubt, now, is_excused=is_excused, is_late=is_late)
        if outcome.wall and lease.site.is_failing:
            self._name_wall(doubt)
        if not doubt.is_answer or lease.page.purpose is Purpose.CONTROL:
            self.failed(doubt, now)

    def reported(self, lease: Lease, outcome: Outcome, now: float) -> Doubt:
        """The spider has found a delivered page to be a block, which teaches its shape too."""
        doubt, truth = (
            Doubt(lease, outcome, (outcome.sign, outcome.is_reported), now),
            lease.site.truth,
        )
        self._controls.drop(lease.site, lease.url)
        if sighting := lease.sighting:
            truth.retract(sighting)
            # One report must not damn a template, nor words that the site's true pages all share.
            kind = truth.kind_of(sighting)
            is_poor = truth.is_poor(sighting)
            if not truth.is_ordinary(sighting) if is_poor else kind is not sighting.shape:
                self._evidence.discredit(replace(doubt, kind=kind), weight=2)
        self.doubted(doubt, now, is_late=True)
        return doubt

    def _is_too_fast(self, doubt: Doubt, now: float) -> bool:
        origin = doubt.lease.page.redirected_by
        if origin and origin.answer:  # a block page may say 429 to everybody, at any speed
            last, self._last_refused_target = self._last_refused_target, origin.answer.target
            if last == origin.answer.target:
                return False
        return self._lessons.refused(doubt, now)

    def failed(self, doubt: Doubt, now: float) -> None:
        """It did not bring its page, which may move its session or its site's tier."""
        lease, outcome, admission = doubt.lease, doubt.outcome, self._admission
        self._breakers.failed(lease, outcome)
        admission.trials.failed(lease)
        if lease.session:
            admission.sessions.failed(lease.session, lease, outcome)
        if lease.is_test and admission.tiers.failed(lease, outcome, now):
            self._evidence.dismiss(lease.site)
        if lease.page.stall:
            lease.page.stall.fail(lease.started)
        self._patience.failed(lease.site, outcome, lease.started, now)

    # The end of a page

    def accept(self, lease: Lease, now: float) -> None:
        """An answer that was in doubt is the page's own, or has proved ordinary."""
        page = lease.page
        own = [each for each in page.doubts if each.lease in (lease, *page.redirects)]
        for doubt in own:
            page.doubts.remove(doubt)
            self._stand(doubt)
        kinds = {each.kind for each in own}
        if lease.session:
            self._admission.sessions.served(lease.session, lease)
        if lease.is_redirect:
            page.redirects.append(lease)
            return
        self.delivered(lease, now, kinds)
        if self.is_ordinary(lease):
            self.served(lease, now)
            return
        self._breakers.reward_route(lease)
        if lease.site.is_failing and not lease.is_stale:
            self._evidence.dismiss(lease.site)
        self.progressed(lease, now, served=True)

    def _stand(self, doubt: Doubt) -> None:
        self._evidence.stand(doubt, second_opinions(doubt))
        tally = self._evidence.case(doubt.lease.site).tally(doubt.kind)
        refusals = tally.stood * doubt.lease.page.policy.max_attempts
        self._lessons.stood(doubt, is_usual=refusals > tally.overturned)

    def reject(self, doubt: Doubt, now: float) -> None:
        """An answer that was in doubt is given up."""
        if session := doubt.lease.session:
            self._admission.sessions.retract(session, doubt.lease)
        self.failed(doubt, now)

    def delivered(
        self, lease: Lease, now: float, kinds: Container[Hashable] = (), page: Page | None = None
    ) -> None:
        """The page ends with this answer, which overturns its doubts of every other kind."""
        page = page or lease.page
        truth, sighting = lease.site.truth, lease.sighting
        # No other exit can confirm a session's page, so its damage must not become the site's norm.
        if sighting and not (lease.is_pinned and truth.is_damaged(sighting)):
            truth.accept(sighting, has_stood=bool(kinds))
        was_reported = any(each.outcome.is_reported for each in page.doubts)
        if not page.doubts or (was_reported and kinds):  # the spider will report this one too
            return
        urls = {each.url for each in (*page.redirects, lease)}
        is_page = not lease.answer or lease.answer.status < 400
        for doubt in page.doubts:
            is_same = doubt.kind in kinds or doubt.lease.got_the_same(lease)
            is_false = not is_same and (is_page or not doubt.is_answer)
            if is_false and doubt.lease.page is page and not doubt.is_overturned:
                self._note_false(doubt)
                if doubt.lease.url in urls:
                    self._overturn(doubt, lease, now)
                    continue
                self._evidence.discredit(doubt)  # it was where a false redirect led
            self._evidence.withdraw(doubt)

    def _overturn(self, doubt: Doubt, success: Lease, now: float) -> None:
        lease = doubt.lease
        if doubt.is_answer:
            self._controls.found_false()
        if success.exit != lease.exit or not doubt.is_cleared:
            self._lessons.overturned(doubt, now)
        if self._evidence.overturn(doubt, success, now):
            proxy, site = lease.proxy, lease.site
            penalise(score_at(site.scores, proxy, proxy.score), site.rank)
            if proxy.suspect in doubt.outcome.suspects:  # other sites would suffer it too
                penalise(proxy.score, site.rank)

    def give_up(self, last: Doubt, now: float) -> None:
        page = last.lease.page
        if last.is_charged:
            self._stand(last)
            if last.outcome.wall and not last.lease.site.has_pages:
                self._name_wall(last)
            if last.outcome.sign in ANSWERED:
                self.progressed(last.lease, now, served=False)  # pages are ending, if badly
        for doubt in page.doubts:
            if doubt.lease.page is page and not (doubt.is_answer or doubt.is_overturned):
                self._note_false(doubt)
            if not doubt.is_proven:
                self._evidence.withdraw(doubt)

    def _name_wall(self, doubt: Doubt) -> None:
        site, stall = doubt.lease.site.site, doubt.lease.page.stall
        if stall and stall.is_news("wall"):
            text = (
                f"Every proxy that was tried at {site} meets a block page of {doubt.outcome.wall}. "
                "A browser or other proxies may be needed"
            )
            self._events.append(Notice(text, warning=True, site=site))

    def _note_false(self, doubt: Doubt) -> None:
        lease, outcome = doubt.lease, doubt.outcome
        is_good_status = lease.answer is not None and lease.answer.status == 200
        if is_good_status and outcome.is_refusal and not outcome.is_reported:
            self._events.append(FalsePage(lease, outcome.evidence))
