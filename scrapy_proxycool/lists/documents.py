"""JSON and JSON Lines, and the lists that callables return."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from ..core.values import ConfigError, located
from .lines import Entry, read_lines
from .protocols import Hints
from .records import NO_HOST, addresses_by_protocol, columns, has_address, lacks_host, read_record

_LIST_KEYS = ("results", "proxies", "data", "items", "list")
_ENVELOPES = ("meta", "metadata", "pagination", "paging", "pageinfo", "links")


def looks_like_json(text: str) -> bool:
    return bool(re.match(r'\s*(?:\{\s*["}]|\[\s*(?:["{\[\]]|$))', text))


def read_json(text: str, hints: Hints) -> tuple[list[Entry], dict[str, Any]]:
    """The entries of a JSON or JSON Lines document, and what it says around them."""
    entries: list[Entry] = []
    try:
        documents = list(_documents(text))
        groups = [group for each in documents for group in _groups(each, hints, hints.default)]
        offset = 0
        # Neighbours are read together, since one line may show how to read another.
        for scheme, alike in groupby(groups, key=itemgetter(1)):
            records = [record for some, _ in alike for record in some]
            entries += read_records(records, hints, scheme, offset)
            offset += len(records)
    except json.JSONDecodeError as error:
        raise ConfigError(f"it is not valid JSON at line {error.lineno}: {error.msg}") from None
    except ConfigError:
        raise
    except (RecursionError, ValueError):
        raise ConfigError("it is JSON, but nested too deeply or with too long a number") from None
    if not any(each for _, each in entries) and any(
        lacks_host(record) for records, _ in groups for record in records
    ):
        raise ConfigError(
            f"{NO_HOST}, as when a plan is reached through one gateway; use a download that names "
            "the gateway, or a callable that adds it"
        )
    return entries, _envelope(documents[0]) if documents else {}


def _documents(text: str) -> Iterator[Any]:
    decoder, next_value, position = json.JSONDecoder(), re.compile(r"\S").search, 0
    while start := next_value(text, position):
        document, position = decoder.raw_decode(text, start.start())
        yield document


def plain_name(name: str) -> str:
    """The same for total_pages, totalPages and Total-Pages."""
    return re.sub(r"[\W_]", "", name.lower())


def _envelope(document: Any, depth: int = 3) -> dict[str, Any]:
    """The fields beside the records, where a list says how it is paged. Outer ones win."""
    if not isinstance(document, dict) or not depth or "port" in columns(tuple(document)):
        return {}
    fields = {plain_name(key): each for key, each in document.items() if not isinstance(each, list)}
    for name in (*_ENVELOPES, *_LIST_KEYS):
        fields = _envelope(fields.get(name), depth - 1) | fields
    return fields


def _groups(document: Any, hints: Hints, scheme: str) -> Iterator[tuple[list[Any], str]]:
    """The arrays of records in a document, each with the scheme that its surroundings give it."""
    if not isinstance(document, dict):
        yield document if isinstance(document, list) else [document], scheme
        return
    nested = {key.lower(): key for key, each in document.items() if isinstance(each, list | dict)}
    keys = [nested[key] for key in _LIST_KEYS if key in nested][:1]
    if not keys and (has_address(document) or addresses_by_protocol(document)):
        yield [document], scheme
        return
    for name, key in list(nested.items()):
        if plain_name(name) in _ENVELOPES and isinstance(document[key], dict):
            del nested[name]
    if not nested:
        raise ConfigError("it holds no proxy, only an object that may be the provider's error")
    stated = columns(tuple(document)).get("scheme", [])
    for key, value in document.items():
        if isinstance(value, str) or key in stated:
            scheme = hints.after(str(value), scheme)
    # Lists under other names are taken together, and a name may be their protocol.
    for key in keys or [key for key in nested.values() if key not in stated]:
        yield from _groups(document[key], hints, hints.for_group(key, scheme))


def read_records(records: Sequence[Any], hints: Hints, scheme: str, offset: int = 0) -> list[Entry]:
    """Strings are read as lines, and mappings as rows."""
    lines = (record if isinstance(record, str) else "" for record in records)
    entries = [(offset + number, each) for number, each in read_lines(lines, hints, scheme)]
    for number, record in enumerate(records, offset + 1):
        if not isinstance(record, str):
            with located(f"entry {number}"):
                found = read_record(record, hints, scheme) if isinstance(record, Mapping) else []
            entries += [(number, each) for each in found] or [(number, None)]
    return sorted(entries, key=lambda entry: entry[0])
