"""What a site's rate-limit headers say."""

from __future__ import annotations

from scrapy.http import Headers

from ..core.outcome import Quota


def quota_of(headers: Headers) -> Quota | None:
    remaining, reset = (
        dict.get(headers, name) for name in (b"X-Ratelimit-Remaining", b"X-Ratelimit-Reset")
    )
    if remaining and reset and remaining[0].isdigit() and reset[0].isdigit():
        return Quota(int(remaining[0]), int(reset[0]))
    return None
