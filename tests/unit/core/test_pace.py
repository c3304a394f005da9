import math
from collections import Counter
from itertools import pairwise
from random import Random

import pytest
from bench import (
    BANNED,
    BOOTED,
    BUSY,
    DEAD,
    LATENCY,
    NOT_FOUND,
    OTHER,
    RESET,
    SITE,
    THROTTLED,
    A,
    B,
    Bench,
    C,
    Reply,
    gateway,
    proxy,
)

from scrapy_proxycool.core.events import PaceLearned, Reason, SlotBound
from scrapy_proxycool.core.outcome import SERVED, Quota
from scrapy_proxycool.core.selection import learning, pace, refusals
from scrapy_proxycool.core.selection.quota import Allowance


def gaps(leases):
    return [second.started - first.started for first, second in pairwise(leases)]


def through(bench, label):
    return [lease for lease in bench.sent if lease.endpoint.label == label]


def test_route_delay_spaces_each_route_and_uses_them_all():
    bench = Bench(3, route_delay=2)
    assert bench.serves(12, 12)
    for label in bench.labels:
        assert gaps(through(bench, label)) == pytest.approx([2] * 3)


def test_route_delay_covers_retries_controls_probes_and_sessions():
    bench, random = Bench(2, route_delay=8), Random(0)
    bench.network = lambda lease: random.choice([SERVED, SERVED, BANNED, NOT_FOUND, DEAD])
    bench.crawl(bench.pages(30) + bench.pages(5, session="s"))
    assert bench.own()
    assert min(gaps(through(bench, A)) + gaps(through(bench, B))) == pytest.approx(8)


def test_paced_site_holds_up_no_other():
    bench = Bench(1).warm(SITE, OTHER)
    bench.start(bench.pages(20, policy={"route_delay": 10}))
    assert bench.serves_now(bench.pages(8, OTHER), 0.3)
    assert bench.site().next_try == pytest.approx(9.7)


@pytest.mark.parametrize(
    ("endpoint", "policy"), [(proxy(0), {"route_delay": 1}), (proxy(0, max_rate=1), {})]
)
def test_pace_holds_from_departure_and_not_from_assignment(endpoint, policy):
    bench = Bench([endpoint], **policy)
    bench.pool.restore(A)
    lease = bench.ask()
    bench.start(bench.pages(1))
    bench.wait(2.5)
    bench.depart(lease)
    bench.wait(2)
    assert gaps(bench.sent) == pytest.approx([1])


def test_released_lease_gives_its_turn_back():
    bench = Bench(1, route_delay=100)
    bench.release(bench.ask())
    assert bench.ask()


def test_max_rate_holds_across_sites():
    bench = Bench([gateway(max_rate=4)])
    assert bench.serves(bench.pages(4) + bench.pages(4, OTHER), 8)
    assert gaps(bench.sent) == pytest.approx([0.25] * 7)


def test_route_concurrency_holds_for_each_site():
    bench = Bench(1, route_concurrency=2).warm(SITE, OTHER)
    assert bench.serves(bench.pages(4) + bench.pages(4, OTHER), 8)
    assert list(Counter(lease.started for lease in bench.sent).values()) == [4, 4]


def test_route_delay_holds_on_a_long_list():
    bench = Bench(150, route_delay=100)
    bench.crawl(160, 16)
    assert sum(lease.started < BOOTED + 100 for lease in bench.sent) == 150


@pytest.mark.parametrize(("queued", "told"), [(0.5, [SlotBound(SITE)]), (0, [])])
def test_user_is_told_once_when_scrapys_limits_are_what_binds(queued, told):
    bench = Bench(1, route_delay=0.1)
    for count in range(2 * pace.SLOT_BOUND_AFTER):
        assert bench.of(SlotBound) == told * (count >= pace.SLOT_BOUND_AFTER)
        lease = bench.ask()
        bench.wait(queued)
        bench.report(bench.depart(lease))
        bench.wait(0.2)


def test_long_list_is_not_thrown_at_a_site_that_refuses_everyone():
    bench = Bench(2000).warm(labels=[A, B, C])
    bench.network = lambda lease: BANNED
    bench.start(bench.pages(16))
    bench.wait(300)
    assert pace.FREE_MISSES < len(bench.sent) < 4 * pace.FREE_MISSES
    assert gaps(bench.sent)[-1] == pytest.approx(bench.policy.cooldown)


# Learned limits


class Bucket:
    """A limit that nobody states, on each value of `key`."""

    def __init__(self, rate, key=lambda lease: None, refusal=THROTTLED, penalty=0):
        self.rate, self.key, self.refusal, self.penalty = rate, key, refusal, penalty
        self.full_at, self.shut_until, self.refused = Counter(), Counter(), 0

    def __call__(self, lease):
        key, now = self.key(lease), lease.started
        if now >= self.shut_until[key]:
            if self.full_at[key] - now <= 3 / self.rate:
                self.full_at[key] = max(self.full_at[key], now) + 1 / self.rate
                return SERVED
            self.shut_until[key] = now + self.penalty
        self.refused += 1
        return self.refusal


def by_address(lease):
    return lease.endpoint


@pytest.mark.parametrize(
    ("endpoints", "limit", "key"),
    [
        (4, lambda: Bucket(1, by_address), (None, SITE)),
        (4, lambda: Bucket(4), (None, SITE)),
        ([gateway()], lambda: Bucket(4), (None, SITE)),
        ([gateway()], lambda: Bucket(4, refusal=BUSY), (gateway().label, None)),
    ],
)
def test_hidden_limit_is_learned(endpoints, limit, key):
    bench = Bench(endpoints)
    bench.network = limit()
    assert bench.serves(300, 8)
    assert bench.now - BOOTED < 1.35 * 300 / 4
    assert sum(page.attempts != [] for page in list(bench.ends)[150:]) < 15
    assert {each.key for each in bench.of(PaceLearned)} == {key}
    assert 2.5 < bench.of(PaceLearned)[-1].rate < 5


def test_pace_settles_under_a_limit_that_allows_large_bursts():
    bench, limit = Bench(20, capacity=32), Bucket(2, by_address)
    bench.network = lambda lease: Reply(limit(lease), 0.2)
    assert bench.serves(1600, 32)
    assert sum(page.attempts != [] for page in list(bench.ends)[600:]) < 40


def test_learned_rate_is_spread_over_the_routes():
    bench = Bench(4).warm()
    bench.network = Bucket(1, by_address)
    bench.crawl(100, 8)
    bench.sent.clear()
    bench.network = lambda lease: SERVED
    bench.crawl(bench.pages(4, session="s"))
    assert min(gaps(bench.sent)) > 2 / bench.site().pace


def test_limit_with_a_penalty_is_approached_warily():
    bench = Bench(4)
    bench.network = Bucket(1, by_address, penalty=20)
    assert bench.serves(300, 8)
    assert bench.now - BOOTED < 4 * 300 / 4
    assert bench.network.refused < 70


def test_crawl_speeds_up_again_when_the_limit_lifts():
    bench = Bench(4)
    bench.network = Bucket(8)
    bench.crawl(60)
    assert bench.site().pace
    bench.network = lambda lease: SERVED
    bench.crawl(500, 2)
    assert (bench.site().pace, bench.of(PaceLearned)[-1]) == (None, PaceLearned((None, SITE), None))


def test_probes_of_other_endpoints_do_not_keep_the_pace_from_rising():
    bench = Bench(8)
    bench.network = Bucket(2)
    bench.crawl(100)
    bench.network = lambda lease: SERVED
    for _ in range(10):
        while bench.state(A) == "eligible":
            bench.attempt(DEAD, A, bench.page(OTHER))
        bench.crawl(30)
    assert sum(lease.is_probe for lease in bench.sent) > 5
    assert bench.site().pace > 2 * 2


def test_refusals_that_ignore_our_speed_do_not_halt_the_crawl():
    bench, random = Bench([gateway()]), Random(0)
    bench.network = lambda lease: THROTTLED if random.random() < 0.1 else SERVED
    assert bench.serves(400)
    assert bench.now - BOOTED < 3 * 400 * LATENCY / 4


@pytest.mark.parametrize(("share", "seed"), [(0.01, 2), (0.2, 9)])
def test_stray_refusals_do_not_wear_the_pace_down(share, seed):
    bench, random = Bench(30, seed=seed), Random(seed)
    bench.network = lambda lease: Reply(THROTTLED if random.random() < share else SERVED, 1)
    assert bench.serves(2000, 16)
    assert bench.now - BOOTED < 2 * 2000 / 16 / (1 - share)


def test_failures_on_the_way_do_not_lower_the_learned_rate():
    bench, random, limit = Bench(8), Random(0), Bucket(4)
    bench.network = lambda lease: RESET if random.random() < 0.1 else limit(lease)
    assert bench.serves(1200, 8)
    assert bench.now - BOOTED < 1.2 * 1200 / 4


def test_endpoint_that_gets_429_at_every_site_paces_none():
    bench = Bench(4).warm(SITE, OTHER)
    for site in (SITE, OTHER) * 3:
        bench.attempt(THROTTLED, A, bench.page(site))
    assert bench.of(PaceLearned) == []


def test_page_that_is_always_throttled_fails_alone():
    bench = Bench(4).warm()
    bad, *_ = pages = bench.pages(100)
    bench.network = lambda lease: THROTTLED if lease.page is bad else SERVED
    assert bench.crawl(pages)[0].reason is Reason.ATTEMPTS
    assert (bench.cooled, [page for page in pages if page.attempts]) == ([], [bad])


def test_endpoint_that_only_ever_gets_429_paces_nobody():
    bench = Bench(4)
    bench.network = lambda lease: THROTTLED if lease.endpoint.label == A else SERVED
    assert bench.serves(40)
    assert (bench.of(PaceLearned), bench.cooled) == ([], [(A, SITE)])


def test_learning_can_be_turned_off():
    bench = Bench(4, learn_pace=False)
    bench.network = Bucket(4)
    bench.crawl(40)
    bench.attempt(Reply(quota=Quota(0, 100)))
    assert (bench.of(PaceLearned), bench.serves_now(bench.pages(1), 1)) == ([], True)


def test_lease_from_before_a_cut_does_not_depart():
    bench = Bench(4).warm()
    queued = bench.ask()
    for lease in [bench.send(via=label) for label in (A, B, C)]:
        bench.report(lease, THROTTLED)
    assert (len(bench.of(PaceLearned)), bench.depart(queued)) == (1, None)


def paced(rate=10.0, successes=0):
    learned = learning.LearnedRate()
    learned.adopt(rate, 5)
    learned.resume(0)
    for _ in range(successes):
        learned.accepted(6, math.inf)
    return learned


def test_one_stray_refusal_paces_nothing_and_a_second_halves_the_rate():
    learned = learning.LearnedRate()
    assert (learned.refused(7, 20, 1), learned.rate, learned.explains(1)) == (False, None, False)
    assert (learned.refused(7, 20, 1), learned.rate) == (True, 20 * learning.DEEPEST_CUT)
    assert (learned.explains(7), learned.explains(8)) == (True, False)


@pytest.mark.parametrize(
    ("successes", "cut"), [(0, learning.DEEPEST_CUT), (3, 0.75), (20, learning.LIGHTEST_CUT)]
)
def test_sooner_refusal_cuts_deeper(successes, cut):
    learned = paced(successes=successes)
    before = learned.rate
    assert learned.refused(9, math.inf, 1)
    assert learned.rate == pytest.approx(cut * before)


def test_cut_starts_from_what_was_achieved_if_that_is_far_lower():
    learned = paced(1000)
    learned.refused(9, 4, 1)
    assert learned.rate == 8 * learning.DEEPEST_CUT


def test_long_round_is_cut_to_under_its_average_and_then_lightly():
    learned = paced(successes=40)
    learned.refused(9, math.inf, 5)
    assert learned.rate == pytest.approx(8 * learning.UNDER_AVERAGE)
    learned.refused(10, math.inf, 6)
    assert learned.rate == pytest.approx(8 * learning.UNDER_AVERAGE**2)


def test_rate_rises_ever_more_boldly_up_to_a_limit():
    learned, steps = paced(), []
    for _ in range(6 * learning.PATIENCE):
        before = learned.rate
        learned.accepted(6, math.inf)
        steps.append(learned.rate / before - 1)
    assert [steps[0], steps[learning.PATIENCE - 1], steps[-1]] == pytest.approx(
        [learning.FIRST_STEP, 2 * learning.FIRST_STEP, learning.LARGEST_STEP], rel=0.01
    )


@pytest.mark.parametrize("rate", [0.5, 20])
def test_first_cut_is_soon_won_back_if_no_refusal_follows(rate):
    learned, seconds = learning.LearnedRate(), 0.0
    for _ in range(2):
        learned.refused(7, rate, 0)
    while learned.rate < rate:
        seconds += 1 / learned.rate
        learned.accepted(8, math.inf)
    assert 5 < seconds < 90


def test_rise_is_careful_for_two_rounds_after_two_cuts_to_about_one_rate():
    learned, is_bold = learning.LearnedRate(), []
    learned.refused(7, 4, 0)
    for second in range(5):
        learned.refused(7, 4, second)
        first = learned.rate
        for _ in range(10):
            learned.accepted(8, math.inf)
        is_bold.append(learned.rate > first * (1 + 3 * learning.BOLD_RISE))
        learned.rate = first / learning.LIGHTEST_CUT  # where the limit is
        learned._noise.tally = None
    assert is_bold == [True, False, False, True, False]


def test_slow_site_needs_fewer_successes_to_speed_up():
    assert paced(0.1, 70).rate > 2 * 0.1
    assert paced(10, 70).rate < 1.1 * 10


def test_penalty_is_not_inferred_from_a_pace_that_has_been_dropped():
    learned = paced(successes=40)
    learned.refused(9, math.inf, 5)
    for _ in range(2 * learning.PATIENCE):
        learned.accepted(10, 1)
    assert (learned.penalised(11, 6), learned.rate) == (False, None)


def test_slowing_down_stops_when_it_brings_no_success():
    learned = paced()
    explained = [learned.refused(9, math.inf, 1) for _ in range(learning.BARREN_ROUNDS + 1)]
    assert explained == [True] * learning.BARREN_ROUNDS + [False]


def test_rate_has_a_floor():
    learned = paced(learning.MIN_RATE)
    learned.refused(9, math.inf, 1)
    assert learned.rate == learning.MIN_RATE


@pytest.mark.parametrize("successes", [0, 40])
def test_penalty_cuts_once_more_and_slows_the_rise(successes):
    learned = paced(successes=successes)
    assert not learned.penalised(9, 5)
    learned.refused(9, math.inf, 5)
    before = learned.rate
    assert [learned.penalised(12, 6), learned.penalised(13, 7)] == [True, False]
    assert (before / 2 < (cut := learned.rate) < before, learned.explains(12)) == (True, True)
    learned.accepted(13, math.inf)
    assert cut < learned.rate < cut * (1 + 0.6 * learning.FIRST_STEP)


def test_what_was_accepted_between_two_waits_gives_the_rate():
    learned = learning.LearnedRate()
    learned.told_to_wait(1, 0, 50)
    assert (learned.rate, learned.has_windows) == (None, True)
    for _ in range(30):
        learned.accepted(2, math.inf)
    learned.resume(55)
    learned.told_to_wait(40, 60, 50)
    assert learned.rate == pytest.approx(learning.WINDOW_MARGIN * 30 / 60)


def test_bare_refusal_within_a_window_does_not_shrink_its_allowance():
    learned = learning.LearnedRate()
    learned.adopt(1.0, 0)
    learned.told_to_wait(1, 0, 50)
    for _ in range(28):
        learned.accepted(2, math.inf)
    learned.refused(30, math.inf, 58)
    for _ in range(2):
        learned.accepted(31, math.inf)
    learned.told_to_wait(40, 60, 50)
    assert learned.rate == pytest.approx(learning.WINDOW_MARGIN * 30 / 60)


@pytest.mark.parametrize("rate", [None, 2.0])
def test_short_waits_long_apart_do_not_pace_a_site_that_was_mostly_idle(rate):
    learned = learning.LearnedRate()
    learned.rate = rate
    learned.told_to_wait(1, 0, 2)
    for _ in range(5):
        learned.accepted(2, math.inf)
    before = learned.rate
    learned.told_to_wait(40, 600, 2)
    assert learned.rate == before


def under_test(between=9):
    """Rounds of refusals, a second and so many successes apart, until a slow stretch begins."""
    noise, rates = refusals.RefusalNoise(), []
    for second in range(refusals.ROUNDS_PER_TEST + 1):
        for _ in range(between):
            noise.accepted(is_new=True)
        rates.append(noise.end_round(100, second + 1))
    return noise, rates


@pytest.mark.parametrize(("between", "last"), [(9, refusals.TEST_RATE * 9), (1, 100), (99, 100)])
def test_steady_small_share_of_refusals_calls_for_a_slow_stretch(between, last):
    assert under_test(between)[1] == pytest.approx([100] * refusals.ROUNDS_PER_TEST + [last])


def test_clean_slow_stretch_shows_the_limit_to_be_real():
    noise, _ = under_test()
    assert noise.accepted(is_new=False) is None
    results = [noise.accepted(is_new=True) for _ in range(10 * refusals.TEST_LENGTH)]
    assert (set(results[:-1]), results[-1], noise.test) == ({None}, 9, None)


def test_refusals_in_a_slow_stretch_are_noise_until_they_stop():
    noise, _ = under_test()
    assert [noise.is_proved(), noise.is_proved()] == [False, True]
    explained = [noise.explains_refusal(is_paced=True) for _ in range(refusals.TOLERANCE + 1)]
    assert explained == [True] * refusals.TOLERANCE + [False]
    for _ in range(10):
        noise.accepted(is_new=True)
    assert noise.explains_refusal(is_paced=True)
    for _ in range(10 * refusals.TOLERANCE + 1):
        noise.accepted(is_new=True)
    assert not noise.explains_refusal(is_paced=True)


# Rate-limit headers


@pytest.mark.parametrize(
    ("endpoints", "key", "windows"),
    [(3, by_address, 2), (3, lambda lease: None, 6), ([gateway()], lambda lease: None, 6)],
)
def test_quota_in_headers_is_used_in_full_and_never_exceeded(endpoints, key, windows):
    bench, used = Bench(endpoints), Counter()

    def network(lease):
        window, into = divmod(lease.started - BOOTED, 20)
        used[key(lease), window] += 1
        return Reply(quota=Quota(10 - used[key(lease), window], 20.01 - into - LATENCY, 10))

    bench.network = network
    assert bench.serves(60)
    assert list(used.values()) == [10] * 6
    assert bench.now < BOOTED + 20 * (windows - 1) + 2


def test_absurd_reset_is_capped():
    bench = Bench(1, max_retry_after=40)
    bench.attempt(Reply(quota=Quota(0, 10**9)))
    bench.crawl(1)
    assert gaps(bench.sent) == pytest.approx([40 + LATENCY])


def allowance(*readings):
    result = Allowance()
    for remaining, until, serial in readings:
        result.update(Quota(remaining, 0), until, serial)
    return result


@pytest.mark.parametrize(
    ("readings", "left", "until"),
    [
        ([(3, 60, 1)], 3, 60),
        ([(3, 60, 1), (2, 60, 2)], 2, 60),
        ([(2, 60, 2), (3, 60, 1)], 2, 60),
        ([(3, 60, 2), (2, 61, 1)], 2, 60),
        ([(0, 60, 1), (9, 120, 2)], 9, 120),
        ([(9, 120, 2), (0, 60, 1)], 9, 120),
    ],
)
def test_allowance_counts_requests_that_are_out_whatever_order_answers_come_in(
    readings, left, until
):
    result = allowance(*readings)
    assert [result.ready_at(in_use, 0) for in_use in (left - 1, left)] == [-math.inf, until]


def test_new_window_allows_the_most_that_was_ever_left():
    result = allowance((4, 60, 1), (0, 60, 2))
    assert [result.ready_at(in_use, 60) for in_use in (4, 5)] == [-math.inf, math.inf]
