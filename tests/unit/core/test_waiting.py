from collections import Counter

import pytest
from bench import (
    BAD_LOGIN,
    BANNED,
    BOOTED,
    DEAD,
    DENIED,
    HTTP,
    LATENCY,
    OTHER,
    RESET,
    SITE,
    TIMEOUT,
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
    proxy,
)

from scrapy_proxycool.core.choice.admission import GRACE
from scrapy_proxycool.core.events import (
    ALL_DISABLED,
    OUTAGE,
    Answered,
    GiveUp,
    Hopeless,
    Reason,
    Verdict,
)
from scrapy_proxycool.core.outcome import SERVED
from scrapy_proxycool.core.states import State
from scrapy_proxycool.core.waiting.patience import GONE_SECONDS, SPENT_ACCOUNT_SECONDS, WARN_AFTER
from scrapy_proxycool.core.waiting.room import SITES_PER_ROUND
from scrapy_proxycool.core.waiting.stall import Stall


def test_waiting_pages_go_in_order_as_capacity_frees():
    bench = Bench(2, capacity=2).warm()
    out = [bench.send(), bench.send()]
    first, second = pages = bench.pages(2)
    assert bench.pool.is_full
    assert [bench.ask(page) for page in pages] == [None, None]
    assert (bench.site().waiting, bench.site().in_flight, bench.site().next_try) == (2, 2, None)
    bench.wait(2)
    bench.report(out[0])
    assert (bench.waiting, first.waited) == ({second}, pytest.approx(2))


def test_retry_goes_before_fresh_pages():
    bench = Bench(2, capacity=1).warm()
    failed, fresh = bench.attempt(RESET).page, bench.page()
    lease = bench.send()
    bench.ask(fresh)
    bench.ask(failed)
    bench.report(lease)
    assert bench.waiting == {fresh}


def test_sites_take_turns_at_the_capacity():
    bench = Bench(2, capacity=1).warm(SITE, OTHER)
    bench.crawl(bench.pages(5) + bench.pages(4, OTHER), 9)
    assert [lease.page.site for lease in bench.sent[1:]] == [SITE, OTHER] * 4


def test_page_that_only_queues_outlives_max_wait():
    bench = Bench(1, capacity=1, max_wait=1, max_outage=1).warm()
    bench.network = lambda lease: Reply(seconds=3)
    assert bench.serves(4)
    assert not bench.warnings


def test_withdrawn_page_gets_no_answer():
    bench = Bench(1)
    bench.cool(A)
    page = bench.page()
    for _ in range(2):
        bench.ask(page)
        bench.wait(1)
        assert [bench.withdraw(page), bench.withdraw(page)] == [True, False]
    bench.wait(1000)
    assert (bench.of(Answered), bench.closed, page.waited) == ([], None, pytest.approx(2))


def test_pool_is_quiet_unless_something_waits_or_has_happened():
    bench = Bench(1).warm()
    assert (bench.pool.is_quiet, bench.pool.has_events) == (True, False)
    bench.pool.disable(A, "")
    assert (bench.pool.is_quiet, bench.pool.has_events) == (False, True)
    bench.ask()
    assert (bench.pool.is_quiet, bench.pool.has_events) == (False, False)


def test_idle_pool_sets_no_timer():
    bench = Bench(2).warm()
    bench.wait(TIMEOUT + GRACE)
    assert bench.pool.next_deadline is None


def test_lease_that_never_departs_is_taken_back_unless_it_is_queued():
    bench = Bench(1, capacity=1)
    lease = bench.ask()
    bench.pool.advance(BOOTED + 100, lambda: [lease])
    assert (bench.pool.is_full, bench.pool.next_deadline) == (True, BOOTED + 100 + GRACE)
    bench.pool.advance(BOOTED + 100 + GRACE)
    assert not bench.pool.is_full


def test_lease_that_was_taken_back_departs_as_a_new_one():
    bench = Bench(1)
    lease = bench.ask()
    bench.wait(GRACE)
    departed = bench.depart(lease)
    assert departed not in (None, lease)
    assert bench.site().in_flight == 1


@pytest.mark.parametrize(("reply", "verdict"), [(SERVED, Verdict.DELIVER), (DEAD, Verdict.RETRY)])
def test_result_of_a_lost_lease_counts_only_for_its_page(reply, verdict):
    bench = Bench(1)
    lease = bench.send()
    bench.wait(TIMEOUT + GRACE)
    assert bench.report(lease, reply) is verdict
    assert (bench.cooled, lease.page.charged, len(lease.page.attempts)) == ([], 0, reply is DEAD)


@pytest.mark.parametrize("change", ["cooled", "removed", "accused"])
def test_queued_lease_is_swapped_if_its_endpoint_is_no_longer_the_choice(change):
    bench = Bench(2).warm()
    lease = bench.ask()
    label = lease.endpoint.label
    if change == "cooled":
        bench.cool(label)
    elif change == "removed":
        bench.pool.update([], [label], bench.now)
    else:
        bench.attempt(BANNED, label)
    assert bench.depart(lease) not in (None, lease)
    assert bench.site().in_flight == 1


def test_queued_lease_does_not_depart_if_nothing_else_is_free():
    bench = Bench(1).warm()
    lease = bench.ask()
    bench.cool(A)
    assert bench.depart(lease) is None
    bench.wait(1000)
    assert (bench.site().in_flight, bench.site().stalled_for) == (0, 0)


def test_new_endpoint_wakes_the_pages_of_every_site_whose_routes_are_closed():
    sites = [f"s{number}.test" for number in range(3 * SITES_PER_ROUND)]
    bench = Bench(2, capacity=100).warm(*sites)
    for site in sites:
        bench.attempt(Reply(come_back_in(100), 0), A, bench.page(site))
    bench.pool.disable(B, "")
    pages = bench.start([bench.page(site) for site in sites])
    bench.pool.enable(B)
    bench.settle()
    bench.wait(10 * LATENCY)
    assert all(page in bench.ends for page in pages)


def test_waiting_site_holds_up_no_other():
    bench = Bench(1, failure_threshold=1).warm(SITE, OTHER)
    bench.attempt(come_back_in(100))
    bench.start(bench.pages(30))
    began = bench.now
    assert bench.serves_now(bench.pages(20, OTHER), 5 * LATENCY + 0.01)
    status = bench.site()
    assert (status.site, status.state, status.waiting) == (SITE, State.COOLING, 30)
    assert (status.cause, status.evidence, status.routes_cooling) == (HTTP, "HTTP 429", 1)
    assert status.next_try == pytest.approx(began + 100 - bench.now)
    assert status.stalled_for == pytest.approx(bench.now - began + LATENCY)
    other = bench.site(OTHER)
    assert (other.stalled_for, other.next_try, other.cause, other.evidence) == (0, None, None, "")


@pytest.mark.parametrize("reply", [DEAD, come_back_in(9)])
def test_status_says_when_a_waiting_page_can_go(reply):
    bench = Bench([proxy(0, "us"), proxy(1), proxy(2)])
    bench.attempt(reply, A)
    bench.ask(bench.page(tags=["us"]))
    bench.wait(bench.coolings[0].pause - 0.5)
    assert bench.site().next_try == pytest.approx(0.5)


def test_long_wait_costs_few_wakes():
    bench = Bench(3).warm()
    for label in bench.labels:
        bench.attempt(come_back_in(300), label)
    bench.start(bench.pages(200))
    bench.wakes = 0
    bench.wait(290)
    assert bench.wakes < 70


def test_page_without_a_matching_endpoint_is_refused_at_once():
    bench = Bench([proxy(0, "us")])
    message = "no proxy that its handler can use has the tags ['de']"
    assert bench.ask(bench.page(tags=["de"])) == GiveUp(Reason.CANNOT_CARRY, message)


# Patience


def test_page_is_given_up_at_max_wait_and_the_user_is_told_once():
    bench = Bench(1, max_wait=50, max_outage=0, failure_threshold=1).warm()
    bench.attempt(Reply(come_back_in(200), 0))
    began, message = bench.now, "gave up after 50.0s of waiting for the site to recover"
    assert bench.crawl(9) == [GiveUp(Reason.WAIT, message)] * 9
    assert bench.now == pytest.approx(began + 50)
    assert len(bench.sent) == 1
    assert bench.warnings == [
        f"Nothing has come from {SITE} for 25s, and its pages are waiting for the site to recover "
        "(destination_http: HTTP 429). Probes go on. The pages are given up after 50s (max_wait); "
        "if no other site has work, the spider stays open (max_outage is 0)",
        f"Giving up the pages of {SITE}: {message} (destination_http: HTTP 429)",
    ]


def test_each_page_has_its_own_max_wait():
    bench = Bench(1, max_outage=0).warm()
    bench.attempt(come_back_in(100))
    began, patient, hurried = bench.now, bench.page(), bench.page(policy={"max_wait": 2})
    assert bench.crawl([patient, hurried])[0] == body_of(patient.url)
    assert bench.ended_at[hurried] == pytest.approx(began + 2, abs=0.2)


def test_pages_wait_in_full_for_an_endpoint_whenever_they_come():
    bench = Bench(1, max_wait=3, max_outage=0, cooldown=100)
    bench.cool(A)
    began, (early, late) = bench.now, bench.pages(2)
    bench.start([early])
    bench.wait(2)
    bench.crawl([late])
    assert [bench.ended_at[page] - began for page in (early, late)] == pytest.approx([3, 5])


@pytest.mark.parametrize("failure", [DEAD, UNAVAILABLE, BANNED])
@pytest.mark.parametrize("limits", [{"max_outage": 150}, {"max_outage": 0, "max_wait": 150}])
def test_last_probe_finds_a_recovery_that_the_next_would_have_missed(failure, limits):
    bench = Bench(3, **limits).warm()
    ends = bench.now + 144
    bench.network = lambda lease: failure if bench.now < ends else SERVED
    assert bench.serves(8, 8)
    assert bench.now < ends + 8


def test_lasting_outage_closes_the_crawl_and_keeps_its_pages():
    bench = Bench(2, max_outage=100).warm()
    bench.network, began = lambda lease: DEAD, bench.now
    assert bench.crawl(4) == [None] * 4
    assert bench.closed == Hopeless(
        OUTAGE,
        f"nothing could be fetched for 100s (max_outage); the latest was {SITE} "
        "(connection: refused)",
    )
    assert 100 <= bench.pool.stalled_for(bench.now) == pytest.approx(bench.now - began)
    assert bench.now < began + 101
    [warning] = bench.warnings
    assert f"for {WARN_AFTER:.0f}s" in warning
    assert warning.endswith("the spider closes after 100s")
    bench.wait(10)
    bench.settle()
    assert len(bench.of(Hopeless)) == 1


def test_long_ban_of_the_only_site_closes_the_crawl_rather_than_drain_it():
    bench = Bench(3, max_outage=100, max_wait=100).warm()
    bench.network = lambda lease: BANNED
    assert bench.crawl(20) == [None] * 20
    assert bench.closed.reason == OUTAGE


def test_banned_site_loses_its_pages_while_another_keeps_the_crawl_open():
    bench = Bench(3, max_outage=30, max_wait=40).warm(SITE, OTHER)
    bench.network = lambda lease: BANNED if lease.page.site == SITE else Reply(seconds=2)
    bench.start(bench.pages(30, OTHER), 1)
    assert {end.reason for end in bench.crawl(10)} == {Reason.WAIT}
    assert bench.closed is None


def test_crawl_closes_when_every_endpoint_is_disabled():
    bench = Bench(2)
    for label in bench.labels:
        bench.pool.disable(label, "")
    bench.ask()
    assert bench.closed == Hopeless(ALL_DISABLED, "every proxy is disabled")


def test_pages_do_not_expire_at_a_site_that_serves_a_quota():
    bench = Bench(1, max_wait=100, max_outage=100, learn_pace=False).warm()
    served = Counter()

    def network(lease):
        served[minute := bench.now // 60] += 1
        return SERVED if served[minute] <= 5 else come_back_in(60 - bench.now % 60)

    bench.network = network
    assert bench.serves(40, 40)


def test_probes_that_a_page_carries_do_not_renew_its_wait():
    bench = Bench(1, max_wait=60, max_outage=0, max_cooldown=20)
    bench.network = lambda lease: DEAD
    assert bench.crawl(1)[0].reason is Reason.WAIT
    assert BOOTED + 60 <= bench.now < BOOTED + 62


def test_last_probe_keeps_to_the_cooldown_of_its_cause():
    causes = {"connection": {"cooldown": 900, "max_cooldown": 900}}
    bench = Bench(1, max_wait=60, max_outage=0, causes=causes)
    bench.network = lambda lease: DEAD
    assert (bench.crawl(1)[0].reason, len(bench.sent)) == (Reason.WAIT, 1)


@pytest.mark.parametrize(("failure", "closes"), [(BANNED, 960), (DEAD, 480)])
def test_raising_only_max_wait_sits_out_a_longer_ban(failure, closes):
    bench = Bench(1, max_wait=1200).warm()
    bench.network = lambda lease: failure
    bench.crawl(4)
    assert bench.closed.why.startswith(f"nothing could be fetched for {closes}s")


def test_max_outage_that_is_set_to_its_default_counts_as_set():
    bench = Bench(1, max_wait=1200, max_outage=480).warm()
    bench.network = lambda lease: BANNED
    bench.crawl(4)
    assert bench.closed.why.startswith("nothing could be fetched for 480s")


def test_closed_pool_does_not_spin():
    bench = Bench(1, max_outage=10)
    bench.network = lambda lease: DEAD
    bench.crawl(2)
    bench.wait(6)
    bench.settle()
    assert bench.pool.next_deadline > bench.now


def test_status_says_what_holds_a_site_back():
    bench = Bench(1, capacity=1, failure_threshold=1).warm(SITE, OTHER, "idle.test")
    bench.attempt(come_back_in(100))
    bench.send(bench.page(OTHER))
    for site in (SITE, OTHER):
        bench.ask(bench.page(site))
    statuses = bench.pool.site_status(bench.now, notable_only=True)
    assert {name: (each.waiting_for, each.is_held_back) for name, each in statuses.items()} == {
        SITE: ("the site to recover", True),
        OTHER: ("a free download", False),
    }


def test_idle_time_is_no_outage():
    bench = Bench(1, max_wait=60, max_outage=60).warm()
    bench.attempt(come_back_in(300))
    bench.wait(280)
    assert bench.serves(1)


@pytest.mark.parametrize("stray", [None, UNAVAILABLE])
def test_site_that_never_answered_is_given_up_soon_while_others_are_served(stray):
    bench = Bench(4).warm(OTHER)
    if stray:  # a proxy's own error, which bears no mark
        bench.attempt(stray)
    bench.network, began = lambda lease: UNREACHABLE, bench.now
    message = "the site has never answered, though the same proxies serve other sites"
    assert bench.crawl(8) == [GiveUp(Reason.WAIT, message)] * 8
    assert began + GONE_SECONDS <= bench.now < began + GONE_SECONDS + 2
    assert len(bench.warnings) == 1


def test_stalled_site_is_warned_of_once_however_many_sessions_wait():
    bench = Bench(4).warm()
    bench.network = lambda lease: UNAVAILABLE
    bench.start([bench.page(session=number) for number in range(8)])
    bench.wait(3 * WARN_AFTER)
    assert len(bench.warnings) == 1


def test_warning_gives_the_time_after_which_the_crawl_really_closes():
    bench = Bench(4, max_wait=1200).warm()
    bench.network, began = lambda lease: UNAVAILABLE, bench.now
    bench.crawl(8)
    assert bench.warnings[0].endswith("the spider closes after 960s")
    assert bench.now - began == pytest.approx(960, abs=5)


def test_site_that_only_says_it_is_down_gets_full_patience():
    bench = Bench(4).warm(OTHER)
    ends = bench.now + 3 * GONE_SECONDS
    bench.network = lambda lease: UNAVAILABLE if bench.now < ends else SERVED
    assert bench.serves(8)


def test_site_is_not_probed_only_through_a_broken_endpoint_when_its_other_routes_cooled_with_it():
    bench = Bench(4).warm()
    for label in (A, B, C):
        bench.attempt(come_back_in(60), label)
    assert bench.state(site=SITE) is State.COOLING
    bench.network = lambda lease: RESET if lease.endpoint.label == D else SERVED
    assert bench.serves_now(bench.pages(4), 90)


@pytest.mark.parametrize("served", [SITE, None])
def test_unreachable_site_gets_full_patience_unless_it_alone_has_never_answered(served):
    bench = Bench(4).warm(SITE, OTHER) if served else Bench(4)
    ends = bench.now + 3 * GONE_SECONDS
    bench.network = lambda lease: UNREACHABLE if bench.now < ends else SERVED
    assert bench.serves(8)


@pytest.mark.parametrize("refusal", [DENIED, BAD_LOGIN])
def test_site_that_the_provider_forbids_is_refused_soon(refusal):
    bench = Bench(2).warm(OTHER)
    bench.network, began = lambda lease: refusal, bench.now
    message = "the proxies refuse this site, which is their provider's policy"
    assert bench.crawl(4) == [GiveUp(Reason.CANNOT_CARRY, message)] * 4
    assert began + 10 <= bench.now < began + 12
    assert {site for _, site in bench.cooled} == {SITE}


def test_spent_account_is_named_at_once_and_closes_the_crawl_early():
    bench = Bench(3).warm(labels=[A, B])
    bench.network, began = lambda lease: BAD_LOGIN, bench.now
    bench.start(bench.pages(8))
    bench.wait(2)
    assert bench.warnings == [
        "Every proxy that had worked (2) now refuses its login, with HTTP 407. Is the account "
        f"spent? Unless that passes, the spider closes after {SPENT_ACCOUNT_SECONDS:g}s"
    ]
    bench.crawl(1)
    assert bench.closed.why.startswith("every proxy that had worked refuses its login; the latest")
    assert began + SPENT_ACCOUNT_SECONDS < bench.now < began + SPENT_ACCOUNT_SECONDS + 3


def test_brief_refusal_of_logins_passes():
    bench = Bench(2).warm()
    for _ in range(2):
        ends = bench.now + SPENT_ACCOUNT_SECONDS / 2
        bench.network = lambda lease, ends=ends: BAD_LOGIN if bench.now < ends else SERVED
        assert bench.serves(100)
    assert sum("account" in warning for warning in bench.warnings) == 2


@pytest.mark.parametrize("other", [SERVED, DEAD])
def test_one_refused_login_is_no_spent_account(other):
    bench = Bench(2, max_outage=20).warm()
    bench.network = lambda lease: BAD_LOGIN if lease.endpoint.label == A else other
    bench.cool(A, BAD_LOGIN)
    bench.crawl(20)
    assert (A, None) in bench.cooled
    assert not any("account" in warning for warning in bench.warnings)


# The account of patience


def stalled(since=10):
    stall = Stall()
    stall.join(0)
    stall.begin(since)
    return stall


def test_stall_runs_from_its_beginning():
    assert Stall().seconds(5) == 0
    stall = stalled()
    stall.begin(20)
    stall.fail(30)
    assert stall.seconds(50) == 40


@pytest.mark.parametrize(("idle", "seconds"), [(0, 40), (10, 30), (40, 0), (100, 0)])
def test_idle_time_wins_back_patience(idle, seconds):
    stall = stalled()
    stall.leave(50)
    stall.join(50 + idle)
    assert stall.seconds(50 + idle) == seconds


def test_time_is_not_idle_while_any_page_is_wanted():
    stall = stalled()
    stall.join(11)
    stall.leave(12)
    stall.join(50)
    assert stall.seconds(50) == 40


def test_each_topic_is_news_once():
    stall = stalled()
    assert [stall.is_news(topic) for topic in "abab"] == [True, True, False, False]


def test_stall_does_not_begin_before_the_latest_progress():
    stall = stalled()
    stall.progress(40)
    stall.fail(sent_at=5)
    assert stall.seconds(50) == 10
