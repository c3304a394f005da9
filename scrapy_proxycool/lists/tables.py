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
    "password": ("password", "pass", "passwd", "pwd", "proxypassword", "proxypass"),
    "scheme": ("protocol", "protocols", "scheme", "proxytype", "type"),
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
    cells = {role: str(value) for role, value in raw.items() if value is not None}
    # In a protocol column, "https" means that CONNECT works, not TLS to the proxy.
    offered = re.findall(r"socks(?:4a?|5h?)|http", cells.get("scheme", "").lower())
    scheme = "http" if "http" in offered else max(offered, default=scheme)
    host, port = cells.get("host", "").strip(), cells.get("port", "").strip().removesuffix(".0")
    try:
        whole = (cells[role] for role in ("url", "host") if ":" in cells.get(role, ""))
        endpoint = next((each for _, each in read_lines(whole, scheme, layout) if each), None)
        if endpoint is None:
            given, separator, host = host.rpartition("://")
            endpoint = make_endpoint(given if separator else scheme, host, port, "", "")
        user, password = cells.get("user", ""), cells.get("password", "")
        endpoint = with_login(endpoint, user, password)
        return replace(endpoint, tags=values.tags(raw["tags"])) if raw.get("tags") else endpoint
    except ConfigError:
        return None


def with_login(endpoint: Endpoint, user: str, password: str) -> Endpoint:
    """The endpoint with this login, unless it has one already."""
    if endpoint.user or endpoint.password or not (user or password):
        return endpoint
    made = make_endpoint(endpoint.scheme, endpoint.host, str(endpoint.port), user, password)
    return replace(endpoint, user=user, password=password, label=made.label)


def read_table(text: str, scheme: str, layout: str | None) -> list[Entry] | None:
    """The rows under a header that names the columns, or None if there is no such header."""
    stream = io.StringIO(text, newline=None)
    for number in range(1, HEADER_WITHIN + 1):
        line = stream.readline()
        if line.startswith("#") and "port" not in line.lower():
            continue
        for delimiter in ",;\t|":
            try:
                header = next(
                    csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True), []
                )
            except csv.Error:
                continue
            # One name among empty cells is a title.
            if sum(map(bool, header)) > 1 and _has_address(header):
                return _rows(stream, delimiter, header, number, scheme, layout)
    return None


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
    except (RecursionError, ValueError):
        raise ConfigError("it is JSON, but nested too deeply or with too long a number") from None
    following = documents[0].get("next") if documents and isinstance(documents[0], dict) else None
    return read_records(records, scheme, layout), following if isinstance(following, str) else None


def _records(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or _has_address(document):
        return [document]
    nested = {key.lower(): each for key, each in document.items() if isinstance(each, list | dict)}
    keys = [key for key in _LIST_KEYS if key in nested] or list(nested)
    return _records(nested[keys[0]]) if keys else []


def read_records(records: list[Any], scheme: str, layout: str | None) -> list[Entry]:
    """Strings are read as lines, and mappings as rows."""
    lines = (record if isinstance(record, str) else "" for record in records)
    entries = read_lines(lines, scheme, layout) + [
        (number, _endpoint(record, scheme, layout) if isinstance(record, Mapping) else None)
        for number, record in enumerate(records, 1)
        if not isinstance(record, str)
    ]
    return sorted(entries, key=lambda entry: entry[0])
