"""Which requests the pool may copy for its own ends, and the little that a copy keeps of them."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.httpobj import urlparse_cached

from ..handlers.base import SAFE_METHODS

# As Scrapy capitalises them. Any other header may be a login.
_KEPT_HEADERS = frozenset(
    b"""Accept Accept-Charset Accept-Encoding Accept-Language Content-Type Dnt Host Origin Priority
    Referer Sec-Ch-Ua Sec-Ch-Ua-Mobile Sec-Ch-Ua-Platform Sec-Fetch-Dest Sec-Fetch-Mode
    Sec-Fetch-Site Sec-Fetch-User Sec-Gpc Te Upgrade-Insecure-Requests User-Agent
    X-Requested-With""".split()
)
_KNOWN_HEADERS = _KEPT_HEADERS | frozenset(
    b"Cache-Control Connection Cookie If-Modified-Since If-None-Match Pragma".split()
)
_KEPT_META = ("download_maxsize", "download_slot", "download_timeout", "bindaddress", "impersonate")
_PAST_CACHES = {b"Cache-Control": b"no-cache", b"Pragma": b"no-cache"}
MAX_LOGINS = 10_000  # sites, beyond which all cookies are taken for logins


class Replica(NamedTuple):
    headers: dict[bytes, Any]
    meta: dict[str, Any]

    def request(self, url: str) -> Request:
        return Request(url, NO_CALLBACK, headers=self.headers | _PAST_CACHES, meta=self.meta)


class Replicas:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._has_jars = crawler.settings.getbool("COOKIES_ENABLED")
        self._logins: set[str] = set()

    def is_plain(self, request: Request) -> bool:
        """Whether the spider expects the same answer each time. Retries set dont_filter too."""
        is_start_url = not request.meta.get("depth") and request.url in self._start_urls
        return is_start_url or not request.dont_filter

    @cached_property
    def _start_urls(self) -> frozenset[str]:
        urls = getattr(self._crawler.spider, "start_urls", ())
        return frozenset(map(str, urls) if isinstance(urls, list | tuple | set) else ())

    def note(self, request: Request) -> None:
        """Cookies are a login once the crawl has posted to their site, or the spider gave them."""
        is_login = request.method not in SAFE_METHODS or request.cookies
        if is_login and len(self._logins) < MAX_LOGINS:
            self._logins.add(_domain(request))

    def of(self, request: Request) -> Replica | None:
        names = dict.keys(request.headers)  # Headers would normalise each name again
        if request.method != "GET" or request.body or not names <= _KNOWN_HEADERS:
            return None
        if urlparse_cached(request).username or (b"Cookie" in names and self._is_login(request)):
            return None
        # Tuples, which the cycle collector stops walking. Each site keeps two replicas.
        headers = {
            name: tuple(dict.__getitem__(request.headers, name)) for name in names & _KEPT_HEADERS
        }
        meta = {key: request.meta[key] for key in _KEPT_META if key in request.meta}
        return Replica(headers, meta)

    def _is_login(self, request: Request) -> bool:
        is_from_jar = self._has_jars and not request.meta.get("dont_merge_cookies")
        is_known = len(self._logins) >= MAX_LOGINS or _domain(request) in self._logins
        return is_known or not is_from_jar


def _domain(request: Request) -> str:
    """Wide enough for a login on one subdomain and pages on another. Too wide does no harm."""
    return ".".join((urlparse_cached(request).hostname or "").split(".")[-2:])
