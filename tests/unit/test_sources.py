import json

import pytest
from programs import eventually
from spiders import Pages, assert_all_served, urls

from scrapy_proxycool import ConfigError
from scrapy_proxycool.lists.sources import Source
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
        (Fault.answer(302, headers={"Location": "file:///s3cret"}), "other than an http"),
        (Fault.answer(body=b'{"next": "/next", "results": []}'), "never end"),
        (Fault.answer(body=b'{"detail": "throttled"}'), "the provider's error"),
    ],
)
def test_url_errors_hide_the_url(fault, message):
    with Lab(script=lambda hit: fault) as lab, pytest.raises(ConfigError, match=message) as caught:
        load(lab.url("/s3cret?to=a@b&key=s3cret").replace("//", "//ann:s3cret@"))
    assert "s3cret" not in str(caught.value)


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
