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


class _PlainLines:
    """Reads the lines that need no further checks, trying the latest line's layout first."""

    def __init__(self, hints: Hints) -> None:
        self.settled: set[str] = set()  # the layouts in which they had logins
        self._allowed = [name for name in _PLAIN if hints.layout in (None, name)]
        self._layout = URL

    def read(self, line: str, scheme: str) -> Endpoint | None:
        match = _PLAIN[self._layout].fullmatch(line) or self._in_another_layout(line)
        if not (match and scheme and len(line) <= MAX_LINE):
            return None
        parts = _AS_IN_URL(match.groups("")) if self._layout == HOST_FIRST else match.groups("")
        endpoint = plain_endpoint(parts, scheme)
        if endpoint.user:
            self.settled.add(self._layout)
        return endpoint

    def _in_another_layout(self, line: str) -> re.Match[str] | None:
        for name in self._allowed:
            if match := _PLAIN[name].fullmatch(line):
                self._layout = name
                return match
        return None


class _Section:
    """The scheme that headings and remarks have given to the lines that follow them."""

    def __init__(self, hints: Hints, scheme: str) -> None:
        self.scheme, self._hints = scheme, hints
        self._start: int | None = None  # of the entries under a heading that changed the scheme

    def read(self, remark: str, entries: range) -> None:
        """`entries`: the places, if any, that the remark takes as a line that holds no proxy."""
        if self._start is not None and self._start < entries.start:
            self.scheme, self._start = self._hints.in_doubt, None  # this may or may not end it
        self.scheme = self._hints.after(remark[:MAX_LINE], self.scheme)
        if _is_heading(remark):
            self._start = None if self.scheme == self._hints.default else entries.stop
        elif self._start is not None:
            self._start = entries.stop


def _is_heading(line: str) -> bool:
    return len(line) < MAX_LINE and not _ADDRESS.search(line) and is_protocols(line)


def read_lines(lines: Iterable[str], hints: Hints, scheme: str | None = None) -> list[Entry]:
    """`scheme` is what the surroundings of these lines have said, if anything."""
    plain = _PlainLines(hints)
    section = _Section(hints, hints.default if scheme is None else scheme)
    entries: list[Entry] = []
    others: list[tuple[_Line, _Readings]] = []  # decided once all the lines are known
    for number, line in enumerate(map(str.strip, lines), 1):
        if endpoint := plain.read(line, section.scheme):
            entries.append((number, endpoint))
        elif not _BLANK.fullmatch(line):
            texts = [] if _REMARK.match(line) or _is_heading(line) else _proxies_on(line)
            first = len(entries)
            for text in texts:
                other = _Line(len(entries), number, text, section.scheme)
                others.append((other, _readings(other, hints)))
                entries.append((number, None))
            if not (_ADDRESS.search(line) or (texts and others[-1][1])):
                section.read(line, range(first, len(entries)))
    for other, chosen in _settle(others, plain.settled, hints):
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
        tail = match["tail"] or rest
        noted = None if leading else socks_in(tail) or protocols_in(tail) & {"http"}
        scheme = match["scheme"] or (hints.choose(noted) if noted else default)
        if not (endpoint := _matched(match, scheme, is_escaped=name == URL)):
            continue
        country = country_beside(lead, tail + comment)
        readings[name] = endpoint.with_options({"country": country}) if country else endpoint
        if not endpoint.user and (login := _login_in(tail, bool(leading), is_spaced)):
            is_certain, user, password = login
            with_login = make_endpoint(scheme, match["host"], str(endpoint.port), user, password)
            readings[name if is_certain else HOST_FIRST] = with_login
    return readings


def _matched(match: re.Match[str], scheme: str, *, is_escaped: bool) -> Endpoint | None:
    host, user, password = match["host"], match["user"] or "", match["password"] or ""
    # "Total:400" is a footer, and "https://example.com" a banner.
    if host.isalpha() and host != "localhost" and not (match["scheme"] or user):
        return None
    if not (match["port"] or (match["scheme"] and user)):
        return None
    if is_escaped:
        user, password = unescape(user), unescape(password)
    port = match["port"] or str(DEFAULT_PORTS.get(scheme.lower()))
    return endpoint_or_none(scheme, host, port, user, password)


def _login_in(tail: str, follows_protocol: bool, is_spaced: bool) -> tuple[bool, str, str] | None:
    """Two cells after an address: whether they are surely a login, the user and the password."""
    if socks_in(tail) and not follows_protocol:
        return None
    words = _LOGIN_IN_WORDS.fullmatch(tail) if is_spaced else None
    if follows_protocol and words and not re.search(r"[,;|]\s|^\s+[A-Z]{2}\s", tail):
        return True, words[1], words[2]  # "scheme host port user password", as in proxychains
    if cells := _LOGIN_IN_CELLS.fullmatch(tail):
        return False, cells[2], cells[3]
    if words and (follows_protocol or words[1][0].islower()):
        return False, words[1], words[2]
    return None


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
