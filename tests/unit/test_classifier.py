import gzip
from types import SimpleNamespace

import brotli
import pytest
import zstandard
from scrapy import Request, Spider
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.settings import Settings

from scrapy_proxycool.classify.classifier import Classifier, load_hooks
from scrapy_proxycool.classify.responses import retry_after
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
        (401, {"Server": "tinyproxy/1.11.1"}, "BROKEN", "auth"),
        (402, {"X-Webshare-Reason": "bandwidth"}, "BROKEN", "auth"),
        (429, {"X-Error-Description": "Too many"}, "PROXY_BUSY", "connection"),
        (503, {"X-Crawlera-Error": "banned"}, "REFUSED", "destination_http"),
        (503, {"X-Squid-Error": "ERR_CONNECT_FAIL 111"}, "UNREACHABLE", "destination_http"),
        (502, {"Proxy-Status": "edge; error=dns_error"}, "UNREACHABLE", "destination_http"),
        (500, {"Proxy-Status": "edge; error=proxy_internal_error"}, "BROKEN", "connection"),
        (502, {"Proxy-Status": "cdn; error=dns_error, ours"}, "UNAVAILABLE", "destination_http"),
    ],
)
def test_statuses_and_headers(status, headers, sign, cause):
    outcome = read(status, headers).outcome
    assert (outcome.sign.name, outcome.cause) == (sign, cause)
    assert read(status, headers, tunnelled=True).outcome.cause in (None, "destination_http")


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
    assert read(headers=headers, body=b"corrupt").passes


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


def test_classifier_with_a_wrong_answer_blames_nobody(caplog):
    assert read(407, hooks=lambda request, result: "nonsense").outcome.sign.name == "NOTHING"
    assert "nonsense" in caplog.text
