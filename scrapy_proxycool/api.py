"""What spiders and extensions call in a running crawl."""

from __future__ import annotations

from dataclasses import dataclass

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response

from .classify.responses import site_said
from .core.outcome import Sign, printable
from .core.states import Phase, State, Transition
from .crawl.meta import Provenance, provenance_of
from .middleware import ProxyCoolMiddleware


@dataclass(frozen=True, slots=True)
class EndpointStatus:
    label: str
    state: State
    tags: frozenset[str]
    proven: bool
    in_flight: int
    seconds_left: float
    history: tuple[Transition, ...]


def middleware_of(crawler: Crawler) -> ProxyCoolMiddleware:
    middleware = crawler.get_downloader_middleware(ProxyCoolMiddleware)
    if middleware is None:
        raise RuntimeError("scrapy_proxycool is not enabled for this crawl")
    return middleware


def endpoint_status(crawler: Crawler) -> dict[str, EndpointStatus]:
    """A snapshot of every endpoint, by label."""
    dispatcher = middleware_of(crawler).runtime.dispatcher
    now = dispatcher.clock.seconds()
    return {
        label: EndpointStatus(
            label=label,
            state=member.state,
            tags=member.endpoint.tags,
            proven=member.proven,
            in_flight=member.in_flight,
            seconds_left=max(0.0, (member.deadline or 0) - now) * (member.state is State.COOLING),
            history=member.history,
        )
        for label, member in dispatcher.pool.ledger.members.items()
    }


def disable(crawler: Crawler, label: str, *, reason: str = "disabled by an operator") -> None:
    """Take an endpoint out of service. Raises KeyError for an unknown label."""
    dispatcher = middleware_of(crawler).runtime.dispatcher
    dispatcher.pool.disable(label, printable(reason))
    dispatcher.settle()


def enable(crawler: Crawler, label: str) -> None:
    """Let a disabled endpoint come back through a probe. Raises KeyError for an unknown label."""
    dispatcher = middleware_of(crawler).runtime.dispatcher
    dispatcher.pool.enable(label)
    dispatcher.settle()


def report_block(
    response: Response, *, spider: Spider, reason: str = "reported by the spider"
) -> Request:
    """Report a block page that a callback found, and get the retry to yield.

    Once the page's attempts are spent, that request goes to its errback instead of the site.
    """
    outcome = site_said(Sign.REFUSED, printable(reason), phase=Phase.BODY)
    return middleware_of(spider.crawler).report_block(response, outcome)


def provenance(response: Response) -> Provenance | None:
    """How the page was got, or None if not through the pool (from the cache, say)."""
    return provenance_of(response.request) if response.request else None
