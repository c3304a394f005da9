"""One adapter for each download handler: what it can do, and how it is told about a proxy."""

from __future__ import annotations

import logging
from collections import Counter

from scrapy import Request
from scrapy.settings import BaseSettings

from ..compat.canary import check_reads_proxy
from ..compat.connections import tidy_connections
from ..compat.selfcheck import SelfCheck
from ..core.endpoint import DIRECT, Endpoint
from ..doors.settings import handler_class
from ..errors import CannotCarry
from .aiohttp import AiohttpHandler
from .base import Handler
from .httpx import HttpxHandler, hide_socks_logins
from .impersonate import ImpersonateHandler
from .playwright import PlaywrightHandler, browser_schemes
from .proxyless import EarlyHttpxHandler, Http2Handler
from .twisted import TwistedHandler

logger = logging.getLogger(__name__)

_KNOWN_PACKAGES = ("scrapy", "scrapy_impersonate", "scrapy_playwright")
_BY_CLASS_NAME: dict[str, type[Handler]] = {
    "ImpersonateDownloadHandler": ImpersonateHandler,
    "AiohttpDownloadHandler": AiohttpHandler,
    "HttpxDownloadHandler": HttpxHandler,
    "H2DownloadHandler": Http2Handler,
    "HTTP11DownloadHandler": TwistedHandler,
}


def _is_known(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _KNOWN_PACKAGES


def _adapter_for(cls: type | None) -> type[Handler]:
    ancestors = filter(_is_known, getattr(cls, "__mro__", ()))
    known = (_BY_CLASS_NAME.get(each.__name__) for each in ancestors)
    kind = next(filter(None, known), Handler)
    if kind is HttpxHandler and not hasattr(cls, "supports_proxies"):
        return EarlyHttpxHandler
    return kind


class Handlers:
    def __init__(self, settings: BaseSettings) -> None:
        self._by_scheme: dict[str, Handler] = {}
        self._custom: list[str] = []  # the schemes whose handler has code that we do not know
        self._has_direct = False
        hide_socks_logins()  # a custom handler may use httpx too
        adapters: dict[type[Handler], Handler] = {}
        for scheme in ("http", "https"):
            kind = _adapter_for(cls := handler_class(settings, scheme))
            if cls and not kind.refusal and not _is_known(cls):
                self._custom.append(scheme)
            self._by_scheme[scheme] = adapters[kind] = adapters.get(kind) or kind(settings)
        self._browser = PlaywrightHandler(settings)
        self._browsers = dict.fromkeys(browser_schemes(settings), self._browser)

    def __str__(self) -> str:
        return " and ".join(dict.fromkeys(handler.name for handler in self._by_scheme.values()))

    def add_hooks(self, selfcheck: SelfCheck) -> None:
        selfcheck.add("manage the default handler's connections", tidy_connections)
        for scheme, handler in (*self._by_scheme.items(), *self._browsers.items()):
            handler.add_hooks(selfcheck, scheme)
        for scheme in self._custom:
            selfcheck.add(f"send {scheme} requests through a proxy", check_reads_proxy, scheme)

    def announce(self) -> None:
        """Warn, at start-up, of whatever will not go through a proxy."""
        if self._has_direct:
            logger.warning(
                "%s is in the pool, so sites may see this machine's own address", DIRECT.label
            )
        for scheme, handler in self._by_scheme.items():
            if handler.refusal:
                fate = f"can use only {DIRECT.label}" if self._has_direct else "will fail"
                logger.warning("The pool's %s requests %s: %s", scheme, fate, handler.refusal)

    def for_request(self, request: Request, scheme: str) -> Handler | None:
        if request.meta.get("playwright"):
            return self._browsers.get(scheme)
        handler = self._by_scheme.get(scheme)
        if handler and handler.refusal and not self._has_direct:
            raise CannotCarry(handler.refusal)
        return handler

    def retire(self, label: str) -> None:
        for handler in (*self._by_scheme.values(), self._browser):
            handler.retire(label)

    def usable(self, endpoints: list[Endpoint]) -> tuple[list[Endpoint], str | None]:
        """The endpoints that some handler can use, and a note on any others."""
        schemes = self._by_scheme["http"].schemes | self._by_scheme["https"].schemes
        listed = {each.scheme for each in endpoints}
        self._has_direct = DIRECT.scheme in listed
        if listed <= schemes:
            return endpoints, None

        def is_usable(endpoint: Endpoint) -> bool:
            in_browser = bool(self._browsers) and self._browser.carries(endpoint)
            return in_browser or endpoint.scheme in schemes

        others = Counter(each.scheme for each in endpoints if not is_usable(each))
        if not others:
            return endpoints, None
        usable = list(filter(is_usable, endpoints))
        if schemes == {DIRECT.scheme}:
            return usable, self._by_scheme["https"].refusal
        on_httpx = isinstance(self._by_scheme["https"], HttpxHandler)
        either = set(others) <= HttpxHandler.schemes and not on_httpx
        fix = "httpx or scrapy-impersonate" if either else "scrapy-impersonate"
        counts = ", ".join(f"{count} {scheme}://" for scheme, count in others.items())
        note = f"{self} cannot use {counts} proxies; for those, choose {fix} in DOWNLOAD_HANDLERS"
        if "https" in others:
            note += " (or write http:// if the proxy itself does not speak TLS)"
        if self._browsers and any(scheme.startswith("socks") for scheme in others):
            note += "; a browser cannot log in to a SOCKS proxy, or use socks4a"
        return usable, note
