"""The lab's rate limits: so many requests in a window that opens with the first of them."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

from .faults import Fault, Hit

SCOPES = ("address", "site", "account")
HEADER_STYLES = (None, "retry-after", "ratelimit", "x-ratelimit")


@dataclass(slots=True)
class _Window:
    ends: float = -math.inf
    used: int = 0


@dataclass
class Limit:
    requests: int
    seconds: float
    per: str
    penalty: float
    headers: str | None
    site: str | None
    start: float
    until: float
    _windows: dict[object, _Window] = field(default_factory=lambda: defaultdict(_Window))

    def __post_init__(self) -> None:
        if self.per not in SCOPES:
            raise ValueError(f"per must be one of {SCOPES}")
        if self.headers not in HEADER_STYLES:
            raise ValueError(f"headers must be one of {HEADER_STYLES}")
        if not (self.requests >= 1 and 0 < self.seconds < math.inf):
            raise ValueError("a limit needs at least 1 request, and a time above 0")
        if not 0 <= self.penalty < math.inf:
            raise ValueError("penalty must be a time of 0 or more")

    def apply(self, hit: Hit, *, seen_by_proxy: bool) -> None:
        """Count a hit, and refuse it if it is one too many."""
        at_proxy = self.per == "account"
        visible = seen_by_proxy if at_proxy else hit.method != "CONNECT"
        if not (visible and self.start <= hit.start < self.until and self.site in (None, hit.site)):
            return
        key = {"address": (hit.site, hit.proxy), "site": hit.site, "account": None}[self.per]
        window = self._windows[key]
        if hit.start >= window.ends:
            window.ends, window.used = hit.start + self.seconds, 0
        window.used += 1
        if window.used == self.requests + 1:
            window.ends = max(window.ends, hit.start + self.penalty)
        wait = math.ceil(round(window.ends - hit.start, 6))
        quota = self._quota(max(0, self.requests - window.used), wait)
        if window.used <= self.requests:
            hit.quota |= quota
            return
        headers = {**quota, "Retry-After": str(wait)} if self.headers == "retry-after" else quota
        hit.fault = Fault.proxy_error(429, headers) if at_proxy else Fault.answer(429, b"", headers)

    def _quota(self, remaining: int, wait: int) -> dict[str, str]:
        if self.headers == "ratelimit":
            return {
                "RateLimit-Policy": f'"lab";q={self.requests};w={math.ceil(self.seconds)}',
                "RateLimit": f'"lab";r={remaining};t={wait}',
            }
        if self.headers == "x-ratelimit":
            return {
                "X-RateLimit-Limit": str(self.requests),
                "X-RateLimit-Remaining": str(remaining),
                "X-RateLimit-Reset": str(wait),
            }
        return {}
