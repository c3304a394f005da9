"""The case against a whole site, or against the whole pool."""

from __future__ import annotations

import math

from ..outcome import Outcome, Sign
from ..pages.lease import Lease
from ..pages.page import Purpose
from ..records import Site
from .paths import Paths
from .registry import Registry
from .suspects import SILENT, SITE, has_alibi, run_needed, suspects_of
from .suspicion import REMEMBERED, Accusation

POOL_DILUTION = 4  # the pool is the least likely suspect
CONVINCING_CONTROL = 0.02  # controls must fail until chance would explain it less often than this
HEARSAY = 8  # endpoints that never served a page, to say as much as one that has
SLOW_SITE = 8  # untried endpoints in a row that time out
SLOWDOWNS = 2  # doublings of the deadline, after which silence is an outage


class Outages:
    def __init__(self, registry: Registry, paths: Paths) -> None:
        self._registry = registry
        self._paths = paths
        # Unrelated failures of working endpoints since any site last answered.
        self._against_pool: dict[object, int] = {}

    def answered(self, lease: Lease) -> None:
        if self._against_pool:
            later = self._against_pool.items()
            self._against_pool = {key: serial for key, serial in later if serial > lease.serial}

    def served(self, lease: Lease) -> None:
        site, doubt = lease.site, lease.site.doubt
        doubt.in_a_row = doubt.misses = doubt.awaits = doubt.slowdowns = doubt.timeouts = 0
        doubt.control = False
        if doubt.failures:
            doubt.failures = [each for each in doubt.failures if each.lease.serial > lease.serial]
            if not doubt.failures and lease.is_current(site):
                self.forget(site)

    def forget(self, site: Site) -> None:
        """The site's trouble is over, or was that of endpoints which it no longer uses."""
        doubt = site.doubt
        doubt.failures, doubt.witnesses = [], set()
        doubt.trouble = doubt.control = False
        doubt.failed_controls = doubt.in_a_row = doubt.misses = doubt.awaits = 0

    def missed(self, lease: Lease, outcome: Outcome) -> None:
        """Count a failure. When everything times out, the site may be slower than the deadline."""
        doubt = lease.site.doubt
        doubt.last = outcome
        doubt.misses += 1
        deadline = lease.page.policy.trial_timeout * 2**doubt.slowdowns
        if outcome.sign is not Sign.OVERDUE:
            doubt.timeouts = 0
        elif lease.elapsed >= deadline and lease.site.last_served < lease.serial:
            doubt.timeouts += 1
            if lease.proxy.is_credible or doubt.timeouts >= min(SLOW_SITE, lease.rings.in_service):
                doubt.slowdowns, doubt.timeouts = doubt.slowdowns + 1, 0

    def accuse_site(self, accusation: Accusation) -> None:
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
        if site.is_in_doubt or not doubt.failures:
            return
        lease, outcome = doubt.failures[-1]
        if outcome.sign is Sign.OVERDUE and doubt.slowdowns <= SLOWDOWNS:
            return  # the site may only have slowed, which a longer deadline will show
        needed = min(run_needed(lease, outcome), REMEMBERED)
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
                self.blame_beyond_the_page(accusation, now)

    def blame_beyond_the_page(self, accusation: Accusation, now: float) -> None:
        lease, outcome = accusation
        doubt = lease.site.doubt
        control = "a page that was just served" if doubt.failed_controls else "each page"
        why = f"{control} fails too"
        # Silence counts against a site only from endpoints that other sites still answer.
        if SITE not in suspects_of(outcome) or (outcome.sign in SILENT and not has_alibi(lease)):
            self._paths.cool(self._paths.culprit(accusation)[0], accusation, why, now)
        elif not self.testify(accusation, now):
            self._paths.strike(accusation, why, now)

    def heard(self, probe: Lease) -> None:
        """The site's next probe should go another way."""
        witnesses = probe.site.doubt.witnesses
        if len(witnesses) > REMEMBERED:
            witnesses.clear()
        witnesses.add(probe.proxy.label)

    def testify(self, accusation: Accusation, now: float) -> bool:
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
            self._paths.cool(site, accusation, f"through {who}, with no success since", now)
            doubt.outages += 1
            return True
        return is_new

    def accuse_pool(self, accusation: Accusation, *, is_first: bool) -> bool:
        """Whether so many unrelated attempts have failed that only the pool explains them."""
        lease, outcome = accusation
        if outcome.sign not in (Sign.PROXY_FAILED, Sign.BROKEN) or not lease.proxy.answered:
            return False
        against = self._against_pool
        if len(against) < REMEMBERED and is_first and lease.serial > lease.proxy.answered:
            unrelated = lease.site.site if outcome.sign is Sign.BROKEN else lease.proxy.label
            against[unrelated] = lease.serial
        needed = POOL_DILUTION * run_needed(lease, outcome)
        if len(against) < needed:
            return False
        # Failures come back sooner than pages, so a run is only what no open attempt can break.
        earlier = (each.serial for each in self._registry.leases if each.serial < lease.serial)
        undecided = max(earlier, default=0)
        return sum(serial > undecided for serial in against.values()) >= needed
