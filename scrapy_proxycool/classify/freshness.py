"""What a response's headers say of the caches that it came through."""

from __future__ import annotations

import re

from scrapy.http import Headers, Response

from .delays import number
from .fields import text

_STATUS_HEADERS = frozenset(
    {b"Cache-Status", b"Cf-Cache-Status", b"X-Cache", b"X-Cache-Status", b"X-Proxy-Cache"}
    | {b"X-Vercel-Cache", b"X-Litespeed-Cache", b"X-Nextjs-Cache", b"X-Varnish-Cache"}
)
_HIT = re.compile(rb"(?:^|[\s,;_])(?:hit|stale|updating)(?:$|[\s,;_])", re.IGNORECASE)
_SECONDS = re.compile(r'([a-z-]{1,30})="?([0-9]{1,15})')
# Caches serve a copy a little past its time while they fetch the next.
_GRACE = 3600


def is_cached(response: Response) -> bool:
    """Whether a cache answered, so that the request may never have reached the site."""
    headers = response.headers
    for name in _STATUS_HEADERS.intersection(headers):
        if any(map(_HIT.search, headers.getlist(name))):
            return True
    return _age(headers) > 0


def is_stale(headers: Headers) -> bool:
    """Whether it is far older than the site allows. A site that names no limit allows any age."""
    if (age := _age(headers)) <= _GRACE:
        return False
    rules = b",".join(headers.getlist(b"Cache-Control"))[:1000].decode("latin-1").lower()
    seconds = {name: int(value) for name, value in _SECONDS.findall(rules)}
    lifetimes = [seconds[name] for name in ("max-age", "s-maxage") if name in seconds]
    if not (lifetimes or "no-store" in rules or "no-cache" in rules):
        return False
    leeway = max(seconds.get("stale-while-revalidate", 0), seconds.get("stale-if-error", 0))
    return age > 2 * (max(lifetimes, default=0) + leeway) + _GRACE


def _age(headers: Headers) -> float:
    return number(text(headers, b"Age")) or 0
