"""Real crawls: sites, block pages, budgets, sessions, gateways and slow answers."""

import gzip
import re
from collections import Counter

import pytest
from spiders import (
    LONG,
    QUICK,
    BanHooks,
    CrashingHook,
    Pages,
    ParsesBlocks,
    Sessions,
    assert_all_served,
    cooled,
    failed,
    failures,
    served,
    urls,
)

from scrapy_proxycool.testing import Fault, Lab


@pytest.fixture
def two_sites():
    with Lab(sites=2) as lab:
        yield lab


@pytest.mark.parametrize("queue", ["ScrapyPriorityQueue", "DownloaderAwarePriorityQueue"])
@pytest.mark.parametrize("robots", [False, True])
def test_site_that_waits_starves_no_other_and_is_not_all_held_in_memory(two_sites, queue, robots):
    lab = two_sites
    lab.fail(Fault.answer(429, headers={"Retry-After": "200"}), site=0)
    settings = {
        "SCHEDULER_PRIORITY_QUEUE": f"scrapy.pqueues.{queue}",
        "ROBOTSTXT_OBEY": robots,
        "CLOSESPIDER_ITEMCOUNT": 100,
        "LOGSTATS_INTERVAL": 0.1,
    }
    wanted = urls(lab, 100, site=1)
    crawl = lab.start(Pages, settings, urls=urls(lab, 600) + wanted).wait(60)
    assert_all_served(crawl, wanted)
    assert sum(hit.fault is not None for hit in lab.hits) <= 6
    assert 0 < max(map(int, re.findall(r"(\d+) requests waiting", crawl.log))) <= 64 + 16


def test_dead_site_fails_its_own_pages_and_only_those(two_sites):
    lab = two_sites
    lab.fail(Fault.unreachable(), site=0)
    wanted = urls(lab, 50, site=1)
    crawl = lab.crawl(Pages, {**QUICK, "PROXYCOOL_MAX_WAIT": 2}, urls=wanted + urls(lab, 500))
    assert sorted(item["url"] for item in served(crawl)) == sorted(wanted)
    assert Counter(item["error"] for item in failed(crawl)) == {"WaitExpired": 500}
    assert {each.scope for each in crawl.transitions} == {"site"}


@pytest.mark.parametrize("fault", [Fault.answer(403), Fault.reset()])
def test_run_of_bad_pages_does_not_keep_the_good_ones_waiting(lab, fault):
    lab.script = lambda hit: fault if "bad" in hit.path else None
    good = [urls(lab, 60), urls(lab, 200, "q")]
    crawl = lab.crawl(
        Pages, {**QUICK, "PROXYCOOL_MAX_WAIT": 20}, urls=good[0] + urls(lab, 30, "bad") + good[1]
    )
    assert len(served(crawl)) == 260


@pytest.mark.parametrize("status", [403, 503])
def test_short_site_wide_refusal_loses_no_page_one_at_a_time(lab, status):
    lab.script = lambda hit: Fault.answer(status) if 10 <= len(lab.hits) < 30 else None
    crawl = lab.crawl(Pages, {**QUICK, "CONCURRENT_REQUESTS": 1}, urls=(wanted := urls(lab, 40)))
    assert_all_served(crawl, wanted)


def test_block_page_reaches_neither_callback_nor_cache_nor_cookie_jar(lab, tmp_path):
    headers = {"Content-Encoding": "gzip", "Set-Cookie": "marked=1"}
    block = Fault.answer(body=gzip.compress(b"<html>Are you a robot?</html>"), headers=headers)
    lab.script = lambda hit: block if hit.proxy == 0 or hit.path == "/never" else None
    settings = {
        "PROXYCOOL_BAN_PATTERNS": ["a robot"],
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_DIR": str(tmp_path),
    }
    crawl = lab.crawl(
        Pages, settings, urls=[*urls(lab, 20), lab.url("/never"), *urls(lab, 20, "q")]
    )
    (lost,) = failed(crawl)
    assert (lost["error"], lost["last"]) == (
        "AttemptsExhausted",
        (200, b"<html>Are you a robot?</html>"),
    )
    assert all(b"<title>" in item["body"] for item in served(crawl))
    assert len(list(tmp_path.rglob("response_body"))) == 40
    assert not any("cookie" in hit.headers for hit in lab.hits)


@pytest.mark.parametrize("spider", [BanHooks, ParsesBlocks])
def test_blocks_that_the_spider_finds_cool_the_route(lab, spider):
    lab.fail(Fault.answer(body=b"banned: captcha"), proxies=[0])
    crawl = lab.crawl(spider, LONG, urls=(wanted := urls(lab, 100)))
    assert_all_served(crawl, wanted)
    assert [each.scope for each in cooled(crawl)] == ["route"]


def test_reported_block_spends_attempts_and_ends_at_the_errback(lab):
    lab.fail(Fault.answer(body=b"captcha"))
    settings = {"PROXYCOOL_MAX_ATTEMPTS": 3, "PROXYCOOL_CONTROL_REQUESTS": False}
    (item,) = lab.crawl(ParsesBlocks, settings, urls=urls(lab, 1)).items
    assert (item["error"], item["last"]) == ("AttemptsExhausted", (200, b"captcha"))
    assert len(lab.hits) == 3
    assert len({hit.proxy for hit in lab.hits}) > 1


def test_crashing_classifier_blames_no_proxy(lab):
    crawl = lab.crawl(CrashingHook, urls=(wanted := urls(lab, 20)))
    assert_all_served(crawl, wanted)
    assert (crawl.transitions, crawl.stats["log_count/ERROR"]) == ([], 1)


def test_spider_that_asks_for_a_status_gets_it(lab):
    lab.fail(Fault.answer(403))
    crawl = lab.crawl(Pages, urls=urls(lab, 30), handle_httpstatus_list=[403])
    assert [item["status"] for item in crawl.items] == [403] * 30
    assert (len(lab.hits), crawl.transitions) == (30, [])


def test_one_budget_for_our_retries_and_scrapys(lab):
    lab.script = lambda hit: Fault.answer(500 if len(lab.hits) % 2 else 403)
    (item,) = lab.crawl(
        Pages, {"RETRY_TIMES": 10, "PROXYCOOL_MAX_ATTEMPTS": 4}, urls=urls(lab, 1)
    ).items
    assert (item["error"], len(item["attempts"]), len(lab.hits)) == ("AttemptsExhausted", 4, 4)


@pytest.mark.parametrize(
    ("fault", "options", "sent"),
    [
        (Fault.garbage(), {"method": "POST"}, 1),
        (Fault.answer(500), {"method": "POST"}, 1),
        (Fault.reject_login(), {"method": "POST"}, 2),
        (Fault.garbage(), {"method": "POST", "meta": {"proxycool": {"retry_unsafe": True}}}, 2),
        (Fault.answer(403), {"meta": {"dont_retry": True}}, 1),
        (Fault.answer(500), {"meta": {"max_retry_times": None}}, 2),
    ],
)
def test_what_may_be_sent_again(lab, fault, options, sent):
    lab.script = lambda hit: None if lab.hits else fault
    crawl = lab.crawl(Pages, urls=[{"url": lab.url(), **options}])
    assert (len(lab.hits), len(failed(crawl))) == (sent, 2 - sent)


@pytest.mark.parametrize(
    ("meta", "failover", "endpoints"),
    [({"proxycool": {"session": "a"}}, "move", 2), ({"cookiejar": "a"}, "wait", 1)],
)
def test_session_moves_or_waits_and_the_spider_is_told(lab, meta, failover, endpoints):
    lab.script = lambda hit: Fault.reject_login() if 5 <= len(lab.hits) < 8 else None
    settings = {
        **QUICK,
        "PROXYCOOL_SESSION_FAILOVER": failover,
        "PROXYCOOL_SESSION_COOKIEJAR": True,
    }
    crawl = lab.crawl(Sessions, settings, urls=(wanted := urls(lab, 12)), meta=meta)
    assert_all_served(crawl, wanted)
    assert len({hit.proxy for hit in lab.hits}) == endpoints
    assert crawl.stats.get("moves", []) == ["a"] * (endpoints - 1)
    assert sum(item["provenance"]["session_moved"] for item in crawl.items) == endpoints - 1


def test_gateway_session_keeps_its_id_until_its_exit_is_refused(lab):
    lab.script = lambda hit: Fault.answer(403) if len(lab.hits) == 5 else None
    gateway = {"url": lab.proxy_urls[0].replace("user0", "ann-{session}"), "rotating": True}
    wanted = urls(lab, 10, scheme="https")
    crawl = lab.crawl(
        Sessions, {"PROXYCOOL_PROXIES": [gateway]}, urls=wanted, meta={"proxycool": {"session": 1}}
    )
    assert list(Counter(hit.login for hit in lab.hits).values()) == [6, 5]
    assert all(re.match(r"ann-\d{8}:", hit.login) for hit in lab.hits)
    assert (crawl.stats["moves"], crawl.transitions) == ([1], [])


def test_slow_site_slow_pages_and_steady_downloads_blame_nobody(lab):
    odd = {"/p0": Fault.slow(2), "/p1": Fault.drip(2000), "/p30": Fault.slow(2)}
    lab.script = lambda hit: odd.get(hit.path)
    crawl = lab.crawl(Pages, urls=(wanted := urls(lab, 60)))
    assert_all_served(crawl, wanted)
    assert (crawl.transitions, failures(crawl)) == ([], {})


@pytest.mark.parametrize(
    ("fault", "cause"), [(Fault.hang(), "connection"), (Fault.stall(), "slow_body")]
)
def test_proven_proxy_that_hangs_is_left_long_before_the_timeout(lab, fault, cause):
    lab.script = lambda hit: fault if hit.proxy == 0 and len(lab.hits) > 40 else Fault.slow(0.05)
    crawl = lab.start(Pages, LONG, urls=(wanted := urls(lab, 500))).wait(60)
    assert_all_served(crawl, wanted)
    assert [each.cause for each in cooled(crawl)] == [cause]
    assert sum(hit.fault is fault for hit in lab.hits) <= 16  # of its even share of 115


def test_pages_that_are_all_sent_to_one_block_page_do_not_vanish_as_duplicates(lab):
    block = Fault.answer(302, headers={"Location": "/blocked"})
    lab.script = lambda hit: Fault.answer(403) if hit.path == "/blocked" else block
    # With nothing withheld, every redirect meets the duplicate filter.
    settings = {**QUICK, "PROXYCOOL_CONTROL_REQUESTS": False, "PROXYCOOL_MAX_ATTEMPTS": 2}
    crawl = lab.crawl(Pages, settings, urls=urls(lab, 10))
    assert [item["error"] for item in crawl.items] == ["AttemptsExhausted"] * 10


def test_resumed_job_remembers_the_block_page_that_its_duplicate_filter_has_seen(lab, tmp_path):
    block, spared = Fault.answer(302, headers={"Location": "/blocked"}), set()

    def block_once(hit):
        if hit.path == "/blocked":
            return Fault.answer(403)
        is_first = hit.path not in spared
        spared.add(hit.path)
        return block if is_first else None

    lab.script, settings = block_once, {**QUICK, "JOBDIR": str(tmp_path)}
    for url in urls(lab, 2):
        assert_all_served(lab.crawl(Pages, settings, urls=[url]), [url])


@pytest.mark.parametrize("at_first", [None, Fault.answer(403)], ids=["served", "refused once"])
def test_true_redirects_to_one_page_are_still_duplicates(lab, at_first):
    moved, faults = Fault.answer(301, headers={"Location": "/home"}), iter([at_first])
    lab.script = lambda hit: next(faults, None) if hit.path == "/home" else moved
    crawl = lab.crawl(Pages, urls=urls(lab, 10))
    assert [item["url"] for item in crawl.items] == [lab.url("/home")]


def test_route_delay_holds_when_a_reused_connection_is_reset():
    with Lab(proxies=1) as lab:
        lab.script = lambda hit: Fault.reset() if len(lab.hits) == 2 else None
        crawl = lab.crawl(Pages, {**QUICK, "PROXYCOOL_ROUTE_DELAY": 0.2}, urls=urls(lab, 3))
    assert_all_served(crawl, urls(lab, 3))
    # A request that Twisted repeated would be one that the plugin neither paced nor counted.
    assert (len(lab.hits), failures(crawl)) == (4, {"connection": 1})
