"""The forms that header values take: text, and lists with parameters."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from scrapy.http import Headers

from .delays import delay

_QUOTED = r'"(?:[^"\\]|\\.)*"?'
_MEMBER = re.compile(rf'(?:{_QUOTED}|[^,"])+')
_PART = re.compile(rf'(?:{_QUOTED}|[^;"])+')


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


def retry_after(headers: Headers) -> float | None:
    return delay(text(headers, b"Retry-After"), text(headers, b"Date"))
