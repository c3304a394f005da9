import pytest
from bench import BOOTED, SITE, TIMEOUT, A, Bench, D, proxy

from scrapy_proxycool.core.choice.admission import GRACE
from scrapy_proxycool.core.pool import Limit, Rule

AT_SITE, ACCOUNT = (None, SITE), (A, None)
DELAY = Limit(Rule.ROUTE_DELAY, A, SITE, gap=2)
RATE = Limit(Rule.MAX_RATE, A, None, gap=2)
PLACES = Limit(Rule.ROUTE_CONCURRENCY, A, SITE, 4)
EXIT = Limit(Rule.SESSION_EXCLUSIVE, A, SITE)


def limited(limit):
    policy = {DELAY: {"route_delay": 2}, PLACES: {"route_concurrency": 4}}.get(limit, {})
    endpoint = proxy(0, max_rate=0.5 if limit is RATE else None)
    bench = Bench([endpoint], session_exclusive=limit is EXIT, **policy)
    bench.pool.restore(A)
    return bench, bench.pool.sharing, bench.send(bench.page(session="s"))


def next_start(bench):
    assert bench.serves(1)
    return bench.sent[-1].started - BOOTED


@pytest.mark.parametrize(
    ("limit", "scopes"),
    [(None, {}), (DELAY, {AT_SITE: 2}), (RATE, {ACCOUNT: 2}), (PLACES, {AT_SITE: 0}), (EXIT, {})],
)
def test_lease_names_the_limits_that_it_must_claim(limit, scopes):
    _, sharing, lease = limited(limit)
    assert (sharing.limits(lease), sharing.scopes(lease)) == ([limit] if limit else [], scopes)


@pytest.mark.parametrize(("limit", "scope"), [(DELAY, AT_SITE), (RATE, ACCOUNT)])
def test_each_worker_keeps_to_its_share_of_a_rate(limit, scope):
    bench, sharing, lease = limited(limit)
    assert sharing.workers(scope) is None
    sharing.share(scope, 3)
    assert (sharing.workers(scope), sharing.scopes(lease), next_start(bench)) == (3, {scope: 6}, 6)


@pytest.mark.parametrize(("workers", "places"), [(2, 2), (9, 1)])
def test_each_worker_keeps_to_its_share_of_the_concurrency(workers, places):
    bench, sharing, _ = limited(PLACES)
    sharing.share(AT_SITE, workers)
    assert sum(bool(bench.ask()) for _ in range(3)) == places - 1
    sharing.share(AT_SITE, 1)
    bench.settle()
    assert not bench.waiting


@pytest.mark.parametrize("limit", [DELAY, RATE])
def test_turn_is_timed_from_the_stores_answer(limit):
    bench, sharing, lease = limited(limit)
    bench.wait(1)
    sharing.confirm(lease, [limit], bench.now)
    assert (lease.started, lease.expires) == (bench.now, bench.now + TIMEOUT + GRACE)
    assert next_start(bench) == 3


@pytest.mark.parametrize("limit", [DELAY, RATE])
def test_recalled_lease_has_used_no_turn_but_waits_for_the_other_workers(limit):
    bench, sharing, lease = limited(limit)
    sharing.recall(lease, [limit])
    for until in (1.5, 0.5):
        sharing.close(limit, BOOTED + until)
    assert next_start(bench) == 1.5


def test_place_is_needed_until_the_lease_ends():
    bench, sharing, lease = limited(PLACES)
    assert sharing.is_needed(PLACES, lease)
    bench.report(lease)
    assert not sharing.is_needed(PLACES, lease)


@pytest.mark.parametrize("limit", [PLACES, EXIT])
def test_page_waits_while_other_workers_have_every_place(limit):
    bench, sharing, lease = limited(limit)
    bench.release(lease)
    for _ in range(2):
        sharing.close(limit)
    assert (bench.ask(bench.page(session="s")), sharing.is_needed(limit, lease)) == (None, False)
    sharing.reopen(limit)
    bench.settle()
    assert not bench.waiting


def test_session_that_has_its_exit_to_itself_need_not_share_the_delay():
    bench = Bench(1, route_delay=2, session_exclusive=True)
    bench.pool.sharing.share(AT_SITE, 3)
    bench.crawl(bench.pages(2, session="s"))
    assert bench.sent[-1].started == BOOTED + 2


def test_exit_is_needed_until_the_session_ends():
    bench, sharing, lease = limited(EXIT)
    bench.report(lease)
    sharing.reopen(EXIT)
    assert sharing.is_needed(EXIT, lease)
    bench.pool.end_session("s")
    assert not sharing.is_needed(EXIT, lease)


def test_recalled_lease_leaves_its_move_for_the_next_to_announce():
    bench = Bench(2).warm()
    bench.cool(home := bench.attempt(page=bench.page(session="s")).endpoint.label)
    bench.pool.sharing.recall(lease := bench.send(bench.page(session="s")), [])
    assert (lease.moved_from, bench.send(bench.page(session="s")).moved_from) == (None, home)


@pytest.mark.parametrize("scope", [AT_SITE, ACCOUNT])
def test_adopted_pace_only_slows(scope):
    bench = Bench(1).warm()
    queued = bench.ask()
    for rate in (1, 0.25, 4):
        bench.pool.sharing.adopt_pace(scope, rate, None)
    lease = bench.depart(queued)
    assert (bench.pool.sharing.scopes(lease), bench.ask()) == ({scope: 4}, None)


def test_learned_rate_is_split_anew_when_the_workers_change():
    bench = Bench(1).warm()
    sharing = bench.pool.sharing
    sharing.adopt_pace(AT_SITE, 6, 2)
    assert (bench.site().pace, sharing.workers(AT_SITE)) == (6, 2)
    sharing.share(AT_SITE, 3)
    assert bench.site().pace == 4
    sharing.adopt_pace(AT_SITE, 1, 6)
    assert bench.site().pace == 2


def test_unlisted_endpoint_has_no_share():
    sharing = Bench(1).pool.sharing
    sharing.share((D, None), 2)
    sharing.adopt_pace((D, None), 1, 2)
    assert sharing.workers((D, None)) is None


def resumed(endpoints, **policy):
    first = Bench([proxy(0, "us")], **policy)
    lease = first.attempt(page=first.page(session="secret", tags=["us"]))
    saved = first.pool.saved_sessions()
    assert "secret" not in repr(saved)
    bench = Bench([proxy(number, "us") for number in endpoints], seed=1, **policy)
    bench.pool.resume_sessions(saved, bench.now)
    return bench, lease, saved


def test_session_survives_a_restart():
    bench, before, saved = resumed(range(9))
    assert bench.pool.saved_sessions() == saved
    lease = bench.send(bench.page(session="secret", tags=["us"]))
    assert (lease.endpoint.label, lease.session_id, lease.moved_from) == (
        A,
        before.session_id,
        None,
    )


def test_resumed_session_keeps_its_exit_to_itself_until_it_is_released():
    bench, *_ = resumed([0], session_exclusive=True)
    assert bench.ask(bench.page(session="other")) is None
    bench.wait(10)
    assert bench.waiting
    bench.pool.end_session("secret")
    bench.settle()
    assert not bench.waiting


def test_resumed_session_whose_endpoint_has_gone_moves_or_is_lost():
    bench, *_ = resumed([1])
    assert bench.send(bench.page(session="secret", tags=["us"])).moved_from == A
    bench, *_ = resumed([1], session_failover="fail")
    assert bench.ask(bench.page(session="secret", tags=["us"])).message.endswith(
        f"{A} has left the list"
    )
