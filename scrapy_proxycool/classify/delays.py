"""Numbers and lengths of time in headers. It needs no Scrapy, so that lists can use it too."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime

_DURATION = re.compile(r"([0-9.]{1,15})(ms|s|m|h)")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_NUMBER = re.compile(r"[0-9]{1,15}(\.[0-9]+)?")


def number(value: str | None) -> float | None:
    """None for anything but a plain number of 0 or more."""
    return float(value) if value and _NUMBER.fullmatch(value) else None


def delay(value: str, date: str) -> float | None:
    """Seconds, from a number of them, a duration such as 1m30s or 250ms, or a date."""
    if (seconds := number(value)) is not None:
        return seconds
    if value and not _DURATION.sub("", value):
        return sum((number(n) or 0.0) * _UNITS[unit] for n, unit in _DURATION.findall(value))
    until = _timestamp(value)
    return None if until is None else seconds_until(until, date)


def seconds_until(timestamp: float, date: str) -> float:
    """Measured from the response's `date` where it gives one, so that our clock may be wrong."""
    now = _timestamp(date) or datetime.now(timezone.utc).timestamp()
    return max(0.0, timestamp - now)


def _timestamp(date: str) -> float | None:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            parsed = parse(re.sub("Z$", "+00:00", date))
            return (parsed if parsed.tzinfo else parsed.replace(tzinfo=timezone.utc)).timestamp()
    return None
