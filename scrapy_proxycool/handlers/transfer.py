"""One download as a handler's adapter sees it: what to send, and how far it has got."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from scrapy import Request
from scrapy.http import Response

from ..core.endpoint import Endpoint
from ..core.outcome import Outcome


@dataclass(slots=True, eq=False)
class Transfer:
    request: Request
    endpoint: Endpoint  # with any {session} filled in
    timeout: float
    now: Callable[[], float]
    started: float
    new_connection: bool = False
    is_paced: bool = False  # by a stated limit
    session: Hashable | None = None
    life: str | None = None  # of that session, whose cookies end with it
    # The rest is progress. Scrapy's signals supply it, or the adapter where a handler sends none.
    first_byte: float | None = None
    body_bytes: int = 0  # as they travelled, still compressed
    extra_bytes: int = 0  # of whatever else the handler fetched for this request
    counted_bytes: int | None = None  # the HTTP of both directions, if the handler counts it
    connected: bool = False  # known to have opened a tunnel or a TLS connection of its own
    answered_at: float | None = None  # when the network's part ended, if more work follows it
    bad_certificate: int | None = None  # the hash of the connection's, if it did not verify
    reloaded: Response | None = None  # the browser's document, if it has loaded the URL anew
    # For a download that raises, from an adapter that knows more than the exception tells.
    outcome: Outcome | None = None
    document: Response | None = None  # what the site had answered before later work failed

    @property
    def headers_at(self) -> float | None:
        latency = self.request.meta.get("download_latency")
        return self.first_byte if latency is None else self.started + latency

    @property
    def tunnelled(self) -> bool:
        """Whether no proxy can read the request, or answer in the site's place."""
        scheme = self.endpoint.scheme
        return self.request.url.startswith("https") or scheme.startswith(("socks", "direct"))
