"""Keeps pages that are redirected to one block page from vanishing in the duplicate filter."""

from __future__ import annotations

from collections import deque

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.utils.datatypes import LocalCache

from ..compat.engine import engine_of
from .record import KEY

REMEMBERED = 256


class BlockPages:
    """A redirect is a duplicate only if its target has been served, or still may be."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._refused: LocalCache[str, None] = LocalCache(REMEMBERED)
        self._dropped: deque[Request] = deque(maxlen=REMEMBERED)
        crawler.signals.connect(self._note_dropped, signals.request_dropped)

    def refused(self, hop: Request) -> None:
        urls = _targets(hop)
        for url in urls:
            self._refused[url] = None
        for request in [each for each in self._dropped if each.url in urls]:
            self._dropped.remove(request)
            self._follow(request)

    def served(self, hop: Request) -> None:
        if self._refused:
            for url in _targets(hop):
                self._refused.pop(url, None)

    def _note_dropped(self, request: Request) -> None:
        if KEY not in request.meta or "redirect_urls" not in request.meta or request.dont_filter:
            return
        if request.url in self._refused:
            self._follow(request)
        else:
            self._dropped.append(request)

    def _follow(self, hop: Request) -> None:
        engine_of(self._crawler).crawl(hop.replace(dont_filter=True))


def _targets(request: Request) -> list[str]:
    """The URLs to which it has been redirected."""
    earlier = request.meta.get("redirect_urls")
    return [*earlier[1:], request.url] if earlier else []
