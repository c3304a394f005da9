"""Where no work will come to settle a doubt, one control request does. That is its only trigger."""

from __future__ import annotations

import math
from functools import partial

from .controls import Need
from .inquiries import Inquiries
from .outcome import Sign
from .page import Doubt, Lease, Page, Purpose
from .records import Proxy, Site
from .results import Results
from .timers import Timers
from .waiting.dispatch import Dispatch
from .witnesses import Inquiry

QUIET = 0.1  # seconds without a request, after which no work is coming
BUSY_MEDIANS = 4  # for work to reach a route, where there is some
QUEUED = 30.0  # the same where pages wait their turn, or there is no control page yet


class Settling:
    def __init__(
        self, dispatch: Dispatch, results: Results, inquiries: Inquiries, timers: Timers
    ) -> None:
        self._dispatch, self._results, self._inquiries = dispatch, results, inquiries
        self._evidence, self._controls, self._timers = dispatch.evidence, dispatch.controls, timers
        self._out: set[tuple[str, str | None]] = set()  # controls, by site and endpoint
        self._contested: dict[Page, Doubt] = {}  # second controls, with what the first one got

    def follow_up(self, site: Site, now: float) -> None:
        """Something has happened at the site. What it has not settled is looked at again soon."""
        case = self._evidence.case(site)
        if site.withheld or case.awaited:
            self._inquiries.review(site, now)
            self._evidence.await_routes(site, (each.lease.proxy for each, _ in self._awaited(site)))
        if site.withheld or case.runs or case.is_in_question:
            arm = self._timers.no_later_than if site.in_flight else self._timers.set
            arm((site, self), now + QUIET, partial(self._review, site))

    def _awaited(self, site: Site) -> list[tuple[Doubt, Inquiry | None]]:
        inquiries = self._inquiries.by_site.get(site, {}).values()
        return [(doubt, each) for each in inquiries for doubt in each.awaits if doubt.is_open]

    def _review(self, site: Site, now: float) -> None:
        case = self._evidence.case(site)
        self._inquiries.review(site, now)
        due = self._awaited(site)
        self._evidence.await_routes(site, (each.lease.proxy for each, _ in due))
        due += [(run[-1], None) for proxy, run in case.runs.items() if case.is_full(proxy)]
        held = self._inquiries.by_site.get(site, {}).values()
        times = [each.until or now + QUEUED for each in held]
        if case.is_in_question:
            times.append(self._settle_site(case.run[-1], now))
        elif site.window:
            times += [self._settle_route(doubt, inquiry, now) for doubt, inquiry in due]
        self._dispatch.room.stir(site)
        if (soonest := min(times, default=math.inf)) < math.inf:
            self._timers.no_later_than((site, self), soonest, partial(self._review, site))

    def _due_at(self, doubt: Doubt) -> float:
        """Until then, work may yet settle it for nothing."""
        lease, site = doubt.lease, doubt.lease.site
        case = self._evidence.case(site)
        is_barred = case.is_in_question or case.is_full(lease.proxy)
        if lease.is_pinned or not (site.in_flight or (site.demand and not is_barred)):
            return doubt.raised_at
        if not site.controls or (site.demand > site.in_flight and not is_barred):
            return doubt.raised_at + QUEUED
        return doubt.raised_at + QUIET + BUSY_MEDIANS * site.latencies[lease.page.renders].median

    # Each of these returns when to look again, unless a result will come first.

    def _settle_site(self, doubt: Doubt, now: float) -> float:
        site = doubt.lease.site
        if (due := self._due_at(doubt)) > now:
            return due
        need = Need.of_control(doubt, self._evidence.case(site))
        if (site.site, None) in self._out or self._send(doubt, None, need, now):
            return math.inf
        if self._evidence.is_damning(doubt):
            self._evidence.convict_site(site, now)
        else:
            self._evidence.dismiss(site)
        return now

    def _settle_route(self, doubt: Doubt, inquiry: Inquiry | None, now: float) -> float:
        site, proxy = doubt.lease.site, doubt.lease.proxy
        case = self._evidence.case(site)
        is_route_in_use = proxy.address in site.in_use or (site.site, proxy.label) in self._out
        if is_route_in_use or (inquiry and inquiry.copies_out):
            return math.inf
        if inquiry and not doubt.is_open:
            return now
        has_served_since = site.servers.get(proxy, 0) > doubt.lease.serial
        if has_served_since and doubt not in case.runs.get(proxy, ()):
            self._evidence.charge(doubt)  # it had left the run when its route was served
            return now
        if (due := self._due_at(doubt)) > now:
            return due
        if self._seek_control(doubt, inquiry, Need.of_control(doubt, case), now):
            return math.inf
        self._settle_without_control(doubt, now)
        return now

    def _seek_control(self, doubt: Doubt, inquiry: Inquiry | None, need: Need, now: float) -> bool:
        """Send a control if need be. Returns whether one is on its way."""
        site, proxy = doubt.lease.site, doubt.lease.proxy
        run = self._evidence.case(site).run
        # After a control has failed, the next shows whether it is the site that is down.
        has_one_failed = any(each.lease.page.purpose is Purpose.CONTROL for each in run)
        via = None if has_one_failed and not site.is_failing else proxy
        if (site.site, via.label if via else None) in self._out:
            return True
        if (inquiry and inquiry.was_controlled) or not proxy.window:
            return False
        return self._send(doubt, via, need, now)

    def _settle_without_control(self, doubt: Doubt, now: float) -> None:
        site, proxy, evidence = doubt.lease.site, doubt.lease.proxy, self._evidence
        case = evidence.case(site)
        if doubt.lease.is_stale:  # its way has cooled since, as by another process
            evidence.clear(doubt)
        elif not case.is_full(proxy):
            evidence.charge(doubt)
        elif case.lacks_only_proof(proxy) and evidence.is_damning(doubt):
            evidence.convict_route(doubt, "so many pages in a row, and nothing to compare", now)
        else:
            evidence.acquit(site, proxy)

    def _send(self, doubt: Doubt, via: Proxy | None, need: Need, now: float) -> bool:
        site = doubt.lease.site
        control = self._controls.control(site, via, doubt.lease.page.kind.country)
        if not (control and self._controls.can_afford(site, need)):
            return False
        self._controls.spend(site)
        self._out.add((site.site, control.via))
        self._dispatch.queue(control, now)
        return True

    # A control's result

    def control_ended(self, lease: Lease, doubt: Doubt | None, now: float) -> None:
        site = lease.site
        contested = self._contested.pop(lease.page, None)  # what the first control got
        original = contested.lease.page if contested else lease.page
        self._out.discard((site.site, original.via))
        is_cached = bool(lease.answer and lease.answer.is_cached)  # which proves nothing
        if doubt is None and not is_cached:
            self._results.served(lease, now)
            if contested:
                self._decide_contest(contested, lease, now)
        elif doubt is None:
            self._control_failed(original, site)
        elif self._is_telling(doubt):
            self._condemn(doubt, now)
        elif not contested and self._may_be_lie(doubt):
            self._contest(doubt, now)
        elif lease.sighting and not (contested or is_cached):
            site.truth.accept(lease.sighting)  # a page as good as before, in a shape yet untrusted
            self._results.served(lease, now)
        else:
            self._control_failed(original, site)

    def _contest(self, doubt: Doubt, now: float) -> None:
        """Ask for the same page through another exit."""
        lease = doubt.lease
        again = self._controls.copy(lease, Purpose.CONTROL)
        self._controls.spend(lease.site)
        self._contested[again], again.tried = doubt, [lease.proxy.address]
        self._out.add((lease.site.site, lease.page.via))
        self._dispatch.queue(again, now)

    def _decide_contest(self, first: Doubt, second: Lease, now: float) -> None:
        doubted, ordinary, truth = first.lease.sighting, second.sighting, second.site.truth
        if doubted and ordinary and truth.compare(doubted, ordinary):
            truth.accept(doubted)  # it is another layout
        else:
            self._condemn(first, now)

    def control_dropped(self, control: Page, site: Site) -> None:
        first = self._contested.pop(control, None)
        via = first.lease.page.via if first else control.via
        self._out.discard((control.site, via))
        self._showed_nothing(via, site)

    def _condemn(self, doubt: Doubt, now: float) -> None:
        self._controls.refill(doubt.lease.site)
        if doubt.is_answer:
            self._controls.found_false()
        self._evidence.discredit(doubt)
        self._results.doubted(doubt, now)

    def _may_be_lie(self, doubt: Doubt) -> bool:
        """Whether it is odd, or is the very answer in doubt, so that another must be asked."""
        run = self._evidence.case(doubt.lease.site).runs.get(doubt.lease.proxy, ())
        answer, sighting = doubt.lease.answer, doubt.lease.sighting
        if (answer and answer.target) or (sighting and doubt.lease.site.truth.is_odd(sighting)):
            return True
        return any(e.kind == doubt.kind for e in run)

    def _control_failed(self, control: Page, site: Site) -> None:
        """Its page has changed, which says nothing of the route."""
        self._controls.drop(site, control.url)
        self._showed_nothing(control.via, site)

    def _showed_nothing(self, via: str | None, site: Site) -> None:
        for inquiry in self._inquiries.by_site.get(site, {}).values():
            inquiry.was_controlled |= any(each.lease.proxy.label == via for each in inquiry.awaits)

    def _is_telling(self, doubt: Doubt) -> bool:
        """A page may go missing or move, but it does not turn into one with nothing to say."""
        lease, site = doubt.lease, doubt.lease.site
        if doubt.outcome.sign is Sign.NOTHING:
            return False
        if doubt.outcome.is_refusal and lease.page.has_cookies and not site.needs_no_cookies:
            # It may be for want of them, unless the pages that had them got the very same.
            runs = self._evidence.case(site).runs.values()
            is_same = any(each.kind == doubt.kind for run in runs for each in run)
            return doubt.outcome.sign is Sign.THROTTLED or (
                doubt.is_answer and is_same and doubt.is_suspect
            )
        if self._evidence.is_damning(doubt):
            return True
        return doubt.is_suspect or bool(lease.sighting and site.truth.is_poor(lease.sighting))
