"""The docs agree with the code, and their examples run."""

import importlib
import json
import re
import shutil
from pathlib import Path

import pytest
from programs import scrapy as run
from scrapy import Spider
from scrapy.settings import Settings

import scrapy_proxycool
from scrapy_proxycool.config import SETTINGS, Config
from scrapy_proxycool.core.policy import READERS, Policy
from scrapy_proxycool.core.states import NEXT_STATE
from scrapy_proxycool.core.values import plain
from scrapy_proxycool.crawl.meta import REQUEST_FIELDS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}_{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


def table(heading):
    section = (
        (ROOT / "docs/reference.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    )
    return dict(re.findall(r"^\| `([^`]+)` \| `?([^`|]*)", section, re.MULTILINE))


def test_settings_and_their_defaults():
    assert table("Settings") == {
        name: repr(value).replace("'", '"') for name, value in SETTINGS.items()
    }


def test_policy_fields_and_their_defaults():
    defaults = {name: json.dumps(plain(getattr(Policy(), name))) for name in READERS}
    assert {name: text.lower() for name, text in table("Policy").items()} == defaults


def test_meta_keys_signals_and_exports():
    assert set(table("Meta")) == {"session", *REQUEST_FIELDS}
    assert set(table("Signals")) == {
        name for name in vars(scrapy_proxycool.signals) if name[0] != "_"
    }
    assert {*table("Python"), "signals"} == set(scrapy_proxycool.__all__)


def test_stats():
    source = "".join(path.read_text() for path in (ROOT / "scrapy_proxycool").rglob("*.py"))
    counted = re.findall(r'(?:\.count\(\s*f?"|set_value\(\s*f"proxycool/)(\w+)', source)
    assert {name.partition("/")[0] for name in table("Stats")} == set(counted)


def test_diagram():
    arrows = re.findall(r"(\w+) --> (\w+): (.+)", (ROOT / "docs/states.md").read_text())
    assert {(old, event): new for old, new, event in arrows} == NEXT_STATE


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, lab, tmp_path, monkeypatch):
    (tmp_path / f"{name}.py").write_text(EXAMPLES[name].replace("//shop.example", "//127.0.0.1"))
    if "def test_" in EXAMPLES[name]:
        assert "1 passed" in run(f"{name}.py", cwd=tmp_path, module="pytest").stdout
        return
    monkeypatch.syspath_prepend(tmp_path)
    names = vars(importlib.import_module(name))
    spiders = [
        each for each in names.values() if isinstance(each, type) and issubclass(each, Spider)
    ]
    if spiders:
        crawl = lab.crawl(spiders[0])
        assert (len(crawl.items), crawl.stats.get("log_count/ERROR")) == (1, None), crawl.log
    else:
        settings = {key: value for key, value in names.items() if key.isupper()}
        config = Config(Settings(settings), None)
        assert config.proxies or config.sources or config.store or config.policies.origins


def test_example_project_shows_a_recovery(tmp_path):
    project = shutil.copytree(ROOT / "example_project", tmp_path / "project")
    log = run("crawl", "catalog", cwd=project).stdout
    assert "'item_scraped_count': 505" in log
    assert "probe_allowed -> eligible" in log
    assert "ScrapyDeprecationWarning" not in log
