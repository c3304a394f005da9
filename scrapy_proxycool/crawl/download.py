"""One attempt through one endpoint, and what its result shows."""

from __future__ import annotations

from dataclasses import replace
from urllib.parse import quote

from scrapy import Request
from scrapy.exceptions import StopDownload
from scrapy.http import Response

from ..classify.classifier import Classifier, Reading
from ..classify.exceptions import causes
from ..compat.departure import Fetch
from ..compat.loop import absorb_cancellation, asyncio_loop, cancellable
from ..core.outcome import NOTHING, Sign
from ..core.states import Cause
from .watchdog import INTERRUPTED, Download, Watchdog

NO_TIMEOUT = 7 * 24 * 3600.0


class DownloadError(OSError):
    """Stands in for a handler's exception, whose text may hold the proxy's password."""


def download_timeout(request: Request) -> float:
    return request.meta.get("download_timeout") or NO_TIMEOUT


class Transport:
    def __init__(self, watchdog: Watchdog, classifier: Classifier) -> None:
        self._classifier = classifier
        self._watchdog = watchdog
        self._loop = asyncio_loop()

    async def send(self, download: Download, fetch: Fetch) -> tuple[Response | Exception, Reading]:
        """The response or a secret-free exception, and what it shows."""
        transfer = download.transfer
        download.request.meta.pop("download_latency", None)  # a retry inherits it
        result: Response | Exception
        self._watchdog.add(download)
        try:
            pending, download.cancel = cancellable(
                download.handler.send(transfer, fetch), self._loop
            )
            result = await pending
        except BaseException as error:
            if download.cut_for:
                absorb_cancellation(self._loop)
                result = DownloadError(download.cut_for.evidence)
            elif isinstance(error, Exception):
                result = error
            else:
                raise
        finally:
            self._watchdog.remove(download)

        if not isinstance(result, Exception):
            return result, self._read_response(download, result)
        if transfer.document:
            reading = self._read_response(download, transfer.document)
            if not reading.passes:  # a block page, which is why the page method failed
                return transfer.document, reading
        return self._read_failure(download, result)

    def _read_response(self, download: Download, response: Response) -> Reading:
        page, tunnelled = download.lease.page, download.transfer.tunnelled
        return self._classifier.of_response(
            download.request, response, page.policy, tunnelled=tunnelled, is_robots=page.is_robots
        )

    def _read_failure(self, download: Download, error: Exception) -> tuple[Exception, Reading]:
        transfer = download.transfer
        if isinstance(error, StopDownload):
            return error, Reading(NOTHING, passes=True)
        if download.cut_for is INTERRUPTED:
            return error, Reading(INTERRUPTED, passes=False)
        known, in_body = download.cut_for or transfer.outcome, transfer.headers_at is not None
        reading = self._classifier.of_exception(download.request, error, known, in_body=in_body)
        if transfer.endpoint.is_direct and reading.outcome.sign is Sign.PROXY_FAILED:
            # With no proxy in between, it is the site that could not be connected to.
            outcome = replace(reading.outcome, sign=Sign.UNREACHABLE, cause=Cause.DESTINATION_HTTP)
            reading = reading._replace(outcome=outcome)
        if reading.passes and not _reveals(error, download):
            return error, reading
        return DownloadError(f"{type(error).__name__} through {transfer.endpoint.label}"), reading


def _reveals(error: Exception, download: Download) -> bool:
    endpoint = download.transfer.endpoint
    secret = endpoint.password or endpoint.user
    if not secret:
        return False
    text = " ".join(f"{each} {each!r}" for each in causes(error))
    token = download.handler.authorization(endpoint).split()[1].decode()
    return any(form in text for form in (secret, quote(secret, safe=""), token))
