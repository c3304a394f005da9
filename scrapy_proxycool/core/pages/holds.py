"""Pages whose next attempt waits for a comparison, or for the time that they were told."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable

from ..records import Site
from . import retry
from .page import Page


class Holds:
    def __init__(self, let_go: Callable[[Page, float], None]) -> None:
        self._let_go = let_go
        self.by_site: dict[Site, dict[Page, float]] = {}  # with the time that each hold ends
        self._timers: list[tuple[float, int, Site]] = []
        self._order = itertools.count()

    @property
    def next_deadline(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def due(self, now: float) -> list[Site]:
        sites = []
        while self._timers and self._timers[0][0] <= now:
            sites.append(heapq.heappop(self._timers)[2])
        return sites

    def hold(self, page: Page, site: Site, now: float) -> bool:
        """Returns False if the page need not wait."""
        trail = retry.trail_of(page)
        until = trail.not_before
        if retry.needs_comparison(page, site):
            policy = page.policy.for_cause(trail.last.cause if trail.last else None)
            until = max(until, now + min(policy.backoff(trail.holds), policy.max_wait))
            trail.holds += 1
        if until <= now:
            return False
        self.by_site.setdefault(site, {})[page] = until
        self._review_at(until, site)
        self._review_at(max(now, trail.not_before), site)
        return True

    def drop(self, page: Page, site: Site) -> bool:
        held = self.by_site.get(site, {})
        was_held = held.pop(page, None) is not None
        if not held:
            self.by_site.pop(site, None)
        if not self.by_site:
            self._timers.clear()
        return was_held

    def review(self, site: Site, now: float) -> Page | None:
        """Let go the pages that may go. Returns one that still needs its comparison, if any."""
        uncompared = None
        for page, until in list(self.by_site.get(site, {}).items()):
            retry.refund(page, site)
            waits = retry.needs_comparison(page, site)
            # With a control page the comparison is sure to come. Without, the pause has to do.
            has_time = now < page.waiting_since + page.policy.max_wait
            if now >= until and waits and site.answers.control and has_time:
                until = self.by_site[site][page] = now + page.policy.cooldown
                self._review_at(until, site)
            if now >= until or (not waits and now >= retry.trail_of(page).not_before):
                self.drop(page, site)
                self._let_go(page, now)
            elif waits:
                uncompared = page
        return uncompared

    def _review_at(self, time: float, site: Site) -> None:
        heapq.heappush(self._timers, (time, next(self._order), site))
