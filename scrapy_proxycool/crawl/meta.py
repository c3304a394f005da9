"""One page's way through its attempts, and how it is carried from a request to its retry.

`meta` holds plain values only, so that any scheduler can store them. Retries and redirects copy
`meta`, and so do users: a record is continued only by a request that proves to be its successor.
"""

from __future__ import annotations

import uuid
from collections import OrderedDict
from dataclasses import astuple
from typing import Any, TypedDict

from scrapy import Request
from scrapy.http import Response

from ..classify.classifier import Reading
from ..compat import guard
from ..core.outcome import Sign
from ..core.states import Cause, Phase
from ..core.tickets import Need, Ticket, Trail
from ..errors import Attempt
from ..handlers.base import Handler

KEY = "_proxycool"
MAX_LUGGAGE = 2000


class Provenance(TypedDict):
    endpoint: str
    tags: list[str]
    attempts: int
    causes: list[str]
    waited: float
    session_moved: bool


def _hops(request: Request) -> int:
    return int(request.meta.get("retry_times", 0) + request.meta.get("redirect_times", 0))


class Journey:
    __slots__ = (
        "attempts",
        "deferrals",
        "handler",
        "moved",
        "need",
        "proxy",
        "reading",
        "response",
        "ticket",
        "waited",
    )

    def __init__(self, need: Need, handler: Handler) -> None:
        self.need = need
        self.handler = handler
        self.attempts: list[Attempt] = []  # those that failed
        self.waited = 0.0
        self.moved = False
        self.deferrals = 0  # times handed back to the scheduler since its last attempt
        self.response: Response | None = None  # the last one withheld
        # The rest is about the present attempt.
        self.ticket: Ticket | None = None
        self.proxy: str | None = None
        self.reading: Reading | None = None

    @property
    def charged(self) -> int:
        return sum(attempt.charged for attempt in self.attempts)

    @property
    def out_of_attempts(self) -> bool:
        return self.charged >= self.need.policy.max_attempts

    @property
    def spent(self) -> float:
        """The seconds that count towards max_wait."""
        return self.waited + sum(each.seconds for each in self.attempts if not each.charged)


class Journeys:
    """Writes journeys into `meta` and reads them back."""

    def __init__(self) -> None:
        # What cannot go into meta. A retry that finds none is merely judged with less evidence.
        self._luggage: OrderedDict[str, tuple[Trail | None, Response | None]] = OrderedDict()

    @staticmethod
    def take_record(request: Request) -> dict[str, Any] | None:
        """Clear all that an earlier attempt left on the request; return the record if it is its."""
        guard.release(request)
        record: dict[str, Any] | None = request.meta.pop(KEY, None)
        if record is None:
            return None
        guard.drop_proxy(request, record["proxy"])
        if "resume" in record:
            request.priority, request.dont_filter = record["resume"]
            return record
        return record if _hops(request) > record["hops"] else None

    def resume(self, journey: Journey, request: Request, record: dict[str, Any]) -> None:
        journey.waited = record["waited"]
        journey.moved, journey.deferrals = record["moved"], record["deferrals"]
        journey.attempts = [
            Attempt(label, cause and Cause(cause), Phase(phase), *rest)
            for label, cause, phase, *rest in record["attempts"]
        ]
        trail, journey.response = self._luggage.pop(record["luggage"], (None, None))
        if record["url"] == request.url:
            # Without its trail, a page that has been charged must still not count as a fresh one.
            journey.need.trail = trail or (Trail(first_failure=1) if journey.charged else None)

    def save(
        self, journey: Journey, request: Request, *, keep_luggage: bool = False
    ) -> dict[str, Any]:
        luggage = None
        if keep_luggage and (journey.need.trail or journey.response):
            self._luggage[luggage := uuid.uuid4().hex] = (journey.need.trail, journey.response)
            if len(self._luggage) > MAX_LUGGAGE:
                self._luggage.popitem(last=False)
        endpoint = journey.ticket.member.endpoint if journey.ticket and journey.reading else None
        record = request.meta[KEY] = {
            "luggage": luggage,
            "url": request.url,
            "hops": _hops(request),
            "attempts": [_plain(attempt) for attempt in journey.attempts],
            "waited": journey.waited,
            "moved": journey.moved,
            "deferrals": journey.deferrals,
            "proxy": journey.proxy,
            "endpoint": endpoint and endpoint.label,
            "tags": sorted(endpoint.tags) if endpoint else [],
            "delivered": bool(journey.reading and journey.reading.outcome.sign is Sign.SERVED),
        }
        return record

    def successor(self, journey: Journey, request: Request, priority_change: int) -> Request:
        """A copy for the scheduler, whose priority and filtering are put back when it returns."""
        copy = request.replace(priority=request.priority + priority_change, dont_filter=True)
        copy.meta.pop("cached_response", None)
        self.save(journey, copy, keep_luggage=True)["resume"] = (
            request.priority,
            request.dont_filter,
        )
        return copy


def _plain(attempt: Attempt) -> tuple[Any, ...]:
    label, cause, phase, *rest = astuple(attempt)
    return (label, cause and cause.value, phase.value, *rest)


def provenance_of(request: Request) -> Provenance | None:
    record = request.meta.get(KEY)
    if not record or not record["endpoint"]:
        return None
    return {
        "endpoint": record["endpoint"],
        "tags": list(record["tags"]),
        "attempts": len(record["attempts"]) + record["delivered"],
        "causes": [attempt[1] for attempt in record["attempts"] if attempt[1]],
        "waited": round(record["waited"], 3),
        "session_moved": record["moved"],
    }
