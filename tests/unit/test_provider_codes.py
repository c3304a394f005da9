import pytest
from scrapy.http import Headers, Response

from scrapy_proxycool.classify.providers import CODES
from scrapy_proxycool.classify.responses import classify_response, refused_tunnel
from scrapy_proxycool.core.outcome import Reach, Sign
from scrapy_proxycool.core.policy import Policy

TINYPROXY = {"Server": "tinyproxy/1.11.1"}
OXYLABS = {"X-Error-Description": "Access denied for ann:s3cret"}


def read(status, headers, body=b"", tunnelled=False):
    response = Response("http://127.0.0.1/", status=status, headers=headers, body=body)
    return classify_response(response, Policy(), tunnelled=tunnelled)


def standard(error, details=""):
    return {"Proxy-Status": f'cdn, edge; error={error}; details="{details}"'}


# The status, the headers, the sign at CONNECT, its cause, and whether plain http shows it unsent.
ERRORS = [
    (502, standard("dns_error"), "UNREACHABLE", "destination_http", True),
    (504, standard("connection_timeout"), "UNREACHABLE", "destination_http", True),
    (504, standard("connection_read_timeout"), "UNREACHABLE", "destination_http", False),
    (502, standard("tls_protocol_error"), "UNREACHABLE", "destination_http", False),
    (502, standard("destination_ip_prohibited"), "DENIED", "destination_http", True),
    (503, standard("connection_limit_reached"), "PROXY_BUSY", "connection", True),
    (500, standard("proxy_internal_error"), "PROXY_FAILED", "connection", False),
    (403, standard('"http_request_denied"', "a, b; c"), "DENIED", "destination_http", True),
    (407, standard('"http_request_denied"'), "PROXY_FAILED", "auth", True),
    (400, standard("dns_error", "client-10060: no IP"), "PROXY_FAILED", "connection", True),
    (503, {"X-Squid-Error": "ERR_CONNECT_FAIL 111"}, "UNREACHABLE", "destination_http", True),
    (502, {"X-Squid-Error": "ERR_ZERO_SIZE_OBJECT 0"}, "UNREACHABLE", "destination_http", False),
    (403, {"X-Squid-Error": "ERR_TOO_BIG 0"}, "UNREACHABLE", "destination_http", False),
    (403, {"X-Squid-Error": "ERR_ACCESS_DENIED 0"}, "DENIED", "destination_http", False),
    (503, {"X-Crawlera-Error": "banned"}, "REFUSED", "destination_http", False),
    (503, {"X-Crawlera-Error": "noslaves"}, "THROTTLED", "destination_http", True),
    (429, {"X-Crawlera-Error": "too_many_conns"}, "PROXY_BUSY", "connection", True),
    (403, {"X-Crawlera-Error": "user_suspended"}, "PROXY_FAILED", "auth", True),
    (504, {"X-Crawlera-Error": "timeout"}, "UNREACHABLE", "destination_http", False),
    (520, {"Zyte-Error-Type": "/download/new-code"}, "REFUSED", "destination_http", False),
    (451, {"Zyte-Error-Type": "/download/domain-forbidden"}, "DENIED", "destination_http", True),
    (429, {"Zyte-Error-Type": "/limits/over-domain-limit"}, "THROTTLED", "destination_http", True),
    (503, {"Zyte-Error": "/limits/over-global-limit"}, "PROXY_BUSY", "connection", True),
    (402, {"x-brd-err-code": "policy_20140"}, "DENIED", "destination_http", True),
    (407, {"x-brd-err-code": "client_10020"}, "PROXY_FAILED", "auth", True),
    (429, {"x-brd-err-code": "policy_20220"}, "THROTTLED", "destination_http", True),
    (402, {"X-Webshare-Reason": "bandwidthlimit"}, "PROXY_FAILED", "auth", True),
    (402, {"X-Webshare-Reason": "something_new"}, "DENIED", "auth", True),
    (502, {"X-Webshare-Reason": "bandwidth_throttled"}, "UNREACHABLE", "destination_http", False),
    (403, OXYLABS, "DENIED", "destination_http", True),
    (429, OXYLABS, "PROXY_BUSY", "connection", True),
    (502, OXYLABS, "UNREACHABLE", "destination_http", False),
    (500, TINYPROXY, "UNREACHABLE", "destination_http", True),
    (503, TINYPROXY, "UNREACHABLE", "destination_http", False),
    (401, TINYPROXY, "PROXY_FAILED", "auth", True),
]
each_error = pytest.mark.parametrize(("status", "headers", "sign", "cause", "unsent"), ERRORS)


@each_error
def test_refused_connect_is_the_proxys_word(status, headers, sign, cause, unsent):
    outcome = refused_tunnel(status, "", Headers(headers))
    assert (outcome.sign.name, outcome.cause, outcome.reach) == (sign, cause, Reach.PROXY)
    assert not outcome.imitable
    assert "s3cret" not in outcome.evidence


@each_error
def test_over_plain_http_it_may_be_the_sites(status, headers, sign, cause, unsent):
    outcome = read(status, headers)
    compared = sign.replace("PROXY_FAILED", "DENIED" if cause == "auth" else "BROKEN")
    assert (outcome.sign.name, outcome.cause) == (compared, cause)
    assert (outcome.reach is Reach.PROXY, outcome.imitable) == (unsent, True)


@each_error
def test_only_zyte_speaks_inside_a_tunnel(status, headers, sign, cause, unsent):
    outcome = read(status, headers, tunnelled=True)
    assert outcome.reach is Reach.SITE
    if any("Zyte" in name or "Crawlera" in name for name in headers):
        assert (outcome.sign, outcome.imitable) == (read(status, headers).sign, True)
    else:
        assert outcome == read(status, {}, tunnelled=True)


@pytest.mark.parametrize(("status", "unsent"), [(404, True), (502, False), (503, False)])
def test_privoxy_is_known_by_its_page(status, unsent):
    outcome = read(status, {}, b"<title>Error (Privoxy@localhost)</title>")
    assert (outcome.sign, outcome.reach is Reach.PROXY) == (Sign.UNREACHABLE, unsent)


def test_only_a_proxys_challenge_makes_a_407_certain():
    challenge = {"Proxy-Authenticate": "Basic"}
    assert (read(407, challenge).reach, read(407, challenge).imitable) == (Reach.PROXY, False)
    assert (read(407, {}).reach, read(407, {}).imitable) == (Reach.SITE, True)
    assert read(402, {**challenge, **OXYLABS}).imitable
    assert read(407, {**challenge, "X-Crawlera-Error": "bad_proxy_auth"}, tunnelled=True).imitable


def test_no_code_has_two_meanings():
    for table in CODES.values():
        codes = " ".join(table.values()).split()
        assert len(codes) == len(set(codes))
