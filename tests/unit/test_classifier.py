import gzip
from types import SimpleNamespace

import brotli
import pytest
import zstandard
from scrapy import Request, Spider
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers, HtmlResponse, Response, TextResponse
from scrapy.settings import Settings

from scrapy_proxycool.classify.classifier import Classifier
from scrapy_proxycool.classify.fields import retry_after
from scrapy_proxycool.classify.hooks import load_hooks
from scrapy_proxycool.core import values
from scrapy_proxycool.core.policy import Policy

POLICY = Policy(ban_patterns=values.patterns(["Are you a robot"]))
BLOCK = b"<html>Are you a robot?</html>"


def classifier(hooks=None, **attributes):
    settings = Settings({"DOWNLOAD_MAXSIZE": 10_000})
    return Classifier(
        SimpleNamespace(settings=settings, spider=Spider("s", **attributes)),
        hooks and load_hooks(hooks),
    )


def read(status=200, headers=None, body=b"", tunnelled=False, meta=None, **options):
    cls = Response if "Content-Encoding" in (headers or {}) else options.pop("cls", HtmlResponse)
    response = cls("http://127.0.0.1/", status=status, headers=headers, body=body)
    request = Request(response.url, meta=meta)
    return classifier(**options).of_response(request, response, POLICY, tunnelled=tunnelled)


@pytest.mark.parametrize(
    ("status", "headers", "sign", "cause"),
    [
        (200, {"X-DataDome": "protected"}, "SERVED", None),
        (302, {}, "SERVED", None),
        (404, {}, "SERVED", "destination_http"),
        (500, {}, "PAGE_ERROR", "destination_http"),
        (503, {}, "UNAVAILABLE", "destination_http"),
        (503, {"Retry-After": "5"}, "THROTTLED", "destination_http"),
        (403, {}, "REFUSED", "destination_http"),
        (429, {}, "THROTTLED", "destination_http"),
        (200, {"cf-mitigated": "challenge"}, "REFUSED", "destination_http"),
        (202, {"x-amzn-waf-action": "captcha"}, "REFUSED", "destination_http"),
        (401, {"X-DD-B": "1"}, "REFUSED", "destination_http"),
        (401, {}, "SERVED", "destination_http"),
        (407, {"Proxy-Authenticate": "Basic"}, "PROXY_FAILED", "auth"),
        (407, {}, "BROKEN", "auth"),
        (407, {"Via": "1.1 squid"}, "REFUSED", "destination_http"),
        (401, {"Server": "tinyproxy/1.11.1"}, "DENIED", "auth"),
        (402, {"X-Webshare-Reason": "bandwidthlimit"}, "DENIED", "auth"),
        (429, {"X-Error-Description": "Too many"}, "THROTTLED", "destination_http"),
        (503, {"X-Squid-Error": "ERR_CONNECT_FAIL 111"}, "UNREACHABLE", "destination_http"),
        (502, {"Proxy-Status": "edge; error=dns_error"}, "UNREACHABLE", "destination_http"),
        (500, {"Proxy-Status": "a; error=proxy_internal_error"}, "UNREACHABLE", "destination_http"),
        (502, {"Proxy-Status": "cdn; error=dns_error, ours"}, "UNAVAILABLE", "destination_http"),
    ],
)
def test_statuses_and_headers(status, headers, sign, cause):
    outcome = read(status, headers).outcome
    assert (outcome.sign.name, outcome.cause) == (sign, cause)
    assert read(status, headers, tunnelled=True).outcome.cause in (None, "destination_http")


@pytest.mark.parametrize(
    ("status", "headers", "sign", "wait"),
    [
        (403, {"RateLimit": '"a";r=0;t=90'}, "THROTTLED", 90),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "0"}, "THROTTLED", None),
        (429, {"RateLimit": '"a";r=0;t=90'}, "THROTTLED", 90),
        (403, {"RateLimit": '"a";r=0;t=90', "Retry-After": "5"}, "THROTTLED", 5),
        (403, {"RateLimit": '"a";r=1;t=90'}, "REFUSED", None),
        (200, {"RateLimit": '"a";r=0;t=90'}, "SERVED", None),
    ],
)
def test_ban_status_with_no_requests_remaining_is_a_limit(status, headers, sign, wait):
    outcome = read(status, headers).outcome
    assert (outcome.sign.name, outcome.retry_after) == (sign, wait)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": " 120 "}, 120),
        (
            {
                "Retry-After": "Fri, 01 Jan 2021 00:01:00 GMT",
                "Date": "Fri, 01 Jan 2021 00:00:00 GMT",
            },
            60,
        ),
        ({"Retry-After": "Fri, 01 Jan 2021 00:01:00 GMT"}, 0),
        ({"Retry-After": "-5"}, None),
        ({"Retry-After": "nan"}, None),
    ],
)
def test_retry_after(headers, seconds):
    assert retry_after(Headers(headers)) == seconds


@pytest.mark.parametrize(
    ("name", "compress"),
    [("gzip", gzip.compress), ("br", brotli.compress), ("zstd", zstandard.compress)],
)
def test_patterns_see_the_decoded_body_within_the_size_limit(name, compress):
    headers = {"Content-Encoding": name, "Content-Type": "text/html"}
    assert not read(headers=headers, body=compress(BLOCK)).passes
    assert read(headers=headers, body=compress(BLOCK + b" " * 10**6)).passes


def test_patterns_leave_binary_bodies_alone():
    assert read(body=b"\x00\xff" + BLOCK, cls=Response).passes


def test_wanted_status_passes_but_not_a_proxys_error_or_a_block_page():
    assert read(403, handle_httpstatus_list=[403]).passes
    assert read(403, meta={"handle_httpstatus_list": [403]}).passes
    assert not read(407, meta={"handle_httpstatus_all": True}).passes
    assert not read(200, body=BLOCK, meta={"handle_httpstatus_all": True}).passes


@pytest.mark.parametrize(
    ("answer", "status", "passes"),
    [(True, 200, False), (False, 403, True), (None, 403, False), (False, 407, False)],
)
def test_response_is_ban(answer, status, passes):
    assert read(status, response_is_ban=lambda request, response: answer).passes is passes


def test_answer_that_a_hook_clears_is_not_checked_again():
    assert read(403, response_is_ban=lambda request, response: False).wanted
    assert not read(404, response_is_ban=lambda request, response: False).wanted


@pytest.mark.parametrize(
    ("answer", "error", "cause"),
    [
        (None, IgnoreRequest(), None),
        (None, ValueError(), None),
        (None, ConnectionResetError(), "connection"),
        (False, ConnectionResetError(), None),
        (True, ValueError(), "connection"),
    ],
)
def test_exception_is_ban(answer, error, cause):
    judge = classifier(exception_is_ban=lambda request, exception: answer)
    assert (
        judge.of_exception(Request("http://127.0.0.1/"), error, None, in_body=False).outcome.cause
        == cause
    )


@pytest.mark.parametrize("cause", ["connection", "auth", "slow_body", "destination_http"])
def test_custom_classifier_can_return_any_cause(cause):
    reading = read(hooks=lambda request, result: cause)
    assert (reading.outcome.cause, reading.passes) == (cause, False)


def test_policy_class_is_built_by_its_from_crawler():
    class BySize:
        def __init__(self, size):
            self.size = size

        @classmethod
        def from_crawler(cls, crawler):
            return cls(crawler.settings.getint("DOWNLOAD_MAXSIZE"))

        def response_is_ban(self, request, response):
            return len(response.body) == self.size

    assert read(body=b"x", hooks=BySize).passes
    assert not read(body=b"x" * 10_000, hooks=BySize).passes


def test_from_crawler_must_give_hooks():
    with pytest.raises(values.ConfigError, match=r"PROXYCOOL_CLASSIFIER.*response_is_ban"):
        classifier(type("Empty", (), {"from_crawler": lambda crawler: None}))


@pytest.mark.parametrize("encoding", [{}, {"Content-Encoding": "gzip"}], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    ("body", "passes"),
    [
        (b"User-agent: *\nDisallow: /captcha", True),
        (b"\xef\xbb\xbf# no captcha here\r\nuser-agent : *\r\nDisallow:", True),
        (b"Sitemap: http://127.0.0.1/captcha.xml", True),
        (b"<html>captcha\nUser-agent: Scrapy</html>", False),
        (b"Solve the captcha", False),
    ],
)
def test_ban_pattern_spares_the_rules_of_robots_txt_but_not_a_block_page(encoding, body, passes):
    headers = {"Content-Type": "text/plain", **encoding}
    body = gzip.compress(body) if encoding else body
    response = TextResponse("http://127.0.0.1/robots.txt", headers=headers, body=body)
    policy = Policy(ban_patterns=values.patterns(["captcha"]))
    reading = classifier().of_response(
        Request(response.url), response, policy, tunnelled=False, is_robots=True
    )
    assert reading.passes is passes


def test_classifier_with_a_wrong_answer_blames_nobody(caplog):
    assert read(407, hooks=lambda request, result: "nonsense").outcome.sign.name == "NOTHING"
    assert "nonsense" in caplog.text
