"""The start of a body, unpacked at a cost that the sender cannot raise."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from io import BytesIO
from typing import Any

from scrapy.http import Response

from .fields import has, members

LIMIT = 512 * 1024  # some real pages have 300 kB of styles and scripts before their first word
_MAX_LAYERS = 3


class CorruptBody(Exception):
    """The body is not what its Content-Encoding says."""


def unpacked(response: Response) -> bytes | None:
    """Up to LIMIT bytes, or None for an encoding that cannot be read within that bound."""
    body = response.body[:LIMIT]
    if not body or not has(response.headers, b"Content-Encoding"):
        return body
    layers = members(response.headers, b"Content-Encoding")
    return _unpacked(body, tuple(each.value.lower() for each in layers))


@lru_cache(maxsize=1)  # a response is checked for damage, and then read
def _unpacked(body: bytes, layers: tuple[str, ...]) -> bytes | None:
    if len(layers) > _MAX_LAYERS:
        return None
    # Scrapy leaves a body as it is under names such as "identity" or "UTF-8".
    for unpack in filter(None, map(_UNPACKERS.get, reversed(layers))):
        try:
            body = unpack(body)[:LIMIT]
        except (AttributeError, TypeError):  # no library, or a brotli that takes no limit
            return None
        except Exception as error:  # each library has its own
            raise CorruptBody from error
    return body


def _gunzip(body: bytes) -> bytes:
    # Without the trailer, since Scrapy forgives a wrong checksum.
    return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body[:-8], LIMIT)


def _inflate(body: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(body, LIMIT)
    except zlib.error:  # some servers send it without its header
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(body, LIMIT)


def _unbrotli(body: bytes) -> bytes:
    brotli = _library("brotli", "brotlicffi")
    return bytes(brotli.Decompressor().process(body, output_buffer_limit=LIMIT))


def _unzstd(body: bytes) -> bytes:
    with _library("compression.zstd", "backports.zstd", "zstandard").open(BytesIO(body)) as file:
        return bytes(file.read(LIMIT))


@cache
def _library(*names: str) -> Any:
    """Which of them is installed depends on the versions of Scrapy and Python."""
    for name in names:
        with suppress(ImportError):
            return import_module(name)
    return None


_UNPACKERS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": _gunzip,
    "x-gzip": _gunzip,
    "deflate": _inflate,
    "br": _unbrotli,
    "zstd": _unzstd,
}
