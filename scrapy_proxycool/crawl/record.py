"""The record in `meta` that carries a page from a request to its retry.

It holds plain values only, so that any scheduler can store it. Retries and redirects copy `meta`,
and so do users: a record is continued only by a request that proves to be its successor.
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from scrapy import Request
from scrapy.http import Response

from ..classify.classifier import Reading
from ..core.events import GiveUp, Verdict
from ..core.labels import Labels
from ..core.outcome import Attempt
from ..core.pool import Lease, Page
from ..core.recent import Recent
from ..core.states import Cause, Phase
from ..doors import guard
from ..handlers.base import Handler
from .bodies import shortened
from .life import Life

KEY = "_proxycool"
MAX_KEPT = 2000


class Provenance(TypedDict):
    endpoint: str
    tags: list[str]
    tier: str | None
    country: str | None
    attempts: int
    causes: list[str]
    waited: float
    session_moved: bool


@dataclass(slots=True, eq=False, kw_only=True)
class CrawlPage(Page):
    """A page, with the parts of it that are Scrapy's."""

    handler: Handler
    response: Response | None = None  # the last one that was not delivered
    origin: Request | None = None  # as it was before a redirect that may lead to a block page
    first: Request | None = None  # as it was before any redirect
    refused_at: frozenset[str] = frozenset()  # URLs to which it was redirected, and then refused
    life: Life | None = None  # of its session
    is_plain: bool = False  # the spider expects the same answer each time
    is_unjudged: bool = False  # the pool has yet to say whether it may go again
    is_detour: bool = False  # its session was redirected to a page that may be a block page
    is_duplicate: bool = False  # its redirect is followed only in case it ends at a block page
    # The rest is about the present attempt.
    lease: Lease | None = None
    address: str | None = None
    reading: Reading | None = None
    verdict: Verdict | GiveUp = Verdict.RETRY

    @property
    def is_as_new(self) -> bool:
        """Untried, or tried once and not at fault. No evidence is waiting for such a page."""
        return len(self.doubts) <= 1 and not self.standing_doubts

    def note_refusal(self, phase: Phase, evidence: str) -> None:
        """The present attempt is laid on its session, so it is free, and no evidence."""
        assert self.lease
        label, seconds = self.lease.endpoint.label, self.lease.elapsed
        self.earlier.append(Attempt(label, Cause.DESTINATION_HTTP, phase, evidence, seconds, False))

    def substituted(self, request: Request) -> Response:
        """Make the attempt of a copy the page's own."""
        lease, self.substitute = self.substitute, None
        assert lease
        response = lease.response
        assert isinstance(response, Response)
        self.lease, self.address, self.verdict = lease, lease.endpoint.address, Verdict.DELIVER
        lease.page, lease.response = self, None
        request.meta["proxy"] = None if lease.endpoint.is_direct else self.address
        return response.replace(request=request)


def _hops(request: Request) -> int:
    return int(request.meta.get("retry_times", 0) + request.meta.get("redirect_times", 0))


def is_for_the_pool(request: Request) -> bool:
    meta = request.meta
    has_own_proxy = "proxy" in meta and KEY not in meta and not meta.get("_scheme_proxy")
    is_web = request.url.startswith(("http:", "https:"))
    return is_web and not has_own_proxy and meta.get("proxycool") is not False


def options_to_extend(request: Request) -> Mapping[str, Any] | None:
    """Its `meta["proxycool"]`, or None if that is False or a mistake."""
    options = request.meta.get("proxycool")
    if options is None or options is True:
        return {}
    return options if isinstance(options, Mapping) else None


def is_successor(request: Request) -> bool:
    """Whether it is a retry or a redirect, and not a new request with another's meta."""
    record = request.meta.get(KEY)
    return record is not None and ("resume" in record or _hops(request) > record["hops"])


def take_record(request: Request) -> dict[str, Any] | None:
    """Clear all that an earlier attempt left on the request; return the record if it is its."""
    guard.release(request)
    meta = request.meta
    record: dict[str, Any] | None = meta.pop(KEY, None)
    if record is None:
        return None
    guard.drop_proxy(request, record["proxy"])
    if record.get("hurried") and meta.pop("priority_adjust", None):
        request.priority -= _hops(request) > record["hops"]
    if "resume" in record:
        request.priority, request.dont_filter = record["resume"]
        return record
    return record if _hops(request) > record["hops"] else None


class Records:
    """Writes pages into `meta` and reads them back."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels  # older versions queued requests with keys in place of labels
        # The evidence cannot go into meta. A retry that finds none is merely judged with less.
        self._kept: Recent[str, CrawlPage] = Recent(MAX_KEPT)

    def is_retry(self, request: Request) -> bool:
        """Whether this process has just sent the request round again, as a page in doubt."""
        record = request.meta.get(KEY, ())
        return "in_doubt" in record and record["luggage"] in self._kept

    def may_be_misled(self, request: Request) -> bool:
        """Whether only this process knows of a redirect of its page, perhaps to a block page."""
        page = self._kept.get(request.meta[KEY]["luggage"]) if KEY in request.meta else None
        return bool(page and (page.origin or page.refused_at))

    def recall(self, record: dict[str, Any]) -> CrawlPage | None:
        return self._kept.pop(record["luggage"], None)

    def restore(self, page: CrawlPage, record: dict[str, Any]) -> None:
        page.waited, page.moved = record["waited"], record["moved"]
        page.is_unjudged = True
        page.earlier = [
            Attempt(self._labels.label(label), cause and Cause(cause), Phase(phase), *rest)
            for label, cause, phase, *rest in record["attempts"]
        ]

    def save(self, page: CrawlPage, request: Request, *, keep: bool = False) -> dict[str, Any]:
        """`keep`: another request is about to go on with the page."""
        token = None
        if keep and (page.doubts or page.redirects or page.refused_at):
            page.response = page.response and shortened(page.response, request)
            self._kept.keep(token := uuid.uuid4().hex, page)
        lease = page.lease if page.reading else None
        record = request.meta[KEY] = {
            "luggage": token,
            "hops": _hops(request),
            "attempts": [_plain(attempt) for attempt in page.attempts],
            "waited": page.waited,
            "moved": page.moved,
            "proxy": page.address,
            "endpoint": lease and lease.endpoint.label,
            "tags": sorted(lease.endpoint.tags) if lease else [],
            "tier": lease and lease.tier,
            "country": (lease and lease.country) or None,
            "delivered": page.verdict is Verdict.DELIVER,
            "duplicate": page.is_duplicate,
        }
        return record

    def successor(self, page: CrawlPage, request: Request) -> Request:
        """A copy for the scheduler, whose priority and filtering are put back when it returns."""
        # It goes first, while the traffic that it will be compared with is still flowing.
        copy = request.replace(priority=request.priority + 1, dont_filter=True)
        copy.meta.pop("cached_response", None)
        record = self.save(page, copy, keep=True)
        record["resume"] = (request.priority, request.dont_filter)
        if not page.is_as_new:
            record["in_doubt"] = True
        return copy


def _plain(attempt: Attempt) -> tuple[Any, ...]:
    cause = attempt.cause and attempt.cause.value
    rest = (attempt.evidence, attempt.seconds, attempt.charged)
    return (attempt.endpoint, cause, attempt.phase.value, *rest)


def provenance_of(request: Request) -> Provenance | None:
    record = request.meta.get(KEY)
    if not record or not record["endpoint"]:
        return None
    return {
        "endpoint": record["endpoint"],
        "tags": list(record["tags"]),
        "tier": record.get("tier"),
        "country": record.get("country"),
        "attempts": len(record["attempts"]) + record["delivered"],
        "causes": [attempt[1] for attempt in record["attempts"] if attempt[1]],
        "waited": round(record["waited"], 3),
        "session_moved": record["moved"],
    }
