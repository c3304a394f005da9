"""Lists with one proxy on each line, in whichever layout the provider likes."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from contextlib import suppress

from ..core.endpoint import DEFAULT_PORTS, Endpoint, make_endpoint, split_urls, unescape
from ..core.values import ConfigError

URL = "user:password@host:port"
HOST_FIRST = "host:port:user:password"
LOGIN_FIRST = "user:password:host:port"
MAX_LINE = 2000

_SCHEME = r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9]*)://)?"
_HOST = r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.{}-]+)"
_PORT = r"(?P<port>\d{1,5})"
LAYOUTS = {
    # The tail is flags, a country or a comment.
    URL: re.compile(
        rf"{_SCHEME}(?:(?P<user>[^:\s]*)(?::(?P<password>.*))?@)?{_HOST}"
        rf"(?::{_PORT}/?(?P<tail>[\s,;|#].*)?|/?)"
    ),
    HOST_FIRST: re.compile(
        rf"{_SCHEME}{_HOST}:{_PORT}[:@](?P<user>[^:]*):(?P<password>[^\t]*)(?P<tail>\t.*)?"
    ),
    LOGIN_FIRST: re.compile(
        rf"{_SCHEME}(?P<user>[^:\s]+):(?P<password>.*):{_HOST}:{_PORT}(?P<tail>[\t,;][^:]*)?"
    ),
}
_PORT_IN_NEXT_CELL = re.compile(r"^([\w-]+(?:\.[\w-]+)+)[\s,;|]+(\d{1,5})(?=$|[\s,;|])")
_LOGIN_IN_CELLS = re.compile(r"([\t,;|]) *([^\sA-Z,;|][^\s,;|]*) *\1 *([^\s,;|]+)[\s,;|]*")
_COMMENT = re.compile(r"\s#\s.*")
_BLANK = re.compile(r'[\s,;|"]*|(?:#|//|;\s).*')

Entry = tuple[int, Endpoint | None]  # a line number, and None if that line holds no proxy
_Readings = dict[str, Endpoint]


def read_lines(lines: Iterable[str], scheme: str, layout: str | None = None) -> list[Entry]:
    texts = [
        (number, text)
        for number, line in enumerate(map(str.strip, lines), 1)
        if not _BLANK.fullmatch(line)
        for text in _proxies_on(line)
    ]
    found = [(number, _readings(text, scheme, layout)) for number, text in texts]
    if layout is None and _ends_in_separators(found):
        found = [(number, _readings(text.rstrip(",;"), scheme, None)) for number, text in texts]
    # Lines that can be read in one way only show how to read the others.
    settled = {
        name
        for _, readings in found
        if len(readings) == 1
        for name, endpoint in readings.items()
        if endpoint.user
    }
    return [(number, _choose(readings, settled, number)) for number, readings in found]


def _proxies_on(line: str) -> list[str]:
    if line.startswith('"') and (close := re.search(r'"([,;\t])|"$', line[1:])):
        with suppress(csv.Error):  # a spreadsheet's cells
            line = "\t".join(next(csv.reader([line], delimiter=close[1] or ","))).strip()
    parts = split_urls(line, ",;")
    if len(parts) > 1 and all(
        len(part) < MAX_LINE and _readings(part, "http", None) for part in parts
    ):
        return parts
    if len(line) > MAX_LINE:
        return [""]
    return [_PORT_IN_NEXT_CELL.sub(r"\1:\2", _COMMENT.sub("", line).rstrip())]


def _readings(text: str, default_scheme: str, only: str | None) -> _Readings:
    readings = {}
    for name, pattern in LAYOUTS.items():
        if not (match := pattern.fullmatch(text)) or (only and name not in (only, URL)):
            continue
        host, tail = match["host"], match["tail"] or ""
        user, password = match["user"] or "", match["password"] or ""
        # "Total:400" is a footer, and "https://example.com" a banner.
        if host.isalpha() and host != "localhost" and not (match["scheme"] or user):
            continue
        if not (match["port"] or (match["scheme"] and user)):
            continue
        noted = tail and re.search(r"\bsocks(?:4a?|5h?)\b", tail.lower())
        scheme = match["scheme"] or (noted[0] if noted else default_scheme)
        port = match["port"] or str(DEFAULT_PORTS.get(scheme.lower()))
        if name == URL:
            user, password = unescape(user), unescape(password)
        with suppress(ConfigError):
            readings[name] = make_endpoint(scheme, host, port, user, password)
            if not (user or noted) and (cells := _LOGIN_IN_CELLS.fullmatch(tail)):
                readings[HOST_FIRST] = make_endpoint(scheme, host, port, cells[2], cells[3])
    return {only: readings[only]} if only in readings else readings


def _ends_in_separators(found: list[tuple[int, _Readings]]) -> bool:
    """Whether the comma or semicolon that ends every line is no part of its password."""
    passwords = [each[HOST_FIRST].password for _, each in found if HOST_FIRST in each]
    if len(passwords) < 2 or not all(each.endswith((",", ";")) for each in passwords):
        return False
    if len(set(passwords)) == 1:
        raise ConfigError(
            "it is ambiguous whether the ',' or ';' that ends each line belongs to the password; "
            f"remove it, or set the source's 'format' to {HOST_FIRST} to keep it"
        )
    return True


def _choose(readings: _Readings, settled: set[str], number: int) -> Endpoint | None:
    if len(readings) < 2:
        return next(iter(readings.values()), None)
    if len(agreed := settled & set(readings)) == 1:
        return readings[agreed.pop()]
    first, second, *_ = sorted(readings, key=lambda name: -_plausibility(readings[name]))
    if _plausibility(readings[first]) > _plausibility(readings[second]):
        return readings[first]
    raise ConfigError(
        f"line {number} is ambiguous: it could be {first} or {second}; "
        "set the source's 'format' to one of the two, or give a table a header row"
    )


def _plausibility(endpoint: Endpoint) -> int:
    host = endpoint.host
    return 2 if host.startswith("[") or host.replace(".", "").isdigit() else int("." in host)
