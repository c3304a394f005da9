import gc
import json
import logging
from dataclasses import replace

import pytest
from programs import eventually
from spiders import Pages, assert_all_served, urls

from scrapy_proxycool import ConfigError
from scrapy_proxycool.core.endpoint import DIRECT, distinct
from scrapy_proxycool.lists import fetch
from scrapy_proxycool.lists.sources import Source, read_entry
from scrapy_proxycool.testing import Fault, Lab

LINES = "".join(f"127.0.0.1:808{number}:ann:secret\n" for number in range(4))


def load(entry):
    source = Source(entry)
    source.load()
    return source.endpoints


async def coroutine():
    return ["127.0.0.1:1", {"url": "http://127.0.0.1:2", "rotating": True}]


async def generator():
    for each in await coroutine():
        yield each


@pytest.mark.parametrize("entry", [coroutine, generator, {"callable": "test_sources.coroutine"}])
def test_callables(entry):
    assert [(each.port, each.rotating) for each in load(entry)] == [(1, False), (2, True)]


def test_failing_callable_is_not_quoted():
    with pytest.raises(ConfigError, match=r"it raised ValueError$"):
        load(lambda: int("s3cret"))


def test_options_fill_in_what_entries_leave_out():
    options = {"scheme": "socks5", "user": "ann", "password": "p/w", "tags": "de"}
    endpoints = load({"callable": lambda: "127.0.0.1:1\nhttp://bob:x@127.0.0.1:2", **options})
    assert [each.url for each in endpoints] == [
        "socks5://ann:p%2Fw@127.0.0.1:1",
        "http://bob:x@127.0.0.1:2",
    ]
    assert all(each.tags == {"de"} for each in endpoints)


PRICES = {"max_rate": "2.5", "price_per_gb": 4, "price_per_request": 0.001}


def test_rates_and_prices_of_an_entry_and_of_a_source():
    entries = ["127.0.0.1:1", {"url": "127.0.0.1:2", "price_per_gb": 9, "tags": "a"}]
    endpoints = load({"callable": lambda: entries, "tags": "b", **PRICES})
    for each in [*endpoints, read_entry({"url": "127.0.0.1:3", **PRICES})]:
        assert (each.max_rate, each.price_per_gb, each.price_per_request) == (2.5, 4, 0.001)
    assert [each.tags for each in endpoints] == [{"b"}, {"a", "b"}]
    assert [each.price_per_gb for each in load(lambda: entries)] == [0, 9]


@pytest.mark.parametrize("key", PRICES)
@pytest.mark.parametrize("value", [-1, "cheap", float("nan"), float("inf"), True])
def test_bad_rates_and_prices(key, value):
    entry = {"url": "127.0.0.1:1", key: value}
    for attempt in (read_entry, Source, lambda entry: load(lambda: [entry])):
        with pytest.raises(ConfigError, match=f"{key}: expected a number"):
            attempt(entry)


def test_price_may_be_zero_but_a_rate_may_not():
    assert not read_entry({"url": "127.0.0.1:1", "price_per_gb": 0}).is_priced
    with pytest.raises(ConfigError, match="above 0"):
        read_entry({"url": "127.0.0.1:1", "max_rate": 0})


def test_direct_is_an_entry_of_the_setting():
    entries = ["direct://", "127.0.0.1:1", {"url": " DIRECT://", "tags": "own", "max_rate": 1}]
    direct, _ = distinct(map(read_entry, entries))
    assert (direct, direct.label, direct.tags, direct.max_rate) == (DIRECT, "direct://", {"own"}, 1)


@pytest.mark.parametrize(
    "entry",
    [
        "direct://127.0.0.1:1",
        "direct://ann:s3cret@",
        {"url": "direct://host"},
        replace(DIRECT, user="ann"),
    ],
)
def test_direct_takes_no_login_or_host(entry):
    with pytest.raises(ConfigError, match=r"takes no login, host or port$"):
        read_entry(entry)


@pytest.mark.parametrize(
    "result",
    [
        "127.0.0.1:1\nDirect://",
        "url,note\ndirect://,x",
        '[{"proxy": "direct://"}]',
        ["127.0.0.1:1", "direct://"],
        [{"url": "direct://", "tags": "own"}],
        [DIRECT],
    ],
)
def test_no_source_can_name_direct(result, tmp_path):
    sources = [lambda: result]
    with Lab(proxies=0, pages={"/": str(result)}) as lab:
        if isinstance(result, str):
            (tmp_path / "list").write_text(result)
            sources += [tmp_path / "list", lab.url()]
        for source in sources:
            with pytest.raises(ConfigError, match="accepted only in PROXYCOOL_PROXIES"):
                load(source)
    assert gc.isenabled()


def api_page(number, last, address="127.0.0.1"):
    entry = {"proxy_address": address, "port": number, "username": "ann", "password": "pw"}
    return json.dumps({"next": f"/{number + 1}" if number < last else None, "results": [entry]})


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(fetch, "sleep", (pauses := []).append)
    return pauses


DATED = {"Date": "Mon, 01 Jan 2024 00:00:00 GMT", "Retry-After": "Mon, 01 Jan 2024 00:00:42 GMT"}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Retry-After": "60"}, [60, 60]),
        ({"Retry-After": "0"}, [1, 1]),
        (DATED, [42, 42]),
        ({"Retry-After": "nan"}, [5, 10]),
        ({}, [5, 10]),
    ],
)
def test_429_between_pages_is_waited_out(headers, expected, pauses):
    refusals = iter([None, *[Fault.answer(429, headers=headers)] * 2])
    with Lab(pages={f"/{n}": api_page(n, 3) for n in (1, 2, 3)}) as lab:
        lab.script = lambda hit: next(refusals, None)
        assert [each.port for each in load(lab.url("/1"))] == [1, 2, 3]
    assert pauses == expected
    assert [hit.path for hit in lab.hits] == ["/1", "/2", "/2", "/2", "/3"]


@pytest.mark.parametrize(("asked", "waited"), [("86400", 0), ("60", 180), ("", 155)])
def test_waiting_for_one_page_is_bounded(asked, waited, pauses):
    refusal = Fault.answer(429, headers={"Retry-After": asked})
    with Lab(script=lambda hit: refusal) as lab, pytest.raises(ConfigError, match="answered 429"):
        load(lab.url())
    assert sum(pauses) == waited


def test_waiting_for_a_whole_list_is_bounded(pauses):
    refusal = Fault.answer(429, headers={"Retry-After": "180"})
    with Lab(pages={f"/{n}": api_page(n, 20) for n in range(1, 21)}) as lab:
        lab.script = lambda hit: refusal if len(lab.hits) % 2 else None
        with pytest.raises(ConfigError, match="answered 429"):
            load(lab.url("/1"))
    assert sum(pauses) == 1800


def test_entries_without_an_address_need_a_documented_gateway(monkeypatch):
    with Lab(pages={"/1": api_page(1, 2, None), "/2": api_page(2, 2)}) as lab:
        with pytest.raises(ConfigError, match="a port but no address"):
            load(lab.url("/1"))
        monkeypatch.setitem(fetch.GATEWAYS, "127.0.0.1", "127.0.0.7")
        assert [each.url for each in load(lab.url("/1"))] == [
            "http://ann:pw@127.0.0.7:1",
            "http://ann:pw@127.0.0.1:2",
        ]


def test_url_follows_pages_and_keeps_its_secret_from_other_hosts():
    def page(port, following):
        return json.dumps(
            {"next": following, "results": [{"proxy_address": "127.0.0.1", "port": port}]}
        )

    with Lab(sites=2) as lab:
        lab.pages = {
            "/list": page(1, "?page=2"),
            "/list?page=2": page(2, "/moved"),
            "/last": page(3, None),
        }
        moved = Fault.answer(302, headers={"Location": lab.url("/last", site=1)})
        lab.script = lambda hit: moved if hit.path == "/moved" else None
        endpoints = load({"url": lab.url("/list"), "headers": {"Authorization": "Token s3cret"}})
    assert [each.port for each in endpoints] == [1, 2, 3]
    assert ["authorization" in hit.headers for hit in lab.hits] == [True, True, True, False]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Fault.answer(403), "answered 403"),
        (Fault.truncate(), "cut short"),
        (Fault.reset(), "cannot be fetched"),
        (Fault.answer(503), "answered 503, for longer than can be waited out"),
        (Fault.answer(302, headers={"Location": "/s3cret"}), "redirects too many times"),
        (Fault.answer(302, headers={"Location": "http://[s3cret"}), "is not valid"),
        (Fault.answer(302, headers={"Location": "file:///s3cret"}), "other than an http"),
        (Fault.answer(body=b'{"next": "/next", "results": []}'), "never end"),
        (Fault.answer(body=b'{"detail": "throttled"}'), "the provider's error"),
    ],
)
def test_url_errors_hide_the_url(fault, message, pauses, caplog):
    caplog.set_level(logging.DEBUG)
    with Lab(script=lambda hit: fault) as lab, pytest.raises(ConfigError, match=message) as caught:
        load(lab.url("/s3cret?to=a@b&key=s3cret").replace("//", "//ann:s3cret@"))
    assert "s3cret" not in str(caught.value) + caplog.text


@pytest.mark.parametrize("cut", [0, 5, 30, 38, 50, len(LINES) - 3])
def test_empty_or_half_written_reload_keeps_the_last_good_list(tmp_path, cut):
    path = tmp_path / "list"
    path.write_text(LINES)
    source = Source(path)
    source.load()
    path.write_text(LINES[:cut])
    for _ in range(3):
        with pytest.raises(ConfigError):
            source.load()
    assert [each.password for each in source.endpoints] == ["secret"] * 4


def test_list_that_lost_its_end_is_taken_at_the_second_reading(tmp_path):
    path = tmp_path / "list"
    path.write_text(LINES)
    source = Source(path)
    source.load()
    path.write_text(LINES.splitlines(keepends=True)[0])
    with pytest.raises(ConfigError, match="half-written"):
        source.load()
    source.load()
    assert len(source.endpoints) == 1


def test_new_list_without_its_line_end_is_taken_at_the_second_reading(tmp_path):
    path = tmp_path / "list"
    path.write_text(LINES)
    source = Source(path)
    source.load()
    path.write_text(LINES.replace("secret", "new") + "Total:4")
    with pytest.raises(ConfigError, match="half-written"):
        source.load()
    source.load()
    path.write_text(LINES.replace("secret", "new").replace("8083", "8084") + "Total:4")
    source.load()
    assert source.endpoints[-1].url == "http://ann:new@127.0.0.1:8084"


def test_list_swapped_mid_crawl_loses_no_page_and_survivors_keep_their_health(lab, tmp_path):
    path, proxies = tmp_path / "list", lab.proxy_urls
    path.write_text("\n".join(proxies[:2]) + "\n")
    lab.fail(Fault.reset(), proxies=[0])
    lab.script = lambda hit: Fault.slow(0.1)
    settings = {
        "PROXYCOOL_PROXIES": [],
        "PROXYCOOL_SOURCE": str(path),
        "PROXYCOOL_RELOAD_INTERVAL": 0.1,
        "PROXYCOOL_COOLDOWN": 60,
    }
    crawl = lab.start(Pages, settings, urls=(wanted := urls(lab, 500)))
    eventually(lambda: len(lab.hits) > 30)
    path.write_text("")
    eventually(lambda: len(lab.hits) > 100)
    path.write_text("\n".join([proxies[0], *proxies[2:]]) + "\n")
    assert_all_served(crawl.wait(), wanted)
    assert {hit.proxy for hit in lab.hits[-50:]} == {2, 3}
    assert sum(hit.proxy == 0 for hit in lab.hits) == 1
    assert "Keeping the last good list" in crawl.log
