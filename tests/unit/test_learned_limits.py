"""Learned limits outside the core: what feeds them, what the log says, and what a store keeps."""

import logging
import pickle
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import pytest
from virtual_fleet import SITE, THROTTLED, proxies

from scrapy_proxycool import read_proxies
from scrapy_proxycool.core.outcome import SERVED, Sign
from scrapy_proxycool.crawl.domains import domain_of
from scrapy_proxycool.crawl.log import Log
from scrapy_proxycool.lists.sources import read_entry

BANNED = replace(THROTTLED, sign=Sign.REFUSED, evidence="HTTP 403")
PICKLED_BY_0_2 = (
    b"cscrapy_proxycool.core.endpoint\nEndpoint\n(Vhttp\nV127.0.0.1\nI80\nV\np0\ng0"
    b"\nV127.0.0.1:80\nc__builtin__\nfrozenset\n((ltRI00\nNF2.0\nF0.0\nF0.0\ntR."
)


@pytest.mark.parametrize(
    ("site", "domain"),
    [
        ("example.com", "example.com"),
        ("a.b.example.com", "example.com"),
        ("www.example.co.uk", "example.co.uk"),
        ("ann.github.io", "ann.github.io"),
        ("a.b.shop.test", "shop.test"),
        ("shop.test", "shop.test"),
        ("localhost", "localhost"),
        ("127.0.0.1", "127.0.0.1"),
        ("::1", "::1"),
    ],
)
def test_domain_of(site, domain):
    assert domain_of(site) == domain


def guard(fleet, count, seconds, refusal=BANNED, ban=0):
    """Limit each address. Returns those that have gone over, and until when they are banned."""
    served, banned = defaultdict(list), {}

    def network(lease):
        label, now = lease.endpoint.label, fleet.clock.seconds()
        if now >= banned.get(label, 0):
            if len(served[label]) < count or served[label][-count] <= now - seconds:
                served[label].append(now)
                return SERVED
            banned[label] = now + ban
        return refusal

    fleet.network = network
    return banned


def night(fleet, seconds, addresses=12, **policy):
    worker = fleet.join(proxies(addresses), **policy)
    Log(SimpleNamespace(spider=None), worker.driver)
    worker.crawl()
    fleet.run(seconds)
    worker.stop()


def test_the_next_run_burns_no_address(fleet):
    fleet.latency = 0.5
    burnt = guard(fleet, 30, 60, ban=3600)
    night(fleet, 120)
    assert 0 < len(burnt) <= 4
    fleet.run(4000)
    burnt = guard(fleet, 30, 60, ban=3600)
    fleet.sent.clear()
    night(fleet, 180)
    assert not burnt
    assert len(fleet.sent) > 12 * 30 * 3 / 2


def test_without_learn_pace_a_stored_limit_is_ignored(fleet):
    fleet.latency = 0.5
    guard(fleet, 30, 60, ban=3600)
    night(fleet, 60)
    fleet.run(4000)
    fleet.network = lambda lease: SERVED
    fleet.sent.clear()
    night(fleet, 20, learn_pace=False)
    assert len(fleet.sent) > 0.9 * 20 * 8 / fleet.latency


@pytest.mark.parametrize(
    ("limit", "addresses", "words"),
    [
        (
            (30, 60, BANNED, 3600),
            12,
            ["bans to learn", "about 24.6 pages a minute", "route_delay = 2.43"],
        ),
        ((4, 4, THROTTLED), 4, ["paced to", "pages a minute", "route_delay = "]),
        ((2, 0.499), 2, ["2 requests at once", "route_concurrency = 2"]),
    ],
    ids=["bans", "429", "at once"],
)
def test_the_log_says_what_was_learned_and_how_to_state_it(fleet, caplog, limit, addresses, words):
    caplog.set_level(logging.INFO)
    fleet.latency = 0.5
    guard(fleet, *limit)
    night(fleet, 40, addresses)
    assert any(all(word in line for word in (SITE, *words)) for line in caplog.messages)


@pytest.mark.parametrize(
    ("content", "exits"),
    [
        ("host,port,exit_ip\n127.0.0.1,80,127.0.9.1\n127.0.0.1,81,unknown\n", ["127.0.9.1", ""]),
        ('[{"host": "127.0.0.1", "port": 80, "exit": "127.0.9.1"}]', ["127.0.9.1"]),
        ('[{"entryPoint": "127.0.0.1", "port": 80, "ip": "127.0.9.1"}]', ["127.0.9.1"]),
        ('[{"ip": "127.0.0.1", "port": 80}]', [""]),
    ],
)
def test_exit_is_read_from_a_lists_column(tmp_path, content, exits):
    (path := tmp_path / "list").write_text(content)
    assert [each.exit for each in read_proxies(path)] == exits


def test_exit_is_read_from_a_dict():
    assert read_entry({"url": "127.0.0.1:80", "exit": "office"}).exit == "office"


def test_endpoint_that_version_0_2_pickled_has_no_exit():
    old = pickle.loads(PICKLED_BY_0_2)
    assert (old.url, old.max_rate, old.exit) == ("http://127.0.0.1:80", 2, "")
    assert pickle.loads(pickle.dumps(old.with_options({"exit": "office"}))).exit == "office"
