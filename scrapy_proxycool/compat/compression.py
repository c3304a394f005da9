"""HttpCompressionMiddleware's decoder."""

from __future__ import annotations

from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils._compression import _DecompressionMaxSizeExceeded

from ..doors.settings import component_classes

TRIED_BYTES = 256 * 1024


def decoded_body(response: Response, max_size: int) -> bytes:
    """The body as HttpCompressionMiddleware will decode it. Raises if that will fail."""
    return _decode(response, response.body, max_size)


def will_unpack(response: Response) -> bool:
    """Tries only the start of a large body, so that the cost is bounded."""
    try:
        # The decoders take a body that is cut short.
        _decode(response, response.body[:TRIED_BYTES], TRIED_BYTES)
    except Exception as error:  # each library has its own
        return isinstance(error, _DecompressionMaxSizeExceeded)
    return True


def scrapy_unpacks(settings: BaseSettings) -> bool:
    """A subclass does not count, since it may be there to forgive such bodies."""
    middlewares = component_classes(settings, "DOWNLOADER_MIDDLEWARES")
    return settings.getbool("COMPRESSION_ENABLED") and HttpCompressionMiddleware in middlewares


def _decode(response: Response, body: bytes, max_size: int) -> bytes:
    decoder = HttpCompressionMiddleware.__new__(HttpCompressionMiddleware)
    encodings = response.headers.getlist(b"Content-Encoding")
    return decoder._handle_encoding(body, encodings, max_size)[0]
