"""Scrapy's default handler."""

from __future__ import annotations

from scrapy.http import Response

from ..compat.connections import fetch_pooled
from ..doors.handler import Fetch
from .base import Handler
from .transfer import Transfer


class TwistedHandler(Handler):
    name = "Scrapy's default handler"
    # It could send plain http to an https:// proxy, but cannot tunnel through one.
    schemes = frozenset({"direct", "http"})

    async def fetch(self, transfer: Transfer, fetch: Fetch) -> Response:
        return await fetch_pooled(fetch, transfer.request, transfer)
