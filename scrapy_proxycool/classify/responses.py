"""What a status and its headers show, and whether the proxy or the site sent them."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime

from scrapy.http import Headers, Response

from ..core.outcome import SERVED, Outcome, Reach, Sign, printable
from ..core.policy import Policy
from ..core.states import Cause, Phase

_SITE_DOWN = frozenset({502, 503, 504, 521, 522, 523, 524})
_CHALLENGES = {
    b"Cf-Mitigated": (b"challenge",),
    b"X-Amzn-Waf-Action": (b"challenge", b"captcha"),
    b"X-Vercel-Mitigated": (b"challenge", b"deny"),
}
_PROVIDER_HEADERS = (
    b"X-Squid-Error",
    b"X-Crawlera-Error",
    b"Zyte-Error-Type",
    b"X-Brd-Err-Code",
    b"X-Error-Description",
    b"X-Webshare-Reason",
)
# Errors after which the site cannot have seen the request.
_NEVER_CONNECTED = re.compile(
    r"dns_|destination_|connection_(refused|timeout|limit)|tls_|http_request_denied|proxy_(conf|loop)"
    r"|ERR_(CONNECT_FAIL|DNS_FAIL|CANNOT_FORWARD|ACCESS_DENIED|SECURE_CONNECT_FAIL)"
    r"|tinyproxy|Privoxy"
)
_PROXYS_OWN_TROUBLE = re.compile(r"proxy_|connection_limit_reached|too_many_conns|over-user-limit")


def classify_response(response: Response, policy: Policy, *, tunnelled: bool) -> Outcome:
    """Whatever comes through a tunnel is the site's, whichever proxy's marks it bears."""
    status, headers = response.status, response.headers
    if status >= 400 and not tunnelled:
        mark = _proxy_mark(response)
        # Proxies add Via, and drop Proxy-Authenticate, when they relay a site's own 407.
        if mark or (status == 407 and (b"Proxy-Authenticate" in headers or b"Via" not in headers)):
            return _from_proxy(status, mark or "", headers, Phase.HEADERS)

    # dict's own lookup, since Headers would normalise these names again for every page.
    for name in _CHALLENGES.keys() & dict.keys(headers):
        if (headers[name] or b"").lower() in _CHALLENGES[name]:
            return site_said(Sign.REFUSED, f"challenge ({name.decode().lower()})")
    if status < 400 and status not in policy.ban_statuses:
        return SERVED
    evidence, wait = f"HTTP {status}", retry_after(headers)
    if status in policy.ban_statuses:
        return site_said(Sign.THROTTLED if status == 429 or wait else Sign.REFUSED, evidence, wait)
    if status == 401 and any(
        name.lower().startswith((b"x-datadome-", b"x-dd-")) for name in headers
    ):
        return site_said(Sign.REFUSED, "challenge (DataDome)")
    # Either may come from a provider that does not sign its errors, and no spider wants them.
    if status == 407 or (status == 402 and not tunnelled):
        return site_said(Sign.REFUSED, evidence)
    if status in _SITE_DOWN:
        return site_said(Sign.THROTTLED if wait else Sign.UNAVAILABLE, evidence, wait)
    return site_said(
        Sign.PAGE_ERROR if status >= 500 or status in (408, 429) else Sign.SERVED, evidence
    )


def site_said(
    sign: Sign, evidence: str, wait: float | None = None, phase: Phase = Phase.HEADERS
) -> Outcome:
    return Outcome(sign, Cause.DESTINATION_HTTP, phase, evidence, retry_after=wait)


def refused_tunnel(status: int, reason: str, headers: Headers) -> Outcome:
    outcome = _from_proxy(status, _header_mark(headers) or "", headers, Phase.TUNNEL)
    if status == 403 and reason.strip() == "Access denied":  # tinyproxy, of the client's address
        return replace(outcome, sign=Sign.PROXY_FAILED, cause=Cause.AUTH)
    return outcome


def _from_proxy(status: int, mark: str, headers: Headers, phase: Phase) -> Outcome:
    # A site can imitate a proxy's error over plain http, so there it is judged by comparison.
    certain = phase is Phase.TUNNEL or b"Proxy-Authenticate" in headers
    own_fault = Sign.PROXY_FAILED if certain else Sign.BROKEN
    evidence = f"proxy answered {status}" + (f" ({printable(mark, 60)})" if mark else "")
    unsent = phase is Phase.TUNNEL or _NEVER_CONNECTED.search(mark)
    if status == 402 and certain:
        return Outcome(Sign.DENIED, Cause.AUTH, phase, evidence, Reach.PROXY)
    if status in (403, 451) and phase is Phase.TUNNEL:
        return Outcome(Sign.DENIED, Cause.DESTINATION_HTTP, phase, evidence, Reach.PROXY)
    if status == 429:
        return Outcome(
            Sign.PROXY_BUSY, Cause.CONNECTION, phase, evidence, Reach.PROXY, retry_after(headers)
        )
    if status in (401, 402, 407):
        return Outcome(own_fault, Cause.AUTH, phase, evidence, Reach.PROXY)
    if "ban" in mark or status in (520, 521):  # Zyte's way to report the site's refusal
        return site_said(Sign.REFUSED, evidence, phase=phase)
    reach = Reach.PROXY if unsent or status == 429 else Reach.SITE
    if status == 429 or _PROXYS_OWN_TROUBLE.search(mark):
        return Outcome(own_fault, Cause.CONNECTION, phase, evidence, reach, retry_after(headers))
    return Outcome(
        Sign.UNREACHABLE, Cause.DESTINATION_HTTP, phase, evidence, reach, retry_after(headers)
    )


def _proxy_mark(response: Response) -> str | None:
    headers = response.headers
    if mark := _header_mark(headers):
        return mark
    if (headers.get(b"Server") or b"").startswith(b"tinyproxy") and b"Via" not in headers:
        return "tinyproxy"
    if b"Server" not in headers and b"(Privoxy@" in response.body[:1000]:
        return "Privoxy"
    return None


def _header_mark(headers: Headers) -> str | None:
    # Each hop appends its entry, so the last one is our proxy's. A site's CDN may add others.
    nearest = b",".join(headers.getlist(b"Proxy-Status"))
    nearest = re.sub(rb'"(?:[^"\\]|\\.)*"', b"", nearest).rpartition(b",")[2]
    if error := re.search(rb";\s*error=([\w-]+)", nearest):
        return error[1].decode()
    for name in _PROVIDER_HEADERS:
        if name in headers:
            # Only a code is kept: a description might quote the login.
            code = re.match(rb"(ERR_\w+|[a-z_/-]+$)?", headers[name] or b"")
            return (code and code[0].decode()) or name.decode()
    return None


def retry_after(headers: Headers) -> float | None:
    value = (headers.get(b"Retry-After") or b"").decode("latin-1").strip()
    if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", value):
        return float(value)
    if (until := _date(value)) is None:
        return None
    # Measured against the site's own clock where it gives it, so that ours may be wrong.
    now = _date((headers.get(b"Date") or b"").decode("latin-1")) or datetime.now(timezone.utc)
    return max(0.0, (until - now).total_seconds())


def _date(value: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        parsed = parsedate_to_datetime(value)
        return parsed if parsed.tzinfo else parsed.replace(tzinfo=timezone.utc)
    return None
