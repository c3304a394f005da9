"""The engine, untyped, since its private parts differ between versions."""

from typing import Any

from scrapy.crawler import Crawler


def engine_of(crawler: Crawler) -> Any:
    return crawler.engine
