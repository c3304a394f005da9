"""How proxies sign their own errors, and what each code means."""

from __future__ import annotations

import re
from typing import NamedTuple

from scrapy.http import Headers

from ..core.outcome import Sign
from ..core.states import Cause
from .fields import members, text


class Meaning(NamedTuple):
    sign: Sign
    cause: Cause


LOGIN = Meaning(Sign.PROXY_FAILED, Cause.AUTH)  # wrong, suspended or spent
UNPAID = Meaning(Sign.DENIED, Cause.AUTH)  # this site, or everything
POLICY = Meaning(Sign.DENIED, Cause.DESTINATION_HTTP)
ACCOUNT_LIMIT = Meaning(Sign.PROXY_BUSY, Cause.CONNECTION)
SITE_LIMIT = Meaning(Sign.THROTTLED, Cause.DESTINATION_HTTP)
BANNED = Meaning(Sign.REFUSED, Cause.DESTINATION_HTTP)
PROXY_FAULT = Meaning(Sign.PROXY_FAILED, Cause.CONNECTION)  # broken, or out of exits
NO_ANSWER = Meaning(Sign.UNREACHABLE, Cause.DESTINATION_HTTP)

# Codes, and the statuses that have a meaning of their own at that proxy. For the rest, _STATUSES.
CODES: dict[str, dict[Meaning, str]] = {
    "Proxy-Status": {  # RFC 9209
        POLICY: "http_request_denied destination_ip_prohibited",
        ACCOUNT_LIMIT: "connection_limit_reached",
        PROXY_FAULT: "proxy_internal_error proxy_configuration_error proxy_loop_detected",
        NO_ANSWER: """dns_timeout dns_error destination_not_found destination_ip_unroutable
            connection_refused connection_timeout tls_certificate_error""",
    },
    "Squid": {
        LOGIN: "ERR_CACHE_ACCESS_DENIED",
        POLICY: "ERR_ACCESS_DENIED ERR_FORWARDING_DENIED",
        PROXY_FAULT: "ERR_SHUTTING_DOWN ERR_SOCKET_FAILURE",
        NO_ANSWER: "ERR_DNS_FAIL ERR_CONNECT_FAIL ERR_SECURE_CONNECT_FAIL ERR_TOO_BIG",
    },
    "Zyte Smart Proxy Manager": {
        LOGIN: "bad_proxy_auth user_suspended",
        POLICY: "domain_forbidden",
        ACCOUNT_LIMIT: "too_many_conns serverbusy",
        SITE_LIMIT: "noslaves",
        BANNED: "banned",
        NO_ANSWER: "nxdomain ehostunreach econnrefused",
    },
    "Zyte API": {
        LOGIN: "/auth/key-not-found /auth/not-valid /auth/account-suspended",
        POLICY: "/download/domain-forbidden",
        ACCOUNT_LIMIT: "/limits/over-user-limit /limits/over-global-limit",
        SITE_LIMIT: "/limits/over-domain-limit /limits/over-org-domain-limit",
        BANNED: "/download/temporary-error /download/website-ban /download/internal-error 520 521",
    },
    "Bright Data": {  # its proxies' codes are numbered, and those of its Web Unlocker are words
        LOGIN: """client_10000 client_10001 client_10002 client_10010 client_10020 client_10030
            client_10040 client_10050 client_10090 client_10100 policy_20120""",
        POLICY: """client_10130 client_10250 client_10260 policy_20000 policy_20010 policy_20020
            policy_20021 policy_20030 policy_20031 policy_20040 policy_20050 policy_20051
            policy_20052 policy_20070 policy_20080 policy_20090 policy_20091 policy_20110
            policy_20130 policy_20140 policy_20250 policy_20251 policy_20260 policy_20261
            premium feature_not_active ub_bad_endpoint_robots""",
        ACCOUNT_LIMIT: "client_10110 policy_20222",
        SITE_LIMIT: "policy_20220 policy_20221 policy_20223 rate_limit sr_rate_limit",
        BANNED: "reject_block resolve_failed http_status",
        PROXY_FAULT: """client_10060 client_10061 client_10062 client_10063 peer_30030 policy_20230
            policy_20240 no_peers""",
        NO_ANSWER: "client_10120 peer_30040 target_40001 target_40011 target_40020 target_40021",
    },
    "Webshare": {
        LOGIN: "bandwidthlimit no_proxies_allocated",
        POLICY: "client_connect_forbidden_host",
        ACCOUNT_LIMIT: "client_connect_high_concurrency",
        NO_ANSWER: "target_connect_resolve_failed",
    },
    "Oxylabs": {POLICY: "403", PROXY_FAULT: "525"},
    "tinyproxy": {POLICY: "403", NO_ANSWER: "500"},
    "Privoxy": {POLICY: "403", NO_ANSWER: "404"},
}
_MEANINGS = {
    (proxy, code): meaning
    for proxy, table in CODES.items()
    for meaning, codes in table.items()
    for code in codes.split()
}
_ACCOUNT_STATUSES = {401: LOGIN, 402: UNPAID, 407: LOGIN, 429: ACCOUNT_LIMIT}
_STATUSES = {**_ACCOUNT_STATUSES, 403: POLICY, 451: POLICY}

# These providers end TLS themselves, so their errors also come from inside a tunnel.
_TUNNEL_HEADERS = {
    b"Zyte-Error-Type": "Zyte API",
    b"Zyte-Error": "Zyte API",
    b"X-Crawlera-Error": "Zyte Smart Proxy Manager",
    b"X-Brd-Err-Code": "Bright Data",
    b"X-Brd-Error-Code": "Bright Data",
}
_PLAIN_HEADERS = {b"X-Squid-Error": "Squid", b"X-Webshare-Reason": "Webshare"}
# Many APIs have a header of the same name as Oxylabs', and these statuses are about a page.
_PAGES_OWN = frozenset({400, 401, 404, 405, 406, 409, 410, 412, 415, 422})
# Nothing else is kept, since a description might quote the login.
_CODE = re.compile(r"ERR_[A-Z_]+|[a-z]+_[0-9]{5}\b|resolve_failed|[a-z_/-]+$")
_BRIGHT_DATA_CODE = re.compile(r"(client|policy|peer|target)[-_]([0-9]{5})\b")


class Mark(NamedTuple):
    proxy: str
    code: str = ""


def meaning_of(status: int, mark: Mark | None) -> Meaning:
    usual = _STATUSES.get(status, NO_ANSWER)
    # The standard has no type for a login or a rate, so both come as "denied".
    if mark is None or (mark.proxy == "Proxy-Status" and status in _ACCOUNT_STATUSES):
        return usual
    return _MEANINGS.get(mark) or _MEANINGS.get(Mark(mark.proxy, str(status)), usual)


def within_one_site(meaning: Meaning) -> Meaning:
    """The most that an error can mean if the site could have written it.

    The evidence still finds an endpoint at fault that gives such errors at several sites.
    """
    return {LOGIN: UNPAID, ACCOUNT_LIMIT: SITE_LIMIT, PROXY_FAULT: NO_ANSWER}.get(meaning, meaning)


def mark_in_tunnel(headers: Headers) -> Mark | None:
    if mark := _coded_mark(headers, _TUNNEL_HEADERS):
        return mark
    # Bright Data begins the details with a code of its own, which says more than the standard's.
    if code := _BRIGHT_DATA_CODE.match(_proxy_status(headers).get("details", "")):
        return Mark("Bright Data", f"{code[1]}_{code[2]}")
    return Mark("Bright Data") if b"X-Brd-Error" in headers else None


def mark_of(status: int, headers: Headers, body: bytes = b"") -> Mark | None:
    if mark := mark_in_tunnel(headers) or _coded_mark(headers, _PLAIN_HEADERS):
        return mark
    if error := _proxy_status(headers).get("error"):
        return Mark("Proxy-Status", _code(error))
    if b"X-Error-Description" in headers and status not in _PAGES_OWN:
        return Mark("Oxylabs")
    if text(headers, b"Server").startswith("tinyproxy") and b"Via" not in headers:
        return Mark("tinyproxy")
    if b"Server" not in headers and b"(Privoxy@" in body[:1000]:
        return Mark("Privoxy")
    return None


def _coded_mark(headers: Headers, proxies: dict[bytes, str]) -> Mark | None:
    for name, proxy in proxies.items():
        if name in headers:
            return Mark(proxy, _code(text(headers, name)))
    return None


def _proxy_status(headers: Headers) -> dict[str, str]:
    # Each hop appends its entry, so ours is the last, if it adds one. A site's CDN may add others.
    hops = list(members(headers, b"Proxy-Status"))
    return hops[-1].parameters if hops else {}


def _code(value: str) -> str:
    return match[0] if (match := _CODE.match(value[:60])) else ""
