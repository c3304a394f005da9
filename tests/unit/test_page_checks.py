"""Damaged bodies, `ok_patterns`, and the word of the user's hooks."""

import gzip
import os
import tracemalloc
import zlib
from types import SimpleNamespace

import brotli
import pytest
import zstandard
from scrapy import Request, Spider
from scrapy.http import HtmlResponse, Response
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import Settings
from twisted.internet.defer import succeed

from scrapy_proxycool.classify.classifier import Classifier
from scrapy_proxycool.classify.hooks import load_hooks
from scrapy_proxycool.core import values
from scrapy_proxycool.core.outcome import Sign
from scrapy_proxycool.core.policy import Policy

URL = "http://127.0.0.1/"
GZIP = {"Content-Encoding": "gzip", "Content-Type": "text/html"}
COMPRESSION = "scrapy.downloadermiddlewares.httpcompression.HttpCompressionMiddleware"
OK = Policy(ok_patterns=values.patterns(["price", "sold out"]))
REFRESH = b'<meta http-equiv="refresh" content="1; url=/next">'
PACKERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": lambda body: brotli.compress(body, quality=1),
    "zstd": zstandard.compress,
}


def read(body=b"", headers=None, status=200, *, cls=HtmlResponse, **options):
    spider = Spider("s", **options.get("hooks", {}))
    crawler = SimpleNamespace(settings=Settings(options.get("settings")), spider=spider)
    return Classifier(crawler, None).of_response(
        Request(URL, **options.get("request", {})),
        cls(URL, status, headers, body),
        options.get("policy", Policy()),
        tunnelled=False,
        is_robots=options.get("is_robots", False),
    )


@pytest.mark.parametrize("name", PACKERS)
def test_a_body_that_will_not_unpack_is_a_failure(name):
    headers = {"Content-Encoding": name}
    outcome, passes, _ = read(b"\xff" * 50, headers)
    assert (outcome.sign, outcome.cause, outcome.phase) == (Sign.BROKEN, "slow_body", "body")
    assert not passes
    for body in (b"a page", os.urandom(10**6)):
        assert read(PACKERS[name](body), headers).passes


def test_nothing_lets_a_damaged_body_pass_but_a_ban_stays_one():
    assert not read(b"plain", GZIP, hooks={"proxycool_classify": lambda *_: "ok"}).passes
    assert not read(b"plain", GZIP, 404, hooks={"handle_httpstatus_list": [404]}).passes
    assert read(b"plain", GZIP, 403).outcome.sign is Sign.REFUSED


@pytest.mark.parametrize(
    "options",
    [
        {"body": b""},
        {"request": {"method": "HEAD"}},
        {"status": 302, "headers": {**GZIP, "Location": "/next"}},
        {"headers": {"Content-Encoding": "utf-8"}},
        {"settings": {"COMPRESSION_ENABLED": False}},
        {"settings": {"DOWNLOADER_MIDDLEWARES": {COMPRESSION: None}}},
        {"policy": Policy(check_pages=False)},
    ],
)
def test_a_body_that_nobody_will_unpack_or_check_passes(options):
    assert read(**{"body": b"plain", "headers": GZIP, **options}).passes


@pytest.mark.parametrize("name", PACKERS)
def test_a_bomb_is_not_unpacked(name):
    bomb = PACKERS[name](bytes(30 * 10**6))
    read()  # which imports the middlewares
    tracemalloc.start()
    try:
        assert read(bomb, {"Content-Encoding": name}).passes
        assert tracemalloc.get_traced_memory()[1] < 3 * 10**6
    finally:
        tracemalloc.stop()


def test_a_page_must_match_one_of_the_ok_patterns():
    assert read(b"sold out", policy=OK).passes
    assert read(gzip.compress(b"price"), GZIP, cls=Response, policy=OK).passes
    outcome, passes, _ = read(b"Just a moment", policy=OK)
    assert (outcome.sign, "ok_patterns" in outcome.evidence, passes) == (Sign.REFUSED, True, False)


@pytest.mark.parametrize(
    ("options", "passes"),
    [
        ({"status": 404}, True),
        ({"cls": Response}, True),
        ({"is_robots": True}, True),
        ({"request": {"method": "HEAD"}}, True),
        ({"request": {"callback": NO_CALLBACK}}, True),
        ({"body": REFRESH}, True),
        ({"body": REFRESH.replace(b"1;", b"900;")}, False),
        ({"body": REFRESH, "request": {"meta": {"dont_redirect": True}}}, False),
        ({"body": REFRESH, "settings": {"METAREFRESH_ENABLED": False}}, False),
    ],
)
def test_ok_patterns_are_only_for_pages_that_reach_the_spider(options, passes):
    assert read(**{"body": b"<p>other</p>", "policy": OK, **options}).passes is passes


def test_only_ok_exempts_a_plain_page_from_further_checks():
    assert read(policy=OK, hooks={"proxycool_classify": lambda *_: "ok"})[1:] == (True, True)
    assert read(hooks={"proxycool_classify": lambda *_: "ok"})[1:] == (True, True)
    assert read(hooks={"response_is_ban": lambda *_: False})[1:] == (True, False)


async def is_ban(*arguments):
    return False


@pytest.mark.parametrize("name", ["proxycool_classify", "response_is_ban", "exception_is_ban"])
def test_an_async_hook_is_refused_by_name(name):
    for attributes in ({name: is_ban}, {name: is_ban, "from_crawler": print}):
        with pytest.raises(values.ConfigError, match=f"{name} is async"):
            load_hooks(type("Hooks", (), attributes))
    with pytest.raises(values.ConfigError, match=f"{name} is async"):
        read(hooks={name: is_ban})


@pytest.mark.parametrize("hook", [lambda *_: is_ban(), lambda *_: succeed(False)])
def test_an_awaitable_is_no_answer(hook, caplog):
    assert read(hooks={"response_is_ban": hook}).outcome.sign is Sign.SERVED
    assert read(status=403, hooks={"response_is_ban": hook}).outcome.sign is Sign.REFUSED
    assert "response_is_ban returned an awaitable" in caplog.text


@pytest.mark.parametrize(
    ("statuses", "sign"),
    [((502, 504, 520, 522, 526), Sign.UNAVAILABLE), ((403, 429, 503), Sign.THROTTLED)],
)
def test_retry_after_is_a_limit_only_with_some_statuses(statuses, sign):
    outcomes = [read(status=each, headers={"Retry-After": "60"}).outcome for each in statuses]
    assert {(each.sign, each.retry_after) for each in outcomes} == {(sign, 60)}
