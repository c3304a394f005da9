"""The pool's own requests: what may be copied, and the one budget that covers them all."""

from __future__ import annotations

from enum import Enum

from .evidence import Case
from .page import Doubt, Lease, Page, Purpose
from .records import Control, Site

HANDFUL = 8
SHARE = 0.02  # of the pages served
MOST_SAVED = 4 * HANDFUL
MAX_CONTROL_SIZE = 1_000_000


class Need(Enum):
    """How much a request matters, as the balance that must be left for more urgent ones."""

    ROUTINE = HANDFUL / 2 + 1  # the site has often answered like this, and truly
    NEWS = 1.0
    TROUBLE = float("-inf")  # something is wrong already, so the budget does not bind

    @classmethod
    def of(cls, doubt: Doubt, case: Case) -> Need:
        lease, site, tally = doubt.lease, doubt.lease.site, case.tally(doubt.kind)
        if doubt.is_answer:
            if tally.overturned:
                return cls.TROUBLE
        elif site.last_served < lease.serial or case.is_full(lease.proxy):
            return cls.TROUBLE
        return cls.ROUTINE if tally.stood and site.has_served_through(lease.proxy) else cls.NEWS


class Controls:
    def __init__(self) -> None:
        self.is_closing = False
        self._balance = float(HANDFUL)

    def can_afford(self, need: Need) -> bool:
        return self._balance >= need.value and not self.is_closing

    def spend(self, need: Need) -> None:
        self._balance -= need is not Need.TROUBLE

    def refund(self) -> None:
        """A request has not reached its site."""
        self._balance = min(self._balance + 1, max(self._balance, HANDFUL))

    def refill(self) -> None:
        """A suspicion has proved right."""
        self._balance = max(self._balance, HANDFUL)

    def served(self, lease: Lease) -> None:
        """An ordinary page earns its share, and becomes its site's control page if it may."""
        page, site, answer = lease.page, lease.site, lease.answer
        if page.purpose is Purpose.CONTROL:
            site.needs_no_cookies = True
        if page.purpose is not Purpose.WORK or page.is_robots:
            return
        self._balance = min(self._balance + SHARE, MOST_SAVED)
        is_fit = answer and answer.status == 200 and not (answer.is_cached or page.redirects)
        if is_fit and lease.replica and lease.size <= MAX_CONTROL_SIZE:
            site.control = Control(
                lease.url, page.kind, page.policy, lease.replica, page.has_cookies
            )

    def drop(self, site: Site, url: str) -> None:
        if site.control and site.control.url == url:
            site.control = None

    def control(self, site: Site, via: str | None = None) -> Page | None:
        if (known := site.control) is None or self.is_closing:
            return None
        page = Page(site.site, known.url, known.policy, known.kind, replica=known.replica)
        page.purpose, page.via, page.has_cookies = Purpose.CONTROL, via, known.had_cookies
        return page

    def copy(self, lease: Lease, purpose: Purpose) -> Page:
        """The lease's request again, for another exit."""
        page = lease.page
        copy = Page(lease.site.site, lease.url, page.policy, page.kind, replica=lease.replica)
        copy.purpose, copy.is_robots, copy.tried = purpose, page.is_robots, page.tried
        return copy

    def in_place_of(self, probe: Lease) -> Page | None:
        """While nothing is served, controls take turns with the pages, which may be what fails."""
        site = probe.site
        if probe.session or all(each.failed_on_work <= site.last_served for each in probe.probed):
            return None
        control = self.control(site, probe.proxy.label)
        return control if control and control.may_use(probe.endpoint) else None
