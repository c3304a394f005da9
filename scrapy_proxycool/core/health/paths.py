"""The case against an endpoint, or against its route to one site."""

from __future__ import annotations

from dataclasses import replace

from ..events import Blamed, PoolEvent
from ..outcome import ERROR_STATUSES, Outcome, Sign
from ..pages.lease import Lease
from ..records import Breaker, Proxy, Route
from ..selection.rank import penalise
from ..states import Cause
from .registry import Registry
from .suspects import (
    ENDPOINT,
    ROUTE,
    SILENT,
    has_alibi,
    has_credit,
    run_needed,
    suspects_of,
)
from .suspicion import REMEMBERED, Accusation, Strike, Suspicion


class Paths:
    def __init__(self, registry: Registry, events: list[PoolEvent]) -> None:
        self._registry = registry
        self._events = events

    def accuse(self, accusation: Accusation, now: float) -> None:
        """Steer work away until the page's retry has spoken."""
        lease, outcome = accusation
        accused: list[Breaker] = [self.route(lease)]
        if outcome.sign in SILENT or not lease.proxy.is_credible:
            accused.append(lease.proxy)
        for breaker in accused:
            if not self._has_worked_since(breaker, lease):
                suspicion = self._file(breaker)
                suspicion.accused = [*suspicion.accused[-REMEMBERED:], lease.serial]
                suspicion.accused_at = now
        if not lease.proxy.is_credible:
            self._registry.on_change(lease.proxy)

    def withdraw(self, lease: Lease) -> None:
        for breaker in (lease.proxy, lease.route):
            if breaker and breaker.suspicion and lease.serial in breaker.suspicion.accused:
                breaker.suspicion.accused.remove(lease.serial)
                self._registry.on_change(breaker)

    def clear(self, breaker: Breaker, success: Lease) -> None:
        if (suspicion := breaker.suspicion) is not None and success.is_current(breaker):
            suspicion.accused = [each for each in suspicion.accused if each > success.serial]
            suspicion.strikes = [each for each in suspicion.strikes if each.serial > success.serial]
            suspicion.reports = max(0, suspicion.reports - 1)

    def strike(self, accusation: Accusation, why: str, now: float) -> None:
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
                breaker = proxy if suspect is ENDPOINT else self.route(lease)
                if lease.is_current(breaker) and not self._has_worked_since(breaker, lease):
                    suspicion = self._file(breaker)
                    if strike in suspicion.strikes:
                        return
                    suspicion.strikes = [*suspicion.strikes[-REMEMBERED:], strike]
                    run = (each for each in suspicion.strikes if each.serial > undecided)
                    counts[breaker] = sum(each.cause is strike.cause for each in run)
        if ENDPOINT in suspects or len(self._registry.sites) == 1:  # the rank serves every site
            penalise(lease)
        culprit, where = self.culprit(accusation)
        self._blame(culprit, lease, outcome)
        credited = proxy.is_credible if culprit is proxy else has_credit(lease)
        count = counts.get(culprit, 0)
        if count >= run_needed(lease, outcome):
            self.cool(culprit, accusation, f"{count} in a row{where}, and {why}", now)
        elif count and not credited and not self._may_be_stray(accusation):
            self.cool(culprit, accusation, f"it has yet to work{where}, and {why}", now)
        elif not proxy.is_credible:
            self._registry.on_change(proxy)

    def culprit(self, accusation: Accusation) -> tuple[Proxy | Route, str]:
        """The route, unless the endpoint explains the failures as well or better."""
        lease, outcome = accusation
        proxy, site, suspects = lease.proxy, lease.site, suspects_of(outcome)
        if ROUTE not in suspects:
            return proxy, ""
        if ENDPOINT in suspects:
            strikes = proxy.suspicion.strikes if proxy.suspicion else ()
            if any(each.site != site.site for each in strikes):
                return proxy, " at several sites"
            if has_alibi(lease):
                return self.route(lease), " at this site alone"
            may_be_policy = len(self._registry.sites) > 1 and not site.has_served_through(proxy)
            spoke_of_site = outcome.sign is Sign.UNREACHABLE or (
                outcome.sign is Sign.DENIED and (outcome.cause is not Cause.AUTH or may_be_policy)
            )
            if not spoke_of_site:
                return proxy, ""
        return self.route(lease), " at this site"

    def reported(self, lease: Lease, outcome: Outcome, counts: bool, now: float) -> bool:
        """A block has come to light, whose false success has cleared the usual count."""
        route = self.route(lease)
        self._registry.retract(lease)
        lease.site.doubt.last = outcome
        probed = route in lease.probed and route.generation == lease.generations[route] + 1
        if counts and (probed or lease.is_current(route)):
            suspicion = self._file(route)
            suspicion.reports += 2  # one is cleared by the next block page, before it is reported
            if probed or suspicion.reports > run_needed(lease, outcome):
                explained = replace(
                    outcome, evidence=f"{outcome.evidence}; it keeps getting such pages"
                )
                self._blame(route, lease, outcome)
                self._registry.cool(route, explained, lease, now)
        return not probed

    def has_relapsed(self, lease: Lease, outcome: Outcome) -> bool:
        """A route that was banned a moment ago gets no benefit of the doubt."""
        route = lease.route
        if not (route and route.level and route.suspicion and outcome.sign is Sign.REFUSED):
            return False
        return len(route.suspicion.accused) >= run_needed(lease, outcome)

    def cool(self, breaker: Breaker, accusation: Accusation, why: str, now: float) -> None:
        lease, outcome = accusation
        if not lease.is_current(breaker):
            return
        self._blame(breaker, lease, outcome)
        outcome = replace(outcome, evidence=f"{outcome.evidence}; {why}")
        if isinstance(breaker, Proxy) and outcome.cause is Cause.DESTINATION_HTTP:
            outcome = replace(outcome, cause=Cause.CONNECTION)  # it was not the site's doing
        self._registry.cool(breaker, outcome, lease, now)

    def route(self, lease: Lease) -> Route:
        # The site's record may have been dropped since, if the lease ended long ago.
        return self._registry.route(self._registry.site(lease.site.site), lease.proxy)

    def _may_be_stray(self, accusation: Accusation) -> bool:
        """Whether the site sends such errors at random often enough for one to prove nothing."""
        lease, outcome = accusation
        return outcome.sign in ERROR_STATUSES and lease.site.noise.dilution(error_statuses=True) > 1

    def _has_worked_since(self, breaker: Breaker, lease: Lease) -> bool:
        proxy = lease.proxy
        latest = proxy.answered if breaker is proxy else lease.site.servers.get(proxy, 0)
        return latest > lease.serial

    def _blame(self, breaker: Breaker, lease: Lease, outcome: Outcome) -> None:
        if breaker.label and not lease.is_blamed:
            lease.is_blamed = True
            self._events.append(Blamed(breaker.key, lease, outcome))

    def _file(self, breaker: Breaker) -> Suspicion:
        if breaker.suspicion is None:
            breaker.suspicion = Suspicion()
        return breaker.suspicion
