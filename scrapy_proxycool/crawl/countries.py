"""A request's country: who inherits it, and the cookies that go with it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.utils.httpobj import urlparse_cached

from ..compat.engine import engine_of
from ..core import values
from ..core.values import ConfigError
from ..doors.settings import component_classes
from .life import is_lent, is_set_up
from .record import KEY, options_to_extend
from .robots import robots_netloc

_JAR = "proxycool-country-"  # text, which any scheduler can store


def country_of(request: Request) -> str:
    """Empty also for a mistake, which is reported when the request reaches the pool."""
    if isinstance(options := request.meta.get("proxycool"), Mapping) and "country" in options:
        with suppress(ConfigError):
            return values.country(options["country"])
    return ""


def own_jar(request: Request) -> Hashable | None:
    """The request's `cookiejar`, unless that is only a country's or a session's."""
    jar: Hashable | None = request.meta.get("cookiejar")
    return None if is_countrys_jar(jar) or is_lent(jar) else jar


def is_countrys_jar(jar: object) -> bool:
    return isinstance(jar, str) and jar.startswith(_JAR)


class CountryInheritance(BaseSpiderMiddleware):
    """Gives a page's country to the requests that its callback makes, unless they say otherwise."""

    def get_processed_request(self, request: Request, response: Response | None) -> Request:
        if response is None or not (response.request and (country := country_of(response.request))):
            return request
        meta, options = request.meta, options_to_extend(request)
        has_own_proxy = "proxy" in meta and KEY not in meta
        if options is not None and not has_own_proxy:
            meta["proxycool"] = {"country": country, **options}  # a new dict: it may be shared
        return request


class CountryJars:
    """Lends a request its country's cookie jar, if it has no other, while Scrapy's cookies work."""

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        take_back_jar(request)  # a retry has it still
        if "cookiejar" not in request.meta and (country := country_of(request)):
            request.meta["cookiejar"] = _JAR + country

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Response:
        take_back_jar(request)
        return response

    def process_exception(
        self, request: Request, exception: Exception, spider: Spider | None = None
    ) -> None:
        take_back_jar(request)


def take_back_jar(request: Request) -> None:
    if is_countrys_jar(request.meta.get("cookiejar")):
        del request.meta["cookiejar"]


class Countries:
    """Says where each request that reaches the pool is to leave from."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._has_jars = CountryJars in component_classes(
            crawler.settings, "DOWNLOADER_MIDDLEWARES"
        )
        self._latest = ""

    def of(self, request: Request) -> tuple[str, str]:
        """The country that it must have, or else one that will do for a gateway that needs one."""
        if not (country := country_of(request)):
            return "", self._spare(request)
        if not self._has_jars:  # so the prices would be wrong, with nothing to show it
            raise ConfigError('a country needs ADDONS = {"scrapy_proxycool.Addon": 500}')
        self._latest = country
        return country, ""

    def _spare(self, request: Request) -> str:
        """Scrapy's own requests, for robots.txt and media files, have none of their page's meta."""
        if request.callback is not NO_CALLBACK or is_set_up(request):
            return ""
        if netloc := robots_netloc(request):  # its pages are waiting, and have yet to come here
            for page in engine_of(self._crawler).downloader.active:
                if (country := country_of(page)) and urlparse_cached(page).netloc == netloc:
                    return country
        return self._latest
