"""A proxy URL, and the label that stands for it wherever the login must not appear."""

from __future__ import annotations

import hashlib
import ipaddress
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from operator import attrgetter
from typing import Any, Final, NamedTuple
from urllib.parse import quote, unquote

from .values import ConfigError

SESSION, COUNTRY = "{session}", "{country}"
DEFAULT_PORTS = {
    "http": 80,
    "https": 443,
    "socks4": 1080,
    "socks4a": 1080,
    "socks5": 1080,
    "socks5h": 1080,
}
NO_TAGS: frozenset[str] = frozenset()
GIGABYTE = 10**9
_SINGLE_OPTIONS = (
    "max_concurrency",
    "max_rate",
    "price_per_gb",
    "price_per_request",
    "exit",
    "country",
)
_OPTIONS = attrgetter("tags", "rotating", *_SINGLE_OPTIONS)

_URL = re.compile(
    r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9]*)://)?(?:(?P<login>.*)@)?"
    r"(?P<host>\[[^\]]*\]|[^:/@]*)(?::(?P<port>[^/]*))?/?",
    re.DOTALL,
)
_HOST_PART = r"(?:[\w-]|\{session\}|\{country\})+"
_HOST_NAME = re.compile(rf"{_HOST_PART}(?:\.{_HOST_PART})*\.?", re.ASCII)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_OCTET = r"(?:1[0-9][0-9]|2[0-4][0-9]|25[0-5]|[1-9][0-9]|[0-9])"
_IPV4 = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}", re.ASCII)
# Parts of a URL that are valid and normal as they stand, and that nothing else can be taken for.
_WORD = "[A-Za-z0-9_.~+=!*$&{}-]"
PLAIN = {
    "scheme": rf"(?:(?P<scheme>{'|'.join(DEFAULT_PORTS)})://|)",
    "login": rf"(?P<user>{_WORD}+):(?![0-9]{{1,5}}(?!{_WORD}))(?P<password>{_WORD}*)",
    "address": (
        rf"(?P<host>{_OCTET}\.{_OCTET}\.{_OCTET}\.{_OCTET}|(?:[a-z0-9-]{{1,40}}\.){{1,5}}[a-z]{{1,40}})"
        r":(?P<port>[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3})"
    ),
}
PLAIN_URL = re.compile("{scheme}(?:{login}@|){address}".format_map(PLAIN))


class BrokenLogin(ConfigError):
    """The address is a proxy's, but the login is not text."""


# Final rather than frozen, which takes three times as long to build, for lists of a million.
@dataclass(slots=True, repr=False, unsafe_hash=True)
class Endpoint:
    """One proxy URL, login included."""

    scheme: Final[str]
    host: Final[str]
    port: Final[int]
    user: Final[str] = ""
    password: Final[str] = ""
    label: Final[str] = field(default="", compare=False)
    tags: Final[frozenset[str]] = field(default=NO_TAGS, compare=False)
    rotating: Final[bool] = field(default=False, compare=False)
    max_concurrency: Final[int | None] = field(default=None, compare=False)
    max_rate: Final[float | None] = field(default=None, compare=False)
    price_per_gb: Final[float] = field(default=0.0, compare=False)
    price_per_request: Final[float] = field(default=0.0, compare=False)
    exit: Final[str] = field(default="", compare=False)  # the same for those that are one address
    country: Final[str] = field(default="", compare=False)  # or the default for its {country}

    def __repr__(self) -> str:
        return f"<Endpoint {self.label}>"

    @property
    def is_direct(self) -> bool:
        return self.scheme == DIRECT.scheme

    @property
    def has_login(self) -> bool:
        return bool(self.user or self.password)

    @property
    def is_priced(self) -> bool:
        return bool(self.price_per_gb or self.price_per_request)

    @property
    def options(self) -> tuple[object, ...]:
        """All that a list says of it beyond its URL."""
        return _OPTIONS(self)

    def with_options(self, options: Mapping[str, Any]) -> Endpoint:
        """With these options in place of its own, except that tags add up."""
        if _OPTIONS(self) == _NO_OPTIONS:  # several times quicker than replace()
            return Endpoint(
                self.scheme, self.host, self.port, self.user, self.password, self.label, **options
            )
        return replace(self, **{**options, "tags": self.tags | options.get("tags", NO_TAGS)})

    def price(self, size: float) -> float:
        """Of one request that moves `size` bytes."""
        return self.price_per_request + self.price_per_gb * size / GIGABYTE

    @property
    def address(self) -> str:
        """The URL without its login."""
        return f"{self.scheme}://{self.host}:{self.port}" if self.host else DIRECT.label

    @property
    def url(self) -> str:
        """The whole URL, its login percent-encoded. This is a secret."""
        if not self.has_login:
            return self.address
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}"
        return f"{self.scheme}://{login}@{self.host}:{self.port}"

    @property
    def has_placeholder(self) -> bool:
        return SESSION in self.user or SESSION in self.password or SESSION in self.host

    @property
    def takes_country(self) -> bool:
        return COUNTRY in self.user or COUNTRY in self.password or COUNTRY in self.host

    def for_session(self, session_id: str) -> Endpoint:
        return self._filled(SESSION, session_id)

    def for_country(self, country: str) -> Endpoint:
        return self._filled(COUNTRY, country) if self.takes_country else self

    def _filled(self, placeholder: str, value: str) -> Endpoint:
        return replace(
            self,
            host=self.host.replace(placeholder, value),
            user=self.user.replace(placeholder, value),
            password=self.password.replace(placeholder, value),
        )


def place_of(tags: frozenset[str], country: str) -> frozenset[str]:
    """A session's key has an exit for each of these."""
    return tags | {f"{COUNTRY}={country}"} if country else tags


class Kind(NamedTuple):
    """Which endpoints could carry a page."""

    tags: frozenset[str]
    carries: Callable[[Endpoint], bool]  # its download handler's say
    country: str = ""  # that it must leave from
    spare_country: str = ""  # if any will do, one for a {country} that has no default

    @property
    def place(self) -> frozenset[str]:
        return place_of(self.tags, self.country)

    def matches(self, endpoint: Endpoint) -> bool:
        if not (self.tags <= endpoint.tags and self.carries(endpoint)):
            return False
        if endpoint.takes_country:
            return bool(self.country_at(endpoint))
        return not self.country or self.country == endpoint.country

    def country_at(self, endpoint: Endpoint) -> str:
        """The country that the page leaves from through this endpoint, if that is known."""
        if endpoint.takes_country:
            return self.country or endpoint.country or self.spare_country
        return endpoint.country


# The machine's own address. No URL parses to it, so that a list can never name it.
DIRECT = Endpoint("direct", "", 0, label="direct://")
_NO_OPTIONS = DIRECT.options


def make_endpoint(scheme: str, host: str, port: str, user: str, password: str) -> Endpoint:
    """Check the parts of a proxy URL. Errors never quote them: any may be a misplaced password."""
    scheme = scheme.lower()
    if scheme not in DEFAULT_PORTS:
        raise ConfigError(f"the scheme is not one of {', '.join(DEFAULT_PORTS)}")
    if not is_port(port):
        raise ConfigError("the port is not a number from 1 to 65535")
    if (host_name := normal_host(host)) is None:
        raise ConfigError("the host is neither a name nor an IP address")
    if not (login := user + password).isascii() and _SURROGATE.search(login):
        raise BrokenLogin("the login is not valid Unicode")
    label = _label(scheme, host_name, int(port), user, password)
    return Endpoint(scheme, host_name, int(port), user, password, label=label)


def plain_endpoint(parts: tuple[str, ...], default_scheme: str) -> Endpoint:
    """From the groups of PLAIN_URL, which need no checks."""
    scheme, user, password, host, port = parts
    scheme = scheme or default_scheme
    label = _label(scheme, host, port, user, password)
    return Endpoint(scheme, host, int(port), user, password, label)


def parse_url(url: str, default_scheme: str = "http") -> Endpoint:
    if match := PLAIN_URL.fullmatch(url):
        return plain_endpoint(match.groups(""), default_scheme)
    match = _URL.fullmatch(url.strip())
    if not match:
        raise ConfigError("it does not look like scheme://user:password@host:port")
    scheme, login, host, port = match.groups()
    if login and ("://" in login or "\n" in login):
        raise ConfigError("it looks like several URLs; percent-encode a login that has '://' in it")
    if port is None:
        if scheme is None:
            raise ConfigError("it has neither a scheme nor a port")
        port = str(DEFAULT_PORTS.get(scheme.lower()))
    user, _, password = (login or "").partition(":")
    return make_endpoint(scheme or default_scheme, host, port, unescape(user), unescape(password))


def split_urls(text: str, separators: str = ",") -> list[str]:
    """Split at white space and at separators, except those within a password."""
    parts = re.split(rf"\s|[{separators}](?![^:\s/]{{0,200}}@)", text)
    return [part for part in parts if part]


def unescape(part: str) -> str:
    try:
        return unquote(part, errors="strict") if "%" in part else part
    except UnicodeDecodeError:
        return part  # "50%de" was never percent-encoded


def is_port(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 6 and 0 < int(text) < 65536


def normal_host(host: str) -> str | None:
    if _IPV4.fullmatch(host):
        return host
    if ":" in host:
        try:
            address = ipaddress.IPv6Address(host.removeprefix("[").removesuffix("]"))
        except ValueError:
            return None
        return None if address.scope_id else f"[{address}]"
    numeric = host.rstrip(".").rpartition(".")[2].isdigit()
    return host.lower() if len(host) < 254 and not numeric and _HOST_NAME.fullmatch(host) else None


def distinct(endpoints: Iterable[Endpoint]) -> list[Endpoint]:
    """Merge repeats of one URL, and number the labels of different URLs that share one."""
    listed = list(endpoints)
    uses = Counter(map(attrgetter("label"), listed))
    if len(uses) == len(listed):
        return listed
    shared = {label for label, times in uses.items() if times > 1}
    merged = _merge(each for each in listed if each.label in shared)
    kept = (merged.pop(each, None) if each.label in shared else each for each in listed)
    return [each for each in kept if each]


def _merge(endpoints: Iterable[Endpoint]) -> dict[Endpoint, Endpoint]:
    merged: dict[Endpoint, Endpoint] = {}
    for endpoint in endpoints:
        first = merged.setdefault(endpoint, endpoint)
        if first is not endpoint and first.options != endpoint.options:
            merged[endpoint] = replace(
                first,
                tags=first.tags | endpoint.tags,
                rotating=first.rotating or endpoint.rotating,
                **{
                    name: getattr(first, name) or getattr(endpoint, name)
                    for name in _SINGLE_OPTIONS
                },
            )
    labels: dict[str, Iterator[str]] = {}
    # In an order of their own, so that a list which is shuffled keeps its labels.
    logins = (each for each in merged if each.has_login)
    for key in sorted(logins, key=attrgetter("user", "password")):
        label = next(labels.setdefault(key.label, labels_like(key)))
        merged[key] = replace(merged[key], label=label)
    return merged


def relabelled(each: Endpoint) -> Endpoint:
    return replace(each, label=next(labels_like(each)))


def labels_like(each: Endpoint) -> Iterator[str]:
    """Its label, and then those for other logins that would have the same."""
    yield (label := _label(each.scheme, each.host, each.port, each.user, each.password))
    yield from (f"{label}-{number}" for number in count(2))


def _label(scheme: str, host: str, port: int | str, user: str, password: str) -> str:
    address = f"{host}:{port}" if scheme == "http" else f"{scheme}://{host}:{port}"
    if not (user or password):
        return address
    # A digest of the password would let anyone test guesses. A user name that has no password is
    # one itself, and any other is hidden because some providers put the API key there.
    account = f"{address}\0{user if password else ''}".encode()
    return f"{address}#{hashlib.sha256(account).hexdigest()[:10]}"
