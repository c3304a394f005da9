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
from scrapy_proxycool.core.health.outages import POOL_DILUTION, SLOW_SITE
from scrapy_proxycool.core.health.suspects import ALIBI_SECONDS, GATEWAY_DILUTION
from scrapy_proxycool.core.health.suspicion import NOISE_WINDOW, Noise
from scrapy_proxycool.core.outcome import SERVED, Outcome
from scrapy_proxycool.core.pool import Progress
from scrapy_proxycool.core.states import Cause, State


def compare(bench, failure, via=A, site=SITE):
    """A page fails through one endpoint, and is then served through B."""
    lease = bench.attempt(failure, via, bench.page(site))
    bench.attempt(via=B, page=lease.page)
    return lease


def only_through(bench, label, failure, site=SITE):
    bench.network = lambda lease: (
        failure if (lease.endpoint.label, lease.page.site) == (label, site) else SERVED
    )


@pytest.mark.parametrize("failure", [BANNED, RESET, UNREACHABLE, UNAVAILABLE, PAGE_ERROR])
@pytest.mark.parametrize("size", [2, 6])
def test_pages_that_fail_through_every_endpoint_cool_nothing(failure, size):
    bench = Bench(size).warm()
    pages = bench.pages(40)
    bad = pages[::10]
    bench.network = lambda lease: failure if lease.page in bad else SERVED
    ends = bench.crawl(pages)
    assert [page for page, end in zip(pages, ends, strict=True) if end != body_of(page.url)] == bad
    assert bench.cooled == []


@pytest.mark.parametrize(
    ("failure", "key", "where"),
    [
        (BANNED, (A, SITE), " at this site"),
        (UNAVAILABLE, (A, SITE), " at this site"),
        (PAGE_ERROR, (A, SITE), " at this site"),
        (UNREACHABLE, (A, SITE), " at this site"),
        (RESET, (A, None), ""),
    ],
)
def test_failures_count_once_another_endpoint_has_served_their_pages(failure, key, where):
    bench = Bench(3).warm(rounds=20)
    leases = [compare(bench, failure) for _ in range(3)]
    assert bench.of(Blamed) == [Blamed(key, lease, failure) for lease in leases]
    assert bench.cooled == [key]
    why = f"{failure.evidence}; 3 in a row{where}, and another proxy got the page"
    assert bench.coolings[0].evidence == why


def test_page_served_by_the_same_endpoint_blames_nobody():
    bench = Bench(3).warm()
    bench.attempt(via=A, page=bench.attempt(RESET, A).page)
    assert bench.of(Blamed) == []


@pytest.mark.parametrize("failure", [BANNED, UNAVAILABLE])
def test_route_that_never_served_cools_after_one_comparison(failure):
    bench = Bench(3).warm(OTHER).warm(labels=[B])
    compare(bench, failure)
    assert bench.cooled == [(A, SITE)]
    assert "; it has yet to work at this site, and another" in bench.coolings[0].evidence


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


def test_success_on_the_route_ends_its_run():
    bench = Bench(3).warm(rounds=20)
    for _ in range(2):
        compare(bench, BANNED)
        compare(bench, BANNED)
        bench.attempt(via=A)
    assert bench.cooled == []


def test_run_is_not_counted_past_an_attempt_that_is_still_out():
    bench = Bench(2).warm()
    bench.attempt(DEAD, A)
    bench.send(via=A)
    bench.attempt(DEAD, A)
    bench.attempt(DEAD, A)
    assert bench.cooled == []
    bench.attempt(DEAD, A)
    assert bench.cooled == [(A, None)]


@pytest.mark.parametrize(("idle", "key"), [(0, (A, SITE)), (ALIBI_SECONDS + 1, (A, None))])
def test_recent_answer_from_another_site_narrows_the_blame_to_the_route(idle, key):
    bench = Bench(3).warm(OTHER)
    bench.wait(idle)
    bench.warm(rounds=20)
    for _ in range(3):
        compare(bench, RESET)
    assert bench.cooled == [key]
    assert (" in a row at this site alone, " in bench.coolings[0].evidence) == (not idle)


def test_endpoint_that_cannot_reach_several_sites_is_at_fault():
    bench = Bench(3).warm(SITE, OTHER, rounds=10)
    for site in (SITE, OTHER, SITE):
        compare(bench, UNREACHABLE, site=site)
    assert (bench.cooled, bench.coolings[0].cause) == ([(A, None)], Cause.CONNECTION)
    assert "3 in a row at several sites, " in bench.coolings[0].evidence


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


@pytest.mark.parametrize("failure", [BANNED, RESET, UNREACHABLE, UNAVAILABLE, DENIED, THROTTLED])
def test_one_bad_route_cools_nothing_else_and_loses_no_page(failure):
    bench = Bench(4, learn_pace=False).warm(SITE, OTHER, rounds=5)
    only_through(bench, A, failure)
    assert bench.serves([bench.page(site) for site in (SITE, OTHER) * 30])
    assert set(bench.cooled) <= {(A, SITE)}
    assert len(bench.sent) <= 60 + 3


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


def test_route_that_was_just_let_back_cools_again_without_a_comparison():
    bench = Bench(3).warm(rounds=30)
    for _ in range(3):
        compare(bench, BANNED)
    bench.wait(10)
    bench.attempt(via=A)
    for _ in range(6):
        if len(bench.cooled) == 1:
            bench.attempt(BANNED, A)
            bench.attempt(via=B)
    assert bench.coolings[1].evidence.endswith(" a moment ago")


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
    bench.attempt(come_back_in(30))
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
    assert bench.coolings[0].evidence == "reset; a page that was just served fails too"


def test_ban_of_every_address_cools_routes_and_not_the_site():
    bench = Bench(3, control_requests=False).warm()
    bench.network = lambda lease: BANNED
    bench.start(bench.pages(8), 4)
    bench.wait(2)
    assert sorted(bench.cooled) == [(A, SITE), (B, SITE), (C, SITE)]
    assert bench.coolings[0].evidence == "HTTP 403; each page fails too"


@pytest.mark.parametrize(
    ("reply", "via", "state"),
    [
        (PAGE_ERROR, A, State.COOLING),
        (RESET, A, State.COOLING),
        (BANNED, A, State.ELIGIBLE),
        (SERVED, A, State.ELIGIBLE),
        (DEAD, A, State.PROBE_ALLOWED),
        (RESET, D, State.PROBE_ALLOWED),
        (UNAVAILABLE, D, State.COOLING),
        (UNREACHABLE, D, State.PROBE_ALLOWED),
    ],
)
def test_what_a_sites_probe_shows(reply, via, state):
    bench = Bench(4).warm(labels=[A, B, C])
    bench.network = lambda lease: UNAVAILABLE
    for label in (A, B, C):
        bench.attempt(UNAVAILABLE, label)
    bench.wait(1)
    bench.wait(bench.coolings[0].pause)
    bench.attempt(reply, via)
    assert bench.state(None, SITE) is state


@pytest.mark.parametrize("failure", [UNAVAILABLE, UNREACHABLE])
def test_site_does_not_cool_on_the_word_of_endpoints_that_never_served(failure):
    bench = Bench(12)
    good = bench.labels[-2:]
    bench.network = lambda lease: SERVED if lease.endpoint.label in good else Reply(failure, 0.01)
    assert bench.serves(60)
    assert (None, SITE) not in bench.cooled
    assert len(bench.sent) < 90


def test_site_whose_first_pages_are_server_errors_does_not_cool():
    bench = Bench(2).warm(OTHER)
    bench.network = lambda lease: PAGE_ERROR
    assert bench.crawl(6) == [PAGE_ERROR] * 6
    assert (bench.cooled, len(bench.sent)) == ([], 18)


def test_failures_at_many_sites_at_once_are_the_pools():
    sites = [f"s{number}.test" for number in range(3 * POOL_DILUTION)]
    bench = Bench(2).warm()
    for site in sites[:-1]:
        bench.attempt(RESET, A, bench.page(site))
    assert bench.cooled == []
    bench.attempt(RESET, A, bench.page(sites[-1]))
    assert (bench.cooled, bench.coolings[0].evidence) == (
        [(A, None)],
        "reset; every proxy is failing",
    )


def test_any_answer_clears_the_pool():
    bench = Bench(2).warm()
    for number in range(6 * POOL_DILUTION):
        bench.attempt(BANNED if number % 8 == 7 else RESET, A, bench.page(f"s{number}.test"))
    assert bench.cooled == []


@pytest.mark.parametrize("failure", [DEAD, BANNED])
def test_first_endpoint_back_from_a_general_outage_recalls_the_rest(failure):
    bench = Bench(6).warm()
    ends = bench.now + 100
    bench.network = lambda lease: failure if bench.now < ends else SERVED
    assert bench.serves(12)
    bench.wait(2 * bench.policy.cooldown)
    site = SITE if failure is BANNED else None
    assert State.COOLING not in {bench.state(label, site) for label in bench.labels}


def test_deadline_doubles_when_every_untried_endpoint_times_out():
    bench = Bench(50, control_requests=False)
    for _ in range(SLOW_SITE):
        lease = bench.send()
        assert isinstance(bench.pool.review(lease, Progress(10), bench.now), Outcome)
        bench.wait(10.01)
        bench.report(lease, OVERDUE)
    cuts = [bench.pool.review(bench.send(), Progress(elapsed), bench.now) for elapsed in (19, 20)]
    assert [isinstance(each, Outcome) for each in cuts] == [False, True]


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


@pytest.mark.parametrize(("failure", "count"), [(DEAD, 3), (RESET, 3 * GATEWAY_DILUTION)])
def test_gateway_that_is_really_down_cools(failure, count):
    bench = Bench([gateway()], control_requests=False).warm()
    for _ in range(count):
        assert bench.cooled == []
        bench.attempt(failure)
    assert bench.cooled == [(bench.labels[0], None)]


def noise(failures, attempts, **kind):
    result = Noise()
    for index in range(attempts):
        result.add(failed=index < failures, **(kind if index < failures else {}))
    return result


@pytest.mark.parametrize(
    ("failures", "attempts", "rate"), [(1, 4, 0.25), (9, 22, 0.5), (30, 30, 0.8), (4, 100, 0.1)]
)
def test_noise_says_how_many_failures_make_a_clear_one(failures, attempts, rate):
    assert rate ** noise(failures, attempts).dilution() == pytest.approx(0.1)


def test_noise_keeps_error_statuses_apart():
    assert noise(9, 22).dilution(error_statuses=True) == 1
    assert noise(9, 22, error_status=True).dilution(0.25, error_statuses=True) == pytest.approx(2)


def test_old_noise_counts_half():
    old = noise(128, NOISE_WINDOW + 1, error_status=True)
    rate = (64 + 8 - 1) / ((NOISE_WINDOW + 1) / 2)
    assert rate ** old.dilution() == pytest.approx(0.1)
    assert old.dilution(error_statuses=True) == old.dilution()


# Blocks that callbacks report


def report_block(bench, via=A):
    lease = bench.attempt(via=via)
    bench.pool.report_block(lease, BANNED, bench.now)
    bench.settle()
    return lease


def test_reported_blocks_cool_a_route_when_they_keep_coming():
    bench = Bench(3).warm()
    for _ in range(3):
        assert bench.cooled == []
        lease = report_block(bench)
    assert (bench.cooled, bench.site().evidence) == ([(A, SITE)], "HTTP 403")
    assert bench.coolings[0].evidence == "HTTP 403; it keeps getting such pages"
    assert len(lease.page.attempts) == 1


def test_occasional_reported_blocks_are_the_pages():
    bench = Bench(3).warm()
    for _ in range(6):
        assert report_block(bench).page.charged == 1
        bench.attempt(via=A)
        bench.attempt(via=A)
    assert bench.cooled == []


def test_one_page_that_is_always_reported_cools_nothing():
    bench = Bench(1).warm()
    page = bench.page()
    for _ in range(6):
        bench.crawl([page])
        bench.pool.report_block(bench.sent[-1], BANNED, bench.now)
    bench.settle()
    assert (bench.cooled, bench.pool.obstacle(page).reason) == ([], Reason.ATTEMPTS)


def test_reported_block_undoes_a_probe():
    bench = Bench(3).warm()
    bench.attempt(come_back_in(10), A)
    bench.wait(10)
    assert report_block(bench).page.charged == 0
    assert bench.state(A, SITE) is State.COOLING
