"""The parsers that RobotsTxtMiddleware keeps."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet.defer import Deferred

from .selfcheck import override


def forget_failed_robots(crawler: Crawler, netloc: str) -> None:
    """Make Scrapy fetch a robots.txt again, instead of allowing everything for good."""
    middleware = crawler.get_downloader_middleware(RobotsTxtMiddleware)
    if middleware and middleware._parsers.get(netloc, ...) is None:
        del middleware._parsers[netloc]


def watch_robots_waits(crawler: Crawler, park: Callable[[Request], Callable[[], None]]) -> None:
    """Park each request while it waits for a robots.txt, and see that it then gets the rules.

    Scrapy 2.19 gives them only to the first that waited. The rest get None and go unchecked.
    """
    middleware: Any = crawler.get_downloader_middleware(RobotsTxtMiddleware)
    if middleware is None:
        return
    parsers, fetch = middleware._parsers, middleware.robot_parser

    async def awaiting(request: Request, *args: Any) -> Any:
        netloc = urlparse_cached(request).netloc
        if netloc in parsers and not isinstance(parsers[netloc], Deferred):
            return await fetch(request, *args)
        unpark = park(request)
        try:
            parser = await fetch(request, *args) or parsers.get(netloc)
        except KeyError:
            # Without asyncio the others that waited go first, and may have had a failure forgotten.
            if netloc in parsers:
                raise
            parser = None
        finally:
            unpark()
        return None if isinstance(parser, Deferred) else parser

    def deferring(request: Request, *args: Any) -> Any:
        if isinstance(result := fetch(request, *args), Deferred):
            unpark = park(request)
            result.addBoth(lambda parser: unpark() or parser)
        return result

    is_coroutine = inspect.iscoroutinefunction(fetch)
    override(middleware, "robot_parser", lambda _: awaiting if is_coroutine else deferring)
