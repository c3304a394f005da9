"""Lists with one proxy on each line, in whichever layout the provider likes."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ..core.endpoint import Endpoint, make_endpoint, unescape
from ..core.values import ConfigError

URL = "user:password@host:port"
HOST_FIRST = "host:port:user:password"
LOGIN_FIRST = "user:password:host:port"
MAX_LINE = 2000

_SCHEME = r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9]*)://)?"
_HOST = r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.{}-]+)"
_PORT = r"(?P<port>\d{1,5})"
LAYOUTS = {
    # Flags, a country or a comment may follow the port.
    URL: re.compile(
        rf"{_SCHEME}(?:(?P<user>[^:\s]*)(?::(?P<password>.*))?@)?{_HOST}:{_PORT}/?(?:[\s,;|#].*)?"
    ),
    HOST_FIRST: re.compile(rf"{_SCHEME}{_HOST}:{_PORT}[:@](?P<user>[^:]*):(?P<password>.*)"),
    LOGIN_FIRST: re.compile(rf"{_SCHEME}(?P<user>[^:\s]+):(?P<password>.*):{_HOST}:{_PORT};?"),
}
_TWO_CELLS = re.compile(rf"{_HOST}\s*[\s,;|]\s*{_PORT}[\s,;|]*")
_COMMENT = re.compile(r"\s+#\s.*")
_BLANK = re.compile(r'[\s,;|"]*|(?:#|//|;\s).*')

Entry = tuple[int, Endpoint | None]  # a line number, and None if that line holds no proxy
_Readings = dict[str, Endpoint]


def read_lines(lines: Iterable[str], scheme: str, layout: str | None = None) -> list[Entry]:
    found = [
        (number, _readings(text, scheme, layout))
        for number, line in enumerate(map(str.strip, lines), 1)
        if not _BLANK.fullmatch(line)
        for text in _proxies_on(line)
    ]
    # Lines that can be read in one way only show how to read the others.
    settled = {
        name
        for _, readings in found
        if len(readings) == 1
        for name, endpoint in readings.items()
        if endpoint.user
    }
    return [(number, _choose(readings, settled, number)) for number, readings in found]


def _proxies_on(line: str) -> Iterator[str]:
    if line.startswith('"'):  # a spreadsheet's first cell
        delimiter = next((char for char in line[line.rfind('"') :] if char in ",;\t"), ",")
        with suppress(csv.Error):
            line = next(csv.reader([line], delimiter=delimiter))[0].strip()
    if "," in line or ";" in line:
        cells = [cell.strip() for cell in re.split("[,;]", line) if cell.strip()]
        if len(cells) > 1 and all(len(c) < MAX_LINE and LAYOUTS[URL].fullmatch(c) for c in cells):
            yield from cells
            return
    if len(line) > MAX_LINE:
        yield ""
    else:
        yield _COMMENT.sub("", line) if "#" in line else line


def _readings(text: str, scheme: str, only: str | None) -> _Readings:
    readings = {}
    for name, pattern in LAYOUTS.items():
        if not (match := pattern.fullmatch(text)):
            continue
        # "Total:400" is a footer. A one-word host needs a scheme or a login beside it.
        if match["host"].isalpha() and not (
            match["scheme"] or match["user"] or "localhost" in text
        ):
            continue
        user, password = match["user"] or "", match["password"] or ""
        if name == URL:
            user, password = unescape(user), unescape(password)
        elif only and name != only:
            continue
        with suppress(ConfigError):
            readings[name] = make_endpoint(
                match["scheme"] or scheme, match["host"], match["port"], user, password
            )
    if only in readings:
        return {only: readings[only]}
    if not readings and (match := _TWO_CELLS.fullmatch(text)) and "." in match["host"]:
        with suppress(ConfigError):
            readings[URL] = make_endpoint(scheme, match["host"], match["port"], "", "")
    return readings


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
        "set the source's 'format' to one of the two"
    )


def _plausibility(endpoint: Endpoint) -> int:
    host = endpoint.host
    return 2 if host.startswith("[") or host.replace(".", "").isdigit() else int("." in host)
