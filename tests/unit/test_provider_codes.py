import re

import pytest
from bench import SITE, Bench, body_of
from scrapy.http import Headers, Response

from scrapy_proxycool.classify.providers import CODES
from scrapy_proxycool.classify.responses import classify_response, refused_tunnel
from scrapy_proxycool.core.outcome import SERVED, Reach, Sign
from scrapy_proxycool.core.policy import Policy

TINYPROXY = {"Server": "tinyproxy/1.11.1"}
OXYLABS = {"X-Error-Description": "Access denied for ann:s3cret"}


def read(status, headers, body=b"", tunnelled=False):
    response = Response("http://127.0.0.1/", status=status, headers=headers, body=body)
    return classify_response(response, Policy(), tunnelled=tunnelled)


def standard(error, details=""):
    return {"Proxy-Status": f'cdn, edge; error={error}; details="{details}"'}


# The status, the headers, the sign at CONNECT, and its cause.
ERRORS = [
    (502, standard("dns_error"), "UNREACHABLE", "destination_http"),
    (504, standard("connection_timeout"), "UNREACHABLE", "destination_http"),
    (504, standard("connection_read_timeout"), "UNREACHABLE", "destination_http"),
    (502, standard("tls_protocol_error"), "UNREACHABLE", "destination_http"),
    (502, standard("destination_ip_prohibited"), "DENIED", "destination_http"),
    (503, standard("connection_limit_reached"), "PROXY_BUSY", "connection"),
    (500, standard("proxy_internal_error"), "PROXY_FAILED", "connection"),
    (403, standard('"http_request_denied"', "a, b; c"), "DENIED", "destination_http"),
    (407, standard('"http_request_denied"'), "PROXY_FAILED", "auth"),
    (400, standard("dns_error", "client-10060: no IP"), "PROXY_FAILED", "connection"),
    (503, {"X-Squid-Error": "ERR_CONNECT_FAIL 111"}, "UNREACHABLE", "destination_http"),
    (502, {"X-Squid-Error": "ERR_ZERO_SIZE_OBJECT 0"}, "UNREACHABLE", "destination_http"),
    (403, {"X-Squid-Error": "ERR_TOO_BIG 0"}, "UNREACHABLE", "destination_http"),
    (403, {"X-Squid-Error": "ERR_ACCESS_DENIED 0"}, "DENIED", "destination_http"),
    (503, {"X-Crawlera-Error": "banned"}, "REFUSED", "destination_http"),
    (503, {"X-Crawlera-Error": "noslaves"}, "THROTTLED", "destination_http"),
    (429, {"X-Crawlera-Error": "too_many_conns"}, "PROXY_BUSY", "connection"),
    (403, {"X-Crawlera-Error": "user_suspended"}, "PROXY_FAILED", "auth"),
    (504, {"X-Crawlera-Error": "timeout"}, "UNREACHABLE", "destination_http"),
    (520, {"Zyte-Error-Type": "/download/new-code"}, "REFUSED", "destination_http"),
    (451, {"Zyte-Error-Type": "/download/domain-forbidden"}, "DENIED", "destination_http"),
    (429, {"Zyte-Error-Type": "/limits/over-domain-limit"}, "THROTTLED", "destination_http"),
    (503, {"Zyte-Error": "/limits/over-global-limit"}, "PROXY_BUSY", "connection"),
    (402, {"x-brd-err-code": "policy_20140"}, "DENIED", "destination_http"),
    (407, {"x-brd-err-code": "client_10020"}, "PROXY_FAILED", "auth"),
    (429, {"x-brd-err-code": "policy_20220"}, "THROTTLED", "destination_http"),
    (502, {"x-brd-err-code": "client_10100"}, "PROXY_FAILED", "auth"),
    (502, {"x-brd-err-code": "peer_30030"}, "PROXY_FAILED", "connection"),
    (502, {"x-brd-err-code": "policy_20070"}, "DENIED", "destination_http"),
    (429, {"x-brd-err-code": "policy_20223"}, "THROTTLED", "destination_http"),
    (408, {"x-brd-err-code": "peer_30040"}, "UNREACHABLE", "destination_http"),
    (400, {"x-brd-error-code": "ub_bad_endpoint_robots"}, "DENIED", "destination_http"),
    (502, {"x-brd-error-code": "resolve_failed_geetest4"}, "REFUSED", "destination_http"),
    (403, {"x-brd-error": "Forbidden for ann:s3cret"}, "DENIED", "destination_http"),
    (402, {"X-Webshare-Reason": "bandwidthlimit"}, "PROXY_FAILED", "auth"),
    (402, {"X-Webshare-Reason": "something_new"}, "DENIED", "auth"),
    (502, {"X-Webshare-Reason": "bandwidth_throttled"}, "UNREACHABLE", "destination_http"),
    (403, OXYLABS, "DENIED", "destination_http"),
    (429, OXYLABS, "PROXY_BUSY", "connection"),
    (502, OXYLABS, "UNREACHABLE", "destination_http"),
    (500, TINYPROXY, "UNREACHABLE", "destination_http"),
    (503, TINYPROXY, "UNREACHABLE", "destination_http"),
    (401, TINYPROXY, "PROXY_FAILED", "auth"),
]
each_error = pytest.mark.parametrize(("status", "headers", "sign", "cause"), ERRORS)
each_meaning = pytest.mark.parametrize(
    ("status", "headers"), list({row[2:]: row[:2] for row in ERRORS}.values())
)


@each_error
def test_refused_connect_is_the_proxys_word(status, headers, sign, cause):
    outcome = refused_tunnel(status, "", Headers(headers))
    assert (outcome.sign.name, outcome.cause, outcome.reach) == (sign, cause, Reach.PROXY)
    assert not outcome.imitable
    assert "s3cret" not in outcome.evidence


@each_error
def test_over_plain_http_it_may_be_the_sites(status, headers, sign, cause):
    outcome = read(status, headers)
    narrowed = {
        ("PROXY_FAILED", "auth"): ("DENIED", "auth"),
        ("PROXY_FAILED", "connection"): ("UNREACHABLE", "destination_http"),
        ("PROXY_BUSY", "connection"): ("THROTTLED", "destination_http"),
    }
    assert (outcome.sign.name, outcome.cause) == narrowed.get((sign, cause), (sign, cause))
    assert (outcome.reach, outcome.imitable) == (Reach.SITE, True)


@each_error
def test_only_providers_that_end_tls_speak_inside_a_tunnel(status, headers, sign, cause):
    ends_tls = re.search("Zyte|Crawlera|x-brd|client-10060", str(headers))
    expected = read(status, headers) if ends_tls else read(status, {}, tunnelled=True)
    assert read(status, headers, tunnelled=True) == expected


@each_meaning
def test_site_that_writes_a_mark_gets_a_post_once(status, headers):
    bench = Bench(4).warm()
    bench.network = lambda lease: read(status, headers)
    post = bench.page(safe=False)
    (end,) = bench.crawl([post])
    assert "may have been delivered" in end.message
    assert [lease.page for lease in bench.sent].count(post) == 1


@each_meaning
def test_site_that_writes_a_mark_holds_up_no_other(status, headers):
    bench = Bench(2).warm(SITE, "other.test")
    forged = read(status, {**headers, "Retry-After": "120"})
    bench.network = lambda lease: forged if lease.page.site == SITE else SERVED
    bench.start(bench.pages(8))
    bench.wait(1)
    others = bench.start(bench.pages(20, "other.test"), concurrency=4)
    bench.wait(3)
    assert [bench.ends.get(page) for page in others] == [body_of(page.url) for page in others]
    assert "endpoint" not in {each.scope for each in bench.coolings}


@pytest.mark.parametrize("status", [400, 401, 404, 422])
def test_an_apis_own_description_leaves_its_answer_alone(status):
    assert read(status, {"X-Error-Description": "no such order"}) == read(status, {})


@pytest.mark.parametrize("status", [404, 502, 503])
def test_privoxy_is_known_by_its_page(status):
    outcome = read(status, {}, b"<title>Error (Privoxy@localhost)</title>")
    assert (outcome.sign, outcome.reach) == (Sign.UNREACHABLE, Reach.SITE)


def test_cloudflares_520_is_an_outage_like_its_521():
    assert {read(status, {}).sign for status in (520, 521)} == {Sign.UNAVAILABLE}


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
