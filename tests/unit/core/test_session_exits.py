import pytest
from bench import (
    BANNED,
    BUSY,
    OTHER,
    PAGE_ERROR,
    RESET,
    SITE,
    UNAVAILABLE,
    A,
    B,
    Bench,
    come_back_in,
    gateway,
    proxy,
)

from scrapy_proxycool.core import sessions
from scrapy_proxycool.core.events import GiveUp, Notice, Reason
from scrapy_proxycool.core.outcome import SERVED


def settled(bench, key="s", site=SITE):
    return bench.attempt(page=bench.page(site, session=key))


def test_session_keeps_its_endpoint_across_sites():
    bench = Bench(4).warm()
    assert bench.serves(bench.pages(6, session="s") + bench.pages(6, OTHER, session="s"))
    assert len(bench.shares()) == 1
    assert {lease.moved_from for lease in bench.sent} == {None}


def test_session_has_an_endpoint_for_each_set_of_tags():
    bench = Bench([proxy(0, "us"), proxy(1, "de")])
    leases = [bench.attempt(page=bench.page(session="s", tags=[tag])) for tag in ("us", "de") * 2]
    assert [(each.endpoint.label, each.moved_from) for each in leases] == [(A, None), (B, None)] * 2


def test_gateway_keeps_one_exit_for_a_session_and_takes_a_new_one_otherwise():
    bench = Bench([gateway()])
    ids = [settled(bench, key).session_id for key in ("s", "s", "t", None, None)]
    assert ids[0] == ids[1]
    assert len(set(ids)) == 4
    assert all(len(each) == 8 and each.isdigit() for each in ids)
    assert Bench(1).send().session_id == ""


def test_session_moves_freely_until_the_site_has_seen_it():
    bench = Bench(2, session_failover="fail").warm()
    failed = bench.attempt(RESET, page=bench.page(session="s"))
    retry = bench.attempt(page=failed.page)
    assert (retry.endpoint != failed.endpoint, retry.moved_from) == (True, None)


def test_move_is_announced_once():
    bench = Bench(2).warm()
    home = settled(bench).endpoint.label
    bench.cool(home)
    assert [settled(bench).moved_from for _ in range(2)] == [home, None]
    assert bench.sent[-1].endpoint.label != home


def test_waiting_session_stays_for_its_endpoint():
    bench = Bench(2, session_failover="wait").warm()
    home = settled(bench).endpoint
    ends = bench.cool(home.label).pause + bench.now
    assert bench.serves(bench.pages(1, session="s"))
    assert (bench.sent[-1].endpoint, bench.sent[-1].started) == (home, pytest.approx(ends))


def test_waiting_session_says_what_it_waited_for():
    bench = Bench(2, session_failover="wait", max_wait=2, max_outage=0).warm()
    bench.cool(settled(bench).endpoint.label)
    [end] = bench.crawl(bench.pages(1, session="s"))
    assert end == GiveUp(Reason.WAIT, "gave up after 2.0s of waiting for its session's proxy")


def test_waiting_session_moves_when_its_endpoint_is_disabled():
    bench = Bench(2, session_failover="wait").warm()
    bench.cool(home := settled(bench).endpoint.label)
    bench.ask(page := bench.page(session="s"))
    bench.pool.disable(home, "")
    bench.settle()
    assert bench.depart(bench.answers[page]).moved_from == home


@pytest.mark.parametrize(
    ("why", "change"),
    [
        ("is cooling", lambda bench, label: bench.cool(label)),
        ("is cooling", lambda bench, label: bench.attempt(come_back_in(9), label)),
        ("is disabled", lambda bench, label: bench.pool.disable(label, "")),
        ("has left the list", lambda bench, label: bench.pool.update([], [label], bench.now)),
    ],
)
def test_failing_session_is_lost_rather_than_moved_until_it_is_released(why, change):
    bench = Bench(2, session_failover="fail").warm()
    change(bench, home := settled(bench).endpoint.label)
    lost = GiveUp(Reason.SESSION_LOST, f"the session cannot go on, since {home} {why}")
    assert bench.crawl(bench.pages(2, session="s")) == [lost, lost]
    bench.pool.end_session("s")
    assert settled(bench).moved_from is None


@pytest.mark.parametrize(
    ("failover", "failure", "moves"),
    [
        ("move", RESET, True),
        ("move", UNAVAILABLE, False),
        ("move", BUSY, False),
        ("wait", RESET, False),
    ],
)
def test_session_on_a_gateway_moves_by_taking_a_new_id(failover, failure, moves):
    bench = Bench([gateway()], session_failover=failover, learn_pace=False)
    first = settled(bench)
    retry = bench.attempt(page=bench.attempt(failure, page=bench.page(session="s")).page)
    assert (retry.session_id != first.session_id, bool(retry.moved_from)) == (moves, moves)


def test_late_failure_of_an_old_exit_does_not_move_the_session_again():
    bench = Bench([gateway()])
    settled(bench)
    first, second = (bench.send(bench.page(session="s")) for _ in range(2))
    bench.report(first, RESET)
    moved = settled(bench)
    bench.report(second, RESET)
    assert settled(bench).session_id == moved.session_id


def test_queued_lease_follows_its_session():
    bench = Bench([gateway()])
    settled(bench)
    kept, swapped = (bench.ask(bench.page(session="s")) for _ in range(2))
    assert bench.depart(kept) is kept
    bench.report(kept, RESET)
    assert bench.depart(swapped).session_id != kept.session_id


def test_banned_session_moves_without_losing_its_page():
    bench = Bench(2).warm()
    home = settled(bench).endpoint
    bench.network = lambda lease: BANNED if lease.endpoint == home else SERVED
    assert bench.serves(bench.pages(1, session="s"))
    assert bench.cooled == [(home.label, SITE)]


@pytest.mark.parametrize(("failover", "failure"), [("fail", BANNED), ("move", PAGE_ERROR)])
def test_one_bad_page_does_not_cost_a_session_its_exit(failover, failure):
    bench = Bench(2, session_failover=failover).warm()
    settled(bench)
    bad = bench.page(session="s")
    bench.network = lambda lease: failure if lease.page is bad else SERVED
    bench.crawl([bad])
    assert bench.cooled == []


def test_reported_block_moves_a_session_on_a_gateway():
    bench = Bench([gateway()])
    lease = settled(bench)
    bench.pool.report_block(lease, BANNED, bench.now)
    assert settled(bench).session_id != lease.session_id


def test_exclusive_sessions_share_no_endpoint_and_the_surplus_waits():
    bench = Bench(3, session_exclusive=True, max_wait=10, max_outage=10).warm()
    homes = [settled(bench, key).endpoint for key in range(3)]
    assert len(set(homes)) == 3
    late = bench.start([bench.page(session=key) for key in (3, 4)])
    bench.wait(60)
    assert (bench.waiting, bench.closed) == (set(late), None)
    [notice] = bench.of(Notice)
    assert notice.text.startswith(f"Sessions at {SITE} are waiting")
    bench.pool.end_session(1)
    bench.settle()
    assert bench.answers[late[0]].endpoint == homes[1]


def test_exclusive_endpoint_still_serves_other_sites_and_plain_pages():
    bench = Bench(1, session_exclusive=True)
    settled(bench)
    assert bench.serves_now([bench.page(OTHER, session="t"), bench.page()], 1)


def test_gateway_has_room_for_every_exclusive_session():
    bench = Bench([gateway()], session_exclusive=True)
    assert bench.serves_now([bench.page(session=key) for key in range(4)], 1)


def test_idle_session_gives_up_its_endpoint_and_is_then_lost():
    bench = Bench(1, session_exclusive=True, session_failover="fail")
    settled(bench)
    bench.wait(100)
    settled(bench)
    used = bench.now
    assert bench.serves(bench.pages(1, session="t"))
    assert bench.sent[-1].started == pytest.approx(used + sessions.IDLE_SECONDS)
    assert bench.ask(bench.page(session="s")).message.endswith("has gone to another session")


def test_session_with_a_download_under_way_is_not_idle(monkeypatch):
    monkeypatch.setattr(sessions, "IDLE_SECONDS", 10)
    bench = Bench(1, session_exclusive=True).warm()
    bench.send(bench.page(session="s"))
    bench.ask(page := bench.page(session="t"))
    bench.wait(50)
    assert bench.waiting == {page}


def test_session_that_moves_frees_its_endpoint():
    bench = Bench(2, session_exclusive=True).warm()
    home = settled(bench).endpoint
    pause = bench.cool(home.label).pause
    settled(bench)
    bench.wait(pause)
    assert settled(bench, "t").endpoint == home


def test_longest_unused_session_is_forgotten(monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 2)
    bench = Bench([gateway()])
    ids = [settled(bench, key).session_id for key in "abacab"]
    assert ids[0] == ids[2] == ids[4]
    assert ids[1] != ids[5]


def test_exclusive_sessions_that_want_each_others_site_do_not_deadlock():
    bench = Bench(1, session_exclusive=True)
    assert bench.serves([bench.page(SITE, session=1), bench.page(OTHER, session=2)])
    assert bench.serves([bench.page(OTHER, session=1), bench.page(SITE, session=2)])
