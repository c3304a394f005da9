"""From the bytes of a list to its endpoints."""

from __future__ import annotations

import logging
import os
import re
import time
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path

from ..core import values
from ..core.endpoint import DEFAULT_PORTS, Endpoint, distinct
from ..core.values import ConfigError, located
from .lines import LAYOUTS, Entry, read_lines
from .tables import looks_like_json, read_json, read_table

logger = logging.getLogger(__name__)

MAX_BYTES = 1024**3
MAX_SECONDS = 300
MAX_ENTRIES = 5_000_000
read_format = values.one_of("json", "csv", *LAYOUTS)
read_scheme = values.one_of(*DEFAULT_PORTS)


@dataclass
class Listing:
    """What was read from one source, which may take several pages."""

    entries: list[Entry] = field(default_factory=list)
    unit: str = "line"
    next_page: str | None = None
    unfinished: bool = False  # its last line has no line end, so it may still be being written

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


def read_limited(stream: BufferedIOBase) -> bytes:
    data, deadline = bytearray(), time.monotonic() + MAX_SECONDS
    while chunk := stream.read1(1 << 20):
        data += chunk
        check_size(len(data))
        if time.monotonic() > deadline:
            raise ConfigError(f"it took over {MAX_SECONDS} seconds to read")
    return bytes(data)


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        check_size(Path(path).stat().st_size)
        with Path(path).open("rb") as file:
            return read_limited(file)
    except OSError as error:
        raise ConfigError(f"it cannot be read: {error.strerror}") from None


def parse(data: bytes, scheme: str, format: str | None) -> Listing:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"line {line} is not UTF-8; save the list as UTF-8") from None
    layout = format if format in LAYOUTS else None
    if format == "json" or (format != "csv" and looks_like_json(text)):
        entries, next_page = read_json(text, scheme, layout)
        check_size(0, len(entries))
        return Listing(entries, "entry", next_page)
    check_size(0, max(text.count("\n"), text.count("\r")))
    if re.match(r"\s*<(?:!doctype|html)", text, re.IGNORECASE):
        raise ConfigError("it is a web page, not a list; the download may have needed a login")
    lines = re.split(r"\r\n|\r|\n", text)
    table = read_table(text, scheme, layout)
    if table is None and format == "csv":
        raise ConfigError("no header row names its host and port columns")
    entries = read_lines(lines, scheme, layout) if table is None else table
    return Listing(entries, unfinished=bool(lines[-1].strip()))


def read_proxies(
    path: str | os.PathLike[str], *, scheme: str = "http", format: str | None = None
) -> list[Endpoint]:
    """The endpoints of a list file, each with a `url` and a `label`.

    `scheme` applies to entries that name none. `format` is needed only for an ambiguous file.
    Raises ConfigError, a ValueError, if the file cannot be read or holds no proxy.
    """
    with located(str(path)):
        listing = parse(read_file(path), read_scheme(scheme), format and read_format(format))
        endpoints = distinct(listing.endpoints())
    if listing.skipped:
        logger.warning("%s: %s", path, listing.skipped)
    return endpoints
