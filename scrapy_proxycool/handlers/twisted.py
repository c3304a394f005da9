"""Scrapy's default handler."""

from __future__ import annotations

from scrapy.http import Response

from ..compat.connections import on_new_connection
from ..compat.departure import Fetch
from .base import Handler
from .transfer import Transfer


class TwistedHandler(Handler):
    name = "Scrapy's default handler"
    # It could send plain http to an https:// proxy, but cannot tunnel through one.
    schemes = frozenset({"http"})

    async def fetch(self, transfer: Transfer, fetch: Fetch) -> Response:
        if transfer.new_connection:
            return await on_new_connection(fetch, transfer.request)
        return await fetch(transfer.request)
