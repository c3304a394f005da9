"""What each download handler can do, and how it wants to be told about a proxy."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import dataclass

from scrapy import Request
from scrapy.settings import BaseSettings

from ._compat import handler_class
from .core.endpoint import DEFAULT_PORTS, Endpoint


@dataclass(frozen=True, slots=True, eq=False)
class Handler:
    name: str
    schemes: frozenset[str]
    # Twisted needs a header. The others are given a URL, since they mangle a header's "/" or ":".
    login_in_url: bool


# Twisted's could send plain http to an https:// proxy, but cannot tunnel through one.
TWISTED = Handler("Scrapy's default handler", frozenset({"http"}), login_in_url=False)
AIOHTTP = Handler("the aiohttp handler", frozenset({"http", "https"}), login_in_url=True)
HTTPX = Handler("the httpx handler", AIOHTTP.schemes | {"socks5", "socks5h"}, login_in_url=True)
CURL = Handler("scrapy-impersonate", frozenset(DEFAULT_PORTS), login_in_url=True)
UNKNOWN = Handler("a custom handler", frozenset(DEFAULT_PORTS), login_in_url=False)

_BY_CLASS_NAME = {
    "ImpersonateDownloadHandler": CURL,
    "AiohttpDownloadHandler": AIOHTTP,
    "HttpxDownloadHandler": HTTPX,
    "HTTP11DownloadHandler": TWISTED,
}


class Handlers:
    def __init__(self, settings: BaseSettings) -> None:
        self._by_scheme: dict[str, Handler] = {}
        for scheme in ("http", "https"):
            ancestors = getattr(handler_class(settings, scheme), "__mro__", ())
            known = (_BY_CLASS_NAME.get(each.__name__) for each in ancestors)
            self._by_scheme[scheme] = next(filter(None, known), UNKNOWN)

    def __str__(self) -> str:
        return " and ".join(dict.fromkeys(handler.name for handler in self._by_scheme.values()))

    def for_request(self, request: Request, scheme: str) -> Handler | None:
        handler = self._by_scheme.get(scheme)
        return TWISTED if handler is CURL and not request.meta.get("impersonate") else handler

    def usable(self, endpoints: list[Endpoint]) -> tuple[list[Endpoint], str | None]:
        """The endpoints that some handler can use, and a note on any others."""
        schemes = self._by_scheme["http"].schemes | self._by_scheme["https"].schemes
        others = Counter(each.scheme for each in endpoints if each.scheme not in schemes)
        if not others:
            return endpoints, None
        fix = (
            "httpx or scrapy-impersonate" if set(others) <= HTTPX.schemes else "scrapy-impersonate"
        )
        counts = ", ".join(f"{count} {scheme}://" for scheme, count in others.items())
        note = f"{self} cannot use {counts} proxies; for those, choose {fix} in DOWNLOAD_HANDLERS"
        if "https" in others:
            note += " (or write http:// if the proxy itself does not speak TLS)"
        return [each for each in endpoints if each.scheme in schemes], note


def _omits_login(record: logging.LogRecord) -> bool:
    return "auth=" not in record.getMessage()


def silence_socks_logins() -> None:
    """httpcore logs each SOCKS login at DEBUG, which is Scrapy's default level."""
    for name in ("httpcore.socks", "httpcore2.socks"):
        logging.getLogger(name).addFilter(_omits_login)
