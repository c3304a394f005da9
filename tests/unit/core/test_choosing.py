import gc
import itertools
import math
import sys
from collections import Counter
from random import Random

import pytest
from bench import (
    BANNED,
    DEAD,
    LATENCY,
    NOT_FOUND,
    OTHER,
    RESET,
    SITE,
    A,
    B,
    Bench,
    C,
    D,
    Reply,
    come_back_in,
    gateway,
    proxy,
)

from scrapy_proxycool.core import breakers
from scrapy_proxycool.core.choice import rank, trials
from scrapy_proxycool.core.choice.picker import WALK
from scrapy_proxycool.core.events import Reason
from scrapy_proxycool.core.outcome import SERVED
from scrapy_proxycool.core.pool import Kind, Page
from scrapy_proxycool.core.states import State


def labels(leases):
    return [lease.endpoint.label for lease in leases]


def test_equal_endpoints_share_the_work_evenly_but_for_one_that_leads():
    bench = Bench(8).warm()
    assert bench.serves(800)
    least, *_, second, most = sorted(bench.shares().values())
    assert second - least <= 1
    assert 1.4 * second < most < 1.6 * second


def test_no_endpoint_leads_where_no_pace_is_to_be_learned():
    bench = Bench(8, learn_pace=False).warm()
    assert bench.serves(80)
    assert set(bench.shares().values()) == {10}


def test_each_site_sees_every_endpoint():
    bench = Bench(4).warm(SITE, OTHER)
    bench.crawl([bench.page(site) for site in (SITE, OTHER) * 8], 1)
    assert len({(lease.endpoint, lease.page.site) for lease in bench.sent}) == 8


def test_page_goes_only_where_its_tags_and_its_handler_allow():
    bench = Bench([proxy(0, "us"), proxy(1, "us", "home"), proxy(2, "us", "home"), proxy(3)]).warm()
    pages = bench.pages(6)
    for page in pages:
        page.kind = Kind(frozenset({"us", "home"}), lambda endpoint: endpoint.label != C)
    bench.attempt(RESET, B, pages[0])
    assert bench.serves(pages)
    assert set(bench.shares()) == {B}


def test_max_concurrency_holds_across_sites():
    bench = Bench([proxy(0, max_concurrency=2)]).warm(SITE, OTHER)
    first, _, page = bench.send(), bench.send(), bench.page(OTHER)
    assert bench.ask(page) is None
    bench.report(first)
    assert not bench.waiting


@pytest.mark.parametrize(("endpoint", "rounds"), [(proxy(0), [1, 4, 16]), (gateway(), [16] * 3)])
def test_newcomer_starts_with_one_request_unless_it_is_a_gateway(endpoint, rounds):
    bench = Bench([endpoint])
    bench.crawl(48, 16)
    assert list(Counter(lease.started for lease in bench.sent).values())[:3] == rounds


def test_short_crawls_do_not_all_lean_on_the_head_of_the_list():
    assert len({Bench(100, seed=seed).send().endpoint for seed in range(8)}) > 5


def test_slow_endpoints_get_little():
    bench = Bench(8, trial_timeout=0).warm()
    slow = bench.labels[4:]
    bench.network = lambda lease: Reply(seconds=1 if lease.endpoint.label in slow else LATENCY)
    bench.crawl(150)
    bench.sent.clear()
    bench.crawl(150)
    assert sum(bench.shares()[label] for label in slow) < 10


@pytest.mark.parametrize(
    ("excess", "share"),
    [(0, 1), (0.3, math.exp(-0.3 * rank.STEEPNESS)), (2, rank.MIN_SHARE * math.exp(-2))],
)
def test_share_falls_steeply_beyond_the_best_but_never_to_nothing(excess, share):
    lease = Bench().attempt()
    for _ in range(4):
        lease.proxy.score.add(excess + rank.OPTIMISM / 2)
    turns = sum(
        rank.earns_turn(lease.proxy.score, rank.SiteRank(0), 0.0, 0.25) for _ in range(2000)
    )
    assert turns == pytest.approx(2000 * share, rel=0.25)


def test_score_forgets_old_attempts():
    score = rank.Score()
    for cost in [9] * 100 + [1] * 5 * rank.MEMORY:
        score.add(cost)
    assert score.cost == pytest.approx(1, abs=0.1)


def test_no_endpoint_gets_over_four_even_shares():
    bench = Bench(20, trial_timeout=0).warm(rounds=1)
    speeds = {label: 0.01 * 1.4**place for place, label in enumerate(bench.labels)}
    bench.network = lambda lease: Reply(seconds=speeds[lease.endpoint.label])
    bench.crawl(400, 8)
    assert 1.5 * 400 / 20 < bench.shares()[A] == max(bench.shares().values()) <= 4 * 400 / 20


def test_slow_site_does_not_count_against_the_endpoints_that_serve_it():
    bench = Bench(4, learn_pace=False)
    for _ in range(10):
        bench.warm(rounds=1)
        bench.attempt(Reply(seconds=3), A, bench.page(OTHER))
    bench.sent.clear()
    bench.crawl(40)
    assert set(bench.shares().values()) == {10}


def test_endpoint_that_often_fails_gets_less():
    bench = Bench(4, failure_threshold=50).warm()
    flaky = itertools.cycle([DEAD, SERVED])
    bench.network = lambda lease: next(flaky) if lease.endpoint.label == A else SERVED
    bench.crawl(150)
    assert bench.shares()[A] < 15


def test_endpoint_that_carried_the_crawl_alone_rests_once_others_are_found():
    bench = Bench(3000)
    bench.warm(labels=[A], rounds=100)
    working = set(bench.labels[::8])
    bench.network = lambda lease: SERVED if lease.endpoint.label in working else DEAD
    assert bench.serves(200)
    assert bench.shares()[A] < 10


def test_one_early_failure_does_not_starve_an_endpoint():
    bench = Bench(3).warm()
    bench.attempt(DEAD, A)
    bench.crawl(200)
    assert bench.shares()[A] > 40


def test_ban_at_one_site_costs_no_share_at_another():
    bench = Bench(4, learn_pace=False).warm(OTHER)
    bench.network = lambda lease: (
        BANNED if lease.site.site == SITE and lease.endpoint.label in (A, B) else SERVED
    )
    assert bench.serves(40)
    bench.sent.clear()
    bench.crawl(bench.pages(40, OTHER))
    assert bench.shares() == dict.fromkeys(bench.labels, 10)


@pytest.mark.parametrize("price", ["price_per_request", "price_per_gb"])
def test_dearer_endpoints_get_less(price):
    bench = Bench([proxy(number, **{price: 1 if number < 2 else 3}) for number in range(4)]).warm()
    bench.crawl(100)
    assert bench.shares()[A] + bench.shares()[B] > 90


def test_accused_route_is_passed_over_for_a_while():
    bench = Bench(3).warm()
    for _ in range(3):
        bench.attempt(BANNED, A)
        bench.attempt(via=B)
    assert A not in labels(bench.attempt() for _ in range(6))
    bench.wait(bench.policy.cooldown)
    assert A in labels(bench.attempt() for _ in range(3))


def test_one_accusation_is_enough_against_a_route_that_never_served():
    bench = Bench(3).warm(OTHER).warm(labels=[B, C])
    bench.attempt(BANNED, A)
    assert A not in labels(bench.attempt() for _ in range(6))


def test_endpoint_on_which_requests_pile_up_is_passed_over():
    bench = Bench(3).warm()
    for _ in range(3):
        bench.send(via=A)
    bench.attempt(Reply(seconds=3 * LATENCY), B)
    assert A not in labels(bench.attempt() for _ in range(6))


def test_endpoint_is_not_passed_over_for_requests_that_nothing_has_overtaken():
    bench = Bench(3).warm()
    for _ in range(3):
        bench.send(via=A)
    bench.wait(3 * LATENCY)
    assert A in labels([bench.ask(), bench.ask(), bench.ask()])


# Trials


def test_healthy_list_is_in_full_use_within_a_few_round_trips():
    bench = Bench(60)
    bench.crawl(96, 16)
    assert len(bench.shares()) == 60


def test_trials_take_a_share_of_the_concurrency_while_an_endpoint_works():
    bench = Bench(100).warm(labels=[A])
    bench.attempt(DEAD)
    assert sum(bench.send().trial for _ in range(16)) == 16 * trials.SLOT_SHARE


def test_trials_take_all_of_it_while_none_does():
    bench = Bench(100)
    assert len({bench.send().endpoint for _ in range(16)}) == 16


def test_queued_trial_gives_way_to_an_endpoint_that_has_turned_up():
    bench = Bench(100)
    first, *queued = (bench.ask() for _ in range(16))
    bench.report(bench.depart(first))
    assert bench.depart(queued[0]).endpoint == first.endpoint


@pytest.mark.parametrize(("seconds", "cost"), [(0.01, 1), (0.4, 4)])
def test_failed_trials_waste_a_bounded_share_of_the_time(seconds, cost):
    bench = Bench(500).warm(labels=[A, B])
    bench.network = lambda lease: SERVED if lease.endpoint.label in (A, B) else Reply(DEAD, seconds)
    assert bench.serves(100, 1)
    allowed = (trials.MAX_BALANCE + 100 * trials.SEEKING_SHARE) / cost
    assert len(bench.sent) - 100 == pytest.approx(allowed, abs=2)


def test_untried_endpoints_go_before_those_that_have_only_failed():
    bench = Bench(4)
    bench.wait(bench.cool(A).pause)
    assert labels(bench.send() for _ in range(4))[-1] == A


def test_endpoint_that_worked_is_probed_before_untried_ones():
    bench = Bench(40).warm(labels=[A, B])
    bench.wait(bench.cool(A).pause)
    assert bench.send().probes == [(A, None)]


def test_route_that_served_is_probed_although_others_work():
    bench = Bench(3).warm()
    bench.attempt(come_back_in(10), A)
    bench.wait(10)
    bench.crawl(4)
    assert bench.state(A, SITE) is State.ELIGIBLE


# The list


def test_new_endpoint_wakes_waiting_pages():
    bench = Bench(1)
    bench.cool(A)
    bench.ask(page := bench.page())
    bench.pool.update([proxy(1)], [], bench.now)
    bench.settle()
    assert (bench.answers[page].endpoint.label, bench.pool.endpoints) == (B, [proxy(0), proxy(1)])


def test_removed_endpoints_get_no_work():
    bench = Bench(4).warm(labels=[A, B])
    bench.attempt()
    bench.pool.update([], [A, C, D, "unknown"], bench.now)
    bench.sent.clear()
    assert bench.serves(8)
    assert bench.shares() == {B: 8}


def test_endpoint_takes_new_options():
    bench = Bench([proxy(0, "us")])
    bench.attempt(page=bench.page(tags=["us"]))
    bench.pool.update([proxy(0, "de")], [], bench.now)
    assert bench.ask(bench.page(tags=["us"])).reason is Reason.CANNOT_CARRY
    assert bench.ask(bench.page(tags=["de"])).endpoint.tags == {"de"}


@pytest.mark.parametrize(
    ("away", "state"), [(10, State.DISABLED), (breakers.KEEP_REMOVED_FOR, State.ELIGIBLE)]
)
def test_removed_endpoint_keeps_its_state_for_a_while(away, state):
    bench = Bench(2)
    bench.pool.disable(A, "")
    bench.pool.update([], [A], bench.now)
    assert (+Counter(bench.pool.counts()), bench.pool.changed_keys()) == ({State.ELIGIBLE: 1}, [])
    bench.pool.update([], [], bench.now + away)
    bench.pool.update([proxy(0)], [], bench.now + away)
    bench.pool.update([], [], bench.now + 2 * breakers.KEEP_REMOVED_FOR)
    assert +Counter(bench.pool.counts()) == Counter([State.ELIGIBLE, state])


# Scale


def calls_made(function):
    count, earlier = itertools.count(), sys.getprofile()
    sys.setprofile(lambda *_: next(count))
    try:
        function()
    finally:
        sys.setprofile(earlier)
    return next(count)


@pytest.mark.parametrize("others", ["untried", "disabled"])
def test_choosing_does_not_scan_the_pool(others):
    calls = []
    for size in (100, 1000):
        bench = Bench(size).warm(labels=[A, B])
        for label in bench.labels[2:] if others == "disabled" else ():
            bench.pool.disable(label, "")
        bench.settle()
        calls.append(calls_made(lambda bench=bench: bench.crawl(20)))
    assert calls[1] < 1.2 * calls[0]


def test_one_open_route_is_found_behind_many_closed_ones():
    bench = Bench(WALK + 20, failure_threshold=1000).warm(rounds=1)
    for label in bench.labels[:-1]:
        bench.attempt(Reply(come_back_in(100), 0), label)
    assert bench.serves_now(bench.pages(8), 1)


def test_work_at_one_site_does_not_ask_the_pages_that_wait_for_others():
    calls = []
    for count in (10, 100):
        bench = Bench(1).warm()
        for site in [f"s{number}.test" for number in range(count)]:
            bench.attempt(Reply(come_back_in(100), 0), page=bench.page(site))
            bench.ask(bench.page(site))
        calls.append(calls_made(lambda bench=bench: bench.serves_now(bench.pages(10), 1)))
    assert calls[1] < 1.2 * calls[0]


def test_idle_sites_are_forgotten_and_those_in_use_or_cooling_are_not(monkeypatch):
    monkeypatch.setattr(breakers, "MAX_SITES", 5)
    bench = Bench(4).warm()
    bench.attempt(come_back_in(100), A)
    bench.send(bench.page(OTHER))
    for number in range(20):
        page = bench.attempt(BANNED, B, bench.page(f"s{number}.test")).page
    assert set(bench.pool.site_status(bench.now)) >= {SITE, OTHER, page.site}
    assert len(sites := bench.pool.site_status(bench.now)) <= 6
    assert {site for _, site in bench.pool.known_keys()} == {None, *sites}


def test_idle_routes_are_forgotten_and_cooling_ones_are_not(monkeypatch):
    monkeypatch.setattr(breakers, "MAX_ROUTES", 5)
    bench = Bench(4).warm()
    bench.attempt(come_back_in(300), A)
    for number in range(20):
        bench.attempt(come_back_in(1), B, bench.page(f"s{number}.test"))
        bench.wait(10)
    routes = {key for key in bench.pool.known_keys() if all(key)}
    assert (len(routes), {(A, SITE), (B, "s19.test")} <= routes) == (5, True)


def test_memory_does_not_grow_with_the_pages():
    bench, random = Bench(4), Random(0)
    replies = [*[SERVED] * 12, RESET, BANNED, NOT_FOUND]
    bench.network = lambda lease: random.choice(replies)
    bench.crawl(400)
    held, reached = {}, [bench.pool]
    while reached:
        if id(each := reached.pop()) not in held and not callable(each):
            held[id(each)] = each
            reached += gc.get_referents(each)
    assert sum(isinstance(each, Page) for each in held.values()) < 20
