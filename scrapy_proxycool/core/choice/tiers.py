"""Each site uses the first tier that works for it.

When a site's tier fails as a whole, one request tests a dearer tier. The site moves up only if that
is served and the cheaper tier then fails again, which no outage or forbidden page brings about.
From there, a request now and then tests a cheaper tier, and the site returns if it is served.
"""

from __future__ import annotations

from ..events import Notice, PoolEvent
from ..outcome import Outcome
from ..page import Lease, Page
from ..records import Site

DEAD_TIER = 8  # times failure_threshold: failures in a row that condemn endpoints yet untried
TESTS_PER_ROUND = 2  # for each tier, since one may meet a bad proxy
PAGES_PER_TEST = 100  # at a dearer tier, which bring the next test of a cheaper one forward


class Rounds:
    """Tests of other tiers, with growing pauses between rounds of them."""

    __slots__ = ("ended", "failed", "level", "next")

    def __init__(self) -> None:
        self.failed = 0
        self.level = 0.0
        self.next = self.ended = 0.0

    def pause(self, page: Page, now: float) -> None:
        self.ended, self.next = now, now + page.policy.backoff(self.level)
        self.level += 0.5


class SiteTier:
    __slots__ = ("candidate", "current", "down", "last_served", "moved_at", "pages", "test", "up")

    def __init__(self, cheapest: str) -> None:
        self.current = cheapest
        self.candidate: str | None = None  # was served where the current tier had failed
        self.test: Lease | None = None
        self.up, self.down = Rounds(), Rounds()
        self.pages = 0
        self.last_served = 0  # by the tier that was current, as an attempt's serial
        self.moved_at = -1.0


class Tiers:
    def __init__(self, events: list[PoolEvent]) -> None:
        self._events = events
        self.by_site: dict[Site, SiteTier] = {}

    def state(self, site: Site, page: Page) -> SiteTier:
        return self.by_site.get(site) or self.by_site.setdefault(
            site, SiteTier(page.policy.tiers[0])
        )

    def is_deciding(self, site: Site, page: Page) -> bool:
        """Whether the site's pages should wait for a test that is under way."""
        state, order = self.state(site, page), page.policy.tiers
        test = state.test and state.test.tier
        return bool(test) and order.index(test or "") >= order.index(state.current)

    def test_due(
        self, site: Site, page: Page, offered: list[str], now: float, *, exhausted: bool
    ) -> str | None:
        """Another tier to send this page through, if any. `exhausted`: its own has none left."""
        state, order = self.state(site, page), page.policy.tiers
        if state.test or state.candidate or page.via:
            return None
        place = order.index(state.current)
        if exhausted or self._is_failing(site, page):
            dearer = [each for each in offered if order.index(each) > place]
            if dearer and now >= state.up.next:
                return dearer[state.up.failed // TESTS_PER_ROUND % len(dearer)]
        down = state.down
        early = state.pages >= PAGES_PER_TEST and now >= down.ended + page.policy.cooldown
        if place and (now >= down.next or early) and (exhausted or page.suits_a_probe):
            cheaper = [each for each in offered if order.index(each) < place]
            return cheaper[down.failed % len(cheaper)] if cheaper else None
        return None

    def _is_failing(self, site: Site, page: Page) -> bool:
        policy, doubts = page.policy, page.standing_doubts
        if site.is_in_doubt or site.misses >= DEAD_TIER * policy.failure_threshold:
            return True
        # One page can show it, unless its tier has served another since.
        enough = min(policy.failure_threshold, policy.max_attempts - 1)
        since = doubts[0].lease.serial if doubts else 0
        is_untold = not site.controls or site.last_served > since  # other tiers may hide it
        return len(doubts) >= enough and is_untold and self.state(site, page).last_served < since

    def begin_test(self, lease: Lease) -> None:
        self.state(lease.site, lease.page).test, lease.is_test = lease, True

    def give_back(self, lease: Lease) -> None:
        if lease.is_test and (state := self.by_site.get(lease.site)) and state.test is lease:
            state.test = None

    def served(self, lease: Lease, now: float) -> bool:
        """Returns whether the site has moved."""
        state, order = self.by_site.get(lease.site), lease.policy.tiers
        if not (state and lease.tier):
            return False
        if lease.tier == state.current:
            state.pages += 1
            state.last_served = max(state.last_served, lease.serial)
            if state.candidate or state.up.next or state.up.failed:
                state.candidate, state.up = None, Rounds()
        elif lease.is_test and order.index(lease.tier) > order.index(state.current):
            state.candidate = lease.tier
        elif lease.is_test:
            self.move(lease.site, lease.page, lease.tier, "it works again", now)
            return True
        return False

    def failed(self, lease: Lease, outcome: Outcome, now: float) -> bool:
        """Returns whether the site has moved."""
        state = self.by_site.get(lease.site)
        if not (state and lease.tier and lease.is_test):
            return False
        if lease.tier != state.current:
            self.test_failed(lease.site, lease.page, lease.tier, now)
        elif state.candidate:
            why = f"it works, while {state.current!r} keeps failing ({outcome.evidence})"
            self.move(lease.site, lease.page, state.candidate, why, now)
            return True
        return False

    def move(self, site: Site, page: Page, tier: str, why: str, now: float) -> None:
        state = self.state(site, page)
        self._events.append(Notice(f"{site.site} moves to the tier {tier!r}: {why}"))
        state.current, state.candidate, state.up, state.pages = tier, None, Rounds(), 0
        state.moved_at, state.last_served, state.down.failed = now, site.last_served, 0
        state.down.pause(page, now)

    def test_failed(self, site: Site, page: Page, tier: str, now: float) -> None:
        state, order = self.state(site, page), page.policy.tiers
        place = order.index(state.current)
        is_up = order.index(tier) > place
        rounds, others = (state.up, len(order) - place - 1) if is_up else (state.down, place)
        rounds.failed += 1
        if rounds.failed % (TESTS_PER_ROUND * others) == 0:
            rounds.pause(page, now)
            state.pages = 0
