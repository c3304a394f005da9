"""One adapter for each download handler: what it can do, and how it is told about a proxy."""

from __future__ import annotations

from collections import Counter

from scrapy import Request
from scrapy.settings import BaseSettings

from ..compat.components import handler_class
from ..core.endpoint import Endpoint
from .aiohttp import AiohttpHandler
from .base import Handler
from .httpx import HttpxHandler
from .impersonate import ImpersonateHandler
from .twisted import TwistedHandler

_BY_CLASS_NAME: dict[str, type[Handler]] = {
    "ImpersonateDownloadHandler": ImpersonateHandler,
    "AiohttpDownloadHandler": AiohttpHandler,
    "HttpxDownloadHandler": HttpxHandler,
    "HTTP11DownloadHandler": TwistedHandler,
}


class Handlers:
    def __init__(self, settings: BaseSettings) -> None:
        self._default = TwistedHandler(settings)
        self._by_scheme: dict[str, Handler] = {}
        adapters: dict[type[Handler], Handler] = {TwistedHandler: self._default}
        for scheme in ("http", "https"):
            ancestors = getattr(handler_class(settings, scheme), "__mro__", ())
            known = (_BY_CLASS_NAME.get(each.__name__) for each in ancestors)
            kind = next(filter(None, known), Handler)
            self._by_scheme[scheme] = adapters[kind] = adapters.get(kind) or kind(settings)

    def __str__(self) -> str:
        return " and ".join(dict.fromkeys(handler.name for handler in self._by_scheme.values()))

    def for_request(self, request: Request, scheme: str) -> Handler | None:
        handler = self._by_scheme.get(scheme)
        if isinstance(handler, ImpersonateHandler) and not request.meta.get("impersonate"):
            return self._default
        return handler

    def retire(self, label: str) -> None:
        for handler in self._by_scheme.values():
            handler.retire(label)

    def usable(self, endpoints: list[Endpoint]) -> tuple[list[Endpoint], str | None]:
        """The endpoints that some handler can use, and a note on any others."""
        schemes = self._by_scheme["http"].schemes | self._by_scheme["https"].schemes
        others = Counter(each.scheme for each in endpoints if each.scheme not in schemes)
        if not others:
            return endpoints, None
        either = set(others) <= HttpxHandler.schemes
        fix = "httpx or scrapy-impersonate" if either else "scrapy-impersonate"
        counts = ", ".join(f"{count} {scheme}://" for scheme, count in others.items())
        note = f"{self} cannot use {counts} proxies; for those, choose {fix} in DOWNLOAD_HANDLERS"
        if "https" in others:
            note += " (or write http:// if the proxy itself does not speak TLS)"
        return [each for each in endpoints if each.scheme in schemes], note
