"""What happens as a request leaves its slot's queue: the download, and its report to the pool."""

from __future__ import annotations

from contextlib import suppress
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.httpobj import urlparse_cached

from .. import signals
from ..classify.classifier import Reading
from ..classify.excerpt import excerpt
from ..classify.quota import quota_of
from ..compat.engine import wake_engine
from ..compat.slots import download_in_slot, in_downloader
from ..compat.tls import certificate_check
from ..core.events import ControlDue, GiveUp, Verdict
from ..core.outcome import Answer, Outcome, Sign
from ..core.pool import Lease, Progress, Purpose, Watch
from ..doors import guard
from ..doors.handler import Fetch
from ..handlers import Handlers
from ..handlers.metering import travelled
from .answers import AnswerReader, with_wall
from .bodies import shortened
from .checking import CheckDeadline
from .download import Transport, download_timeout
from .driver import Driver
from .marked_cookies import MarkedCookies
from .record import CrawlPage
from .replicas import Replica
from .session_pages import SessionPages
from .store_sync import StoreSync
from .telemetry import Telemetry
from .watchdog import INTERRUPTED, Download


class LeaseWithdrawn(Exception):
    """The request did not leave after all, and should ask again."""


class Departures:
    def __init__(
        self,
        crawler: Crawler,
        driver: Driver,
        handlers: Handlers,
        transport: Transport,
        answers: AnswerReader,
        telemetry: Telemetry,
        sync: StoreSync | None,
        check: CheckDeadline | None,
        sessions: SessionPages,
    ) -> None:
        self._crawler, self._driver, self._pool = crawler, driver, driver.pool
        self._handlers, self._transport, self._telemetry = handlers, transport, telemetry
        self._answers, self._sync, self._check = answers, sync, check
        self._sessions, self._marked_cookies = sessions, MarkedCookies()
        self.pages: WeakKeyDictionary[Request, CrawlPage] = WeakKeyDictionary()
        self._controls: dict[Request, Lease] = {}
        driver.queued = self._queued
        driver.listen(ControlDue, lambda event: self._start_control(event.lease))

    def _queued(self) -> list[Lease]:
        pages = map(self.pages.get, in_downloader(self._crawler))
        return [*(page.lease for page in pages if page and page.lease), *self._controls.values()]

    async def send(self, request: Request, fetch: Fetch) -> Response:
        certificate_check.set(None)  # the reactor may call us in another download's context
        if self._controls and request in self._controls:
            return await self._send_control(request, fetch)
        page = self.pages.get(request)
        if page is None or page.lease is None:
            return await fetch(request)
        timeout = download_timeout(request)
        if self._check and (timeout := min(timeout, self._check.time_left(page))) <= 0:
            raise LeaseWithdrawn
        lease = page.lease = self._depart(page.lease, timeout)
        if self._sync and not await self._sync.claim(lease):
            raise LeaseWithdrawn
        if not self._sessions.may_leave(page, lease):
            if self._sync:
                self._sync.ended(lease)
            raise LeaseWithdrawn
        download = Download(request, lease, page.handler, self._review, self._driver.now)
        download.transfer.life = page.life.jar if page.life else None
        if self._driver.closing and lease.trial and download.can_be_put_off:
            raise LeaseWithdrawn
        if lease.moved_from:
            self._announce_move(request, page, lease)

        try:
            result, reading = await self._download(download, fetch)
        except BaseException:
            self._driver.release(lease)
            raise
        page.address = download.transfer.endpoint.address
        if reading.outcome is INTERRUPTED:
            raise LeaseWithdrawn
        page.reading, page.blames_session = reading, self._sessions.is_to_blame(request, page)
        page.verdict = self._report(download, result, reading)
        if page.verdict is Verdict.DELIVER:
            self._driver.follow_up()
        else:
            self._driver.settle()
        if isinstance(result, Exception):
            raise result
        # Scrapy holds on to a withheld answer, and this one's turn will be long in coming.
        is_put_off = page.verdict is Verdict.WITHHOLD and reading.outcome.retry_after
        return shortened(result, request) if is_put_off and result.status >= 400 else result

    def _depart(self, lease: Lease, timeout: float) -> Lease:
        departed = self._pool.depart(lease, self._driver.now(), timeout)
        self._driver.follow_up()
        if departed is None:
            raise LeaseWithdrawn
        return departed

    async def _download(
        self, download: Download, fetch: Fetch
    ) -> tuple[Response | Exception, Reading]:
        try:
            result, reading = await self._transport.send(download, fetch)
        except BaseException:  # cancelled
            self._count_cut(download)
            raise
        finally:
            if self._sync:
                self._sync.ended(download.lease)
        if reading.outcome is INTERRUPTED:
            self._count_cut(download)
        return result, reading

    def _count_cut(self, download: Download) -> None:
        """It shows nothing, but the provider bills it all the same."""
        self._pool.charge(download.lease, travelled(download.transfer, None))
        self._telemetry.attempted(download.lease, INTERRUPTED, Verdict.RETRY, 0)

    def _review(
        self, lease: Lease, watch: Watch, progress: Progress, now: float
    ) -> Outcome | float:
        result = self._pool.review(lease, watch, progress, now)
        if self._pool.has_events:
            self._driver.settle()
        return result

    def _report(
        self, download: Download, result: Response | Exception, reading: Reading
    ) -> Verdict | GiveUp:
        lease, transfer, now = download.lease, download.transfer, self._driver.now()
        response = None if isinstance(result, Exception) else result
        outcome, answer = reading.outcome, None
        if response is not None and outcome.sign is not Sign.SERVED:
            outcome, answer = with_wall(outcome, response), Answer(response.status)
        elif response is not None and not reading.wanted:
            answer = self._answers.read(lease.page, download.request, response)
        size = travelled(transfer, response)
        verdict = self._pool.report(
            lease,
            outcome,
            now,
            answer=answer,
            quota=None if response is None else quota_of(response.headers),
            size=size,
            seconds=(transfer.answered_at or now) - transfer.started,
            is_final=reading.wanted or (reading.passes and outcome.sign is Sign.NOTHING),
        )
        if response is not None and response.status == 200 and verdict is not Verdict.DELIVER:
            lease.sample = excerpt(response)
        self._marked_cookies.note(lease, outcome)
        self._telemetry.attempted(lease, outcome, verdict, response.status if response else 0)
        return verdict

    def _announce_move(self, request: Request, page: CrawlPage, lease: Lease) -> None:
        page.moved = True
        self._telemetry.count("sessions_moved")
        self._crawler.signals.send_catch_log(
            signals.session_moved,
            session=page.session,
            old=lease.moved_from,
            new=lease.endpoint.label,
            request=request,
            spider=self._crawler.spider,
        )

    # The pool's own requests

    def _start_control(self, lease: Lease) -> None:
        assert lease.page.purpose is not Purpose.WORK
        if isinstance(replica := lease.page.replica, Replica) and not self._driver.closing:
            request = replica.request(lease.url)
            guard.hold(request)
            self._controls[request] = lease
            deferred_from_coro(self._queue_control(request))
        else:
            self._driver.release(lease)

    async def _queue_control(self, request: Request) -> None:
        try:
            with suppress(Exception):  # the pool has been told, and nobody else is waiting for it
                await download_in_slot(self._crawler, request)
        finally:
            self._driver.release(self._controls.pop(request))
            wake_engine(self._crawler)

    async def _send_control(self, request: Request, fetch: Fetch) -> Response:
        handler = self._handlers.for_request(request, urlparse_cached(request).scheme)
        if handler is None or self._driver.closing:
            raise LeaseWithdrawn
        lease = self._depart(self._controls[request], download_timeout(request))
        self._controls[request] = lease
        if self._sync and not await self._sync.claim(lease):
            raise LeaseWithdrawn
        download = Download(request, lease, handler, self._review, self._driver.now)
        result, reading = await self._download(download, fetch)
        if reading.outcome is not INTERRUPTED:
            if lease.page.purpose is Purpose.WITNESS:
                lease.response = result
            self._report(download, result, reading._replace(wanted=False))
            self._driver.settle()
        if isinstance(result, Exception):
            raise result
        return result
