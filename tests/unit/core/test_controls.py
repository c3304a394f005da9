import pytest
from bench import (
    BANNED,
    BOOTED,
    DEAD,
    HANG,
    LATENCY,
    NOT_FOUND,
    OTHER,
    PAGE_ERROR,
    RESET,
    SITE,
    UNAVAILABLE,
    UNREACHABLE,
    A,
    B,
    Bench,
    C,
    D,
    Reply,
    come_back_in,
    proxy,
)

from scrapy_proxycool.core.events import Answered, ControlDue, Reason
from scrapy_proxycool.core.health.answers import CONTROL_AGE, MAX_CONTROL_SIZE
from scrapy_proxycool.core.outcome import SERVED, Answer
from scrapy_proxycool.core.pages.deadlines import SCOUT_SHARE
from scrapy_proxycool.core.pool import Progress, Purpose
from scrapy_proxycool.core.states import State


def forbid_three(bench):
    for label in (A, B, C):
        bench.attempt(BANNED, label)
    bench.wait(1)


def test_control_tells_a_run_of_forbidden_pages_from_a_ban():
    bench = Bench(4).warm()
    bad = bench.pages(12)
    bench.network = lambda lease: BANNED if lease.page in bad else SERVED
    assert {end.reason for end in bench.crawl(bad)} == {Reason.ATTEMPTS}
    assert bench.cooled == []
    assert 1 <= len(bench.own()) <= 2 * len(bad)


def test_control_repeats_a_served_page_through_an_endpoint_that_has_not_failed():
    bench = Bench(4).warm()
    bench.wait(2 * CONTROL_AGE)
    served = bench.attempt()
    bench.attempt()
    forbid_three(bench)
    [control] = bench.own()
    assert (control.url, control.page.replica, control.endpoint.label) == (
        served.url,
        served.url,
        D,
    )
    assert (bench.site().waiting, bench.of(Answered)) == (0, [])


@pytest.mark.parametrize(
    ("fields", "reply"),
    [
        ({"safe": False}, SERVED),
        ({"session": "s"}, SERVED),
        ({"is_robots": True}, SERVED),
        ({"policy": {"control_requests": False}}, SERVED),
        ({}, Reply(size=MAX_CONTROL_SIZE + 1)),
        ({}, Answer(7, 206)),
    ],
)
def test_some_pages_are_never_repeated_as_controls(fields, reply):
    bench = Bench(4)
    bench.attempt(reply, D, bench.page(**fields))
    forbid_three(bench)
    assert bench.own() == []


def test_controls_are_rarer_where_they_cost_money():
    bench = Bench([proxy(number, price_per_request=1) for number in range(4)]).warm()
    forbid_three(bench)
    assert bench.own() == []
    forbid_three(bench)
    assert len(bench.own()) == 1


def test_page_that_is_gone_is_dropped_as_a_control():
    bench = Bench(4).warm()
    bench.network = lambda lease: NOT_FOUND
    forbid_three(bench)
    assert len(bench.own()) == 1


def test_page_reported_as_a_block_is_dropped_as_a_control():
    bench = Bench(4)
    bench.pool.report_block(bench.attempt(via=D), BANNED, bench.now)
    forbid_three(bench)
    assert bench.own() == []


def test_closing_pool_sends_no_control():
    bench = Bench(4).warm()
    bench.pool.close(bench.now)
    forbid_three(bench)
    assert bench.own() == []


def test_without_a_control_the_attempts_that_are_out_decide():
    bench = Bench(4, control_requests=False).warm()
    out = bench.send(via=D)
    forbid_three(bench)
    assert (bench.cooled, bench.ask()) == ([], None)
    bench.report(out)
    assert (bench.cooled, bench.waiting) == ([], set())


@pytest.mark.parametrize("site", [SITE, OTHER])
def test_every_other_probe_is_a_control_so_that_bad_pages_keep_nothing_down(site):
    bench = Bench(1).warm()
    bench.cool(A)
    bench.sent.clear()
    bench.network = lambda lease: RESET if lease.page.purpose is Purpose.WORK else SERVED
    bench.start(bench.pages(1, site))
    while bench.state(A) is not State.ELIGIBLE and bench.now < BOOTED + 100:
        bench.wait(LATENCY)
    probes = [(each.page.purpose, each.page.site) for each in bench.sent if each.is_probe]
    assert probes == [(Purpose.WORK, site), (Purpose.CONTROL, SITE)]


def test_page_that_keeps_being_refused_leaves_the_probes_to_a_control():
    bench = Bench(4).warm()
    page = bench.page()
    for label in (B, C, D):
        bench.attempt(BANNED, label, page)
    bench.wait(bench.cool(A).pause)
    bench.sent.clear()
    bench.network = lambda lease: BANNED if lease.page is page else SERVED
    page.via = A
    bench.start([page])
    bench.wait(1)
    assert [each.page.purpose for each in bench.sent if each.is_probe] == [Purpose.CONTROL]
    assert bench.state(A) is State.ELIGIBLE


def test_control_that_gets_an_odd_answer_is_not_repeated_in_a_loop():
    bench = Bench(3).warm(labels=[A, B])
    bench.attempt(page=bench.page(OTHER), via=C)
    for label in (A, B):
        bench.cool(label)
    bench.network = lambda lease: NOT_FOUND if lease.page.purpose is Purpose.CONTROL else BANNED
    bench.start(bench.pages(4))
    bench.wait(4)
    assert len(bench.own()) == 1
    assert bench.state(C, SITE) is State.COOLING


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


def test_control_that_cannot_be_sent_is_not_asked_for_again():
    bench = Bench(3).warm()
    for lease in [bench.send(via=label) for label in bench.labels]:
        bench.pool.report(lease, BANNED, bench.now)
    [control] = bench.pool.advance(bench.now)
    bench.pool.release(control.lease, bench.now)
    assert not any(isinstance(each, ControlDue) for each in bench.pool.advance(bench.now))


# Scouts


def test_cold_start_on_a_silent_list_sends_scouts_after_the_first_page():
    bench = Bench(30)
    bench.network = lambda lease: SERVED if len(bench.sent) > 4 else HANG
    [page] = pages = bench.pages(1)
    assert bench.serves(pages)
    scouts, gap = bench.own(Purpose.SCOUT), SCOUT_SHARE * bench.policy.trial_timeout
    assert {(each.url, each.page.replica) for each in scouts} == {(page.url, page.url)}
    assert len({each.endpoint for each in scouts}) == 4
    assert gap <= scouts[0].started - BOOTED <= 1.25 * gap
    assert bench.sent[-1].endpoint == scouts[-1].endpoint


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
    bench.pool.review(lease, Progress(5), bench.now)
    assert not bench.pool.has_events


def test_queued_scout_stays_home_once_an_endpoint_works():
    bench = Bench(9)
    lease = bench.send()
    for _ in range(2):
        bench.pool.review(lease, Progress(5), bench.now)
    [scout] = bench.pool.advance(bench.now)
    bench.report(lease)
    assert (bench.depart(scout.lease), bench.site().in_flight) == (None, 0)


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
