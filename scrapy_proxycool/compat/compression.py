"""HttpCompressionMiddleware's decoder."""

from __future__ import annotations

from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.http import Response


def decoded_body(response: Response, max_size: int) -> bytes:
    """The body as HttpCompressionMiddleware will decode it. Raises if that will fail."""
    decoder = HttpCompressionMiddleware.__new__(HttpCompressionMiddleware)
    encodings = response.headers.getlist(b"Content-Encoding")
    return decoder._handle_encoding(response.body, encodings, max_size)[0]
