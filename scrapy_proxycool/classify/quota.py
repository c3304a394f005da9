"""What a site's rate-limit headers say: those of the IETF draft, and the common X- forms."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from scrapy.http import Headers

from ..core.outcome import Quota
from .delays import delay, number, seconds_until
from .fields import members, text

# As Scrapy capitalises them.
_PREFIXES = (b"Ratelimit-", b"X-Ratelimit-", b"X-Rate-Limit-")
_COUNTS = frozenset({b"Ratelimit", *(prefix + b"Remaining" for prefix in _PREFIXES)})
# No window lasts 30 years, and no clock in seconds reads the year 5000.
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 10**9, 10**11

# A limit in the draft's terms: r is left for t seconds, of q in each w seconds, in unit qu. Its
# newest text calls the first two a and w.
_Limit = dict[str, str]


def quota_of(headers: Headers) -> Quota | None:
    """The limit that will be reached first."""
    # dict's own lookup, since Headers would normalise these names again for every page.
    if dict.keys(headers).isdisjoint(_COUNTS):
        return None
    if number(text(headers, b"Age")):  # from a cache, so the count is old and somebody else's
        return None
    date = text(headers, b"Date")
    quotas = filter(None, (_quota(limit, date) for limit in _limits(headers)))
    return min(quotas, key=lambda quota: (quota.remaining, -quota.reset), default=None)


def _limits(headers: Headers) -> Iterator[_Limit]:
    policies = dict(members(headers, b"Ratelimit-Policy"))
    fields = list(members(headers, b"Ratelimit"))
    for name, parameters in fields:  # "hour";r=50;t=30
        yield policies.get(name, {}) | parameters
    for limit in _unnamed_limits(headers, [field.value for field in fields]):
        # Earlier drafts name a policy by its size: 100;w=60
        if not limit["q"] and len(policies) == 1:
            limit["q"] = next(iter(policies))
        yield policies.get(limit["q"], {}) | limit


def _unnamed_limits(headers: Headers, fields: list[str]) -> Iterator[_Limit]:
    def listed(name: bytes) -> list[str]:
        return [member.value for member in members(headers, name)]

    def keyed(key: str) -> list[str]:  # draft 7: limit=100, remaining=50, reset=30
        return [field.removeprefix(key) for field in fields if field.startswith(key)]

    forms = [(keyed("remaining="), keyed("reset="), keyed("limit="))]
    for prefix in _PREFIXES:
        if prefix + b"Remaining" in headers:
            resets = listed(prefix + b"Reset-After") or listed(prefix + b"Reset")
            if ":" in (date := text(headers, prefix + b"Reset")):  # its comma makes no list
                resets = [date]
            forms.append((listed(prefix + b"Remaining"), resets, listed(prefix + b"Limit")))
    for form in forms:
        for remaining, reset, size in zip_longest(*form, fillvalue=""):
            yield {"r": remaining, "t": reset, "q": size}


def _quota(limit: _Limit, date: str) -> Quota | None:
    remaining, size = number(limit.get("r") or limit.get("a")), number(limit.get("q"))
    reset = delay(limit.get("t") or limit.get("w", ""), date)
    if remaining is None or reset is None or limit.get("qu", "requests") != "requests":
        return None
    if reset >= _EPOCH_SECONDS:
        reset = seconds_until(reset / 1000 if reset >= _EPOCH_MILLISECONDS else reset, date)
    return Quota(int(remaining), reset, int(size) if size and size >= max(remaining, 1) else None)
