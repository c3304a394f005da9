"""Which handlers are refused, and when an exception proves that nothing was sent."""

import asyncio
import ssl
from types import SimpleNamespace

import pytest
from curl_cffi import CurlOpt
from curl_cffi.requests.exceptions import ConnectionError as CurlConnectionError
from httpx2 import ConnectError, ReadError
from OpenSSL import SSL
from scrapy import Request
from scrapy.settings import Settings
from scrapy.signalmanager import SignalManager
from setups import SETUPS, using
from twisted.internet import error as twisted
from twisted.python.failure import Failure
from twisted.web.client import ResponseFailed, ResponseNeverReceived

from scrapy_proxycool.classify.exceptions import classify_exception
from scrapy_proxycool.compat.selfcheck import SelfCheck, override
from scrapy_proxycool.core.endpoint import DIRECT, parse_url
from scrapy_proxycool.core.values import ConfigError
from scrapy_proxycool.errors import CannotCarry
from scrapy_proxycool.handlers import Handlers

H2 = "scrapy.core.downloader.handlers.http2.H2DownloadHandler"
PROXY = parse_url("http://127.0.0.1:1")
REQUEST = Request("https://127.0.0.1/")


def test_http2_handler_is_refused_with_the_reason(caplog):
    usable, note = Handlers(Settings(using(H2))).usable([PROXY])
    assert usable == []
    assert "HTTP/2 handler cannot tunnel" in note

    handlers = Handlers(Settings({"DOWNLOAD_HANDLERS": {"https": H2}}))
    assert handlers.usable([PROXY]) == ([PROXY], None)
    handlers.announce()
    assert "https requests will fail" in caplog.text
    assert handlers.for_request(REQUEST, "http").carries(PROXY)
    with pytest.raises(CannotCarry, match="HTTP/2 handler cannot tunnel"):
        handlers.for_request(REQUEST, "https")


@pytest.mark.parametrize("settings", [*SETUPS.values(), using(H2), using("bypasses.Simulated")])
def test_every_handler_carries_direct_and_says_so_once(settings, caplog):
    handlers = Handlers(Settings(settings))
    assert handlers.usable([DIRECT]) == ([DIRECT], None)
    assert handlers.for_request(REQUEST, "https").carries(DIRECT)
    handlers.announce()
    assert caplog.text.count("direct:// is in the pool") == 1


@pytest.mark.parametrize(
    ("meta", "leaves"),
    [
        ({"impersonate_args": {"proxy": PROXY.url}}, True),
        ({"impersonate_curl_options": {CurlOpt.PROXY: PROXY.url}}, True),
        ({"impersonate_args": {"proxy": None, "verify": True}}, False),
    ],
)
def test_own_proxy_for_libcurl_leaves_the_pool(meta, leaves):
    request = REQUEST.replace(meta=meta)
    handler = Handlers(Settings(SETUPS["impersonate"])).for_request(request, "https")
    assert handler.opts_out(request) is leaves


def test_hook_on_a_method_that_is_gone_fails_every_time():
    selfcheck = SelfCheck(SimpleNamespace(signals=SignalManager()))
    selfcheck.add("pause", lambda crawler: override(crawler, "renamed", lambda method: method))
    for _ in range(2):
        with pytest.raises(ConfigError, match=r"cannot pause .*no attribute 'renamed'"):
            asyncio.run(selfcheck.run())
    assert not selfcheck.passed


def chained(*errors):
    outer = OSError()
    for error, context in zip([outer, *errors], errors, strict=False):
        error.__context__ = context
    return outer


def twisted_tls(reason):
    return ResponseNeverReceived([Failure(SSL.Error([("SSL routines", "", reason)]))])


def curl_refused(redirects):
    response = SimpleNamespace(redirect_count=redirects, headers={})
    return CurlConnectionError("Failed to connect", 7, response)


@pytest.mark.parametrize(
    ("error", "reach"),
    [
        (twisted.ConnectionRefusedError(), "PROXY"),
        (twisted.ConnectError(104), "PROXY"),  # a reset on accept, seen while connecting
        (ResponseNeverReceived([Failure(twisted.ConnectionLost())]), "SITE"),  # or seen later
        (twisted_tls("certificate verify failed"), "HANDSHAKE"),
        (twisted_tls("record layer failure"), "SITE"),
        (chained(ReadError(""), ssl.SSLError("wrong version number")), "SITE"),
        (chained(ConnectError("")), "PROXY"),
        (chained(ConnectError(""), ReadError("")), "SITE"),  # a handler's second try
        (curl_refused(redirects=0), "PROXY"),
        (curl_refused(redirects=1), "SITE"),
        (CurlConnectionError("curl: (56) CONNECT tunnel failed, response 503", 56), "PROXY"),
        (
            CurlConnectionError("curl: (8) Bad header: CONNECT tunnel failed, response 503", 8),
            "SITE",
        ),
        (ResponseFailed([Failure(ValueError("CONNECT tunnel failed, response 503"))]), "SITE"),
    ],
)
def test_a_request_is_unsent_only_where_that_is_certain(error, reach):
    assert classify_exception(error, in_body=False).reach.name == reach
