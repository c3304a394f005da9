"""Warns of a proxy that may tell sites our own address. We never see the request that it sends."""

from __future__ import annotations

import logging
import re

from scrapy.http import Headers, Response

from ..classify.fields import text
from ..handlers.transfer import Transfer

logger = logging.getLogger(__name__)


class Transparency:
    def __init__(self) -> None:
        self._has_warned = False

    def check(self, transfer: Transfer, response: Response) -> None:
        if self._has_warned or transfer.tunnelled:
            return
        if _is_from_squid(response.headers, transfer.endpoint.port):
            self._has_warned = True
            logger.warning(
                "%s looks like Squid, which by default tells plain http sites this machine's own "
                "address in X-Forwarded-For. To see which proxies do, run "
                "`scrapy proxycool probe --echo` on a URL that echoes its request",
                transfer.endpoint.label,
            )


def _is_from_squid(headers: Headers, port: int) -> bool:
    """Any other Via is no sign, since most CDNs add one. Our proxy's entry comes last."""
    nearest_hop = text(headers, b"Via").rpartition(",")[2]
    lookup = text(headers, b"X-Cache-Lookup")  # which is left where Via is turned off
    is_ours = lookup and re.search(rf" from \S+:{port}$", lookup)
    return "(squid" in nearest_hop.lower() or bool(is_ours)
