"""Follows a page's own document through the browser, apart from rendering and subresources."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from scrapy.http import Headers, Response
from scrapy.responsetypes import responsetypes

from ..classify.browser import TIMED_OUT, classify_navigation, is_load_timeout, is_status_only
from ..classify.responses import refused_tunnel
from ..core.outcome import NOTHING, Outcome, Reach
from .transfer import Transfer

if TYPE_CHECKING:
    from playwright import async_api as browser

# No failure in itself: the page was closed, a script left it, or the answer is a file to save.
_ABORTED = "net::ERR_ABORTED"
_MEASURING_TIMEOUT = 5.0


class Navigation:
    """Writes its progress into the transfer. It is made, and runs, on Playwright's event loop."""

    def __init__(self, transfer: Transfer, page: browser.Page) -> None:
        self.page = page
        self.loop = asyncio.get_running_loop()
        self.failure: str | None = None
        self.interrupt: Callable[[], object] = lambda: None  # for a body that will never be whole
        self._transfer = transfer
        self._request: browser.Request | None = None
        self._response: browser.Response | None = None
        self._later: browser.Response | None = None  # to the latest navigation after the first
        self._complete = False
        self._body = b""
        self._measuring: set[asyncio.Task[None]] = set()
        self._deadline: asyncio.TimerHandle | None = None
        self._listeners: dict[Any, Callable[[Any], None]] = {
            "request": self._requested,
            "response": self._answered,
            "framenavigated": self._navigated,
            "requestfinished": self._finished,
            "requestfailed": self._failed,
        }
        for event, listener in self._listeners.items():
            page.on(event, listener)

    @property
    def has_begun(self) -> bool:
        return self._request is not None

    async def stop(self) -> None:
        for event, listener in self._listeners.items():
            self.page.remove_listener(event, listener)
        if self._deadline:
            self._deadline.cancel()
        if self._measuring:
            await asyncio.wait(self._measuring, timeout=_MEASURING_TIMEOUT)

    def document(self) -> Response | None:
        """The site's answer before any rendering, if it came whole."""
        answer = self._response
        if answer is None or not (self._complete or is_status_only(self.failure or "")):
            return None
        return self._as_response(answer, self._body)

    def _as_response(self, answer: browser.Response, body: bytes) -> Response:
        headers = Headers(answer.headers)
        headers.pop("Content-Encoding", None)
        cls = responsetypes.from_args(headers=headers, url=answer.url, body=body)
        request = self._transfer.request
        return cls(answer.url, answer.status, headers, body, ["playwright"], request)

    def outcome(self, error: Exception) -> Outcome:
        """What the download's failure shows of the proxy: nothing, unless the document failed."""
        answer = self._response
        failure = self.failure or (TIMED_OUT if is_load_timeout(error) else None)
        if self._request is None or self._complete or failure is None:
            return NOTHING
        # The browser turns a 407 from inside a tunnel into an error, so this one is the proxy's.
        if answer and answer.status == 407 and answer.url.startswith("https"):
            outcome = refused_tunnel(answer.status, "", Headers(answer.headers))
        elif is_status_only(failure):
            return NOTHING
        else:
            outcome = classify_navigation(failure, in_body=answer is not None)
        if self._request.redirected_from and outcome is not NOTHING:
            return replace(outcome, reach=Reach.SITE)
        return outcome

    def _requested(self, request: browser.Request) -> None:
        transfer = self._transfer
        if self._request is not None:
            if request.redirected_from is self._request:
                self._request, self._response, self._complete = request, None, False
                transfer.first_byte = transfer.answered_at = None
        elif self._is_for_page(request):
            self._request, transfer.started = request, transfer.now()
            self._deadline = self.loop.call_later(transfer.timeout, self._cut, TIMED_OUT)

    def _answered(self, response: browser.Response) -> None:
        if response.request is self._request:
            self._response = response
            self._transfer.first_byte = self._transfer.answered_at = self._transfer.now()
        elif self._response and self._is_for_page(response.request):
            self._later = response

    def _navigated(self, frame: browser.Frame) -> None:
        """A challenge that has been passed loads its URL anew."""
        transfer, later = self._transfer, self._later
        has_been_read = "download_latency" in transfer.request.meta  # by the handler, already
        if later is None or frame is not self.page.main_frame or has_been_read:
            return
        assert self._request
        asked = later.request
        while asked.redirected_from:
            asked = asked.redirected_from
        if urlsplit(asked.url)[:3] == urlsplit(self._request.url)[:3]:
            transfer.reloaded = self._as_response(later, b"")

    def _is_for_page(self, request: browser.Request) -> bool:
        return request.is_navigation_request() and request.frame is self.page.main_frame

    def _finished(self, request: browser.Request) -> None:
        transfer = self._transfer
        if request is self._request and transfer.first_byte is not None:
            self._complete = True
            # The browser's own timing, since a busy page delays this event.
            seconds = (request.timing["responseEnd"] - request.timing["responseStart"]) / 1000
            transfer.answered_at = min(transfer.first_byte + max(seconds, 0), transfer.now())
            if transfer.request.meta.get("playwright_page_methods"):
                self._measure(self._keep_body())
        self._measure(self._count_bytes(request))

    def _failed(self, request: browser.Request) -> None:
        if request is not self._request or self.failure:
            return
        failure = request.failure or ""
        if failure == _ABORTED and self._deadline:
            self._deadline.cancel()
        elif self._response is None or is_status_only(failure):
            self.failure = failure
        else:
            self._cut(failure)  # or Playwright would sit out its timeout

    def _cut(self, failure: str) -> None:
        if not (self._complete or self.failure):
            self.failure = failure
            self.interrupt()

    def _measure(self, work: Coroutine[Any, Any, None]) -> None:
        self._measuring.add(task := self.loop.create_task(work))
        task.add_done_callback(self._measuring.discard)

    async def _keep_body(self) -> None:
        """A block page is known by its text, and is just where a page method fails."""
        with suppress(Exception):  # a redirect has none
            assert self._response
            self._body = await self._response.body()

    async def _count_bytes(self, request: browser.Request) -> None:
        with suppress(Exception):  # the page has closed
            sizes = await request.sizes()
            body = max(sizes["responseBodySize"], 0)
            sent = sizes["requestHeadersSize"] + sizes["requestBodySize"]
            total = sent + sizes["responseHeadersSize"] + body
            if request is self._request:
                self._transfer.body_bytes, self._transfer.counted_bytes = body, total
            else:
                self._transfer.extra_bytes += total
