"""Who is at fault? What cools, what does not, and what the log gives as the reason."""

from dataclasses import replace
from random import Random

import pytest
from bench import (
    BAD_LOGIN,
    BANNED,
    DEAD,
    DENIED,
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
)

from scrapy_proxycool.core.events import Blamed, Reason
from scrapy_proxycool.core.outcome import SERVED, Answer
from scrapy_proxycool.core.states import Cause, State

FAILURES = [BANNED, RESET, UNREACHABLE, UNAVAILABLE, PAGE_ERROR]

# The page


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("size", [2, 6])
@pytest.mark.parametrize("which", [slice(None, None, 10), slice(10, 22)], ids=["apart", "in a row"])
def test_pages_that_fail_through_every_endpoint_cool_nothing(failure, size, which):
    bench = Bench(size).warm()
    pages = bench.pages(40)
    bad = bench.spoil(pages[which], failure)
    bench.crawl(pages)
    assert [page for page in pages if bench.ends[page] != body_of(page.url)] == bad
    assert (bench.cooled, bench.of(Blamed)) == ([], [])


def test_broken_pages_that_say_when_to_come_back_cool_nothing():
    bench = Bench(4).warm()
    pages = bench.pages(30)
    bench.spoil(pages[:3], failure := replace(PAGE_ERROR, retry_after=60))
    assert (bench.wrong(pages), bench.cooled) == ([failure] * 3, [])


def test_site_whose_first_pages_are_server_errors_does_not_cool():
    bench = Bench(2).warm(OTHER)
    bench.network = lambda lease: PAGE_ERROR
    assert bench.crawl(6) == [PAGE_ERROR] * 6
    assert (bench.cooled, len(bench.sent)) == ([], 18)


# The route and the endpoint


@pytest.mark.parametrize("failure", FAILURES)
def test_failures_count_once_another_endpoint_has_served_their_pages(failure):
    bench = Bench(3).warm(rounds=20)
    bench.spoil_route(A, failure)
    assert bench.serves(30, 1)
    key, where = ((A, None), "") if failure is RESET else ((A, SITE), " at this site")
    assert [(each.key, each.outcome) for each in bench.of(Blamed)] == [(key, failure)] * 3
    assert bench.cooled == [key]
    why = f"{failure.evidence}; 3 in a row{where}, and another proxy got the page"
    assert bench.coolings[0].evidence == why


@pytest.mark.parametrize("failure", [BANNED, RESET, UNREACHABLE, UNAVAILABLE, DENIED, THROTTLED])
def test_one_bad_route_cools_nothing_else_and_loses_no_page(failure):
    bench = Bench(4, learn_pace=False).warm(SITE, OTHER, rounds=5)
    bench.spoil_route(A, failure)
    assert bench.serves([bench.page(site) for site in (SITE, OTHER) * 30])
    assert set(bench.cooled) <= {(A, SITE)}
    assert len(bench.sent) <= 60 + 3


@pytest.mark.parametrize("failure", [BANNED, UNAVAILABLE])
def test_route_that_never_served_cools_after_one_comparison(failure):
    bench = Bench(3).warm(OTHER).warm(labels=[B])
    bench.spoil_route(A, failure)
    assert bench.serves(12, 1)
    assert (bench.cooled, bench.shares()[A]) == ([(A, SITE)], 1)
    assert "; it has yet to work at this site, and another" in bench.coolings[0].evidence


def test_success_on_the_route_ends_its_run():
    bench = Bench(3).warm(rounds=20)
    bench.network = lambda lease: (
        BANNED if lease.endpoint.label == A and bench.shares()[A] % 3 else SERVED
    )
    assert bench.serves(60, 1)
    assert (bench.cooled, bench.shares()[A] > 3) == ([], True)


def test_endpoint_that_cannot_reach_several_sites_is_at_fault():
    bench = Bench(3).warm(SITE, OTHER, rounds=10)
    for site in (SITE, OTHER, SITE):
        compare(bench, UNREACHABLE, site=site)
    assert (bench.cooled, bench.coolings[0].cause) == ([(A, None)], Cause.CONNECTION)


def compare(bench, failure, via=A, site=SITE):
    """A page fails through one endpoint, and is then served through B."""
    lease = bench.attempt(failure, via, bench.page(site))
    bench.attempt(via=B, page=lease.page)
    return lease


def test_page_served_by_the_same_endpoint_blames_nobody():
    bench = Bench(3).warm()
    bench.attempt(via=A, page=bench.attempt(RESET, A).page)
    assert bench.of(Blamed) == []


def test_failure_is_void_once_the_route_has_served_a_later_request():
    bench = Bench(3, failure_threshold=1).warm()
    lease = bench.send(via=A)
    bench.attempt(via=A)
    bench.report(lease, BANNED)
    bench.attempt(via=B, page=lease.page)
    assert bench.cooled == []


def test_success_at_another_site_does_not_speak_for_the_route():
    bench = Bench(3, failure_threshold=1).warm()
    lease = bench.send(via=A)
    bench.attempt(via=A, page=bench.page(OTHER))
    bench.attempt(via=B)
    bench.report(lease, BANNED)
    bench.attempt(via=B, page=lease.page)
    assert bench.cooled == [(A, SITE)]


@pytest.mark.parametrize(
    ("failure", "sites", "key"),
    [
        (DENIED, [SITE], (A, SITE)),
        (replace(DENIED, cause=Cause.AUTH), [SITE], (A, None)),
        (replace(DENIED, cause=Cause.AUTH), [OTHER, SITE], (A, SITE)),
        (BAD_LOGIN, [OTHER, SITE], (A, None)),
    ],
)
def test_proxys_refusal_is_of_the_site_or_of_the_account(failure, sites, key):
    bench = Bench(3).warm(*sites, labels=[B])
    compare(bench, failure)
    assert bench.cooled == [key]


def test_untried_endpoint_that_breaks_cools_without_a_comparison():
    bench = Bench(3)
    lease = bench.attempt(RESET, A)
    assert (bench.cooled, lease.page.charged) == ([(A, None)], 0)
    assert bench.coolings[0].evidence == "reset; it has brought no answer yet"


@pytest.mark.parametrize(("retry_takes", "cooled"), [(0.4, [(A, None)]), (0.6, [])])
def test_abandoned_trial_is_blamed_only_if_the_page_proves_quick(retry_takes, cooled):
    bench = Bench(3).warm(labels=[B])
    page = bench.attempt(Reply(OVERDUE, 1), A).page
    bench.attempt(Reply(seconds=retry_takes), B, page)
    assert bench.cooled == cooled
    bench.crawl(6, 1)
    assert bench.shares()[A] > 1 or cooled


# Probes


def test_route_is_probed_at_its_own_site():
    bench = Bench(1).warm(SITE, OTHER)
    bench.attempt(come_back_in(10))
    bench.wait(10)
    assert not bench.attempt(page=bench.page(OTHER)).is_probe
    assert bench.state(A, SITE) is State.PROBE_ALLOWED


@pytest.mark.parametrize(
    ("failure", "state"), [(BANNED, State.COOLING), (DEAD, State.PROBE_ALLOWED)]
)
def test_routes_probe_fails_only_by_what_the_route_could_cause(failure, state):
    bench = Bench(3).warm()
    bench.attempt(come_back_in(10), A)
    bench.wait(10)
    lease = bench.attempt(failure, A)
    assert (bench.state(A, SITE), lease.page.charged) == (state, 0)


def test_endpoints_probe_passes_on_any_answer_from_the_site():
    bench = Bench(2).warm()
    bench.wait(bench.cool(A).pause)
    bench.attempt(BANNED, A)
    assert bench.state(A) is State.ELIGIBLE


# The site and the pool


def test_site_that_tells_several_endpoints_to_wait_makes_all_wait():
    bench = Bench(8).warm()
    for label in (A, B, C):
        assert bench.state(None, SITE) is State.ELIGIBLE
        bench.attempt(come_back_in(30), label)
    cooling = bench.coolings[-1]
    assert (cooling.scope, cooling.pause, bench.ask()) == ("site", 30, None)
    assert cooling.evidence == "HTTP 429; through 3 proxies, with no success since"


def test_success_between_witnesses_clears_the_site():
    bench = Bench(8).warm()
    for label in (A, B, C):
        bench.attempt(come_back_in(30), label)
        bench.attempt(via=D)
    assert bench.cooled == [(A, SITE), (B, SITE), (C, SITE)]


def test_witness_that_left_before_the_latest_success_is_not_heard():
    bench = Bench(8).warm()
    leases = [bench.send(via=label) for label in (A, B, C)]
    bench.attempt(via=D)
    for lease in leases:
        bench.report(lease, come_back_in(30))
    assert (None, SITE) not in bench.cooled


def test_only_endpoint_is_witness_enough():
    bench = Bench(1).warm()
    bench.outage(10, come_back_in(30))
    assert bench.serves(4)
    assert "; through the only proxy in service, with" in bench.coolings[-1].evidence


@pytest.mark.parametrize("controls", [True, False])
@pytest.mark.parametrize("failure", [UNREACHABLE, UNAVAILABLE, PAGE_ERROR, RESET])
def test_dead_site_cools_and_costs_no_endpoint_and_no_page(failure, controls):
    bench = Bench(6, control_requests=controls).warm(SITE, OTHER)
    ends = bench.now + 40
    bench.network = lambda lease: failure if bench.now < ends else SERVED
    assert bench.serves(pages := bench.pages(12))
    assert set(bench.cooled) == {(None, SITE)}
    assert sum(page.charged for page in pages) == 0
    assert len(bench.sent) < 28
    assert bool(bench.own()) == controls


def test_silence_with_no_other_site_to_compare_cools_endpoints():
    bench = Bench(3).warm()
    bench.network = lambda lease: RESET
    bench.start(bench.pages(8))
    bench.wait(2)
    assert sorted(bench.cooled) == [(A, None), (B, None), (C, None)]
    assert bench.coolings[0].evidence == "reset; every page fails too"


def test_ban_of_every_address_cools_routes_and_not_the_site():
    bench = Bench(3, control_requests=False).warm()
    bench.network = lambda lease: BANNED
    bench.start(bench.pages(8), 4)
    bench.wait(2)
    assert sorted(bench.cooled) == [(A, SITE), (B, SITE), (C, SITE)]
    assert bench.coolings[0].evidence == "HTTP 403; every page fails too"


@pytest.mark.parametrize("failure", [UNAVAILABLE, UNREACHABLE])
def test_site_does_not_cool_on_the_word_of_endpoints_that_never_served(failure):
    bench = Bench(12)
    good = bench.labels[-2:]
    bench.network = lambda lease: SERVED if lease.endpoint.label in good else Reply(failure, 0.01)
    assert bench.serves(60)
    assert (None, SITE) not in bench.cooled
    assert len(bench.sent) < 90


@pytest.mark.parametrize("failure", [DEAD, BANNED])
def test_first_endpoint_back_from_a_general_outage_recalls_the_rest(failure):
    bench = Bench(6).warm()
    ends = bench.now + 100
    bench.network = lambda lease: failure if bench.now < ends else SERVED
    assert bench.serves(12)
    bench.wait(2 * bench.policy.cooldown)
    site = SITE if failure is BANNED else None
    assert State.COOLING not in {bench.state(label, site) for label in bench.labels}


def test_outage_of_the_pool_in_a_broad_crawl_loses_no_page():
    bench = Bench(2).warm()
    bench.outage(60, RESET)
    assert bench.serves([bench.page(f"s{number}.test") for number in range(60)], 16)


def test_dead_sites_in_a_broad_crawl_cool_no_endpoint():
    bench = Bench(3).warm()
    pages = [bench.page(f"s{number}.test") for number in range(80)]
    dead = bench.spoil(pages[::8], RESET)
    assert len(bench.wrong(pages, 16)) == len(dead)
    assert [label for label, _ in bench.cooled if label] == []


# Chance


@pytest.mark.parametrize("failure", [BANNED, RESET, UNAVAILABLE])
@pytest.mark.parametrize("endpoints", [5, [gateway()]])
def test_equally_flaky_exits_lose_no_page_and_seldom_rest(failure, endpoints):
    bench, random = Bench(endpoints).warm(), Random(1)
    bench.network = lambda lease: failure if random.random() < 0.2 else SERVED
    began = bench.now
    assert bench.serves(150)
    assert len(bench.cooled) <= 2
    assert bench.now - began < 12


@pytest.mark.parametrize("failure", [DEAD, RESET])
def test_gateway_that_is_really_down_cools_and_loses_no_page(failure):
    bench = Bench([gateway()]).warm()
    bench.outage(60, failure)
    assert bench.serves(20)
    assert set(bench.cooled) == {(bench.labels[0], None)}


# Blocks that callbacks report

EMPTY_SEARCH = body_of("nothing was found")


def test_route_whose_pages_are_reported_cools():
    bench = Bench(3, check_pages=False).warm()
    bench.is_block = lambda answer: answer == Answer(200)
    bench.spoil_route(A, Answer(200))
    assert bench.serves(30, 1)
    assert bench.cooled == [(A, SITE)]


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("count", [1, 60])
def test_pages_that_are_reported_through_every_endpoint_cool_nothing(size, count):
    bench = Bench(size).warm(rounds=4)
    bench.is_block = lambda answer: answer == EMPTY_SEARCH
    ends = bench.crawl(bench.spoil(bench.pages(count), EMPTY_SEARCH))
    assert ({end.reason for end in ends}, bench.cooled) == ({Reason.ATTEMPTS}, [])
    assert bench.serves(20)


def test_block_may_be_reported_of_a_probe():
    bench = Bench(3).warm()
    bench.attempt(come_back_in(10), A)
    bench.wait(10)
    bench.report_block(lease := bench.attempt(via=A))
    assert (lease.is_probe, bench.serves([lease.page])) == (True, True)
