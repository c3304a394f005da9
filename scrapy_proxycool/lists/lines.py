"""Lists with one proxy on each line, in whichever layout the provider likes."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

from ..core.endpoint import (
    DEFAULT_PORTS,
    PLAIN,
    PLAIN_URL,
    BrokenLogin,
    Endpoint,
    make_endpoint,
    plain_endpoint,
    split_urls,
    unescape,
)
from ..core.values import ConfigError
from .countries import country_beside
from .protocols import UNCLEAR_ADVICE, Hints, is_protocols, protocols_in, socks_in

URL = "user:password@host:port"
HOST_FIRST = "host:port:user:password"
LOGIN_FIRST = "user:password:host:port"
MAX_LINE = 2000
NO_DIRECT = (
    "direct:// is accepted only in PROXYCOOL_PROXIES, so that no list can expose your address"
)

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
# Most lines are like these, which can be read in one way only and need no further checks.
_PLAIN = {
    URL: PLAIN_URL,
    HOST_FIRST: re.compile("{scheme}{address}:{login}".format_map(PLAIN)),
    LOGIN_FIRST: re.compile("{scheme}{login}:{address}".format_map(PLAIN)),
}
_AS_IN_URL = itemgetter(0, 3, 4, 1, 2)  # the groups of a plain HOST_FIRST line
_SYMBOL = r"[^\w\s\x00-\x7f]"
# Cells before the address: a flag, a country code, a row number or a protocol.
_LEAD = re.compile(
    rf"(?:(?:{_SYMBOL}+|[A-Z]{{2}}|\d+[.)]?|(?i:https?|socks(?:4a?|5h?)?))(?:\s*[,;|]\s*|\s+)"
    r"|[\U0001F1E6-\U0001F1FF]{2}(?![\s,;|]))+"
)
_PORT_IN_NEXT_CELL = re.compile(
    r"^([\w-]+(?:\.[\w-]+)+|localhost|\[[0-9A-Fa-f:.]+\])([\s,;|]+)(\d{1,5})(?=$|[\s,;|])"
)
_LOGIN_IN_CELLS = re.compile(r"([\t,;|]) *([^\sA-Z,;|][^\s,;|]*) *\1 *([^\s,;|]+)[\s,;|]*")
_LOGIN_IN_WORDS = re.compile(r"\s+(\S+)\s+(\S+)(?:\s+#.*)?")
_THIRD_FIELD = re.compile(rf"({_SCHEME}{_HOST}:{_PORT}):(?P<words>(?i:socks[45])?[^\d:@]*)")
_COMMENT = re.compile(r"\s#\s.*")
_BLANK = re.compile(r'[\s,;|"]*')
_REMARK = re.compile(r"#|//|;\s")
_ADDRESS = re.compile(r"\.[\w-]{1,63}[:,]\d|\d\.\d{1,3}\.\d{1,3}[\s;|]+\d|[a-z\]]:\d|\S@\S")

Entry = tuple[int, Endpoint | None]  # a line number, and None if that line holds no proxy
_Readings = dict[str, Endpoint]


class _Line(NamedTuple):
    place: int  # among the entries
    number: int
    text: str
    scheme: str


def read_lines(lines: Iterable[str], hints: Hints, scheme: str | None = None) -> list[Entry]:
    """`scheme` is what the surroundings of these lines have said, if anything."""
    scheme = hints.default if scheme is None else scheme
    plain = {name: each for name, each in _PLAIN.items() if hints.layout in (None, name)}
    layout, pattern = URL, PLAIN_URL
    entries: list[Entry] = []
    others: list[tuple[_Line, _Readings]] = []
    settled: set[str] = set()  # the layouts of logins that can be read in one way only
    heading_at = None
    for number, line in enumerate(map(str.strip, lines), 1):
        if not (match := pattern.fullmatch(line)):
            for name, each in plain.items():
                if match := each.fullmatch(line):
                    layout, pattern = name, each
                    break
        if match and scheme and len(line) <= MAX_LINE:
            parts = _AS_IN_URL(match.groups("")) if layout == HOST_FIRST else match.groups("")
            entries.append((number, endpoint := plain_endpoint(parts, scheme)))
            if endpoint.user:
                settled.add(layout)
            continue
        if _BLANK.fullmatch(line):
            continue
        has_address = _ADDRESS.search(line)
        is_heading = not has_address and len(line) < MAX_LINE and is_protocols(line)
        texts = [] if is_heading or _REMARK.match(line) else _proxies_on(line)
        for text in texts:
            other = _Line(len(entries), number, text, scheme)
            others.append((other, _readings(other, hints)))
            entries.append((number, None))
        if has_address or (texts and others[-1][1]):
            continue
        if heading_at is not None and heading_at < len(entries) - len(texts):
            scheme, heading_at = hints.in_doubt, None  # this may or may not end its section
        scheme = hints.after(line[:MAX_LINE], scheme)
        if is_heading:
            heading_at = None if scheme == hints.default else len(entries)
        elif heading_at is not None:
            heading_at = len(entries)
    for other, chosen in _settle(others, settled, hints):
        entries[other.place] = (other.number, chosen)
    return entries


def _settle(
    found: list[tuple[_Line, _Readings]], settled: set[str], hints: Hints
) -> Iterable[tuple[_Line, Endpoint | None]]:
    """Lines that can be read in one way only show how to read the others."""
    if hints.layout is None and HOST_FIRST not in settled and _ends_in_separators(found):
        trimmed = (line._replace(text=line.text.rstrip(",;")) for line, _ in found)
        found = [(line, _readings(line, hints)) for line in trimmed]
    settled = settled | {
        name
        for _, readings in found
        if len(readings) == 1
        for name, endpoint in readings.items()
        if endpoint.user
    }
    # Words after host:port: are a remark, unless they may be a login that has lost its password.
    has_logins = HOST_FIRST in {hints.layout, *settled}
    for line, readings in found:
        if not (readings or has_logins) and (third := _THIRD_FIELD.fullmatch(_cells(line.text)[1])):
            readings = _readings(line._replace(text=f"{third[1]} #{third['words']}"), hints)
        yield line, _choose(readings, settled, line.number)


def _proxies_on(line: str) -> list[str]:
    if line.startswith('"') and (close := re.search(r'"([,;\t])|"$', line[1:])):
        with suppress(csv.Error):  # a spreadsheet's cells
            line = "\t".join(next(csv.reader([line], delimiter=close[1] or ","))).strip()
    parts = split_urls(line, ",;")
    if len(parts) > 1 and all(
        len(part) < MAX_LINE and _readings(_Line(0, 0, part, "http"), Hints(), strict=False)
        for part in parts
    ):
        return parts
    return [line if len(line) <= MAX_LINE else ""]


def _cells(text: str) -> tuple[str, str, str]:
    """What leads up to the address, the address and its tail, and the comment."""
    lead = match[0] if (match := _LEAD.match(text)) else ""
    comment = match[0] if (match := _COMMENT.search(text, len(lead))) else ""
    return lead, text[len(lead) : len(text) - len(comment)].rstrip(), comment


def _readings(line: _Line, hints: Hints, *, strict: bool = True) -> _Readings:
    try:
        readings = _read(line.text, line.scheme, hints)
    except ConfigError as error:
        if strict:
            raise ConfigError(f"line {line.number}: {error}") from None
        return {}
    return {hints.layout: readings[hints.layout]} if hints.layout in readings else readings


def _read(whole: str, default: str, hints: Hints) -> _Readings:
    lead, text, comment = _cells(whole)
    if text[:9].lower() == "direct://":
        raise ConfigError(NO_DIRECT)
    rest, is_spaced = "", False
    if apart := _PORT_IN_NEXT_CELL.match(text):
        text, rest, is_spaced = f"{apart[1]}:{apart[3]}", text[apart.end() :], apart[2].isspace()
    leading = protocols_in(lead)
    default = hints.choose(leading) if leading else hints.after(comment, default)
    readings = {}
    for name, pattern in LAYOUTS.items():
        if not (match := pattern.fullmatch(text)) or name not in (hints.layout or name, URL):
            continue
        host, tail = match["host"], match["tail"] or rest
        user, password = match["user"] or "", match["password"] or ""
        # "Total:400" is a footer, and "https://example.com" a banner.
        if host.isalpha() and host != "localhost" and not (match["scheme"] or user):
            continue
        if not (match["port"] or (match["scheme"] and user)):
            continue
        noted = None if leading else socks_in(tail) or protocols_in(tail) & {"http"}
        scheme = match["scheme"] or (hints.choose(noted) if noted else default)
        port = match["port"] or str(DEFAULT_PORTS.get(scheme.lower()))
        if name == URL:
            user, password = unescape(user), unescape(password)
        if not (endpoint := endpoint_or_none(scheme, host, port, user, password)):
            continue
        country = country_beside(lead, tail + comment)
        readings[name] = endpoint.with_options({"country": country}) if country else endpoint
        if user or (socks_in(tail) and not leading):
            continue
        cells = _LOGIN_IN_CELLS.fullmatch(tail)
        words = _LOGIN_IN_WORDS.fullmatch(tail) if is_spaced else None
        if leading and words and not re.search(r"[,;|]\s|^\s+[A-Z]{2}\s", tail):
            # "scheme host port user password" is the layout of proxychains.
            readings[name] = make_endpoint(scheme, host, port, words[1], words[2])
        elif cells:
            readings[HOST_FIRST] = make_endpoint(scheme, host, port, cells[2], cells[3])
        elif words and (leading or words[1][0].islower()):
            readings[HOST_FIRST] = make_endpoint(scheme, host, port, words[1], words[2])
    return readings


def endpoint_or_none(
    scheme: str, host: str, port: str, user: str, password: str
) -> Endpoint | None:
    """None if this is no proxy. One whose login or protocol is in doubt is an error."""
    try:
        endpoint = make_endpoint(scheme or "http", host, port, user, password)
    except BrokenLogin:
        raise ConfigError("the login is not UTF-8; save the list as UTF-8") from None
    except ConfigError:
        return None
    if not scheme:
        raise ConfigError(UNCLEAR_ADVICE)
    return endpoint


def _ends_in_separators(found: list[tuple[_Line, _Readings]]) -> bool:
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
