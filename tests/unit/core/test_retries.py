from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest
from bench import (
    BAD_LOGIN,
    BANNED,
    BOOTED,
    BUSY,
    DEAD,
    DENIED,
    HTTP,
    LATENCY,
    OTHER,
    OVERDUE,
    PAGE_ERROR,
    RESET,
    SITE,
    THROTTLED,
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
    gateway,
    proxy,
)

from scrapy_proxycool.core.events import GiveUp, Reason
from scrapy_proxycool.core.outcome import NOTHING, SERVED, Attempt, Reach
from scrapy_proxycool.core.pages.retry import EXCUSES, ROBOTS_WITNESSES
from scrapy_proxycool.core.states import Phase


def spoil(bench, page, failure):
    bench.network = lambda lease: failure if lease.page is page else SERVED
    return page


def test_failed_attempt_is_recorded():
    bench = Bench(2).warm()
    page = bench.attempt(Reply(BANNED, 1.23456), A).page
    assert page.attempts == [Attempt(A, HTTP, Phase.HEADERS, "HTTP 403", 1.235, True)]
    assert str(page.attempts[0]) == f"destination_http/headers through {A}: HTTP 403"
    assert (page.charged, page.failures, page.spent) == (1, 1, 0)


def test_attempt_without_a_verdict_is_the_pages_own():
    bench = Bench(2).warm()
    [attempt] = bench.attempt(NOTHING, A).page.attempts
    assert (attempt.charged, str(attempt)) == (True, f"unclassified/unknown through {A}: ")


@pytest.mark.parametrize(
    "failure", [DEAD, BAD_LOGIN, BUSY, DENIED, UNREACHABLE, OVERDUE, THROTTLED]
)
def test_attempt_that_says_nothing_of_the_page_is_free(failure):
    bench = Bench(3).warm()
    page = bench.attempt(Reply(failure, 2)).page
    assert (page.charged, page.failures, page.spent) == (0, 0, 2)


def test_forbidden_page_ends_at_max_attempts_having_tried_other_endpoints():
    bench = Bench(6, max_attempts=4).warm()
    page = spoil(bench, bench.page(), BANNED)
    assert bench.crawl([page]) == [GiveUp(Reason.ATTEMPTS, "max_attempts (4) is spent")]
    assert len({each.endpoint for each in page.attempts}) == len(page.attempts) == 4


def test_retry_alternates_when_every_endpoint_has_been_tried():
    bench = Bench(2).warm()
    bench.crawl([page := spoil(bench, bench.page(), BANNED)])
    assert len(page.attempts) == 6
    assert all(first.endpoint != second.endpoint for first, second in pairwise(page.attempts))


def test_retry_takes_the_endpoint_that_served_last():
    bench = Bench(8).warm()
    page = bench.attempt(RESET, A).page
    bench.attempt(via=D)
    assert bench.send(page).endpoint.label == D


def test_last_attempt_waits_for_a_comparison():
    bench = Bench(6, max_attempts=3, control_requests=False).warm()
    page = bench.attempt(BANNED, page=bench.attempt(BANNED).page).page
    assert (bench.ask(page), bench.site().waiting) == (None, 1)
    assert (bench.site().is_held_back, bench.site().next_try) == (True, pytest.approx(5))
    bench.attempt()
    assert page not in bench.waiting


def test_held_page_can_be_withdrawn():
    bench = Bench(6, max_attempts=3, control_requests=False).warm()
    page = bench.attempt(BANNED, page=bench.attempt(BANNED).page).page
    bench.ask(page)
    assert (bench.pool.is_quiet, bench.withdraw(page), bench.pool.is_quiet) == (False, True, True)


def test_lone_page_spreads_its_attempts_over_an_outage():
    bench = Bench(6, control_requests=False).warm(OTHER)
    bench.network = lambda lease: RESET
    bench.crawl(1)
    gaps = [second.started - first.started - LATENCY for first, second in pairwise(bench.sent)]
    assert gaps == pytest.approx([0, 0, 5, 10, 20], abs=0.001)


@pytest.mark.parametrize("failure", [RESET, BANNED, UNAVAILABLE, THROTTLED])
def test_lone_page_outlasts_an_outage_that_a_control_confirms(failure):
    bench = Bench(4).warm()
    ends = bench.now + 100
    bench.network = lambda lease: failure if bench.now < ends else SERVED
    assert bench.serves(pages := bench.pages(1))
    assert pages[0].charged == 0


def test_attempt_is_refunded_once_its_route_has_cooled():
    bench = Bench(4).warm()
    page = bench.attempt(BANNED, A).page
    bench.attempt(come_back_in(10), A)
    bench.ask(page)
    assert (page.charged, page.failures) == (0, 0)


@pytest.mark.parametrize(("failure", "usual"), [(BANNED, 6), (UNAVAILABLE, 3)])
def test_page_gets_more_attempts_where_good_pages_often_fail(failure, usual):
    counts = []
    for noise in (0, 0.3):
        bench, random = Bench([gateway()]).warm(), Random(1)
        bench.network = lambda _, noise=noise, draw=random.random: (
            failure if draw() < noise else SERVED
        )
        bench.crawl(60)
        bench.crawl([page := spoil(bench, bench.page(), failure)])
        counts.append(len(page.attempts))
        assert page.charged == usual
    assert counts[0] == usual
    assert 1.5 * usual <= counts[1] <= 5 * usual


def test_noise_of_other_kinds_buys_no_more_attempts_at_an_error_status():
    bench, random = Bench([gateway()]).warm(), Random(1)
    bench.network = lambda lease: RESET if random.random() < 0.3 else SERVED
    bench.crawl(60)
    assert bench.crawl([page := spoil(bench, bench.page(), PAGE_ERROR)]) == [PAGE_ERROR]
    assert len(page.attempts) == 3


def test_first_page_of_a_crawl_may_try_much_of_a_banned_list():
    bench = Bench(60)
    bench.network = lambda lease: BANNED if len(bench.sent) < 12 else SERVED
    assert bench.serves(1)


@pytest.mark.parametrize(
    ("fields", "failure", "message"),
    [
        ({"may_retry": False}, DEAD, "dont_retry is set"),
        (
            {"safe": False},
            RESET,
            "the request may have been delivered; set retry_unsafe to send it again",
        ),
        ({"safe": False}, DEAD, None),
        ({"safe": False}, replace(RESET, reach=Reach.HANDSHAKE), None),
        ({"safe": False, "policy": {"retry_unsafe": True}}, RESET, None),
    ],
)
def test_what_may_be_sent_again(fields, failure, message):
    bench = Bench(3).warm()
    page = bench.attempt(failure, page=bench.page(**fields)).page
    assert bench.pool.obstacle(page) == (message and GiveUp(Reason.ATTEMPTS, message))


def test_free_attempts_count_towards_max_wait():
    bench = Bench(9, max_wait=10)
    page = bench.page()
    for _ in range(2):
        assert bench.pool.obstacle(bench.attempt(Reply(DEAD, 5), page=page).page) is None
    bench.attempt(DEAD, page=page)
    assert bench.pool.obstacle(page) == GiveUp(Reason.WAIT, "max_wait (10s) is spent")


def test_page_that_may_not_wait_still_passes_over_dead_endpoints():
    bench = Bench(9, max_wait=0)
    bench.network = lambda lease: DEAD if len(bench.sent) < 5 else SERVED
    assert bench.serves(1)


@pytest.mark.parametrize(("asked", "waits"), [(20, 20), (1000, 50)])
def test_page_itself_obeys_retry_after_behind_a_gateway(asked, waits):
    bench = Bench([gateway()], learn_pace=False, max_retry_after=50).warm()
    page = bench.attempt(come_back_in(asked)).page
    began = bench.now
    assert bench.serves([page, bench.page()])
    assert [each.started - began for each in bench.sent[1:]] == pytest.approx([0, waits])
    assert page.waited == pytest.approx(waits)


def test_page_that_is_told_to_wait_beyond_max_wait_is_given_up():
    bench = Bench([gateway()], max_wait=10).warm()
    message = "it was told to wait for over max_wait (10s)"
    page = spoil(bench, bench.page(), come_back_in(6))
    assert (bench.crawl([page]), len(page.attempts)) == ([GiveUp(Reason.WAIT, message)], 2)


def test_story_from_another_run_keeps_its_charges():
    bench = Bench(3, max_attempts=2).warm()
    page, fresh = bench.pages(2)
    page.resume([Attempt(A, HTTP, Phase.HEADERS, "HTTP 403", 1, True)], 0)
    fresh.resume([], 0)
    assert (page.failures, page.suits_a_probe, fresh.suits_a_probe) == (1, False, True)
    bench.attempt(BANNED, page=page)
    assert bench.pool.obstacle(page).reason is Reason.ATTEMPTS


@pytest.mark.parametrize("size", [3, 2 * ROBOTS_WITNESSES])
def test_robots_txt_is_forbidden_only_once_many_endpoints_are_refused(size):
    bench = Bench(size)
    bench.network = lambda lease: BANNED
    page = bench.page(is_robots=True)
    assert (page.was_refused, bench.crawl([page]), page.was_refused) == (False, [BANNED], True)
    assert list(bench.shares().values()) == [1] * min(size, ROBOTS_WITNESSES)
    assert (bench.cooled, page.charged) == ([], 0)


def test_robots_txt_does_not_wait_long_for_the_endpoints_that_it_has_yet_to_ask():
    bench = Bench(3)
    bench.network = lambda lease: DEAD if lease.endpoint.label == C else BANNED
    assert bench.crawl([bench.page(is_robots=True)])[0].reason is Reason.WAIT
    assert (bench.now < BOOTED + 70, bench.warnings) == (True, [])


def test_robots_txt_behind_a_gateway_is_asked_for_like_any_page():
    bench = Bench([gateway()])
    bench.network = lambda lease: BANNED
    assert bench.crawl([bench.page(is_robots=True)])[0].reason is Reason.ATTEMPTS


def test_page_is_not_given_up_on_the_word_of_the_only_endpoint_that_is_up():
    bench = Bench(3).warm()
    for label in (B, C):
        bench.cool(label)
    pages = bench.pages(5)
    bench.network = lambda lease: (
        BANNED if lease.endpoint.label == A and lease.page in pages else SERVED
    )
    assert bench.serves(pages, 5)


@pytest.mark.parametrize("pauses", [{}, {"cooldown": 0.2, "max_cooldown": 0.4}])
@pytest.mark.parametrize("seed", range(10))
def test_endpoint_that_gets_only_the_front_page_loses_no_page_while_the_others_are_down(
    seed, pauses
):
    bench, dice = Bench(4, seed=seed, **pauses), Random(seed)
    front = bench.attempt()

    def network(lease):
        result = BANNED if lease.endpoint is front.endpoint else SERVED
        result = RESET if len(bench.sent) < 8 else result
        return Reply(SERVED if lease.url == front.url else result, dice.uniform(0.05, 0.2))

    bench.network = network
    assert bench.serves(30, 30)


def test_second_witness_that_is_merely_busy_is_awaited_for_as_long_as_it_takes():
    bench = Bench([proxy(0), proxy(1, max_concurrency=1)]).warm()
    slow, page = bench.send(via=B), bench.page()
    bench.network = lambda lease: (
        BANNED if lease.page is page and lease.endpoint.label == A else SERVED
    )
    bench.start([page])
    for _ in range(10):
        bench.wait(10)
        bench.attempt(via=A)
    assert page not in bench.ends
    bench.report(slow)
    bench.wait(1)
    assert bench.ends[page] == body_of(page.url)


def test_page_waits_only_so_long_for_a_second_witness():
    bench = Bench(2).warm()
    bench.cool(B)
    page, began = bench.page(), bench.now
    bench.network = lambda lease: (
        DEAD if lease.endpoint.label == B else BANNED if lease.page is page else SERVED
    )
    [end] = bench.crawl([page])
    assert end.reason is Reason.ATTEMPTS
    assert 40 <= bench.ended_at[page] - began < 45


def test_forbidden_page_in_a_session_ends_after_one_move():
    bench = Bench(6).warm()
    home = bench.attempt(page=bench.page(session="s")).endpoint.label
    [end] = bench.crawl([spoil(bench, bench.page(session="s"), BANNED)])
    assert end.reason is Reason.ATTEMPTS
    assert bench.cooled == [(home, SITE)]


def test_refusals_are_excused_only_so_often_while_the_site_serves_others():
    bench = Bench(2).warm()
    page = bench.page()
    for _ in range(EXCUSES * 6 + 6):
        assert bench.pool.obstacle(page) is None
        lease = bench.send(page, A)
        bench.pool.disable(A, "a test")  # which excuses whatever was sent through it
        bench.report(lease, BANNED)
        bench.pool.enable(A)
        bench.attempt(via=A)
    assert bench.pool.obstacle(page).reason is Reason.ATTEMPTS
