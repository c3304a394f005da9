"""One attempt through one endpoint. The login is on the request only while it is downloading."""

from __future__ import annotations

import base64
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import StopDownload
from scrapy.http import Response
from scrapy.responsetypes import responsetypes

from . import _compat
from .classify.classifier import Classifier, Reading
from .classify.exceptions import causes
from .clock import Clock
from .core.endpoint import Endpoint
from .core.ledger import Ledger
from .core.outcome import NOTHING
from .handlers import CURL, TWISTED, Handler, silence_socks_logins
from .supervisor import Download, Supervisor

NO_TIMEOUT = 7 * 24 * 3600.0


class DownloadError(OSError):
    """Stands in for a handler's exception, whose text may hold the proxy's password."""


def download_timeout(request: Request) -> float:
    return request.meta.get("download_timeout") or NO_TIMEOUT


@lru_cache(maxsize=1024)
def _authorization(user: str, password: str, encoding: str) -> bytes:
    try:
        login = f"{user}:{password}".encode(encoding)
    except UnicodeEncodeError:  # Scrapy's default, Latin-1, cannot spell every password
        login = f"{user}:{password}".encode()
    return b"Basic " + base64.b64encode(login)


class Transport:
    def __init__(
        self, crawler: Crawler, clock: Clock, ledger: Ledger, classifier: Classifier
    ) -> None:
        self._clock = clock
        self._classifier = classifier
        self._supervisor = Supervisor(crawler, clock, ledger)
        self._loop = _compat.asyncio_loop()
        self._encoding = crawler.settings.get("HTTPPROXY_AUTH_ENCODING") or "utf-8"
        silence_socks_logins()

    async def send(
        self, download: Download, handler: Handler, fetch: _compat.Fetch
    ) -> tuple[Response | Exception, Reading]:
        """The response or a secret-free exception, and what it shows."""
        request, ticket = download.request, download.ticket
        endpoint, meta = ticket.member.endpoint, request.meta
        if ticket.session_id:
            endpoint = endpoint.for_session(ticket.session_id)
        meta.pop("download_latency", None)  # a retry inherits it
        meta["proxy"] = address = endpoint.address
        if handler.login_in_url:
            meta["proxy"] = endpoint.url
        elif endpoint.user or endpoint.password:
            login = _authorization(endpoint.user, endpoint.password, self._encoding)
            request.headers[b"Proxy-Authorization"] = login

        tunnelled = request.url.startswith("https") or endpoint.scheme.startswith("socks")
        # A gateway can give each plain request a new exit, but a tunnel keeps the one that it has.
        new_exit = endpoint.rotating and not ticket.session and (tunnelled or ticket.need.trail)
        if handler is CURL:  # which never reuses a connection
            fetching = self._fetch_with_curl(download, fetch)
        elif ticket.probes or new_exit:
            fetching = _fetch_on_new_connection(request, handler, fetch)
        else:
            fetching = fetch(request)

        result: Response | Exception
        self._supervisor.add(download)
        try:
            pending, download.cancel = _compat.cancellable(fetching, self._loop)
            result = await pending
        except BaseException as error:
            if download.verdict:
                _compat.absorb_cancellation(self._loop)
                result = DownloadError(download.verdict.evidence)
            elif isinstance(error, Exception):
                result = error
            else:
                raise
        finally:
            self._supervisor.remove(download)
            meta["proxy"] = address
            request.headers.pop(b"Proxy-Authorization", None)

        if isinstance(result, Exception):
            return self._read_failure(download, endpoint, result)
        return result, self._classifier.of_response(
            request, result, ticket.need.policy, tunnelled=tunnelled
        )

    def _read_failure(
        self, download: Download, endpoint: Endpoint, error: Exception
    ) -> tuple[Exception, Reading]:
        if isinstance(error, StopDownload):
            return error, Reading(NOTHING, passes=True)
        in_body = download.headers_at is not None
        reading = self._classifier.of_exception(
            download.request, error, download.verdict, in_body=in_body
        )
        if reading.passes and not self._reveals(error, endpoint):
            return error, reading
        return DownloadError(f"{type(error).__name__} through {endpoint.label}"), reading

    def _reveals(self, error: Exception, endpoint: Endpoint) -> bool:
        secret = endpoint.password or endpoint.user
        if not secret:
            return False
        text = " ".join(f"{each} {each!r}" for each in causes(error))
        token = _authorization(endpoint.user, endpoint.password, self._encoding).split()[1].decode()
        return any(form in text for form in (secret, quote(secret, safe=""), token))

    async def _fetch_with_curl(self, download: Download, fetch: _compat.Fetch) -> Response:
        """scrapy-impersonate ignores DOWNLOAD_TIMEOUT and sends no signals, so curl is asked."""
        request, chunks = download.request, list[bytes]()

        def received(data: bytes) -> int:
            download.first_byte = download.first_byte or self._clock.seconds()
            self._supervisor.bytes_received(data, request)
            chunks.append(data)
            return len(data)

        theirs: dict[str, Any] = request.meta.get("impersonate_args", {})
        ours = {"timeout": download.timeout, "content_callback": received}
        request.meta["impersonate_args"] = {**ours, **theirs}
        try:
            response = await fetch(request)
        finally:
            request.meta["impersonate_args"] = theirs
        if not chunks:
            return response
        body = b"".join(chunks)
        cls = responsetypes.from_args(headers=response.headers, url=response.url, body=body)
        return cls(response.url, response.status, response.headers, body, response.flags, request)


async def _fetch_on_new_connection(
    request: Request, handler: Handler, fetch: _compat.Fetch
) -> Response:
    if handler is TWISTED:
        return await _compat.on_new_connection(fetch, request)
    if b"Connection" in request.headers:
        return await fetch(request)
    request.headers[b"Connection"] = b"close"
    try:
        return await fetch(request)
    finally:
        del request.headers[b"Connection"]
