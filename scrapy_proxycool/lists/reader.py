"""From the bytes of a list to its endpoints."""

from __future__ import annotations

import logging
import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core import values
from ..core.bulk import collector_paused
from ..core.endpoint import DEFAULT_PORTS, Endpoint, distinct
from ..core.values import ConfigError, located
from .documents import looks_like_json, read_json
from .lines import LAYOUTS, MAX_LINE, Entry, read_lines
from .protocols import Hints, socks_in, without_pointers
from .tables import HEADER_WITHIN, read_table

logger = logging.getLogger(__name__)

MAX_BYTES = 1024**3
MAX_SECONDS = 300
MAX_ENTRIES = 5_000_000
read_format = values.one_of("json", "csv", *LAYOUTS)
read_scheme = values.one_of(*DEFAULT_PORTS)

_CONVERT = "convert it to lines, CSV or JSON, or read it in a callable source"
_MARKUP = re.compile(r"\s*<[?!A-Za-z]")
_WEB_PAGE = re.compile(r"<(?:!doctype html|html|head|body)\b", re.IGNORECASE)
_YAML = re.compile(
    r"^(?:---|[\w-]+:[ \t]*(?:\n\s*(?:- |[\w-]+:\s)|\[)|[ \t]*- +\S+:)", re.MULTILINE
)


@dataclass
class Listing:
    """What was read from one source, which may take several pages."""

    entries: list[Entry] = field(default_factory=list)
    unit: str = "line"
    envelope: dict[str, Any] = field(default_factory=dict)  # what JSON says beside its records
    pages: list[int] = field(default_factory=list)  # what each has added to its entries' numbers
    unfinished: bool = False  # its last line has no line end, so it may still be being written
    doubts: list[str] = field(default_factory=list)

    def add_page(self, page: Listing) -> None:
        self.pages.append(offset := self.entries[-1][0] if self.entries else 0)
        self.entries += [(offset + number, endpoint) for number, endpoint in page.entries]
        self.unit = page.unit
        self.doubts += [each for each in page.doubts if each not in self.doubts]

    @property
    def warning(self) -> str | None:
        return "; ".join(filter(None, [self.skipped, *self.doubts])) or None

    @property
    def skipped(self) -> str | None:
        """A warning about the entries that are not proxies. It never quotes them."""
        numbers = [number for number, endpoint in self.entries if endpoint is None]
        if not numbers:
            return None
        shown = ", ".join(map(str, numbers[:20])) + (", ..." if len(numbers) > 20 else "")
        return (
            f"skipped {len(numbers)} of {len(self.entries)} as not proxies, at {self.unit} {shown}"
        )

    def endpoints(self) -> list[Endpoint]:
        endpoints = [endpoint for _, endpoint in self.entries if endpoint]
        if not endpoints:
            raise ConfigError(
                f"it holds no proxy ({self.skipped or 'it is empty'}); expected lines such as "
                "host:port or user:password@host:port, a table whose header row names host and "
                "port, or JSON"
            )
        return endpoints


def check_size(size: int, entries: int = 0) -> None:
    if size > MAX_BYTES or entries > MAX_ENTRIES:
        raise ConfigError(f"it is past the limit of 1 GiB or {MAX_ENTRIES:,} entries")


def read_file(path: str | os.PathLike[str]) -> bytes:
    """In pieces, since it may be a pipe that never ends."""
    data, deadline = bytearray(), time.monotonic() + MAX_SECONDS
    try:
        check_size(Path(path).stat().st_size)
        with Path(path).open("rb") as file:
            while chunk := file.read1(1 << 20):
                data += chunk
                check_size(len(data))
                if time.monotonic() > deadline:
                    raise ConfigError(f"it took over {MAX_SECONDS} seconds to read")
    except OSError as error:
        raise ConfigError(f"it cannot be read: {error.strerror}") from None
    return bytes(data)


def parse_file(path: str | os.PathLike[str], scheme: str | None, format: str | None) -> Listing:
    listing = parse(read_file(path), scheme, format)
    listing.doubts += filter(None, [doubt_from_name(Path(path).name, listing, scheme)])
    return listing


def doubt_from_name(name: str, listing: Listing, scheme: str | None) -> str | None:
    """Many published lists name their protocol nowhere but in the name of the file."""
    if scheme or not socks_in(name) or not _is_all_http(listing):
        return None
    return "its name says SOCKS, but it is read as HTTP proxies; set the source's 'scheme'"


def _doubt_from_banner(lines: list[str], listing: Listing, scheme: str | None) -> str | None:
    """Words that were taken to be about another list might be about this one after all."""
    banner = (line[:MAX_LINE] for line in lines[:HEADER_WITHIN] if "://" in line)
    points = any(socks_in(line) - socks_in(without_pointers(line)) for line in banner)
    if scheme or not points or not _is_all_http(listing):
        return None
    return (
        "its banner links to a SOCKS list, and its own proxies are read as HTTP; "
        "set the source's 'scheme' to be sure"
    )


def _is_all_http(listing: Listing) -> bool:
    return all(each.scheme == "http" for _, each in listing.entries if each)


def hints_for(scheme: str | None, format: str | None, gateway: str | None = None) -> Hints:
    return Hints(scheme, format if format in LAYOUTS else None, gateway)


@collector_paused()
def parse(
    data: bytes, scheme: str | None, format: str | None, gateway: str | None = None
) -> Listing:
    # A stray byte does no harm in a remark. In a login, it is refused later.
    text = data.decode("utf-8-sig", "surrogateescape")
    hints = hints_for(scheme, format, gateway)
    if format == "json" or (format != "csv" and looks_like_json(text)):
        entries, envelope = read_json(text, hints)
        check_size(0, len(entries))
        return Listing(entries, "entry", envelope)
    if _MARKUP.match(text):
        if _WEB_PAGE.search(text):
            raise ConfigError("it is a web page, not a list; the download may have needed a login")
        raise ConfigError(f"it is XML, which is not read; {_CONVERT}")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    check_size(0, text.count("\n"))
    lines = text.split("\n")
    table = read_table(lines, hints)
    if table is None and format == "csv":
        raise ConfigError("no header row names its host and port columns")
    entries = read_lines(lines, hints) if table is None else table
    if not any(endpoint for _, endpoint in entries):
        _refuse_other_formats(text[:10_000])
    listing = Listing(entries, unfinished=bool(lines[-1].strip()))
    listing.doubts += filter(None, [_doubt_from_banner(lines, listing, scheme)])
    return listing


def _refuse_other_formats(start: str) -> None:
    if "\0" in start:
        raise ConfigError("it is not UTF-8 text; save the list as UTF-8 lines, CSV or JSON")
    if _YAML.search(start):
        raise ConfigError(f"it is YAML, which is not read; {_CONVERT}")
    if any(map(looks_like_json, re.findall(r"^[\[{]\s*.", start, re.MULTILINE))):
        raise ConfigError("it has other text before its JSON; remove that text")


def read_proxies(
    path: str | os.PathLike[str], *, scheme: str | None = None, format: str | None = None
) -> list[Endpoint]:
    """The endpoints of a list file, each with a `url` and a `label`.

    `scheme` applies to entries that name none, which are otherwise HTTP proxies. `format` is
    needed only for an ambiguous file.
    Raises ConfigError, a ValueError, if the file cannot be read or holds no proxy.
    """
    with located(str(path)):
        scheme, format = scheme and read_scheme(scheme), format and read_format(format)
        listing = parse_file(path, scheme, format)
        endpoints = distinct(listing.endpoints())
    if warning := listing.warning:
        logger.warning("%s: %s", path, warning)
    return endpoints
