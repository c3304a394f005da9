"""What a browser's failed navigation shows. The codes are Chromium's, without `net::ERR_`."""

from __future__ import annotations

import re

from ..core.outcome import NOTHING, Outcome, Reach, Sign
from ..core.states import Cause, Phase

TIMED_OUT = "timeout"

_CODE = re.compile(r"net::ERR_(\w+)")
# Chromium shows its own page in place of an empty error page, or of a request for a login.
_STATUS_ONLY = re.compile(r"net::ERR_(HTTP_RESPONSE_CODE_FAILURE|INVALID_AUTH_CREDENTIALS)")
_NOT_THE_PATH = re.compile(
    r"ABORTED|BLOCKED_BY_\w+|FAILED|INSUFFICIENT_RESOURCES|OUT_OF_MEMORY|INVALID_(URL|ARGUMENT)"
    r"|INTERNET_DISCONNECTED|TOO_MANY_REDIRECTS|UNSAFE_\w+|\w+_URL_SCHEME|INVALID_REDIRECT"
)
# The first match counts.
_SIGNS = {
    r"PROXY_CONNECTION_FAILED": (Sign.PROXY_FAILED, Cause.CONNECTION, Phase.CONNECT, Reach.PROXY),
    r"PROXY_CERTIFICATE_INVALID": (Sign.PROXY_FAILED, Cause.CONNECTION, Phase.TLS, Reach.PROXY),
    r"PROXY_AUTH_\w+": (Sign.PROXY_FAILED, Cause.AUTH, Phase.TUNNEL, Reach.PROXY),
    # Any answer to CONNECT but 200 and 407. The browser does not tell its status.
    r"TUNNEL_CONNECTION_FAILED|SOCKS_CONNECTION_HOST_UNREACHABLE": (
        Sign.UNREACHABLE,
        Cause.DESTINATION_HTTP,
        Phase.TUNNEL,
        Reach.PROXY,
    ),
    r"SOCKS_CONNECTION_FAILED": (Sign.BROKEN, Cause.CONNECTION, Phase.TUNNEL, Reach.PROXY),
    # A 407 from inside the tunnel.
    r"UNEXPECTED_PROXY_AUTH": (Sign.REFUSED, Cause.DESTINATION_HTTP, Phase.HEADERS, Reach.SITE),
    r"CERT_\w+|SSL_VERSION_\w+": (Sign.BROKEN, Cause.CONNECTION, Phase.TLS, Reach.HANDSHAKE),
    r"SSL_\w+": (Sign.BROKEN, Cause.CONNECTION, Phase.TLS, Reach.SITE),
    r"\w*TIMED_OUT": (Sign.BROKEN, Cause.CONNECTION, Phase.UNKNOWN, Reach.SITE),
}
_OTHERWISE = (Sign.BROKEN, Cause.CONNECTION, Phase.HEADERS, Reach.SITE)


class BrowserError(OSError):
    """The page did not load. As an OSError, Scrapy retries it even if no proxy is to blame."""


def is_status_only(failure: str) -> bool:
    """Whether the navigation was answered, so that the status and headers tell what happened."""
    return bool(_STATUS_ONLY.match(failure))


def is_load_timeout(error: Exception) -> bool:
    """As against the timeout of a page method, which has the same class."""
    return str(error).startswith("Page.goto: Timeout")


def is_crash(error: Exception) -> bool:
    summary = str(error).partition("\n")[0]
    return type(error).__name__ == "TargetClosedError" or summary.endswith("crashed")


def classify_navigation(failure: str, *, in_body: bool) -> Outcome:
    """`failure` is the browser's text for the document's request, or TIMED_OUT."""
    match = _CODE.match(failure)
    code = match[1] if match else ""
    if _NOT_THE_PATH.fullmatch(code):
        return NOTHING
    # Another browser's text may hold anything, so it is not quoted.
    evidence = match[0] if match else TIMED_OUT if failure == TIMED_OUT else "navigation failed"
    if in_body:
        return Outcome(Sign.BROKEN, Cause.SLOW_BODY, Phase.BODY, evidence)
    if failure == TIMED_OUT:
        return Outcome(Sign.BROKEN, Cause.CONNECTION, Phase.UNKNOWN, evidence)
    known = (signs for pattern, signs in _SIGNS.items() if re.fullmatch(pattern, code))
    sign, cause, phase, reach = next(known, _OTHERWISE)
    return Outcome(sign, cause, phase, evidence, reach)
