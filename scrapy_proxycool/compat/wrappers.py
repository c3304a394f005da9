"""The crawl's wrappers, put in place now if the settings did not name them.

That is so with the middleware alone, which is built too late to change a setting, and after an
add-on that comes later than ours has replaced one.
"""

from __future__ import annotations

from typing import Any

from scrapy.crawler import Crawler

from ..doors.fingerprints import FingerprinterWrapper
from ..doors.handler import WRAPPERS, HandlerWrapper, Send
from ..doors.scheduler import SchedulerWrapper
from .engine import engine_of


def wrap_fingerprinter(crawler: Crawler) -> None:
    """The duplicate filter, the cache and pipelines take theirs after our middleware is built."""
    if not isinstance(own := crawler.request_fingerprinter, FingerprinterWrapper):
        crawler.request_fingerprinter = FingerprinterWrapper(crawler, own)


def scheduler_wrapper(crawler: Crawler) -> SchedulerWrapper:
    if crawler.settings["SCHEDULER"] is SchedulerWrapper:
        return SchedulerWrapper.all_in(crawler)[0]
    slot = engine_of(crawler)._slot
    slot.scheduler = wrapper = SchedulerWrapper.around(crawler, slot.scheduler)
    return wrapper


def handler_wrapper(crawler: Crawler, scheme: str) -> HandlerWrapper | None:
    """The downloader's own. Any other, which a component may have built, stops our requests."""
    kind = WRAPPERS[scheme]
    if crawler.settings.getwithbase("DOWNLOAD_HANDLERS").get(scheme) is kind:
        return next(iter(kind.all_in(crawler)), None)
    handlers = engine_of(crawler).downloader.handlers
    handler = handlers._get_handler(scheme)
    if handler is None or isinstance(handler, kind):
        return handler
    wrapper = handlers._handlers[scheme] = kind(crawler, handler)
    getattr(handlers, "_old_style_handlers", set()).discard(scheme)
    return wrapper


def download_handler(crawler: Crawler, scheme: str) -> Any:
    """The user's handler, or None if there is none."""
    return wrapper.load() if (wrapper := handler_wrapper(crawler, scheme)) else None


def intercept_downloads(crawler: Crawler, send: Send) -> None:
    """Have `send` make each download, at the moment that it leaves its slot's queue."""
    for scheme in WRAPPERS:
        if wrapper := handler_wrapper(crawler, scheme):
            wrapper.send = send
