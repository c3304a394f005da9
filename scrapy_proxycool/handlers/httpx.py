"""Scrapy's httpx handler."""

from __future__ import annotations

import logging

from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from ..compat.clients import Clients, httpx_speaks_socks
from ..compat.selfcheck import SelfCheck
from ..compat.tls import check_ssl_objects
from ..doors.handler import Fetch
from .base import Handler
from .transfer import Transfer


def _omits_login(record: logging.LogRecord) -> bool:
    return "auth=" not in record.getMessage()


def hide_socks_logins() -> None:
    """httpcore logs each SOCKS login at DEBUG, which is Scrapy's default level."""
    for name in ("httpcore.socks", "httpcore2.socks"):
        logging.getLogger(name).addFilter(_omits_login)


class HttpxHandler(Handler):
    name = "the httpx handler"
    schemes = frozenset({"direct", "http", "https", "socks5", "socks5h"})
    login_in_url = True

    def __init__(self, settings: BaseSettings) -> None:
        super().__init__(settings)
        self._encoding = "utf-8"  # httpx knows no other
        self._clients = Clients()
        if not httpx_speaks_socks():
            self.schemes = frozenset({"direct", "http", "https"})

    def add_hooks(self, selfcheck: SelfCheck, scheme: str) -> None:
        selfcheck.add("limit the number of httpx clients", self._clients.adopt, scheme)
        selfcheck.add("check certificates", check_ssl_objects, scheme)

    async def fetch(self, transfer: Transfer, fetch: Fetch) -> Response:
        scheme, url = urlparse_cached(transfer.request).scheme, transfer.request.meta["proxy"]
        if url is None:
            return await super().fetch(transfer, fetch)
        is_new = self._clients.acquire(scheme, url)
        try:
            return await super().fetch(transfer, fetch)
        finally:
            self._clients.release(scheme, url)
            transfer.connected |= is_new and transfer.headers_at is not None
