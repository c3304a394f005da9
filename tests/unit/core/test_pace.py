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
from scrapy_proxycool.core.pace import paces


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
    for count in range(2 * paces.SLOT_BOUND_AFTER):
        assert bench.of(SlotBound) == told * (count >= paces.SLOT_BOUND_AFTER)
        lease = bench.ask()
        bench.wait(queued)
        bench.report(bench.depart(lease))
        bench.wait(0.2)


def test_long_list_is_not_thrown_at_a_site_that_refuses_everyone():
    bench = Bench(2000).warm(labels=[A, B, C])
    bench.network = lambda lease: BANNED
    bench.start(bench.pages(16))
    bench.wait(300)
    assert paces.FREE_MISSES < len(bench.sent) < 4 * paces.FREE_MISSES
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
    assert 2 < bench.of(PaceLearned)[-1].rate < 5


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
    assert bench.network.refused < 300 / 2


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
    assert sum(lease.is_probe for lease in bench.sent) > 2
    assert bench.site().pace > 2 * 2


def test_refusals_that_ignore_our_speed_do_not_halt_the_crawl():
    bench, random = Bench([gateway()]), Random(0)
    bench.network = lambda lease: THROTTLED if random.random() < 0.1 else SERVED
    assert bench.serves(400)
    assert bench.now - BOOTED < 3 * 400 * LATENCY / 4


@pytest.mark.parametrize(("share", "seed"), [(0.01, 2), (0.03, 1), (0.2, 9)])
def test_stray_refusals_do_not_wear_the_pace_down(share, seed):
    bench, random = Bench(30, seed=seed), Random(seed)
    bench.network = lambda lease: Reply(THROTTLED if random.random() < share else SERVED, 1)
    assert bench.serves(2000, 16)
    assert bench.now - BOOTED < 1.6 * 2000 / 16 / (1 - share)


@pytest.mark.parametrize("seed", range(6))
def test_addresses_of_bad_reputation_do_not_pass_for_a_limit_with_penalties(seed):
    bench, random = Bench(40, seed=seed), Random(seed)
    odds = dict(zip(bench.labels, [0.2, 0.3, 0.5, 0.8, 0.95] * 8, strict=True))
    bench.network = lambda lease: Reply(
        THROTTLED if random.random() < odds[lease.endpoint.label] else SERVED, 1
    )
    assert bench.serves(600, 16)
    assert bench.now - BOOTED < 10 * 600 / 16


def test_failures_on_the_way_do_not_lower_the_learned_rate():
    def seconds(odds):
        bench, random, limit = Bench(8), Random(0), Bucket(4)
        bench.network = lambda lease: RESET if random.random() < odds else limit(lease)
        assert bench.serves(1200, 8)
        return bench.now - BOOTED

    assert seconds(0.1) < 1.2 * seconds(0)


def test_rate_limit_that_first_passes_for_one_on_connections_draws_no_flood():
    for seed in range(4):
        bench, limit, random = Bench(12, seed=seed), Bucket(0.4, by_address), Random(seed)
        bench.network = lambda lease, limit=limit, random=random: Reply(
            limit(lease), random.uniform(0.2, 1)
        )
        assert bench.serves(300, 32)
        assert limit.refused < 150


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


def test_spell_in_which_a_gateway_gets_only_429_leaves_the_pace_of_use():
    bench = Bench([gateway()]).warm()
    bench.outage(120, THROTTLED)
    assert bench.serves(300, 8)
    assert bench.now - BOOTED < 120 + 2 * 120
