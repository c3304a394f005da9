"""What becomes of the page? Its attempts, its clock, and when it is given up."""

from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest
from bench import (
    ADVERT,
    BAD_LOGIN,
    BANNED,
    BOOTED,
    BUSY,
    DEAD,
    HTTP,
    LATENCY,
    NOT_FOUND,
    OVERDUE,
    PAGE_ERROR,
    RESET,
    THROTTLED,
    UNAVAILABLE,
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
from scrapy_proxycool.core.outcome import SERVED, Attempt, Reach
from scrapy_proxycool.core.states import Phase


def spoil(bench, page, failure):
    return bench.spoil([page], failure)[0]


def test_failed_attempts_are_recorded():
    bench = Bench(2).warm()
    bench.crawl([page := spoil(bench, bench.page(), Reply(BANNED, 0.12345))])
    label = bench.sent[0].endpoint.label
    assert page.attempts[0] == Attempt(label, HTTP, Phase.HEADERS, "HTTP 403", 0.123, True)
    assert str(page.attempts[0]) == f"destination_http/headers through {label}: HTTP 403"
    assert (page.charged, page.spent) == (bench.policy.max_attempts, 0)


@pytest.mark.parametrize("failure", [DEAD, BAD_LOGIN, BUSY, OVERDUE])
def test_attempt_that_says_nothing_of_the_page_is_free(failure):
    bench = Bench(3).warm()
    page = bench.attempt(Reply(failure, 2)).page
    assert (page.charged, page.spent) == (0, 2)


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


@pytest.mark.parametrize("failure", [RESET, BANNED, UNAVAILABLE, THROTTLED])
def test_lone_page_outlasts_an_outage_that_a_control_confirms(failure):
    bench = Bench(4).warm()
    ends = bench.now + 100
    bench.network = lambda lease: failure if bench.now < ends else SERVED
    assert bench.serves(pages := bench.pages(1))
    assert pages[0].charged == 0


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


def test_page_that_is_told_to_wait_beyond_max_wait_is_given_up():
    bench = Bench([gateway()], max_wait=10).warm()
    message = "it was told to wait for over max_wait (10s)"
    page = spoil(bench, bench.page(), come_back_in(6))
    assert (bench.crawl([page]), len(page.attempts)) == ([GiveUp(Reason.WAIT, message)], 2)


@pytest.mark.parametrize(("asked", "waits"), [(20, 20), (1000, 50)])
def test_page_itself_obeys_retry_after_behind_a_gateway(asked, waits):
    bench = Bench([gateway()], learn_pace=False, max_retry_after=50).warm()
    bench.network = lambda lease: SERVED if bench.sent[1:] else come_back_in(asked)
    [page] = bench.start(bench.pages(1))
    bench.wait(LATENCY)
    began = bench.now
    assert bench.serves(1)
    assert [each.started - began for each in bench.sent[1:]] == pytest.approx([0, waits])
    assert bench.ends[page] == body_of(page.url)


def test_lone_page_with_no_control_outlasts_a_brief_outage():
    bench = Bench(6, control_requests=False).warm()
    bench.outage(4, RESET)
    assert bench.serves(1)


def test_attempt_is_refunded_once_its_route_has_cooled():
    bench = Bench(4).warm()
    page = bench.attempt(BANNED, A).page
    bench.attempt(come_back_in(10), A)
    assert page.charged == 0


@pytest.mark.parametrize(("failure", "usual"), [(BANNED, 6), (UNAVAILABLE, 3)])
def test_page_gets_more_attempts_where_good_pages_often_fail(failure, usual):
    counts = []
    for noise in (0, 0.3):
        bench, random = Bench([gateway()]).warm(), Random(1)
        bench.network = lambda _, noise=noise, draw=random.random: (
            failure if draw() < noise else SERVED
        )
        assert bench.serves(60)
        bench.crawl([page := spoil(bench, bench.page(), failure)])
        counts.append(len(page.attempts))
    assert usual == counts[0] < counts[1] <= 30


def test_noise_of_other_kinds_buys_no_more_attempts_at_an_error_status():
    bench, random = Bench([gateway()]).warm(), Random(1)
    bench.network = lambda lease: RESET if random.random() < 0.3 else SERVED
    bench.crawl(60)
    assert bench.crawl([page := spoil(bench, bench.page(), PAGE_ERROR)]) == [PAGE_ERROR]
    assert len(page.attempts) == 3


@pytest.mark.parametrize("failure", [BANNED, RESET, NOT_FOUND, ADVERT])
def test_post_that_may_have_been_delivered_is_sent_once(failure):
    bench = Bench(3).warm()
    bench.crawl(bench.spoil(posts := bench.pages(8, safe=False), failure))
    assert [sum(each.url == post.url for each in bench.sent) for post in posts] == [1] * 8


def test_attempts_of_another_run_keep_their_charges():
    bench = Bench(3, max_attempts=2).warm()
    page = bench.page(earlier=[Attempt(A, HTTP, Phase.HEADERS, "HTTP 403", 1, True)])
    [end] = bench.crawl([spoil(bench, page, BANNED)])
    assert (end.reason, len(page.attempts)) == (Reason.ATTEMPTS, 2)


@pytest.mark.parametrize("size", [3, 12])
def test_robots_txt_is_forbidden_only_once_every_endpoint_of_a_short_list_is_refused(size):
    bench = Bench(size)
    bench.network = lambda lease: BANNED
    assert bench.crawl([bench.page(is_robots=True)])[0].reason is Reason.ATTEMPTS
    assert (set(bench.shares()), bench.cooled) == (set(bench.labels), [])


def test_robots_txt_does_not_wait_long_for_the_endpoints_that_it_has_yet_to_ask():
    bench = Bench(3)
    bench.network = lambda lease: DEAD if lease.endpoint.label == C else BANNED
    assert isinstance(bench.crawl([bench.page(is_robots=True)])[0], GiveUp)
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


def test_forbidden_page_in_a_session_ends_and_moves_nothing():
    bench = Bench(6).warm()
    home = bench.attempt(page=bench.page(session="s")).endpoint.label
    [end] = bench.crawl([spoil(bench, bench.page(session="s"), BANNED)])
    assert end.reason is Reason.ATTEMPTS
    assert (bench.cooled, bench.send(bench.page(session="s")).endpoint.label) == ([], home)


def test_page_waits_only_so_long_for_a_second_witness():
    bench = Bench(2).warm()
    bench.cool(B)
    page, began = bench.page(), bench.now
    bench.network = lambda lease: (
        DEAD if lease.endpoint.label == B else BANNED if lease.page is page else SERVED
    )
    [end] = bench.crawl([page])
    assert end.reason is Reason.ATTEMPTS
    assert bench.policy.cooldown < bench.ended_at[page] - began < bench.policy.max_wait / 2


@pytest.mark.parametrize("failure", [BANNED, RESET, THROTTLED, come_back_in(1), Reply(seconds=999)])
@pytest.mark.parametrize("endpoints", [1, 4, [gateway()]], ids=["one", "list", "gateway"])
@pytest.mark.parametrize("fields", [{}, {"replica": None}, {"session": "s"}], ids=str)
def test_page_that_always_fails_ends_while_others_are_served(fields, endpoints, failure):
    bench = Bench(endpoints).warm()
    bad, *_ = pages = bench.pages(20, **fields)
    spoil(bench, bad, failure)
    assert [type(end) for end in bench.wrong(pages)] == [GiveUp]
    assert len(bad.attempts) <= 40
