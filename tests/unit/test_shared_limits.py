"""Limits and learned rates among the workers of one store, on virtual time."""

import logging
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise

import pytest
from virtual_fleet import SITE, THROTTLED, proxies

from scrapy_proxycool import Cause, Phase, State, Transition
from scrapy_proxycool.core import breakers
from scrapy_proxycool.core.events import Changed
from scrapy_proxycool.core.outcome import SERVED
from scrapy_proxycool.crawl import store_sync
from scrapy_proxycool.stores import sqlite
from scrapy_proxycool.stores.base import Pace, StoreError, StoreRefused, Write

EVERY_HALF_SECOND = pytest.mark.parametrize(
    ("options", "policy"), [({}, {"route_delay": 0.5}), ({"max_rate": 2}, {})]
)


def crawling(fleet, count, endpoints, **policy):
    workers = [fleet.join(endpoints, **policy) for _ in range(count)]
    for worker in workers:
        worker.crawl()
    return workers


def sent_in(fleet, seconds):
    before = len(fleet.sent)
    fleet.run(seconds)
    return fleet.sent[before:]


def least_gap(sent):
    starts = defaultdict(list)
    for each in sent:
        starts[each.label].append(each.start)
    return min(b - a for times in starts.values() for a, b in pairwise(times))


def most_at_once(sent):
    return max(sum(a.label == b.label and a.start <= b.start < a.end for a in sent) for b in sent)


def pace(worker):
    return worker.pool.site_status(worker.driver.now())[SITE].pace


@EVERY_HALF_SECOND
def test_a_rate_holds_for_all_workers_and_is_used_evenly_and_in_full(fleet, options, policy):
    workers = crawling(fleet, 3, proxies(4, **options), **policy)
    fleet.run(10)
    withdrawn = sum(worker.withdrawn for worker in workers)
    sent = sent_in(fleet, 30)
    assert least_gap(fleet.sent) >= 0.5
    assert min(Counter(each.worker for each in sent)[worker] for worker in workers) >= 76
    assert sum(worker.withdrawn for worker in workers) - withdrawn <= 5


@EVERY_HALF_SECOND
def test_a_lone_worker_is_never_turned_back_and_inherits_a_leavers_share(fleet, options, policy):
    (first,) = crawling(fleet, 1, proxies(2, **options), **policy)
    fleet.run(10)
    assert first.withdrawn == 0
    (second,) = crawling(fleet, 1, proxies(2, **options), **policy)
    fleet.run(10)
    first.stop()
    fleet.run(2)
    assert sum(each.worker is second for each in sent_in(fleet, 10)) >= 38


@EVERY_HALF_SECOND
def test_without_the_store_each_worker_keeps_to_its_share(fleet, options, policy):
    workers = crawling(fleet, 3, proxies(2, **options), **policy)
    fleet.run(5)
    fleet.failure = StoreError("gone")
    sent = sent_in(fleet, 30)
    assert 110 <= len(sent) <= 122
    assert all(least_gap(e for e in sent if e.worker is each) > 1.49 for each in workers)


def test_a_site_first_met_without_the_store_is_shared_like_the_last(fleet):
    worker, _ = crawling(fleet, 2, proxies(1), route_delay=0.5)
    fleet.run(5)
    fleet.failure = StoreError("gone")
    pages = [worker.fetch(site="news.test") for _ in range(4)]
    fleet.run(10)
    assert least_gap(page[0] for page in pages) > 0.99


@pytest.mark.parametrize(("workers", "limit"), [(2, 4), (3, 1)])
def test_route_concurrency_holds_for_all_workers_beyond_the_length_of_a_lease(
    fleet, workers, limit
):
    fleet.latency = 7
    crawls = crawling(fleet, workers, proxies(2), route_concurrency=limit)
    fleet.run(60)
    assert most_at_once(fleet.sent) == limit
    assert sum(worker.withdrawn for worker in crawls) < len(fleet.sent), "waiting is idle"


def test_a_dead_workers_download_gives_up_its_place(fleet):
    dead, heir = (fleet.join(proxies(1), route_concurrency=1) for _ in range(2))
    fleet.latency = 50
    dead.get()
    fleet.latency = 0.1
    page = heir.fetch()
    fleet.run(10)
    assert (page, heir.withdrawn) == ([], 1)
    dead.store.is_cut_off = True
    fleet.run(6)
    assert page


def test_a_crawl_without_limits_makes_no_claims(fleet):
    crawling(fleet, 2, proxies(4))
    assert len(sent_in(fleet, 3)) > 100
    assert fleet.claims == 0


def limit_site(fleet, rate):
    def network(lease):
        recent = [e for e in fleet.sent[-4 * rate :] if e.start > lease.started - 1]
        return SERVED if sum(each.outcome is SERVED for each in recent) < rate else THROTTLED

    fleet.network = network


def test_one_workers_lesson_slows_the_others_unless_they_do_not_learn(fleet):
    pupil, stubborn = fleet.join(proxies(4)), fleet.join(proxies(4), learn_pace=False)
    stubborn.get()
    limit_site(fleet, 10)
    (teacher,) = crawling(fleet, 1, proxies(4))
    fleet.run(30)
    assert pace(teacher)
    assert 2 < pace(pupil) < 12
    assert pace(stubborn) is None


def test_a_fleet_settles_under_a_hidden_limit(fleet):
    limit_site(fleet, 12)
    crawling(fleet, 3, proxies(6))
    fleet.run(60)
    outcomes = Counter(each.outcome for each in sent_in(fleet, 120))
    assert outcomes[SERVED] > 0.7 * 12 * 120
    assert outcomes[THROTTLED] < 0.05 * outcomes[SERVED]


@pytest.mark.parametrize(("stored", "start"), [(2.0, 2.0), (0.001, 0.2), (None, None)])
def test_the_next_run_starts_at_the_stored_rate(fleet, stored, start):
    fleet.join(proxies(4)).store.write_pace(Pace((None, SITE), stored, 1, "last night"))
    worker = fleet.join(proxies(4))
    worker.get()
    assert pace(worker) == (start and pytest.approx(start, rel=0.01))


def test_a_stored_rate_is_divided_among_the_workers_that_are_there(fleet):
    fleet.join(proxies(4)).store.write_pace(Pace((None, SITE), 1.0, 6, "last night"))
    workers = crawling(fleet, 2, proxies(4))
    fleet.run(3)
    assert [pace(worker) for worker in workers] == pytest.approx([3, 3], rel=0.02)


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        (StoreError("gone"), "is unavailable"),
        (StoreRefused("no login"), "cannot be used: no login"),
    ],
)
def test_a_flapping_store_warns_once(fleet, caplog, failure, words):
    caplog.set_level(logging.INFO)
    fleet.join(proxies(1))
    for fleet.failure in [failure, None] * 5:
        fleet.run(11)
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]
    assert words in caplog.messages[0]


@pytest.mark.parametrize("failure", [None, StoreError("gone")])
def test_what_is_kept_for_each_key_does_not_grow_with_the_crawl(fleet, monkeypatch, failure):
    monkeypatch.setattr(breakers, "MAX_SITES", 5)
    monkeypatch.setattr(store_sync, "SPARE_KEYS", 10)
    worker = fleet.join(proxies(2), cooldown=0.1, max_cooldown=0.1, route_delay=0.01)
    fleet.failure, changed = failure, set()
    worker.driver.listen(Changed, lambda event: changed.add(event.transition.site))
    come_back = replace(THROTTLED, retry_after=0.2)
    for number in range(200):
        outcomes = iter([come_back])
        fleet.network = lambda lease, outcomes=outcomes: next(outcomes, SERVED)
        worker.get(site=f"site{number}.test")
    parts = (worker.sync, worker.sync.counts, worker.sync._limits)
    tables = [
        each for part in parts for each in vars(part).values() if isinstance(each, dict | set)
    ]
    assert len(changed) > 150
    assert sum(map(len, tables)) < 80


def store_cooled_routes(fleet, label, count):
    """As a broad crawl leaves them, having never come back to those sites."""
    store = fleet.join(proxies(0)).store
    for number in range(count):
        cooled = Transition(
            endpoint=label,
            site=f"site{number}.test",
            old=State.ELIGIBLE,
            new=State.COOLING,
            cause=Cause.DESTINATION_HTTP,
            phase=Phase.HEADERS,
            evidence="HTTP 403",
            pause=1.0,
        )
        store.write(Write(cooled, level=1, left=0, expected=0, writer="last night"))


def test_a_broad_store_is_read_in_bounded_memory(fleet, monkeypatch):
    monkeypatch.setattr(breakers, "MAX_SITES", 20)
    monkeypatch.setattr(sqlite, "BATCH", 10)
    store_cooled_routes(fleet, proxies(1)[0].label, 100)
    worker = fleet.join(proxies(1))
    fleet.run(1)
    sites = worker.pool.site_status(fleet.clock.seconds())
    assert ("site99.test" in sites, len(sites)) == (True, 20)


def test_an_endpoint_that_joins_brings_its_own_records_and_no_others(fleet, monkeypatch):
    monkeypatch.setattr(breakers, "MAX_SITES", 5)
    monkeypatch.setattr(store_sync, "SPARE_KEYS", 0)
    monkeypatch.setattr(sqlite, "BATCH", 5)
    old, new = proxies(2)
    store_cooled_routes(fleet, old.label, 50)
    store_cooled_routes(fleet, new.label, 1)
    worker, changed = fleet.join([old]), set()
    fleet.run(1)
    worker.driver.listen(Changed, lambda event: changed.add(event.transition.endpoint))
    worker.pool.update([new], [], fleet.clock.seconds())
    worker.sync.refresh([new.label])
    fleet.run(1)
    assert changed == {new.label}


def test_counters_that_could_not_be_sent_are_kept_unless_erased_since(fleet):
    worker, key = fleet.join(proxies(1)), (None, "*totals")
    counts = worker.sync.counts
    for name in ("kept", "erased"):
        counts.add(key, name, 2)
    unsent = counts.take()
    counts.add(key, "kept")
    counts.erase(key, "erased")
    counts.put_back(unsent)
    fleet.run(6)
    assert worker.store.counts() == {key: {"kept": 3}}
