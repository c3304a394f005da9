"""Lists whose fields have names: CSV or TSV with a header row, and JSON."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ..core import values
from ..core.endpoint import Endpoint, make_endpoint
from ..core.values import ConfigError
from .lines import Entry, read_lines

HEADER_WITHIN = 50  # lines

# Earlier names win. An "ip" comes last because beside an entry point it is the exit's address.
_NAMES = {
    "url": ("proxy", "proxyurl", "url", "ipport", "hostport"),
    "host": (
        "entrypoint",
        "proxyaddress",
        "proxyhost",
        "host",
        "hostname",
        "server",
        "endpoint",
        "proxy",
        "address",
        "proxyip",
        "ipaddress",
        "ip",
    ),
    "port": ("port", "proxyport", "httpport", "portnumber"),
    "user": ("username", "user", "login", "proxyusername", "proxyuser", "proxylogin"),
    "password": ("password", "pass", "passwd", "pwd", "proxypassword", "proxypass", "proxypwd"),
    "login": ("auth", "credentials", "loginpassword", "userpass", "usernamepassword"),
    "scheme": ("protocol", "protocols", "scheme"),
    "kind": ("proxytype", "type"),  # a protocol, or something like "residential"
    "rotating": ("rotating",),
    "tags": ("tags",),
}
_LIST_KEYS = ("results", "proxies", "data", "items", "list")


@lru_cache(maxsize=64)
def _columns(header: tuple[str, ...]) -> dict[str, str]:
    spelled = {re.sub(r"[\W_]", "", name.lower()): name for name in reversed(header)}
    return {
        role: found[0]
        for role, names in _NAMES.items()
        if (found := [spelled[name] for name in names if name in spelled])
    }


def _endpoint(record: Mapping[str, Any], scheme: str, layout: str | None) -> Endpoint | None:
    raw = {role: record[name] for role, name in _columns(tuple(record)).items()}
    if isinstance(login := raw.get("login"), Mapping):
        raw |= {role: login[name] for role, name in _columns(tuple(login)).items()}
    elif isinstance(login, str) and ":" in login:
        raw["user"], _, raw["password"] = login.partition(":")
    cells = {role: str(value) for role, value in raw.items() if value not in (None, [])}
    scheme = _scheme(cells.get("scheme") or cells.get("kind", "")) or cells.get("scheme") or scheme
    host, port = cells.get("host", "").strip(), cells.get("port", "").strip().removesuffix(".0")
    try:
        whole = (cells[role] for role in ("url", "host") if ":" in cells.get(role, ""))
        endpoint = next((each for _, each in read_lines(whole, scheme, layout) if each), None)
        if endpoint is None:
            given, separator, host = host.rpartition("://")
            endpoint = make_endpoint(given if separator else scheme, host, port, "", "")
        endpoint = with_login(endpoint, cells.get("user", ""), cells.get("password", ""))
        if raw.get("tags"):
            endpoint = replace(endpoint, tags=values.tags(raw["tags"]))
    except ConfigError:
        return None
    rotating = cells.get("rotating", "").lower() in ("true", "yes", "1")
    return replace(endpoint, rotating=True) if rotating else endpoint


def _scheme(protocols: str) -> str | None:
    """In a protocol column, "https" means that CONNECT works, not TLS to the proxy."""
    offered = re.findall(r"socks(?:4a?|5h?)?|http", protocols.lower().replace(" ", ""))
    best = "http" if "http" in offered else max(offered, default=None)
    return "socks5" if best == "socks" else best


def with_login(endpoint: Endpoint, user: str, password: str) -> Endpoint:
    """The endpoint with this login, unless it has one already."""
    if endpoint.user or endpoint.password or not (user or password):
        return endpoint
    made = make_endpoint(endpoint.scheme, endpoint.host, str(endpoint.port), user, password)
    return replace(endpoint, user=user, password=password, label=made.label)


def read_table(text: str, scheme: str, layout: str | None) -> list[Entry] | None:
    """The rows under a header that names the columns, or None if there is no such header."""
    lines = io.StringIO(text, newline=None).readlines()
    candidates = []
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        following = next((each for each in lines[number : number + 9] if each.strip()), "")
        for delimiter in ",;\t|":
            header = _cells(line.lstrip("# "), delimiter)
            if sum(map(bool, header)) < 2 or not _has_address(header):
                continue
            # A title can hold a known name too, but a header has more, or rows of its own width.
            known = len(set(_columns(tuple(header)).values()))
            if known > 1 or len(_cells(following, delimiter)) == len(header):
                candidates.append((known, number, delimiter, header))
    if not candidates:
        return None
    _, number, delimiter, header = max(candidates, key=lambda each: each[0])
    return _rows(lines[number:], delimiter, header, number, scheme, layout)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _has_address(names: Iterable[str]) -> bool:
    return not {"host", "url"}.isdisjoint(_columns(tuple(names)))


def _rows(
    lines: Iterable[str],
    delimiter: str,
    header: list[str],
    offset: int,
    scheme: str,
    layout: str | None,
) -> list[Entry]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    entries: list[Entry] = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not cells[0].startswith("#"):
                record = dict(zip(header, cells, strict=False))
                if any("\n" in record.get(name, "") for name in _columns(tuple(header)).values()):
                    raise ConfigError(
                        f"a quote is left open before line {offset + reader.line_num}"
                    )
                # A surplus cell means that a delimiter in a password has shifted the columns.
                endpoint = None if any(cells[len(header) :]) else _endpoint(record, scheme, layout)
                entries.append((offset + reader.line_num, endpoint))
    except csv.Error:
        raise ConfigError(f"line {offset + reader.line_num} is not valid CSV") from None
    return entries


def looks_like_json(text: str) -> bool:
    return bool(re.match(r'\s*(?:\{\s*["}]|\[\s*(?:["{\[\]]|$))', text))


def read_json(text: str, scheme: str, layout: str | None) -> tuple[list[Entry], str | None]:
    """The entries of a JSON or JSON Lines document, and the URL of its next page."""
    decoder, documents, position = json.JSONDecoder(), [], 0
    next_value = re.compile(r"\S").search
    try:
        while start := next_value(text, position):
            document, position = decoder.raw_decode(text, start.start())
            documents.append(document)
        records = [record for document in documents for record in _records(document)]
    except json.JSONDecodeError as error:
        raise ConfigError(f"it is not valid JSON at line {error.lineno}: {error.msg}") from None
    except ConfigError:
        raise
    except (RecursionError, ValueError):
        raise ConfigError("it is JSON, but nested too deeply or with too long a number") from None
    following = documents[0].get("next") if documents and isinstance(documents[0], dict) else None
    return read_records(records, scheme, layout), following if isinstance(following, str) else None


def _records(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    nested = {key.lower(): each for key, each in document.items() if isinstance(each, list | dict)}
    if keys := [key for key in _LIST_KEYS if key in nested]:
        return _records(nested[keys[0]])
    if _has_address(document):
        return [document]
    if not nested:
        raise ConfigError("it holds no proxy, only an object that may be the provider's error")
    # Lists under other names are taken together, and a name may be their protocol.
    return [
        _with_protocol(record, _scheme(key))
        for key, each in nested.items()
        for record in _records(each)
    ]


def _with_protocol(record: Any, scheme: str | None) -> Any:
    if scheme is None:
        return record
    return (
        {"protocol": scheme, **record}
        if isinstance(record, dict)
        else {"protocol": scheme, "url": record}
    )


def read_records(records: list[Any], scheme: str, layout: str | None) -> list[Entry]:
    """Strings are read as lines, and mappings as rows."""
    lines = (record if isinstance(record, str) else "" for record in records)
    entries = read_lines(lines, scheme, layout) + [
        (number, _endpoint(record, scheme, layout) if isinstance(record, Mapping) else None)
        for number, record in enumerate(records, 1)
        if not isinstance(record, str)
    ]
    return sorted(entries, key=lambda entry: entry[0])
