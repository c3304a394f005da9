"""The forms that header values take: lists with parameters, numbers and dates."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from scrapy.http import Headers

_QUOTED = r'"(?:[^"\\]|\\.)*"?'
_MEMBER = re.compile(rf'(?:{_QUOTED}|[^,"])+')
_PART = re.compile(rf'(?:{_QUOTED}|[^;"])+')
_DURATION = re.compile(r"([0-9.]{1,15})(ms|s|m|h)")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_NUMBER = re.compile(r"[0-9]{1,15}(\.[0-9]+)?")


class Member(NamedTuple):
    value: str
    parameters: dict[str, str]


def has(headers: Headers, name: bytes) -> bool:
    """With dict's own lookup, which is several times quicker than that of Headers."""
    return dict.__contains__(headers, name.title())


def text(headers: Headers, name: bytes) -> str:
    values = dict.get(headers, name.title())
    return values[-1].decode("latin-1").strip() if values else ""


def members(headers: Headers, name: bytes) -> Iterator[Member]:
    """A list as in RFC 9651, read leniently, since few servers keep to its types and spacing."""
    for line in headers.getlist(name):
        for member in _MEMBER.findall(line.decode("latin-1")):
            value, *parameters = _PART.findall(member) or [""]
            pairs = (each.partition("=") for each in parameters)
            yield Member(_bare(value), {key.strip(): _bare(each) for key, _, each in pairs})


def _bare(value: str) -> str:
    return value.strip().strip('"')


def number(value: str | None) -> float | None:
    """None for anything but a plain number of 0 or more."""
    return float(value) if value and _NUMBER.fullmatch(value) else None


def retry_after(headers: Headers) -> float | None:
    return delay(text(headers, b"Retry-After"), headers)


def delay(value: str, headers: Headers) -> float | None:
    """Seconds, from a number of them, a duration such as 1m30s or 250ms, or a date."""
    if (seconds := number(value)) is not None:
        return seconds
    if value and not _DURATION.sub("", value):
        return sum((number(n) or 0.0) * _UNITS[unit] for n, unit in _DURATION.findall(value))
    until = _timestamp(value)
    return None if until is None else seconds_until(until, headers)


def seconds_until(timestamp: float, headers: Headers) -> float:
    """Measured against the site's own clock where it gives it, so that ours may be wrong."""
    now = _timestamp(text(headers, b"Date")) or datetime.now(timezone.utc).timestamp()
    return max(0.0, timestamp - now)


def _timestamp(date: str) -> float | None:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            parsed = parse(re.sub("Z$", "+00:00", date))
            return (parsed if parsed.tzinfo else parsed.replace(tzinfo=timezone.utc)).timestamp()
    return None
