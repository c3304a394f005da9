"""A provider that pages its list, fails, or is slow."""

import gzip
import json
import logging
import os
import signal
import socket
import threading
from contextlib import closing
from queue import SimpleQueue
from unittest.mock import Mock
from urllib.parse import parse_qs, urlsplit

import pytest
from programs import closed_port, eventually
from scrapy.settings import Settings
from spiders import Pages, urls

from scrapy_proxycool import ConfigError
from scrapy_proxycool.config import Config
from scrapy_proxycool.crawl import clock, reload
from scrapy_proxycool.crawl.interrupts import interruptible
from scrapy_proxycool.lists import client, fetch, sources
from scrapy_proxycool.lists.sources import Source
from scrapy_proxycool.testing import Fault, Lab

ALL = [f"127.0.0.1:{port}" for port in range(1, 6)]
TEXT = "\n".join(ALL)


def load(entry):
    source = Source(entry)
    source.load()
    return [each.label for each in source.endpoints]


@pytest.fixture
def provider():
    with Lab(proxies=1, sites=2, pages={"/list": TEXT}) as lab:
        yield lab


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setattr(fetch, "sleep", (pauses := []).append)
    return pauses


def answer(body, headers=None):
    text = body if isinstance(body, str) else json.dumps(body)
    return Fault.answer(body=text.encode(), headers=headers)


def asked(hit, name, default):
    return int(parse_qs(urlsplit(hit.path).query).get(name, [default])[0])


def page(number):
    return ALL[2 * number - 2 : 2 * number]


def link(number):
    following = f', <?key=a%2Fb&page={number + 1}>; rel="next"' if number < 3 else ""
    return {"Link": f"<?page=1>; rel=first{following}"}


@pytest.mark.parametrize(
    "serve",
    [
        lambda n: answer("\n".join(page(n)), link(n)),
        lambda n: answer(page(n), link(n) | {"X-Total-Count": "5"}),
        lambda n: answer(page(n), {"X-Page": str(n), "X-Total-Pages": "3"}),
        lambda n: answer({"data": page(n), "page": n, "limit": 2, "total": 5}),
        lambda n: answer({"data": page(n), "totalPages": "3"}),
        lambda n: answer({"data": page(n), "per_page": 2, "total": 5}),
        lambda n: answer({"data": page(n), "next_page": n + 1 if n < 3 else None}),
        lambda n: answer({"servers": page(n), "meta": {"current_page": n, "last_page": 3}}),
        lambda n: answer({"data": {"items": page(n), "page": n, "has_more": n < 3}}),
        lambda n: answer(
            {"data": page(n), "links": {"next": f"?key=a%2Fb&page={n + 1}" if n < 3 else None}}
        ),
    ],
)
def test_every_page_is_read(provider, serve, caplog):
    provider.script = lambda hit: serve(asked(hit, "page", 1))
    assert load(provider.url("/list?key=a%2Fb")) == ALL
    paths = [f"/list?key=a%2Fb{rest}" for rest in ("", "&page=2", "&page=3")]
    assert [hit.path for hit in provider.hits] == paths
    assert caplog.text == ""


def test_pages_counted_from_zero(provider):
    provider.script = lambda hit: answer({"data": page(asked(hit, "pageNo", 0) + 1), "pages": 3})
    assert load(provider.url("/list?pageNo=0")) == ALL
    assert len(provider.hits) == 3


def test_pages_by_offset(provider):
    def serve(hit):
        skip = asked(hit, "skip", 0)
        return answer({"proxies": ALL[skip : skip + 2], "skip": skip, "total_records": 5})

    provider.script = serve
    assert load(provider.url("/list")) == ALL


@pytest.mark.parametrize(
    ("field", "parameter", "path"),
    [
        ("next_cursor", "cursor", "/list?per_page=2"),
        ("nextPageToken", "pageToken", "/list"),
        ("next_page_token", "page_token", "/list?page_token=a"),
    ],
)
def test_pages_by_cursor(provider, field, parameter, path, caplog):
    cursors = ["a", "b+/=&", "c", None]

    def serve(hit):
        (cursor,) = parse_qs(urlsplit(hit.path).query).get(parameter, "a")
        number = cursors.index(cursor) + 1
        return answer({"data": page(number), "meta": {field: cursors[number]}})

    provider.script = serve
    assert load(provider.url(path)) == ALL
    assert caplog.text == ""


def test_cursor_that_a_shuffling_server_ignores_draws_a_warning(provider, caplog):
    provider.script = lambda hit: answer({"data": page(len(provider.hits) + 1), "next_cursor": "a"})
    assert load(provider.url("/list")) == ALL[:4]
    assert "more than the 4 entries that could be read" in caplog.text


FIRST = {"data": page(1), "page": 1, "total": 5}


@pytest.mark.parametrize(
    "answers",
    [
        [answer({"data": page(1), "total": 5})],
        [answer({"data": page(1), "next_cursor": "abc"})] * 2,
        [answer({"data": page(1), "next_cursor": "abc"}), Fault.answer(400)],
        [answer(FIRST), answer(FIRST)],
        [answer(FIRST), answer({**FIRST, "page": 2, "data": []})],
        [answer(FIRST), Fault.answer(403)],
        [answer(FIRST), Fault.answer(404)],
        [answer(FIRST), Fault.answer(422)],
    ],
)
def test_list_with_more_than_can_be_reached_draws_a_warning(provider, answers, caplog):
    provider.script = lambda hit: answers[len(provider.hits)]
    assert load(provider.url("/list")) == page(1)
    assert len(provider.hits) == len(answers)
    assert "more than the 2 entries that could be read" in caplog.text


def test_page_that_is_refused_fails_the_whole_reading(provider):
    first = answer(page(1), {"Link": f"<{provider.url('/list?page=2')}>; rel=next"})
    provider.script = lambda hit: Fault.answer(403) if "page" in hit.path else first
    with pytest.raises(ConfigError, match="page 2: the server answered 403"):
        load(provider.url("/list"))


def test_next_page_at_another_host_gets_no_secret_and_nor_does_the_log(provider, caplog):
    caplog.set_level(logging.DEBUG)
    first = answer(page(1), {"Link": f"<{provider.url('/list', site=1)}>; rel=next"})
    provider.script = lambda hit: first if "key" in hit.path else None
    url = provider.url("/list?key=s3cret").replace("//", "//ann:s3cret@")
    assert load({"url": url, "headers": {"X-Key": "s3cret"}}) == page(1) + ALL
    home, away = provider.hits
    assert set(home.headers) - set(away.headers) == {"authorization", "x-key"}
    assert "s3cret" not in repr(away) + caplog.text


@pytest.mark.parametrize(
    "fault", [Fault.answer(503), Fault.answer(522), Fault.reset(), Fault.truncate()]
)
def test_passing_failure_is_waited_out(provider, fault, pauses, caplog):
    provider.script = lambda hit: fault if len(provider.hits) < 2 else None
    assert load(provider.url("/list")) == ALL
    assert pauses == [5, 10]
    assert "asking again in 5s" in caplog.text


def test_refusal_is_not_waited_out(provider, pauses):
    provider.script = lambda hit: Fault.answer(401)
    with pytest.raises(ConfigError, match=r"answered 401$"):
        load(provider.url("/list"))
    assert pauses == []


def test_untrusted_certificate_is_named_at_once(provider, pauses):
    with pytest.raises(ConfigError, match="certificate does not verify"):
        load(provider.url("/list", scheme="https"))
    assert (pauses, provider.hits) == ([], [])


def test_closed_port_and_unknown_name_are_named(monkeypatch):
    with closed_port() as port, pytest.raises(ConfigError, match="no connection could be made"):
        load(f"http://127.0.0.1:{port}/")

    def unknown(*args, **kwargs):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    with pytest.raises(ConfigError, match="name was not found"):
        load("http://provider.test/")


def test_server_that_was_never_reached_is_given_up_sooner(provider, pauses):
    with closed_port() as port:
        dead = f"http://127.0.0.1:{port}/"
        provider.script = lambda hit: answer(page(1), {"Link": f"<{dead}>; rel=next"})
        for url, waited in ((dead, 15), (provider.url("/list"), 155)):
            pauses.clear()
            with pytest.raises(ConfigError, match="no connection could be made"):
                load(url)
            assert sum(pauses) == waited


def test_dripping_body_is_given_up(provider, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", 0.2)
    provider.script = lambda hit: Fault.drip(20)
    source = Source(provider.url("/list"))
    source.patience = 0
    with pytest.raises(ConfigError, match="came too slowly"):
        source.load()


def test_dripping_headers_are_given_up(monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", 0.2)
    done = threading.Event()

    def drip():
        with closing(server.accept()[0]) as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not done.wait(0.02):
                connection.sendall(b"a")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=drip, daemon=True).start()
        source = Source(f"http://127.0.0.1:{server.getsockname()[1]}/")
        source.patience = 0
        with pytest.raises(ConfigError, match="came too slowly"):
            source.load()
        done.set()


def test_callable_that_never_returns_is_given_up(monkeypatch):
    monkeypatch.setattr(sources, "MAX_CALL_SECONDS", 0.01)
    with pytest.raises(ConfigError, match="has not returned"):
        load((done := threading.Event()).wait)
    done.set()


def test_user_agent_is_ours_unless_one_is_given(provider):
    load(provider.url("/list"))
    load({"url": provider.url("/list"), "headers": {"user-agent": "mine"}})
    assert [hit.headers["user-agent"] for hit in provider.hits] == ["scrapy-proxycool", "mine"]


def test_compressed_list_is_read_within_the_limit_of_size(provider, monkeypatch):
    body = gzip.compress(TEXT.encode() + b"\n" * 5000)
    provider.script = lambda hit: Fault.answer(body=body, headers={"Content-Encoding": "gzip"})
    assert load(provider.url("/list")) == ALL
    monkeypatch.setattr("scrapy_proxycool.lists.reader.MAX_BYTES", 1000)
    with pytest.raises(ConfigError, match="past the limit"):
        load(provider.url("/list"))


def test_proxy_of_the_environment_is_used(provider, monkeypatch):
    monkeypatch.setenv("http_proxy", provider.proxy_urls[0])
    assert load(provider.url("/list")) == ALL
    monkeypatch.setenv("no_proxy", urlsplit(provider.url()).hostname)
    assert load(provider.url("/list")) == ALL
    assert [hit.proxy for hit in provider.hits] == [0, None]


def test_signal_reaches_its_handler_and_ends_a_callable_that_hangs():
    seen, done = [], threading.Event()

    def hang():
        os.kill(os.getpid(), signal.SIGTERM)
        done.wait(30)

    def handler(number, frame):
        seen.append(number)

    before = signal.signal(signal.SIGTERM, handler)
    try:
        with (
            pytest.raises(ConfigError, match="SIGTERM came while reading"),
            interruptible("reading"),
        ):
            load(hang)
        assert (seen, signal.getsignal(signal.SIGTERM)) == ([signal.SIGTERM], handler)
    finally:
        done.set()
        signal.signal(signal.SIGTERM, before)


def test_ctrl_c_ends_a_crawl_that_waits_for_its_list(provider):
    provider.script = lambda hit: Fault.answer(429, headers={"Retry-After": "170"})
    crawl = provider.start(
        Pages, {"PROXYCOOL_SOURCE": provider.url("/list")}, urls=urls(provider, 1)
    )
    eventually(lambda: provider.hits)
    crawl.interrupt()
    crawl.wait(30)
    assert "SIGINT came while the proxy lists were being read" in crawl.log


def test_source_that_hangs_holds_up_no_other_and_is_named(fleet, monkeypatch, caplog):
    results = SimpleQueue()
    monkeypatch.setattr(clock, "reactor_caller", lambda: lambda *call: results.put(call))
    done, listed = threading.Event(), ALL[:1]

    def hanging():
        done.wait(30)

    config = Config(Settings({"PROXYCOOL_SOURCE": [hanging, lambda: listed]}), None)
    driver = fleet.join([]).driver
    reloader = reload.Reloader(config, driver, Mock(), lambda labels: None)
    for listed in (ALL[:2], ALL[3:]):
        fleet.clock.advance(config.reload_interval)
        for _ in ("read", "compared"):
            report, result = results.get(timeout=30)
            report(result)
        assert [each.label for each in driver.pool.endpoints] == listed
    reloader.stop()
    done.set()
    (warning,) = caplog.messages
    assert "Still reading" in warning
    assert "hanging()" in warning
