"""Real processes that share a store."""

import json
from contextlib import closing
from itertools import pairwise, product

import pytest
import redis
from programs import Redis, eventually, scrapy
from spiders import QUICK, Pages, SteppedClock, assert_all_served, failed, served, urls

from scrapy_proxycool import Phase, State, Transition
from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.core.labels import Labels
from scrapy_proxycool.stores import open_store
from scrapy_proxycool.stores.base import Write
from scrapy_proxycool.stores.labelled import for_command
from scrapy_proxycool.testing import Fault, Lab


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "pool.db")
    return request.getfixturevalue("redis_server").url


def labelled(store, lab):
    (labels := Labels()).assign([parse_url(url) for url in lab.proxy_urls])
    return for_command(store, labels)


def states(location, lab):
    with closing(open_store(location, "default")) as store:
        return {record.key[0]: record.last.new for record in labelled(store, lab).read()}


def test_restart_after_kill_resumes_the_cooldown_and_its_level(lab, store):
    lab.script = lambda hit: Fault.reset() if len(lab.hits) < 2 else None
    settings = {
        "PROXYCOOL_STORE": store,
        "PROXYCOOL_PROXIES": lab.proxy_urls[:1],
        "PROXYCOOL_COOLDOWN": 4,
    }
    first = lab.start(Pages, settings, urls=urls(lab, 5))
    eventually(lambda: lab.hits and states(store, lab))
    first.kill()
    second = lab.crawl(Pages, {**settings, "PROXYCOOL_COOLDOWN": 1}, urls=(wanted := urls(lab, 5)))
    assert_all_served(second, wanted)
    assert lab.hits[1].start >= 4
    assert lab.hits[2].start - lab.hits[1].start >= 2


def test_what_was_proven_is_not_tried_again(lab, store):
    lab.crawl(Pages, {"PROXYCOOL_STORE": store}, urls=urls(lab, 8))
    lab.script = lambda hit: Fault.slow(1)
    lab.crawl(Pages, {"PROXYCOOL_STORE": store}, urls=urls(lab, 8))
    assert max(hit.start for hit in lab.hits[8:]) < min(hit.end for hit in lab.hits[8:])


def test_one_probe_among_workers_and_a_killed_owners_lease_passes_on(lab, store):
    """The other workers' wall clocks differ by two hours, where the store allows that."""
    lab.script = lambda hit: [Fault.reset(), Fault.hang(), None][min(len(lab.hits), 2)]
    settings = {
        **QUICK,
        "PROXYCOOL_STORE": store,
        "PROXYCOOL_PROXIES": lab.proxy_urls[:1],
        "PROXYCOOL_TRIAL_TIMEOUT": 0,
    }
    owner = lab.start(Pages, settings, urls=urls(lab, 1))
    eventually(lambda: len(lab.hits) == 2)
    wanted, skew = urls(lab, 5), 3600 * store.startswith("redis")
    others = [lab.start(SteppedClock, settings, urls=wanted, step=step) for step in (skew, -skew)]
    eventually(lambda: lab.now() > 10)
    assert len(lab.hits) == 2, "the lease lasts as long as its request"
    owner.kill()
    for crawl in others:
        assert_all_served(crawl.wait(), wanted)
    assert all(a.end <= b.start for a, b in pairwise(lab.hits[1:4]))


@pytest.mark.slow
def test_redis_restart_loses_no_page_and_gets_its_state_back(lab, tmp_path):
    lab.fail(Fault.reset(), proxies=[0])
    lab.script = lambda hit: Fault.slow(0.2)
    server = Redis(tmp_path)
    with server:
        settings = {
            "PROXYCOOL_STORE": server.url,
            "PROXYCOOL_COOLDOWN": 60,
            "CONCURRENT_REQUESTS": 8,
        }
        crawl = lab.start(Pages, settings, urls=(wanted := urls(lab, 300)))
        eventually(lambda: states(server.url, lab))
    lab.fail(Fault.reset(), proxies=[1])
    seen = len(lab.hits)
    eventually(lambda: len(lab.hits) > seen + 60)
    with server:
        assert_all_served(crawl.wait(), wanted)
        assert states(server.url, lab) == {
            parse_url(url).label: "cooling" for url in lab.proxy_urls[:2]
        }
    assert crawl.log.count("The store is unavailable") == crawl.log.count("The store is back") == 1


def one_queue(server):
    return {
        "REDIS_URL": server.url,
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
        "PROXYCOOL_STORE": server.url,
    }


def items_of_three_workers(lab, server, wanted):
    workers = [lab.start(Pages, one_queue(server), urls=wanted) for _ in range(3)]
    crawls = [each.wait() for each in workers]
    assert [item for crawl in crawls for item in failed(crawl)] == []
    return sorted(item["url"] for crawl in crawls for item in served(crawl))


@pytest.mark.parametrize(
    "block_page",
    [Fault.answer(403), Fault.answer(200, b"<html><p>Please wait a moment</p></html>")],
    ids=["403", "unknown 200"],
)
def test_workers_lose_no_page_that_is_redirected_to_a_block_page(redis_server, block_page):
    block = Fault.answer(302, headers={"Location": "/blocked"})
    with Lab(proxies=6, latency=0.05) as lab:
        lab.script = lambda hit: (
            block_page if hit.path == "/blocked" else (block if hit.proxy < 2 else None)
        )
        wanted = urls(lab, 300)
        assert items_of_three_workers(lab, redis_server, wanted) == sorted(wanted)


def test_workers_deliver_a_true_page_once_however_many_redirects_lead_to_it(redis_server):
    moved = Fault.answer(301, headers={"Location": "/home"})
    with Lab(latency=0.05) as lab:
        lab.script = lambda hit: moved if hit.path.startswith("/old") else None
        kept = urls(lab, 200)
        found = items_of_three_workers(lab, redis_server, [*kept, *urls(lab, 200, "old")])
        assert found == sorted([*kept, lab.url("/home")])
        assert sum(hit.path == "/home" for hit in lab.hits) < 200 / 2


@pytest.fixture
def two_sites():
    with Lab(sites=2) as lab:
        yield lab


@pytest.mark.slow
def test_scrapy_redis_workers_share_limits_wait_idly_and_outlive_a_kill(two_sites, redis_server):
    lab = two_sites
    settings = {
        **one_queue(redis_server),
        "PROXYCOOL_ROUTE_CONCURRENCY": 1,
        "PROXYCOOL_LEARN_PACE": False,
        "PROXYCOOL_COOLDOWN": 1,
        "PROXYCOOL_MAX_COOLDOWN": 2,
    }
    busy, free = urls(lab, 250, "busy"), urls(lab, 40, "free", site=1)
    lab.fail(Fault.answer(503, b"", {"Retry-After": "3"}), site=0)
    victim, survivor = (lab.start(Pages, settings, urls=busy + free) for _ in range(2))

    def fetched(prefix):
        return {hit.path for hit in lab.hits if hit.path.startswith(prefix) and not hit.fault}

    with redis.from_url(redis_server.url) as client:

        def pops():
            return client.info("commandstats")["cmdstat_zremrangebyrank"]["calls"]

        eventually(lambda: len(fetched("/free")) == len(free), 60)
        eventually(lambda: client.zcard("pages:requests") < len(busy), 60)
        asked = len(lab.hits)
        eventually(lambda: len(lab.hits) >= asked + 2, 60)  # probes, while the last search ends
        before = pops()
        eventually(lambda: len(lab.hits) >= asked + 4, 60)
        assert pops() - before < 50, "the queue is going round"
        victim.kill()
    lab.heal()

    assert failed(survivor.wait()) == []
    assert len(served(survivor)) >= len(fetched("/busy")) >= len(busy) - 2 * 16
    for route in product(range(4), lab.hosts):
        hits = [hit for hit in lab.hits if (hit.proxy, hit.site) == route]
        assert all(a.end <= b.start for a, b in pairwise(hits))


def switch(location, lab, label, state):
    fields = {
        "old": State.ELIGIBLE,
        "cause": None,
        "phase": Phase.UNKNOWN,
        "evidence": "",
        "pause": 0,
    }
    with closing(open_store(location, "default")) as store:
        labelled(store, lab).write(
            Write(Transition(endpoint=label, site=None, new=state, **fields), 0, 0, None, "test")
        )


@pytest.mark.slow
def test_disable_outlasts_a_probe_that_was_under_way_and_an_older_snapshot(lab, tmp_path):
    label, server = parse_url(lab.proxy_urls[0]).label, Redis(tmp_path)

    def script(hit):
        if hit.proxy == 0:
            with redis.from_url(server.url) as client:
                client.save()
            switch(server.url, lab, label, State.DISABLED)
        return Fault.slow(0.01 if hit.proxy == 0 else 0.2)

    lab.script = script
    with server:
        switch(server.url, lab, label, State.PROBE_ALLOWED)
        crawl = lab.start(
            Pages, {"PROXYCOOL_STORE": server.url, "CONCURRENT_REQUESTS": 4}, urls=urls(lab, 200)
        )
        eventually(lambda: len(lab.hits) > 40)
        assert states(server.url, lab)[label] == "disabled"
    seen = len(lab.hits)
    eventually(lambda: len(lab.hits) > seen + 20)
    with server:
        crawl.wait()
        assert states(server.url, lab)[label] == "disabled"
    assert 0 not in {hit.proxy for hit in lab.hits[seen:]}


@pytest.mark.slow
def test_disable_and_enable_take_effect_in_a_running_crawl(lab, store, tmp_path):
    def command(*arguments):
        options = ("-s", f"PROXYCOOL_STORE={store}", "-s", f"PROXYCOOL_PROXIES={lab.proxy_urls[0]}")
        result = scrapy("proxycool", *arguments, "--json", *options, cwd=tmp_path)
        assert result.returncode == 0, result.stdout
        return json.loads(result.stdout)

    def recent():
        return {hit.proxy for hit in lab.hits[-20:]}

    lab.script = lambda hit: Fault.slow(0.2)
    label = parse_url(lab.proxy_urls[0]).label
    crawl = lab.start(
        Pages, {"PROXYCOOL_STORE": store, "CONCURRENT_REQUESTS": 4}, urls=urls(lab, 2000)
    )
    eventually(lambda: len(lab.hits) > 20)
    command("disable", label, "--reason", "too \x1b[31mdear")
    eventually(lambda: recent() == {1, 2, 3})
    row = command("status")[0]
    assert (row["label"], row["state"], row["evidence"]) == (label, "disabled", "too ?[31mdear")
    command("enable", label)
    eventually(lambda: 0 in recent())
    crawl.interrupt()
    expected = ["disabled", "probe_allowed", "eligible"]
    assert [each.new for each in crawl.wait().transitions] == expected
    assert [row["new"] for row in command("history", label)] == expected
    assert (
        "did you mean"
        in scrapy(
            "proxycool", "enable", label[:-1], "-s", f"PROXYCOOL_STORE={store}", cwd=tmp_path
        ).stdout
    )
