"""What ends a wait: for a page, for a site, and for the crawl. docs/policy.md has the table."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial

from ..breakers import Breakers
from ..choice.rings import Rings
from ..choice.wait import Lack
from ..events import ALL_DISABLED, OUTAGE, GiveUp, Hopeless, Notice, PoolEvent, Reason
from ..outcome import Outcome, Sign
from ..page import Page, Purpose
from ..policy import Policy
from ..records import Breaker, Site
from ..states import Cause, State
from ..timers import Timers
from .room import Lane, WaitingRoom
from .stall import Stall

# Shorter limits, for what waiting is unlikely to mend.
GONE_SECONDS = 60.0  # a site that has never answered
SPENT_ACCOUNT_SECONDS = 90.0
CONTROL_WAIT = 30.0
WARN_AFTER = 30.0
LAST_PROBE_LASTS = 60.0  # for pages whose patience ends later
MAX_LANES_PROBED = 16
RECHECK = 0.25  # while the last probes are out

_DEFAULTS = Policy()


class Patience:
    def __init__(
        self,
        breakers: Breakers,
        room: WaitingRoom,
        timers: Timers,
        policy: Policy,
        events: list[PoolEvent],
        rings_of: Callable[[Page], Rings],
        give_up: Callable[[Page, GiveUp, float], None],
    ) -> None:
        self._breakers, self._room, self._policy, self._events = breakers, room, policy, events
        self._rings_of, self._give_up = rings_of, give_up
        self.crawl = Stall()
        self.served_at = -math.inf
        self._latest: tuple[Site, Outcome] | None = None
        self._refused_logins_since: float | None = None
        self._is_over = self._has_told_of_exits = False
        self._timers = timers

    def progress(self, now: float, *, served: bool) -> None:
        self.crawl.progress(now)
        self._refused_logins_since = None
        if served:
            self.served_at = now

    def failed(self, site: Site, outcome: Outcome, sent_at: float, now: float) -> None:
        self.crawl.fail(sent_at)
        self._latest = site, outcome
        self._review_crawl_at(now)
        if outcome.cause is not Cause.AUTH:
            return
        if self._refused_logins_since is None and (count := self._refused_logins()):
            seconds = min(SPENT_ACCOUNT_SECONDS, self._policy.max_outage)
            self._refused_logins_since = now
            self._warn(
                f"Every proxy that had worked ({count}) now refuses its login, with "
                f"{outcome.evidence}. Is the account spent? Unless that passes, "
                f"{self._ending(seconds)}"
            )

    def watch(self, lane: Lane, page: Page, now: float) -> None:
        """A page has joined a lane."""
        wait = min(page.policy.max_wait, page.policy.cooldown)
        self._set_alarm(lane, now if len(lane) == 1 else now + wait)

    def _set_alarm(self, lane: Lane, time: float) -> None:
        if lane:
            self._timers.no_later_than(lane, time, partial(self._review, lane))

    def _review_crawl_at(self, time: float) -> None:
        self._timers.set(self, time, self._review_crawl)

    # Pages and sites

    def _review(self, lane: Lane, now: float) -> None:
        pages = list(lane)
        if pages[0].purpose is not Purpose.WORK:
            self._review_controls(lane, now)
            return
        if not (lane.block and (stall := pages[0].stall)):
            return
        site, lack, policy = self._breakers.site(pages[0].site), lane.block.lack, pages[0].policy
        # What it waits for can change without the lane's knowing, so it is looked at now and then.
        due = now + min(max(policy.max_wait, RECHECK), policy.cooldown)
        if lack is Lack.OWN_EXIT and not self._has_told_of_exits:
            self._has_told_of_exits = True
            self._events.append(Notice(_NO_EXIT.format(site=site.site)))
        if lack.is_queueing:
            self._set_alarm(lane, due)
            return
        stall.begin(now)
        if self.crawl.since is None and not self._breakers.leases:
            self.crawl.begin(now)
        self._review_crawl_at(now)
        limit, verdict = self._limit(pages[0], site, lack)
        self._warn_of_stall(site, stall, lane, limit, pages[0], now)
        for page in pages:
            assert stall.since is not None
            # The pages of a failing site share one wait, or a long queue of them would never end.
            own = page.waiting_since - page.waited
            since = max(stall.since, own) if lack is Lack.ENDPOINT else stall.since
            deadline = since + min(page.policy.max_wait, limit)
            if now < deadline:
                due = min(due, deadline)
            elif limit >= page.policy.max_wait and self._closes_first(page, deadline):
                continue
            elif not self._has_had_last_probe(stall, [page], now):
                due = min(due, now + RECHECK)
            else:
                waited = f"gave up after {now - since:.1f}s of waiting for {lack.value}"
                reason = verdict if verdict and limit <= page.policy.max_wait else None
                reason = reason or GiveUp(Reason.WAIT, waited)
                if not page.is_robots and stall.is_news("gave up"):
                    text = f"Giving up the pages of {site.site}: {reason.message}{_last(site)}"
                    self._warn(text, site.site)
                self._give_up(page, reason, now)
        self._set_alarm(lane, due)

    def _review_controls(self, lane: Lane, now: float) -> None:
        for control in list(lane):
            may_queue = lane.block and lane.block.lack.is_queueing
            limit = control.policy.max_wait if may_queue else CONTROL_WAIT
            if (deadline := control.waiting_since + max(limit, CONTROL_WAIT)) > now:
                self._set_alarm(lane, min(deadline, now + CONTROL_WAIT))
            else:
                self._give_up(control, GiveUp(Reason.WAIT, "it would come too late"), now)

    def _limit(self, page: Page, site: Site, lack: Lack) -> tuple[float, GiveUp | None]:
        """A limit below max_wait, where the evidence says that waiting will not help."""
        last = site.last_failure
        if last is None or lack is Lack.ENDPOINT:
            return math.inf, None
        refused_login = last.cause is Cause.AUTH and lack is Lack.ROUTE and not site.servers
        if last.sign is Sign.DENIED or refused_login:
            message = "the proxies refuse this site, which is their provider's policy"
            all_asked = lack is Lack.ROUTE and not site.servers
            limit = 2 * page.policy.cooldown if all_asked else GONE_SECONDS
            return limit, GiveUp(Reason.CANNOT_CARRY, message)
        if not site.has_answered and self.served_at > -math.inf:
            message = "the site has never answered, though the same proxies serve other sites"
            return GONE_SECONDS, GiveUp(Reason.WAIT, message)
        return math.inf, None

    def _closes_first(self, page: Page, deadline: float) -> bool:
        """With nothing else going on, the crawl closes and keeps its pages."""
        return 0 < self._policy.max_outage <= page.policy.max_wait and self.served_at < deadline

    def _warn_of_stall(
        self, site: Site, stall: Stall, lane: Lane, limit: float, page: Page, now: float
    ) -> None:
        assert lane.block
        lack = lane.block.lack
        patience = min(page.policy.max_wait, self._policy.max_outage or math.inf)
        seconds = stall.seconds(now)
        if limit < patience or seconds < min(WARN_AFTER, patience / 2) or not site.last_failure:
            return
        if lack is Lack.ENDPOINT:
            is_news = self.crawl.is_news("stalled")
        else:  # each of a site's sessions has a stall of its own
            is_news = stall.is_news("stalled") and site.warned_after != site.last_served
            site.warned_after = site.last_served
        if is_news:
            self._warn(
                f"Nothing has come from {site.site} for {seconds:.0f}s, and its pages are waiting "
                f"for {lack.value}{_last(site)}. Probes go on. The pages are given up after "
                f"{page.policy.max_wait:g}s (max_wait); if no other site has work, "
                f"{self._ending(self._max_outage(lane, page))}",
                None if lack is Lack.ENDPOINT else site.site,
            )

    # The crawl

    def _review_crawl(self, now: float) -> None:
        breakers, stall = self._breakers, self.crawl
        if self._is_over or not stall.demand:
            return
        if breakers.out_of_service[State.DISABLED] == len(breakers.endpoints):
            self._close(ALL_DISABLED, "every proxy is disabled")
            return
        if stall.since is None or not self._policy.max_outage:
            return
        lanes = list(itertools.islice(self._room.lanes.values(), MAX_LANES_PROBED))
        firsts = [next(iter(lane)) for lane in lanes]
        limit = max(map(self._max_outage, lanes, firsts), default=self._policy.max_outage)
        deadline, why = stall.since + limit, f"nothing could be fetched for {limit:g}s (max_outage)"
        if self._refused_logins_since is not None and self._refused_logins():
            deadline = min(deadline, self._refused_logins_since + SPENT_ACCOUNT_SECONDS)
            why = "every proxy that had worked refuses its login"
        if now < deadline:
            self._review_crawl_at(deadline)
            return
        queueing = any(block.lack in (Lack.PACE, Lack.OWN_EXIT) for block in self._room.blocks)
        if queueing or not self._has_had_last_probe(stall, firsts, now):
            self._review_crawl_at(now + RECHECK)
            return
        if self._latest:
            why += f"; the latest was {self._latest[0].site}{_last(self._latest[0])}"
        self._close(OUTAGE, why)

    def _max_outage(self, lane: Lane, page: Page) -> float:
        """Whoever has raised only max_wait means to sit out a site's long ban."""
        limit, is_stated = self._policy.max_outage, "max_outage" in self._policy.stated
        if is_stated or not lane.block or lane.block.lack is Lack.ENDPOINT:
            return limit
        return max(limit, page.policy.max_wait * limit / _DEFAULTS.max_wait)

    def _refused_logins(self) -> int:
        """How many endpoints had worked, if all of those are now out for their login."""
        if not (self.served_at > -math.inf and self._breakers.out_of_service.total()):
            return 0
        count = 0
        for proxy in self._breakers.proxies.values():
            if proxy.answered and proxy.listed:
                if proxy.state is State.ELIGIBLE or proxy.history[-1].cause is not Cause.AUTH:
                    return 0
                count += 1
        return count

    def _close(self, reason: str, why: str) -> None:
        self._is_over = True
        self._events.append(Hopeless(reason, why))

    def _ending(self, seconds: float) -> str:
        if not self._policy.max_outage:
            return "the spider stays open (max_outage is 0)"
        return f"the spider closes after {seconds:g}s"

    def _warn(self, text: str, site: str | None = None) -> None:
        self._events.append(Notice(text, warning=True, site=site))

    # The last probe

    def _has_had_last_probe(self, stall: Stall, pages: list[Page], now: float) -> bool:
        """Call for the last probes, and say whether they have failed."""
        threshold = self._policy.failure_threshold
        if stall.last_call is None or now - stall.last_call > LAST_PROBE_LASTS + RECHECK:
            due = [each for page in pages for each in self._in_the_way(page, now)[:threshold]]
            stall.last_call, stall.failures = now if due else now - RECHECK, 0
            for breaker in due:
                self._breakers.hasten(breaker, now)
        if now < stall.last_call + RECHECK / 2:  # they have yet to leave
            return False
        # On a long list there is always one more endpoint to try.
        return not stall.in_flight or stall.failures > 2 * threshold * max(len(pages), 1)

    def _in_the_way(self, page: Page, now: float) -> list[Breaker]:
        """The cooling breakers that block a page, the likeliest to have recovered first."""
        site = self._breakers.site(page.site)
        proxies = self._rings_of(page).recorded
        proxies.sort(key=lambda proxy: (site.servers.get(proxy, 0), proxy.answered), reverse=True)
        found: list[Breaker] = [site]
        for proxy in proxies[: 4 * self._policy.failure_threshold]:
            found += [proxy, *filter(None, [site.routes.get(proxy.address)])]
        # A failure within the shortest pause will do as the last probe.
        return [each for each in found if each.earliest_probe <= now]


def _last(site: Site) -> str:
    last = site.last_failure
    return f" ({last.cause}: {last.evidence})" if last else ""


_NO_EXIT = (
    "Sessions at {site} are waiting, since each proxy already has one (session_exclusive). "
    "Call release_session() when a session is done, or add proxies"
)
