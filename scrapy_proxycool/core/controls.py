"""The pool's own requests: what may be copied, and the one budget that covers them all."""

from __future__ import annotations

from enum import Enum
from urllib.parse import urljoin

from .account import unheard_witnesses
from .evidence import Case
from .outcome import Suspect
from .page import Doubt, Lease, Page, Purpose
from .records import HANDFUL, Control, Proxy, Site

SHARE = 0.02  # of the pages served
OVERDRAFT = 2
MOST_SAVED = 4 * HANDFUL
MAX_CONTROL_SIZE = 1_000_000
ALERT_PAGES = 2000  # that must be served without a false answer, before the budget binds again


class Need(Enum):
    """How much a request matters, as the allowance that must be left for it to be sent."""

    ROUTINE = HANDFUL / 2 + 1  # the answer is very likely true
    NEWS = 1.0
    FIRST_CHECK = NEWS - OVERDRAFT  # of such an answer, which tells far more than the next
    TROUBLE = float("-inf")  # something is wrong already, so the budget does not bind

    @classmethod
    def of_witness(cls, doubt: Doubt, case: Case) -> Need:
        if case.tally(doubt.kind).overturned:
            return cls.TROUBLE
        if unheard_witnesses(doubt, case) <= 1:
            return cls.ROUTINE
        # Where other pages share its shape, it may be just a page with two URLs.
        is_alone = (sighting := doubt.lease.sighting) and not sighting.shape.is_varied
        return cls.TROUBLE if doubt.is_wall_like and is_alone else cls.NEWS

    @classmethod
    def of_control(cls, doubt: Doubt, case: Case) -> Need:
        lease, sighting = doubt.lease, doubt.lease.sighting
        is_news = not (doubt.is_answer and case.tally(doubt.kind).stood)
        may_be_outage = is_news and lease.site.last_served < lease.serial
        is_dire = not doubt.is_answer or (sighting and lease.site.truth.is_weak(sighting))
        if is_dire and (may_be_outage or case.is_in_question or case.is_full(lease.proxy)):
            return cls.TROUBLE
        run = case.runs.get(lease.proxy, [])
        if doubt.is_answer and run[1:] and lease.site.last_served > run[0].lease.serial:
            # Page after page is odd, while other routes are served.
            return cls.TROUBLE if case.is_full(lease.proxy) else cls.NEWS
        return cls.of_witness(doubt, case)


class Controls:
    def __init__(self) -> None:
        self.is_closing = False
        self._alert_for = 0  # pages

    @property
    def is_alert(self) -> bool:
        """Whether an answer has proved false lately, at any site. None does on healthy proxies."""
        return self._alert_for > 0

    def found_false(self) -> None:
        self._alert_for = ALERT_PAGES

    def can_afford(self, site: Site, need: Need) -> bool:
        return (self.is_alert or site.allowance >= need.value) and not self.is_closing

    def spend(self, site: Site, need: Need = Need.TROUBLE) -> None:
        """Trouble runs up no debt."""
        may_overdraw = need is Need.FIRST_CHECK and not self.is_alert
        site.allowance -= 1 if may_overdraw else min(max(site.allowance, 0.0), 1)

    def refund(self, site: Site) -> None:
        """A request has failed on its way."""
        site.allowance += site.allowance < HANDFUL

    def refill(self, site: Site) -> None:
        """A suspicion has proved right."""
        site.allowance = max(site.allowance, HANDFUL)

    def served(self, lease: Lease) -> None:
        """An ordinary page earns its share, and becomes its site's control page if it may."""
        page, site, answer = lease.page, lease.site, lease.answer
        if page.purpose is Purpose.CONTROL:
            site.needs_no_cookies = True
        if page.purpose is not Purpose.WORK or page.is_robots:
            return
        self._alert_for -= 1
        site.allowance = min(site.allowance + SHARE, MOST_SAVED)
        is_fit = answer and answer.status == 200 and not (answer.is_cached or page.redirects)
        if is_fit and lease.replica and lease.size <= MAX_CONTROL_SIZE:
            latest = Control(lease.url, page.kind, page.policy, lease.replica, page.has_cookies)
            # A control goes through its page's country, so each country needs its own.
            # The first stays, in case the latest all prove false.
            own = [each for each in site.controls if each.kind.country == page.kind.country]
            if own[1:]:
                site.controls.remove(own[1])
            site.controls.append(latest)

    def drop(self, site: Site, url: str) -> None:
        site.controls = [each for each in site.controls if each.url != url]

    def control(self, site: Site, via: Proxy | None = None, country: str = "") -> Page | None:
        """The latest, by choice from the country in doubt, since a gateway's may fail alone."""
        ranked = sorted(site.controls, key=lambda each: each.kind.country == country)
        for known in () if self.is_closing else reversed(ranked):
            page = Page(site.site, known.url, known.policy, known.kind, replica=known.replica)
            page.purpose, page.has_cookies = Purpose.CONTROL, known.had_cookies
            page.via = via.label if via else None
            if via is None or (via.listed and page.may_use(via.endpoint)):
                return page
        return None

    def copy(self, lease: Lease, purpose: Purpose) -> Page:
        """The lease's request again, for another exit."""
        page = lease.page
        copy = Page(lease.site.site, lease.url, page.policy, page.kind, replica=lease.replica)
        copy.purpose, copy.is_robots, copy.tried = purpose, page.is_robots, page.tried
        if purpose is Purpose.WITNESS and not lease.endpoint.rotating and lease.rings.size > 1:
            copy.barred = frozenset([lease.proxy.address])
            copy.barred_until = lease.started + lease.elapsed + page.policy.trial_timeout
        return copy

    def contrast(self, lease: Lease, other: Lease) -> Page:
        """Another URL through the lease's endpoint. A wall answers both with the same words."""
        url = urljoin(lease.url, "/robots.txt") if other.url == lease.url else other.url
        page = Page(lease.site.site, url, lease.page.policy, lease.page.kind, replica=other.replica)
        page.purpose, page.via = Purpose.CONTRAST, lease.proxy.label
        return page

    def in_place_of(self, probe: Lease) -> Page | None:
        """Where the pages may be what fails the probes, controls take turns with them."""
        site = probe.site
        has_failed_before = any(each.level > 1 for each in probe.probed)
        is_doubtful = (
            site.is_in_doubt
            or any(not each.outcome.is_told for each in probe.page.doubts)
            or (
                has_failed_before
                and site.last_failure
                and Suspect.PAGE in site.last_failure.suspects
            )
        )
        if probe.is_test or not is_doubtful or any(e.was_probed_by_control for e in probe.probed):
            return None
        return self.control(site, probe.proxy, probe.page.kind.country)
