"""The httpx handler's clients: one for each proxy URL, which it would keep for good."""

from __future__ import annotations

import asyncio
from collections import Counter
from importlib import import_module
from typing import Any

from scrapy.crawler import Crawler

from .wrappers import download_handler

MAX_IDLE_CLIENTS = 256


def httpx_speaks_socks() -> bool:
    """It does from Scrapy 2.17, if socksio is installed."""
    return getattr(import_module("scrapy.core.downloader.handlers._httpx"), "HAS_SOCKS", False)


class Clients:
    """Closes those that have been idle for longest."""

    def __init__(self) -> None:
        self._by_scheme: dict[str, dict[str, Any]] = {}
        self._users: Counter[tuple[str, str]] = Counter()
        self._idle: dict[tuple[str, str], None] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def adopt(self, crawler: Crawler, scheme: str) -> None:
        if handler := download_handler(crawler, scheme):
            self._by_scheme[scheme] = handler._proxy_clients

    def acquire(self, scheme: str, url: str) -> bool:
        """Returns whether the client is a new one."""
        self._users[scheme, url] += 1
        self._idle.pop((scheme, url), None)
        return url not in self._by_scheme.get(scheme, ())

    def release(self, scheme: str, url: str) -> None:
        self._users[key := (scheme, url)] -= 1
        if not self._users[key]:
            del self._users[key]
            self._idle[key] = None
        if len(self._idle) > MAX_IDLE_CLIENTS:
            self._close(*next(iter(self._idle)))

    def _close(self, scheme: str, url: str) -> None:
        del self._idle[scheme, url]
        if client := self._by_scheme.get(scheme, {}).pop(url, None):
            task = asyncio.create_task(client.aclose())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
