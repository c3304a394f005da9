"""What becomes of a request after an attempt, within one budget shared with Scrapy's retries."""

from __future__ import annotations

import logging

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from ..classify.classifier import Classifier
from ..core.endpoint import DIRECT
from ..core.events import GiveUp, Reason, Verdict
from ..core.outcome import BANS, ERROR_STATUSES, Sign
from ..core.pool import Pool
from ..errors import ERRORS, ProxyCoolError
from .life import is_set_up, pass_mark
from .lost import LostPages
from .record import CrawlPage, Records
from .redirects import BlockPages
from .robots import RobotsGuard
from .session_pages import SessionPages
from .telemetry import Telemetry

logger = logging.getLogger(__name__)


class Retries:
    def __init__(
        self,
        crawler: Crawler,
        pool: Pool,
        records: Records,
        classifier: Classifier,
        robots: RobotsGuard,
        telemetry: Telemetry,
        lost: LostPages,
        sessions: SessionPages,
        block_pages: BlockPages,
    ) -> None:
        self._pool, self._records, self._classifier = pool, records, classifier
        self._robots, self._telemetry, self._lost = robots, telemetry, lost
        self._block_pages, self._sessions = block_pages, sessions
        self._scrapy_statuses = {int(code) for code in crawler.settings.getlist("RETRY_HTTP_CODES")}

    def after(self, request: Request, page: CrawlPage, response: Response | None) -> Request | None:
        """A retry, or None to let the response or the exception pass on."""
        assert page.reading
        if page.life and response:
            self._sessions.judge_response(request, page, response)
        outcome, verdict = page.reading.outcome, page.verdict
        if verdict is Verdict.DELIVER and outcome.sign is Sign.SERVED:
            if page.lease not in page.redirects and self._block_pages.is_duplicate(page):
                raise self._drop(request, page)
            self._deliver(request, page, response)
            return None
        if outcome.sign in BANS:
            self._block_pages.refused(page, request)
        if verdict is Verdict.DELIVER or self._is_scrapys(request, page, response):
            self._pass_on(request, page, response)
            return None

        page.response = response or page.response
        if isinstance(verdict, GiveUp):
            if not self.forbidden_robots(page):
                raise self.give_up(request, page, verdict)
            page.response = None  # which would keep its own request, and so the page, alive
            self._records.save(page, request)
            return None
        page.handler.discard(request)
        restarts = verdict is Verdict.RESTART
        return self.resend(self.restart(request, page) if restarts else request, page)

    def _drop(self, request: Request, page: CrawlPage) -> IgnoreRequest:
        """As the duplicate filter would have, which tells no errback."""
        self._block_pages.served(page, request)
        self._block_pages.drop(self._records.successor(page, request))
        request.errback = None
        return IgnoreRequest("the redirect is a duplicate")

    def reported(self, request: Request, page: CrawlPage) -> None:
        if page.life and page.life.renews:
            self._block_pages.reported(request)

    def restart(self, request: Request, page: CrawlPage) -> Request:
        """The request as it was before any redirect that may have led to a block page."""
        self._block_pages.refused(page, request)
        if page.origin:
            pass_mark(request, page.origin)
            request, page.origin, page.is_duplicate = page.origin, None, False
            request.dont_filter = True  # or its redirect, if it is a true one, would be a duplicate
            page.address = request.meta.get("proxy") or DIRECT.label
        return request

    def forbidden_robots(self, page: CrawlPage) -> Response | None:
        """A robots.txt that is refused to all means no rules, by RFC 9309, whatever the status."""
        if not (page.is_robots and page.response and page.count(Sign.REFUSED)):
            return None
        is_refusal = page.response.status < 500 and page.response.status != 429
        return page.response if is_refusal else None

    def _deliver(self, request: Request, page: CrawlPage, response: Response | None) -> None:
        page.response = None
        if is_redirect := page.lease in page.redirects:
            self._lost.redirected(request, page)
        else:
            self._lost.passed_on(request, page)
        if page.redirected_by is page.lease:
            page.origin = request.copy()
            page.origin.meta["dont_cache"] = True  # the cache may keep the redirect
        elif not is_redirect:
            self._block_pages.served(page, request)
        self._records.save(page, request, keep=is_redirect)

    def _is_scrapys(self, request: Request, page: CrawlPage, response: Response | None) -> bool:
        """An error status goes the way that it would without the plugin, while Scrapy agrees."""
        assert page.reading
        if not (response and page.reading.passes and page.reading.outcome.sign in ERROR_STATUSES):
            return False
        if page.is_robots:  # Scrapy would read the error page as allowing everything
            return False
        if isinstance(page.verdict, GiveUp):  # unless max_attempts came before RETRY_TIMES
            is_cut_short = page.policy.max_attempts <= page.charged < page.error_attempts
            return page.verdict.reason is Reason.ATTEMPTS and not is_cut_short
        return page.attempts[-1].charged and self._scrapy_would_retry(request, page, response)

    def _scrapy_would_retry(
        self, request: Request, page: CrawlPage, response: Response | None
    ) -> bool:
        is_retried = response is None or response.status in self._scrapy_statuses
        has_retries = request.meta.get("retry_times", 0) + 1 < page.error_attempts
        return is_retried and has_retries and page.may_retry

    def _pass_on(self, request: Request, page: CrawlPage, response: Response | None) -> None:
        """RetryMiddleware comes next, and must keep to the same limits."""
        self._lost.passed_on(request, page)
        will_retry = self._scrapy_would_retry(request, page, response)
        is_spent = isinstance(page.verdict, GiveUp) or (
            page.verdict is Verdict.DELIVER and self._pool.obstacle(page)
        )
        if will_retry and is_spent and is_set_up(request):  # whose failure is its session's to tell
            request.meta["dont_retry"], will_retry = True, False
        elif will_retry and is_spent:
            request.meta["retry_times"], will_retry = page.error_attempts - 1, False
        if will_retry and response:
            page.handler.discard(request)
        record = self._records.save(page, request, keep=will_retry)
        if will_retry and page.verdict is Verdict.RETRY and "priority_adjust" not in request.meta:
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
        message, kind = why.message, ERRORS[why.reason]
        if page.attempts:
            message += f"; last of {len(page.attempts)} attempts: {page.attempts[-1]}"
        elif why.reason is Reason.WAIT and (transition := self._telemetry.last_failure):
            message += f"; latest in the pool: {transition}"
        response, page.response = page.response, None
        response = response and self._classifier.readable(request, response)
        if not is_set_up(request):  # whose failure is its session's to tell
            self._telemetry.gave_up(page, why)
        self._block_pages.given_up(page)
        self._records.save(page, request)
        self._lost.gave_up(request, page, why.reason, message)
        self._robots.failed(request, kind(message, page.attempts))
        return kind(message, page.attempts, response)
