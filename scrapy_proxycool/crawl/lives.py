"""Which life of which session a request belongs to, and when a life begins and ends.

The core keeps a session on its endpoint. Here it gets its cookies and its set-up, and its pages
wait for those. A life that renews ends instead of moving, so its cookies know only one exit.
"""

from __future__ import annotations

import logging
import math
from collections import OrderedDict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ..config import Config
from ..core.events import GiveUp, Reason
from ..core.policy import Policy
from ..core.pool import MAX_SESSIONS, Kind, Page, Pool
from ..core.recent import Recent
from ..core.states import State
from ..core.values import ConfigError
from ..doors.settings import has_component
from .clock import Timer
from .driver import Driver
from .life import Life, PoolKey
from .meta import Claim
from .parking import Parking
from .set_up import HOOK, Failure, Hook, Session, hook_of, set_up
from .telemetry import Telemetry

logger = logging.getLogger(__name__)

MAX_STRIKES = 3  # set-ups in a row that the site may have turned down; many lock an account at 5
MAX_FAILURES = 8  # in a row, counting those for which an exit may be to blame
SHUNNED = 32  # exits at a site on which a life came to nothing
MAX_SITES = 10_000
RECOUNT = 1.0  # seconds for which the size of an exclusive pool holds
RECHECK = 5.0  # seconds, since another middleware may take a request away without a word


@dataclass(slots=True, eq=False)
class Seat:
    """What a session keeps from one life to the next."""

    key: Hashable
    place: frozenset[str]
    site: str
    life: Life | None = None
    waiters: list[Deferred[None]] = field(default_factory=list)
    timer: Timer | None = None
    pause: Timer | None = None  # after a failed set-up
    last_turn: int = 0
    strikes: int = 0
    failures: int = 0
    was_set_up: bool = False
    has_served: bool = False
    stopped: GiveUp | None = None

    @property
    def load(self) -> int:
        return len(self.waiters) + (len(self.life.busy) if self.life else 0)


class Lives:
    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        driver: Driver,
        parking: Parking,
        telemetry: Telemetry,
    ) -> None:
        self._crawler, self._driver = crawler, driver
        self._parking, self._telemetry = parking, telemetry
        self._seats: OrderedDict[Hashable, dict[frozenset[str], Seat]] = OrderedDict()
        self._by_jar: dict[str, Seat] = {}
        self._shunned: Recent[str, deque[str]] = Recent(MAX_SITES)
        self._sizes: Recent[Hashable, tuple[int, float]] = Recent(MAX_SITES)
        self._turns = 0
        self.has_hook = hook_of(crawler.spider or crawler.spidercls) is not None
        self._check_add_on(config)

    def _check_add_on(self, config: Config) -> None:
        """Without its middleware, pages would be fetched with no login and nothing to show it."""
        policies = (config.policies.base, *config.policies.by_site.values())
        is_needed = self.has_hook or any(
            each.session_pool or each.session_max_pages or each.session_max_age for each in policies
        )
        settings = self._crawler.settings
        if is_needed and not has_component(settings, "DOWNLOADER_MIDDLEWARES", "SessionJars"):
            raise ConfigError(
                f"{HOOK}, session_pool, session_max_pages and session_max_age need "
                'ADDONS = {"scrapy_proxycool.Addon": 500}'
            )

    def named(self, jar: str | None) -> Life | None:
        """None once it is over."""
        return seat.life if (seat := self._by_jar.get(jar or "")) else None

    def renews(self, claim: Claim) -> bool:
        return self.has_hook or claim.session is None or isinstance(claim.session, PoolKey)

    def shunned(self, site: str) -> list[str]:
        return list(self._shunned.get(site, ()))

    # Joining

    async def life_for(self, request: Request, claim: Claim, refused_in: str | None) -> Life:
        """One that is ready for the request, or else one that is over and says why."""
        while not self._driver.closing:
            seat = self._choose(claim, refused_in)
            if seat.stopped:
                return Life(seat.key, seat.place, True, is_over=True, failure=seat.stopped)
            life = seat.life or self._begin(seat, claim, request)
            if life.ready_at is not None and not self._is_full(life, claim.policy):
                self._turns = seat.last_turn = self._turns + 1
                return life
            if life.ready_at is not None and not self._is_in_use(life):
                self.end(life)
            elif not life.is_over:
                await self._wait(seat, request, is_draining=life.ready_at is not None)
            if life.failure:
                return life
        return Life(claim.session, claim.place, True, is_over=True)

    def expect_redirect(self, life: Life) -> None:
        life.redirects_due += 1
        life.redirected_at = self._driver.now()

    def _is_in_use(self, life: Life) -> bool:
        """A redirect is awaited only so long, since it may have been dropped."""
        is_recent = self._driver.now() - life.redirected_at < RECHECK
        return bool(life.busy or (life.redirects_due and is_recent))

    def _is_full(self, life: Life, policy: Policy) -> bool:
        assert life.ready_at is not None
        if 0 < policy.session_max_pages <= life.served + len(life.busy):
            return True
        # It serves at least one page, or a short age would let no page through.
        return life.served > 0 and 0 < policy.session_max_age <= self._driver.now() - life.ready_at

    def _choose(self, claim: Claim, refused_in: str | None) -> Seat:
        if claim.session is not None:
            return self._seat(claim.session, claim)
        if (seat := self._by_jar.get(refused_in or "")) and seat.place == claim.place:
            return seat  # only a second refusal there can show whether the page or the life is bad
        first = self._seat(PoolKey(claim.site, 0), claim)
        if self.has_hook and not first.was_set_up:  # they may all have the same wrong password
            return first
        seats = [self._seat(PoolKey(claim.site, n), claim) for n in range(self._size(claim))]
        return min(seats, key=lambda seat: (bool(seat.stopped), seat.load, seat.last_turn))

    def _size(self, claim: Claim) -> int:
        """A pool's sessions never end, so one that found no exit of its own would wait for ever."""
        policy, now = claim.policy, self._driver.now()
        if not policy.session_exclusive:
            return policy.session_pool
        key = claim.place, policy.tiers, policy.session_pool
        size, counted_at = self._sizes.get(key, (0, -math.inf))
        if now - counted_at >= RECOUNT:
            size, _ = self._sizes.keep(key, (_exclusive_size(claim, self._driver.pool), now))
        return size

    def _seat(self, key: Hashable, claim: Claim) -> Seat:
        places = self._seats.setdefault(key, {})
        self._seats.move_to_end(key)
        if len(self._seats) > MAX_SESSIONS:
            self.release(next(iter(self._seats)))
        if claim.place not in places:
            places[claim.place] = Seat(key, claim.place, claim.site)
        return places[claim.place]

    async def _wait(self, seat: Seat, request: Request, *, is_draining: bool) -> None:
        seat.waiters.append(woken := Deferred[None]())
        if is_draining and not seat.timer:
            seat.timer = self._driver.clock.callLater(RECHECK, lambda: self._wake_now(seat))
        unpark = self._parking.park_early(request)
        try:
            await maybe_deferred_to_future(woken)
        finally:
            unpark()

    def wake(self, life: Life) -> None:
        """One of its pages has left."""
        if life.ready_at is not None and (seat := self._by_jar.get(life.jar)):
            self._wake(seat)

    def close(self) -> None:
        for seat in list(self._by_jar.values()):
            _end_pause(seat)
            self._wake(seat)

    def _wake(self, seat: Seat) -> None:
        # Not at once: without asyncio, a waiter would run on inside whoever woke it.
        if seat.waiters:
            if seat.timer:
                seat.timer.cancel()
            seat.timer = self._driver.clock.callLater(0, lambda: self._wake_now(seat))

    def _wake_now(self, seat: Seat) -> None:
        waiters, seat.waiters, seat.timer = seat.waiters, [], None
        for each in waiters:
            each.callback(None)

    # Beginning

    def _begin(self, seat: Seat, claim: Claim, request: Request) -> Life:
        life = seat.life = Life(seat.key, seat.place, self.renews(claim))
        self._by_jar[life.jar] = seat
        self._telemetry.count("sessions_started")
        if hook := hook_of(self._crawler.spider):
            if claim.policy.session_cookiejar and seat.was_set_up:
                self.drop_jar(seat.key)  # which is the session's own, under the user's name for it
            session = Session(self._crawler, life, claim, request)
            deferred_from_coro(self._set_up(hook, session, seat, life, claim.policy))
        else:
            life.ready_at = self._driver.now()
        return life

    async def _set_up(
        self, hook: Hook, session: Session, seat: Seat, life: Life, policy: Policy
    ) -> None:
        failure = await set_up(hook, session)
        if failure is None:
            life.ready_at, seat.strikes, seat.was_set_up = self._driver.now(), 0, True
            if seat.has_served:  # until then, only a page shows that the login was good
                seat.failures = 0
        elif not self._driver.closing:
            life.failure = failure.for_pages
            if not life.failure:
                self._count(seat, failure)
            if seat.has_served and not (life.failure or life.is_over or seat.stopped):
                self._pause(seat, life, policy)
            else:
                self.end(life)
        self._wake(seat)

    def _pause(self, seat: Seat, life: Life, policy: Policy) -> None:
        """The login has worked before, so its few tries are spread out to outlast an outage."""
        seconds = min(policy.cooldown * 2 ** (seat.failures - 1), policy.max_cooldown)
        if seat.strikes == MAX_STRIKES - 1 or seat.failures == MAX_FAILURES - 1:
            seconds = policy.max_cooldown
            logger.warning(
                "%s keeps failing at %s, so a session waits %gs for what may be its last try",
                *(HOOK, seat.site, seconds),
                extra={"spider": self._crawler.spider},
            )
        seat.pause = self._driver.clock.callLater(seconds, lambda: self._resume(seat, life))

    def _resume(self, seat: Seat, life: Life) -> None:
        seat.pause = None
        self.end(life)

    def _count(self, seat: Seat, failure: Failure) -> None:
        logger.debug("%s failed at %s: %s", HOOK, seat.site, failure.why)
        seat.failures += 1
        seat.strikes += not (failure.is_exits or (failure.is_unclear and seat.has_served))
        if seat.stopped or (seat.strikes < MAX_STRIKES and seat.failures < MAX_FAILURES):
            return
        why = f"{HOOK} failed {seat.failures} times in a row; the last time, {failure.why}"
        seat.stopped = GiveUp(Reason.SESSION_LOST, f"the session cannot go on, since {why}")
        logger.error(
            "A session at %s is stopped, lest its account be locked: %s. Its pages get "
            "SessionLost until release_session() is called for it",
            seat.site,
            why,
            exc_info=failure.error,
            extra={"spider": self._crawler.spider},
        )

    # Ending

    def end(self, life: Life, *, shuns_exit: bool = False, has_moved: bool = False) -> None:
        """The session's next page begins another.

        If it `has_moved`, that one keeps the exit which the pool chose for the page's site. The
        login may be at another site, and would choose an exit that suits only that.
        """
        if life.is_over:
            return
        seat = self._by_jar.pop(life.jar)
        life.is_over, seat.life = True, None
        _end_pause(seat)
        self.drop_jar(life.jar)
        if life.served:
            seat.has_served, seat.failures = True, 0
        if life.address and (shuns_exit or not life.served):
            shunned = self._shunned.get(seat.site) or deque(maxlen=SHUNNED)
            self._shunned.keep(seat.site, shunned).append(life.address)
        if self.has_hook and life.ready_at is not None and not seat.has_served:
            self._count(seat, Failure("no page was served after it", is_exits=True))
        if not has_moved:
            self._driver.pool.end_session(life.key, life.place)
        self._driver.settle()
        self._wake(seat)

    def release(self, key: Hashable) -> None:
        for seat in self._seats.pop(key, {}).values():
            seat.has_served = True  # so that this end is not held against it
            if seat.life:
                self.end(seat.life)
        self._driver.pool.end_session(key)
        self._driver.settle()

    def drop_jar(self, jar: Hashable) -> None:
        if cookies := self._crawler.get_downloader_middleware(CookiesMiddleware):
            cookies.jars.pop(jar, None)


def _end_pause(seat: Seat) -> None:
    if seat.pause:
        seat.pause.cancel()
    seat.pause = None


def _exclusive_size(claim: Claim, pool: Pool) -> int:
    """How many of the pool's sessions can have an exit each."""
    policy, exits = claim.policy, set()
    page = Page(claim.site, "", policy, Kind(policy.tags, lambda endpoint: True, claim.country))
    for each in filter(page.may_use, pool.endpoints):
        if each.has_placeholder:
            return policy.session_pool
        exits.add(each.exit or each.label)
        if len(exits) == policy.session_pool:
            break
    return max(1, min(len(exits), pool.counts()[State.ELIGIBLE]))
