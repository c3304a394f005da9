"""What a status and its headers show, and whether the proxy or the site sent them."""

from __future__ import annotations

from dataclasses import replace

from scrapy.http import Headers, Response

from ..core.outcome import SERVED, Outcome, Reach, Sign
from ..core.policy import Policy
from ..core.states import Cause, Phase
from .fields import retry_after
from .providers import LOGIN, Mark, Meaning, mark_in_tunnel, mark_of, meaning_of, within_one_site
from .quota import quota_of

_SITE_DOWN = frozenset({502, 503, 504, 520, 521, 522, 523, 524})
_CHALLENGES = {
    b"Cf-Mitigated": (b"challenge",),
    b"X-Amzn-Waf-Action": (b"challenge", b"captcha"),
    b"X-Vercel-Mitigated": (b"challenge", b"deny"),
}
_WALLS = dict(zip(_CHALLENGES, ("Cloudflare", "AWS WAF", "Vercel"), strict=True))


def classify_response(response: Response, policy: Policy, *, tunnelled: bool) -> Outcome:
    status, headers = response.status, response.headers
    if status >= 400 and (outcome := _proxys_error(response, tunnelled=tunnelled)):
        return outcome

    # dict's own lookup, since Headers would normalise these names again for every page.
    for name in _CHALLENGES.keys() & dict.keys(headers):
        if (headers[name] or b"").lower() in _CHALLENGES[name]:
            return _challenge(name.decode().lower(), _WALLS[name])
    if status < 400 and status not in policy.ban_statuses:
        return SERVED
    evidence, wait = f"HTTP {status}", retry_after(headers)
    if status in policy.ban_statuses:
        if not wait and (quota := quota_of(headers)) and not quota.remaining:
            return site_said(Sign.THROTTLED, evidence, quota.reset or None)
        return site_said(Sign.THROTTLED if status == 429 or wait else Sign.REFUSED, evidence, wait)
    if status == 401 and any(
        name.lower().startswith((b"x-datadome-", b"x-dd-")) for name in headers
    ):
        return _challenge("DataDome", "DataDome")
    # Either may come from a provider that does not sign its errors, and no spider wants them.
    if status == 407 or (status == 402 and not tunnelled):
        return site_said(Sign.REFUSED, evidence)
    if wait and status in (429, 503):
        return site_said(Sign.THROTTLED, evidence, wait)
    # On the others Retry-After is no sign of a limit: Cloudflare adds it for any broken URL.
    if status in _SITE_DOWN or (wait and 520 <= status < 530):
        return site_said(Sign.UNAVAILABLE, evidence, wait)
    return site_said(
        Sign.PAGE_ERROR if status >= 500 or status in (408, 429) else Sign.SERVED, evidence
    )


def site_said(
    sign: Sign, evidence: str, wait: float | None = None, phase: Phase = Phase.HEADERS
) -> Outcome:
    return Outcome(sign, Cause.DESTINATION_HTTP, phase, evidence, retry_after=wait)


def _challenge(mark: str, wall: str) -> Outcome:
    return replace(site_said(Sign.REFUSED, f"challenge ({mark})"), wall=wall)


def refused_tunnel(status: int, reason: str, headers: Headers) -> Outcome:
    mark = mark_of(status, headers)
    is_locked_out = status == 403 and reason.strip() == "Access denied"  # by tinyproxy
    meaning = LOGIN if is_locked_out else meaning_of(status, mark)
    return replace(_proxy_said(status, mark, meaning, headers), phase=Phase.TUNNEL)


def _proxys_error(response: Response, *, tunnelled: bool) -> Outcome | None:
    status, headers = response.status, response.headers
    mark = mark_in_tunnel(headers) if tunnelled else mark_of(status, headers, response.body)
    meaning, asks_for_login = meaning_of(status, mark), status == 407 and not tunnelled
    # Proxies drop Proxy-Authenticate, and most add Via, when they relay a site's own 407.
    if asks_for_login and b"Proxy-Authenticate" in headers:
        return _proxy_said(status, mark, meaning, headers)
    if mark:
        meaning = within_one_site(meaning)
    elif asks_for_login and b"Via" not in headers:
        meaning = Meaning(Sign.BROKEN, Cause.AUTH)
    else:
        return None
    # The site could have written any of these, and so may have received the request.
    return replace(_proxy_said(status, mark, meaning, headers), reach=Reach.SITE, imitable=True)


def _proxy_said(status: int, mark: Mark | None, meaning: Meaning, headers: Headers) -> Outcome:
    evidence = f"proxy answered {status}" + (f" ({mark.code or mark.proxy})" if mark else "")
    wait = None if meaning.cause is Cause.AUTH else retry_after(headers)
    return Outcome(meaning.sign, meaning.cause, Phase.HEADERS, evidence, Reach.PROXY, wait)
