"""The manual agrees with the code. tests/crawl/test_docs.py runs the examples that crawl."""

import ast
import json
import re
from dataclasses import fields
from pathlib import Path

import pytest
from manual import PAGES, ROOT, SETTINGS_EXAMPLES, rows
from scrapy.settings import Settings

import scrapy_proxycool
from scrapy_proxycool.config import SETTINGS, Config
from scrapy_proxycool.core.events import Reason, SiteStatus
from scrapy_proxycool.core.policy import READERS, Policy
from scrapy_proxycool.core.states import NEXT_STATE
from scrapy_proxycool.core.values import plain
from scrapy_proxycool.crawl import metrics
from scrapy_proxycool.crawl.meta import PLACE_FIELDS, REQUEST_FIELDS
from scrapy_proxycool.crawl.record import Provenance

PACKAGE = ROOT / "scrapy_proxycool"
SOURCES = [path.read_text() for path in PACKAGE.rglob("*.py")]


def reference(heading):
    """The first name in each row, and the row's second cell."""
    cells = (list(row.values()) for row in rows("reference", heading))
    return {name.split("`")[1]: second.strip("`") for name, second, *_ in cells}


def test_settings_and_their_defaults():
    assert reference("Settings") == {
        name: repr(value).replace("'", '"') for name, value in SETTINGS.items()
    }


def test_policy_fields_and_their_defaults():
    defaults = {name: json.dumps(plain(getattr(Policy(), name))) for name in READERS}
    assert {name: text.lower() for name, text in reference("Policy").items()} == defaults


def test_meta_keys_signals_and_exports():
    assert set(reference("Meta")) == REQUEST_FIELDS | PLACE_FIELDS
    assert set(reference("Signals")) == {
        name for name in vars(scrapy_proxycool.signals) if name[0] != "_"
    }
    assert {*reference("Python"), *reference("Errors"), "signals"} == set(scrapy_proxycool.__all__)


def test_fields_of_provenance_and_site_status():
    assert set(reference("Provenance")) == set(Provenance.__annotations__)
    assert set(reference("Site status")) == {field.name for field in fields(SiteStatus)}


def test_stats():
    stats = reference("Stats")
    calls = r'(?:\._?count(?:_by_tier)?\(\s*f?"|set_value\(\s*f"proxycool/)(\w+)'
    counted = re.findall(calls, "".join(SOURCES))
    assert {name.partition("/")[0] for name in stats} == set(counted)
    assert set(re.findall(r"`(\w+)", stats["gave_up/<reason>"])) == {each.value for each in Reason}


def test_metrics():
    tabled = "".join(row["Names"] for row in rows("monitoring", "Prometheus"))
    named = re.findall(r'"proxycool_(\w+)"', Path(metrics.__file__).read_text())
    served = {*metrics._COUNTERS, *metrics._ACCOUNTS, *metrics._SITE_GAUGES, *named}
    assert set(re.findall(r"`(\w+)`", tabled)) == served


def test_diagram():
    arrows = re.findall(r"(\w+) --> (\w+): (.+)", (ROOT / "docs/decisions.md").read_text())
    assert {(old, event): new for old, new, event in arrows} == NEXT_STATE


def test_quoted_log_lines_are_in_the_code():
    nodes = (node for source in SOURCES for node in ast.walk(ast.parse(source)))
    texts = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    page = (ROOT / "docs/troubleshooting.md").read_text()
    parts = [part for line in re.findall(r"^\| `(.+?)`", page, re.M) for part in line.split("…")]
    assert parts
    assert [part for part in parts if part.strip() not in texts] == []


def test_architecture_names_real_files_and_every_private_use():
    private = {row["File"].strip("`") for row in rows("architecture", "Private parts of Scrapy")}
    assert private == {path.name for path in (PACKAGE / "compat").glob("[!_]*.py")}
    paths = re.findall(r"`(\w+/[\w./-]*)`", (ROOT / "docs/architecture.md").read_text())
    assert paths
    assert [
        path for path in paths if not ((PACKAGE / path).exists() or (ROOT / path).exists())
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", SETTINGS_EXAMPLES)
def test_settings_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROVIDER_TOKEN", "secret")
    for file in re.findall(r'"(\w+\.(?:txt|csv))"', SETTINGS_EXAMPLES[name]):
        Path(file).write_text("192.0.2.1:8080\n")
    names = {}
    exec(SETTINGS_EXAMPLES[name], names)
    settings = {key: value for key, value in names.items() if key.isupper()}
    config = Config(Settings({"PROXYCOOL_PROXIES": ["192.0.2.2:8080"], **settings}), None)
    config.sources = [source for source in config.sources if source.kind != "url"]
    assert settings
    assert config.load_endpoints()
