"""One attempt through one endpoint. The login is on the request only while it is downloading."""

from __future__ import annotations

import base64
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import StopDownload
from scrapy.http import Response
from scrapy.responsetypes import responsetypes

from . import _compat
from .classify.classifier import Classifier, Reading
from .classify.exceptions import causes
from .clock import Clock, Timer
from .core.endpoint import Endpoint
from .core.ledger import Ledger
from .core.outcome import NOTHING, Outcome
from .core.tickets import Ticket
from .core.watch import MIN_PATIENCE, Watch
from .handlers import CURL, TWISTED, Handler, silence_socks_logins

NO_TIMEOUT = 7 * 24 * 3600.0
_ABSENT: Any = object()


class DownloadError(OSError):
    """Stands in for a handler's exception, whose text may hold the proxy's password."""


def download_timeout(request: Request) -> float:
    return request.meta.get("download_timeout") or NO_TIMEOUT


class Departure:
    """Everything that is needed to make one attempt."""

    __slots__ = ("endpoint", "fresh", "handler", "policy", "timeout", "watch")

    def __init__(self, ticket: Ticket, ledger: Ledger, handler: Handler, timeout: float) -> None:
        endpoint = ticket.member.endpoint
        self.endpoint = endpoint.for_session(ticket.session_id) if ticket.session_id else endpoint
        self.handler = handler
        self.policy = ticket.need.policy
        self.timeout = timeout
        self.watch = Watch(ledger, ticket, timeout)
        # A reused tunnel would keep a gateway's exit, and would spare a probe the connecting.
        self.fresh = bool(ticket.probes) or (endpoint.rotating and ticket.session is None)


class _Supervision:
    """Reviews a download on its watch's schedule, and interrupts it when the watch says so."""

    __slots__ = (
        "cancel",
        "clock",
        "curl_body",
        "first_byte",
        "request",
        "started",
        "timer",
        "verdict",
        "watch",
    )

    def __init__(self, clock: Clock, request: Request, watch: Watch) -> None:
        self.clock, self.request, self.watch = clock, request, watch
        self.started = clock.seconds()
        self.first_byte: float | None = None
        self.curl_body: list[bytes] = []
        self.verdict: Outcome | None = None
        self.cancel: Callable[[], object]
        self.timer: Timer | None = clock.callLater(MIN_PATIENCE, self.review)

    @property
    def headers_at(self) -> float | None:
        latency = self.request.meta.get("download_latency")
        return self.first_byte if latency is None else self.started + latency

    def review(self) -> None:
        result = self.watch.review(self.clock.seconds(), self.headers_at)
        if isinstance(result, Outcome):
            self.timer, self.verdict = None, result
            self.cancel()
        else:
            self.timer = self.clock.callLater(result, self.review)

    def curl_received(self, data: bytes) -> int:
        self.first_byte = self.first_byte or self.clock.seconds()
        self.watch.bytes += len(data)
        self.curl_body.append(data)
        return len(data)


class Transport:
    def __init__(self, crawler: Crawler, clock: Clock, classifier: Classifier) -> None:
        self._clock = clock
        self._classifier = classifier
        self._loop = _compat.asyncio_loop()
        self._encoding = crawler.settings.get("HTTPPROXY_AUTH_ENCODING") or "utf-8"
        self._watches: dict[Request, Watch] = {}
        crawler.signals.connect(self._bytes_received, signals.bytes_received)
        silence_socks_logins()

    def _bytes_received(self, data: bytes, request: Request) -> None:
        if watch := self._watches.get(request):
            watch.bytes += len(data)

    async def send(
        self, request: Request, download: _compat.Download, departure: Departure
    ) -> tuple[Response | Exception, Reading]:
        """The response or a secret-free exception, and what it shows."""
        request.meta.pop("download_latency", None)  # a retry inherits it
        supervision = _Supervision(self._clock, request, departure.watch)
        self._watches[request] = departure.watch
        restore = self._dress(request, departure, supervision)
        result: Response | Exception
        _compat.fresh_connection.set(departure.fresh)
        try:
            pending, supervision.cancel = _compat.cancellable(download(request), self._loop)
            result = await pending
        except BaseException as error:
            if supervision.verdict:
                _compat.absorb_cancellation(self._loop)
                result = DownloadError(supervision.verdict.evidence)
            elif isinstance(error, Exception):
                result = error
            else:
                raise
        finally:
            _compat.fresh_connection.set(False)
            restore()
            self._watches.pop(request, None)
            if supervision.timer:
                supervision.timer.cancel()

        endpoint = departure.endpoint
        if isinstance(result, Response):
            if supervision.curl_body:
                body = b"".join(supervision.curl_body)
                cls = responsetypes.from_args(headers=result.headers, url=result.url, body=body)
                result = cls(result.url, result.status, result.headers, body, result.flags, request)
            tunnelled = request.url.startswith("https") or endpoint.scheme.startswith("socks")
            return result, self._classifier.of_response(
                request, result, departure.policy, tunnelled=tunnelled
            )
        if isinstance(result, StopDownload):
            return result, Reading(NOTHING, passes=True)
        in_body = supervision.headers_at is not None
        reading = self._classifier.of_exception(
            request, result, supervision.verdict, in_body=in_body
        )
        if not reading.passes or self._reveals(result, endpoint):
            result = DownloadError(f"{type(result).__name__} through {endpoint.label}")
        return result, reading

    def _dress(
        self, request: Request, departure: Departure, supervision: _Supervision
    ) -> Callable[[], None]:
        """Point the request at the endpoint. The returned function leaves only its address."""
        endpoint, meta, headers = departure.endpoint, request.meta, request.headers
        saved_meta: dict[str, Any] = {}
        added_headers: list[bytes] = []
        meta["proxy"] = address = endpoint.address
        if endpoint.user or endpoint.password:
            if departure.handler.login_in_url:
                saved_meta["proxy"], meta["proxy"] = address, endpoint.url
            else:
                headers[b"Proxy-Authorization"] = b"Basic " + self._token(endpoint)
                added_headers.append(b"Proxy-Authorization")
        # Twisted's pool is told directly, and curl never reuses a connection.
        closes_by_header = departure.handler not in (TWISTED, CURL)
        if departure.fresh and closes_by_header and b"Connection" not in headers:
            headers[b"Connection"] = b"close"
            added_headers.append(b"Connection")
        if departure.handler is CURL:  # it ignores DOWNLOAD_TIMEOUT and sends no signals
            ours = {"timeout": departure.timeout, "content_callback": supervision.curl_received}
            saved_meta["impersonate_args"] = meta.get("impersonate_args", _ABSENT)
            meta["impersonate_args"] = {**ours, **meta.get("impersonate_args", {})}

        def restore() -> None:
            for name in added_headers:
                headers.pop(name, None)
            for key, value in saved_meta.items():
                if value is _ABSENT:
                    del meta[key]
                else:
                    meta[key] = value

        return restore

    def _token(self, endpoint: Endpoint) -> bytes:
        login = f"{endpoint.user}:{endpoint.password}"
        try:
            return base64.b64encode(login.encode(self._encoding))
        except UnicodeEncodeError:  # Scrapy's default, Latin-1, cannot spell every password
            return base64.b64encode(login.encode())

    def _reveals(self, error: Exception, endpoint: Endpoint) -> bool:
        secret = endpoint.password or endpoint.user
        if not secret:
            return False
        text = " ".join(f"{each} {each!r}" for each in causes(error))
        forms = (secret, quote(secret, safe=""), self._token(endpoint).decode())
        return any(form in text for form in forms)
