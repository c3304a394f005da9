"""What spiders and extensions call in a running crawl."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response

from .classify.responses import site_said
from .core.events import EndpointStatus, SiteStatus
from .core.outcome import Sign, printable
from .core.states import Phase
from .crawl.record import Provenance, provenance_of
from .middleware import ProxyCoolMiddleware


def middleware_of(crawler: Crawler) -> ProxyCoolMiddleware:
    middleware = crawler.get_downloader_middleware(ProxyCoolMiddleware)
    if middleware is None:
        raise RuntimeError("scrapy_proxycool is not enabled for this crawl")
    return middleware


def endpoint_status(crawler: Crawler) -> dict[str, EndpointStatus]:
    """A snapshot of every endpoint, by label."""
    driver = middleware_of(crawler).runtime.driver
    return driver.pool.endpoint_status(driver.now())


def site_status(crawler: Crawler) -> dict[str, SiteStatus]:
    """A snapshot of every site, by host."""
    driver = middleware_of(crawler).runtime.driver
    return driver.pool.site_status(driver.now())


def disable(crawler: Crawler, label: str, *, reason: str = "disabled by an operator") -> None:
    """Take an endpoint out of service. Raises KeyError for an unknown label."""
    driver = middleware_of(crawler).runtime.driver
    driver.pool.disable(label, printable(reason))
    driver.settle()


def enable(crawler: Crawler, label: str) -> None:
    """Let a disabled endpoint come back through a probe. Raises KeyError for an unknown label."""
    driver = middleware_of(crawler).runtime.driver
    driver.pool.enable(label)
    driver.settle()


def release_session(crawler: Crawler, key: Hashable) -> None:
    """End a session. Its endpoint is free, its cookies are gone and its key starts afresh."""
    middleware_of(crawler).runtime.lives.release(key)


def report_block(
    response: Response, *, spider: Spider, reason: str = "reported by the spider"
) -> Request:
    """Report a block page that a callback found, and get the retry to yield.

    Once the page's attempts are spent, that request goes to its errback instead of the site.
    """
    outcome = site_said(Sign.REFUSED, printable(reason), phase=Phase.BODY)
    return middleware_of(spider.crawler).report_block(response, replace(outcome, is_reported=True))


def provenance(response: Response) -> Provenance | None:
    """How the page was got, or None if not through the pool (from the cache, say)."""
    return provenance_of(response.request) if response.request else None
