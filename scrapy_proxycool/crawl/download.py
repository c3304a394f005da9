"""One attempt through one endpoint, and what its result shows."""

from __future__ import annotations

from dataclasses import replace
from urllib.parse import quote

from scrapy import Request
from scrapy.exceptions import StopDownload
from scrapy.http import Response

from ..classify.classifier import Classifier, Reading
from ..classify.content import wall_in
from ..classify.exceptions import causes
from ..classify.walls import CHALLENGES
from ..compat.commands import is_for_display, show_last_answer
from ..core.outcome import NOTHING, Sign
from ..core.states import Cause
from ..doors.handler import Fetch
from ..doors.loop import absorb_cancellation, asyncio_loop, cancellable
from .clock import ReactorClock
from .interception import INTERCEPTED, INTERCEPTED_EARLIER, Interception
from .transparency import Transparency
from .watchdog import INTERRUPTED, Download, Watchdog

NO_TIMEOUT = 7 * 24 * 3600.0
DISPLAY_WAIT = 5.0  # for another proxy, once `scrapy fetch` or the shell has a refusal to show


class DownloadError(OSError):
    """Stands in for a handler's exception, whose text may hold the proxy's password."""


def download_timeout(request: Request) -> float:
    return request.meta.get("download_timeout") or NO_TIMEOUT


class Transport:
    def __init__(self, watchdog: Watchdog, classifier: Classifier) -> None:
        self._classifier = classifier
        self._watchdog = watchdog
        self._loop = asyncio_loop()
        self._interception = Interception(ReactorClock())
        self._transparency = Transparency()

    async def send(self, download: Download, fetch: Fetch) -> tuple[Response | Exception, Reading]:
        """The response or a secret-free exception, and what it shows."""
        transfer = download.transfer
        download.request.meta.pop("download_latency", None)  # a retry inherits it
        result: Response | Exception
        if is_for_display(download.request):
            show_last_answer(download.request)
        self._watchdog.add(download)
        try:
            with self._interception.watching(transfer):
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
            return await self._read_answer(download, result)
        if document := transfer.reloaded or transfer.document:
            reading = self._read_response(download, document)
            if not reading.passes:  # a block page, which is why the page method failed
                return document, reading
        return self._read_failure(download, result)

    async def _read_answer(
        self, download: Download, response: Response
    ) -> tuple[Response | Exception, Reading]:
        transfer, request = download.transfer, download.request
        if await self._interception.is_forged(transfer):
            return DownloadError(INTERCEPTED.evidence), Reading(INTERCEPTED_EARLIER, passes=False)
        self._transparency.check(transfer, response)
        reading = self._read_response(download, response)
        if (reloaded := transfer.reloaded) and reading.outcome.sign is not Sign.SERVED:
            # The status and headers are those of a challenge that the browser has left behind.
            response = response.replace(status=reloaded.status, headers=reloaded.headers)
            reading = self._read_response(download, response)
        if download.lease.page.is_robots and _is_challenge_as_outage(response, reading):
            # Its status would make robots.txt unreadable, where it is only refused.
            response = response.replace(status=403)
            reading = self._read_response(download, response)
        if not reading.passes and is_for_display(request):
            max_wait = min(download.lease.page.policy.max_wait, DISPLAY_WAIT)
            request.meta.setdefault("proxycool", {"max_wait": max_wait})
        return response, reading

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
        if transfer.outcome is INTERCEPTED:  # our own refusal, so the hooks have no say
            return DownloadError(INTERCEPTED.evidence), Reading(INTERCEPTED, passes=False)
        known, in_body = download.cut_for or transfer.outcome, transfer.headers_at is not None
        reading = self._classifier.of_exception(download.request, error, known, in_body=in_body)
        if transfer.endpoint.is_direct and reading.outcome.sign is Sign.PROXY_FAILED:
            # With no proxy in between, it is the site that could not be connected to.
            outcome = replace(reading.outcome, sign=Sign.UNREACHABLE, cause=Cause.DESTINATION_HTTP)
            reading = reading._replace(outcome=outcome)
        if reading.passes and not _reveals(error, download):
            return error, reading
        return DownloadError(f"{type(error).__name__} through {transfer.endpoint.label}"), reading


def _is_challenge_as_outage(response: Response, reading: Reading) -> bool:
    """Whether a wall has sent its challenge with a status that means "come back later"."""
    if response.status < 500 and response.status != 429:
        return False
    return bool(reading.outcome.wall or wall_in(response, CHALLENGES))


def _reveals(error: Exception, download: Download) -> bool:
    endpoint = download.transfer.endpoint
    secret = endpoint.password or endpoint.user
    if not secret:
        return False
    text = " ".join(f"{each} {each!r}" for each in causes(error))
    token = download.handler.authorization(endpoint).split()[1].decode()
    return any(form in text for form in (secret, quote(secret, safe=""), token))
