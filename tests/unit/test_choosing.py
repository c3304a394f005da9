from collections import Counter
from dataclasses import replace

import pytest
from bench import (
    CLOSED,
    FORBIDDEN,
    RESET,
    THROTTLED,
    UNREACHABLE,
    Bench,
    endpoint,
    healthy,
    number_of,
    only,
)

from scrapy_proxycool.core import sessions
from scrapy_proxycool.core.choice import Choice
from scrapy_proxycool.core.outcome import SERVED, Outcome, Sign
from scrapy_proxycool.core.tickets import Lack, NoSuchEndpoint, Ticket
from scrapy_proxycool.core.watch import Watch


def test_each_of_two_alternating_sites_sees_every_endpoint_equally():
    bench = Bench(4).warm("shop", "news")
    seen = Counter((site, *bench.fetch(healthy, site)) for site in ["shop", "news"] * 40)
    assert sorted(seen.values()) == [10] * 8


def test_trials_are_rationed_and_the_ration_widens_with_success():
    bench = Bench(1000)
    bench.report(bench.send(), SERVED, 0.05)
    trials = []
    for _ in range(4):
        tickets = [bench.send() for _ in range(16)]
        trials.append(sum(ticket.trial for ticket in tickets))
        for ticket in tickets:
            bench.report(ticket, SERVED)
    assert trials == [3, 6, 12, 16]


def test_failing_trials_get_a_bounded_share_of_the_time_even_one_at_a_time():
    bench = Bench(5000, capacity=1)
    bench.report(good := bench.send(), SERVED, 0.1)
    wasted = 0
    for _ in range(5000):
        ticket = bench.send()
        dead = ticket.member is not good.member
        wasted += dead
        bench.report(ticket, RESET if dead else SERVED, 1 if dead else 0.1)
    assert 0.05 < wasted / bench.now < 0.13


def test_work_is_steered_away_from_a_far_slower_endpoint_but_returns_if_it_recovers():
    bench = Bench(4).warm()

    def shares(seconds_of_first):
        used = Counter()
        for _ in range(2000):
            used[number := number_of(ticket := bench.send())] += 1
            bench.report(ticket, SERVED, 0.05 * (1 + number / 2) if number else seconds_of_first)
        return used

    used = shares(1.0)
    assert used[0] < 20
    assert max(used.values()) - min(used[n] for n in (1, 2, 3)) < 20
    assert shares(0.05)[0] > 250
    assert bench.cooled() == []


def test_max_concurrency_caps_an_endpoint():
    bench = Bench(2, options={"max_concurrency": 3}).warm()
    assert Counter(number_of(bench.send()) for _ in range(6)) == {0: 3, 1: 3}
    assert bench.send().lack is Lack.ENDPOINT


def test_tags_choose_a_sub_pool():
    bench = Bench(2)
    bench.ledger.add([endpoint(7, tags=["de", "home"])])
    assert {*bench.fetch(healthy, policy=replace(bench.policy, tags=frozenset({"de"})))} == {7}
    with pytest.raises(NoSuchEndpoint):
        bench.fetch(healthy, policy=replace(bench.policy, tags=frozenset({"de", "fr"})))


@pytest.mark.parametrize("outcome", [CLOSED, THROTTLED], ids=["endpoints", "routes"])
def test_choosing_does_not_step_over_a_cooling_pool(outcome, monkeypatch):
    bench = Bench(5000, cooldown=10**5, max_cooldown=10**5, failure_threshold=1)
    bench.warm(rounds=1)
    site = bench.ledger.sites.get("shop")
    for member in bench.members[50:]:
        breaker = member if outcome is CLOSED else bench.ledger.sites.route(site, member.label)
        bench.ledger.cool(breaker, outcome, bench.policy, 0, bench.now)
    looked_at, suits = [], Choice.suits
    monkeypatch.setattr(Choice, "suits", lambda self, m: looked_at.append(m) or suits(self, m))
    assert sorted(bench.fetch(healthy)[0] for _ in range(50)) == list(range(50))
    assert len(looked_at) == 50


class TestSessions:
    def test_stays_on_one_endpoint(self):
        bench = Bench(4).warm()
        assert len({bench.fetch(healthy, session="a")[0] for _ in range(10)}) == 1
        assert len({bench.fetch(healthy, session=key)[0] for key in range(4)}) == 4

    @pytest.mark.parametrize("outcome", [CLOSED, RESET, FORBIDDEN, UNREACHABLE])
    def test_moves_when_its_endpoint_fails(self, outcome):
        bench = Bench(4).warm()
        (home,) = bench.fetch(healthy, session="a")
        *there, elsewhere = bench.fetch(only({home}, outcome), session="a")
        assert there == [home] * 3
        assert bench.fetch(healthy, session="a") == [elsewhere] != [home]

    def test_waits_if_the_policy_says_so(self):
        bench = Bench(4, session_failover="wait").warm()
        (home,) = bench.fetch(healthy, session="a")
        bench.fetch(only({home}, CLOSED), session="a")
        assert bench.send(bench.need(session="a")).lack is Lack.SESSION
        bench.wait_for_deadline()
        assert bench.fetch(healthy, session="a") == [home]

    def test_does_not_wait_for_an_endpoint_that_it_never_used(self):
        bench = Bench(2, session_failover="wait")
        bench.report(first := bench.send(bench.need(session="a")), CLOSED)
        second = bench.send(bench.need(session="a"))
        assert second.member is not first.member
        assert second.moved_from is None

    def test_are_bounded(self, monkeypatch):
        monkeypatch.setattr(sessions, "MAX_SESSIONS", 10)
        bench = Bench(2)
        for key in range(100):
            bench.fetch(healthy, session=key)
        assert len(bench.pool.sessions) == 10


class TestDeadlines:
    def run(self, bench, ticket, headers_after=None, rate=0, limit=100):
        """The verdict on a download that never ends, and how long it took to come."""
        watch, start = Watch(bench.ledger, ticket, 180), bench.now
        while bench.now - start < limit:
            in_body = headers_after is not None and bench.now - start >= headers_after
            watch.bytes = rate * (bench.now - start - headers_after) if in_body else 0
            result = watch.review(bench.now, start + headers_after if in_body else None)
            if isinstance(result, Outcome):
                return result.sign, pytest.approx(bench.now - start, abs=0.02)
            bench.wait(result)
        return None

    def trial(self, typical, **options):
        bench = Bench(2)
        bench.report(bench.send(), SERVED, typical)
        return bench, bench.send(bench.need(**options))

    @pytest.mark.parametrize(("typical", "deadline"), [(0.01, 0.5), (4, 20)])
    def test_trial_deadline_follows_the_site(self, typical, deadline):
        assert self.run(*self.trial(typical)) == (Sign.OVERDUE, deadline)

    def test_with_nothing_to_compare_it_is_long_and_doubles(self):
        bench = Bench(3)
        for deadline in (10, 20, 40):
            ticket = bench.send()
            assert self.run(bench, ticket) == (Sign.OVERDUE, deadline)
            bench.report(ticket, Outcome(Sign.OVERDUE, RESET.cause))
        assert bench.cooled() == []

    def test_request_that_cannot_be_repeated_gets_the_whole_timeout(self):
        assert self.run(*self.trial(0.01, repeatable=False), limit=200) == (Sign.BROKEN, 180.2)

    def test_steady_download_is_left_alone(self):
        assert self.run(*self.trial(0.01), headers_after=0.1, rate=2000) is None

    def test_drip_through_a_proven_endpoint_is_cut(self):
        bench = Bench(1).warm()
        watch = Watch(bench.ledger, bench.send(), 180)
        watch.bytes = 100
        assert watch.review(bench.now + 10, bench.now).cause == "slow_body"

    def test_proven_endpoint_that_hangs_stops_getting_work(self):
        bench = Bench(4).warm()
        hung = bench.send()
        bench.fetch(healthy)
        assert self.run(bench, hung, limit=1) is None
        later = [bench.send() for _ in range(12)]
        assert all(isinstance(ticket, Ticket) for ticket in later)
        assert [ticket.trial for ticket in later if ticket.member is hung.member] == [True]
