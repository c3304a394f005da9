"""Which components the settings enable, as each Scrapy version works that out."""

from __future__ import annotations

import inspect
from contextlib import suppress
from typing import Any

import scrapy.crawler
from scrapy.settings import BaseSettings, Settings
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import load_object

# The last that exists is the default without a reactor.
_REACTORLESS_HANDLERS = (
    "scrapy.core.downloader.handlers._httpx.HttpxDownloadHandler",
    "scrapy.core.downloader.handlers._aiohttp.AiohttpDownloadHandler",
)


def component_classes(settings: BaseSettings, name: str) -> list[type]:
    """The enabled components of a setting such as DOWNLOADER_MIDDLEWARES, in order."""
    merge = getattr(settings, "get_component_priority_dict_with_base", settings.getwithbase)
    loaded = map(load_object, build_component_list(merge(name)))
    return [each for each in loaded if inspect.isclass(each)]


def handler_class(settings: BaseSettings, scheme: str) -> type | None:
    path = settings.getwithbase("DOWNLOAD_HANDLERS").get(scheme)
    reactorless = not settings.getbool("TWISTED_REACTOR_ENABLED", True)
    if reactorless and scheme not in settings.getdict("DOWNLOAD_HANDLERS"):
        for each in _REACTORLESS_HANDLERS:
            with suppress(ImportError):  # the crawler makes this swap only as it starts
                path = load_object(each)
    return load_object(path) if path else None


def crawler_process(settings: Settings) -> Any:
    """The kind of process that the `scrapy` command would choose."""
    on_asyncio = "asyncio" in (settings["TWISTED_REACTOR"] or "")
    name = "AsyncCrawlerProcess" if on_asyncio else "CrawlerProcess"
    return getattr(scrapy.crawler, name, scrapy.crawler.CrawlerProcess)(settings)
