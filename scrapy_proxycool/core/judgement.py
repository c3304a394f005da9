"""Pages on their way back: what each outcome teaches, and what becomes of the page."""

from __future__ import annotations

from dataclasses import replace

from .dispatch import Dispatch
from .events import Judged, PoolEvent, Verdict
from .health.answers import Withheld
from .health.checks import Checks, can_go_elsewhere, doubt_of, expose_advert
from .health.suspects import SILENT, is_believed
from .health.suspicion import Accusation
from .outcome import ANSWERED, BANS, Answer, Outcome, Quota, Sign
from .pages import retry
from .pages.lease import Lease
from .pages.page import Page, Purpose
from .records import Site
from .selection.rank import measure
from .states import Cause

# A crawl's first page may try a quarter of the list, up to this many, before it is charged.
FIRST_PAGE_TRIES = 32
_ABOUT_PRESENCE = (*ANSWERED, *SILENT, Sign.UNREACHABLE)  # these show whether the site is there


def _may_be_block_page(hop: Lease, origin: Lease) -> bool:
    """A host that serves pages of its own may just be refusing this route, so others try first."""
    if hop.site is origin.site or not hop.site.has_pages:
        return True
    earlier = retry.trail_of(hop.page).accusations
    return (
        sum(each.lease.url == hop.url for each in earlier) + 1 >= hop.page.policy.failure_threshold
    )


class Judgement:
    def __init__(self, dispatch: Dispatch, events: list[PoolEvent]) -> None:
        self._dispatch, self._events = dispatch, events
        self._registry, self._evidence = dispatch.registry, dispatch.evidence
        self._admission, self._patience = dispatch.admission, dispatch.patience
        self._controls = dispatch.controls
        self.checks = Checks(
            self._registry, self._evidence, self._judged, dispatch.controls.test_route
        )
        dispatch.on_control_dropped = self._control_dropped

    def report(
        self, lease: Lease, outcome: Outcome, answer: Answer | None, quota: Quota | None, now: float
    ) -> Verdict:
        page, site, sign = lease.page, lease.site, outcome.sign
        if not self._dispatch.take_back(lease, now):  # it was given up for lost
            if sign is not Sign.SERVED:
                retry.record(lease, outcome, suspected=False)
            return Verdict.DELIVER if sign is Sign.SERVED else Verdict.RETRY
        lease.answer = answer
        lease.was_test = site.tier is not None and self._admission.tiers.give_back(lease)
        if lease.probed and sign is Sign.SERVED and not (answer and answer.odd):
            self._recall_peers(lease, now)
        if sign in ANSWERED:
            self._evidence.answered(lease)
            self._registry.answered(lease, now)
        if quota:
            self._admission.paces.read_quota(lease, quota, now)

        if page.purpose is not Purpose.WORK:
            self._own_request_ended(lease, outcome, now)
            verdict = Verdict.DELIVER
        elif sign is Sign.NOTHING:
            retry.record(lease, outcome, suspected=True)
            verdict = Verdict.RETRY
        elif sign is not Sign.SERVED:
            verdict = self._failed(lease, outcome, now)
        elif answer and self.checks.withholds(lease, outcome, answer, now):
            self._admission.paces.accepted(lease, now)
            if lease.session and not can_go_elsewhere(lease, answer):
                self._admission.sessions.served(lease.session, lease)
            verdict = Verdict.WITHHOLD
        else:
            self._admission.paces.accepted(lease, now)
            self._served(lease, now, is_ordinary=not (lease.is_in_doubt or (answer and answer.odd)))
            verdict = Verdict.DELIVER
        self._follow_up(site, now)
        return verdict

    def dropped(self, lease: Lease, now: float) -> None:
        """A lease has ended without a result."""
        self._admission.tiers.give_back(lease)
        if lease.page.purpose is Purpose.CONTROL:
            self._control_dropped(lease.page, now)
        else:
            self._follow_up(lease.site, now)

    def _control_dropped(self, control: Page, now: float) -> None:
        site = self._registry.site(control.site)
        self._controls.ended(control, site)
        if control.via:
            self.checks.abandon(site, control.via, now)
        else:  # another could fare no better, until a page has been served again
            site.answers.drop_control()
        self._follow_up(site, now)

    def report_block(self, lease: Lease, outcome: Outcome, now: float) -> None:
        if origin := lease.page.redirected_by:
            self._blocked_by_redirect(origin, lease, outcome, now)
            return
        if lease.answer:
            lease.site.answers.distrust(lease.answer)
        retry.record(lease, outcome, suspected=self._was_blocked(lease, outcome, now))

    def _was_blocked(self, lease: Lease, outcome: Outcome, now: float) -> bool:
        """What passed for a success was a block. Returns whether the page may be the cause."""
        counts = not lease.page.failures
        if session := lease.session:
            self._admission.sessions.retract(session, lease)
            self._admission.sessions.failed(session, lease, outcome)
            # A page accuses once, unless that is the only way for its session to move.
            counts |= lease.is_pinned and lease.page.policy.session_failover == "move"
        return self._evidence.paths.reported(lease, outcome, counts, now)

    def close(self, now: float) -> None:
        for site in list(self._registry.sites.values()):
            for label in list(site.answers.withheld):
                self.checks.abandon(site, label, now)

    def _recall_peers(self, probe: Lease, now: float) -> None:
        site = probe.site
        is_first = site.open_routes(probe.rings) <= 1 or site.doubt.trouble
        for breaker in probe.probed if is_first else ():
            if probe.is_current(breaker) and probe.proxy.has_served:
                self._registry.recall_peers(breaker, site, now)

    def _follow_up(self, site: Site, now: float) -> None:
        if site.answers.withheld and self._controls.is_closing:
            self.close(now)
        elif site.answers.withheld:
            self.checks.review(site, now)
        if site.doubt.failures:
            self._evidence.outages.weigh_doubt(site, now)
        if site.doubt.control or site in self._dispatch.holds.by_site:
            self._dispatch.review(site, now)

    def _served(self, lease: Lease, now: float, *, is_ordinary: bool) -> None:
        page, site, answer = lease.page, lease.site, lease.answer
        admission = self._admission
        self._evidence.served(lease, now)
        self._registry.served(lease)
        admission.trials.succeeded(lease)
        if is_ordinary:
            speaks_for_all = lease.endpoint.rotating or lease.rings.size == 1
            latency = site.latencies[page.renders]
            latency.add(lease.elapsed, lease.proxy.label, speaks_for_all=speaks_for_all)
            if not page.renders:
                measure(lease)
        if answer and page.purpose is Purpose.WORK:
            if not lease.is_in_doubt:
                site.answers.accept(lease, answer, now)
            if answer.odd and 300 <= answer.status < 400 and page.repeatable:
                page.redirected_by = page.redirected_by or lease
        if is_ordinary and (site.answers.withheld or site.answers.unchecked):
            self.checks.vouch(lease, now)
        if lease.session:
            admission.sessions.served(lease.session, lease)
        if site.tier and admission.tiers.served(lease, now):
            self._evidence.outages.forget(site)
        assert page.stall
        page.stall.progress(now)
        self._patience.progress(now, served=True)
        self._controls.note_served(lease)

    def _failed(self, lease: Lease, outcome: Outcome, now: float) -> Verdict:
        page, site, admission = lease.page, lease.site, self._admission
        if outcome.sign in _ABOUT_PRESENCE:
            self._registry.heard(lease, answered=outcome.sign in ANSWERED)
        trail = retry.trail_of(page)
        origin = None if page.is_robots else page.redirected_by
        if origin and outcome.sign in BANS and _may_be_block_page(lease, origin):
            return self._blocked_by_redirect(origin, lease, outcome, now)

        if outcome.sign is Sign.DENIED and outcome.cause is not Cause.AUTH and site.servers:
            # The site is allowed, so the provider may be turning down just this page.
            evidence = f"{outcome.evidence}, by its provider's policy"
            outcome = replace(outcome, sign=Sign.REFUSED, evidence=evidence)
        admission.trials.failed(lease)
        too_fast = admission.paces.refused(lease, outcome, self._registry.serial, now)
        trail.throttled += outcome.sign is Sign.THROTTLED
        suspected = False
        if too_fast and not (outcome.retry_after or lease.probed):
            self._evidence.excused(lease, outcome)
        elif lease.was_test and site.tier and lease.tier != site.tier.current:
            self._evidence.test_failed(lease, outcome, now)
        else:
            suspected = self._evidence.failed(lease, outcome, trail, now) and not too_fast
            suspected &= not (outcome.sign in ANSWERED and self._is_early(lease))
        if outcome.retry_after and not lease.is_stale:  # nothing cooled, so the page itself waits
            retry.hold_back(page, outcome.retry_after, now)
        retry.record(lease, outcome, suspected=suspected)
        self._controls.note_failed(lease)
        self._consider_moving(lease, outcome, now)

        assert page.stall
        page.stall.fail(lease.started)
        if page.attempts[-1].charged and outcome.sign in ANSWERED:
            self._patience.progress(now, served=False)  # pages are ending, if badly
        else:
            self._patience.failed(site, outcome, lease.started, now)
        if page.is_robots and retry.robots_is_forbidden(lease):
            return Verdict.DELIVER
        return Verdict.RETRY

    def _consider_moving(self, lease: Lease, outcome: Outcome, now: float) -> None:
        """A failure may move its session to another exit, or its site to another tier."""
        if lease.session:
            self._admission.sessions.failed(lease.session, lease, outcome)
        if lease.site.tier and self._admission.tiers.failed(lease, outcome, now):
            self._evidence.outages.forget(lease.site)

    def _is_early(self, lease: Lease) -> bool:
        """Until the crawl has had one page, most of a long list may be banned."""
        tries = min(lease.rings.size // 4 - 1, FIRST_PAGE_TRIES)
        return not self._registry.has_pages and len(lease.page.attempts) < tries

    def _blocked_by_redirect(
        self, origin: Lease, hop: Lease, outcome: Outcome, now: float
    ) -> Verdict:
        """The verdict belongs to the route that was redirected, if the page's retry is not."""
        trail = retry.trail_of(hop.page)
        trail.accusations = [Accusation(origin, outcome)]
        retry.hold_back(hop.page, outcome.retry_after or 0.0, now)
        is_limit = False
        if outcome.sign is Sign.THROTTLED:  # the redirect may be innocent, and the limit real
            is_limit = self._admission.paces.refused(hop, outcome, self._registry.serial, now)
            is_limit |= self._evidence.obey_retry_after(Accusation(hop, outcome), now)
            trail.throttled += 1
        if origin.session and not is_limit:  # its retry will go the same way, and so show nothing
            self._was_blocked(origin, outcome, now)
        retry.record(origin, outcome, suspected=not (is_limit or self._is_early(origin)))
        hop.page.redirected_by = None
        return Verdict.RESTART

    def _own_request_ended(self, lease: Lease, outcome: Outcome, now: float) -> None:
        page, site, answer = lease.page, lease.site, lease.answer
        self._controls.ended(page, site)
        is_served, checks_route = outcome.sign is Sign.SERVED, page.via in site.answers.controlled
        if checks_route:
            self.checks.control_ended(lease, answer if is_served else None, now)
        is_lie = answer and (expose_advert(lease, answer) or site.answers.is_lie(answer))
        is_ordinary = answer and not (answer.odd or is_lie)
        if is_served and is_ordinary:
            self._admission.paces.accepted(lease, now)
            self._served(lease, now, is_ordinary=True)
        elif is_served or outcome.sign is Sign.NOTHING:
            if not (checks_route or lease.is_stale):
                self._doubt_own_request(lease, outcome, now)
        else:
            self._failed(lease, outcome, now)
            if page.purpose is Purpose.SCOUT and outcome.sign is not Sign.OVERDUE:
                self._controls.scout(lease, now)

    def _doubt_own_request(self, lease: Lease, outcome: Outcome, now: float) -> None:
        """Either the route or the control has to go, or the same request would be made again."""
        answer, answers = lease.answer, lease.site.answers
        is_control, is_trusted = lease.page.purpose is Purpose.CONTROL, is_believed(lease)
        # A page may well have gone missing, but it has not turned into a known advert or block.
        if answer and answer.status < 400 and answers.is_lie(answer):
            is_trusted = lease.endpoint.rotating
        if is_control and answer and not is_trusted:
            paths, doubt = self._evidence.paths, Accusation(lease, doubt_of(outcome, answer))
            paths.cool(paths.route(lease), doubt, "another proxy got that page", now)
        elif is_control or is_trusted:
            answers.drop_control()

    def _judged(self, held: Withheld, verdict: Verdict, now: float) -> None:
        lease = held.lease
        if verdict is Verdict.DELIVER:
            self._served(lease, now, is_ordinary=False)
        else:
            outcome, trail = doubt_of(held.outcome, held.answer), retry.trail_of(lease.page)
            trail.accusations.append(Accusation(lease, outcome))
            trail.opinions += 1
            retry.record(lease, outcome, suspected=False)
            if lease.session:
                self._admission.sessions.retract(lease.session, lease)
            self._consider_moving(lease, outcome, now)
        self._dispatch.room.stir(lease.site)
        self._events.append(Judged(lease.page, verdict))
