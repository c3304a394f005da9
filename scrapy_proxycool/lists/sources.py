"""The entries of PROXYCOOL_PROXIES and PROXYCOOL_SOURCE. Loading a source blocks."""

from __future__ import annotations

import asyncio
import inspect
import logging
import pkgutil
import re
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from ..core import values
from ..core.endpoint import Endpoint, parse_url
from ..core.outcome import printable
from ..core.values import ConfigError, check_names, located
from .fetch import fetch_listing
from .reader import Listing, parse, read_file, read_format, read_scheme
from .tables import read_records, with_login

logger = logging.getLogger(__name__)

MAX_DOUBTS = 3


def _headers(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ConfigError("expected a dict")
    return {values.text(name): values.text(each) for name, each in value.items()}


def _callable(value: Any) -> Callable[[], Any]:
    try:
        found = value if callable(value) else pkgutil.resolve_name(values.text(value))
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"it cannot be imported: {type(error).__name__}") from None
    if not callable(found):
        raise ConfigError("it is not callable")
    return found  # type: ignore[no-any-return]


_Readers = Mapping[str, Callable[[Any], Any]]
_ENDPOINT_OPTIONS: _Readers = {
    "tags": values.tags,
    "rotating": values.flag,
    "max_concurrency": values.count,
    "max_rate": values.positive,
    "price_per_gb": values.number,
    "price_per_request": values.number,
}
_LOCATIONS: _Readers = {"path": values.path, "url": values.text, "callable": _callable}
_SOURCE_OPTIONS: _Readers = {
    **_LOCATIONS,
    **_ENDPOINT_OPTIONS,
    "scheme": read_scheme,
    "user": values.text,
    "password": values.text,
    "headers": _headers,
    "format": read_format,
}


def _options(entry: Mapping[str, Any], readers: _Readers) -> dict[str, Any]:
    check_names(entry, readers, "key")
    options = {}
    for name, value in entry.items():
        if value is not None:
            with located(name):
                options[name] = readers[name](value)
    return options


def read_entry(entry: Any) -> Endpoint:
    """One entry of PROXYCOOL_PROXIES: a URL, or a dict with a URL and options."""
    if isinstance(entry, str):
        return parse_url(entry)
    if isinstance(entry, Endpoint):
        return entry
    if not isinstance(entry, Mapping):
        raise ConfigError(f"expected a URL or a dict, got {type(entry).__name__}")
    options = _options(entry, {"url": values.text, **_ENDPOINT_OPTIONS})
    if "url" not in options:
        raise ConfigError("the key 'url' is missing")
    return replace(parse_url(options.pop("url")), **options)


class Source:
    """A file, a URL or a callable, and the last good list that it gave."""

    def __init__(self, entry: Any) -> None:
        if not isinstance(entry, Mapping):
            is_url = isinstance(entry, str) and "://" in entry
            entry = {"callable" if callable(entry) else "url" if is_url else "path": entry}
        self._options = _options(entry, _SOURCE_OPTIONS)
        kinds = [kind for kind in _LOCATIONS if kind in self._options]
        if len(kinds) != 1:
            raise ConfigError("give exactly one of 'path', 'url' and 'callable'")
        self.kind = kinds[0]
        self.endpoints: list[Endpoint] = []
        self._doubted: list[list[Endpoint]] = []  # readings in a row that looked half-written
        self._was_unfinished = False
        self._warned: str | None = None

    def __str__(self) -> str:
        location = self._options[self.kind]
        if self.kind == "callable":
            return f"{getattr(location, '__qualname__', type(location).__name__)}()"
        if self.kind == "url":  # a provider's secret may be in the login, the path or the query
            host = re.match(r"\s*\w+://(?:[^/?#]*@)?([\w.-]+(?::\d+)?)(?:[/?#]|$)", location)
            return f"the list at {host[1] if host else 'a URL'}"
        might_be_url = re.search(r"[@?]|:.*:|://", location)
        return "the list file" if might_be_url else printable(location)

    def load(self) -> None:
        """Read the source. On ConfigError, `endpoints` is still the last good list."""
        with located(str(self)):
            listing = self._read()
            endpoints = [self._with_options(each) for each in listing.endpoints()]
            self._check_complete(listing, endpoints)
        self.endpoints, self._doubted, self._was_unfinished = endpoints, [], listing.unfinished
        if listing.skipped and listing.skipped != self._warned:
            logger.warning("%s: %s", self, listing.skipped)
        self._warned = listing.skipped

    def _read(self) -> Listing:
        options = self._options
        scheme, format = options.get("scheme", "http"), options.get("format")
        if self.kind == "path":
            return parse(read_file(options["path"]), scheme, format)
        if self.kind == "url":
            return fetch_listing(options["url"].strip(), options.get("headers", {}), scheme, format)
        # In a thread, because the caller's may already be running an event loop.
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(_call, options["callable"]).result()
        if isinstance(result, str | bytes):
            return parse(result.encode() if isinstance(result, str) else result, scheme, format)
        return _listing_of(result, scheme, format)

    def _with_options(self, endpoint: Endpoint) -> Endpoint:
        options = self._options
        endpoint = with_login(endpoint, options.get("user", ""), options.get("password", ""))
        changes = {name: options[name] for name in _ENDPOINT_OPTIONS if name in options}
        if "tags" in changes and endpoint.tags:
            changes["tags"] |= endpoint.tags
        return replace(endpoint, **changes) if changes else endpoint

    def _check_complete(self, listing: Listing, endpoints: list[Endpoint]) -> None:
        """A file that looks half-written is believed once it reads the same again, or persists."""
        old = self.endpoints
        if self.kind != "path" or listing.unit != "line" or not old or endpoints == old:
            return
        last = listing.entries[-1][1]
        whole_lines = endpoints[:-1] if listing.unfinished and last else endpoints
        lost_its_end = len(whole_lines) < len(old) and whole_lines == old[: len(whole_lines)]
        lost_line_end = listing.unfinished and not self._was_unfinished
        if lost_line_end and lost_its_end and _is_cut(last, old):
            raise ConfigError("it stops in the middle of a line")
        confirmed = self._doubted[-1:] == [endpoints] or len(self._doubted) >= MAX_DOUBTS
        if (lost_its_end or lost_line_end or len(endpoints) < len(old) / 2) and not confirmed:
            self._doubted.append(endpoints)
            raise ConfigError(
                "it may be half-written, and will be taken if it reads the same again"
            )


def _is_cut(last: Endpoint | None, old: list[Endpoint]) -> bool:
    """Whether an unfinished last line is no proxy, or only the beginning of a known one."""
    if last is None:
        return True
    return last not in old and any(
        each.address.startswith(last.address)
        and each.user.startswith(last.user)
        and each.password.startswith(last.password)
        for each in old
    )


def _call(function: Callable[[], Any]) -> Any:
    async def collect(result: Any) -> Any:
        if isinstance(result, AsyncIterable):
            return [each async for each in result]
        return await result

    try:
        result = function()
        if inspect.isawaitable(result) or isinstance(result, AsyncIterable):
            result = asyncio.run(collect(result))
        if isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping):
            return list(result)
    except Exception as error:  # its text may quote a password
        raise ConfigError(f"it raised {type(error).__name__}") from None
    if not isinstance(result, str | bytes):
        raise ConfigError(f"expected it to return a list or text, got {type(result).__name__}")
    return result


def _listing_of(result: list[Any], scheme: str, format: str | None) -> Listing:
    """Entries as PROXYCOOL_PROXIES takes them, or as any JSON list has them."""
    entries = dict(read_records(result, scheme, format if format not in ("csv", "json") else None))
    for number, each in enumerate(result, 1):
        ours = (
            isinstance(each, Mapping)
            and "url" in each
            and set(each) - {"url"} <= set(_ENDPOINT_OPTIONS)
        )
        if ours or isinstance(each, Endpoint):
            with located(f"entry {number}"):
                entries[number] = read_entry(each)
    return Listing(list(entries.items()), "entry")
