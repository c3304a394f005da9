"""The engine, untyped, since its private parts differ between versions."""

from typing import Any

from scrapy.crawler import Crawler


def engine_of(crawler: Crawler) -> Any:
    return crawler.engine


def download_handler(crawler: Crawler, scheme: str) -> Any:
    """The scheme's handler, loaded now if it is lazy, or None if it cannot be."""
    return engine_of(crawler).downloader.handlers._get_handler(scheme)
