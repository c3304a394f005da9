"""Whatever the order of calls, the rules hold. The bench checks that each wait is answered once."""

from collections import Counter

from bench import (
    ADVERT,
    BAD_LOGIN,
    BANNED,
    BUSY,
    DEAD,
    DENIED,
    NOT_FOUND,
    OTHER,
    OVERDUE,
    PAGE_ERROR,
    RESET,
    SITE,
    THROTTLED,
    UNAVAILABLE,
    UNREACHABLE,
    A,
    Bench,
    come_back_in,
    proxy,
)
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from scrapy_proxycool.core.events import Changed, Verdict
from scrapy_proxycool.core.outcome import NOTHING, SERVED
from scrapy_proxycool.core.pool import Lease
from scrapy_proxycool.core.states import NEXT_STATE, State

RESULTS = [
    *(SERVED, NOTHING, NOT_FOUND, ADVERT, DEAD, BAD_LOGIN, BUSY, DENIED, UNREACHABLE, RESET),
    *(OVERDUE, BANNED, THROTTLED, come_back_in(40), UNAVAILABLE, PAGE_ERROR),
]
POLICIES = [
    {},
    {"control_requests": False},
    {"route_delay": 1},
    {"tiers": ("cheap", "dear")},
    {"session_exclusive": True},
    {"session_failover": "wait"},
]
COOLDOWN, MAX_COOLDOWN = 2, 20


class Calls(RuleBasedStateMachine):
    @initialize(
        policy=st.sampled_from(POLICIES),
        threshold=st.integers(1, 3),
        size=st.integers(1, 3),
        warm=st.booleans(),
    )
    def open(self, policy, threshold, size, warm):
        endpoints = [proxy(0, "cheap"), proxy(1, "dear"), proxy(2, "cheap", rotating=True)]
        self.bench = bench = Bench(
            endpoints[:size],
            capacity=6,
            cooldown=COOLDOWN,
            max_cooldown=MAX_COOLDOWN,
            failure_threshold=threshold,
            max_outage=0,
            **policy,
        )
        bench.crawl(4 * warm)
        bench.answers.clear()
        self.out = []

    def depart(self):
        while self.bench.answers:
            page, lease = self.bench.answers.popitem()
            if isinstance(lease, Lease):
                if departed := self.bench.depart(lease):
                    self.out.append(departed)
                else:
                    self.bench.ask(page)

    @rule(
        count=st.integers(1, 4),
        site=st.sampled_from([SITE, SITE, OTHER]),
        fields=st.sampled_from([{}, {}, {"safe": False}, {"session": 1}, {"session": 2}]),
        leaves=st.booleans(),
    )
    def ask(self, count, site, fields, leaves):
        for page in self.bench.pages(count, site, **fields):
            self.bench.ask(page)
        if leaves:
            self.depart()

    @precondition(lambda self: self.out)
    @rule(first=st.integers(0, 5), count=st.integers(1, 4), result=st.sampled_from(RESULTS))
    def report(self, first, count, result):
        bench = self.bench
        bench.network = lambda lease: result
        for _ in range(min(count, len(self.out))):
            lease = self.out.pop(first % len(self.out))
            stale = [each.key for each in lease.generations if not lease.is_current(each)]
            is_lone = not lease.page.attempts  # or it would rightly speak for its earlier attempts
            before = [bench.state(*key) for key in stale]
            verdict = bench.report(lease, result)
            assert not is_lone or [bench.state(*key) for key in stale] == before
            if verdict is Verdict.RETRY:
                bench.ask(lease.page)
        self.depart()

    @precondition(lambda self: self.out)
    @rule()
    def release(self):
        self.bench.release(self.out.pop())

    @rule(seconds=st.sampled_from([0.1, 1, 3, 25]))
    def wait(self, seconds):
        self.bench.wait(seconds)
        self.depart()

    @rule(disable=st.booleans())
    def operate(self, disable):
        self.bench.pool.disable(A, "") if disable else self.bench.pool.enable(A)
        self.bench.settle()

    @invariant()
    def never_two_probes(self):
        current = [each for each in self.out if self.bench.pool.is_current(each)]
        live = [each for each in current if each.expires > self.bench.now]
        assert max(Counter(key for each in live for key in each.probes).values(), default=0) <= 1

    @invariant()
    def capacity_holds(self):
        statuses = self.bench.pool.site_status(self.bench.now).values()
        assert sum(each.in_flight for each in statuses) <= 6
        assert sum(each.waiting for each in statuses) == len(self.bench.waiting)

    def teardown(self):
        if not (bench := getattr(self, "bench", None)):
            return
        states = {}
        for change in bench.of(Changed):
            step = change.transition
            assert step.old is states.get((step.endpoint, step.site), State.ELIGIBLE)
            assert step.new is NEXT_STATE[step.old, change.event]
            states[step.endpoint, step.site] = step.new
        for cooling in bench.coolings:
            assert COOLDOWN <= cooling.pause <= MAX_COOLDOWN or cooling.pause == 40
        self.nothing_wedges(bench)

    def nothing_wedges(self, bench):
        bench.network, bench.closed = lambda lease: SERVED, None
        for label in bench.labels:
            bench.pool.enable(label)
        for _ in range(200):
            bench.wait(5)
            self.depart()
            while self.out:
                bench.report(self.out.pop())
                self.depart()
            if not (bench.waiting or bench.withheld):
                break
        assert (bench.waiting, bench.withheld) == (set(), {})
        bench.wait(2 * MAX_COOLDOWN)
        assert bench.serves([bench.page(SITE), bench.page(OTHER)])


TestCalls = Calls.TestCase
TestCalls.settings = settings(max_examples=40, stateful_step_count=25)
