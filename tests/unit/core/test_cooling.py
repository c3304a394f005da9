from dataclasses import astuple, replace
from itertools import pairwise

import pytest
from bench import (
    BAD_LOGIN,
    BANNED,
    BOOTED,
    DEAD,
    LATENCY,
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
    come_back_in,
    proxy,
)

from scrapy_proxycool.core.breakers import SUCCESSES_PER_LEVEL
from scrapy_proxycool.core.choice.admission import GRACE
from scrapy_proxycool.core.events import Changed, Snapshot, Verdict
from scrapy_proxycool.core.outcome import NOTHING, SERVED
from scrapy_proxycool.core.policy import JITTER
from scrapy_proxycool.core.states import HISTORY_LENGTH, Cause, Event, Phase, State, Transition
from scrapy_proxycool.core.waiting.dispatch import POOR_PROBES

AT_ONCE = Reply(DEAD, 0)


def probing(size=1, **policy):
    bench = Bench(size, control_requests=False, **policy).warm()
    bench.wait(bench.cool(A).pause)
    return bench


def fail_probes(bench, count, reply=AT_ONCE):
    for _ in range(count):
        bench.attempt(reply, A)
        bench.wait(bench.transitions[-1].pause)


def test_endpoint_that_never_worked_cools_at_its_first_failure():
    bench = Bench(2)
    bench.attempt(DEAD, A)
    [cooling] = bench.coolings
    assert (cooling.endpoint, cooling.site, cooling.old) == (A, None, State.ELIGIBLE)
    assert (cooling.cause, cooling.phase) == (Cause.CONNECTION, Phase.CONNECT)
    assert cooling.evidence == "refused; it has yet to work, and only the proxy can cause that"


@pytest.mark.parametrize("threshold", [1, 3, 5])
def test_proven_endpoint_cools_at_the_threshold(threshold):
    bench = Bench(2, failure_threshold=threshold).warm()
    cooling = bench.cool(A)
    assert len(bench.sent) == threshold
    assert cooling.evidence == f"refused; {threshold} in a row, and only the proxy can cause that"


def test_success_ends_a_run_of_failures():
    bench = Bench(2).warm()
    for reply in (DEAD, DEAD, SERVED, DEAD, DEAD):
        bench.attempt(reply, A)
    assert bench.cooled == []


def test_cause_has_its_own_threshold_and_pause():
    bench = Bench(2, causes={"auth": {"failure_threshold": 1, "cooldown": 100}}).warm()
    bench.attempt(Reply(BAD_LOGIN, 0), A)
    assert 100 <= bench.coolings[0].pause <= 100 * JITTER


def test_cooling_endpoint_gets_no_work():
    bench = Bench(2).warm()
    bench.cool(A)
    bench.sent.clear()
    assert bench.serves(20)
    assert bench.shares() == {B: 20}


def test_way_back_to_service_keeps_the_cause():
    bench = probing()
    lease = bench.attempt()
    assert (lease.is_probe, lease.probes) == (True, [(A, None)])
    assert [each.event for each in bench.of(Changed)] == [
        Event.THRESHOLD_REACHED,
        Event.DEADLINE_PASSED,
        Event.PROBE_PASSED,
    ]
    assert [str(each) for each in bench.transitions[1:]] == [
        f"endpoint {A}: cooling -> probe_allowed (connection/connect: the pause is over)",
        f"endpoint {A}: probe_allowed -> eligible (connection/connect: the probe succeeded)",
    ]
    assert [each.pause for each in bench.transitions[1:]] == [0, 0]


def test_exactly_one_waiting_page_is_woken_at_the_deadline():
    bench = Bench(1).warm()
    pause = bench.cool(A).pause
    assert [bench.ask() for _ in range(5)] == [None] * 5
    bench.wait(pause - 0.01)
    assert len(bench.waiting) == 5
    bench.wait(0.02)
    assert len(bench.waiting) == 4


def test_recovered_endpoint_earns_one_more_request_with_each_success():
    bench = probing()
    bench.answers.clear()
    for page in bench.pages(30):
        bench.ask(page)
    rounds = []
    for _ in range(4):
        leases, bench.answers = list(bench.answers.values()), {}
        rounds.append(len(leases))
        for lease in [bench.depart(each) for each in leases]:
            bench.report(lease)
    assert rounds == [1, 1, 2, 4]


def test_failed_probes_double_the_pause_up_to_its_limit():
    bench = Bench(1, cooldown=2, max_cooldown=30, max_outage=0)
    fail_probes(bench, 7)
    pauses = [each.pause for each in bench.coolings]
    for pause, least in zip(pauses, [2, 4, 8, 16], strict=False):
        assert least <= pause <= least * JITTER
    assert all(30 / JITTER <= pause <= 30 for pause in pauses[4:])
    assert bench.coolings[-1].evidence == "refused; that was its probe"
    assert bench.of(Changed)[-2].event is Event.PROBE_FAILED
    assert bench.pool.snapshot((A, None), bench.now).level == 4


def test_failure_that_wasted_time_earns_a_longer_pause():
    bench = Bench(1)
    bench.attempt(Reply(DEAD, 0.5))
    assert 10 <= bench.coolings[0].pause <= 10 * JITTER


def test_slow_refusal_earns_no_longer_pause():
    bench = Bench(2).warm(labels=[B])
    page = bench.attempt(Reply(BANNED, 8), A).page
    bench.attempt(via=B, page=page)
    assert 5 <= bench.coolings[0].pause <= 5 * JITTER


def test_successes_lower_the_level_and_idle_time_does_not():
    bench = probing()
    bench.attempt()
    bench.wait(10_000)
    levels = [bench.pool.snapshot((A, None), bench.now).level]
    for _ in range(3):
        bench.crawl(SUCCESSES_PER_LEVEL // 2)
        levels.append(bench.pool.snapshot((A, None), bench.now).level)
    assert levels == pytest.approx([1, 0.5, 0, 0])


def test_sixteen_failures_from_one_outage_are_one_transition():
    bench = Bench(1).warm()
    for lease in [bench.send() for _ in range(16)]:
        bench.report(lease, DEAD)
    assert len(bench.transitions) == 1


@pytest.mark.parametrize("late", [SERVED, DEAD, RESET])
def test_late_result_neither_passes_nor_fails_the_probe(late):
    bench = Bench(1).warm()
    old = bench.send()
    assert bench.pool.is_current(old)
    bench.wait(bench.cool(A).pause)
    probe = bench.send()
    assert not bench.pool.is_current(old)
    bench.report(old, late)
    assert (bench.state(A), bench.ask()) == (State.PROBE_ALLOWED, None)
    bench.report(probe)
    assert bench.state(A) is State.ELIGIBLE


def test_late_success_clears_no_later_failure():
    bench = Bench(2).warm()
    old = bench.send(via=A)
    bench.attempt(DEAD, A)
    bench.attempt(DEAD, A)
    bench.report(old)
    bench.attempt(DEAD, A)
    assert bench.cooled == [(A, None)]


def test_failure_is_void_once_a_later_request_has_been_served():
    bench = Bench(2, failure_threshold=1).warm()
    old = bench.send(via=A)
    bench.attempt(via=A)
    bench.report(old, DEAD)
    assert bench.cooled == []


@pytest.mark.parametrize("end", ["released", "no verdict", "lost"])
def test_probe_without_a_verdict_is_offered_again(end):
    bench = probing(max_outage=0)
    probe, page = bench.send(), bench.page()
    assert bench.ask(page) is None
    if end == "released":
        bench.release(probe)
    elif end == "no verdict":
        assert bench.report(probe, NOTHING) is Verdict.DELIVER
    else:
        bench.wait(TIMEOUT + GRACE - 0.1)
        assert page in bench.waiting
        bench.wait(0.2)
    assert bench.answers[page].is_probe


def test_probe_is_a_safe_page_that_has_not_failed_if_one_waits():
    bench = Bench(1).warm()
    bench.cool(A)
    failed, post, fresh = bench.sent[-1].page, bench.page(safe=False), bench.page()
    for page in (failed, post, fresh):
        bench.ask(page)
    bench.wait(bench.coolings[0].pause)
    assert bench.waiting == {failed, post}


def test_safe_page_that_has_failed_probes_before_a_post():
    bench = Bench(1)
    post = bench.attempt(DEAD, page=bench.page(safe=False)).page
    bench.wait(bench.coolings[-1].pause)
    get = bench.attempt(DEAD).page
    for page in (post, get):
        bench.ask(page)
    bench.wait(bench.coolings[-1].pause)
    assert bench.waiting == {post}


def test_post_probes_when_nothing_else_waits():
    bench = probing()
    assert bench.ask(bench.page(safe=False)).is_probe


def test_posts_leave_a_probe_alone_until_they_are_evidently_all_there_is():
    bench = probing(2)
    probes = [bench.attempt(page=bench.page(safe=False)).is_probe for _ in range(POOR_PROBES + 1)]
    assert probes == [False] * POOR_PROBES + [True]


def test_probes_that_keep_failing_on_their_login_disable_the_endpoint():
    bench = Bench(1, disable_after=3, max_outage=0)
    fail_probes(bench, 3, BAD_LOGIN)
    assert bench.state(A) is State.PROBE_ALLOWED
    fail_probes(bench, 1, BAD_LOGIN)
    assert (bench.state(A), bench.transitions[-1].cause) == (State.DISABLED, Cause.AUTH)
    bench.pool.enable(A)
    fail_probes(bench, 2, BAD_LOGIN)
    assert bench.state(A) is State.PROBE_ALLOWED
    fail_probes(bench, 1, BAD_LOGIN)
    assert bench.state(A) is State.DISABLED


@pytest.mark.parametrize("between", [DEAD, SERVED])
def test_any_other_result_restarts_the_count_of_refused_logins(between):
    bench = Bench(1, disable_after=2, max_outage=0, failure_threshold=1, control_requests=False)
    for reply in (BAD_LOGIN, BAD_LOGIN, between, *[BAD_LOGIN] * (1 + (between is SERVED))):
        fail_probes(bench, 1, reply)
    assert bench.state(A) is State.PROBE_ALLOWED
    fail_probes(bench, 1, BAD_LOGIN)
    assert bench.state(A) is State.DISABLED


def test_operator_disables_and_enables():
    bench = Bench(2)
    bench.cool(A)
    for _ in range(2):
        bench.pool.disable(A, "too dear")
    bench.wait(1000)
    bench.sent.clear()
    assert bench.serves(5)
    assert bench.shares() == {B: 5}
    for _ in range(2):
        bench.pool.enable(A)
    bench.settle()
    assert [
        (each.new, each.cause, each.phase, each.evidence) for each in bench.transitions[1:]
    ] == [
        (State.DISABLED, None, Phase.UNKNOWN, "too dear"),
        (State.PROBE_ALLOWED, None, Phase.UNKNOWN, "enabled by an operator"),
    ]


@pytest.mark.parametrize(("asked", "pause"), [(60, 60), (86_400, 100)])
def test_retry_after_cools_the_route_at_once_and_is_capped(asked, pause):
    bench = Bench(3, max_cooldown=20, max_retry_after=100).warm()
    bench.attempt(come_back_in(asked), A)
    assert [(each.endpoint, each.site, each.pause) for each in bench.coolings] == [(A, SITE, pause)]
    assert bench.coolings[0].evidence == "HTTP 429; it was told when to come back"
    assert bench.pool.snapshot((A, SITE), bench.now).level == 0


def test_sites_pauses_grow_more_slowly_than_an_endpoints():
    bench = Bench(3).warm()
    bench.network = lambda lease: UNAVAILABLE
    bench.start(bench.pages(20), 4)
    bench.wait(100)
    pauses = [each.pause for each in bench.coolings if each.scope == "site"]
    assert len(pauses) > 3
    for level, pause in enumerate(pauses):
        assert 1 <= pause / (5 * 2 ** (level / 2)) <= JITTER


def test_history_is_bounded_and_unbroken():
    bench = Bench(1, max_outage=0)
    fail_probes(bench, HISTORY_LENGTH)
    history = bench.pool.endpoint_status(bench.now)[A].history
    assert list(history) == bench.transitions[-HISTORY_LENGTH:]
    assert all(first.new is second.old for first, second in pairwise(history))


def test_status_of_each_endpoint():
    bench = Bench([proxy(0), proxy(1, "us"), proxy(2)]).warm(labels=[B])
    cooling = bench.cool(A)
    bench.send(via=B)
    bench.wait(cooling.pause - 0.5)
    assert [astuple(each)[:6] for each in bench.pool.endpoint_status(bench.now).values()] == [
        (A, State.COOLING, set(), False, 0, pytest.approx(0.5)),
        (B, State.ELIGIBLE, {"us"}, True, 1, 0),
        (C, State.ELIGIBLE, set(), False, 0, 0),
    ]
    assert list(bench.pool.counts().values()) == [2, 1, 0, 0]


# Sharing with a store


def stored(new, label=A, site=None, pause=0.0):
    return Transition(
        endpoint=label,
        site=site,
        old=State.ELIGIBLE,
        new=new,
        cause=Cause.AUTH,
        phase=Phase.TUNNEL,
        evidence="elsewhere",
        pause=pause,
    )


def test_snapshot_holds_what_a_store_needs():
    bench = Bench(2).warm()
    assert (bench.pool.snapshot((A, None), bench.now), bench.pool.changed_keys()) == (None, [])
    cooling = bench.cool(A)
    bench.wait(1)
    snapshot = bench.pool.snapshot((A, None), bench.now)
    assert snapshot == Snapshot(cooling, 1, pytest.approx(cooling.pause - 1), 1, False)
    assert bench.pool.changed_keys() == [(A, None)]
    bench.wait(cooling.pause)
    bench.send(via=A)
    assert bench.pool.snapshot((A, None), bench.now).in_use


@pytest.mark.parametrize("key", [(A, None), (A, SITE), (None, SITE)])
def test_adopted_cooldown_runs_for_the_time_that_is_left(key):
    bench = Bench(1)
    history = [stored(State.PROBE_ALLOWED, *key), stored(State.COOLING, *key, pause=60)]
    assert bench.pool.adopt(history, 3, 20, bench.now)
    bench.settle()
    assert bench.of(Changed) == [Changed(history[-1], None)]
    assert bench.pool.snapshot(key, bench.now) == Snapshot(history[-1], 3, 20, 1, False)
    assert bench.serves(1)
    assert [(lease.started - BOOTED, lease.probes) for lease in bench.sent] == [(20, [key])]


def test_adopted_history_is_kept():
    bench = Bench(1)
    history = [stored(State.COOLING), replace(stored(State.DISABLED), old=State.ELIGIBLE)]
    bench.pool.adopt(history, 0, 0, bench.now)
    status = bench.pool.endpoint_status(bench.now)[A]
    assert (list(status.history), status.proven) == (history, False)


def test_later_cooldown_from_another_process_replaces_ours():
    bench = Bench(1)
    bench.cool(A)
    bench.pool.adopt([stored(State.COOLING, pause=60)], 3, 60, bench.now)
    bench.wait(59)
    assert bench.state(A) is State.COOLING


@pytest.mark.parametrize("left", [0, 7])
def test_probe_that_another_process_holds_is_left_to_it(left):
    bench = probing()
    began = bench.now
    bench.pool.adopt([stored(State.PROBE_ALLOWED)], 1, left, bench.now)
    bench.start(bench.pages(3))
    bench.wait(left + LATENCY / 2)
    assert (bench.sent[-1].started, len(bench.waiting)) == (pytest.approx(began + left), 2)


def test_recovery_seen_by_another_process_wakes_our_pages():
    bench = Bench(1)
    bench.cool(A)
    bench.ask()
    bench.pool.adopt([stored(State.ELIGIBLE)], 0, 0, bench.now)
    bench.settle()
    assert not bench.waiting
    assert bench.pool.endpoint_status(bench.now)[A].proven


def test_state_of_an_unlisted_endpoint_is_not_adopted():
    bench = Bench(1)
    assert not bench.pool.adopt([stored(State.COOLING, D)], 1, 5, bench.now)
    bench.pool.restore(D)
    assert list(bench.pool.endpoint_status(bench.now)) == [A]


def test_endpoint_that_an_earlier_run_proved_goes_first_and_is_not_rationed():
    bench = Bench(50)
    bench.pool.restore(C)
    assert [bench.send().endpoint.label for _ in range(3)] == [C] * 3
    assert bench.pool.endpoint_status(bench.now)[C].proven


def test_later_retry_after_lengthens_a_pause_that_has_begun():
    bench = Bench(2).warm()
    leases = [bench.send(via=A) for _ in range(2)]
    for lease, seconds in zip(leases, (20, 40), strict=True):
        bench.report(lease, come_back_in(seconds))
    bench.wait(39)
    assert bench.state(A, SITE) is State.COOLING
    bench.wait(2)
    assert bench.state(A, SITE) is State.PROBE_ALLOWED


def test_page_that_has_failed_probes_an_endpoint_that_has_never_worked():
    bench = Bench(2)
    page = bench.attempt(DEAD, A).page
    bench.attempt(UNREACHABLE, B, page)
    bench.wait(bench.coolings[0].pause)
    assert bench.ask(page).probes == [(A, None)]
