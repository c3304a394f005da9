"""The pool's own requests, whose responses go to nobody: controls, and scouts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .pages.deadlines import SCOUT_SHARE, Watch
from .pages.lease import Lease
from .pages.page import Page, Purpose
from .policy import Policy
from .records import Breaker, Site

if TYPE_CHECKING:
    from .dispatch import Dispatch


def _tested(lease: Lease) -> list[Breaker]:
    """At a site in trouble every attempt is a test of it, as a probe is."""
    return [*lease.probed, lease.site] if lease.site.doubt.trouble else lease.probed


class Controls:
    def __init__(self, dispatch: Dispatch) -> None:
        self._dispatch = dispatch
        self.is_closing = False
        self._due: dict[Site, Page] = {}  # a site has one at a time, beside those of its routes
        self._last_served: tuple[Site, Policy] | None = None
        self._failed_on_work: set[Breaker] = set()  # on their latest probe

    def test_site(self, site: Site, uncompared: Page | None, now: float) -> None:
        """Send a control if the site's doubt, or a page with no other traffic, needs one."""
        doubt = site.doubt
        if site in self._due or doubt.trouble:
            return
        if doubt.control and doubt.failures:
            policy = doubt.failures[-1].lease.page.policy
        elif uncompared and not site.leases:
            policy = uncompared.policy
        else:
            return
        if control := self._control(site, policy):
            self._due[site] = control
            self._dispatch.queue(control, site, now)

    def test_route(self, lease: Lease, now: float) -> bool:
        """Send a control the way that the lease went. False if there is none to send."""
        if control := self._control(lease.site, lease.page.policy, lease.proxy.label):
            self._dispatch.queue(control, lease.site, now)
        return control is not None

    def ended(self, control: Page, site: Site) -> None:
        if self._due.get(site) is control:
            del self._due[site]

    def _control(self, site: Site, policy: Policy, via: str | None = None) -> Page | None:
        if self.is_closing or (control := site.answers.control) is None:
            return None
        page = Page(site.site, control.url, policy, control.kind, purpose=Purpose.CONTROL, via=via)
        page.replica = control.replica
        return page

    # As probes

    def note_served(self, lease: Lease) -> None:
        if lease.site.answers.control:
            self._last_served = lease.site, lease.page.policy
        if self._failed_on_work:
            self._failed_on_work.clear()

    def note_failed(self, lease: Lease) -> None:
        if lease.page.purpose is Purpose.WORK:
            self._failed_on_work.update(_tested(lease))
        else:
            self._failed_on_work.difference_update(_tested(lease))

    def in_place_of(self, probe: Lease) -> tuple[Page, Site] | None:
        """A control to send instead of a page that may itself be what fails the probes."""
        site, policy = probe.site, probe.page.policy
        is_often_refused = probe.probed and probe.page.refusals >= policy.failure_threshold
        if probe.session or not (is_often_refused or self._is_controls_turn(probe)):
            return None
        if not site.answers.control and probe.probed == [probe.proxy] and self._last_served:
            site, policy = self._last_served
        control = self._control(site, policy, probe.proxy.label)
        if control is None or not control.may_use(probe.endpoint):
            return None
        self._failed_on_work.difference_update(_tested(probe))
        return control, site

    def _is_controls_turn(self, probe: Lease) -> bool:
        """While nothing is served, they take turns with the pages."""
        is_down = not probe.rings.working or probe.site.is_in_doubt
        return is_down and not self._failed_on_work.isdisjoint(_tested(probe))

    # Scouts

    def consider_scout(self, lease: Lease, watch: Watch, now: float) -> None:
        """Rather than sit out a silent trial, try the same page through the next endpoint too."""
        overdue = watch.quiet_for >= SCOUT_SHARE * lease.page.policy.trial_timeout > 0
        if overdue and lease.trial and not watch.has_scout:
            watch.has_scout = self.scout(lease, now)

    def scout(self, after: Lease, now: float) -> bool:
        page, site, rings = after.page, after.site, after.rings
        if (
            self.is_closing
            or rings.working
            or rings.prices[1]
            or not (page.policy.control_requests and page.replica)
            or page.session is not None
            or any(not each.serial for each in site.leases)  # the site's slot is full
            or not any(stall.demand for stall in site.stalls.values())
        ):
            return False
        scout = Page(page.site, page.url, page.policy, page.kind, purpose=Purpose.SCOUT)
        scout.replica = page.replica
        return self._dispatch.send_now(scout, site, now)
