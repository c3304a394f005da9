"""What becomes of a request after an attempt, within one budget shared with Scrapy's retries."""

from __future__ import annotations

import logging

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..classify.classifier import Classifier
from ..core.endpoint import DIRECT
from ..core.events import GiveUp, Reason, Verdict
from ..core.outcome import BANS, ERROR_STATUSES, Sign
from ..core.pool import Pool
from ..errors import AttemptsExhausted, CannotCarry, ProxyCoolError, SessionLost, WaitExpired
from .record import CrawlPage, Records
from .redirects import BlockPages
from .robots import RobotsGuard
from .telemetry import Telemetry

logger = logging.getLogger(__name__)

_ERRORS = {
    Reason.ATTEMPTS: AttemptsExhausted,
    Reason.WAIT: WaitExpired,
    Reason.CANNOT_CARRY: CannotCarry,
    Reason.SESSION_LOST: SessionLost,
}


class Retries:
    def __init__(
        self,
        crawler: Crawler,
        pool: Pool,
        records: Records,
        classifier: Classifier,
        robots: RobotsGuard,
        telemetry: Telemetry,
    ) -> None:
        self._pool, self._records, self._classifier = pool, records, classifier
        self._robots, self._telemetry = robots, telemetry
        self._block_pages = BlockPages(crawler)
        self._scrapy_statuses = {int(code) for code in crawler.settings.getlist("RETRY_HTTP_CODES")}

    def after(self, request: Request, page: CrawlPage, response: Response | None) -> Request | None:
        """A retry, or None to let the response or the exception pass on."""
        assert page.reading
        outcome, passes, wanted = page.reading
        if outcome.sign is Sign.SERVED and page.verdict is Verdict.DELIVER:
            self._deliver(request, page, response)
            return None
        if outcome.sign in BANS:
            self._block_pages.refused(page, request)
        is_scrapys = passes and outcome.sign is not Sign.SERVED
        if is_scrapys and (wanted or not response or not self._takes_over(request, page, response)):
            self._pass_on(request, page, response, wanted=wanted)
            return None

        page.response = response or page.response
        obstacle = self._pool.obstacle(page)
        if page.verdict is Verdict.DELIVER or obstacle:
            is_spent = obstacle and obstacle.reason is Reason.ATTEMPTS and page.was_turned_down
            is_unchecked = outcome.sign is Sign.SERVED and page.repeatable and not is_spent
            if is_unchecked or self.forbidden_robots(page):
                page.verdict = Verdict.DELIVER  # there is no way left to check it
                page.response = None  # which would keep its own request, and so the page, alive
                self._records.save(page, request)
                return None
            raise self.give_up(request, page, obstacle or _ROBOTS_BLOCKED)
        page.handler.discard(request)
        restarts = page.verdict is Verdict.RESTART
        return self.resend(self.restart(request, page) if restarts else request, page)

    def restart(self, request: Request, page: CrawlPage) -> Request:
        """The request as it was before any redirect that may have led to a block page."""
        self._block_pages.refused(page, request)
        if page.origin:
            request, page.origin = page.origin, None
            request.dont_filter = True  # or its redirect, if it is a true one, would be a duplicate
            page.address = request.meta.get("proxy") or DIRECT.label
        return request

    def forbidden_robots(self, page: CrawlPage) -> Response | None:
        """A robots.txt that is forbidden to all means no rules, by RFC 9309."""
        response = page.response if page.is_robots and page.was_refused else None
        return response if response and 400 <= response.status < 500 else None

    def _deliver(self, request: Request, page: CrawlPage, response: Response | None) -> None:
        page.response = None
        redirects = response is not None and 300 <= response.status < 400
        if redirects and page.redirected_by is page.lease:
            page.origin = request.copy()
        elif not redirects:
            self._block_pages.served(page, request)
        self._records.save(page, request, keep=redirects)

    def _takes_over(self, request: Request, page: CrawlPage, response: Response) -> bool:
        """Whether to retry an error status that RetryMiddleware would charge for, or put last."""
        assert page.reading
        sign = page.reading.outcome.sign
        if sign not in ERROR_STATUSES:
            return False
        if page.is_robots:  # Scrapy would read the error page as allowing everything
            return True
        if self._pool.obstacle(page):
            return False
        if not page.attempts[-1].charged:
            return True
        if sign is Sign.UNAVAILABLE and self._scrapy_would_retry(page, response):
            request.meta["retry_times"] = request.meta.get("retry_times", 0) + 1
            return True
        return False

    def _scrapy_would_retry(self, page: CrawlPage, response: Response | None) -> bool:
        retried = response is None or response.status in self._scrapy_statuses
        return retried and page.error_retries > 0 and page.may_retry

    def _pass_on(
        self, request: Request, page: CrawlPage, response: Response | None, *, wanted: bool
    ) -> None:
        """RetryMiddleware comes next, and must keep to the same limits."""
        will_retry = self._scrapy_would_retry(page, response)
        if will_retry and (obstacle := self._pool.obstacle(page)):
            if response and not wanted and page.charged >= page.policy.max_attempts:
                page.response = response
                raise self.give_up(request, page, obstacle)
            request.meta["retry_times"] = request.meta.get("retry_times", 0) + page.error_retries
            will_retry = False
        if will_retry and response:
            page.handler.discard(request)
        record = self._records.save(page, request, keep=will_retry)
        if will_retry and page.failures == 1 and "priority_adjust" not in request.meta:
            # Scrapy would put it last, and only then show whether the page or the proxy failed.
            request.meta["priority_adjust"] = record["hurried"] = 1

    def resend(self, request: Request, page: CrawlPage) -> Request:
        logger.debug("Retrying %s after %s", request, page.attempts[-1])
        self._telemetry.count("retries")
        return self._records.successor(page, request)

    def defer(self, request: Request, page: CrawlPage) -> Request:
        """Hand the request back to the scheduler, which also saves it to JOBDIR."""
        self._telemetry.count("deferrals")
        return self._records.successor(page, request)

    def give_up(self, request: Request, page: CrawlPage, why: GiveUp) -> ProxyCoolError:
        message, kind = why.message, _ERRORS[why.reason]
        if page.attempts:
            message += f"; last of {len(page.attempts)} attempts: {page.attempts[-1]}"
        elif why.reason is Reason.WAIT and (transition := self._telemetry.last_failure):
            message += f"; latest in the pool: {transition}"
        response, page.response = page.response, None
        response = response and self._classifier.readable(request, response)
        self._telemetry.gave_up(page, why)
        self._block_pages.given_up(page)
        self._records.save(page, request)
        self._robots.failed(request, kind(message, page.attempts))
        return kind(message, page.attempts, response)


_ROBOTS_BLOCKED = GiveUp(Reason.ATTEMPTS, "every proxy that was asked got a block page")
