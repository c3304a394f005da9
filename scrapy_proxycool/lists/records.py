"""From one row of a table, or one JSON object, to its endpoints."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ..core import values
from ..core.endpoint import Endpoint
from ..core.values import ConfigError
from .countries import country_of
from .lines import NO_DIRECT, endpoint_or_none, read_lines
from .protocols import Hints, is_protocols, protocols_in, socks_in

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
    "exit": ("exit", "exitip", "exitaddress", "outboundip", "externalip", "egressip", "publicip"),
    "country": (
        *("countrycode", "countryiso", "countryisocode", "country", "countryname", "cc"),
        *("ipdatacountrycode", "code", "geolocation", "geo", "location", "ipdata"),
    ),
}
_YES = {"1", "1.0", "true", "yes", "y", "+", "✓", "✔"}
_NO = {"", "0", "0.0", "false", "no", "n", "-", "✗", "✘"}
_OTHER_PROTOCOL = re.compile(
    r"ssr?|shadowsocks|vmess|vless|trojan|hysteria2?|tuic|wireguard|mtproto|ssh|direct"
)
_PROTOCOL_CODE = re.compile(r"s?[\d.]+|sock.*")
_FOOTER = re.compile(r"(?:sub)?totals?|sum|count|average", re.IGNORECASE)
NO_HOST = "its entries have a port but no address"


@lru_cache(maxsize=64)
def columns(header: tuple[str, ...]) -> dict[str, list[str]]:
    """For each role, the columns that can fill it, best first."""
    spelled = {re.sub(r"[\W_]", "", str(name).lower()): name for name in reversed(header)}
    if "entrypoint" in spelled:
        renamed = {"ip": "exitip", "ipaddress": "exitaddress"}
        spelled = {renamed.get(key, key): name for key, name in spelled.items()}
    return {
        role: found
        for role, names in _NAMES.items()
        if (found := [spelled[name] for name in names if name in spelled])
    }


def has_address(names: Iterable[str]) -> bool:
    return not {"host", "url"}.isdisjoint(columns(tuple(names)))


def addresses_by_protocol(record: Mapping[str, Any]) -> dict[str, str]:
    """The cells that hold an address under a protocol's name."""
    return {
        name: cell
        for name, cell in record.items()
        if isinstance(cell, str) and re.search(r"[\w\]]:\d", cell) and is_protocols(str(name))
    }


def lacks_host(record: Any) -> bool:
    if not isinstance(record, Mapping) or "host" not in columns(tuple(record)):
        return False
    return {"host", "url", "port"} & set(_fields(record)) == {"port"}


def read_record(record: Mapping[str, Any], hints: Hints, default: str) -> list[Endpoint]:
    fields = _fields(record)
    if isinstance(login := fields.get("login"), Mapping):
        fields |= _fields(login)
    elif isinstance(login, str) and ":" in login:
        fields["user"], _, fields["password"] = login.partition(":")
    cells = {role: str(value) for role, value in fields.items()}
    if "host" in cells or "url" in cells or not (found := addresses_by_protocol(record)):
        endpoints = [_endpoint(cells, hints, *_protocol(record, fields, hints, default))]
    else:
        endpoints = [
            _endpoint({"url": cell}, hints, hints.choose(protocols_in(name)), None)
            for name, cell in found.items()
        ]
    if (options := _options(record, fields)) is None:
        return []
    user, password = cells.get("user", ""), cells.get("password", "")
    whole = [with_login(each, user, password) for each in endpoints if each]
    return [each.with_options(options) for each in whole] if options else whole


def _options(record: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any] | None:
    """None if its tags cannot be read, so that the record is no proxy."""
    try:
        options: dict[str, Any] = {"tags": values.tags(fields["tags"])} if "tags" in fields else {}
        "".join(options.get("tags", ())).encode()
    except ConfigError:
        return None
    except UnicodeEncodeError:
        raise ConfigError("a tag is not UTF-8; save the list as UTF-8") from None
    if str(fields.get("rotating")).lower() in _YES:
        options["rotating"] = True
    address = str(fields.get("exit", "")).strip()
    if re.fullmatch(r"[\w.:-]*[0-9][\w.:-]*", address):  # and not "unknown"
        options["exit"] = address
    if country := _country(record):
        options["country"] = country
    return options


def with_login(endpoint: Endpoint, user: str, password: str) -> Endpoint:
    """The endpoint with this login, unless it has one already."""
    if endpoint.user or endpoint.password or not (user or password):
        return endpoint
    made = endpoint_or_none(endpoint.scheme, endpoint.host, str(endpoint.port), user, password)
    assert made
    return replace(endpoint, user=user, password=password, label=made.label)


def _fields(record: Mapping[str, Any]) -> dict[str, Any]:
    return {
        role: record[name]
        for role, names in columns(tuple(record)).items()
        for name in reversed(names)
        if record[name] not in (None, "", [])
    }


def _country(record: Mapping[str, Any]) -> str:
    """From the best column that names one, which in JSON may be inside an object for the place."""
    for name in columns(tuple(record)).get("country", ()):
        cell = record[name]
        is_place = isinstance(cell, Mapping) and "country" not in str(name).lower()
        if country := _country(cell) if is_place else country_of(cell):
            return country
    return ""


def _endpoint(
    cells: Mapping[str, str], hints: Hints, scheme: str, own_port: str | None
) -> Endpoint | None:
    for whole in (cells.get("url", ""), cells.get("host", "")):
        if whole.strip().lower().startswith("direct://"):
            raise ConfigError(NO_DIRECT)
        if ":" in whole:
            try:
                entries = read_lines([whole], hints, scheme)
            except ConfigError as error:  # the caller knows the place better
                raise ConfigError(re.sub(r"^line 1(?::| is) ", "", str(error))) from None
            if endpoint := next((each for _, each in entries if each), None):
                return endpoint
    given, separator, host = cells.get("host", hints.gateway or "").strip().rpartition("://")
    if _FOOTER.fullmatch(host):
        return None
    port = cells.get("port", own_port or "").strip().removesuffix(".0")
    return endpoint_or_none(given if given and separator else scheme, host, port, "", "")


def _text(value: Any) -> str:
    if isinstance(value, Mapping):  # {"http": false, "socks5": true}, or {"name": "socks5"}
        parts = ((key, _text(each)) for key, each in value.items())
        return " ".join(
            str(key) if text.lower() in _YES else f"{key} {text}" if socks_in(str(key)) else text
            for key, text in parts
            if text.lower() not in _NO
        )
    if isinstance(value, list | tuple):
        return " ".join(map(_text, value))
    return "" if value is None else str(value).strip()


def _protocol(
    record: Mapping[str, Any], fields: Mapping[str, Any], hints: Hints, default: str
) -> tuple[str, str | None]:
    """The record's scheme, and the port if that stands under the protocol's name."""
    stated, kind = (_text(fields.get(role)).lower() for role in ("scheme", "kind"))
    if offered := protocols_in(stated.removesuffix("://")) or protocols_in(kind):
        return hints.choose(offered), None
    if _PROTOCOL_CODE.fullmatch(stated or kind):
        return hints.in_doubt, None
    if stated or _OTHER_PROTOCOL.fullmatch(kind):
        return stated or kind, None
    return _implied(record, hints, default, has_port="port" in fields)


def _implied(
    record: Mapping[str, Any], hints: Hints, default: str, *, has_port: bool
) -> tuple[str, str | None]:
    """The same for a record that states none, from the names and values of its other columns."""
    known = columns(tuple(record))
    taken = {
        name for role, names in known.items() if role not in ("tags", "country") for name in names
    }
    rest = {str(name): _text(value) for name, value in record.items() if name not in taken}
    ports = {
        hints.choose(protocols_in(name)): text
        for name, text in rest.items()
        if is_protocols(name) and text.isdigit() and int(text[:6]) > 1
    }
    if ports and not has_port:
        scheme = hints.choose(ports)
        return scheme, ports.get(scheme)
    named = {hints.choose(protocols_in(text)) for text in rest.values() if is_protocols(text)}
    if named and not any(map(is_protocols, rest.keys() - {"https"})):
        return named.pop() if len(named) == 1 else hints.in_doubt, None
    others = {name: text for name, text in rest.items() if "port" not in name.lower().split("_")}
    return _flagged(others, named, hints, default), None


def _flagged(cells: Mapping[str, str], named: set[str], hints: Hints, default: str) -> str:
    """The scheme that columns such as "socks5: yes" come to."""
    offered, denied, is_unclear = set(named), set[str](), False
    for name, text in cells.items():
        flag = {"https"} if name.lower() == "ssl" else is_protocols(name) and protocols_in(name)
        if text.lower() in _NO:
            denied |= flag or set()
        elif flag and text.lower() in _YES:
            offered |= flag
        elif not is_protocols(text):
            is_unclear |= bool(socks_in(name) or socks_in(text))
    # Beside SOCKS, a flag for https says only that such sites can be reached.
    if offered - {"https"}:
        return hints.choose(offered - {"https"})
    if is_unclear:
        return hints.in_doubt
    return "none" if "http" in denied and not offered else default
