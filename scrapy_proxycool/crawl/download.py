"""One attempt through one endpoint. The login is on the request only while it is downloading."""

from __future__ import annotations

from urllib.parse import quote

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import StopDownload
from scrapy.http import Response

from ..classify.classifier import Classifier, Reading
from ..classify.exceptions import causes
from ..compat.departure import Fetch
from ..compat.loop import absorb_cancellation, asyncio_loop, cancellable
from ..core.endpoint import Endpoint
from ..core.ledger import Ledger
from ..core.outcome import NOTHING
from ..handlers.base import Handler
from .clock import Clock
from .watchdog import Download, Supervisor

NO_TIMEOUT = 7 * 24 * 3600.0


class DownloadError(OSError):
    """Stands in for a handler's exception, whose text may hold the proxy's password."""


def download_timeout(request: Request) -> float:
    return request.meta.get("download_timeout") or NO_TIMEOUT


class Transport:
    def __init__(
        self, crawler: Crawler, clock: Clock, ledger: Ledger, classifier: Classifier
    ) -> None:
        self._clock = clock
        self._classifier = classifier
        self._supervisor = Supervisor(crawler, clock, ledger)
        self._loop = asyncio_loop()

    async def send(
        self, download: Download, handler: Handler, fetch: Fetch
    ) -> tuple[Response | Exception, Reading]:
        """The response or a secret-free exception, and what it shows."""
        request, ticket = download.request, download.ticket
        endpoint, meta = ticket.member.endpoint, request.meta
        if ticket.session_id:
            endpoint = endpoint.for_session(ticket.session_id)
        meta.pop("download_latency", None)  # a retry inherits it
        transfer = download.transfer
        transfer.endpoint, transfer.session = endpoint, ticket.need.session
        tunnelled = transfer.tunnelled
        # A gateway can give each plain request a new exit, but a tunnel keeps the one that it has.
        new_exit = endpoint.rotating and not ticket.session and (tunnelled or ticket.need.trail)
        transfer.new_connection = bool(ticket.probes or new_exit)
        fetching = handler.send(transfer, fetch)

        result: Response | Exception
        self._supervisor.add(download)
        try:
            pending, download.cancel = cancellable(fetching, self._loop)
            result = await pending
        except BaseException as error:
            if download.verdict:
                absorb_cancellation(self._loop)
                result = DownloadError(download.verdict.evidence)
            elif isinstance(error, Exception):
                result = error
            else:
                raise
        finally:
            self._supervisor.remove(download)

        if isinstance(result, Exception) and transfer.document:
            reading = self._classifier.of_response(
                request, transfer.document, ticket.need.policy, tunnelled=tunnelled
            )
            if not reading.passes:  # a block page, which is why the page method failed
                return transfer.document, reading
        if isinstance(result, Exception):
            return self._read_failure(download, handler, result)
        return result, self._classifier.of_response(
            request, result, ticket.need.policy, tunnelled=tunnelled
        )

    def _read_failure(
        self, download: Download, handler: Handler, error: Exception
    ) -> tuple[Exception, Reading]:
        endpoint = download.transfer.endpoint
        if isinstance(error, StopDownload):
            return error, Reading(NOTHING, passes=True)
        in_body = download.transfer.headers_at is not None
        reading = self._classifier.of_exception(
            download.request, error, download.verdict or download.transfer.outcome, in_body=in_body
        )
        if reading.passes and not self._reveals(error, endpoint, handler):
            return error, reading
        return DownloadError(f"{type(error).__name__} through {endpoint.label}"), reading

    def _reveals(self, error: Exception, endpoint: Endpoint, handler: Handler) -> bool:
        secret = endpoint.password or endpoint.user
        if not secret:
            return False
        text = " ".join(f"{each} {each!r}" for each in causes(error))
        token = handler.authorization(endpoint).split()[1].decode()
        return any(form in text for form in (secret, quote(secret, safe=""), token))
