import logging
import socket
from collections import Counter
from contextlib import closing
from random import Random
from types import SimpleNamespace

import pytest
from scrapy import Spider
from scrapy.settings import Settings
from twisted.internet.task import Clock

from scrapy_proxycool import Cause, ConfigError, State
from scrapy_proxycool.commands.advice import Adviser
from scrapy_proxycool.commands.report import gather
from scrapy_proxycool.commands.stored import stored_sites
from scrapy_proxycool.config import Config
from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.core.events import Blamed, GiveUp, Judged, Notice, Reason, Verdict
from scrapy_proxycool.core.outcome import SERVED, Outcome, Sign
from scrapy_proxycool.core.policy import Policy
from scrapy_proxycool.core.pool import Kind, Page, Pool, Purpose
from scrapy_proxycool.crawl import ledger, metrics, metrics_port, tally
from scrapy_proxycool.crawl.counters import PendingCounts
from scrapy_proxycool.crawl.driver import Driver
from scrapy_proxycool.crawl.spelling import check_spelling
from scrapy_proxycool.crawl.tally import FAULTS, UNANSWERED
from scrapy_proxycool.crawl.telemetry import Telemetry
from scrapy_proxycool.stores import open_store

PROXY = parse_url("http://127.0.0.1:1").with_options({"price_per_request": 1.0})
ANY = Kind(frozenset(), lambda endpoint: True)
DEAD = Outcome(Sign.PROXY_FAILED, Cause.CONNECTION, evidence="refused")


def lease(site="a.test", label="a", **page):
    endpoint = SimpleNamespace(label=label, price=PROXY.price, is_priced=True)
    page = Page(site, "/", Policy(), ANY, **page)
    return SimpleNamespace(page=page, endpoint=endpoint, size=10, tier=None, is_probe=False)


@pytest.fixture
def crawl(caplog):
    caplog.set_level(logging.INFO)
    driver = Driver(Pool([PROXY], Policy(), capacity=100, random=Random(0)), Clock())
    stats = SimpleNamespace(inc_value=lambda *_: None, set_value=lambda *_: None, get_stats=dict)
    crawler = SimpleNamespace(
        stats=stats,
        settings=Settings(),
        spider=None,
        signals=SimpleNamespace(send_catch_log=lambda *_, **__: None),
    )

    def emit(event):
        driver.pool._events.append(event)
        driver.settle()

    telemetry = Telemetry(crawler, driver)
    telemetry.start()
    return SimpleNamespace(crawler=crawler, driver=driver, telemetry=telemetry, emit=emit)


def pace_sites(pool, count):
    for number in range(count):
        pool._breakers.site(f"s{number}.test")
        pool.sharing.adopt_pace((None, f"s{number}.test"), 2.5, None)


def test_each_kind_of_attempt_is_a_page_or_waste_or_neither(crawl):
    telemetry = crawl.telemetry
    for status in (200, 302, 404):
        telemetry.attempted(lease(), SERVED, Verdict.DELIVER, status)
    telemetry.attempted(lease(is_robots=True), SERVED, Verdict.DELIVER, 200)
    assert vars(telemetry.ledger.total) == {"bytes": 40, "pages": 1, "cost": 4, "wasted": 0}

    telemetry.attempted(lease(), DEAD, Verdict.RETRY, 0)
    telemetry.attempted(lease(), Outcome(Sign.OVERDUE), Verdict.RETRY, 0)
    telemetry.attempted(lease(purpose=Purpose.CONTROL), SERVED, Verdict.DELIVER, 200)
    telemetry.attempted(blocked := lease(), SERVED, Verdict.DELIVER, 200)
    telemetry.blocked(blocked, Outcome(Sign.REFUSED), 200)
    for verdict in (Verdict.RETRY, Verdict.DELIVER):
        telemetry.attempted(withheld := lease(), SERVED, Verdict.WITHHOLD, 200)
        crawl.emit(Judged(withheld.page, verdict))
    assert vars(telemetry.ledger.total) == {"bytes": 100, "pages": 2, "cost": 10, "wasted": 5}


def test_a_broad_crawl_keeps_its_total_and_its_dearest_site_in_bounded_memory():
    book = ledger.Ledger()
    for number in range(20_000):
        book.enter(lease(f"s{number}.test" if number % 100 else "dear.test"), cost=1)
    sites = book.dearest_sites(20_000)
    assert (book.total.cost, sites["dear.test"].cost) == (20_000, 200)
    assert len(sites) <= 2 * ledger.MAX_SITES


def test_hundreds_of_gone_sites_make_few_warnings_and_hide_no_other(crawl, caplog):
    for number in range(600):
        site = f"s{number}.test"
        crawl.emit(Notice(f"Giving up {site}", warning=True, site=site))
        crawl.telemetry.gave_up(lease(site).page, GiveUp(Reason.WAIT, "it never answered"))
        if number % 200 == 199:
            crawl.emit(Notice("the budget", warning=True))
            crawl.driver.clock.advance(60)
    crawl.telemetry.stop()
    warnings = [each.message for each in caplog.records if each.levelname == "WARNING"]
    assert Counter(each.split()[0] for each in warnings) == {
        "Giving": 10,
        "the": 3,
        "Logged": 3,
        "Gave": 6,
    }
    assert "Gave up 600 requests in all (wait: 600)" in warnings
    assert any(each.startswith("Logged at DEBUG: 190 more warnings") for each in warnings)


def test_a_summary_names_the_worst_few_and_when_a_proxy_is_back(crawl, caplog):
    pool, policy = crawl.driver.pool, Policy(cooldown=100, max_cooldown=100)
    first = pool.depart(pool.ask(Page("s7.test", "/", policy, ANY), 0), 0, 10)
    pool.report(first, DEAD, 0)
    for number in range(8):
        for _ in range(number + 1):
            crawl.driver.ask(Page(f"s{number}.test", "/", policy, ANY))
    caplog.clear()
    crawl.driver.clock.advance(60)
    lines = [each for each in caplog.messages if each.startswith(("Site", "Also"))]
    assert [line.split()[1] for line in lines[:5]] == [f"s{n}.test" for n in (7, 6, 5, 4, 3)]
    assert lines[0] == (
        "Site s7.test is held back: 8 pages waiting for a working proxy; nothing served for 60s; "
        "last failure connection (refused); next try in 40.0s"
    )
    assert lines[5:] == ["Also held back or paced: 3 more sites, with 6 pages waiting"]


def test_queues_add_up_over_running_crawls_and_a_killed_one_leaves_none():
    def run(time, waiting, pace):
        return {"time": time, "a.test waiting": waiting, "a.test pace": pace * 10**6}

    counts = {
        (None, "*1"): run(900, 7, 1),
        (None, "*2"): run(999, 2, 3),
        (None, "*3"): run(998, 1, 2),
    }
    site = tally.read_sites(counts, (), 1000)["a.test"]
    assert (site["waiting"], site["pace"]) == (3, 3)
    site = tally.read_sites(counts, (), 2000)["a.test"]
    assert (site["waiting"], site["pace"]) == (0, 3)
    assert tally.read_sites(counts, [(None, "a.test")], 2000) == {}  # its pace has since lifted


@pytest.fixture
def store(tmp_path):
    with closing(open_store(str(tmp_path / "pool.db"), "default")) as store:
        yield store


def send(counts, store):
    taken = counts.take()
    store.add_counts(taken.added, taken.erased)


def test_a_runs_gauges_replace_its_earlier_ones_whatever_the_store_has_lost(crawl, store):
    counts, pool = PendingCounts(), crawl.driver.pool
    tally.Tally(counts, crawl.driver, crawl.telemetry.ledger).start()
    pace_sites(pool, 2)
    crawl.driver.clock.advance(tally.INTERVAL)
    counts.take()  # these never arrive
    for rate in (2.0, 1.0):
        pool.sharing.adopt_pace((None, "s0.test"), rate, None)
        crawl.driver.clock.advance(tally.INTERVAL)
        send(counts, store)
    paces = {row["site"]: row["pace"] for row in stored_sites(store, {}, store.counts())}
    assert paces == {"s0.test": 1.0, "s1.test": 2.5}
    pool._breakers.sites.clear()
    crawl.driver.clock.advance(tally.INTERVAL)
    send(counts, store)
    assert store.counts() == {}


def test_a_page_answers_the_faults_of_an_earlier_run(crawl, store):
    store.add_counts({("a", None): {FAULTS: 3, UNANSWERED: 3}})
    tally.Tally(counts := PendingCounts(), crawl.driver, crawl.telemetry.ledger).served(lease())
    send(counts, store)
    assert store.counts() == {("a", None): {FAULTS: 3}}


def test_a_false_page_is_not_counted_as_served(crawl):
    counts, telemetry = PendingCounts(), crawl.telemetry
    telemetry.tally = tally.Tally(counts, crawl.driver, telemetry.ledger)
    for _ in range(2):
        telemetry.attempted(blocked := lease(), SERVED, Verdict.DELIVER, 200)
    telemetry.blocked(blocked, Outcome(Sign.REFUSED), 200)
    telemetry.attempted(lie := lease(), SERVED, Verdict.WITHHOLD, 200)
    crawl.emit(Judged(lie.page, Verdict.RETRY))
    assert counts.added["a", None]["served"] == 1


def test_faults_of_its_routes_count_against_a_proxy(store):
    routes = {("a", site): {FAULTS: 45} for site in ("x.test", "y.test")}
    store.add_counts({tally.POOL: {tally.RUNS: 1}, ("a", None): {"served": 10}, **routes})
    [row] = gather(store)["endpoints"]
    assert (row["advice"], row["faults"], row["failure_share"]) == ("replace", 90, 0.9)


@pytest.mark.parametrize("has_served_since", [False, True])
def test_a_verdict_is_a_fault_until_its_proxy_serves_again(crawl, store, has_served_since):
    tally.Tally(counts := PendingCounts(), crawl.driver, crawl.telemetry.ledger)
    crawl.emit(Blamed(("a", None), DEAD, has_served_since))
    send(counts, store)
    unanswered = {} if has_served_since else {UNANSWERED: 1}
    assert store.counts() == {("a", None): {FAULTS: 1, **unanswered}}


def test_one_fault_condemns_a_proxy_only_where_the_others_seldom_fail():
    def advice(others):
        own = {FAULTS: 1, UNANSWERED: 1}
        counts = {tally.POOL: {}, ("a", None): own, ("b", None): {"served": 100, FAULTS: others}}
        return Adviser(counts).advise(State.COOLING, own, []).advice

    assert (advice(0), advice(20)) == ("replace", "watch")


def test_a_proxy_that_was_failing_as_the_crawl_ended_is_watched():
    own = {"served": 50, UNANSWERED: 2}
    advice = Adviser({tally.POOL: {}, ("a", None): own}).advise(State.ELIGIBLE, own, [])
    assert advice.advice == "watch"


def test_metrics_name_few_sites_and_a_port_in_use_is_an_error(crawl, monkeypatch):
    monkeypatch.setattr(metrics_port, "reactor_caller", lambda: lambda function: function())
    crawl.crawler.spidercls = SimpleNamespace(name="shop")
    parts = (crawl.crawler, crawl.driver, crawl.telemetry.ledger)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = taken.getsockname()
        with pytest.raises(ConfigError, match=f"port {address[1]} of 127.0.0.1: .* in use"):
            metrics.Metrics(address, *parts)
    pace_sites(crawl.driver.pool, 500)
    server = metrics.Metrics(address, *parts)
    families = {each.name: [sample.value for sample in each.samples] for each in server.collect()}
    server.stop()
    assert families["proxycool_sites_held_back"] == [500]
    assert families["proxycool_site_pace"] == [2.5] * metrics.SITES


def test_the_metrics_address(monkeypatch):
    def address(value):
        return Config(Settings({"PROXYCOOL_METRICS_PORT": value}), None).metrics_address

    assert [address(each) for each in (9410, "9410", "127.0.0.2:80", "[::1]:80", "")] == [
        *[("127.0.0.1", 9410)] * 2,
        ("127.0.0.2", 80),
        ("::1", 80),
        None,
    ]
    for bad in (0, 65536, -1, True, 80.5, ":80", "web"):
        with pytest.raises(ConfigError, match="PROXYCOOL_METRICS_PORT: expected a port"):
            address(bad)
    monkeypatch.setattr("scrapy_proxycool.config.find_spec", lambda name: None)
    with pytest.raises(ConfigError, match="needs prometheus-client"):
        address(9410)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("proxycool_polcy", "proxycool_policy"),
        ("PROXYCOOL_POLICY", "proxycool_policy"),
        ("proxycool_policies", "proxycool_policy"),
        ("proxycool_classifier", "proxycool_classify"),
        ("response_is_banned", "response_is_ban"),
        ("exeption_is_ban", "exception_is_ban"),
    ],
)
def test_a_near_miss_is_named(name, meant):
    with pytest.raises(ConfigError, match=f"Shop.{name} is not read; did you mean '{meant}'"):
        check_spelling(type("Shop", (Spider,), {name: {}}))


def test_a_helper_with_a_like_name_is_no_near_miss():
    class Unused(Spider):
        def response_is_bad(self, response): ...

    class Used(Unused):
        def parse(self, response):
            return self.response_is_bad(response)

    check_spelling(Used, None)
    with pytest.raises(ConfigError, match="response_is_bad"):
        check_spelling(Unused)
