"""Limits that a site does not announce, and addresses that are not what the list says."""

from collections import Counter, defaultdict
from random import Random

import pytest
from bench import (
    BANNED,
    DEAD,
    LATENCY,
    LOGIN_URL,
    OTHER,
    RESET,
    SITE,
    THROTTLED,
    TO_LOGIN,
    UNAVAILABLE,
    A,
    B,
    Bench,
    C,
    Reply,
    carries_all,
    proxy,
)

from scrapy_proxycool.core.events import AddressLimit, PaceLearned
from scrapy_proxycool.core.outcome import SERVED, Quota
from scrapy_proxycool.core.policy import Policies
from scrapy_proxycool.core.pool import Kind, Page, Pool
from scrapy_proxycool.core.states import State

HOUR = 3600
REFUSALS = pytest.mark.parametrize(
    "refusal", [BANNED, UNAVAILABLE, RESET], ids=["403", "503", "reset"]
)


class Guard:
    """Refuses an address that goes over a limit, and goes on refusing it for `ban` seconds."""

    def __init__(self, has_room, refusal=BANNED, ban=0, latency=LATENCY):
        self.has_room, self.refusal, self.ban, self.latency = has_room, refusal, ban, latency
        self.served, self.banned_until, self.refused = defaultdict(list), {}, 0
        self.exits = {}  # by label, where the list does not give them

    def __call__(self, lease):
        address, now = self.exits.get(lease.endpoint.label, lease.endpoint.label), lease.started
        if now >= self.banned_until.get(address, 0):
            if self.has_room(self.served[address], now):
                self.served[address].append(now)
                return Reply(SERVED, self.latency)
            self.banned_until[address] = now + self.ban
        self.refused += 1
        return Reply(self.refusal, self.latency)


def window(count, seconds):
    return lambda served, now: len(served) < count or served[-count] <= now - seconds


def bucket(size, rate):
    def has_room(served, now):
        return all(
            taken - (now - time) * rate < size for taken, time in enumerate(reversed(served), 1)
        )

    return has_room


def seconds_for(bench, pages, concurrency=16):
    start = bench.now
    assert len(bench.wrong(pages, concurrency)) == 0
    return bench.now - start


def lessons(bench):
    return bench.of(PaceLearned) + bench.of(AddressLimit)


# Bans without warning


@pytest.mark.parametrize(
    ("limit", "rate"),
    [
        pytest.param(window(20, 20), 1, id="20s"),
        pytest.param(window(30, 60), 0.5, id="60s"),
        pytest.param(window(40, 300), 40 / 300, id="300s"),
        pytest.param(bucket(20, 0.25), 0.25, id="bucket"),
    ],
)
def test_an_hours_ban_without_warning_burns_few_addresses(limit, rate):
    bench = Bench(20)
    bench.network = guard = Guard(limit, ban=HOUR, latency=0.5)
    seconds = seconds_for(bench, 2000)
    assert len(guard.banned_until) <= 20 / 3
    assert seconds < 3 * 2000 / (20 * rate)


@pytest.mark.parametrize("seconds", [10, 20, 40, 80])
def test_address_that_was_idle_does_not_make_up_for_it(seconds):
    bench, guard = Bench(20), Guard(window(41, 60), ban=HOUR, latency=0.5)
    late, back_at = {proxy(number).label for number in range(14, 20)}, bench.now + seconds

    def network(lease):
        is_away = lease.endpoint.label in late and lease.serial > 20 and bench.now < back_at
        return DEAD if is_away else guard(lease)

    bench.network = network
    assert bench.serves(2000, 16)
    assert len(guard.banned_until) <= 3


@pytest.mark.parametrize("seed", range(4))
def test_addresses_that_are_sent_to_a_block_page_from_the_start_teach_no_limit(seed):
    bench = Bench(9, seed=seed)
    shut_out = bench.labels[:3]

    def network(lease):
        if lease.url == LOGIN_URL:
            return Reply(BANNED, 0.2)
        return Reply(TO_LOGIN, 0.2) if lease.endpoint.label in shut_out else Reply(seconds=0.5)

    bench.network = network
    assert seconds_for(bench, 400) < 1.5 * 400 * 0.5 / 16
    assert not lessons(bench)


def test_without_learn_pace_no_address_leads_and_nothing_is_learned():
    bench = Bench(10, learn_pace=False)
    bench.network = guard = Guard(window(30, 60), ban=HOUR, latency=0.5)
    bench.start(bench.pages(400), 16)
    bench.wait(60)
    assert len(guard.banned_until) == 10
    assert max(guard.banned_until.values()) - min(guard.banned_until.values()) < 3
    assert not lessons(bench)


@pytest.mark.parametrize("seed", range(3))
def test_run_of_bad_pages_teaches_no_limit(seed):
    bench, random = Bench(20, seed=seed), Random(seed)
    pages = bench.pages(600)
    bad = {page.url for page in pages[300:410]}
    bench.network = lambda lease: (
        Reply(RESET, 0.14) if lease.url in bad else Reply(seconds=random.lognormvariate(-1, 0.3))
    )
    assert len(bench.wrong(pages, 48)) == len(bad)
    assert lessons(bench) == []


@pytest.mark.parametrize("seed", [3, 20])
def test_limit_that_is_met_after_a_long_climb_is_not_put_at_the_climbs_average(seed):
    bench, random = Bench(19, seed=seed), Random(seed)
    guard = Guard(bucket(5, 0.55), THROTTLED, ban=40)
    bench.network = lambda lease: guard(lease)._replace(seconds=0.7 * random.lognormvariate(0, 0.4))
    assert seconds_for(bench, 1200) < 1.6 * (1200 / (19 * 0.55) + 40)


def test_a_leader_costs_a_healthy_site_nothing():
    led, even = Bench(10), Bench(10, learn_pace=False)
    assert seconds_for(led, 400) <= 1.02 * seconds_for(even, 400)
    assert max(led.shares().values()) > 1.2 * max(even.shares().values())
    assert not lessons(led)


# Other ways to say "too fast"


@REFUSALS
def test_any_refusal_can_mean_too_fast(refusal):
    bench = Bench(6)
    bench.network = guard = Guard(bucket(3, 2), refusal)
    assert seconds_for(bench, 900) < 2 * 900 / (6 * 2)
    assert guard.refused < 900 / 2


@REFUSALS
def test_chance_failures_slow_nothing(refusal):
    bench, random = Bench(10), Random(0)
    bench.network = lambda lease: refusal if random.random() < 0.1 else SERVED
    bench.crawl(1000, 16)
    assert not lessons(bench)


@pytest.mark.parametrize("refusal", [THROTTLED, BANNED, RESET], ids=["429", "403", "reset"])
def test_limit_on_requests_at_once_is_learned(refusal):
    bench = Bench(3)
    bench.network = guard = Guard(window(2, 0.499), refusal, latency=0.5)
    assert seconds_for(bench, 600) < 1.5 * 600 * 0.5 / (3 * 2)
    assert guard.refused < 600 / 10
    assert bench.of(AddressLimit)[-1].at_once == 2


@pytest.mark.parametrize(
    "limit", [bucket(3, 2), window(2, LATENCY - 0.001)], ids=["rate", "at once"]
)
def test_without_learn_pace_refusals_teach_nothing(limit):
    bench = Bench(3, learn_pace=False)
    bench.network = guard = Guard(limit)
    bench.crawl(30, 8)
    assert guard.refused
    assert not lessons(bench)


def test_weak_addresses_do_not_set_the_pace_for_the_others():
    bench, weak, usual = Bench(8), Guard(bucket(2, 0.1), THROTTLED), Guard(bucket(2, 1), THROTTLED)
    bench.network = lambda lease: (weak if lease.endpoint.label in (A, B) else usual)(lease)
    assert seconds_for(bench, 800) < 1.5 * 800 / 6.2


# Headers


def test_one_spent_address_holds_up_no_other():
    bench = Bench(8)
    spent = Reply(quota=Quota(0, 300, 4))
    bench.spoil_route(A, spent)
    assert seconds_for(bench, 200) < 5
    assert bench.shares()[A] <= 4


@pytest.mark.parametrize("limit", [20, 24, 40])
def test_one_count_for_the_site_is_kept_to_in_windows_of_a_second(limit):
    bench, counts, ends = Bench(4), [], 0

    def network(lease):
        nonlocal ends
        if lease.started >= ends:
            ends = lease.started + 1
            counts.append(0)
        counts[-1] += 1
        return Reply(quota=Quota(max(limit - counts[-1], 0), 1, limit))

    bench.network = network
    assert bench.serves(200, 8)
    assert max(counts) <= limit


# Endpoints with one exit


def ports(count):
    return [proxy(number, exit="127.0.9.1") for number in range(count)]


def test_endpoints_with_one_exit_share_a_pace():
    bench = Bench(ports(3), route_delay=2)
    assert seconds_for(bench, 6) == pytest.approx(10 + LATENCY)


def test_endpoints_with_one_exit_share_a_ban():
    bench = Bench([*ports(8), proxy(8), proxy(9)]).warm()
    bench.network = lambda lease: BANNED if lease.endpoint.exit else SERVED
    assert bench.serves(60, 1)
    assert sum(bool(lease.endpoint.exit) for lease in bench.sent) < 8
    assert {bench.state(label, SITE) for label in (A, B, C)} == {State.COOLING}


def test_ports_that_nobody_says_are_one_exit_keep_most_of_the_speed():
    def pages_served(count, seed):
        bench = Bench(4 + count, capacity=8, seed=seed, check_pages=False)
        bench.network = guard = Guard(window(5, 1), THROTTLED, latency=0.06)
        guard.exits = dict.fromkeys(bench.labels[4:], "one")
        bench.start(bench.pages(400), 8)
        bench.wait(15)
        return len(bench.ends)

    few, many = (sum(pages_served(count, seed) for seed in range(5)) for count in (1, 16))
    assert many > 2 / 3 * few


def test_endpoints_with_one_exit_fail_alone():
    bench = Bench(ports(2)).warm()
    bench.cool(A)
    assert bench.serves_now(bench.pages(8), 1)


# Each site for itself, and with its siblings


def test_proxy_that_one_site_slows_is_ranked_low_only_there():
    bench = Bench(4, learn_pace=False).warm(SITE, OTHER)
    bench.spoil_route(A, Reply(seconds=20 * LATENCY))
    assert bench.serves([bench.page(site) for _ in range(300) for site in (SITE, OTHER)])
    through_it = Counter(lease.page.site for lease in bench.sent if lease.endpoint.label == A)
    assert through_it[SITE] < 300 / 4 / 2
    assert through_it[OTHER] > 300 / 4 * 0.8


def pages_under(entry, hosts):
    policies = Policies([("test", {"sites": {SITE: entry}})])
    kind = Kind(frozenset(), carries_all)
    return [
        Page(host, f"http://{host}/{number}", policies.for_site(host), kind)
        for number, host in enumerate(hosts)
    ]


@pytest.mark.parametrize(
    ("entry", "gap"), [({"route_delay": 2}, 2), ({"route_concurrency": 1}, LATENCY)]
)
def test_limit_in_a_sites_entry_holds_over_all_its_hosts(entry, gap):
    bench = Bench(1).warm()
    start = bench.now
    assert bench.serves(pages_under(entry, [f"{name}.{SITE}" for name in "abcabc"]), 6)
    starts = [lease.started - start for lease in bench.sent]
    assert starts == pytest.approx([number * gap for number in range(6)])


def test_limit_in_a_sites_entry_holds_for_no_other_host():
    bench = Bench(1).warm()
    assert seconds_for(bench, pages_under({"route_delay": 9}, [SITE, OTHER, OTHER])) < 1


def test_ban_at_one_host_makes_the_route_the_last_choice_at_its_siblings():
    bench = Bench(3)
    bench.pool = Pool(
        [proxy(number) for number in range(3)],
        bench.policy,
        capacity=16,
        random=Random(0),
        domain_of=lambda site: site.removeprefix("www."),
    )
    bench.warm().spoil_route(A, BANNED)
    assert bench.serves(30, 1)
    assert bench.cooled == [(A, SITE)]
    for site, is_used in ((f"www.{SITE}", False), (OTHER, True)):
        bench.sent.clear()
        assert bench.serves(bench.pages(12, site), 1)
        assert (A in bench.shares()) == is_used
    for label in (B, C):
        bench.cool(label)
    assert bench.serves_now(bench.pages(2, f"www.{SITE}"), 1)


@pytest.mark.parametrize("refusal", [UNAVAILABLE, RESET], ids=["503", "reset"])
@pytest.mark.parametrize("seed", [16, 17])
def test_first_wave_of_refusals_loses_no_page_before_the_limit_is_known(refusal, seed):
    bench, random, guard = Bench(25, seed=seed), Random(seed), Guard(bucket(2, 0.13), refusal)

    def network(lease):
        reply = guard(lease)
        is_served = reply.result is SERVED
        return reply._replace(seconds=random.uniform(0.4, 1.6)) if is_served else reply

    bench.network = network
    assert bench.wrong(100, 32) == []
