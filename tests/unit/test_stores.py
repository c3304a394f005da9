"""One suite for both back ends, then what is particular to each."""

import json
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import redis
from programs import Redis, eventually, free_port

from scrapy_proxycool import Cause, ConfigError, Phase, State, Transition
from scrapy_proxycool.core.states import HISTORY_LENGTH, UNLIMITED
from scrapy_proxycool.stores import open_store
from scrapy_proxycool.stores import redis as redis_store
from scrapy_proxycool.stores import sqlite as sqlite_store
from scrapy_proxycool.stores.base import Claim, Pace, StoreRefused, Write, decode
from scrapy_proxycool.stores.redis_errors import COMMANDS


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
    (record,) = connect().read()
    assert (record.last, record.level, record.generation) == (sent.last, 2, 1)
    assert 30 < record.left < 60
    assert connect("other").read() == []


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
    cursor = store.cursor()
    for _ in range(2 * HISTORY_LENGTH):
        store.write(write())
    (record,), cursor = store.news(cursor)
    assert (record.key, len(record.history)) == (("proxy:1", None), HISTORY_LENGTH)
    assert store.news(cursor)[0] == []


def test_counts_add_up(connect):
    for _ in range(2):
        connect().add_counts(
            {("proxy:1", None): {"served": 2}, ("proxy:1", "shop"): {"refused": 1}}
        )
    assert connect().counts() == {
        ("proxy:1", None): {"served": 4},
        ("proxy:1", "shop"): {"refused": 2},
    }


def test_counters_are_erased_singly_or_by_key_before_others_are_added(connect):
    store, one, whole = connect(), ("proxy:1", None), (None, "*run")
    connect("other").add_counts({whole: {"old": 1}})
    store.add_counts({one: {"kept": 1, "erased": 2, "set": 3}, whole: {"old": 4}})
    erased = [(one, "erased"), (one, "set"), (("absent:1", None), "set"), (whole, None)]
    for _ in range(2):
        store.add_counts({one: {"set": 5}, whole: {"new": 6}}, erased)
    counts = store.counts()
    assert counts[one].pop("erased", 0) == 0
    assert counts == {one: {"kept": 1, "set": 5}, whole: {"new": 6}}
    assert connect("other").counts() == {whole: {"old": 1}}


def test_redis_keys_are_namespaced_expire_and_ignore_the_local_clock(redis_server, monkeypatch):
    with (
        closing(open_store(redis_server.url, "shop")) as store,
        redis.from_url(redis_server.url) as client,
    ):
        store.write(write())
        store.add_counts({("proxy:1", None): {"served": 1}})
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
        assert store.read()[0].left > 30
        store.cursor()
        keys = client.keys()
        assert len(keys) == 4
        assert all(key.startswith(b"proxycool:shop:") and client.ttl(key) > 0 for key in keys)


@pytest.mark.parametrize(("step", "left"), [(3600, 0), (-3600, 60)])
def test_wall_clock_step_never_lengthens_a_stored_pause(tmp_path, monkeypatch, step, left):
    with closing(open_store(str(tmp_path / "db"), "default")) as store:
        store.write(write())
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + step)
        assert store.read()[0].left == left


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
            assert store.read() == []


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
            (record,) = store.read()
            assert (record.state, record.level, len(record.history)) == ("disabled", 2, 2)
            assert json.dumps(store.counts()["proxy:1", None]) == '{"served": 7}'


def test_scan_comes_in_batches_and_counts_can_leave_routes_out(connect, monkeypatch):
    for module in (sqlite_store, redis_store):
        monkeypatch.setattr(module, "BATCH", 10)
    store, other = connect(), connect("other")
    for number in range(100):
        store.write(write(site=f"site{number}"))
        other.write(write(site=f"other{number}"))
    batches = list(store.scan())
    assert max(map(len, batches)) < 30
    sites = {record.key[1] for batch in batches for record in batch}
    assert sites == {f"site{number}" for number in range(100)}
    store.add_counts({("proxy:1", None): {"served": 2}, ("proxy:1", "shop"): {"refused": 1}})
    assert store.counts(endpoints_only=True) == {("proxy:1", None): {"served": 2}}


def test_scan_for_some_endpoints_decodes_no_other_record(connect, monkeypatch):
    store, decoded = connect(), []
    for label in ("proxy:1", "proxy:10", None):
        store.write(write(label=label, site="shop"))
    store.write(write())
    for module in (sqlite_store, redis_store):
        monkeypatch.setattr(module, "decode", lambda *args: decoded.append(args) or decode(*args))
    keys = {record.key for batch in store.scan({"proxy:1"}) for record in batch}
    assert keys == {("proxy:1", None), ("proxy:1", "shop")}
    assert len(decoded) == 2


def waits(store, *claims, **options):
    return [vacancy.wait for vacancy in store.claim(claims, **options)]


def test_of_many_claims_at_once_only_as_many_as_there_are_places_are_granted(connect):
    stores = [connect() for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        asked = threads.map(lambda n: waits(stores[n], Claim("route", str(n), 3, 60)), range(8))
    granted, refused = (ordered := sorted(wait for (wait,) in asked))[:3], ordered[3:]
    assert granted == [0, 0, 0]
    assert all(30 < wait <= 60 for wait in refused)
    assert waits(connect("other"), Claim("route", "a", 3, 60)) == [0]


def test_a_place_is_renewed_given_back_or_left_to_lapse(connect):
    store, ann, bob = connect(), Claim("exit", "ann", 1, 60), Claim("exit", "bob", 1, 60)
    assert waits(store, ann) == waits(store, ann) == [0]
    assert waits(store, bob._replace(seconds=0)) > [0], "looking frees nobody else's place"
    assert waits(store, bob) > [0]
    store.claim([ann._replace(seconds=0)])
    assert waits(store, bob._replace(seconds=0.05)) == [0]
    time.sleep(0.06)
    assert store.claim([ann]) == [(0, 0)]
    assert store.claim([bob._replace(places=UNLIMITED)]) == [(1, 0)]


@pytest.mark.parametrize("together", [True, False])
def test_claims_made_together_take_all_their_places_or_none(connect, together):
    store = connect()
    store.claim([Claim("busy", "ann", 1, 60)])
    store.claim([Claim("free", "bob", 1, 60), Claim("busy", "bob", 1, 60)], together=together)
    assert (waits(store, Claim("free", "cy", 1, 60)) == [0]) == together


def test_wall_clock_step_back_prolongs_no_claim(tmp_path, monkeypatch):
    with closing(open_store(str(tmp_path / "db"), "default")) as store:
        store.claim([Claim("exit", "ann", 1, 5)])
        monkeypatch.setattr(time, "time", lambda now=time.time: now() - 3600)
        assert waits(store, Claim("exit", "bob", 1, 5)) == [0]


def test_the_latest_pace_of_each_key_is_kept(connect):
    store, shop = connect(), (None, "shop")
    store.write_pace(Pace(shop, 8.0, None, "a"))
    store.write_pace(account := Pace(("proxy:1", None), 2.0, 1, "a"))
    store.write_pace(cut := Pace(shop, 4.0, 3, "b"))
    paces, cursor = connect().paces()
    assert set(paces) == {account, cut}
    store.write_pace(lifted := Pace(shop, None, 3, "a"))
    paces, cursor = store.paces(cursor)
    assert (paces, store.paces(cursor)[0], connect("other").paces()[0]) == ([lifted], [], [])


def test_format_1_file_takes_claims_and_paces_and_stays_format_1(tmp_path):
    run_sql(path := tmp_path / "db", (Path(__file__).parents[1] / "formats" / "1.sql").read_text())
    with closing(open_store(str(path), "default")) as store:
        store.write_pace(pace := Pace((None, "shop"), 4.0, 1, "a"))
        assert (store.paces()[0], waits(store, Claim("exit", "ann", 1, 5))) == ([pace], [0])
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)


def use_everything(url):
    with closing(open_store(url, "shop")) as store:
        cursor = store.cursor()
        store.write(write(new=State.DISABLED))
        key = ("proxy:1", None)
        for erased in ([], [(key, "served")], [(key, None)]):
            store.add_counts({key: {"served": 1}}, erased)
        store.write_pace(Pace((None, "shop"), 4.0, 1, "a"))
        store.claim([Claim("exit", "ann", 1, 5), Claim("exit", "bob", 1, 0)])
        store.shelve("lost", {"a": "text", "b": None})
        assert store.read_shelf("lost") == store.look_up("lost", ["a"]) == {"a": "text"}
        assert (store.take("lost"), store.is_bare("lost")) == (["a"], True)
        return store.read(), store.news(cursor), store.counts(), store.paces(), store.now()


def test_an_acl_user_needs_the_documented_commands_and_no_others(redis_server):
    manual = (Path(__file__).parents[2] / "docs" / "guides.md").read_text()
    (rule,) = re.findall(r"^ACL SETUSER (.*?)\n```", manual, re.MULTILINE | re.DOTALL)
    assert re.findall(r"\+(\w+)", rule) == list(COMMANDS)
    url = f"redis://crawler:secret@127.0.0.1:{redis_server.port}/1"
    with redis.from_url(redis_server.url) as admin:
        admin.execute_command("ACL", "SETUSER", *rule.replace("default", "shop").split())
        assert all(use_everything(url))
        # The client sends UNWATCH only to clean up after a transaction that has failed.
        for command in sorted({*COMMANDS} - {"unwatch"}):
            admin.execute_command("ACL", "SETUSER", "crawler", f"-{command}")
            with pytest.raises(StoreRefused, match=rf"lacks a permission.*\+{command}"):
                use_everything(url)
            admin.execute_command("ACL", "SETUSER", "crawler", f"+{command}")
        admin.execute_command("ACL", "SETUSER", "crawler", "resetkeys", "~other:*")
        with pytest.raises(StoreRefused, match=re.escape("it needs ~proxycool:shop:*")):
            use_everything(url)


@pytest.mark.parametrize("login", ["", ":wr0ng@", "nobody:wr0ng@"])
def test_refused_login_is_named_without_the_password(redis_server, login):
    with redis.from_url(redis_server.url) as admin:
        admin.config_set("requirepass", "s3cret")
    with pytest.raises(StoreRefused, match="refused the login") as caught:
        use_everything(redis_server.url.replace("//", f"//{login}"))
    assert "wr0ng" not in str(caught.value)


class ClusterNode(Redis):
    def command(self):
        return [*super().command(), "--cluster-enabled", "yes", "--cluster-port", str(free_port())]


def test_cluster_is_named(tmp_path):
    def assert_named():
        for url in (node.url, node.url.replace("/0", "/1")):
            with pytest.raises(StoreRefused, match="cluster"):
                use_everything(url)

    with ClusterNode(tmp_path) as node, redis.from_url(node.url) as admin:
        assert_named()
        admin.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
        eventually(lambda: "cluster_state:ok" in str(admin.execute_command("CLUSTER", "INFO")))
        assert_named()
