"""What becomes of a page after an attempt, within one budget shared with Scrapy's own retries."""

from __future__ import annotations

import logging

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..core.outcome import SERVED, Reach, Sign
from ..core.tickets import Block, Lack, NoSuchEndpoint
from ..errors import AttemptsExhausted, CannotCarry, ProxyCoolError, WaitExpired
from .meta import Journey
from .robots import RobotsGuard
from .wiring import Runtime

logger = logging.getLogger(__name__)

# A retry goes first, while the traffic that it will be compared with is still flowing.
RETRY_PRIORITY = +1
DEFERRED_PRIORITY = -1_000_000
# Even with no time to wait, a page may pass over a few proxies that fail at once.
MIN_FREE_SECONDS = 1.0
# A robots.txt that is refused to all means no rules, so this many proxies are asked for it.
ROBOTS_SECOND_OPINIONS = 20

_STAT_NAMES = {AttemptsExhausted: "attempts", WaitExpired: "wait", CannotCarry: "cannot_carry"}
_AWAITED = {
    Lack.CAPACITY: "a free download",
    Lack.ENDPOINT: "a working proxy",
    Lack.ROUTE: "a proxy that the site accepts",
    Lack.SITE: "the site to recover",
    Lack.SESSION: "its session's proxy",
    Lack.PAGE: "its next attempt",
}


class Retries:
    def __init__(self, crawler: Crawler, runtime: Runtime, robots: RobotsGuard) -> None:
        settings = crawler.settings
        self._runtime = runtime
        self._robots = robots
        self._scrapy_times = settings.getint("RETRY_TIMES") * settings.getbool("RETRY_ENABLED")
        self._scrapy_statuses = {int(code) for code in settings.getlist("RETRY_HTTP_CODES")}

    def after(
        self, request: Request, journey: Journey, response: Response | None
    ) -> Request | None:
        """A retry, or None to let the response or the exception pass on."""
        assert journey.reading
        outcome, passes, wanted = journey.reading
        if outcome is SERVED:
            self._runtime.journeys.save(journey, request)
            return None
        if passes and (wanted or not response or not self._takes_over(request, journey, response)):
            self._pass_on(request, journey, response, wanted=wanted)
            return None

        journey.response = response or journey.response
        if (obstacle := self._obstacle(request, journey)) is None:
            journey.handler.discard(request)
            return self.resend(request, journey)
        if (
            response
            and journey.need.is_robots
            and outcome.sign is Sign.REFUSED
            and response.status >= 400
        ):
            return None  # forbidden to all, which by RFC 9309 means no rules
        raise self.give_up(request, journey, *obstacle)

    def _takes_over(self, request: Request, journey: Journey, response: Response) -> bool:
        """Whether to retry an error status that RetryMiddleware would charge for, or put last."""
        assert journey.reading
        sign, meta = journey.reading.outcome.sign, request.meta
        if sign is Sign.UNAVAILABLE and journey.need.is_robots:
            return True
        if sign not in (Sign.UNAVAILABLE, Sign.PAGE_ERROR) or self._obstacle(request, journey):
            return False
        if not journey.attempts[-1].charged:
            return True
        if sign is Sign.UNAVAILABLE and self._scrapy_would_retry(request, response):
            meta["retry_times"] = meta.get("retry_times", 0) + 1
            return True
        return False

    def _scrapy_would_retry(self, request: Request, response: Response | None) -> bool:
        meta = request.meta
        return (
            (response is None or response.status in self._scrapy_statuses)
            and meta.get("retry_times", 0) < self._scrapy_limit(request)
            and not meta.get("dont_retry")
        )

    def _scrapy_limit(self, request: Request) -> int:
        limit = request.meta.get("max_retry_times")
        return self._scrapy_times if limit is None else int(limit)

    def check_budget(self, request: Request, journey: Journey) -> None:
        """For retries that others have made: Scrapy's middleware, or the spider."""
        if journey.out_of_attempts and not journey.need.is_robots:
            raise self.give_up(request, journey, *self._exhausted(journey))

    def resend(self, request: Request, journey: Journey) -> Request:
        logger.debug("Retrying %s after %s", request, journey.attempts[-1])
        self._runtime.monitor.count("retries")
        journey.deferrals = 0
        yields = journey.need.trail and journey.need.trail.yields
        return self._runtime.journeys.successor(journey, request, -1 if yields else RETRY_PRIORITY)

    def defer(self, request: Request, journey: Journey, *, behind_others: bool) -> Request:
        self._runtime.monitor.count("deferrals")
        journey.deferrals += 1
        # Sinking further each time makes deferred requests take turns, also in a LIFO queue.
        change = DEFERRED_PRIORITY - journey.deferrals if behind_others else RETRY_PRIORITY
        return self._runtime.journeys.successor(journey, request, change)

    def no_ticket(
        self, request: Request, journey: Journey, block: Block | NoSuchEndpoint
    ) -> ProxyCoolError:
        if isinstance(block, NoSuchEndpoint):
            tags = sorted(journey.need.policy.tags)
            message = f"no proxy that {journey.handler.name} can use has the tags {tags}"
            return self.give_up(request, journey, CannotCarry, message)
        message = f"gave up after {journey.waited:.1f}s of waiting for {_AWAITED[block.lack]}"
        return self.give_up(request, journey, WaitExpired, message)

    def give_up(
        self, request: Request, journey: Journey, kind: type[ProxyCoolError], message: str
    ) -> ProxyCoolError:
        if journey.attempts:
            message += f"; last of {len(journey.attempts)} attempts: {journey.attempts[-1]}"
        elif kind is WaitExpired and (transition := self._runtime.monitor.last_failure):
            message += f"; latest in the pool: {transition}"
        if journey.response:
            journey.response = self._runtime.classifier.readable(request, journey.response)
        error = kind(message, journey.attempts, journey.response)
        self._runtime.monitor.count(f"gave_up/{_STAT_NAMES[kind]}")
        self._runtime.journeys.save(journey, request)
        self._robots.failed(request, kind(message, journey.attempts))
        return error

    def _obstacle(
        self, request: Request, journey: Journey
    ) -> tuple[type[ProxyCoolError], str] | None:
        """Why the request may not be sent again, if it may not."""
        assert journey.reading
        outcome, policy = journey.reading.outcome, journey.need.policy
        if request.meta.get("dont_retry"):
            return AttemptsExhausted, "dont_retry is set"
        if outcome.reach is Reach.SITE and not (journey.need.safe or policy.retry_unsafe):
            return AttemptsExhausted, (
                f"the {request.method} may have been delivered; set retry_unsafe to send it again"
            )
        limit = policy.max_attempts
        if journey.need.is_robots and outcome.sign is Sign.REFUSED and journey.ticket:
            limit = max(limit, min(journey.ticket.rotation.size, ROBOTS_SECOND_OPINIONS))
        if journey.charged >= limit:
            return self._exhausted(journey)
        if outcome.sign is not Sign.OVERDUE and journey.spent > max(
            policy.max_wait, MIN_FREE_SECONDS
        ):
            return WaitExpired, f"max_wait ({policy.max_wait:g}s) is spent"
        return None

    def _exhausted(self, journey: Journey) -> tuple[type[ProxyCoolError], str]:
        return AttemptsExhausted, f"max_attempts ({journey.need.policy.max_attempts}) is spent"

    def _pass_on(
        self, request: Request, journey: Journey, response: Response | None, *, wanted: bool
    ) -> None:
        """RetryMiddleware comes next, and must keep to the same limits."""
        will_retry = self._scrapy_would_retry(request, response)
        if will_retry and self._obstacle(request, journey):
            if response and not wanted and journey.out_of_attempts:
                journey.response = response
                raise self.give_up(request, journey, *self._exhausted(journey))
            request.meta["retry_times"] = self._scrapy_limit(request)
            will_retry = False
        if will_retry and response:
            journey.handler.discard(request)
        self._runtime.journeys.save(journey, request, keep_luggage=will_retry)
