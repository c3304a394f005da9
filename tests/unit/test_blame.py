from dataclasses import replace
from random import Random

import pytest
from bench import (
    BAD_LOGIN,
    CLOSED,
    CUT_BODY,
    FORBIDDEN,
    OVERDUE,
    RESET,
    SERVER_ERROR,
    THROTTLED,
    UNAVAILABLE,
    UNREACHABLE,
    Bench,
    healthy,
    only,
)

from scrapy_proxycool.core import records
from scrapy_proxycool.core.outcome import SERVED
from scrapy_proxycool.core.tickets import Lack


def scopes(bench):
    return sorted(each.scope for each in bench.cooled())


@pytest.mark.parametrize(
    "outcome",
    [FORBIDDEN, RESET, CUT_BODY, SERVER_ERROR, UNAVAILABLE, replace(THROTTLED, retry_after=None)],
)
@pytest.mark.parametrize("size", [1, 4, 50])
def test_pages_that_fail_through_every_proxy_cool_nothing(outcome, size):
    bench = Bench(size).warm()
    for number in range(1000):
        used = bench.fetch((lambda _: outcome) if number % 19 == 0 else healthy, others=True)
        assert len(used) <= 6
    assert bench.cooled() == []


def test_retries_go_through_other_endpoints():
    used = Bench(4).warm().fetch(lambda _: FORBIDDEN)
    assert len(set(used[:4])) == 4
    assert used[3] != used[4] != used[5]


def test_failure_is_void_if_the_endpoint_has_served_a_later_request():
    bench = Bench(1).warm()
    hung = [bench.send() for _ in range(10)]
    bench.fetch(healthy)
    assert all(bench.report(ticket, RESET, 1).charged for ticket in hung)
    assert bench.cooled() == []


@pytest.mark.parametrize("outcome", [FORBIDDEN, UNREACHABLE, UNAVAILABLE, RESET])
def test_one_site_failing_through_one_proxy_cools_at_most_that_route(outcome):
    bench = Bench(4).warm("shop", "news")
    at_news = []
    for _ in range(40):
        bench.fetch(only({0}, outcome), "shop")
        at_news += bench.fetch(healthy, "news")
    assert [(each.endpoint, each.site) for each in bench.cooled()] == [("127.0.0.1:1", "shop")]
    assert at_news.count(0) == 10


def test_route_is_probed_at_its_own_site():
    bench = Bench(1, failure_threshold=1).warm("shop", "news")
    bench.report(bench.send(), FORBIDDEN)
    bench.wait_for_deadline()
    bench.fetch(healthy, "news")
    probe = bench.send()
    assert probe.probes == [probe.route]
    assert bench.send().lack is Lack.ROUTE


def test_site_that_throttles_several_proxies_makes_all_wait():
    bench = Bench(50).warm()
    assert len(bench.fetch(lambda _: THROTTLED)) == 3
    assert scopes(bench) == ["route", "route", "route", "site"]
    assert bench.cooled("site")[0].pause == 30
    assert bench.send().lack is Lack.SITE


@pytest.mark.parametrize("outcome", [UNREACHABLE, UNAVAILABLE, RESET])
@pytest.mark.parametrize("size", [1, 2, 4, 200])
@pytest.mark.parametrize("known_before", [True, False])
def test_dead_site_cools_and_the_endpoints_keep_their_standing(outcome, size, known_before):
    bench = Bench(size).warm("news", *["shop"] * known_before)
    sent = 0
    for _ in range(30):
        sent += len(bench.fetch(lambda _: outcome, "shop", attempts=3))
        assert len(bench.fetch(healthy, "news")) == 1
    assert bench.cooled("endpoint") == []
    assert bench.send().lack in (Lack.SITE, Lack.ROUTE)
    assert sent <= 20


def test_proxies_that_answer_503_themselves_attract_no_traffic():
    bench = Bench(10)
    sent = [bench.fetch(only(range(5), UNAVAILABLE)) for _ in range(200)]
    assert sum(map(len, sent)) < 230
    assert {(each.scope, each.endpoint[-1]) for each in bench.cooled()} == {
        ("route", n) for n in "12345"
    }


def test_site_does_not_cool_on_the_word_of_proxies_that_never_reached_it():
    bench = Bench(20)
    bench.report(good := bench.send(), SERVED)
    for _ in range(30):
        for ticket in [bench.send() for _ in range(8)]:
            if ticket.member is not good.member:
                bench.report(ticket, UNAVAILABLE)
            else:
                bench.pool.release(ticket)
    assert bench.cooled("site") == []


def test_server_error_fails_a_sites_probe():
    bench = Bench(4).warm()
    bench.fetch(lambda _: UNREACHABLE)
    bench.wait_for_deadline()
    assert not bench.report(bench.send(), SERVER_ERROR).charged
    assert scopes(bench) == ["site", "site"]


def test_proxy_that_claims_every_site_is_unreachable_is_at_fault():
    bench = Bench(4).warm("shop", "news")
    for number in range(40):
        bench.fetch(only({0}, UNREACHABLE), f"site{number % 5}")
    assert [(each.endpoint, each.cause) for each in bench.cooled("endpoint")] == [
        ("127.0.0.1:1", "connection")
    ]
    assert bench.cooled("site") == []


@pytest.mark.parametrize("sites", [["shop"], ["shop", "news"]])
def test_blackout_cools_the_endpoints(sites):
    bench = Bench(4).warm(*sites)
    for number in range(30):
        bench.fetch(lambda _: RESET, sites[number % len(sites)])
    assert len(bench.cooled("endpoint")) == 4


def test_lone_page_spreads_its_attempts_over_an_outage():
    bench = Bench(4).warm()
    need, times = bench.need(), []
    while len(times) < 6:
        ticket = bench.send(need)
        if hasattr(ticket, "lack"):
            bench.wait(1)
        else:
            times.append(round(bench.now))
            bench.report(ticket, RESET)
    assert [time - times[0] for time in times] == [0, 0, 0, 5, 15, 35]
    assert bench.cooled() == []


@pytest.mark.parametrize("outcome", [CLOSED, BAD_LOGIN, UNREACHABLE])
def test_attempt_that_never_left_the_proxy_is_free(outcome):
    bench = Bench(4).warm()
    assert not bench.report(bench.send(), outcome).charged


@pytest.mark.parametrize(("retry_takes", "blamed"), [(0.05, True), (3, False)])
def test_abandoned_trial_is_blamed_only_if_the_page_proves_quick(retry_takes, blamed):
    bench = Bench(2)
    first, need = bench.send(), bench.need()
    trial = bench.send(need)
    bench.report(first, SERVED, 0.05)
    assert not bench.report(trial, OVERDUE, 0.5).charged
    assert bench.cooled() == []
    verdict = bench.report(bench.send(need), SERVED, retry_takes)
    assert len(verdict.confirmed) == len(bench.cooled()) == blamed


def test_gateway_survives_bad_exits():
    bench, dice = Bench(1, options={"rotating": True}), Random(1)
    for _ in range(2000):
        bench.fetch(lambda _: dice.choice([RESET, FORBIDDEN, THROTTLED, UNREACHABLE, *[None] * 12]))
    assert bench.cooled() == []


@pytest.mark.parametrize(("outcome", "requests"), [(RESET, 12), (CLOSED, 3), (BAD_LOGIN, 3)])
def test_gateway_that_is_really_down_cools(outcome, requests):
    bench = Bench(1, options={"rotating": True}).warm()
    for _ in range(requests):
        assert bench.cooled() == []
        bench.report(bench.send(), outcome)
    assert scopes(bench) == ["endpoint"]


@pytest.mark.parametrize(("every", "routes"), [(1, 1), (20, 0)])
def test_blocks_reported_by_callbacks_cool_a_route_only_when_they_keep_coming(every, routes):
    bench = Bench(1).warm()
    for number in range(100):
        if hasattr(ticket := bench.send(), "lack"):
            break
        bench.report(ticket, SERVED)
        if number % every == 0:
            bench.pool.report_block(ticket, FORBIDDEN, bench.now)
    assert len(bench.cooled("route")) == routes


def test_records_are_bounded_and_eviction_spares_a_live_cooldown(monkeypatch):
    monkeypatch.setattr(records, "MAX_SITES", 100)
    monkeypatch.setattr(records, "MAX_ROUTES", 50)
    bench = Bench(1, cooldown=10**6, max_cooldown=10**6).warm()
    bench.report(bench.send(), THROTTLED)
    for number in range(5000):
        bench.fetch(lambda _: FORBIDDEN, f"host{number}", attempts=1)
    assert len(bench.ledger.sites.by_name) <= 101
    assert len(bench.ledger.sites.routes) <= 51
    assert bench.send().lack is Lack.ROUTE
