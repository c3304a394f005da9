"""scrapy-impersonate, which downloads with libcurl and never reuses a connection."""

from __future__ import annotations

from typing import Any

from scrapy.http import Response
from scrapy.responsetypes import responsetypes

from ..compat.departure import Fetch
from .base import Handler
from .transfer import Transfer


class ImpersonateHandler(Handler):
    name = "scrapy-impersonate"
    login_in_url = True

    async def fetch(self, transfer: Transfer, fetch: Fetch) -> Response:
        """The handler ignores DOWNLOAD_TIMEOUT and sends no signals, so curl is asked."""
        request, chunks = transfer.request, list[bytes]()

        def received(data: bytes) -> int:
            transfer.first_byte = transfer.first_byte or transfer.now()
            transfer.body_bytes += len(data)
            chunks.append(data)
            return len(data)

        theirs: dict[str, Any] = request.meta.get("impersonate_args", {})
        ours = {"timeout": transfer.timeout, "content_callback": received}
        request.meta["impersonate_args"] = {**ours, **theirs}
        try:
            response = await fetch(request)
        finally:
            request.meta["impersonate_args"] = theirs
        if not chunks:
            return response
        body = b"".join(chunks)
        cls = responsetypes.from_args(headers=response.headers, url=response.url, body=body)
        return cls(response.url, response.status, response.headers, body, response.flags, request)
