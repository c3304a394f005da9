"""An estimate of the bytes that one attempt moved, in both directions."""

from __future__ import annotations

from scrapy.http import Headers, Response

from .transfer import Transfer

# A typical TLS handshake, most of which is the site's chain of certificates.
TLS_HANDSHAKE = 5000
# CONNECT with a login, and its answer.
CONNECT = 200
_TLS_RECORD, _TLS_RECORD_OVERHEAD = 16384, 22
_REQUEST_FRAME = len("  HTTP/1.1\r\n\r\n")
_RESPONSE_FRAME = len("HTTP/1.1 200 OK\r\n\r\n")
_HEADER_FRAME = len(": \r\n")
_LOGIN_FRAME = len("Proxy-Authorization: Basic \r\n")
# Stands for the head of a response that was lost with its failed download.
_TYPICAL_HEAD = 300


def travelled(transfer: Transfer, response: Response | None) -> int:
    """`response` is as the handler returned it, or None if the download failed or was cut."""
    counted = transfer.counted_bytes
    size = _sent(transfer) + _received(transfer, response) if counted is None else counted
    if transfer.request.url.startswith("https"):
        if response is not None or transfer.headers_at is not None:
            size += _TLS_RECORD_OVERHEAD * (2 + size // _TLS_RECORD)
        if transfer.connected:
            size += TLS_HANDSHAKE
            if counted is None and not transfer.endpoint.is_direct:
                size += CONNECT
    return size + transfer.extra_bytes


def _sent(transfer: Transfer) -> int:
    request, endpoint = transfer.request, transfer.endpoint
    # The URL is about as long as the path and the Host header together.
    size = _REQUEST_FRAME + len(request.method) + len(request.url) + _size(request.headers)
    if not transfer.tunnelled:
        size += len("Host: \r\n") + len(request.url.split("/", 3)[2])
        if login := len(endpoint.user) + len(endpoint.password):
            size += _LOGIN_FRAME + (login + 3) // 3 * 4
    return size + len(request.body)


def _received(transfer: Transfer, response: Response | None) -> int:
    if response is not None:
        return _RESPONSE_FRAME + _size(response.headers) + len(response.body)
    return transfer.body_bytes + (0 if transfer.headers_at is None else _TYPICAL_HEAD)


def _size(headers: Headers) -> int:
    size = 0
    for name, values in dict.items(headers):  # Headers.items would copy each list
        for value in values:
            size += len(name) + len(value) + _HEADER_FRAME
    return size
