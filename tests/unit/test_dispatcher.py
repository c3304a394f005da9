"""Waiting and waking, driven by Twisted's fake clock."""

import pytest
from bench import CLOSED, THROTTLED, Bench
from twisted.internet.task import Clock

from scrapy_proxycool.core.outcome import SERVED
from scrapy_proxycool.core.tickets import Block, Ticket, Trail
from scrapy_proxycool.core.waiting import Waiter
from scrapy_proxycool.crawl.driver import Dispatcher


class Desk:
    def __init__(self, size=1, max_outage=0, **policy):
        self.bench, self.clock = Bench(size, **policy), Clock()
        self.dispatcher = Dispatcher(self.bench.pool, self.clock, max_outage)
        self.answers, self.closed = {}, []
        self.dispatcher.on_hopeless = self.closed.append

    def ask(self, name, site="shop", **options):
        need = self.bench.need(site, **options)
        result = self.dispatcher.admit(need)
        if isinstance(result, Block):
            waiter = Waiter(need, self.clock.seconds() + need.policy.max_wait, lambda _: None)
            answer = self.dispatcher.wait(waiter, result)
            answer.addCallback(lambda result: self.answers.update({name: result}))
        else:
            self.answers[name] = result

    def finish(self, name, outcome):
        self.dispatcher.report(self.dispatcher.depart(self.answers.pop(name), 180), outcome)

    def fail_once(self, outcome=CLOSED, site="shop"):
        self.ask("first", site)
        self.finish("first", outcome)
        return self


def test_one_timer_wakes_exactly_one_request_at_the_deadline():
    desk = Desk(cooldown=5, max_cooldown=5).fail_once()
    for name in range(50):
        desk.ask(name)
    desk.clock.advance(4.99)
    assert [call.getTime() for call in desk.clock.getDelayedCalls()] == [5]
    assert desk.answers == {}
    desk.clock.advance(0.01)
    assert list(desk.answers) == [0]
    desk.finish(0, SERVED)
    assert list(desk.answers) == [49], "the two ends of a queue take turns"


def test_probe_is_a_safe_request_that_has_not_failed_before_if_one_waits():
    desk = Desk(cooldown=5, max_cooldown=5).fail_once()
    desk.ask("post", safe=False, repeatable=False)
    desk.ask("retry", trail=Trail())
    desk.ask("get")
    for expected in ("get", "retry", "post"):
        desk.clock.advance(5)
        assert list(desk.answers) == [expected]
        desk.finish(expected, CLOSED)


def test_wait_ends_at_max_wait():
    desk = Desk(cooldown=100, max_wait=7).fail_once()
    desk.ask("page")
    desk.clock.advance(7)
    assert isinstance(desk.answers["page"], Block)


def test_pages_of_a_dead_site_share_one_wait():
    desk = Desk(cooldown=100, max_wait=7).fail_once(THROTTLED)
    desk.clock.advance(8)
    desk.ask("late")
    assert isinstance(desk.answers["late"], Block)


def test_requests_for_other_sites_are_not_asked_when_one_site_stirs(monkeypatch):
    desk = Desk(cooldown=100)
    for number in range(500):
        desk.fail_once(THROTTLED, f"site{number}").ask(number, f"site{number}")
    desk.ask("free", "news")
    asked, admit = [], desk.bench.pool.admit
    monkeypatch.setattr(desk.bench.pool, "admit", lambda *a, **k: asked.append(a) or admit(*a, **k))
    desk.finish("free", SERVED)
    assert len(asked) <= 8
    assert desk.answers == {}


def test_woken_requests_keep_to_the_concurrency_limit():
    desk = Desk(2, capacity=2)
    for name in range(5):
        desk.ask(name)
    desk.finish(0, SERVED)
    assert len(desk.answers) == 2


def test_request_that_only_queues_for_capacity_outlives_its_deadline():
    desk = Desk(2, capacity=1, max_wait=1)
    desk.ask("out")
    ticket = desk.dispatcher.depart(desk.answers["out"], 180)
    desk.ask("queued")
    desk.clock.advance(2)
    desk.dispatcher.report(ticket, SERVED)
    assert isinstance(desk.answers["queued"], Ticket)


def test_probe_keeps_its_lease_while_it_sits_in_a_slot_queue():
    desk = Desk(cooldown=1, max_cooldown=1).fail_once()
    desk.ask("probe")
    desk.clock.advance(1)
    probe = desk.answers.pop("probe")
    desk.bench.pool.queued = lambda: [probe]
    desk.ask("other")
    desk.clock.pump([1] * 100)
    assert (desk.dispatcher.depart(probe, 180), desk.answers) == (probe, {})


def test_ticket_that_never_departs_is_taken_back():
    desk = Desk()
    desk.ask("lost")
    desk.ask("next")
    desk.clock.advance(10)
    assert isinstance(desk.answers["next"], Ticket)


@pytest.mark.parametrize(("max_outage", "closed"), [(20, ["proxycool_outage"]), (0, [])])
def test_lasting_outage_closes_the_spider(max_outage, closed):
    desk = Desk(max_outage=max_outage, cooldown=100).fail_once()
    desk.ask("page")
    desk.clock.advance(19)
    assert desk.closed == []
    desk.clock.advance(1)
    assert desk.closed == closed
