"""The manual's examples crawl. tests/unit/test_manual.py checks all that needs no crawl."""

import importlib
import json
import shutil

import pytest
from manual import ROOT, SPIDER_EXAMPLES, TEST_EXAMPLES
from programs import scrapy as run

# One process for all the spiders, since starting Scrapy takes longer than their crawls.
CRAWL_ALL = """
import json, sys
from pathlib import Path
from scrapy.crawler import CrawlerProcess
from scrapy.utils.spider import iter_spider_classes

proxies, *names = sys.argv[1:]
process = CrawlerProcess({
    "ADDONS": {"scrapy_proxycool.Addon": 500},
    "PROXYCOOL_PROXIES": [
        {"url": url, "country": country}
        for url, country in zip(proxies.split(","), ["de", "fr", "us", "us"])
    ],
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
})
crawlers = {name: process.create_crawler(*iter_spider_classes(__import__(name))) for name in names}
for crawler in crawlers.values():
    process.crawl(crawler)
process.start()
items = {name: each.stats.get_value("item_scraped_count") for name, each in crawlers.items()}
Path("items.json").write_text(json.dumps(items))
"""


def save(examples, folder):
    for name, code in examples.items():
        (folder / f"{name}.py").write_text(code.replace("//shop.example", "//127.0.0.1"))


def test_each_spider_scrapes_its_item(lab, tmp_path):
    save({**SPIDER_EXAMPLES, "crawl_all": CRAWL_ALL}, tmp_path)
    log = run(",".join(lab.proxy_urls), *SPIDER_EXAMPLES, cwd=tmp_path, module="crawl_all").stdout
    assert "ERROR" not in log
    items = json.loads((tmp_path / "items.json").read_text())
    assert items == dict.fromkeys(SPIDER_EXAMPLES, 1), log


@pytest.mark.parametrize("name", TEST_EXAMPLES)
def test_example_test_passes(name, lab, tmp_path, monkeypatch):
    save(TEST_EXAMPLES, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = vars(importlib.import_module(name))
    (test,) = (value for key, value in names.items() if key.startswith("test_"))
    test(proxycool_lab=lab)


def test_example_project_shows_a_recovery(tmp_path):
    project = shutil.copytree(ROOT / "example_project", tmp_path / "project")
    log = run("crawl", "catalog", cwd=project).stdout
    assert "'item_scraped_count': 505" in log
    assert "probe_allowed -> eligible" in log
    assert "ScrapyDeprecationWarning" not in log
