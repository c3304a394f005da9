"""What a download handler's exception shows.

The outer class says little: "connection refused" also covers TLS errors and a 407. So the whole
chain of causes is read, by class name, which spares importing optional libraries. An exception's
text may hold the proxy's password and is never copied into the evidence.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from scrapy.http import Headers

from ..core.outcome import NOTHING, Outcome, Reach, Sign
from ..core.states import Cause, Phase
from .responses import refused_tunnel

_NOT_THE_PATH = {
    "CancelledError",
    "DownloadCancelledError",
    "IgnoreRequest",
    "NotImplementedError",
    "NotSupported",
    "SchemeNotSupported",
    "StopDownload",
    "UnsupportedURLSchemeError",
}
_NETWORK = {
    "CannotResolveHostError",
    "ConnectError",
    "ConnectionClosed",
    "DownloadConnectionRefusedError",
    "DownloadFailedError",
    "DownloadTimeoutError",
    "OSError",
    "ResponseDataLossError",
    "ResponseFailed",
    "RequestTransmissionFailed",
    "TimeoutError",
    "TunnelError",
}
_CUT_BODY = {"ResponseDataLossError", "_DataLoss", "IncompleteRead"}
_UNKNOWN_NAME = {"CannotResolveHostError", "DNSLookupError", "gaierror"}
_TIMEOUT = {"DownloadTimeoutError", "TimeoutError", "Timeout"}
_NO_CONNECTION = {"ConnectError", "ClientProxyConnectionError", "DownloadConnectionRefusedError"}
_HANDSHAKE = {"ClientConnectorError", "DownloadConnectionRefusedError"}
# These come from a connection that was ready for the request, whatever else the chain holds.
_AFTER_SENDING = {
    "ReadError",
    "ReadTimeout",
    "RemoteDisconnected",
    "RemoteProtocolError",
    "RequestTransmissionFailed",
    "ResponseFailed",
    "ServerDisconnectedError",
    "WriteError",
    "WriteTimeout",
}

_TUNNEL_STATUS = re.compile(r"\[\{'status': (\d{3}), 'reason': (?:bytearray\()?b.([^'\"]*)")
# Only at the start of libcurl's message, since its other errors may quote the site.
_CURL_TUNNEL_STATUS = re.compile(r"(?:[^(]*curl: \(\d+\) )?CONNECT tunnel failed, response (\d{3})")
_SOCKS_LOGIN = re.compile(
    r"Invalid username/password|NO ACCEPTABLE METHODS|User was rejected|No authentication method"
)
_SOCKS_UNREACHABLE = re.compile(r"could not connect|complete SOCKS\w* connection")
# Not "wrong version number" or "record layer failure", which garbage causes at any time.
_HANDSHAKE_TEXT = re.compile(r"certificate|handshake|protocol version")

_IN_PLAIN_WORDS = {
    "ConnectionDone": "connection closed",
    "ConnectionLost": "connection lost",
    "ConnectionRefusedError": "connection refused",
    "TunnelClosed": "closed instead of answering CONNECT",
    "_DataLoss": "body cut short",
}

# libcurl's error numbers
_CURL_BAD_URL, _CURL_PROXY_NAME, _CURL_SITE_NAME, _CURL_NO_CONNECTION = 3, 5, 6, 7
_CURL_TLS, _CURL_TOO_LARGE, _CURL_PROXY = (35, 60), 63, 97


def causes(error: BaseException) -> Iterator[BaseException]:
    pending, seen = [error], set()
    while pending:
        each = pending.pop(0)
        if id(each) not in seen:
            seen.add(id(each))
            yield each
            reasons = [getattr(reason, "value", None) for reason in getattr(each, "reasons", ())]
            linked = (each.__cause__, each.__context__, *reasons)
            pending += [link for link in linked if isinstance(link, BaseException)]


def _class_names(error: BaseException) -> set[str]:
    return {cls.__name__ for cls in type(error).__mro__}


def classify_exception(error: Exception, *, in_body: bool) -> Outcome:
    chain = list(causes(error))
    names = set().union(*map(_class_names, chain))
    outcome = _classify(chain, names, in_body=in_body)
    if outcome.reach is not Reach.SITE and (in_body or _sent_earlier(error, names, outcome)):
        return replace(outcome, reach=Reach.SITE)
    return outcome


def _sent_earlier(error: Exception, names: set[str], outcome: Outcome) -> bool:
    """Whether the connection that failed was a second one, after a redirect or a fallback."""
    if getattr(getattr(error, "response", None), "redirect_count", 0):
        return True
    if outcome.phase is Phase.TLS:  # Twisted reports a failed handshake as a failed response
        names = names - {"ResponseFailed", "RequestTransmissionFailed"}
    return bool(names & _AFTER_SENDING)


def _classify(chain: list[BaseException], names: set[str], *, in_body: bool) -> Outcome:
    error = chain[0]
    outer = _class_names(error)
    curl = getattr(error, "code", None) if "CurlError" in outer else None
    if (
        outer & _NOT_THE_PATH
        or not outer & _NETWORK
        or "InvalidURL" in names
        or curl in (_CURL_BAD_URL, _CURL_TOO_LARGE)
    ):
        return NOTHING
    if refusal := _refusal(chain, curl):
        return refusal

    evidence = "timeout" if outer & _TIMEOUT else _root_name(chain)
    if in_body or names & _CUT_BODY:
        return Outcome(Sign.BROKEN, Cause.SLOW_BODY, Phase.BODY, evidence)
    return _before_body(chain, names, curl, evidence)


def _before_body(
    chain: list[BaseException], names: set[str], curl: int | None, evidence: str
) -> Outcome:
    """How far a download got that failed with no answer."""
    error = chain[0]

    def failed(sign: Sign, phase: Phase, reach: Reach) -> Outcome:
        return Outcome(sign, Cause.CONNECTION, phase, evidence, reach)

    if curl == _CURL_SITE_NAME:
        return Outcome(Sign.UNREACHABLE, Cause.DESTINATION_HTTP, Phase.DNS, evidence, Reach.PROXY)
    if names & _UNKNOWN_NAME or curl == _CURL_PROXY_NAME:
        return failed(Sign.PROXY_FAILED, Phase.DNS, Reach.PROXY)
    if _class_names(error) & _TIMEOUT:
        if "ConnectTimeout" in names or (curl and "Connection timed out" in str(error)):
            return failed(Sign.BROKEN, Phase.CONNECT, Reach.HANDSHAKE)
        return failed(Sign.BROKEN, Phase.UNKNOWN, Reach.SITE)
    if tls := [each for each in chain if _is_tls_error(each)]:
        # A TLS error can also end a connection that has already carried the request.
        early = names & _HANDSHAKE or _HANDSHAKE_TEXT.search(str(tls))
        return failed(Sign.BROKEN, Phase.TLS, Reach.HANDSHAKE if early else Reach.SITE)
    if curl in _CURL_TLS or (
        "ClientConnectorError" in names and "ClientProxyConnectionError" not in names
    ):
        return failed(Sign.BROKEN, Phase.TLS, Reach.HANDSHAKE)
    if names & {"TunnelError", "TunnelClosed", "ProxyError"} or curl == _CURL_PROXY:
        return failed(Sign.BROKEN, Phase.TUNNEL, Reach.HANDSHAKE)
    if names & _NO_CONNECTION or curl == _CURL_NO_CONNECTION:
        return failed(Sign.PROXY_FAILED, Phase.CONNECT, Reach.PROXY)
    return failed(Sign.BROKEN, Phase.HEADERS, Reach.SITE)


def _refusal(chain: list[BaseException], curl: int | None) -> Outcome | None:
    """The proxy's own answer to CONNECT or to a SOCKS handshake."""
    for error in chain:
        names, text = _class_names(error), str(error)
        headers = getattr(getattr(error, "response", error), "headers", None) or {}
        # A plain ClientResponseError invents its status.
        if "ClientHttpProxyError" in names:
            return refused_tunnel(error.status, error.message, Headers(list(headers.items())))  # type: ignore[attr-defined]
        if "TunnelError" in names and (match := _TUNNEL_STATUS.search(text)):
            return refused_tunnel(int(match[1]), match[2], Headers(list(headers.items())))
        if "CurlError" in names and (match := _CURL_TUNNEL_STATUS.match(text)):
            return refused_tunnel(int(match[1]), "", Headers(list(headers.items())))
        if "ProxyError" not in names and curl != _CURL_PROXY:
            continue
        if match := re.match(r"(\d{3}) ?(.*)", text):
            return refused_tunnel(int(match[1]), match[2], Headers())
        if _SOCKS_LOGIN.search(text):
            return Outcome(
                Sign.PROXY_FAILED, Cause.AUTH, Phase.TUNNEL, "SOCKS login refused", Reach.PROXY
            )
        if _SOCKS_UNREACHABLE.search(text):
            evidence = "SOCKS could not connect"
            return Outcome(
                Sign.UNREACHABLE, Cause.DESTINATION_HTTP, Phase.TUNNEL, evidence, Reach.PROXY
            )
    return None


def _is_tls_error(error: BaseException) -> bool:
    cls = type(error)
    return cls.__module__ in ("ssl", "OpenSSL.SSL") and "Want" not in cls.__name__


def _root_name(chain: list[BaseException]) -> str:
    name = type(chain[-1]).__name__
    return _IN_PLAIN_WORDS.get(name, name)
