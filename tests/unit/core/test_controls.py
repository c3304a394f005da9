"""The pool's own requests: when they are sent, what they may copy, and how few they are."""

from collections import Counter
from random import Random

import pytest
from bench import (
    ADVERT,
    BANNED,
    BOOTED,
    DEAD,
    HANG,
    NOT_FOUND,
    PAGE_ERROR,
    RESET,
    UNAVAILABLE,
    UNREACHABLE,
    A,
    B,
    Bench,
    C,
    D,
    Reply,
    body_of,
    come_back_in,
    foreign_page,
    gateway,
    proxy,
    urls,
)

from scrapy_proxycool.core.content import Look
from scrapy_proxycool.core.controls import MAX_CONTROL_SIZE, OVERDRAFT
from scrapy_proxycool.core.events import Reason
from scrapy_proxycool.core.outcome import SERVED, Answer
from scrapy_proxycool.core.pool import Progress, Purpose
from scrapy_proxycool.core.records import HANDFUL
from scrapy_proxycool.core.states import State


def forbid_pages(bench, count=12):
    return bench.crawl(bench.spoil(bench.pages(count), BANNED))


def test_control_tells_a_run_of_forbidden_pages_from_a_ban():
    bench = Bench(4).warm()
    bench.crawl(served := bench.pages(4))
    assert {end.reason for end in forbid_pages(bench)} == {Reason.ATTEMPTS}
    assert bench.cooled == []
    assert 1 <= len(bench.own()) <= 2 * 12
    assert urls(bench.own()) <= urls(served)


@pytest.mark.parametrize(
    ("fields", "reply"),
    [
        ({"replica": None}, SERVED),
        ({"is_robots": True}, SERVED),
        ({}, Reply(size=MAX_CONTROL_SIZE + 1)),
        ({}, Answer(206)),
        ({}, body_of("from a cache")._replace(is_cached=True)),
    ],
)
def test_some_pages_are_never_repeated_as_controls(fields, reply):
    bench = Bench(4)
    bench.crawl(bench.spoil(bench.pages(4, **fields), reply))
    forbid_pages(bench)
    assert bench.own(Purpose.CONTROL) == []


def test_page_reported_as_a_block_is_dropped_as_a_control():
    bench = Bench(4)
    bench.report_block(bench.attempt(via=D))
    forbid_pages(bench)
    assert bench.own(Purpose.CONTROL) == []


def test_control_page_that_has_gone_convicts_no_route():
    bench = Bench(4).warm()
    bench.network = lambda lease: NOT_FOUND
    assert (bench.crawl(30), bench.cooled) == ([NOT_FOUND] * 30, [])


def test_control_that_a_cache_answers_hides_no_outage():
    bench = Bench(4).warm()
    pages, ends = bench.pages(40), bench.now + 100

    def network(lease):
        if lease.url not in urls(pages):
            return body_of(lease.url)._replace(is_cached=True)
        return UNAVAILABLE if bench.now < ends else SERVED

    bench.network = network
    assert bench.serves(pages)


@pytest.mark.parametrize("answer", [NOT_FOUND, ADVERT, BANNED])
def test_request_that_may_not_be_copied_never_is(answer):
    bench = Bench(4)
    pages = bench.pages(30, replica=None)
    bench.spoil(pages[::3], answer)
    bench.crawl(pages)
    assert bench.own() == []


def test_closing_pool_sends_no_control():
    bench = Bench(4).warm()
    bench.pool.close(bench.now)
    for label in (A, B, C):
        bench.attempt(BANNED, label)
    bench.wait(60)
    assert bench.own() == []


def test_bad_pages_that_fail_the_probes_keep_nothing_down():
    bench = Bench(1).warm()
    bench.cool(A)
    bench.start(bench.spoil(bench.pages(3), RESET))
    bench.wait(100)
    assert (bench.state(A), bench.serves(4)) == (State.ELIGIBLE, True)


def test_site_that_cools_while_a_verdict_is_awaited_is_still_probed():
    bench = Bench(3, control_requests=False).warm()
    first, second = ([bench.send(via=label) for label in bench.labels] for _ in range(2))
    for leases, reply in ((first, UNAVAILABLE), (second, come_back_in(10))):
        for lease in leases:
            bench.report(lease, reply)
    assert bench.serves_now(bench.pages(1), 11)


def test_page_does_not_wait_for_a_control_that_has_been_dropped():
    bench = Bench(3).warm()
    page = bench.page()
    bench.network = lambda lease: RESET if lease.page is page else NOT_FOUND
    assert (bench.crawl([page])[0].reason, bench.now < BOOTED + 60) == (Reason.ATTEMPTS, True)


def test_site_in_trouble_is_asked_for_its_control_page_while_a_long_list_is_tried():
    bench = Bench(300).warm(labels=[A, B])
    forbidden, outage_ends = bench.pages(12), bench.now + 2

    def network(lease):
        if lease.endpoint.label not in (A, B):
            return UNREACHABLE
        return BANNED if bench.now < outage_ends or lease.page in forbidden else SERVED

    bench.network = network
    bench.start(forbidden)
    bench.wait(3)
    assert bench.serves_now(bench.pages(4), 60)


def test_control_waits_its_turn_at_a_slow_site():
    bench = Bench(1, route_delay=45)
    erring = bench.pages(6)
    bench.network = lambda lease: PAGE_ERROR if lease.page in erring else SERVED
    bench.crawl(1)
    bench.crawl(erring)
    assert (bench.cooled, bench.closed) == ([], None)


def test_control_goes_only_through_an_endpoint_that_suits_it():
    bench = Bench([proxy(0, "us"), proxy(1, "de"), proxy(2, "de")])
    bench.crawl(bench.pages(3, tags=["us"]))
    bench.network = lambda lease: NOT_FOUND
    assert (bench.crawl(bench.pages(1, tags=["de"])), bench.own(Purpose.CONTROL)) == (
        [NOT_FOUND],
        [],
    )


def test_page_does_not_wait_for_a_control_that_its_endpoints_cannot_take():
    bench = Bench([proxy(0, "us"), proxy(1, "de"), proxy(2, "de")], max_attempts=2)
    bench.crawl(bench.pages(4, tags=["de"]) + bench.pages(3, tags=["us"]), 1)
    [page] = bench.start(bench.spoil(bench.pages(1, tags=["de"]), BANNED))
    bench.wait(bench.policy.max_wait)
    assert page in bench.ends


# No harm on healthy proxies

HEALTHY_SITES = {
    "plain": lambda url, dice: body_of(url),
    "missing pages": lambda url, dice: NOT_FOUND if dice.random() < 0.3 else body_of(url),
    "all missing": lambda url, dice: NOT_FOUND,
    "many statuses": lambda url, dice: dice.choice([*map(Answer, (204, 404, 410)), body_of(url)]),
    "thin": lambda url, dice: body_of(url, size=20, look=Look.THIN),
    "no results": lambda url, dice: body_of("none" if dice.random() < 0.3 else url),
    "all unlike": lambda url, dice: foreign_page(url, size=300, look=Look.PLAIN),
}


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("endpoints", [6, [gateway()]], ids=["list", "gateway"])
@pytest.mark.parametrize("site", HEALTHY_SITES)
def test_healthy_site_gets_a_handful_of_our_own_requests_and_nothing_cools(
    site, endpoints, concurrency
):
    def truth(url):
        return HEALTHY_SITES[site](url, Random(url))

    bench = Bench(endpoints)
    bench.network = lambda lease: truth(lease.url)
    assert bench.wrong(150, concurrency, truth) == []
    assert (bench.cooled, bench.false_pages, bench.warnings) == ([], [], [])
    assert len(bench.sent) - 150 == len(bench.own()) <= HANDFUL + OVERDRAFT + 0.02 * 150


# Scouts


def test_cold_start_on_a_silent_list_sends_scouts_after_the_first_page():
    bench = Bench(30)
    bench.network = lambda lease: SERVED if len(bench.sent) > 4 else HANG
    assert bench.serves(pages := bench.pages(1))
    scouts = bench.own(Purpose.SCOUT)
    assert (urls(scouts), len({each.endpoint for each in scouts})) == (urls(pages), 4)
    assert bench.now < BOOTED + 2 * bench.policy.trial_timeout


def test_scout_that_fails_at_once_is_followed_by_the_next():
    bench = Bench(30)
    replies = iter([HANG, DEAD, DEAD, SERVED])
    bench.network = lambda lease: next(replies)
    bench.start(bench.pages(1))
    bench.wait(3)
    assert len(bench.own(Purpose.SCOUT)) == 3


@pytest.mark.parametrize(
    "fields",
    [
        {"safe": False},
        {"session": "s"},
        {"policy": {"control_requests": False}},
        {"policy": {"trial_timeout": 0}},
    ],
)
def test_some_pages_have_no_scouts(fields):
    bench = Bench(30)
    bench.network = lambda lease: Reply(seconds=8)
    assert bench.serves(bench.pages(1, **fields))
    assert len(bench.sent) == 1


@pytest.mark.parametrize("why", ["priced", "one works", "closing", "slot is full"])
def test_no_scout_where_it_would_cost_or_not_help(why):
    bench = Bench([proxy(number, price_per_gb=why == "priced") for number in range(9)])
    lease = bench.send(via=A)
    if why == "one works":
        bench.attempt(via=B)
    elif why == "closing":
        bench.pool.close(bench.now)
    elif why == "slot is full":
        bench.ask()
    bench.review(lease, Progress(5))
    assert not bench.pool.has_events


def test_queued_scout_stays_home_once_an_endpoint_works():
    bench = Bench(9)
    lease = bench.send()
    bench.review(lease, Progress(5))
    [scout] = bench.pool.advance(bench.now)
    bench.report(lease)
    assert (bench.depart(scout.lease), bench.site().in_flight) == (None, 0)


def test_banned_routes_do_not_pass_retries_round_and_round():
    bench, served, refused = Bench(20), Counter(), []
    bench.crawl(200)
    lifted_at = bench.now + 60

    def network(lease):
        served[lease.endpoint] += 1
        if bench.now < lifted_at and served[lease.endpoint] > 14:
            refused.append(lease)
            return BANNED
        return SERVED

    bench.network = network
    assert bench.serves(400)
    assert len(refused) <= 2 * 20
