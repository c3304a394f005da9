"""A request's way through the pool. docs/architecture.md follows it file by file.

1. `process_request` gets it a lease on an endpoint, waiting if it must.
2. Scrapy queues it in its site's slot, for as long as DOWNLOAD_DELAY demands.
3. `Departures.send` downloads it, and reports the outcome to the pool.
4. `process_response` or `process_exception` passes the page on, retries it, or gives up.
"""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest, NotConfigured
from scrapy.http import Response
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from .config import is_enabled
from .core.bulk import spare_from_collector
from .core.events import GiveUp, Reason, Verdict
from .core.outcome import Outcome
from .core.pool import Lease
from .core.values import ConfigError
from .crawl.checking import Misconfigured, is_check
from .crawl.clock import Clock
from .crawl.departures import LeaseWithdrawn
from .crawl.record import CrawlPage, take_record
from .crawl.wiring import Runtime
from .doors import guard

if TYPE_CHECKING:
    from typing_extensions import Self

_T = TypeVar("_T")


class ProxyCoolMiddleware:
    def __init__(self, crawler: Crawler, *, clock: Clock | None = None) -> None:
        self.crawler = crawler
        self.runtime = runtime = Runtime(crawler, type(self), clock)
        self._driver, self._retries, self._robots = runtime.driver, runtime.retries, runtime.robots
        self._pages, self._keeping = runtime.departures.pages, runtime.keeping
        self._sessions = runtime.sessions
        self._sent_home: WeakSet[Request] = WeakSet()
        if spare_from_collector(sum(self._driver.pool.counts().values())):
            crawler.signals.connect(self._engine_stopped, signals.engine_stopped)

    def _engine_stopped(self) -> None:
        gc.unfreeze()

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self | Misconfigured:
        try:
            if not is_enabled(crawler.settings):
                raise NotConfigured
            return cls(crawler)
        except ConfigError as error:
            if not is_check():
                raise ConfigError(str(error)) from None
            return Misconfigured(error)

    async def process_request(
        self, request: Request, spider: Spider | None = None
    ) -> Request | Response | None:
        runtime = self.runtime
        self._keeping.unfinished.moved_on(request)
        if not runtime.selfcheck.passed:
            await runtime.selfcheck.run()
        runtime.parking.arrived()
        if (page := runtime.reader.read(request)) is None:
            self._pages.pop(request, None)
            return None
        self._sessions.attach(request, page)
        if page.life and page.life.renews and page.life.is_over:
            return self._start_over(request, page)
        if self._robots.is_unvetted(request):
            return self._defer(request, page)
        if why := await self._refusal(request, page):
            raise self._retries.give_up(request, page, why)

        lease: Lease | GiveUp | None
        if isinstance(asked := self._driver.ask(page), Lease):
            lease = asked
        else:
            before = page.waited
            lease = await self._wait(request, asked, is_untried=page.is_as_new)
            runtime.telemetry.count("waited_seconds", page.waited - before)
        if lease is None:
            return self._defer(request, page)
        if isinstance(lease, GiveUp):
            if forbidden := self._retries.forbidden_robots(page):
                return forbidden
            raise self._retries.give_up(request, page, lease)
        page.lease = lease
        self._pages[request] = page
        guard.hold(request)
        return None

    async def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Request | Response:
        self._keeping.unfinished.moved_on(request)
        page = self._pages.get(request)
        if page is None or page.reading is None:
            self._never_sent(request)
            take_record(request)  # a copied one would pass for provenance
            self._sessions.left(request)
        else:
            await self._await_verdict(request, page)
            self._sessions.judge(request, page, response)
            if page.verdict is Verdict.SUBSTITUTE:
                response = page.substituted(request)
            # The page stays on file unless it goes on, in case the callback reports a block.
            try:
                if retry := self._retries.after(request, page, response):
                    del self._pages[request]
                    return retry
                self._sessions.answered(request, page)
            finally:
                self._sessions.left(request)
        self._robots.ended(request)
        return response

    async def process_exception(
        self, request: Request, exception: Exception, spider: Spider | None = None
    ) -> Request | None:
        self._keeping.unfinished.moved_on(request)
        self._sessions.left(request)
        page = self._pages.get(request)
        if page is None or page.reading is None:
            self._keeping.lost.raised(request, exception)
            self._never_sent(request, exception)
            withdrawn = page and isinstance(exception, LeaseWithdrawn)
            return self._defer(request, page) if page and withdrawn else None
        del self._pages[request]
        await self._await_verdict(request, page)
        self._sessions.judge(request, page, None)
        if (retry := self._retries.after(request, page, None)) is None:
            self._keeping.lost.raised(request, exception)
            self._robots.ended(request)
        return retry

    def report_block(self, response: Response, outcome: Outcome) -> Request:
        assert response.request
        request = response.request
        if (page := self._pages.pop(request, None)) and page.lease:
            if not self._sessions.reported(request, page, outcome):
                self._driver.pool.report_block(page.lease, outcome, self._driver.now())
                self._driver.settle()
                page.is_unjudged = True
            self._retries.reported(request, page)
            self.runtime.telemetry.blocked(page.lease, outcome, response.status)
            page.response, page.verdict = response, Verdict.RETRY
            is_traced_back = page.url != request.url
            retry = self._retries.restart(request, page) if is_traced_back else request
            retry = self._retries.resend(retry, page)
        elif "cached" in response.flags:
            retry = request.replace(dont_filter=True)
        else:
            raise ValueError("the response did not come through the pool, or is already reported")
        retry.meta["dont_cache"] = True  # or the cache would answer with the same block page
        retry.meta.pop("download_latency", None)  # Scrapy warns of a spider that passes it on
        for name in (b"If-Modified-Since", b"If-None-Match"):  # and a 304 would have no page
            retry.headers.pop(name, None)
        return retry

    async def _refusal(self, request: Request, page: CrawlPage) -> GiveUp | None:
        if page.is_unjudged:
            page.is_unjudged, page.verdict = False, self._driver.resume(page)
            await self._await_verdict(request, page)
            if isinstance(page.verdict, GiveUp):
                return page.verdict
        if (check := self.runtime.check) and not check.hurry(page):
            return GiveUp(Reason.WAIT, check.message)
        return None

    async def _await_verdict(self, request: Request, page: CrawlPage) -> None:
        if page.verdict is Verdict.WITHHOLD:
            page.verdict = await self._wait(
                request, self._driver.verdict_on(page), is_untried=False
            )

    async def _wait(self, request: Request, until: Deferred[_T], *, is_untried: bool) -> _T:
        unpark = None if until.called else self.runtime.parking.park(request, is_untried=is_untried)
        try:
            return await maybe_deferred_to_future(until)
        finally:
            if unpark:
                unpark()

    def _start_over(self, request: Request, page: CrawlPage) -> Request:
        """The life of its session has ended."""
        if isinstance(first := self._sessions.rewind(request, page), GiveUp):
            raise self._retries.give_up(request, page, first)
        if first is not request:
            self._sessions.left(request)
            request = self._retries.restart(request, page)
        return self._defer(request, page)

    def _defer(self, request: Request, page: CrawlPage) -> Request:
        self._sessions.left(request)
        if not self._driver.closing:
            return self._retries.defer(request, page)
        if page.is_robots:
            self._robots.failed(request, None)
            raise IgnoreRequest("the spider is closing")
        if request in self._sent_home:  # so it came by engine.download, not from the scheduler
            raise self._retries.give_up(request, page, GiveUp(Reason.WAIT, "the spider is closing"))
        self._sent_home.add(successor := self._retries.defer(request, page))
        return successor

    def _never_sent(self, request: Request, error: Exception | None = None) -> None:
        """It went without the pool, or the cache or another middleware answered in our place."""
        self.runtime.parking.arrived()
        if (page := self._pages.pop(request, None)) and page.lease:
            self._driver.release(page.lease)
        guard.release(request, error)
