"""Scrapy allows everything on a site whose robots.txt failed to download. This closes that gap."""

from __future__ import annotations

from collections import OrderedDict
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.httpobj import urlparse_cached

from ..compat.robots import forget_failed_robots
from ..errors import ProxyCoolError

MAX_UNREAD = 10_000


def robots_netloc(request: Request) -> str | None:
    """The site that this request fetches robots.txt for, if that is what it does."""
    if request.callback is not NO_CALLBACK or not request.meta.get("dont_obey_robotstxt"):
        return None
    url = urlsplit(request.meta.get("redirect_urls", [request.url])[0])
    return url.netloc if url.path == "/robots.txt" else None


class RobotsGuard:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._unread: OrderedDict[str, ProxyCoolError | None] = OrderedDict()

    def failed(self, request: Request, error: ProxyCoolError | None) -> None:
        """Without an error, the download was only put off, and the pages do the waiting."""
        if netloc := robots_netloc(request):
            self._unread[netloc] = error
            if len(self._unread) > MAX_UNREAD:
                forget_failed_robots(self._crawler, self._unread.popitem(last=False)[0])

    def ended(self, request: Request) -> None:
        if self._unread and (netloc := robots_netloc(request)):
            self._unread.pop(netloc, None)

    def is_unvetted(self, request: Request) -> bool:
        """Whether robots.txt let the request by unread. Raises if it could not be read at all."""
        if not self._unread or request.meta.get("dont_obey_robotstxt"):
            return False
        netloc = urlparse_cached(request).netloc
        if netloc not in self._unread:
            return False
        forget_failed_robots(self._crawler, netloc)
        if error := self._unread[netloc]:
            raise type(error)(f"robots.txt could not be read: {error}", error.attempts)
        return True
