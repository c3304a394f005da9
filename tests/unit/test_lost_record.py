"""The record of lost pages without a crawl: its shelves, its requests and its command."""

import json
import shutil
import sqlite3
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pytest
import scrapy
from scrapy.exceptions import UsageError
from scrapy.http import JsonRequest
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import Settings
from scrapy.utils.test import get_crawler

from scrapy_proxycool import State
from scrapy_proxycool.commands import losses
from scrapy_proxycool.commands import lost as command
from scrapy_proxycool.commands.advice import Adviser
from scrapy_proxycool.config import Config
from scrapy_proxycool.crawl import site_notes
from scrapy_proxycool.crawl.lost_keys import fresh, keys_of
from scrapy_proxycool.crawl.packing import CannotPack, Packer
from scrapy_proxycool.crawl.requeue import take_batch
from scrapy_proxycool.crawl.tally import POOL
from scrapy_proxycool.stores import open_store
from scrapy_proxycool.stores.base import KEEP_FOR
from scrapy_proxycool.stores.lost import RUNS, LostPage, Run, lost_shelf, read_page, requeued_shelf

URL = "http://127.0.0.9/p"


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    is_file = request.param == "sqlite"
    return str(tmp_path / "store") if is_file else request.getfixturevalue("redis_server").url


@pytest.fixture
def store(tmp_path):
    with closing(open_store(str(tmp_path / "store"), "default")) as store:
        yield store


def entry(**fields):
    page = LostPage("a.test", "wait", "why", URL, "GET", "parse", [], 0, False, True, None, "{}")
    return page._replace(**fields).text()


def test_workers_that_requeue_at_once_take_each_page_once_and_leave_it_on_the_record(location):
    keys = [str(number) for number in range(1700)]

    def work(_):
        with closing(open_store(location, "default")) as own:
            return [key for batch in iter(lambda: take_batch(own, "shop"), None) for key in batch]

    with closing(open_store(location, "default")) as store, ThreadPoolExecutor(3) as threads:
        store.shelve(lost_shelf("shop"), dict.fromkeys(keys, entry(method="POST")))
        store.shelve(requeued_shelf("shop"), dict.fromkeys([*keys, "served since"], ""))
        assert take_batch(store, "other") is None
        assert sorted(key for each in threads.map(work, range(3)) for key in each) == sorted(keys)
        pages = list(map(read_page, store.read_shelf(lost_shelf("shop")).values()))
    assert [page.may_be_delivered for page in pages] == [True] * len(keys)
    with closing(open_store(location, "another")) as store:
        assert store.is_bare(lost_shelf("shop"))


def test_an_older_store_gains_shelves_and_loses_nothing(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "formats/1/store.sqlite3", str(tmp_path))

    def rows():
        with closing(sqlite3.connect(path)) as db:
            return [db.execute(f"SELECT * FROM {t}").fetchall() for t in ("records", "counts")]

    before = rows()
    with closing(open_store(path, "default")) as store:
        store.shelve("shelf", {"key": "text"})
    with closing(open_store(path, "default")) as store:
        assert store.read_shelf("shelf") == {"key": "text"}
    assert all(before)
    assert rows() == before


def test_notes_on_sites_are_bounded_in_age_and_number(store, monkeypatch):
    monkeypatch.setattr(site_notes, "MAX_SITES", 2)
    ages = {"old": KEEP_FOR + 1, "third": 30, "second": 20, "first": 10}
    notes = {site: json.dumps([time.time() - age, age]) for site, age in ages.items()}
    store.shelve("notes", {**notes, "damaged": "{"})
    kept, dropped = site_notes.read_notes(store, "notes")
    assert (kept, dropped) == ({"second": 20, "first": 10}, {"old", "third", "damaged"})


# Requests


class Book(scrapy.Item):
    title = scrapy.Field()


@dataclass
class Shelf:
    books: list


class Shop(scrapy.Spider):
    name = "shop"

    def book(self, response):
        pass

    failed = lambda self, failure: None  # noqa: E731


SHOP = Shop()
IN_STORE, IN_JOBDIR = Packer(SHOP, may_pickle=False), Packer(SHOP, may_pickle=True)


@pytest.mark.parametrize("packer", [IN_STORE, IN_JOBDIR])
def test_a_request_comes_back_whole(packer):
    request = JsonRequest(
        URL,
        callback=SHOP.book,
        errback=SHOP.failed,
        data={"é": 1},
        cookies={"a": "b"},
        priority=7,
        cb_kwargs={"shelf": Shelf([Book(title="x")]), "tag": {"pickle": "no"}},
        meta={1: (b"\xff", {2.5}), "at": [datetime.now(timezone.utc), date.min, Decimal("1.10")]},
    )
    rebuilt = packer.unpack(packer.pack(request))
    assert rebuilt.to_dict(spider=SHOP) == request.to_dict(spider=SHOP)


def test_a_pickle_is_written_and_read_only_in_jobdir():
    request = scrapy.Request(URL, meta={"share": Fraction(1, 3)})
    text = IN_JOBDIR.pack(request)
    assert IN_JOBDIR.unpack(text).meta == request.meta
    with pytest.raises(CannotPack, match="read only from JOBDIR"):
        IN_STORE.unpack(text)
    with pytest.raises(CannotPack, match="holds a Fraction"):
        IN_STORE.pack(request)


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"callback": print}, "callback is not a method"),
        ({"callback": NO_CALLBACK}, "media pipeline"),
        ({"meta": {"f": lambda: None}}, "cannot be pickled"),
    ],
)
def test_what_cannot_be_serialised_says_why(fields, why):
    with pytest.raises(CannotPack, match=why):
        IN_JOBDIR.pack(scrapy.Request(URL, **fields))


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"_class": "fractions:Fraction"}, "no item or request"),
        ({"meta": {"item": ["fractions:Fraction", {"dict": []}]}}, "no item or request"),
        ({"callback": "renamed"}, "no method renamed"),
        ({"callback": "__init__"}, "no method"),
        ({"url": "data:,text"}, "not http"),
        ({"meta": {"unknown": 1}}, "cannot be rebuilt"),
    ],
)
def test_a_stored_request_is_not_trusted(fields, why):
    text = json.dumps(json.loads(IN_STORE.pack(scrapy.Request(URL))) | fields)
    with pytest.raises(CannotPack, match=why):
        IN_STORE.unpack(text)


def test_a_retry_has_its_pages_keys_and_a_repeat_with_other_arguments_has_its_own():
    crawler = get_crawler(Shop, {"TWISTED_REACTOR": None})
    first = scrapy.Request(URL, cb_kwargs={"n": 1})
    retry = first.replace(
        headers={"Proxy-Authorization": "Basic abc", "Cookie": "from=jar", "X-Own": "kept"},
        meta={"retry_times": 2, "proxy": "http://ann:pw@127.0.0.1:1", "download_latency": 1},
    )
    clean = fresh(retry, crawler)
    assert (clean.meta, list(clean.headers)) == ({}, [b"X-Own"])
    whole, exact = keys_of(first, crawler)
    assert keys_of(retry, crawler) == (whole, exact)
    other = keys_of(first.replace(cb_kwargs={"n": 2}), crawler)
    assert (other[0] == whole, other[1] == exact) == (True, False)


# The command


@pytest.fixture
def lost(store, tmp_path, monkeypatch, capsys):
    config = Config(Settings({"PROXYCOOL_STORE": tmp_path / "store"}), None)
    monkeypatch.setattr(command, "config_of", lambda *_: config)
    monkeypatch.setattr(losses, "SILENCE", 0.3)

    def run(**options):
        usual = dict.fromkeys(("spider", "site", "json", "requeue", "unsafe", "forget"))
        return command.lost(None, Namespace(**usual | options)), capsys.readouterr().out

    return run


def note_runs(store, *runs):
    store.shelve(RUNS, {str(number): json.dumps(Run(*run)) for number, run in enumerate(runs)})


@pytest.mark.parametrize(
    ("runs", "said"),
    [
        ([("shop", 1, 2, "finished")], None),
        ([("shop", 1, 2, "shutdown")], "closed early (shutdown)"),
        ([("shop", 1, 2, None)], "was killed"),
        ([("shop", 1, 2, None), ("shop", 3, 4, "finished")], None),
        ([("shop", 1, 3, None), ("shop", 2, 4, "finished")], "was killed"),
        ([("news", 1, 2, "shutdown"), ("shop", 3, 4, "finished")], "last run of news"),
        ([("shop", 1, 2, "finished", "jobs/1")], "add -s JOBDIR=jobs/1"),
    ],
)
def test_exit_status_tells_of_each_spiders_last_run(store, lost, runs, said):
    note_runs(store, *runs)
    status, text = lost()
    assert status == bool(said)
    assert (said or "No lost pages") in text
    lost(forget=True)
    assert lost()[0] == 0


def test_a_run_that_is_still_going_is_no_trouble(store, lost, monkeypatch):
    note_runs(store, ("shop", 1, time.time() + 60, None))
    beat = ("shop", 1, time.time() + 61, None)
    monkeypatch.setattr(losses.time, "sleep", lambda _: note_runs(store, beat))
    assert lost() == (0, "No lost pages.\n")


def test_requeue_and_forget_choose_by_spider_site_and_safety(store, lost):
    note_runs(store, ("shop", 1, 2, "finished"), ("news", 1, 2, "finished"))
    pages = {
        "get": entry(),
        "elsewhere": entry(site="b.test"),
        "post": entry(method="POST", may_be_delivered=True),
        "lambda": entry(request=None, obstacle="why"),
    }
    store.shelve(lost_shelf("shop"), pages)
    store.shelve(lost_shelf("news"), {"get": entry()})

    status, text = lost(requeue=True, spider="shop", site="a.test", json=True)
    assert json.loads(text) == {"requeued": 1, "may_be_delivered": 1, "unserialised": 1}
    assert (status, set(store.read_shelf(requeued_shelf("shop")))) == (0, {"get"})
    assert store.is_bare(requeued_shelf("news"))
    lost(requeue=True, unsafe=True)
    assert set(store.read_shelf(requeued_shelf("shop"))) == {"get", "elsewhere", "post"}
    status, text = lost(json=True)
    assert (status, sum(page["requeued"] for page in json.loads(text)["pages"])) == (1, 4)

    lost(forget=True, site="a.test")
    assert [page["site"] for page in json.loads(lost(json=True)[1])["pages"]] == ["b.test"]
    with pytest.raises(UsageError):
        lost(forget=True, requeue=True)


@pytest.mark.parametrize("as_json", [False, True])
def test_stored_text_is_inert_in_the_terminal(store, lost, as_json):
    note_runs(store, ("shop", 1, 2, "\x1b[2J"))
    store.shelve(lost_shelf("shop"), {"key": entry(why="\x1b]0;x\x07[red]", url="\x9b2J")})
    _, text = lost(json=as_json)
    assert "[red]" in text
    assert text.replace("\n", "").isprintable()


def test_a_damaged_entry_is_listed_and_can_be_forgotten(store, lost):
    note_runs(store, ("shop", 1, 2, "finished"))
    store.shelve(lost_shelf("shop"), {"good": entry(), "bad": "{"})
    status, text = lost(json=True)
    assert (status, [page["cause"] for page in json.loads(text)["pages"]]) == (
        1,
        ["wait", "damaged"],
    )
    lost(forget=True)
    assert store.is_bare(lost_shelf("shop"))


@pytest.mark.parametrize(
    ("counts", "advice", "why"),
    [
        ({"served": 90, "altered_pages": 1, "false_pages": 1}, "replace", "added a script"),
        ({"served": 3, "false_pages": 4, "faults": 1}, "replace", "4 false pages"),
        ({"served": 90, "false_pages": 2, "faults": 2}, "watch", "2 false pages"),
        ({"served": 3, "false_pages": 4}, "keep", ""),  # a page that every proxy got
    ],
)
def test_advice_on_proxies_that_give_false_pages(counts, advice, why):
    given = Adviser({POOL: {"runs": 1}}).advise(State.ELIGIBLE, counts, [])
    assert given.advice == advice
    assert why in given.why
