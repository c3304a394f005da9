"""From a request to its page: whether it belongs to the pool, and what it needs from it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import SplitResult

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.httpobj import urlparse_cached

from ..compat.environment import take_environment_proxy
from ..config import Config
from ..core import values
from ..core.endpoint import place_of
from ..core.policy import Policy, narrowed, read_fields
from ..core.pool import Kind
from ..core.values import ConfigError, check_names, located
from ..errors import CannotCarry
from ..handlers.base import OPT_OUT, SAFE_METHODS, Handler
from .countries import Countries, country_of, own_jar
from .life import MARK
from .record import KEY, CrawlPage, Records, is_for_the_pool, take_record
from .replicas import Replicas
from .robots import robots_netloc

REQUEST_FIELDS = frozenset(
    {"tags", "max_wait", "max_attempts", "retry_unsafe", "session_failover", "control_requests"}
)
PLACE_FIELDS = frozenset({"session", "country"})  # which no policy has
_LOCAL_SCHEMES = ("data", "file")


def site_of(request: Request) -> str:
    return _site_at(urlparse_cached(request).netloc)


@lru_cache(maxsize=1024)  # each request is asked several times
def _site_at(netloc: str) -> str:
    return (SplitResult("", netloc, "", "", "").hostname or "").rstrip(".")


_shared_kind = lru_cache(maxsize=64)(Kind)  # or each site would keep copies of its own


class Claim(NamedTuple):
    """What a request asks of sessions."""

    site: str
    policy: Policy
    session: Hashable | None  # None: one of its site's pool, if there is one
    country: str

    @property
    def place(self) -> frozenset[str]:
        return place_of(self.policy.tags, self.country)

    @property
    def needs_session(self) -> bool:
        return self.session is not None or self.policy.session_pool > 0


class PageReader:
    def __init__(self, crawler: Crawler, config: Config, records: Records) -> None:
        settings = crawler.settings
        self._replicas = Replicas(crawler)
        self._countries = Countries(crawler)
        self._config, self._records = config, records
        self._retry_times = settings.getint("RETRY_TIMES") * settings.getbool("RETRY_ENABLED")

    def read(self, request: Request) -> CrawlPage | None:
        """The request's page, new or resumed, or None if it goes without the pool."""
        record, meta = take_record(request), request.meta
        self._replicas.note(request)
        if (handler := self._handler(request)) is None:
            return None
        site = site_of(request)
        policy, session = self._terms(request, site, handler)
        kind = _shared_kind(policy.tags, handler.carries, *self._countries.of(request))
        if record and (page := self._records.recall(record)):
            page.site, page.url, page.policy, page.kind = site, request.url, policy, kind
            page.handler, page.lease, page.reading = handler, None, None
        else:
            page = CrawlPage(site, request.url, policy, kind, handler=handler)
            page.is_plain = self._replicas.is_plain(request)
            if record:
                self._records.restore(page, record)
        page.is_duplicate = bool(record and record.get("duplicate"))
        page.session, page.renders = session, handler.renders
        page.safe, page.may_retry = request.method in SAFE_METHODS, not meta.get("dont_retry")
        page.error_attempts = self._retry_limit(request) + 1
        page.is_robots = request.callback is NO_CALLBACK and robots_netloc(request) is not None
        # A browser's page methods may do anything.
        is_harmless = page.is_plain and page.may_retry and session is None and not handler.renders
        may_copy = is_harmless and policy.control_requests
        page.replica = self._replicas.of(request) if may_copy else None
        page.has_cookies = b"Cookie" in dict.keys(request.headers)
        return page

    def _terms(
        self, request: Request, site: str, handler: Handler
    ) -> tuple[Policy, Hashable | None]:
        """The request's policy, and the session that it names."""
        meta, policy = request.meta, self._config.policies.for_site(site)
        if meta.get("max_retry_times") is not None:
            policy = narrowed(policy, {"max_attempts": int(meta["max_retry_times"]) + 1})
        session = None
        if (options := meta.get("proxycool")) is not None and options is not True:
            policy, session = _with_options(policy, options)
        if session is None:
            session = handler.session_of(request)
        if session is None and policy.session_cookiejar:
            session = own_jar(request)
        return policy, session

    def claim(self, request: Request) -> Claim | None:
        """None if it can have no session. Unlike `read`, this leaves the request as it is."""
        meta, site = request.meta, site_of(request)
        policy = self._config.policies.for_site(site)
        may_name_one = "proxycool" in meta or "playwright" in meta or MARK in meta
        if not (may_name_one or policy.session_pool or policy.session_cookiejar):
            return None
        if not is_for_the_pool(request) or robots_netloc(request):  # a set-up waits for robots.txt
            return None
        handler = self._config.handlers.for_request(request, urlparse_cached(request).scheme)
        if handler is None or handler.opts_out(request):
            return None
        return Claim(site, *self._terms(request, site, handler), country_of(request))

    def _retry_limit(self, request: Request) -> int:
        limit = request.meta.get("max_retry_times")
        return self._retry_times if limit is None else int(limit)

    def lane_of(self, request: Request) -> tuple[str, str] | None:
        """A quick stand-in for a page's lane: its site, and whatever else narrows its choice."""
        meta, site = request.meta, site_of(request)
        options = meta.get("proxycool")
        if options is False or ("proxy" in meta and KEY not in meta):
            return None
        narrowing = [meta.get("playwright_context")]
        if isinstance(options, Mapping):
            narrowing += [options.get("session"), options.get("tags"), options.get("country")]
        if self._config.policies.for_site(site).session_cookiejar:
            narrowing.append(own_jar(request))
        return site, "".join(repr(each) for each in narrowing if each is not None)

    def _handler(self, request: Request) -> Handler | None:
        meta, scheme = request.meta, urlparse_cached(request).scheme
        if meta.get("proxycool") is False or scheme in _LOCAL_SCHEMES:
            return None
        take_environment_proxy(request)
        if "proxy" in meta and not meta.get("playwright"):
            return None
        handler = self._config.handlers.for_request(request, scheme)
        if handler is None:
            raise CannotCarry(
                f"scrapy-playwright is not in DOWNLOAD_HANDLERS for {scheme}; {OPT_OUT}"
                if meta.get("playwright")
                else f"proxies carry http and https, not {scheme}; {OPT_OUT}"
            )
        if handler.opts_out(request):
            return None
        if "proxy" in meta:
            raise CannotCarry(
                'a browser ignores meta["proxy"]; put it in meta["playwright_context_kwargs"]'
            )
        return handler


def _with_options(policy: Policy, options: Any) -> tuple[Policy, Hashable | None]:
    where = 'meta["proxycool"]'
    with located(where):
        if not isinstance(options, Mapping):
            raise ConfigError(f"expected False or a dict, got {type(options).__name__}")
        check_names(options, REQUEST_FIELDS | PLACE_FIELDS, "field")
        session = options.get("session")
        if not isinstance(session, Hashable):
            raise ConfigError(
                f"session: expected a string or a number, got {type(session).__name__}"
            )
        if options.get("country") is not None:
            with located("country"):
                values.country(options["country"])
    if fields := {name: value for name, value in options.items() if name not in PLACE_FIELDS}:
        policy = narrowed(policy, read_fields(fields, REQUEST_FIELDS, where))
    return policy, session
