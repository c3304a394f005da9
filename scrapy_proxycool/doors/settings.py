"""Which components the settings enable, as each Scrapy version works that out."""

from __future__ import annotations

import inspect
from contextlib import suppress
from typing import Any

import scrapy.crawler
from scrapy.settings import BaseSettings, Settings
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import load_object

WRAPPED = "WRAPPED_BY_PROXYCOOL"  # the setting that keeps what the wrappers have replaced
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


def has_component(settings: BaseSettings, name: str, class_name: str) -> bool:
    """By name, for a class that the caller's layer may not import."""
    return any(each.__name__ == class_name for each in component_classes(settings, name))


def handler_class(settings: BaseSettings, scheme: str) -> type | None:
    """The user's handler, also once it is wrapped."""
    own = settings.getdict("DOWNLOAD_HANDLERS")
    if getattr(own.get(scheme), "__module__", None) == f"{__package__}.handler":
        own = settings.getdict(WRAPPED)
    path = own.get(scheme, settings["DOWNLOAD_HANDLERS_BASE"].get(scheme))
    if scheme not in own and not settings.getbool("TWISTED_REACTOR_ENABLED", True):
        for each in _REACTORLESS_HANDLERS:
            with suppress(ImportError):  # the crawler makes this swap only as it starts
                path = load_object(each)
    return load_object(path) if path else None


def crawler_process(settings: Settings) -> Any:
    """The kind of process that the `scrapy` command would choose."""
    on_asyncio = "asyncio" in (settings["TWISTED_REACTOR"] or "")
    name = "AsyncCrawlerProcess" if on_asyncio else "CrawlerProcess"
    return getattr(scrapy.crawler, name, scrapy.crawler.CrawlerProcess)(settings)
