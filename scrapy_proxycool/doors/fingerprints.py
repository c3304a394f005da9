"""Wrappers that make fingerprinters and duplicate filters tell countries and tags apart."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler, load_object
from w3lib.url import add_or_replace_parameter

from ..core import values
from .settings import WRAPPED
from .wrapper import Wrapper


class FingerprinterWrapper(Wrapper):
    @staticmethod
    def from_crawler(crawler: Crawler) -> FingerprinterWrapper:
        kind = load_object(crawler.settings[WRAPPED]["fingerprinter"])
        return FingerprinterWrapper(crawler, build_from_crawler(kind, crawler))

    def fingerprint(self, request: Request) -> bytes:
        own: bytes = self.wrapped.fingerprint(request)
        place = _place(request)
        return hashlib.sha1(own + place, usedforsecurity=False).digest() if place else own


class DupeFilterWrapper(Wrapper):
    """For a filter that may take its own fingerprints, as that of scrapy-redis does."""

    def request_seen(self, request: Request) -> bool:
        if place := _place(request):
            url = add_or_replace_parameter(request.url, "_proxycool_place", place.hex())
            request = request.replace(url=url)
        is_seen: bool = self.wrapped.request_seen(request)
        return is_seen


def _place(request: Request) -> bytes:
    """Caches and JOBDIR keep what is made of this, so its form must not change."""
    if not isinstance(options := request.meta.get("proxycool"), Mapping):
        return b""
    country, tags = options.get("country"), options.get("tags")
    try:
        place = ["" if country is None else values.country(country), sorted(values.tags(tags))]
    except values.ConfigError:  # the request must get past the duplicate filter to be told so
        return ascii((country, tags)).encode()
    return json.dumps(place).encode() if any(place) else b""
