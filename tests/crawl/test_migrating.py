"""One project, crawled with scrapy-rotating-proxies and again after following docs/migrating.md."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from programs import scrapy as run

from scrapy_proxycool.testing import Fault

BEFORE = """
ROTATING_PROXY_LIST = PROXIES[:2]
ROTATING_PROXY_LIST_PATH = "proxies.txt"
ROTATING_PROXY_BACKOFF_BASE = 0.1
ROTATING_PROXY_BACKOFF_CAP = 0.2
ROTATING_PROXY_PAGE_RETRY_TIMES = 2
ROTATING_PROXY_CLOSE_SPIDER = False
ROTATING_PROXY_LOGSTATS_INTERVAL = 10
ROTATING_PROXY_BAN_POLICY = "shop.Policy"
"""
MIDDLEWARES = """
DOWNLOADER_MIDDLEWARES = {
    "rotating_proxies.middlewares.RotatingProxyMiddleware": 610,
    "rotating_proxies.middlewares.BanDetectionMiddleware": 620,
}
"""
AFTER = """
ADDONS = {"scrapy_proxycool.Addon": 500}
PROXYCOOL_PROXIES = PROXIES[:2]
PROXYCOOL_SOURCE = "proxies.txt"
PROXYCOOL_COOLDOWN = 0.1
PROXYCOOL_MAX_COOLDOWN = 0.2
PROXYCOOL_MAX_ATTEMPTS = 3
PROXYCOOL_MAX_OUTAGE = 0
LOGSTATS_INTERVAL = 10
PROXYCOOL_CLASSIFIER = "shop.Policy"
"""
SHOP = """
import scrapy
from rotating_proxies.policy import BanDetectionPolicy


class Policy(BanDetectionPolicy):
    def response_is_ban(self, request, response):
        return super().response_is_ban(request, response) or b"robot" in response.body


class Shop(scrapy.Spider):
    name = "shop"

    async def start(self):
        self.pages = iter(self.settings["PAGES"])
        yield self.following()

    def following(self):
        for url, meta in self.pages:
            return scrapy.Request(url, meta=meta, errback=self.failed)

    def exception_is_ban(self, request, exception):
        self.crawler.stats.set_value("asked_about_exception", True)
        return True

    def parse(self, response):
        yield {"url": response.url, "blocked": b"robot" in response.body}
        yield self.following()

    def failed(self, failure):
        yield self.following()
"""


def test_moved_project_crawls_the_same_and_is_told_what_it_left_behind(proxycool_lab, tmp_path):
    pytest.importorskip("rotating_proxies")
    lab, blocked = proxycool_lab, Fault.answer(body=b"Are you a robot?")
    once = {"block": blocked, "empty": Fault.answer(body=b""), "cut": Fault.truncate()}

    def script(hit):
        if hit.path.endswith(("never", "impatient")):
            return blocked
        is_first = all(each.path != hit.path for each in lab.hits)
        return once.get(hit.path.rpartition("/")[2]) if is_first else None

    def crawl(stage, settings, one_retry):
        metas = {f"good{number}": {} for number in range(8)} | {name: {} for name in once}
        metas |= {"own": {"proxy": None}, "impatient": one_retry, "never": {}}
        pages = [(lab.url(f"/{stage}/{name}"), meta) for name, meta in metas.items()]
        common = f"SPIDER_MODULES = ['shop']\nPROXIES = {lab.proxy_urls}\nPAGES = {pages}\n"
        quiet = "TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = RETRY_ENABLED = False\n"
        (tmp_path / f"{stage}.py").write_text(common + quiet + settings)
        (tmp_path / "scrapy.cfg").write_text(f"[settings]\ndefault = {stage}\n")
        log = run("crawl", "shop", "-O", "items.json", cwd=tmp_path).stdout
        assert "'asked_about_exception': True" in log, log
        items = json.loads((tmp_path / "items.json").read_text())
        hits = [hit for hit in lab.hits if hit.path.startswith(f"/{stage}/")]
        assert [hit.path for hit in hits if hit.proxy is None] == [f"/{stage}/own"]
        sent = Counter(hit.path.rpartition("/")[2] for hit in hits if hit.fault)
        return {item["url"].rpartition("/")[2]: item["blocked"] for item in items}, sent, log

    lab.script = script
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "proxies.txt").write_text("# ours\n" + "\n".join(lab.proxy_urls))
    old_items, old_sent, _ = crawl("before", BEFORE + MIDDLEWARES, {"max_proxies_to_try": 1})
    items, sent, log = crawl("after", BEFORE + AFTER, {"proxycool": {"max_attempts": 2}})

    assert sent == old_sent == {"block": 1, "empty": 1, "cut": 1, "impatient": 2, "never": 3}
    assert len(items) == 12
    assert old_items == {**items, "impatient": True, "never": True}
    manual = (Path(__file__).parents[2] / "docs/migrating.md").read_text()
    replacements = re.findall(r"^\| `(ROTATING_PROXY_\w+)`[^|]*\|[^`]*`(\w+)`", manual, re.M)
    assert len(replacements) == BEFORE.count("ROTATING_PROXY_")
    for output in (log, run("proxycool", "check", cwd=tmp_path).stdout):
        warned = re.findall(r"(?i:warning): (\w+) is not read; replace it with (\w+)", output)
        assert sorted(warned) == sorted(replacements), output
