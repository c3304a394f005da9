"""Whatever happens, in whatever order, the rules hold."""

from collections import Counter

import bench
from bench import Bench
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from scrapy_proxycool.core.outcome import NOTHING, SERVED, Outcome
from scrapy_proxycool.core.states import HISTORY_LENGTH, NEXT_STATE, State
from scrapy_proxycool.core.tickets import Ticket

OUTCOMES = [SERVED, NOTHING, *(each for each in vars(bench).values() if isinstance(each, Outcome))]
COOLDOWN, MAX_COOLDOWN = 2, 20


class PoolMachine(RuleBasedStateMachine):
    @initialize(size=st.integers(1, 3), threshold=st.integers(1, 3), rotating=st.booleans())
    def build(self, size, threshold, rotating):
        self.bench = Bench(
            size,
            options={"rotating": rotating, "max_concurrency": 4},
            cooldown=COOLDOWN,
            max_cooldown=MAX_COOLDOWN,
            failure_threshold=threshold,
            disable_after=2,
        )
        self.out, self.retries = [], []

    @rule(site=st.sampled_from("ab"), session=st.sampled_from([None, 1]), times=st.integers(1, 5))
    def send(self, site, session, times):
        for _ in range(times):
            need = self.retries.pop() if self.retries else self.bench.need(site, session=session)
            if isinstance(ticket := self.bench.send(need), Ticket):
                assert all(each.window for each in ticket.generations)
                self.out.append(ticket)

    @precondition(lambda self: self.out)
    @rule(data=st.data(), outcome=st.sampled_from(OUTCOMES), retry=st.booleans())
    def report(self, data, outcome, retry):
        ticket = self.out.pop(data.draw(st.integers(0, len(self.out) - 1)))
        lost = ticket not in self.bench.pool.tickets
        stale = [each for each in ticket.generations if lost or not ticket.is_current(each)]
        before = [self.health(each) for each in stale]
        comparing = ticket.need.trail and ticket.need.trail.suspicions
        self.bench.pool.report(ticket, outcome, self.bench.now)
        if not comparing:  # a success may prove an earlier, current attempt wrong
            assert [self.health(each) for each in stale] == before
        if retry and outcome is not SERVED:
            self.retries.append(ticket.need)

    @rule(seconds=st.sampled_from([0.1, 3, 25, 200]))
    def wait(self, seconds):
        self.bench.wait(seconds)

    @rule(data=st.data(), enable=st.booleans())
    def operate(self, data, enable):
        label = data.draw(st.sampled_from(self.bench.members)).label
        self.bench.pool.enable(label) if enable else self.bench.pool.disable(label, "test")

    def health(self, breaker):
        strikes = dict(breaker.strikes or {})
        return breaker.state, breaker.generation, breaker.level, breaker.window, strikes

    @invariant()
    def never_two_probes_and_never_past_a_limit(self):
        tickets = self.bench.pool.tickets
        for breaker in self.bench.ledger.breakers():
            current = sum(t.generations.get(breaker) == breaker.generation for t in tickets)
            assert current == breaker.load <= breaker.window
            assert breaker.state is not State.PROBE_ALLOWED or current <= 1
        assert all(member.in_flight <= 4 for member in self.bench.members)

    @invariant()
    def no_record_is_lost(self):
        ledger = self.bench.ledger
        assert list(ledger.members.values()) == self.bench.members
        assert +ledger.counts == Counter(member.state for member in self.bench.members)
        assert all(len(each.history) <= HISTORY_LENGTH for each in ledger.breakers())

    @invariant()
    def transitions_follow_the_table_and_pauses_are_bounded(self):
        for change in self.bench.ledger.changes:
            transition = change.transition
            assert NEXT_STATE[transition.old, change.event] is transition.new
            if transition.new is State.COOLING:
                assert transition.cause
                assert COOLDOWN <= transition.pause <= MAX_COOLDOWN or transition.pause == 30
                assert transition.scope != "endpoint" or transition.cause != "destination_http"
        self.bench.ledger.changes.clear()

    @invariant()
    def nothing_stays_cooling_past_its_deadline(self):
        for each in self.bench.ledger.breakers():
            assert each.state is not State.COOLING or each.deadline > self.bench.now

    @invariant()
    def rotations_match_the_members(self):
        for rotation in self.bench.ledger.rotations:
            filed = {m: tier for tier, ring in enumerate(rotation.rings) for m in ring.members}
            assert filed == {m: m.tier for m in self.bench.members if m.tier is not None}

    def teardown(self):
        """Left alone, every endpoint that is not disabled takes work again."""
        if not hasattr(self, "bench"):
            return
        self.bench.wait(1000)
        self.bench.wait(1000)
        if any(member.state is not State.DISABLED for member in self.bench.members):
            assert isinstance(self.bench.send(self.bench.need("a")), Ticket)


TestPool = PoolMachine.TestCase
TestPool.settings = settings(max_examples=200, stateful_step_count=60)
