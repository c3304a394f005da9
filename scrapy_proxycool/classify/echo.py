"""What a page that echoes its request shows: the address that asked, and those in its headers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

_TAG = re.compile(r"<[^<>]*>")
_LINE = re.compile(r"^\W*([A-Za-z][\w-]*)\W*?(?:=>|[:=])(.*)", re.MULTILINE)
_FIRST_WORD = re.compile(r"""[\s"'\[]*([0-9A-Fa-f.:]+)""")
_FOR = re.compile(r"\bfor=([^;,]*)", re.IGNORECASE)  # RFC 7239
_PEER = re.compile(
    r"origin|ip|query|client|peer|remote|address|(ip|remote|client)_?(ip|addr(ess)?)"
)
_HEADER = re.compile(r"headers\..*|http_.*|x[-_].*|.*forward.*|.*-ip")
_NOT_THE_CLIENT = re.compile(r".*(host|server|via)")


class Echo(NamedTuple):
    exit: str | None  # None if the page shows only headers
    passed_on: str | None  # another address, which the request named as its sender


def read_echo(page: str) -> Echo | None:
    """None if it is no echo."""
    peers: list[str] = []
    named: list[str] = []
    has_headers = False
    for name, value in _fields(page):
        has_headers |= name.endswith(("user-agent", "user_agent"))
        if _PEER.fullmatch(name):
            peers = peers or _addresses(value)
        elif _HEADER.fullmatch(name) and not _NOT_THE_CLIENT.fullmatch(name):
            named += _addresses(value)[:1]  # the rest are hops, such as the echo's own front end
    if not (peers or named or has_headers):
        return None
    # Some echoes, such as httpbin, put the forwarded addresses in front of their peer's.
    exit_ = peers[-1] if peers else None
    return Echo(exit_, next((each for each in (*peers[:1], *named) if each != exit_), None))


def _fields(page: str) -> list[tuple[str, str]]:
    """Names in lower case and their values, from JSON, lines of text or a bare address."""
    with suppress(ValueError, RecursionError):
        return list(_flattened(json.loads(page), "ip"))
    text = _TAG.sub(" ", page).strip()
    if len(text.split()) == 1 and _addresses(text):
        return [("ip", text)]
    return [(name.lower(), value) for name, value in _LINE.findall(text)]


def _flattened(value: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        prefix = "headers." if name == "headers" else ""
        for key, each in value.items():
            yield from _flattened(each, prefix + key.lower())
    elif isinstance(value, list):
        yield name, ",".join(map(str, value))
    else:
        yield name, str(value)


def _addresses(value: str) -> list[str]:
    words = map(_FIRST_WORD.match, _FOR.findall(value) or value.split(","))
    return list(filter(None, (_address(word[1]) for word in words if word)))


def _address(word: str) -> str | None:
    for candidate in (word, word.rpartition(":")[0]):  # with a port
        with suppress(ValueError):
            address = ip_address(candidate)
            return str(getattr(address, "ipv4_mapped", None) or address)
    return None
