"""The source and the place that the report gives for a label."""

import json
from pathlib import Path

from scrapy.settings import Settings

from scrapy_proxycool.config import Config
from scrapy_proxycool.crawl.origins import find_origins
from scrapy_proxycool.testing import Lab


def origins(**settings):
    """By port."""
    config = Config(Settings(settings), None)
    found = find_origins(config, endpoints := config.load_endpoints())
    assert "s3cret" not in json.dumps(found)
    return {
        each.port: ["{source}, {place}".format_map(origin) for origin in found[each.label]]
        for each in endpoints
    }


def rented():
    return ["not a proxy", "127.0.0.1:5", "127.0.0.1:1"]


def test_lines_and_entries_are_counted_as_the_user_sees_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("# March\n\n127.0.0.1:2:ann:s3cret\r\n127.0.0.1:3:ann:s3cret\n")
    Path("b.csv").write_text("Our proxies\nhost,port\n127.0.0.1,4\n")
    sources = ["a.txt", {"path": "b.csv", "user": "bob", "password": "s3cret"}, rented]
    assert origins(PROXYCOOL_PROXIES=["127.0.0.1:1"], PROXYCOOL_SOURCE=sources) == {
        1: ["PROXYCOOL_PROXIES, entry 1", "rented(), entry 3"],
        2: ["a.txt, line 3"],
        3: ["a.txt, line 4"],
        4: ["b.csv, line 3"],
        5: ["rented(), entry 2"],
    }


def test_pages_and_lists_at_one_host_are_told_apart_without_their_urls():
    pages = {
        "/s3cret": json.dumps({"next": "/more", "results": ["127.0.0.1:1", "127.0.0.1:2"]}),
        "/more": json.dumps({"next": None, "results": ["127.0.0.1:3"]}),
        "/other": "\n127.0.0.1:4",
    }
    with Lab(proxies=0, pages=pages) as lab:
        name = f"the list at {lab.url('').removeprefix('http://')}"
        assert origins(PROXYCOOL_SOURCE=[lab.url("/s3cret"), lab.url("/other")]) == {
            1: [f"{name} (source 1), page 1, entry 1"],
            2: [f"{name} (source 1), page 1, entry 2"],
            3: [f"{name} (source 1), page 2, entry 1"],
            4: [f"{name} (source 2), line 2"],
        }
