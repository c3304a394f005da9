"""Handlers that are known not to use a proxy. They can carry only `direct://`."""

from __future__ import annotations

from .base import Handler


class ProxylessHandler(Handler):
    schemes = frozenset({"direct"})


class Http2Handler(ProxylessHandler):
    name = "Scrapy's HTTP/2 handler"
    refusal = f"{name} cannot tunnel through a proxy; remove it from DOWNLOAD_HANDLERS"


class EarlyHttpxHandler(ProxylessHandler):
    name = "the httpx handler of Scrapy 2.15"
    refusal = (
        f'{name}, which is also its default without a reactor, ignores meta["proxy"]; '
        "upgrade Scrapy, or use a reactor and the default handler"
    )
