from dataclasses import replace
from random import Random

import pytest
from bench import BAD_LOGIN, CLOSED, CUT_BODY, RESET, THROTTLED, Bench

from scrapy_proxycool.core.outcome import NOTHING, SERVED
from scrapy_proxycool.core.policy import Policy
from scrapy_proxycool.core.pool import LEASE
from scrapy_proxycool.core.tickets import Block, Ticket


def due_a_probe(**policy):
    bench = Bench(1, **policy)
    bench.report(bench.send(), CLOSED)
    bench.wait_for_deadline()
    return bench


def send_all(bench):
    tickets = []
    while isinstance(ticket := bench.send(), Ticket):
        tickets.append(ticket)
    return tickets


def test_untried_endpoint_takes_one_request_and_has_no_credit():
    bench = Bench(1)
    (trial,) = send_all(bench)
    assert not bench.report(trial, RESET).charged
    assert bench.members[0].state == "cooling"


def test_sixteen_failures_are_one_transition_and_a_late_success_is_inert():
    bench = Bench(1).warm()
    *tickets, late = send_all(bench)
    verdicts = [bench.report(ticket, RESET) for ticket in tickets]
    bench.report(late, SERVED)
    assert len(bench.cooled()) == 1
    assert bench.members[0].state == "cooling"
    assert [each.charged for each in verdicts] == [True, True] + [False] * 13


def test_each_cause_has_its_own_count_and_policy():
    bench = Bench(1, causes={"slow_body": {"cooldown": 100, "failure_threshold": 2}}).warm()
    for outcome in (RESET, BAD_LOGIN, CUT_BODY, RESET):
        bench.report(bench.send(), outcome)
    assert bench.cooled() == []
    bench.report(bench.send(), CUT_BODY)
    (transition,) = bench.cooled()
    assert (transition.cause, transition.phase) == ("slow_body", "body")
    assert 100 <= transition.pause <= 125


def test_one_probe_then_one_more_request_per_success():
    bench = due_a_probe()
    widths = []
    for _ in range(5):
        tickets = send_all(bench)
        widths.append(len(tickets))
        for ticket in tickets:
            bench.report(ticket, SERVED)
    assert widths == [1, 1, 2, 4, 8]


def test_probe_without_a_verdict_is_offered_again():
    bench = due_a_probe()
    bench.report(bench.send(), NOTHING)
    assert bench.members[0].state == "probe_allowed"
    assert bench.send().probes


def test_lost_probe_passes_on_and_its_late_result_is_ignored():
    bench = due_a_probe()
    lost = bench.send()
    bench.wait(180 + LEASE - 1)
    assert isinstance(bench.send(), Block)
    bench.wait(2)
    assert bench.send().probes
    bench.report(lost, SERVED)
    assert bench.members[0].state == "probe_allowed"


def test_failed_probes_are_free_and_lengthen_the_pause_up_to_the_bound():
    bench = due_a_probe(cooldown=1, max_cooldown=10)
    for _ in range(6):
        assert not bench.report(bench.send(), RESET).charged
        bench.wait_for_deadline()
    pauses = [each.pause for each in bench.cooled()]
    assert pauses[:4] == sorted(pauses[:4])
    assert all(8 <= pause <= 10 for pause in pauses[3:])
    assert len(set(pauses)) == len(pauses), "jitter remains at the bound"


def test_a_costly_failure_earns_a_longer_pause():
    instant, costly = (Policy().pause(0, wasted, Random(0)) for wasted in (0, 30))
    assert 5 <= instant <= 6.25
    assert 30 < costly < 45


def test_successes_lower_the_level_and_idle_time_does_not():
    bench = due_a_probe()
    bench.report(bench.send(), SERVED)
    bench.wait(86_400)
    assert bench.members[0].level == 1
    bench.warm(rounds=5)
    assert bench.members[0].level == pytest.approx(0.5)


@pytest.mark.parametrize(("asked", "pause"), [(40, 40), (10**9, 300)])
def test_only_retry_after_exceeds_max_cooldown_and_is_capped(asked, pause):
    bench = Bench(4, max_cooldown=10).warm()
    bench.report(bench.send(), replace(THROTTLED, retry_after=asked))
    assert [(each.scope, each.pause) for each in bench.cooled()] == [("route", pause)]


def test_only_a_lasting_auth_failure_disables_and_enable_goes_through_a_probe():
    bench = due_a_probe(disable_after=3)
    for outcome in (BAD_LOGIN, BAD_LOGIN, CLOSED, BAD_LOGIN, BAD_LOGIN):
        bench.report(bench.send(), outcome)
        bench.wait_for_deadline()
    bench.report(bench.send(), BAD_LOGIN)
    bench.wait(10**6)
    assert bench.members[0].state == "disabled"
    bench.pool.enable(bench.members[0].label)
    (probe,) = send_all(bench)
    assert probe.probes


def test_queued_ticket_moves_off_an_endpoint_that_has_cooled():
    bench = Bench(2, failure_threshold=1).warm()
    queued = bench.pool.admit(bench.need(), bench.now, may_probe=True)
    other, same = bench.send(), bench.send()
    bench.report(same, CLOSED)
    assert same.member is queued.member
    assert bench.pool.depart(queued, bench.now, 10).member is other.member


def test_removed_endpoint_keeps_its_record_for_a_while():
    bench = Bench(1)
    (member,) = bench.members
    bench.pool.disable(member.label, "test")
    for away, state in ((60, "disabled"), (7200, "eligible")):
        bench.ledger.remove([member.label], 0)
        bench.ledger.forget_removed(away)
        bench.ledger.add([member.endpoint])
        assert bench.ledger.members[member.label].state == state
