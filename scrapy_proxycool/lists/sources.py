"""The entries of PROXYCOOL_PROXIES and PROXYCOOL_SOURCE. Loading a source blocks."""

from __future__ import annotations

import asyncio
import inspect
import logging
import pkgutil
import re
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from concurrent.futures import wait
from dataclasses import replace
from typing import Any

from ..core import values
from ..core.bulk import collector_paused
from ..core.endpoint import DIRECT, Endpoint, parse_url, relabelled
from ..core.outcome import printable
from ..core.values import ConfigError, check_names, located
from .documents import read_records
from .fetch import MAX_LIST_WAIT, fetch_listing
from .lines import NO_DIRECT, Entry
from .placeholders import check_listed, check_url
from .places import Places
from .protocols import Hints
from .reader import Listing, hints_for, parse, parse_file, read_format, read_scheme
from .records import with_login
from .threads import in_thread

logger = logging.getLogger(__name__)

MAX_DOUBTS = 3
MAX_CALL_SECONDS = 1800.0
_BARE_DIRECT = "direct:// is this machine's own address, and takes no login, host or port"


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
    "exit": values.text,
    "country": values.country,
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
        return _url_or_direct(entry)
    if isinstance(entry, Endpoint):
        if entry.is_direct and entry != DIRECT:
            raise ConfigError(_BARE_DIRECT)
        return replace(entry, label=DIRECT.label) if entry.is_direct else relabelled(entry)
    if not isinstance(entry, Mapping):
        raise ConfigError(f"expected a URL or a dict, got {type(entry).__name__}")
    options = _options(entry, {"url": values.text, **_ENDPOINT_OPTIONS})
    if "url" not in options:
        raise ConfigError("the key 'url' is missing")
    return _url_or_direct(options.pop("url")).with_options(options)


def _url_or_direct(url: str) -> Endpoint:
    check_url(url)
    try:
        return parse_url(url)
    except ConfigError:
        scheme, separator, rest = url.strip().lower().partition("://")
        if scheme != DIRECT.scheme or not separator:
            raise
    if rest:
        raise ConfigError(_BARE_DIRECT)
    return DIRECT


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
        self.places = Places([], [])
        self.patience = MAX_LIST_WAIT  # seconds for which a URL's failures are waited out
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
            endpoints = self._with_options(listing.endpoints())
            check_listed(endpoints)
            self._check_complete(listing, endpoints)
        self.endpoints, self._doubted, self._was_unfinished = endpoints, [], listing.unfinished
        numbers = (number for number, endpoint in listing.entries if endpoint)
        self.places = Places(endpoints, numbers, listing.unit, listing.pages)
        if (warning := listing.warning) and warning != self._warned:
            logger.warning("%s: %s", self, warning)
        self._warned = warning

    def _read(self) -> Listing:
        options = self._options
        scheme, format = options.get("scheme"), options.get("format")
        if self.kind == "path":
            return parse_file(options["path"], scheme, format)
        if self.kind == "url":
            url, headers = options["url"].strip(), options.get("headers", {})
            return fetch_listing(
                url, headers, scheme, format, name=str(self), patience=self.patience
            )
        # In a thread, because the caller's may already be running an event loop.
        call = in_thread(lambda: _call(options["callable"]), "proxycool-list-callable")
        if not wait([call], MAX_CALL_SECONDS).done:
            raise ConfigError(f"it has not returned after {MAX_CALL_SECONDS:g} seconds")
        result = call.result()
        if isinstance(result, str):
            result = result.encode(errors="surrogatepass")
        if isinstance(result, bytes):
            return parse(result, scheme, format)
        return _listing_of(result, hints_for(scheme, format))

    @collector_paused()
    def _with_options(self, endpoints: list[Endpoint]) -> list[Endpoint]:
        options = self._options
        if "user" in options or "password" in options:
            login = options.get("user", ""), options.get("password", "")
            endpoints = [with_login(each, *login) for each in endpoints]
        changes = {name: options[name] for name in _ENDPOINT_OPTIONS if name in options}
        return [each.with_options(changes) for each in endpoints] if changes else endpoints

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


@collector_paused()
def _listing_of(result: list[Any], hints: Hints) -> Listing:
    """Entries as PROXYCOOL_PROXIES takes them, or as any JSON list has them."""
    ours: list[Entry] = []
    for number, each in enumerate(result, 1):
        is_ours = (
            isinstance(each, Mapping)
            and "url" in each
            and set(each) - {"url"} <= set(_ENDPOINT_OPTIONS)
        )
        if is_ours or isinstance(each, Endpoint):
            with located(f"entry {number}"):
                if (endpoint := read_entry(each)).is_direct:
                    raise ConfigError(NO_DIRECT)
            ours.append((number, endpoint))
            result[number - 1] = ""
    entries = ours + read_records(result, hints, hints.default)
    return Listing(sorted(entries, key=lambda entry: entry[0]), "entry")
