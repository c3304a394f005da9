"""The guides together in one project, and what `check` tells a team that has many spiders."""

import json
import re
import shlex
from argparse import ArgumentParser
from types import SimpleNamespace

from manual import ROOT
from programs import free_port, scrapy
from prometheus_client.parser import text_string_to_metric_families
from scrapy import Spider
from scrapy.settings import Settings

from scrapy_proxycool.commands import Command

GUIDES = (ROOT / "docs/guides.md").read_text()
QUIET = """
SPIDER_MODULES = ["shop_spiders"]
ADDONS = {"scrapy_proxycool.Addon": 500}
TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False
"""


def example(text, heading, language):
    return re.search(rf"# {heading}\n.*?```{language}\n(.*?)```", text, re.DOTALL)[1]


def write_project(folder, settings, spiders):
    (folder / "scrapy.cfg").write_text("[settings]\ndefault = shop_settings\n")
    (folder / "shop_settings.py").write_text(QUIET + settings)
    (folder / "shop_spiders.py").write_text("import scrapy\n" + spiders)


SHOP = '''
class Shop(scrapy.Spider):
    name = "shop"
    proxycool_policy = {"sites": {"127.0.0.2": {"tiers": ["dear"]}}}

    def parse(self, response):
        """
        @url http://127.0.0.1:1/book
        @meta {"proxycool": {"country": "de"}}
        @proxied tag=cheap
        """
        assert "Emma" in response.text

    def parse_bank(self, response):
        """
        @url http://127.0.0.2:1/book
        @proxied tag=dear
        """
'''


def test_the_ci_guide_passes_on_a_project_that_follows_the_others(tmp_path, monkeypatch):
    monkeypatch.delenv("PROVIDER_TOKEN", raising=False)
    settings = [
        example(GUIDES, "Tiers", "python"),
        *(example(GUIDES, each, "python") for each in ("A fleet", "A metered gateway")),
        example(GUIDES, "A nightly crawl", "python"),
    ]
    write_project(tmp_path, "".join(settings), SHOP)
    (tmp_path / "saved_pages").mkdir()
    (tmp_path / "saved_pages/book.html").write_text("<h1>Emma</h1>")
    outputs = []
    for line in example(GUIDES, "CI", "sh").splitlines():
        module, *arguments = shlex.split(line.removeprefix("python -m "))
        result = scrapy(*arguments, cwd=tmp_path, module=module)
        assert result.returncode == 0, result.stdout
        outputs.append(result.stdout)
    assert "shop: ok" in outputs[0]
    assert "Ran 2 contracts" in outputs[1]
    assert not list(tmp_path.glob("*.sqlite3"))


def test_check_says_only_what_differs_and_what_was_replaced(capsys):
    policies = [{}] * 6 + [{"max_wait": 9}, {"ban_patterns": ["captcha"]}]
    spiders = {
        f"s{number}": type("Shop", (Spider,), {"name": f"s{number}", "proxycool_policy": policy})
        for number, policy in enumerate(policies)
    }
    settings = {
        "ADDONS": {"scrapy_proxycool.Addon": 500},
        "PROXYCOOL_PROXIES": "127.0.0.1:1",
        "PROXYCOOL_COOLDOWN": 2,
        "PROXYCOOL_BAN_PATTERNS": ["robot"],
    }

    def check(*arguments):
        command, loader = Command(), SimpleNamespace(list=spiders.keys, load=spiders.get)
        command.settings = Settings(settings)
        command.crawler_process = SimpleNamespace(spider_loader=loader)
        command.add_options(parser := ArgumentParser())
        command.run(*reversed(parser.parse_known_args(["check", *arguments])))
        assert command.exitcode == 0
        return capsys.readouterr().out

    lines = check().splitlines()
    assert lines[:3] == ["every spider:", "  cooldown = 2, from settings.py", "s0: ok, 1 proxies"]
    assert lines[-5:] == [
        "  max_wait = 9, from proxycool_policy",
        '  ban_patterns = ["robot"], from settings.py',
        "s7: ok, 1 proxies",
        '  ban_patterns = ["captcha"], from proxycool_policy',
        "  warning: ban_patterns in proxycool_policy replaces the wider value and leaves out "
        "['robot']; repeat there what should stay",
    ]
    assert len(lines) == 20
    assert re.search(r"max_wait +600 +default", check("s0", "--all"))


# The metrics are read once all have their page, and again when one of them has ended.
THREE_CRAWLS = """
import asyncio, json, sys, urllib.request
from pathlib import Path
import scrapy
from scrapy.crawler import CrawlerProcess

proxy, url, port = sys.argv[1:]
texts, pages = [], []

def read():
    return urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()

class Books(scrapy.Spider):
    name, start_urls = "books", [url]

    async def parse(self, response):
        pages.append(self)
        if len(pages) == 3:
            texts.append(await asyncio.to_thread(read))
        elif self is pages[0]:
            while len(process.crawlers) == 3:
                await asyncio.sleep(0.02)
            texts.append(await asyncio.to_thread(read))
        else:
            while len(texts) < 2:
                await asyncio.sleep(0.02)

process = CrawlerProcess({
    "ADDONS": {"scrapy_proxycool.Addon": 500},
    "PROXYCOOL_PROXIES": proxy,
    "PROXYCOOL_METRICS_PORT": port,
    "PROXYCOOL_CHECK_PAGES": False,
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
})
for spider in (Books, Books, type("Films", (Books,), {"name": "films"})):
    process.crawl(spider)
process.start()
Path("texts.json").write_text(json.dumps(texts))
"""


def test_the_crawls_of_one_process_share_a_metrics_port(lab, tmp_path):
    (tmp_path / "three.py").write_text(THREE_CRAWLS)
    log = scrapy(lab.proxy_urls[0], lab.url(), free_port(), cwd=tmp_path, module="three").stdout
    assert "ERROR" not in log
    before, after = (
        {
            sample.labels["spider"]: sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == "proxycool_attempts_total"
        }
        for text in json.loads((tmp_path / "texts.json").read_text())
    )
    assert before == {"books": 1, "books-2": 1, "films": 1}
    assert (len(after), after.items() <= before.items()) == (2, True)
