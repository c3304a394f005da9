"""Reviews downloads that take long, and interrupts those that the pool gives up on.

Most downloads end before their first review, and for those this costs one entry in a dict: they
share a timer, and their bytes are not counted.
"""

from __future__ import annotations

from collections.abc import Callable

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK

from ..core.outcome import Outcome, Reach, Sign
from ..core.pool import FIRST_REVIEW, Lease, Progress, Purpose, Watch
from ..handlers.base import Handler
from ..handlers.transfer import Transfer
from .clock import Clock, Timer

CLOSING_GRACE = 1.0  # how long a silent download may hold up a crawl that is closing
INTERRUPTED = Outcome(Sign.NOTHING, evidence="the spider is closing", reach=Reach.SITE)

Review = Callable[[Lease, Watch, Progress, float], Outcome | float]


class Download:
    """One attempt in progress. The class holds the defaults, which few downloads ever change."""

    cancel: Callable[[], object]
    timer: Timer | None = None
    cut_for: Outcome | None = None
    watch: Watch | None = None

    def __init__(
        self,
        request: Request,
        lease: Lease,
        handler: Handler,
        review: Review,
        now: Callable[[], float],
    ) -> None:
        self.request, self.lease, self.handler, self.review = request, lease, handler, review
        endpoint, page = lease.endpoint.for_country(lease.country), lease.page
        if lease.session_id:
            endpoint = endpoint.for_session(lease.session_id)
        transfer = self.transfer = Transfer(request, endpoint, lease.timeout, now, now())
        transfer.session = page.session
        # A gateway can give each plain request a new exit, but a tunnel keeps the one that it has.
        new_exit = endpoint.rotating and page.session is None and (transfer.tunnelled or page.tried)
        transfer.new_connection = bool(new_exit or lease.is_probe)
        transfer.is_paced = bool(page.policy.route_delay or endpoint.max_rate)

    @property
    def can_be_put_off(self) -> bool:
        """Whether it could be sent again by a later run, or need not be."""
        page = self.lease.page
        scheduled = self.request.callback is not NO_CALLBACK or page.is_robots
        return page.purpose is not Purpose.WORK or (page.repeatable and scheduled)


class Watchdog:
    def __init__(self, crawler: Crawler, clock: Clock) -> None:
        self._signals = crawler.signals
        self._clock = clock
        self._young: dict[Download, float] = {}  # with the time of its first review
        self._counted: dict[Request, Download] = {}
        self._timer: Timer | None = None
        self._closing_at: float | None = None
        crawler.signals.connect(self._stop, signals.spider_closed)

    def add(self, download: Download) -> None:
        self._young[download] = download.transfer.started + FIRST_REVIEW
        if download.lease.endpoint.price_per_gb:  # every byte is paid for, also of a failure
            self._count_bytes(download)
        if self._timer is None:
            self._timer = self._clock.callLater(FIRST_REVIEW, self._watch_the_overdue)

    def remove(self, download: Download) -> None:
        self._young.pop(download, None)
        if download.timer:
            download.timer.cancel()
        was_counted = self._counted.pop(download.request, None)
        if was_counted and not self._counted:
            self._signals.disconnect(self._bytes_received, signals.bytes_received)

    def begin_closing(self) -> None:
        self._closing_at = self._clock.seconds() + CLOSING_GRACE
        for download in [*self._young, *self._counted.values()]:
            if download.lease.page.purpose is not Purpose.WORK:
                self._cut(download, INTERRUPTED)
            elif download.timer:
                download.timer.cancel()
                download.timer = self._clock.callLater(0, self._review, download)

    def _count_bytes(self, download: Download) -> None:
        if not self._counted:
            self._signals.connect(self._bytes_received, signals.bytes_received)
        self._counted[download.request] = download

    def _bytes_received(self, data: bytes, request: Request) -> None:
        if download := self._counted.get(request):
            download.transfer.body_bytes += len(data)

    def _watch_the_overdue(self) -> None:
        now = self._clock.seconds()
        self._timer = None
        for download in [each for each, due in self._young.items() if due <= now]:
            del self._young[download]
            self._count_bytes(download)
            download.timer = self._clock.callLater(FIRST_REVIEW, self._review, download)
        if self._young:
            delay = max(next(iter(self._young.values())) - now, FIRST_REVIEW / 4)
            self._timer = self._clock.callLater(delay, self._watch_the_overdue)

    def _review(self, download: Download) -> None:
        transfer, now = download.transfer, self._clock.seconds()
        download.timer = None
        if transfer.answered_at is not None:  # the rest is no business of the proxy's
            return
        headers_at = transfer.headers_at
        if transfer.started > now:  # the handler has yet to begin
            result: Outcome | float = FIRST_REVIEW
        else:
            headers_after = None if headers_at is None else headers_at - transfer.started
            progress = Progress(now - transfer.started, headers_after, transfer.body_bytes)
            download.watch = download.watch or Watch()
            result = download.review(download.lease, download.watch, progress, now)
        if self._closing_at and headers_at is None and download.can_be_put_off:
            left = self._closing_at - now
            if not isinstance(result, Outcome):
                result = min(result, left) if left > 0 else INTERRUPTED
        if isinstance(result, Outcome):
            self._cut(download, result)
        else:
            download.timer = self._clock.callLater(result, self._review, download)

    def _cut(self, download: Download, why: Outcome) -> None:
        if download.cut_for is None:
            download.cut_for = why
            download.cancel()

    def _stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
