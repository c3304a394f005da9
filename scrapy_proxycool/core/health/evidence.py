"""Who is at fault. docs/states.md works through the examples.

A failure accuses every suspect that could have caused it. Comparisons then rule suspects out:

- A success clears whatever it passed through, of the failures that were sent before it.
- A page is ruled out when another endpoint serves it. So are all of a site's pages when one that
  was just served fails too.

The narrowest suspect that explains the remaining failures cools, once they outweigh chance.
"""

from __future__ import annotations

from ..events import PoolEvent
from ..outcome import ERROR_STATUSES, Outcome, Reach, Sign
from ..pages.lease import Lease
from ..pages.page import Trail
from ..states import Event
from .outages import Outages
from .paths import Paths
from .registry import Registry
from .suspects import ENDPOINT, PAGE, ROUTE, SILENT, SITE, has_credit, is_on_a_run, suspects_of
from .suspicion import REMEMBERED, Accusation


class Evidence:
    def __init__(self, registry: Registry, events: list[PoolEvent]) -> None:
        self._registry = registry
        self.paths = Paths(registry, events)
        self.outages = Outages(registry, self.paths)

    # Successes

    def answered(self, lease: Lease) -> None:
        self.outages.answered(lease)
        if lease.proxy.suspicion is not None:
            self.paths.clear(lease.proxy, lease)

    def served(self, lease: Lease, now: float) -> None:
        site = lease.site
        site.noise.add()
        if site.routes and (route := lease.route) and route.suspicion is not None:
            self.paths.clear(route, lease)
        self.outages.served(lease)
        if trail := lease.page.trail:
            accusations, trail.accusations = trail.accusations, []
            for accusation in accusations:
                if accusation.lease.url == lease.url:
                    self._rule_out_page(accusation, lease, now)

    def _rule_out_page(self, accusation: Accusation, success: Lease, now: float) -> None:
        lease, outcome = accusation
        proxy, site = lease.proxy, lease.site
        if lease.is_stale and not (lease.answer and lease.probed):
            return
        if lease.answer:  # it passed for a success at the time
            if success.answer and success.answer.digest != lease.answer.digest:
                self.lied(lease, outcome, "another proxy got a different answer", now)
            return
        if outcome.sign is Sign.OVERDUE and success.elapsed > lease.elapsed / 2:
            self.paths.withdraw(lease)  # the page is slow
            return
        if has_credit(lease) and not (outcome.sign is Sign.REFUSED and is_on_a_run(lease)):
            site.noise.add(failed=True, error_status=outcome.sign in ERROR_STATUSES)
        if PAGE in suspects_of(outcome) and (proxy is not success.proxy or proxy.endpoint.rotating):
            self.paths.strike(accusation, "another proxy got the page", now)

    def lied(self, lease: Lease, outcome: Outcome, why: str, now: float) -> None:
        """What passed for a page was not the page."""
        assert lease.answer
        lease.site.answers.expose(lease.answer)
        if lease.endpoint.rotating:
            lease.site.noise.add(failed=True)
        else:
            self._registry.expose(lease)
            self.paths.cool(self.paths.route(lease), Accusation(lease, outcome), why, now)

    # Failures

    def failed(self, lease: Lease, outcome: Outcome, trail: Trail, now: float) -> bool:
        """Weigh a failure. Returns whether it may still be the page's own."""
        accusation, proxy, site = Accusation(lease, outcome), lease.proxy, lease.site
        self.outages.missed(lease, outcome)
        was_told = self.obey_retry_after(accusation, now)
        if self._fail_probes(accusation, now) or not lease.is_current(site):
            return False
        if was_told:
            compared = site.last_served > trail.first_serial > 0
            trail.first_serial = trail.first_serial or lease.serial
            self.outages.testify(accusation, now)
            return compared and lease.is_current(site)
        if lease.is_stale and not lease.probed:
            return False

        trail.accusations = [*trail.accusations[-REMEMBERED:], accusation]
        if self.outages.accuse_pool(accusation, is_first=not trail.first_serial):
            self.paths.cool(proxy, accusation, "every proxy is failing", now)
        elif PAGE not in suspects_of(outcome):
            self.paths.strike(accusation, "only the proxy can cause that", now)
        elif not (proxy.is_credible or self._is_last_resort(lease)):
            self.paths.accuse(accusation, now)
            if outcome.sign is Sign.BROKEN and not trail.first_serial:  # most such are dead
                self.paths.cool(proxy, accusation, "it has brought no answer yet", now)
        elif lease.page.is_robots and outcome.sign is Sign.REFUSED:
            trail.refused_by.add(proxy.label)  # many sites forbid it to everyone
            return proxy.endpoint.rotating
        else:
            return self._accuse_all(accusation, trail, now)
        return False

    def _accuse_all(self, accusation: Accusation, trail: Trail, now: float) -> bool:
        """It could be the page, the way there or the site, and only comparisons can tell."""
        lease, outcome = accusation
        site, is_first = lease.site, not trail.first_serial
        compared = site.last_served > trail.first_serial > 0
        trail.first_serial = trail.first_serial or lease.serial
        # Such a failure is seldom the page's, and one page alone can show the site's trouble.
        is_impersonal = outcome.reach is Reach.PROXY or outcome.sign is Sign.THROTTLED
        counts_again = is_impersonal and not compared
        threshold = lease.page.policy.failure_threshold
        page_is_likelier = trail.failures >= 2 or trail.passed_over >= threshold
        if not (page_is_likelier or lease.proxy.label in trail.tried):
            self.paths.accuse(accusation, now)
        if counts_again or all(each.lease.page is not lease.page for each in site.doubt.failures):
            self.outages.accuse_site(accusation)

        if site.doubt.trouble:
            self.outages.blame_beyond_the_page(accusation, now)
        elif self._cannot_go_elsewhere(accusation, is_first):
            self.paths.strike(accusation, "its session cannot try another proxy", now)
        elif self.paths.has_relapsed(lease, outcome):
            self.paths.cool(self.paths.route(lease), accusation, "it was banned a moment ago", now)
        self.outages.weigh_doubt(site, now)
        explained = site.doubt.trouble or (lease.is_stale and not lease.probed)
        return not (explained or counts_again or outcome.sign is Sign.OVERDUE)

    def excused(self, lease: Lease, outcome: Outcome) -> None:
        """Keep a failure for the user to see, without blaming anybody."""
        lease.site.doubt.last = outcome

    def test_failed(self, lease: Lease, outcome: Outcome, now: float) -> None:
        """A test of another tier says nothing of the site or the page."""
        accusation = Accusation(lease, outcome)
        if not self._fail_probes(accusation, now):
            self.obey_retry_after(accusation, now)
            self.paths.strike(accusation, "it was a test of its tier", now)

    def obey_retry_after(self, accusation: Accusation, now: float) -> bool:
        lease, outcome = accusation
        if outcome.sign is not Sign.THROTTLED or not outcome.retry_after or lease.endpoint.rotating:
            return False
        route, asked = (
            self.paths.route(lease),
            min(outcome.retry_after, lease.page.policy.max_retry_after),
        )
        self.paths.cool(route, accusation, "it was told when to come back", now)
        self._registry.postpone(route, now + asked)
        return True

    def _fail_probes(self, accusation: Accusation, now: float) -> bool:
        lease, outcome = accusation
        suspects = suspects_of(outcome)
        proxy, site, failed = lease.proxy, lease.site, False
        due = [each for each in lease.probed if lease.is_current(each)]
        for breaker in due:
            if breaker is not site:
                guilty = (ENDPOINT if breaker is proxy else ROUTE) in suspects
            elif outcome.sign is Sign.REFUSED:
                self._registry.fire(site, Event.PROBE_PASSED, "the site answered")
                continue
            else:
                heard = proxy.is_credible or (outcome.sign not in SILENT and not site.servers)
                guilty = SITE in suspects and heard and proxy not in due
                self.outages.heard(lease)
            if guilty:
                self.paths.cool(breaker, accusation, "that was its probe", now)
                failed = True
        return failed

    def _is_last_resort(self, lease: Lease) -> bool:
        """An endpoint that never worked is asked twice only if there is no better witness."""
        route = lease.route
        return bool(route and route.suspicion and route.suspicion.accused)

    def _cannot_go_elsewhere(self, accusation: Accusation, is_first: bool) -> bool:
        lease, outcome = accusation
        if not lease.is_pinned or outcome.sign in ERROR_STATUSES:
            return False
        # A forbidden page should not cost a session that would rather keep its exit.
        moves = lease.page.policy.session_failover == "move"
        return is_first or moves or outcome.sign is not Sign.REFUSED
