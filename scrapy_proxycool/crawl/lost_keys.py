"""A request as the spider made it, and the key by which the record of lost pages knows it."""

from __future__ import annotations

import re
from hashlib import blake2b
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler

from .countries import is_countrys_jar, take_back_jar
from .record import take_record

REQUEUED = "_proxycool_requeued"
# What its journey has left in meta, which could hold a proxy's login or would hamper a new start.
_TRACES = {
    *("proxy", "_auth_proxy", "_scheme_proxy", "retry_times", "redirect_times", "redirect_ttl"),
    *("download_latency", "cached_response", "playwright_page"),
    *("impersonate_request_bytes", "impersonate_response_bytes"),
}
_INCIDENTAL = {"depth", "download_slot", "download_timeout", "dont_cache"}
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Requeued(NamedTuple):
    """Kept in meta as a plain tuple, which any scheduler can store."""

    key: str
    is_plain: bool
    may_be_delivered: bool


def take_mark(request: Request) -> Requeued | None:
    """It is taken off as the request ends, since a spider may copy meta to other requests."""
    mark = request.meta.pop(REQUEUED, None)
    return Requeued(*mark) if mark else None


def callback_name(request: Request) -> str:
    callback = request.callback
    return "parse" if callback is None else getattr(callback, "__name__", type(callback).__name__)


def _is_trace(name: Any) -> bool:
    return name in _TRACES or str(name).startswith("_proxycool")


def fresh(request: Request, crawler: Crawler) -> Request:
    """A copy without what the pool and Scrapy's middlewares have added for one attempt."""
    copy = request.copy()
    take_record(copy)  # which puts its priority back
    take_back_jar(copy)
    meta, headers = copy.meta, copy.headers
    headers.pop(b"Proxy-Authorization", None)
    if crawler.settings.getbool("COOKIES_ENABLED") and not meta.get("dont_merge_cookies"):
        headers.pop(b"Cookie", None)  # the jar's, and the next run has a jar of its own
    if "cached_response" in meta:
        headers.pop(b"If-Modified-Since", None)
        headers.pop(b"If-None-Match", None)
    for name in [name for name in meta if _is_trace(name)]:
        del meta[name]
    return copy


def keys_of(request: Request, crawler: Crawler) -> tuple[str, str]:
    """One for its page, and one that also tells apart the requests that a spider repeats."""
    assert crawler.request_fingerprinter
    page = crawler.request_fingerprinter.fingerprint(request) + callback_name(request).encode()
    meta = {k: v for k, v in request.meta.items() if not (_is_trace(k) or k in _INCIDENTAL)}
    if is_countrys_jar(meta.get("cookiejar")):  # which it has only for part of its journey
        del meta["cookiejar"]
    details = _ADDRESS.sub("", ascii((request.cb_kwargs, meta)))
    return _digest(page), _digest(page + details.encode())


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=12).hexdigest()
