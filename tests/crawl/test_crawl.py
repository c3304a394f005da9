"""Real crawls: the pool's main job, and how it gets along with the rest of Scrapy."""

from collections import Counter
from itertools import pairwise

import pytest
from programs import eventually
from spiders import (
    LONG,
    QUICK,
    Chain,
    Files,
    Operator,
    Pages,
    SteppedClock,
    StopsDownloads,
    assert_all_served,
    cooled,
    failed,
    failures,
    served,
    urls,
)

from scrapy_proxycool.testing import Fault
from scrapy_proxycool.testing.lab import PASSWORD

NO_ASYNCIO = {"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"}


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_even_spread_with_the_right_login_and_no_warnings(lab, scheme):
    crawl = lab.crawl(
        Pages, {"CONCURRENT_REQUESTS": 4}, urls=(wanted := urls(lab, 200, scheme=scheme))
    )
    assert_all_served(crawl, wanted)
    assert min(Counter(hit.proxy for hit in lab.hits)[proxy] for proxy in range(4)) >= 35
    assert all(hit.login == f"user{hit.proxy}:{PASSWORD}" for hit in lab.hits)
    assert scheme == "http" or not any("proxy-authorization" in hit.headers for hit in lab.hits)
    assert "Warning:" not in crawl.log
    assert crawl.stats["proxycool/attempts"] == 200


def test_blackout_cools_probes_once_and_recovers(lab):
    lab.script = lambda hit: Fault.reset() if 40 <= len(lab.hits) < 90 else None
    crawl = lab.crawl(Pages, QUICK, urls=(wanted := urls(lab, 300)))
    assert_all_served(crawl, wanted)
    assert {each.scope for each in crawl.transitions} == {"endpoint"}
    assert crawl.stats["proxycool/transitions/endpoint/eligible"] >= 1
    assert "eligible -> cooling for" in crawl.log


def test_no_secret_reaches_log_stats_items_jobdir_or_cache(lab, tmp_path):
    lab.fail(Fault.reject_login(), proxies=[0])
    lab.fail(Fault.answer(403), proxies=[1])
    settings = {
        "JOBDIR": str(tmp_path / "job"),
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_DIR": str(tmp_path / "cache"),
        "CLOSESPIDER_PAGECOUNT": 20,
    }
    crawl = lab.crawl(Pages, settings, urls=urls(lab, 100))
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    everything = f"{crawl.log}{crawl.items}{crawl.stats}{crawl.transitions}{files}"
    assert len(files) > 20
    for secret in (PASSWORD, *{hit.headers["proxy-authorization"][6:] for hit in lab.hits}):
        assert secret not in everything


def test_redirects_missing_pages_and_size_limits_harm_nobody(lab):
    answers = {
        "m": Fault.answer(404),
        "r": Fault.answer(302, headers={"Location": lab.url("/p", scheme="https")}),
        "b": Fault.answer(body=b"x" * 20_000),
    }
    lab.script = lambda hit: answers.get(hit.path[1:2])
    wanted = [*urls(lab, 20, "m"), *urls(lab, 20, "r"), *urls(lab, 20, "b")]
    crawl = lab.crawl(Pages, {"DOWNLOAD_MAXSIZE": 10_000}, urls=wanted)
    assert crawl.transitions == []
    assert set(failures(crawl)) == {"destination_http"}
    # Not the lab's hits: Twisted repeats a GET whose connection a size limit has just closed.
    # No ordinary page has come to check the answers by, so one batch may get a second opinion.
    assert 61 <= crawl.stats["proxycool/attempts"] <= 61 + 16


def test_stop_download_harms_nobody(lab):
    crawl = lab.crawl(StopsDownloads, urls=urls(lab, 20))
    assert [item["error"] for item in crawl.items] == ["StopDownload"] * 20
    assert (crawl.transitions, failures(crawl)) == ([], {})


def test_cache_hits_neither_wait_nor_probe(lab, tmp_path):
    settings = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path), **LONG}
    lab.crawl(Pages, settings, urls=(wanted := urls(lab, 20)))
    lab.fail(Fault.reset())
    missing = [{"url": url, "meta": {"proxycool": {"max_wait": 0}}} for url in urls(lab, 4, "new")]
    crawl = lab.crawl(Pages, settings, urls=[*missing, *wanted])
    assert [item["provenance"] for item in served(crawl)] == [None] * 20
    assert {each.new for each in crawl.transitions} == {"cooling"}


def test_queued_requests_leave_a_proxy_that_cools_and_the_delay_stays_per_site(lab):
    lab.script = lambda hit: Fault.garbage() if hit.proxy == 0 and len(lab.hits) > 8 else None
    settings = {**LONG, "DOWNLOAD_DELAY": 0.05, "PROXYCOOL_PROXIES": lab.proxy_urls[:2]}
    crawl = lab.crawl(Pages, settings, urls=(wanted := urls(lab, 50)))
    assert_all_served(crawl, wanted)
    assert sum(hit.fault is not None for hit in lab.hits) <= 5
    assert lab.hits[-1].start / len(lab.hits) > 0.04


@pytest.mark.slow
def test_probe_leaves_however_long_the_delay(lab):
    lab.script = lambda hit: None if lab.hits else Fault.reset()
    settings = {**QUICK, "DOWNLOAD_DELAY": 7, "PROXYCOOL_PROXIES": lab.proxy_urls[:1]}
    assert_all_served(lab.crawl(Pages, settings, urls=[lab.url()]), [lab.url()])


def test_copied_meta_starts_afresh(lab):
    lab.script = lambda hit: Fault.answer(403) if len(lab.hits) % 2 == 0 else None
    settings = {"PROXYCOOL_MAX_ATTEMPTS": 2}
    crawl = lab.crawl(Chain, settings, urls=(wanted := urls(lab, 3)))
    assert_all_served(crawl, wanted)
    assert [item["provenance"]["attempts"] for item in crawl.items] == [2] * 3
    assert all(a.proxy != b.proxy for a, b in zip(lab.hits[::2], lab.hits[1::2], strict=True))


def test_only_an_explicit_choice_leaves_the_pool(proxycool_lab, monkeypatch):
    lab = proxycool_lab
    monkeypatch.setenv("http_proxy", lab.proxy_urls[3])
    requests = [
        lab.url("/pooled"),
        {"url": lab.url("/own"), "meta": {"proxy": lab.proxy_urls[2]}},
        {"url": lab.url("/out", scheme="https"), "meta": {"proxycool": False}},
        {"url": lab.url("/browser"), "meta": {"playwright": True}},
        {"url": lab.url("/tagged"), "meta": {"proxycool": {"tags": ["de"]}}},
        {"url": lab.url("/typo"), "meta": {"proxycool": {"sesion": 1}}},
        "ftp://127.0.0.1:1/file",
    ]
    crawl = lab.crawl(Pages, {"PROXYCOOL_PROXIES": lab.proxy_urls[:1]}, urls=requests)
    assert {hit.path: (hit.proxy, hit.login[:5]) for hit in lab.hits} == {
        "/pooled": (0, "user0"),
        "/own": (2, "user2"),
        "/out": (None, ""),
    }
    assert {item["url"].rpartition("/")[2]: item["error"] for item in failed(crawl)} == {
        "browser": "CannotCarry",
        "tagged": "CannotCarry",
        "typo": "ConfigError",
        "file": "CannotCarry",
    }


def test_bad_configuration_stops_the_start(lab):
    crawl = lab.crawl(Pages, {"PROXYCOOL_COOLDOWN": "soon"}, urls=urls(lab, 1))
    assert crawl.returncode != 0
    assert "PROXYCOOL_COOLDOWN: expected a number" in crawl.log
    assert lab.hits == []


def test_max_wait_reaches_the_errback_with_attempts_and_last_response(lab):
    lab.fail(Fault.answer(429, b"later", {"Retry-After": "60"}))
    (item,) = lab.crawl(Pages, {"PROXYCOOL_MAX_WAIT": 0.5}, urls=urls(lab, 1)).items
    assert (item["error"], item["last"]) == ("WaitExpired", (429, b"later"))
    assert len(item["attempts"]) == len(lab.hits) == 3


@pytest.mark.parametrize(
    ("fault", "settings", "reason"),
    [
        (Fault.reject_login(), {"PROXYCOOL_DISABLE_AFTER": 2}, "proxycool_all_disabled"),
        (Fault.refuse(), {"PROXYCOOL_MAX_OUTAGE": 1}, "proxycool_outage"),
    ],
)
def test_hopeless_pool_closes_the_spider_without_draining_it(lab, fault, settings, reason):
    lab.fail(fault)
    crawl = lab.crawl(Pages, {**QUICK, **settings}, urls=urls(lab, 200))
    assert crawl.stats["finish_reason"] == reason
    assert crawl.items == []


@pytest.mark.parametrize("stop", ["ctrl-c", "closespider"])
@pytest.mark.parametrize("fault", [Fault.reset(), Fault.answer(429)], ids=["pool", "site"])
def test_stopping_while_requests_wait_and_resuming_from_jobdir(lab, tmp_path, stop, fault):
    lab.fail(fault)
    wanted, job = urls(lab, 100), {"JOBDIR": str(tmp_path), "PROXYCOOL_STORE": ""}
    timeout = {"CLOSESPIDER_TIMEOUT": 2} if stop == "closespider" else {}
    first = lab.start(Pages, {**LONG, **job, **timeout}, urls=wanted)
    if stop == "ctrl-c":
        eventually(lambda: len(lab.hits) >= 3 and lab.now() > 1.5)
        first.interrupt()
    assert first.wait(40).items == []
    lab.heal()
    assert_all_served(lab.crawl(Pages, job, urls=wanted), wanted)


def test_media_pipeline_waits_out_an_outage_and_retries_bans(lab, tmp_path):
    def script(hit):
        if hit.path.startswith("/f"):
            return (
                Fault.reset()
                if len(lab.hits) < 25
                else Fault.answer(403)
                if hit.proxy == 0
                else None
            )
        return None

    lab.script = script
    pipeline = {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": str(tmp_path),
    }
    crawl = lab.crawl(Files, {**QUICK, **pipeline}, urls=urls(lab, 1), files=urls(lab, 30, "f"))
    assert len(crawl.items[0]["files"]) == 30


def test_endpoints_can_be_inspected_disabled_and_enabled(lab):
    crawl = lab.crawl(Operator, urls=urls(lab, 25))
    assert {"seen": "disabled"} in crawl.items
    assert [0 in {hit.proxy for hit in part} for part in (lab.hits[5:15], lab.hits[15:])] == [
        False,
        True,
    ]
    assert [each.new for each in crawl.transitions] == ["disabled", "probe_allowed", "eligible"]


def test_ticket_lost_to_another_middleware_wedges_nothing(lab):
    settings = {"DOWNLOADER_MIDDLEWARES": {"spiders.Swallows": 990}, "CONCURRENT_REQUESTS": 2}
    assert_all_served(lab.crawl(Pages, settings, urls=(wanted := urls(lab, 2))), wanted)


@pytest.mark.parametrize("reactor", [{}, NO_ASYNCIO], ids=["asyncio", "select"])
@pytest.mark.parametrize("step", [3600, -3600])
def test_wall_clock_step_leaves_a_pause_as_long_as_it_was(lab, reactor, step):
    lab.script = lambda hit: None if lab.hits else Fault.reset()
    settings = {**reactor, "PROXYCOOL_PROXIES": lab.proxy_urls[:1], "PROXYCOOL_COOLDOWN": 3}
    crawl = lab.start(SteppedClock, settings, urls=(wanted := urls(lab, 2)), step=step, after=2)
    assert_all_served(crawl.wait(60), wanted)
    first, second = next(pairwise(lab.hits))
    assert second.start - first.start >= 3
    assert len(cooled(crawl)) == 1
