import pytest
from bench import BANNED, LATENCY, TIMEOUT, A, B, Bench, C, Reply, come_back_in, proxy

from scrapy_proxycool.core.outcome import SERVED, Outcome, Sign
from scrapy_proxycool.core.pool import FIRST_REVIEW, Progress, Watch
from scrapy_proxycool.core.states import Cause, Phase
from scrapy_proxycool.core.waiting import latency
from scrapy_proxycool.core.waiting.deadlines import (
    CUT_DOUBLINGS,
    LONGEST_MARGIN,
    MEDIANS,
    SHORTEST_DEADLINE,
    TIMEOUT_GRACE,
)


def watch(bench, lease, headers_after=None, received=lambda elapsed: 0):
    """Review a download whenever the pool asks, until it is abandoned."""
    elapsed, its_watch = FIRST_REVIEW, Watch()
    for _ in range(2000):
        in_body = headers_after is not None and elapsed >= headers_after
        progress = Progress(elapsed, *([headers_after, received(elapsed)] if in_body else []))
        result = bench.pool.review(lease, its_watch, progress, bench.now)
        if isinstance(result, Outcome):
            return result, pytest.approx(elapsed, abs=0.011)
        elapsed += result
    raise AssertionError("the download is reviewed without end")


def known(seconds=1.0, endpoints=3, **policy):
    bench = Bench(endpoints, **policy)
    for label in (A, B) * 3:
        bench.attempt(Reply(seconds=seconds), label)
    return bench


def overtaken(bench, via=A, page=None, seconds=1.0):
    lease = bench.send(page, via)
    bench.attempt(Reply(seconds=seconds), B)
    return lease


def test_first_attempt_gets_the_trial_timeout():
    bench = Bench(trial_timeout=7)
    cut = Outcome(Sign.OVERDUE, Cause.CONNECTION, Phase.UNKNOWN, "no answer in 7.0s")
    assert watch(bench, bench.send()) == (cut, 7)


@pytest.mark.parametrize("via", [A, C])
@pytest.mark.parametrize(("usual", "limit"), [(1.0, MEDIANS), (0.01, SHORTEST_DEADLINE)])
def test_overtaken_attempt_is_cut_at_several_medians(via, usual, limit):
    bench = known(usual)
    assert watch(bench, overtaken(bench, via, seconds=usual))[1] == limit


def test_attempt_is_not_cut_short_while_the_site_may_have_slowed_for_everyone():
    bench = known()
    assert watch(bench, bench.send(via=A))[1] == bench.policy.trial_timeout


def test_attempt_is_cut_once_its_endpoint_has_cooled():
    bench = known()
    lease = bench.send(via=A)
    bench.cool(A)
    assert watch(bench, lease)[1] == MEDIANS


def test_overdue_attempt_is_cut_soon_after_a_comparison_comes():
    bench = known()
    assert bench.review(bench.send(via=A), Progress(6)) == 1.5


@pytest.mark.parametrize(("via", "limit"), [(A, 8 * LONGEST_MARGIN), (C, MEDIANS)])
def test_heavy_pages_lengthen_the_deadline_except_for_trials(via, limit):
    bench = known()
    bench.attempt(Reply(seconds=8), B)
    assert watch(bench, overtaken(bench, via))[1] == limit


def test_priced_attempt_is_given_twice_as_long():
    bench = known(endpoints=[proxy(0, price_per_gb=1), proxy(1)])
    assert watch(bench, overtaken(bench))[1] == 2 * MEDIANS


def test_probe_gets_longer_with_each_level():
    bench = known()
    bench.wait(bench.cool(A).pause)
    assert watch(bench, overtaken(bench))[1] == 2 * MEDIANS


def test_probe_gets_no_longer_for_pauses_that_were_bans():
    bench = known(control_requests=False)
    bench.wait(bench.cool(A, come_back_in(0.1)).pause)
    bench.attempt(BANNED, A)
    bench.wait(bench.coolings[-1].pause)
    assert watch(bench, overtaken(bench))[1] == MEDIANS


def test_deadline_soars_for_a_page_that_keeps_being_cut():
    bench = known()
    page, limits = bench.page(), []
    for _ in range(3):
        outcome, limit = watch(bench, lease := overtaken(bench, page=page))
        bench.report(lease, outcome)
        limits.append(limit)
    assert limits == [MEDIANS * 2 ** (CUT_DOUBLINGS * cuts) for cuts in range(3)]


def test_no_single_endpoint_sets_what_is_normal():
    bench = Bench(3).warm(labels=[B], rounds=5)
    assert watch(bench, overtaken(bench, seconds=LATENCY))[1] == bench.policy.trial_timeout


@pytest.mark.parametrize("endpoints", [[proxy(1)], [proxy(0), proxy(1, rotating=True)]])
def test_only_endpoint_or_a_gateway_does_set_what_is_normal(endpoints):
    bench = Bench(endpoints).warm(labels=[B])
    assert watch(bench, overtaken(bench, B, seconds=LATENCY))[1] == MEDIANS * LATENCY


def test_browser_is_not_held_to_the_speed_of_plain_requests():
    bench = known(0.1)
    assert watch(bench, overtaken(bench, page=bench.page(renders=True)))[1] == 10


@pytest.mark.parametrize(
    "fields", [{"safe": False}, {"may_retry": False}, {"policy": {"trial_timeout": 0}}]
)
def test_attempt_that_may_not_be_cut_runs_to_the_timeout(fields):
    bench = known()
    timeout = Outcome(Sign.BROKEN, Cause.CONNECTION, Phase.UNKNOWN, "timeout")
    lease = overtaken(bench, page=bench.page(**fields))
    assert watch(bench, lease) == (timeout, TIMEOUT + TIMEOUT_GRACE)


def test_page_with_no_time_left_gets_one_uncut_attempt():
    bench = Bench(3, max_wait=5, control_requests=False)
    bench.network = lambda lease: Reply(seconds=100)
    assert bench.serves(1)
    assert len(bench.sent) == 2


@pytest.mark.parametrize("warm", [True, False])
def test_site_that_is_slow_for_everyone_loses_no_page(warm):
    bench = Bench(4).warm() if warm else Bench(4)
    bench.network = lambda lease: Reply(seconds=25)
    assert bench.serves(12)
    assert len(bench.sent) < 28


def test_body_that_drips_is_cut_after_the_window():
    bench = Bench(trial_timeout=0, min_body_rate=100, body_window=8)
    outcome, elapsed = watch(bench, bench.send(), 0.25, lambda elapsed: int(90 * (elapsed - 0.25)))
    assert outcome == Outcome(Sign.BROKEN, Cause.SLOW_BODY, Phase.BODY, "body below 100 B/s")
    assert elapsed == 8.25


def test_body_that_stops_is_cut_a_window_after_its_last_progress():
    bench = Bench(trial_timeout=0, body_window=8)
    assert watch(bench, bench.send(), 0.1, lambda elapsed: 1000 * min(elapsed, 20.25))[1] == 28.25


@pytest.mark.parametrize(("least", "rate"), [(500, 600), (0, 0)])
def test_steady_body_runs_to_the_timeout(least, rate):
    bench = known(min_body_rate=least)
    outcome, elapsed = watch(bench, overtaken(bench), 0.1, lambda elapsed: rate * elapsed)
    assert outcome == Outcome(Sign.BROKEN, Cause.SLOW_BODY, Phase.BODY, "timeout")
    assert elapsed == TIMEOUT + TIMEOUT_GRACE


def test_stalled_body_is_cut_at_the_usual_deadline():
    bench = known()
    cut = Outcome(Sign.OVERDUE, Cause.SLOW_BODY, Phase.BODY, f"body stalled for {MEDIANS:.1f}s")
    assert watch(bench, overtaken(bench), 2) == (cut, 2 + MEDIANS)


def test_network_time_is_what_the_site_is_measured_by():
    bench = Bench(3)
    for label in (A, B) * 3:
        lease = bench.send(via=label)
        bench.wait(30)
        bench.pool.report(lease, SERVED, bench.now, seconds=1.0)
    assert watch(bench, overtaken(bench))[1] == MEDIANS


def measured(samples, sources="ab"):
    result = latency.Latency()
    for index, seconds in enumerate(samples):
        result.add(seconds, sources[index % len(sources)], speaks_for_all=False)
    return result


def test_latency_is_unknown_at_first():
    result = measured([])
    assert (result.is_known, result.median, result.longest) == (False, 0, 0)


def test_latency_follows_every_early_sample():
    result = measured([3, 1, 9, 2, 4])
    assert (result.is_known, result.median, result.longest) == (True, 3, 9)


def test_latency_forgets_old_samples_and_one_outlier():
    result = measured([500] * latency.WINDOW + list(range(latency.WINDOW)))
    assert (result.median, result.longest) == (latency.WINDOW // 2, latency.WINDOW - 2)


def test_young_latency_takes_a_slow_page_into_account_at_once():
    assert measured([1] * latency.RECOMPUTE_EVERY + [7, 2]).longest == 7


def test_one_quick_endpoint_does_not_push_out_the_others_samples():
    result = measured([1] * 64)
    for _ in range(300):
        result.add(0.01, "liar", speaks_for_all=False)
    assert result.median == 1
    for _ in range(100):
        result.add(0.01, "liar", speaks_for_all=True)
    assert result.median == 0.01
