"""At a site with no history, the best answer is believed once enough exits have answered."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable

from . import account
from .content import Look
from .events import GiveUp, Verdict
from .page import Doubt, Lease, Page, Purpose
from .records import Site
from .results import Results
from .truth import Shape
from .waiting.dispatch import Dispatch
from .witnesses import Inquiry, Witnesses

Candidates = dict[Doubt, tuple[object, ...]]  # with the merit of each


class FirstPage:
    def __init__(self, dispatch: Dispatch, results: Results, witnesses: Witnesses) -> None:
        self._dispatch, self._evidence = dispatch, dispatch.evidence
        self._results, self._witnesses = results, witnesses

    def judge(self, inquiry: Inquiry, withheld: Iterable[Page], now: float) -> Verdict | GiveUp:
        """`withheld`: all such pages of its site."""
        site, page = inquiry.lease.site, inquiry.lease.page
        candidates = self._candidates(site, withheld)
        best = max(candidates, key=candidates.__getitem__, default=inquiry.doubt)
        if best not in page.doubts:
            return Verdict.WITHHOLD  # the page that holds the best answer decides for all
        sighting, patience = best.lease.sighting, page.policy.trial_timeout
        assert sighting
        heard = {each.lease.exit for each in candidates}
        first_at = min((each.raised_at for each in candidates), default=now)
        if self._awaits_contrast(inquiry, best, candidates, now):
            return Verdict.WITHHOLD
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
            return self._believe(best, inquiry, candidates, now)
        if self._seek_first_witnesses(inquiry, needed, len(heard), now):
            return Verdict.WITHHOLD
        is_poor = site.truth.is_poor(sighting)  # as a liar's page is
        agreeing = {each.lease.exit for each in candidates if each.lease.got_the_same(best.lease)}
        if (len(agreeing) > 1 and not is_poor) or self._evidence.case(site).voices <= len(heard):
            return self._believe(best, inquiry, candidates, now)
        if is_poor:
            return self._disbelieve(inquiry.doubt, page)
        # Its page is not damned, since another exit may yet get the same.
        self._evidence.convict_route(inquiry.doubt, "more proxies fail at the site", now)
        return account.obstacle(page) or Verdict.RETRY

    def _awaits_contrast(
        self, inquiry: Inquiry, best: Doubt, candidates: Candidates, now: float
    ) -> bool:
        """A wall may say more than a true page, so where exits differ the best one is tested."""
        page = inquiry.lease.page
        if other := _disputant(best.lease, [*candidates, *page.doubts], page.contrasted):
            self._witnesses.send_contrast(inquiry, best.lease, other, now)
        until = inquiry.doubt.raised_at + 2 * page.policy.trial_timeout
        if now < until and any(each.purpose is Purpose.CONTRAST for each in inquiry.copies_out):
            inquiry.until = until
        return inquiry.until is not None

    def _seek_first_witnesses(self, inquiry: Inquiry, needed: int, heard: int, now: float) -> bool:
        """Returns whether to wait: for copies or, if those failed, for the site's other pages."""
        page, raised_at = inquiry.lease.page, inquiry.doubt.raised_at
        patience = page.policy.trial_timeout
        answered = sum(each.lease.page is not page for each in page.doubts)
        if now < raised_at + patience:
            self._witnesses.send_copies(inquiry, needed - max(heard, 1 + answered), now)
        until = raised_at + (patience if inquiry.copies_out else patience / 2)
        if (inquiry.copies_out or inquiry.copies > answered) and now < until:
            inquiry.until = until
        return inquiry.until is not None

    def _candidates(self, site: Site, withheld: Iterable[Page]) -> Candidates:
        """The withheld answers that could be the site's first true page."""
        found = [
            (doubt, doubt.lease.sighting, page)
            for page in withheld
            for doubt in page.doubts
            if doubt.lease.site is site and doubt.lease.url == page.url and doubt.lease.sighting
            if not self._evidence.is_damning(doubt)
        ]
        # Every exit gets the page at the end of a redirect, so their number says nothing for it.
        votes = {(seen.shape, e.lease.exit) for e, seen, page in found if not page.redirected_by}
        exits = Counter(shape for shape, _ in votes)
        return {doubt: site.truth.merit(seen, exits[seen.shape]) for doubt, seen, _ in found}

    def _disbelieve(self, doubt: Doubt, page: Page) -> Verdict | GiveUp:
        self._evidence.discredit(doubt)
        return account.obstacle(page) or Verdict.RETRY

    def _believe(
        self, best: Doubt, inquiry: Inquiry, candidates: Candidates, now: float
    ) -> Verdict:
        if candidates.get(best) == candidates.get(inquiry.doubt):
            return Verdict.DELIVER
        assert best.lease.sighting  # another attempt did better, so it sets the standard
        is_thin = best.lease.sighting.content.look is Look.THIN
        if is_thin and self._witnesses.is_worth_a_retry(inquiry):
            return Verdict.RETRY
        inquiry.lease.site.truth.accept(best.lease.sighting)
        self._results.served(best.lease, now)
        if self._results.is_ordinary(inquiry.lease):
            return Verdict.DELIVER
        return self._witnesses.for_a_better(inquiry) or Verdict.RETRY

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


def _disputant(best: Lease, doubts: list[Doubt], tested: frozenset[Shape]) -> Lease | None:
    """An unlike answer of another exit, if the best may be a wall. One to another URL is best."""
    assert best.sighting
    content, shape = best.sighting
    needs_no_test = shape.is_varied or shape in tested or best.site.truth.is_poor(best.sighting)
    if needs_no_test or content.look is Look.RICH:
        return None
    others = (e.lease for e in doubts if e.lease.site is best.site and e.lease.exit != best.exit)
    unlike = (e for e in others if e.is_redirect or (e.sighting and e.sighting.shape is not shape))
    return max((e for e in unlike if e.replica), key=lambda e: e.url != best.url, default=None)
