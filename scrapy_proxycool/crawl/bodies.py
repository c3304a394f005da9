"""What a waiting page keeps of its last answer, which none of Scrapy's size limits covers."""

from __future__ import annotations

from contextlib import suppress

from scrapy import Request
from scrapy.http import Response
from scrapy.responsetypes import responsetypes

from ..classify.unpack import CorruptBody, unpacked
from ..compat.commands import is_for_display

KEPT_BYTES = 32 * 1024
FLAG = "truncated"


def shortened(response: Response, request: Request) -> Response:
    """With the start of a large body, unpacked, since a part of a packed one may be unreadable."""
    if len(response.body) <= KEPT_BYTES or is_for_display(request):
        return response
    body, headers = b"", response.headers.copy()
    with suppress(CorruptBody):
        body = (unpacked(response) or b"")[:KEPT_BYTES]
    for name in (b"Content-Encoding", b"Content-Length"):
        headers.pop(name, None)
    kind = responsetypes.from_args(headers=headers, url=response.url, body=body)
    fields = {name: getattr(response, name) for name in Response.attributes}
    return kind(**{**fields, "body": body, "headers": headers, "flags": [*response.flags, FLAG]})
