"""CSV and TSV with a header row."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Sequence

from ..core.values import ConfigError, located
from .lines import Entry
from .protocols import Hints, is_protocols
from .records import addresses_by_protocol, columns, has_address, read_record

HEADER_WITHIN = 50  # lines


def read_table(lines: Sequence[str], hints: Hints) -> list[Entry] | None:
    """The rows under a header that names the columns, or None if there is no such header."""
    candidates = []
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        following = [each for each in lines[number : number + 9] if each.strip()]
        for delimiter in ",;\t|":
            header = _cells(line.lstrip("# "), delimiter)
            if sum(map(bool, header)) < 2:
                continue
            if weight := _weight(header, [_cells(each, delimiter) for each in following]):
                candidates.append((weight, number, delimiter, header))
    if not candidates:
        return None
    _, number, delimiter, header = max(candidates, key=lambda each: each[0])
    scheme = hints.default
    for title in lines[: number - 1]:
        scheme = hints.after(title, scheme)
    rows = (f"{line}\n" for line in lines[number:])
    return _rows(rows, delimiter, header, number, hints, scheme)


def _weight(header: list[str], rows: list[list[str]]) -> int:
    """How many columns it names, or 0 if it is no header."""
    fitting = [dict(zip(header, row, strict=True)) for row in rows if len(row) == len(header)]
    if not has_address(header):
        is_data = any(re.search(r"\d\d|:\d", cell) for cell in header)
        has_addresses = any(map(addresses_by_protocol, fitting))
        return sum(map(is_protocols, header)) if has_addresses and not is_data else 0
    # A title can hold a known name too, but a header has more, or rows of its own width.
    roles = columns(tuple(header)).items()
    known = len({names[0] for role, names in roles if role != "country"})  # titles name that too
    return known if known > 1 or (rows and len(rows[0]) == len(header)) else 0


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _rows(
    lines: Iterable[str], delimiter: str, header: list[str], offset: int, hints: Hints, scheme: str
) -> list[Entry]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    used = [name for names in columns(tuple(header)).values() for name in names]
    used += filter(is_protocols, header)
    entries: list[Entry] = []
    try:
        for row in reader:
            cells, number = [cell.strip() for cell in row], offset + reader.line_num
            if not any(cells) or cells[0].startswith("#"):
                continue
            record = dict(zip(header, cells, strict=False))
            if any("\n" in record.get(name, "") for name in used):
                raise ConfigError(f"a quote is left open before line {number}")
            with located(f"line {number}"):
                # A surplus cell means that a delimiter in a password has shifted the columns.
                found = [] if any(cells[len(header) :]) else read_record(record, hints, scheme)
            entries += [(number, each) for each in found] or [(number, None)]
    except csv.Error:
        raise ConfigError(f"line {offset + reader.line_num} is not valid CSV") from None
    return entries
