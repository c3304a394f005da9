"""A request's way through the pool.

1. `process_request` gets it a ticket for an endpoint, waiting if it must.
2. Scrapy queues it in its site's slot, for as long as DOWNLOAD_DELAY demands.
3. `_send` renews the ticket if that endpoint has cooled since, downloads, and reports the outcome.
4. `process_response` or `process_exception` passes the page on, retries it, or gives up.
"""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest, NotConfigured
from scrapy.http import Response

from . import signals
from .compat import guard
from .compat.departure import Fetch, intercept_downloads
from .compat.slots import in_downloader
from .config import is_enabled
from .core.outcome import Outcome
from .core.tickets import Block, Ticket
from .core.values import ConfigError
from .core.waiting import Result
from .crawl import intake
from .crawl.checking import Misconfigured, is_check
from .crawl.clock import Clock, sleep
from .crawl.download import download_timeout
from .crawl.meta import Journey
from .crawl.retries import Retries
from .crawl.robots import RobotsGuard
from .crawl.watchdog import Download
from .crawl.wiring import Runtime
from .errors import WaitExpired

if TYPE_CHECKING:
    from typing_extensions import Self

# With only waiting requests left, the scheduler would otherwise spin through them.
DEFERRAL_PAUSE = 0.05


class _TicketWithdrawn(Exception):
    """The ticket lapsed while the request was queued, or another process has its probe."""


class ProxyCoolMiddleware:
    def __init__(self, crawler: Crawler, *, clock: Clock | None = None) -> None:
        self.crawler = crawler
        self.runtime = Runtime(crawler, type(self), clock)
        self._robots = RobotsGuard(crawler)
        self._retries = Retries(crawler, self.runtime, self._robots)
        self._journeys: WeakKeyDictionary[Request, Journey] = WeakKeyDictionary()
        self._sent_home: WeakSet[Request] = WeakSet()
        self.runtime.selfcheck.add("give requests their proxies", intercept_downloads, self._send)
        self.runtime.dispatcher.pool.queued = self._queued_tickets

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

    def _queued_tickets(self) -> list[Ticket]:
        journeys = map(self._journeys.get, in_downloader(self.crawler))
        return [each.ticket for each in journeys if each and each.ticket and not each.ticket.serial]

    async def process_request(
        self, request: Request, spider: Spider | None = None
    ) -> Request | None:
        runtime = self.runtime
        if not runtime.selfcheck.passed:
            await runtime.selfcheck.run()
        journey = intake.begin(request, runtime.config, runtime.journeys)
        if journey is None:
            self._journeys.pop(request, None)
            return None
        unvetted = self._robots.is_unvetted(request)
        if journey.attempts:
            self._retries.check_budget(request, journey)
        if runtime.check and not runtime.check.hurry(journey):
            raise self._retries.give_up(request, journey, WaitExpired, runtime.check.message)
        ticket: Result | None = runtime.dispatcher.admit(journey.need)
        if isinstance(ticket, Block):
            ticket = await runtime.lobby.wait(request, journey, ticket)
        if ticket is None:
            return await self._defer(request, journey)
        if not isinstance(ticket, Ticket):
            raise self._retries.no_ticket(request, journey, ticket)
        if unvetted:  # the way is open again, so robots.txt can go first
            runtime.dispatcher.release(ticket)
            return await self._defer(request, journey, behind_others=False)
        journey.ticket = ticket
        self._journeys[request] = journey
        guard.hold(request)
        return None

    async def _defer(
        self, request: Request, journey: Journey, *, behind_others: bool = True
    ) -> Request:
        """Hand the request back to the scheduler, which also saves it to JOBDIR."""
        if journey.need.is_robots:
            self._robots.failed(request, None)
            raise IgnoreRequest("robots.txt is put off until a proxy is free")
        closing = self.runtime.dispatcher.closing
        if request in self._sent_home:  # so it came by engine.download, not from the scheduler
            raise self._retries.give_up(request, journey, WaitExpired, "the spider is closing")
        if journey.deferrals and not closing:
            await sleep(self.runtime.dispatcher.clock, DEFERRAL_PAUSE)
        successor = self._retries.defer(
            request, journey, behind_others=behind_others and not closing
        )
        if closing:
            self._sent_home.add(successor)
        return successor

    async def _send(self, request: Request, fetch: Fetch) -> Response:
        journey, runtime = self._journeys.get(request), self.runtime
        if journey is None or journey.ticket is None:
            return await fetch(request)
        timeout = download_timeout(request)
        if runtime.check and (timeout := min(timeout, runtime.check.time_left(journey))) <= 0:
            raise _TicketWithdrawn
        ticket = journey.ticket = runtime.dispatcher.depart(journey.ticket, timeout)
        if ticket is None:
            raise _TicketWithdrawn
        if ticket.probes and runtime.sync and not await runtime.sync.claim(ticket):
            raise _TicketWithdrawn
        if ticket.moved_from:
            self._announce_move(request, journey, ticket)

        download = Download(request, ticket, timeout)
        try:
            result, journey.reading = await runtime.transport.send(download, journey.handler, fetch)
        except BaseException:
            runtime.dispatcher.release(ticket)
            raise
        journey.proxy = download.transfer.endpoint.address
        outcome = journey.reading.outcome
        runtime.record(journey, outcome, runtime.dispatcher.report(ticket, outcome))
        if isinstance(result, Exception):
            raise result
        return result

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Request | Response:
        journey = self._journeys.pop(request, None)
        if journey is None or journey.reading is None:
            self._never_sent(journey)
            guard.release(request)
            self.runtime.journeys.take_record(request)  # a copied one would pass for provenance
        elif retry := self._retries.after(request, journey, response):
            return retry
        else:
            journey.response = None
            self._journeys[request] = journey  # in case the callback reports a block
        self._robots.ended(request)
        return response

    def process_exception(
        self, request: Request, exception: Exception, spider: Spider | None = None
    ) -> Request | None:
        journey = self._journeys.pop(request, None)
        if journey is None or journey.reading is None:
            self._never_sent(journey)
            guard.release(request, exception)
            if journey and isinstance(exception, _TicketWithdrawn):
                return self._retries.defer(request, journey, behind_others=False)
        elif retry := self._retries.after(request, journey, None):
            return retry
        else:
            self._robots.ended(request)
        return None

    def _never_sent(self, journey: Journey | None) -> None:
        """It went without the pool, or the cache or another middleware answered in our place."""
        if journey and journey.ticket:
            self.runtime.dispatcher.release(journey.ticket)

    def report_block(self, response: Response, outcome: Outcome) -> Request:
        assert response.request
        request, runtime = response.request, self.runtime
        journey = self._journeys.pop(request, None)
        if journey and journey.ticket:
            now = runtime.dispatcher.clock.seconds()
            verdict = runtime.dispatcher.pool.report_block(journey.ticket, outcome, now)
            runtime.dispatcher.settle()
            runtime.record(journey, outcome, verdict, amends=True)
            journey.response = response
            retry = self._retries.resend(request, journey)
        elif "cached" in response.flags:
            retry = request.replace(dont_filter=True)
        else:
            raise ValueError("the response did not come through the pool, or is already reported")
        retry.meta["dont_cache"] = True  # or the cache would answer with the same block page
        return retry

    def _announce_move(self, request: Request, journey: Journey, ticket: Ticket) -> None:
        journey.moved = True
        self.runtime.monitor.count("sessions_moved")
        self.crawler.signals.send_catch_log(
            signals.session_moved,
            session=journey.need.session,
            old=ticket.moved_from,
            new=ticket.member.label,
            request=request,
            spider=self.crawler.spider,
        )
