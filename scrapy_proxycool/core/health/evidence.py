"""Who is at fault. docs/states.md works through the examples.

A failure accuses every suspect that could have caused it. Comparisons then rule suspects out:

- A success clears whatever it passed through, of the failures that were sent before it.
- A page is ruled out when another endpoint serves it. So are all of a site's pages when one that
  was just served fails too.

The narrowest suspect that explains the remaining failures cools, once they outweigh chance.
"""

from __future__ import annotations

import math
from dataclasses import replace
from enum import Flag, auto

from ..events import Blamed, PoolEvent
from ..outcome import ERROR_STATUSES, Outcome, Reach, Sign
from ..pages.lease import Lease
from ..pages.page import Purpose, Trail
from ..records import Breaker, Proxy, Route, Site
from ..selection.rank import penalise
from ..states import Cause, Event, State
from .registry import Registry
from .suspicion import Accusation, Strike, Suspicion


class Suspect(Flag):
    PAGE = auto()
    ROUTE = auto()
    ENDPOINT = auto()
    SITE = auto()


PAGE, ROUTE, ENDPOINT, SITE = Suspect.PAGE, Suspect.ROUTE, Suspect.ENDPOINT, Suspect.SITE
SUSPECTS = {
    Sign.PROXY_FAILED: ENDPOINT,
    Sign.PROXY_BUSY: ENDPOINT,
    Sign.DENIED: ROUTE | ENDPOINT,
    Sign.BROKEN: PAGE | ROUTE | ENDPOINT | SITE,
    Sign.OVERDUE: PAGE | ROUTE | ENDPOINT | SITE,
    Sign.UNREACHABLE: PAGE | ROUTE | ENDPOINT | SITE,
    Sign.REFUSED: PAGE | ROUTE,
    Sign.THROTTLED: PAGE | ROUTE | SITE,
    Sign.UNAVAILABLE: PAGE | ROUTE | SITE,
    Sign.PAGE_ERROR: PAGE | ROUTE | SITE,
}
# Nobody spoke, so a dead site and a dead endpoint look the same.
SILENT = (Sign.BROKEN, Sign.OVERDUE)

ALIBI_SECONDS = 60.0  # how long an answer from another site speaks for an endpoint
GATEWAY_DILUTION = 4  # one failure behind a gateway is one bad exit among many
POOL_DILUTION = 4  # the pool is the least likely suspect
CONVINCING_CONTROL = 0.02  # controls must fail until chance would explain it less often than this
HEARSAY = 8  # endpoints that never served a page, to say as much as one that has
SLOW_SITE = 8  # untried endpoints in a row that time out
REMEMBERED = 64  # the bound on every list of evidence


def suspects_of(outcome: Outcome) -> Suspect:
    # Providers also use a refused login to turn down one site.
    refused_login = outcome.sign is Sign.PROXY_FAILED and outcome.cause is Cause.AUTH
    return ROUTE | ENDPOINT if refused_login else SUSPECTS[outcome.sign]


class Evidence:
    def __init__(self, registry: Registry, events: list[PoolEvent]) -> None:
        self._registry = registry
        self._events = events
        # Unrelated failures of working endpoints since any site last answered.
        self._against_pool: dict[object, int] = {}

    # Successes

    def answered(self, lease: Lease) -> None:
        if self._against_pool:
            later = self._against_pool.items()
            self._against_pool = {key: serial for key, serial in later if serial > lease.serial}
        if lease.proxy.suspicion is not None:
            self._clear(lease.proxy, lease)

    def served(self, lease: Lease, now: float) -> None:
        site, doubt = lease.site, lease.site.doubt
        site.noise.add()
        if site.routes and (route := lease.route) and route.suspicion is not None:
            self._clear(route, lease)
        doubt.in_a_row = doubt.misses = doubt.awaits = doubt.slowdowns = doubt.timeouts = 0
        doubt.control = False
        if doubt.failures:
            doubt.failures = [each for each in doubt.failures if each.lease.serial > lease.serial]
            if not doubt.failures and lease.is_current(site):
                self.forget(site)
        if trail := lease.page.trail:
            accusations, trail.accusations = trail.accusations, []
            for accusation in accusations:
                if accusation.lease.url == lease.url:
                    self._rule_out_page(accusation, lease, now)

    def forget(self, site: Site) -> None:
        """The site's trouble is over, or was that of endpoints which it no longer uses."""
        doubt = site.doubt
        doubt.failures, doubt.witnesses = [], set()
        doubt.trouble = doubt.control = False
        doubt.failed_controls = doubt.in_a_row = doubt.misses = doubt.awaits = 0

    def _clear(self, breaker: Breaker, success: Lease) -> None:
        if (suspicion := breaker.suspicion) is not None and success.is_current(breaker):
            suspicion.accused = [each for each in suspicion.accused if each > success.serial]
            suspicion.strikes = [each for each in suspicion.strikes if each.serial > success.serial]
            suspicion.reports = max(0, suspicion.reports - 1)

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
            self._withdraw(lease)  # the page is slow
            return
        if self._has_served(lease):
            site.noise.add(failed=True, error_status=outcome.sign in ERROR_STATUSES)
        if PAGE in suspects_of(outcome) and (proxy is not success.proxy or proxy.endpoint.rotating):
            self._strike(accusation, "another proxy got the page", now)

    def _withdraw(self, lease: Lease) -> None:
        for breaker in (lease.proxy, lease.route):
            if breaker and breaker.suspicion and lease.serial in breaker.suspicion.accused:
                breaker.suspicion.accused.remove(lease.serial)
                self._registry.on_change(breaker)

    # Failures

    def failed(self, lease: Lease, outcome: Outcome, trail: Trail, now: float) -> bool:
        """Weigh a failure. Returns whether it may still be the page's own."""
        accusation, suspects = Accusation(lease, outcome), suspects_of(outcome)
        page, proxy, site = lease.page, lease.proxy, lease.site
        self.note(site, outcome)
        site.doubt.misses += 1
        self._note_timeout(lease, outcome)
        was_told = self._obey_retry_after(accusation, now)
        if self._fail_probes(accusation, suspects, now) or not lease.is_current(site):
            return False
        compared = site.last_served > trail.first_serial > 0
        is_first = not trail.first_serial
        if was_told:
            trail.first_serial = trail.first_serial or lease.serial
            self._testify(accusation, now)
            return compared and lease.is_current(site)
        if lease.is_stale and not lease.probed:
            return False

        trail.accusations = [*trail.accusations[-REMEMBERED:], accusation]
        if self._accuse_pool(accusation, suspects, is_first):
            self._cool(proxy, accusation, "every proxy is failing", now)
        elif PAGE not in suspects:
            self._strike(accusation, "only the proxy can cause that", now)
        elif not (proxy.is_credible or self._is_last_resort(lease, outcome)):
            self._accuse(accusation, now)
            if outcome.sign is Sign.BROKEN and is_first:  # most such endpoints are dead
                self._cool(proxy, accusation, "it has brought no answer yet", now)
        elif page.is_robots and outcome.sign is Sign.REFUSED:
            trail.refused_by.add(proxy.label)  # many sites forbid it to everyone
            return proxy.endpoint.rotating
        else:
            trail.first_serial = trail.first_serial or lease.serial
            # Such a failure is seldom the page's, and one page alone can show the site's trouble.
            alone_will_do = not compared and (
                outcome.reach is Reach.PROXY or outcome.sign is Sign.THROTTLED
            )
            if proxy.label not in trail.tried and trail.failures < 2:  # or the page is likelier
                self._accuse(accusation, now)
            if alone_will_do or all(each.lease.page is not page for each in site.doubt.failures):
                self._accuse_site(accusation)
            if site.doubt.trouble:
                self._blame_more_than_the_page(accusation, now)
            elif self._cannot_go_elsewhere(accusation, is_first):
                self._strike(accusation, "its session cannot try another proxy", now)
            elif self._has_relapsed(lease, outcome):
                self._cool(self._route(lease), accusation, "it has only just been let back", now)
            self.weigh_doubt(site, now)
            explained = site.doubt.trouble or (lease.is_stale and not lease.probed)
            return not (explained or alone_will_do or outcome.sign is Sign.OVERDUE)
        return False

    def note(self, site: Site, outcome: Outcome) -> bool:
        """Keep a failure for the user to see, without blaming anybody."""
        site.doubt.last = outcome
        return False

    def test_failed(self, lease: Lease, outcome: Outcome, trail: Trail, now: float) -> bool:
        """A test of another tier says nothing of the site, and costs the page nothing."""
        accusation = Accusation(lease, outcome)
        if not self._fail_probes(accusation, suspects_of(outcome), now):
            self._obey_retry_after(accusation, now)
            self._strike(accusation, "it was a test of its tier", now)
        return False

    def _note_timeout(self, lease: Lease, outcome: Outcome) -> None:
        """When everything times out, the site may be slower than the deadline."""
        doubt = lease.site.doubt
        deadline = lease.page.policy.trial_timeout * 2**doubt.slowdowns
        if outcome.sign is not Sign.OVERDUE:
            doubt.timeouts = 0
        elif lease.elapsed >= deadline and lease.site.last_served < lease.serial:
            doubt.timeouts += 1
            if lease.proxy.is_credible or doubt.timeouts >= min(SLOW_SITE, lease.rings.in_service):
                doubt.slowdowns, doubt.timeouts = doubt.slowdowns + 1, 0

    def lied(self, lease: Lease, outcome: Outcome, why: str, now: float) -> None:
        """What passed for a page was not the page."""
        assert lease.answer
        lease.site.answers.expose(lease.answer)
        if lease.endpoint.rotating:
            lease.site.noise.add(failed=True)
        else:
            self._registry.retract(lease)
            self._cool(self._route(lease), Accusation(lease, outcome), why, now)

    def reported(self, lease: Lease, outcome: Outcome, is_first: bool, now: float) -> bool:
        """A callback found a block page, whose false success has cleared the usual count."""
        route = self._route(lease)
        self._registry.retract(lease)
        lease.site.doubt.last = outcome
        probed = route in lease.probed and route.generation == lease.generations[route] + 1
        if is_first and (probed or lease.is_current(route)):
            suspicion = self._file(route)
            suspicion.reports += 2  # one is cleared by the next block page, before it is reported
            if probed or suspicion.reports >= 2 * self._needed(lease, outcome) - 1:
                explained = replace(
                    outcome, evidence=f"{outcome.evidence}; it keeps getting such pages"
                )
                self._blame(route, lease, outcome)
                self._registry.cool(route, explained, lease, now)
        return not probed

    def _obey_retry_after(self, accusation: Accusation, now: float) -> bool:
        lease, outcome = accusation
        if outcome.sign is not Sign.THROTTLED or not outcome.retry_after or lease.endpoint.rotating:
            return False
        self._cool(self._route(lease), accusation, "it was told when to come back", now)
        return True

    def _fail_probes(self, accusation: Accusation, suspects: Suspect, now: float) -> bool:
        lease, outcome = accusation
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
                site.doubt.witnesses = {*list(site.doubt.witnesses)[:REMEMBERED], proxy.label}
            if guilty:
                self._cool(breaker, accusation, "that was its probe", now)
                failed = True
        return failed

    def _is_last_resort(self, lease: Lease, outcome: Outcome) -> bool:
        """An endpoint that never worked is asked twice only if there is no better witness."""
        route = lease.route
        repeated = bool(route and route.suspicion and route.suspicion.accused)
        return repeated and (outcome.sign is Sign.UNREACHABLE or lease.page.trail is not None)

    def _has_relapsed(self, lease: Lease, outcome: Outcome) -> bool:
        """A route that was banned a moment ago gets no benefit of the doubt."""
        route = lease.route
        if not (route and route.level and route.suspicion and outcome.sign is Sign.REFUSED):
            return False
        return len(route.suspicion.accused) >= self._needed(lease, outcome)

    def _cannot_go_elsewhere(self, accusation: Accusation, is_first: bool) -> bool:
        lease, outcome = accusation
        if not lease.session or outcome.sign in ERROR_STATUSES:
            return False
        # A forbidden page should not cost a session that would rather keep its exit.
        moves = lease.page.policy.session_failover == "move"
        return is_first or moves or outcome.sign is not Sign.REFUSED

    # The route and the endpoint

    def _accuse(self, accusation: Accusation, now: float) -> None:
        """Steer work away until the page's retry has spoken."""
        lease, outcome = accusation
        accused: list[Breaker] = [self._route(lease)]
        if outcome.sign in SILENT or not lease.proxy.is_credible:
            accused.append(lease.proxy)
        for breaker in accused:
            if not self._has_worked_since(breaker, lease):
                suspicion = self._file(breaker)
                suspicion.accused = [*suspicion.accused[-REMEMBERED:], lease.serial]
                suspicion.accused_at = now
        if not lease.proxy.is_credible:
            self._registry.on_change(lease.proxy)

    def _strike(self, accusation: Accusation, why: str, now: float) -> None:
        """Count a failure that only the route or the endpoint can explain."""
        lease, outcome = accusation
        proxy, suspects = lease.proxy, suspects_of(outcome)
        strike = Strike(lease.serial, outcome.cause, lease.site.site)
        counts: dict[Breaker, int] = {}
        # Failures come back sooner than pages, so a run is only what no open attempt can break.
        earlier = (each for each in lease.site.leases if each.serial < lease.serial)
        undecided = max((each.serial for each in earlier if each.proxy is proxy), default=0)
        for suspect in (ENDPOINT, ROUTE):
            if suspect in suspects:
                breaker = proxy if suspect is ENDPOINT else self._route(lease)
                if lease.is_current(breaker) and not self._has_worked_since(breaker, lease):
                    suspicion = self._file(breaker)
                    if strike in suspicion.strikes:
                        return
                    suspicion.strikes = [*suspicion.strikes[-REMEMBERED:], strike]
                    run = (each for each in suspicion.strikes if each.serial > undecided)
                    counts[breaker] = sum(each.cause is strike.cause for each in run)
        penalise(lease)
        culprit, where = self._culprit(accusation)
        self._blame(culprit, lease, outcome)
        has_credit = proxy.is_credible if culprit is proxy else self._has_served(lease)
        count = counts.get(culprit, 0)
        if count >= self._needed(lease, outcome):
            self._cool(culprit, accusation, f"{count} in a row{where}, and {why}", now)
        elif count and not has_credit and outcome.sign not in self._stray(lease):
            self._cool(culprit, accusation, f"it has yet to work{where}, and {why}", now)
        elif not proxy.is_credible:
            self._registry.on_change(proxy)

    def _stray(self, lease: Lease) -> frozenset[Sign]:
        """Signs that a site sends at random often enough for one to prove nothing."""
        return ERROR_STATUSES if lease.site.noise.dilution(error_statuses=True) > 1 else frozenset()

    def _culprit(self, accusation: Accusation) -> tuple[Proxy | Route, str]:
        """The route, unless the endpoint explains the failures as well or better."""
        lease, outcome = accusation
        proxy, site, suspects = lease.proxy, lease.site, suspects_of(outcome)
        if ROUTE not in suspects:
            return proxy, ""
        if ENDPOINT in suspects:
            strikes = proxy.suspicion.strikes if proxy.suspicion else ()
            if any(each.site != site.site for each in strikes):
                return proxy, " at several sites"
            if self._has_alibi(lease):
                return self._route(lease), " at this site alone"
            may_be_policy = len(self._registry.sites) > 1 and not site.has_served_through(proxy)
            spoke_of_site = outcome.sign is Sign.UNREACHABLE or (
                outcome.sign is Sign.DENIED and (outcome.cause is not Cause.AUTH or may_be_policy)
            )
            if not spoke_of_site:
                return proxy, ""
        return self._route(lease), " at this site"

    def _needed(self, lease: Lease, outcome: Outcome) -> int:
        """How many failures in a row outweigh chance."""
        dilution = lease.site.noise.dilution()
        if lease.endpoint.rotating and suspects_of(outcome) & PAGE:
            dilution = max(dilution, GATEWAY_DILUTION)
        return round(lease.page.policy.for_cause(outcome.cause).failure_threshold * dilution)

    def _has_served(self, lease: Lease) -> bool:
        return lease.endpoint.rotating or lease.site.has_served_through(lease.proxy)

    def _has_worked_since(self, breaker: Breaker, lease: Lease) -> bool:
        proxy = lease.proxy
        latest = proxy.answered if breaker is proxy else lease.site.servers.get(proxy, 0)
        return latest > lease.serial

    def _has_alibi(self, lease: Lease) -> bool:
        return lease.proxy.answered_elsewhere_at(lease.site.site) > lease.started - ALIBI_SECONDS

    # The site and the pool

    def _accuse_site(self, accusation: Accusation) -> None:
        lease, outcome = accusation
        site, doubt = lease.site, lease.site.doubt
        # Until a page has been served, a 500 is as likely what this site's pages are like.
        if lease.serial < site.last_served or (
            outcome.sign is Sign.PAGE_ERROR and not site.servers
        ):
            return
        doubt.failures = [*doubt.failures[-REMEMBERED:], accusation]
        doubt.in_a_row += 1
        if lease.page.purpose is Purpose.CONTROL:
            doubt.failed_controls += 1

    def weigh_doubt(self, site: Site, now: float) -> None:
        """Decide whether a run of failing pages is the pages' fault, or ask for a control."""
        doubt = site.doubt
        if doubt.trouble or not doubt.failures or site.state is not State.ELIGIBLE:
            return
        lease, outcome = doubt.failures[-1]
        needed = min(self._needed(lease, outcome), REMEMBERED)
        has_control = site.answers.control is not None
        if has_control and lease.endpoint.is_priced and not doubt.failed_controls:
            needed = min(2 * needed, REMEMBERED)
        if min(doubt.in_a_row, len(doubt.failures)) < needed:
            return
        if has_control:
            doubt.awaits = 0
            dilution = site.noise.dilution(CONVINCING_CONTROL)
            doubt.control = doubt.failed_controls < math.ceil(dilution)
            if doubt.control:
                return
        else:
            doubt.awaits = doubt.awaits or self._registry.serial
            if site.awaits_verdict:
                return
            doubt.awaits = 0
        doubt.trouble = True
        doubt.outages += 1
        for accusation in list(doubt.failures):
            if (
                accusation.lease.is_current(site)
                and accusation.lease.proxy.label not in doubt.witnesses
            ):
                self._blame_more_than_the_page(accusation, now)

    def _blame_more_than_the_page(self, accusation: Accusation, now: float) -> None:
        lease, outcome = accusation
        doubt = lease.site.doubt
        control = "a page that was just served" if doubt.failed_controls else "each page"
        why = f"{control} fails too"
        # Silence counts against a site only from endpoints that other sites still answer.
        if SITE not in suspects_of(outcome) or (
            outcome.sign in SILENT and not self._has_alibi(lease)
        ):
            self._cool(self._culprit(accusation)[0], accusation, why, now)
        elif not self._testify(accusation, now):
            self._strike(accusation, why, now)

    def _testify(self, accusation: Accusation, now: float) -> bool:
        """Hear a witness against the site. Returns False if it had already been heard."""
        lease, outcome = accusation
        site, doubt = lease.site, lease.site.doubt
        if lease.serial < site.last_served:
            return True
        is_new = lease.proxy.label not in doubt.witnesses
        doubt.witnesses.add(lease.proxy.label)
        if accusation not in doubt.failures:
            doubt.failures = [*doubt.failures[-REMEMBERED:], accusation]
        others = self._registry.in_service - len(site.closed_routes | doubt.witnesses)
        threshold = lease.page.policy.for_cause(outcome.cause).failure_threshold
        if not (lease.proxy.has_served or outcome.retry_after):
            threshold *= HEARSAY  # lists are full of proxies that answer everything with an error
        if len(doubt.witnesses) >= threshold or others <= 0:
            count = len(doubt.witnesses)
            who = "the only proxy in service" if count == 1 else f"{count} proxies"
            self._cool(site, accusation, f"through {who}, with no success since", now)
            doubt.outages += 1
            return True
        return is_new

    def _accuse_pool(self, accusation: Accusation, suspects: Suspect, is_first: bool) -> bool:
        """Whether so many unrelated attempts have failed that only the pool explains them."""
        lease, outcome = accusation
        if outcome.sign not in (Sign.PROXY_FAILED, Sign.BROKEN) or not lease.proxy.answered:
            return False
        against = self._against_pool
        if len(against) < REMEMBERED and is_first and lease.serial > lease.proxy.answered:
            against[lease.site.site if SITE in suspects else lease.proxy.label] = lease.serial
        threshold = lease.page.policy.for_cause(outcome.cause).failure_threshold
        return len(against) >= POOL_DILUTION * threshold * lease.site.noise.dilution()

    # Shared

    def _route(self, lease: Lease) -> Route:
        # The site's record may have been dropped since, if the lease ended long ago.
        return self._registry.route(self._registry.site(lease.site.site), lease.proxy)

    def _file(self, breaker: Breaker) -> Suspicion:
        if breaker.suspicion is None:
            breaker.suspicion = Suspicion()
        return breaker.suspicion

    def _blame(self, breaker: Breaker, lease: Lease, outcome: Outcome) -> None:
        if breaker.label and not lease.is_blamed:
            lease.is_blamed = True
            self._events.append(Blamed(breaker.key, lease, outcome))

    def _cool(self, breaker: Breaker, accusation: Accusation, why: str, now: float) -> None:
        lease, outcome = accusation
        if not lease.is_current(breaker):
            return
        self._blame(breaker, lease, outcome)
        outcome = replace(outcome, evidence=f"{outcome.evidence}; {why}")
        if isinstance(breaker, Proxy) and outcome.cause is Cause.DESTINATION_HTTP:
            outcome = replace(outcome, cause=Cause.CONNECTION)  # it was not the site's doing
        self._registry.cool(breaker, outcome, lease, now)
