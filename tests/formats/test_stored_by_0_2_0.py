"""What version 0.2.0 stored opens whole, under today's labels. `0.2.0/write.py` wrote the files."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from programs import Redis
from scrapy.settings import Settings

from scrapy_proxycool.commands.stored import stored_cost
from scrapy_proxycool.config import Config
from scrapy_proxycool.core.labels import Labels
from scrapy_proxycool.stores import open_store
from scrapy_proxycool.stores.base import Claim
from scrapy_proxycool.stores.labelled import for_command, for_crawl

FILES = Path(__file__).parent / "0.2.0"
OLD_LABEL = re.compile(r":8080#[0-9a-f]{8}\b")
WORKING = ("one", "two", "three")


def second_week(folder, **settings):
    result = folder / "result"
    arguments = [sys.executable, FILES / "weekly.py", "second", result, json.dumps(settings)]
    crawl = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=120)
    assert (crawl.returncode, "ERROR" in crawl.stderr) == (0, False), crawl.stderr
    assert not OLD_LABEL.search(crawl.stderr + result.read_text())
    return json.loads(result.read_text())


def test_a_jobdir_and_its_store(tmp_path):
    first = json.loads((FILES / "jobdir.json").read_text())
    job = shutil.copytree(FILES / "jobdir", tmp_path / "job")
    second = second_week(tmp_path, JOBDIR=str(job))

    assert second["reason"] == "finished"
    assert second["at_start"] == [["eligible", True]] * 3 + [["cooling", False]]
    assert second["pace"] == pytest.approx(10, rel=0.5)
    claimed = {page["exit"] for url, page in first["pages"].items() if "rare.test" in url}
    assert {second["pages"]["http://rare.test/again"]["exit"]} == set(WORKING) - claimed
    for user in ("kim", "lee", "max"):
        page = second["pages"][f"http://shop.test/account/{user}"]
        login = first["pages"][f"http://shop.test/login/{user}"]
        assert (page["exit"], page["session_moved"]) == (login["exit"], False)
    assert "destination_http" in second["pages"]["http://shop.test/erring"]["causes"]

    with closing(open_store(str(job / "proxycool.sqlite3"), "default")) as store:
        counts = for_command(store, Labels()).counts()
    assert stored_cost(counts)[0]["cost"] == first["cost"][0]["cost"] + second["cost"]
    # Without the list, the commands know each login by the label that the crawl noted.
    assert {label for label, site in counts if label and not site} == set(second["labels"])


def test_a_redis_store(tmp_path):
    first = json.loads((FILES / "redis.json").read_text())
    config = Config(Settings(runpy.run_path(FILES / "weekly.py")["SETTINGS"]), None)
    *working, unpaid = (each.label for each in config.load_endpoints())
    shutil.copy(FILES / "dump.rdb", tmp_path)
    with Redis(tmp_path) as server, closing(open_store(server.url, "default")) as stored:
        store = for_crawl(stored, config.labels)
        records, counts, (paces, _) = store.read(), store.counts(), store.paces()
        turns = store.claim(
            [Claim(f"route_delay:{each} rare.test", "us", 1, 1) for each in working]
        )

    assert {each.key[0]: each.state for each in records if each.key[0]} == {unpaid: "cooling"}
    for row in first["status"]:
        if row["scope"] == "endpoint":
            assert counts[config.labels.label(row["label"]), None] == row["counts"]
    assert stored_cost(counts) == first["cost"]
    assert [(each.key[1], each.rate) for each in paces] == [("busy.test", pytest.approx(10, 0.5))]
    claimed = {page["exit"] for url, page in first["pages"].items() if "rare.test" in url}
    assert {name for name, turn in zip(WORKING, turns, strict=True) if turn.wait} == claimed
