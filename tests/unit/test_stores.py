"""One suite for both back ends, then what is particular to each."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import redis

from scrapy_proxycool import Cause, ConfigError, Phase, State, Transition
from scrapy_proxycool.core.states import HISTORY_LENGTH
from scrapy_proxycool.stores import open_store
from scrapy_proxycool.stores.base import Write


def write(writer="a", expected=0, left=60.0, label="proxy:1", new=State.COOLING, site=None):
    transition = Transition(
        endpoint=label,
        site=site,
        old=State.ELIGIBLE,
        new=new,
        cause=Cause.AUTH,
        phase=Phase.TUNNEL,
        evidence="407",
        pause=60.0,
    )
    return Write(transition, level=2.0, left=left, expected=expected, writer=writer)


@pytest.fixture(params=["sqlite", "redis"])
def connect(request, tmp_path):
    sqlite = request.param == "sqlite"
    location = str(tmp_path / "pool.db") if sqlite else request.getfixturevalue("redis_server").url
    opened = []
    yield lambda namespace="default": opened.append(open_store(location, namespace)) or opened[-1]
    for store in opened:
        store.close()


def test_record_comes_back_whole_with_a_duration(connect):
    connect().write(sent := write(site="::1"))
    (record,), _, complete = connect().read()
    assert (record.last, record.level, record.generation, complete) == (sent.last, 2, 1, True)
    assert 30 < record.left < 60
    assert connect("other").read()[0] == []


def test_of_many_writers_from_one_generation_exactly_one_wins(connect):
    stores = [connect() for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        records = list(threads.map(lambda n: stores[n].write(write(str(n))), range(8)))
    assert len({(record.writer, record.generation) for record in records}) == 1


def test_late_result_of_a_lease_that_passed_on_is_ignored(connect):
    store = connect()
    token = store.write(write("first", new=State.PROBE_ALLOWED)).generation
    store.write(write("second", token, new=State.PROBE_ALLOWED))
    record = store.write(write("first", token, new=State.ELIGIBLE))
    assert (record.writer, record.state) == ("second", "probe_allowed")
    assert store.write(write("operator", None, new=State.DISABLED)).state == "disabled"


def test_cursor_gives_only_the_news_and_history_is_bounded(connect):
    store = connect()
    store.write(write(label="old:1"))
    cursor = store.read()[1]
    for _ in range(2 * HISTORY_LENGTH):
        store.write(write())
    (record,), cursor, complete = store.read(cursor)
    assert (record.key, len(record.history), complete) == (("proxy:1", None), HISTORY_LENGTH, False)
    assert store.read(cursor)[0] == []


def test_counts_add_up(connect):
    for _ in range(2):
        connect().add_counts(
            {("proxy:1", None): {"served": 2}, ("proxy:1", "shop"): {"refused": 1}}
        )
    assert connect().counts() == {
        ("proxy:1", None): {"served": 4},
        ("proxy:1", "shop"): {"refused": 2},
    }


def test_redis_keys_are_namespaced_expire_and_ignore_the_local_clock(redis_server, monkeypatch):
    with (
        closing(open_store(redis_server.url, "shop")) as store,
        redis.from_url(redis_server.url) as client,
    ):
        store.write(write())
        store.add_counts({("proxy:1", None): {"served": 1}})
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
        assert store.read()[0][0].left > 30
        keys = client.keys()
        assert len(keys) == 4
        assert all(key.startswith(b"proxycool:shop:") and client.ttl(key) > 0 for key in keys)


@pytest.mark.parametrize(("step", "left"), [(3600, 0), (-3600, 60)])
def test_wall_clock_step_never_lengthens_a_stored_pause(tmp_path, monkeypatch, step, left):
    with closing(open_store(str(tmp_path / "db"), "default")) as store:
        store.write(write())
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + step)
        assert store.read()[0][0].left == left


@pytest.mark.parametrize(
    "location",
    [":s3cret@127.0.0.1:1", "redis://:s3cret@127.0.0.1:x", "redis://127.0.0.1:1?ssl=true"],
)
def test_bad_redis_url_is_refused_without_its_password(location):
    with pytest.raises(ConfigError, match="URL") as caught:
        open_store(location, "default")
    assert "s3cret" not in str(caught.value)


def test_busy_file_still_opens(tmp_path):
    open_store(path := str(tmp_path / "db"), "default").close()
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        with closing(open_store(path, "default")) as store:
            assert store.read()[0] == []


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: run_sql(path, "PRAGMA user_version = 2"), "format 2 is newer"),
        (lambda path: run_sql(path, "PRAGMA application_id = 0"), "another program's"),
        (lambda path: run_sql(path, "UPDATE records SET record = '{}'"), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: path.write_text("127.0.0.1:8080\n" * 100), "damaged"),
    ],
)
def test_newer_or_damaged_file_is_refused_and_left_as_it_is(tmp_path, spoil, message):
    path = tmp_path / "db"
    with closing(open_store(str(path), "default")) as store:
        store.write(write())
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=message):
        open_store(str(path), "default")
    assert path.read_bytes() == before


def test_format_1_still_opens(tmp_path, redis_server):
    dump = (Path(__file__).parents[1] / "formats" / "1.sql").read_text()
    run_sql(tmp_path / "db", dump)
    with (
        closing(sqlite3.connect(tmp_path / "db")) as db,
        redis.from_url(redis_server.url) as client,
    ):
        for key, text in db.execute("SELECT key, record FROM records"):
            client.set(f"proxycool:default:record:{key}", text)
        client.set("proxycool:default:epoch", "1 abc")
        client.hset("proxycool:default:counts:proxy:1 ", "served", 7)
    for location in (str(tmp_path / "db"), redis_server.url):
        with closing(open_store(location, "default")) as store:
            (record,) = store.read()[0]
            assert (record.state, record.level, len(record.history)) == ("disabled", 2, 2)
            assert json.dumps(store.counts()["proxy:1", None]) == '{"served": 7}'
