"""A proxy URL, and the label that stands for it wherever the login must not appear."""

from __future__ import annotations

import hashlib
import ipaddress
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote

from .values import ConfigError

SESSION = "{session}"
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
_LIMITS_AND_PRICES = ("max_concurrency", "max_rate", "price_per_gb", "price_per_request")

_URL = re.compile(
    r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9]*)://)?(?:(?P<login>.*)@)?"
    r"(?P<host>\[[^\]]*\]|[^:/@]*)(?::(?P<port>[^/]*))?/?",
    re.DOTALL,
)
_HOST_NAME = re.compile(r"(?:[\w-]|\{session\})+(?:\.(?:[\w-]|\{session\})+)*\.?", re.ASCII)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}", re.ASCII)


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    """One proxy URL, login included."""

    scheme: str
    host: str
    port: int
    user: str = ""
    password: str = ""
    tags: frozenset[str] = field(default=NO_TAGS, compare=False)
    rotating: bool = field(default=False, compare=False)
    max_concurrency: int | None = field(default=None, compare=False)
    max_rate: float | None = field(default=None, compare=False)
    price_per_gb: float = field(default=0.0, compare=False)
    price_per_request: float = field(default=0.0, compare=False)
    label: str = field(default="", compare=False)

    def __repr__(self) -> str:
        return f"<Endpoint {self.label}>"

    @property
    def is_direct(self) -> bool:
        return self.scheme == DIRECT.scheme

    @property
    def is_priced(self) -> bool:
        return bool(self.price_per_gb or self.price_per_request)

    @property
    def options(self) -> tuple[object, ...]:
        """All that a list says of it beyond its URL."""
        return tuple(getattr(self, name) for name in ("tags", "rotating", *_LIMITS_AND_PRICES))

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
        if not (self.user or self.password):
            return self.address
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}"
        return f"{self.scheme}://{login}@{self.host}:{self.port}"

    @property
    def has_placeholder(self) -> bool:
        return SESSION in self.user or SESSION in self.password or SESSION in self.host

    def for_session(self, session_id: str) -> Endpoint:
        return replace(
            self,
            host=self.host.replace(SESSION, session_id),
            user=self.user.replace(SESSION, session_id),
            password=self.password.replace(SESSION, session_id),
        )


# The machine's own address. No URL parses to it, so that a list can never name it.
DIRECT = Endpoint("direct", "", 0, label="direct://")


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
        raise ConfigError("the login is not valid Unicode")
    label = _label(scheme, host_name, int(port), user, password, digits=8)
    return Endpoint(scheme, host_name, int(port), user, password, label=label)


def parse_url(url: str, default_scheme: str = "http") -> Endpoint:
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
    """Merge repeats of one URL, and lengthen the labels of different URLs that share one."""
    merged: dict[Endpoint, Endpoint] = {}
    for endpoint in endpoints:
        first = merged.setdefault(endpoint, endpoint)
        if first is not endpoint:
            merged[endpoint] = replace(
                first,
                tags=first.tags | endpoint.tags,
                rotating=first.rotating or endpoint.rotating,
                **{
                    name: getattr(first, name) or getattr(endpoint, name)
                    for name in _LIMITS_AND_PRICES
                },
            )
    uses = Counter(endpoint.label for endpoint in merged)
    return [
        each
        if uses[each.label] == 1
        else replace(
            each, label=_label(each.scheme, each.host, each.port, each.user, each.password, 16)
        )
        for each in merged.values()
    ]


def _label(scheme: str, host: str, port: int, user: str, password: str, digits: int) -> str:
    address = f"{host}:{port}" if scheme == "http" else f"{scheme}://{host}:{port}"
    if not (user or password):
        return address
    # The user name is left out too: some providers put the API key there.
    login = f"{address}\0{user}\0{password}".encode()
    return f"{address}#{hashlib.sha256(login).hexdigest()[:digits]}"
