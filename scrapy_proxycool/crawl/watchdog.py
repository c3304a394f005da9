"""Reviews downloads that take long, and interrupts those that their watch gives up on.

Most downloads end before their first review, and for those this costs one entry in a dict: they
share a timer, and their bytes are not counted.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from scrapy import Request, signals
from scrapy.crawler import Crawler

from ..core.ledger import Ledger
from ..core.outcome import Outcome
from ..core.tickets import Ticket
from ..core.watch import MIN_PATIENCE, Watch
from ..handlers.transfer import Transfer
from .clock import Clock, Timer

# Early enough to have measured a body's rate by the shortest deadline.
FIRST_REVIEW = MIN_PATIENCE / 2


class Download:
    """One attempt in progress. The class holds the defaults, which few downloads ever change."""

    cancel: Callable[[], object]
    watch: Watch | None = None
    timer: Timer | None = None
    verdict: Outcome | None = None

    def __init__(self, request: Request, ticket: Ticket, timeout: float) -> None:
        self.request, self.ticket, self.timeout = request, ticket, timeout
        self.transfer = Transfer(
            request, ticket.member.endpoint, timeout, time.monotonic, ticket.started
        )


class Supervisor:
    def __init__(self, crawler: Crawler, clock: Clock, ledger: Ledger) -> None:
        self._signals = crawler.signals
        self._clock = clock
        self._ledger = ledger
        self._young: dict[Download, None] = {}
        self._watched: dict[Request, Download] = {}
        self._timer: Timer | None = None
        crawler.signals.connect(self._stop, signals.spider_closed)

    def add(self, download: Download) -> None:
        self._young[download] = None
        if self._timer is None:
            self._timer = self._clock.callLater(FIRST_REVIEW, self._watch_the_overdue)

    def remove(self, download: Download) -> None:
        if download.watch is None:
            del self._young[download]
            return
        if download.timer:
            download.timer.cancel()
        self._watched.pop(download.request, None)
        if not self._watched:
            self._signals.disconnect(self.bytes_received, signals.bytes_received)

    def bytes_received(self, data: bytes, request: Request) -> None:
        if (download := self._watched.get(request)) and download.watch:
            download.transfer.body_bytes += len(data)

    def _watch_the_overdue(self) -> None:
        now = self._clock.seconds()
        self._timer = None
        for download in [each for each in self._young if now - each.ticket.started >= FIRST_REVIEW]:
            del self._young[download]
            if not self._watched:
                self._signals.connect(self.bytes_received, signals.bytes_received)
            self._watched[download.request] = download
            download.watch = Watch(self._ledger, download.ticket, download.timeout, since=now)
            download.timer = self._clock.callLater(FIRST_REVIEW, self._review, download)
        if self._young:
            self._timer = self._clock.callLater(FIRST_REVIEW / 4, self._watch_the_overdue)

    def _review(self, download: Download) -> None:
        assert download.watch
        transfer = download.transfer
        if transfer.answered_at is not None or transfer.started == math.inf:  # a browser's own work
            download.timer = self._clock.callLater(FIRST_REVIEW, self._review, download)
            return
        now = self._clock.seconds() - (transfer.started - download.ticket.started)
        download.watch.bytes = download.transfer.body_bytes
        result = download.watch.review(now, download.transfer.headers_at)
        if isinstance(result, Outcome):
            download.timer, download.verdict = None, result
            download.cancel()
        else:
            download.timer = self._clock.callLater(result, self._review, download)

    def _stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
