"""The parsers that RobotsTxtMiddleware keeps."""

from __future__ import annotations

import inspect
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet.defer import Deferred


def forget_failed_robots(crawler: Crawler, netloc: str) -> None:
    """Make Scrapy fetch a robots.txt again, instead of allowing everything for good."""
    middleware = crawler.get_downloader_middleware(RobotsTxtMiddleware)
    if middleware and middleware._parsers.get(netloc, ...) is None:
        del middleware._parsers[netloc]


def share_robots_parser(crawler: Crawler) -> None:
    """Of the requests that wait for a robots.txt, Scrapy 2.19 gives the rules only to the first.

    The rest get None and go unchecked, and after an outage there are many.
    """
    middleware: Any = crawler.get_downloader_middleware(RobotsTxtMiddleware)
    if middleware is None or not inspect.iscoroutinefunction(fetch := middleware.robot_parser):
        return

    async def robot_parser(request: Request, *args: Any) -> Any:
        if (parser := await fetch(request, *args)) is None:
            parser = middleware._parsers.get(urlparse_cached(request).netloc)
        return None if isinstance(parser, Deferred) else parser

    middleware.robot_parser = robot_parser
