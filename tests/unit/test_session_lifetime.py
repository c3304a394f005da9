"""Who has which exit, and for how long: in one worker, in a fleet and across runs."""

import pytest
from virtual_fleet import ANY, SITE, proxies

from scrapy_proxycool import Cause, ConfigError, Phase
from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.core.events import Reason
from scrapy_proxycool.core.labels import Labels
from scrapy_proxycool.core.outcome import SERVED, Outcome, Reach, Sign
from scrapy_proxycool.core.pool import Page
from scrapy_proxycool.core.sessions import IDLE_SECONDS
from scrapy_proxycool.crawl.saved_sessions import FILE_NAME, SavedSessions
from scrapy_proxycool.stores.base import StoreError

DEAD = Outcome(Sign.PROXY_FAILED, Cause.CONNECTION, Phase.CONNECT, "refused", Reach.PROXY)
GATEWAY = parse_url("user-{session}:secret@gate.test:80").with_options({"rotating": True})


def exclusive(fleet, count, **policy):
    return fleet.join(proxies(count), session_exclusive=True, **policy)


def test_later_sessions_wait_past_max_wait_and_hold_up_no_live_one(fleet):
    worker = exclusive(fleet, 2, max_wait=5, max_outage=5)
    ann, bob = worker.get("ann"), worker.get("bob")
    late = [worker.fetch(f"late{number}") for number in range(3)]
    fleet.run(60)
    assert ann.label != bob.label
    assert worker.get("ann").label == ann.label
    assert worker.get(), "a page outside any session"
    assert worker.get("late0", site="news.test")
    assert late == [[], [], []]
    (notice,) = worker.notices
    assert notice.startswith(f"Sessions at {SITE} are waiting")
    worker.release("ann")
    worker.release("bob")
    fleet.run(1)
    assert sorted(page[0].label for page in late if page) == sorted([ann.label, bob.label])


def test_sessions_behind_a_placeholder_do_not_wait_for_each_other(fleet):
    worker = fleet.join([GATEWAY], session_exclusive=True)
    assert len({worker.get(key).id for key in ("ann", "bob", "cy", "ann")}) == 3


def test_a_released_sessions_queued_request_keeps_off_the_freed_exit(fleet):
    worker = exclusive(fleet, 1)
    worker.get("ann")
    queued = worker.driver.ask(Page(SITE, "http://shop.test/", worker.policy, ANY, "ann"))
    worker.release("ann")
    assert worker.get("bob")
    assert worker.pool.depart(queued, worker.driver.now(), 60) is None


@pytest.mark.parametrize("failover", ["move", "wait", "fail"])
def test_an_idle_session_loses_its_exit_and_learns_of_it(fleet, failover):
    worker = exclusive(fleet, 2, session_failover=failover)
    ann, _ = worker.get("ann"), worker.get("bob")
    cy = worker.fetch("cy")
    fleet.run(IDLE_SECONDS - 10)
    assert worker.get("bob")
    assert not cy
    fleet.run(10)
    assert cy[0].label == ann.label
    worker.release("bob")
    again = worker.get("ann")
    if failover == "move":
        assert again.moved_from == ann.label != again.label
    elif failover == "wait":
        assert again is None
    else:
        assert again.reason is Reason.SESSION_LOST


def test_sessions_that_want_each_others_exits_do_not_wait_for_ever(fleet):
    worker = exclusive(fleet, 1)
    worker.get("ann")
    worker.get("bob", site="news.test")
    pages = [worker.fetch("ann", site="news.test"), worker.fetch("bob")]
    fleet.run(3 * IDLE_SECONDS)
    assert all(page[0].outcome is SERVED for page in pages)


def test_fail_sends_no_step_from_a_new_address_until_the_session_is_released(fleet):
    worker = fleet.join(proxies(3), session_failover="fail")
    home = worker.get("ann").label
    fleet.network = lambda lease: DEAD if lease.endpoint.label == home else SERVED
    page = worker.fetch("ann")
    fleet.run(60)
    assert page[0].reason is worker.get("ann").reason is Reason.SESSION_LOST
    assert {each.label for each in fleet.sent} == {home}
    worker.release("ann")
    assert worker.get("ann").label != home


def test_fail_lets_a_session_that_was_never_served_look_for_an_exit(fleet):
    worker = exclusive(fleet, 3, session_failover="fail")
    fleet.network = lambda lease: SERVED if len(fleet.sent) == 2 else DEAD
    assert worker.get("ann").moved_from is None


def test_a_fleet_shares_no_exit_and_its_waiting_sessions_are_idle(fleet):
    first, second = exclusive(fleet, 3), exclusive(fleet, 3)
    pages = {(w, key): w.fetch(key) for key in ("ann", "bob") for w in (first, second)}
    fleet.run(5)
    withdrawn = first.withdrawn + second.withdrawn
    fleet.run(60)
    assert len({each.label for each in fleet.sent}) == len(fleet.sent) == 3
    assert first.withdrawn + second.withdrawn == withdrawn
    ((waiter, _),) = (key for key, page in pages.items() if not page)
    assert "are waiting" in waiter.notices[0]
    (first if waiter is second else second).release("ann")
    fleet.run(2)
    assert all(pages.values())


def test_a_dead_workers_exit_passes_on_and_is_lost_to_it_if_it_returns(fleet):
    first, second = (exclusive(fleet, 1, session_failover="fail") for _ in range(2))
    first.get("ann")
    bob = second.fetch("bob")
    first.store.is_cut_off = True
    fleet.run(3)
    assert not bob
    fleet.run(3)
    assert bob
    first.store.is_cut_off = False
    fleet.run(2)
    assert first.get("ann").reason is Reason.SESSION_LOST


def test_without_the_store_others_exits_stay_theirs(fleet):
    first, second = exclusive(fleet, 1), exclusive(fleet, 1)
    first.get("ann")
    second.get("bob")
    fleet.failure = StoreError("gone")
    fleet.run(30)
    assert first.get("ann")
    assert {each.session for each in fleet.sent} == {"ann"}


def test_a_move_is_told_though_the_first_exit_tried_was_another_workers(fleet):
    first, second = exclusive(fleet, 4), exclusive(fleet, 4)
    home = second.get("ann").label
    for key in ("bob", "cy", "dee"):
        first.get(key)
    second.pool.disable(home, "retired")
    page = second.fetch("ann")
    fleet.run(2)
    first.release("cy")
    fleet.run(3)
    assert second.withdrawn
    assert page[0].moved_from == home


def restart(fleet, worker, folder, endpoints, reason="shutdown", **policy):
    worker.stop()
    SavedSessions(folder / "job", worker.driver, Labels()).save(reason)
    successor = fleet.join(endpoints, **policy)
    SavedSessions(folder / "job", successor.driver, Labels())
    return successor


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "job").mkdir()
    return tmp_path


def test_sessions_keep_endpoint_and_id_through_restarts_and_no_key_is_stored(fleet, folder):
    endpoints, keys = [*proxies(3), GATEWAY], [("s3cret", number) for number in range(8)]
    worker = fleet.join(endpoints)
    before = [worker.get(key) for key in keys]
    for _ in range(2):  # a run that never meets them passes them on
        worker = restart(fleet, worker, folder, endpoints)
    assert "s3cret" not in (folder / "job" / FILE_NAME).read_text()
    after = [worker.get(key) for key in reversed(keys)][::-1]
    assert [(e.label, e.id, e.moved_from) for e in after] == [(e.label, e.id, None) for e in before]


@pytest.mark.parametrize("failover", ["move", "wait", "fail"])
def test_a_session_resumed_without_its_endpoint_says_so(fleet, folder, failover):
    home = (worker := fleet.join(proxies(1))).get("ann").label
    result = restart(fleet, worker, folder, proxies(2)[1:], session_failover=failover).get("ann")
    if failover == "fail":
        assert result.message.endswith(f"{home} has left the list")
    else:
        assert result.moved_from == home


@pytest.mark.parametrize("reason", ["shutdown", "finished"])
def test_an_unfinished_jobs_exits_are_kept_for_its_sessions(fleet, folder, reason):
    (worker := exclusive(fleet, 1)).get("ann")
    worker = restart(fleet, worker, folder, proxies(1), reason, session_exclusive=True)
    bob = worker.fetch("bob")
    fleet.run(1)
    assert bool(bob) == (reason == "finished")
    worker.release("ann")
    fleet.run(1)
    assert bob


def test_format_1_of_the_sessions_file_opens(fleet, tmp_path):
    (tmp_path / FILE_NAME).write_text(
        '{"format": 1, "sessions": [{"digest":'
        ' "730dab2f916909135655c26ae4eb83f2fd87699fa01ad4a06cb78f136a7f4afa",'
        ' "tags": [], "label": "p2.test:80", "id": "12345678", "settled": true,'
        ' "moved_from": null, "lost": null, "sites": ["shop.test"]}]}'
    )
    SavedSessions(tmp_path, (worker := exclusive(fleet, 4)).driver, Labels())
    assert worker.get("ann")[1:5] == ("p2.test:80", "ann", "12345678", None)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "damaged"), ('{"format": 1, "sessions": [{}]}', "damaged"), ('{"format": 2}', "format")],
)
def test_an_unreadable_sessions_file_is_refused(fleet, tmp_path, text, message):
    (tmp_path / FILE_NAME).write_text(text)
    with pytest.raises(ConfigError, match=message):
        SavedSessions(tmp_path, fleet.join(proxies(1)).driver, Labels())
