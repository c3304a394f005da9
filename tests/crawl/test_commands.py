"""`scrapy check`, `scrapy proxycool` and feeds, as subprocesses on a scratch project."""

import json
import re
from contextlib import closing
from textwrap import dedent, indent

import pytest
from programs import scrapy

from scrapy_proxycool import Phase, State, Transition
from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.stores import open_store
from scrapy_proxycool.stores.base import Write
from scrapy_proxycool.testing import Fault


@pytest.fixture
def project(tmp_path, lab):
    def run(*arguments, body="pass", module="scrapy", **settings):
        settings = {
            "SPIDER_MODULES": ["shop_spider"],
            "ADDONS": {"scrapy_proxycool.Addon": 500},
            "PROXYCOOL_PROXIES": [{"url": url, "tags": ["de"]} for url in lab.proxy_urls],
            "TELNETCONSOLE_ENABLED": False,
            "REMOTE_CONTROL_ENABLED": False,
            **settings,
        }
        (tmp_path / "scrapy.cfg").write_text("[settings]\ndefault = shop_settings\n")
        (tmp_path / "shop_settings.py").write_text(
            "".join(f"{k} = {v!r}\n" for k, v in settings.items())
        )
        (tmp_path / "shop_spider.py").write_text(
            "import scrapy\nclass Shop(scrapy.Spider):\n    name = 'shop'\n"
            + indent(dedent(body), "    ")
        )
        result = scrapy(*arguments, cwd=tmp_path, module=module)
        assert "s3cret" not in result.stdout
        return result

    return run


def callbacks(url, contracts, policy=None):
    methods = [
        f'def parse{number}(self, response):\n    """\n    @url {url}\n    {contract}\n    """\n'
        for number, contract in enumerate(contracts)
    ]
    return f"proxycool_policy = {policy or {}!r}\n" + "".join(methods)


POLICY = {
    "max_wait": 60,
    "ban_patterns": ["a robot"],
    "causes": {"auth": {"cooldown": 9}},
    "sites": {"api.test": {"ban_statuses": [429]}},
}
TRUE = [
    "@proxied",
    "@proxied tag=de attempts=1",
    "@proxy_policy max_wait=60 ban_patterns='a robot'",
    "@proxy_policy cause=auth cooldown=9",
    "@proxy_policy site=v1.api.test ban_statuses=429",
    "@proxy_classifies 407 auth",
    "@proxy_classifies 404 destination_http",
    "@proxy_classifies 200 ok",
    "@proxy_classifies block.html ban",
]
FALSE = {
    "@proxied tag=fr": "expected a proxy tagged 'fr'",
    "@proxy_policy max_wait=5": "but it is 60, from proxycool_policy",
    "@proxy_policy max_wiat=5": "did you mean 'max_wait'",
    "@proxy_classifies 404 ban": "HTTP 404; not a ban",
    "@proxy_classifies block.html ok": "page matches 'a robot'",
}


def test_true_contracts_pass(project, lab, tmp_path):
    (tmp_path / "block.html").write_text("Are you a robot?")
    result = project("check", body=callbacks(lab.url(), TRUE, POLICY))
    assert (result.returncode, f"Ran {len(TRUE)} contracts" in result.stdout) == (0, True), (
        result.stdout
    )
    assert len(lab.hits) == len(TRUE)


def test_false_contracts_fail_and_say_why(project, lab, tmp_path):
    (tmp_path / "block.html").write_text("Are you a robot?")
    result = project("check", body=callbacks(lab.url(), FALSE, POLICY))
    assert result.returncode == 1
    assert [text for text in FALSE.values() if text not in result.stdout] == []


def test_proxied_fails_after_too_many_attempts_or_outside_the_pool(project, lab):
    lab.script = lambda hit: None if lab.hits else Fault.answer(403)
    result = project("check", body=callbacks(lab.url(), ["@proxied attempts=1"]))
    assert (result.returncode, "it took 2, after destination_http" in result.stdout) == (1, True)
    own = f'@meta {{"proxy": "{lab.proxy_urls[0]}"}}\n    @proxied'
    result = project("check", body=callbacks(lab.url(), [own]))
    assert (result.returncode, "did not come through the pool" in result.stdout) == (1, True)


@pytest.mark.parametrize("command", ["check", "proxycool check", "proxycool check shop"])
def test_misspelt_policy_field_fails_and_is_named(project, lab, command):
    result = project(*command.split(), body=callbacks(lab.url(), ["@proxied"], {"cooldwn": 1}))
    assert (result.returncode, lab.hits) == (1, [])
    assert "unknown field 'cooldwn'; did you mean 'cooldown'?" in result.stdout


@pytest.mark.parametrize("command", ["check", "proxycool check"])
def test_misspelt_attribute_fails_with_a_suggestion(project, lab, command):
    body = callbacks(lab.url(), ["@proxied"]).replace("proxycool_policy", "proxycool_polcy")
    result = project(*command.split(), body=body)
    assert (result.returncode, lab.hits) == (1, [])
    assert "Shop.proxycool_polcy is not read; did you mean 'proxycool_policy'?" in result.stdout


def test_scrapy_check_reports_bad_paces_prices_tiers_and_caps(project, lab, tmp_path):
    (tmp_path / "direct.txt").write_text("direct://")

    def proxy(**options):
        return {"PROXYCOOL_PROXIES": [{"url": lab.proxy_urls[0], **options}]}

    mistakes = {
        "PROXYCOOL_ROUTE_DELAY: expected a number, 0 or more": {"PROXYCOOL_ROUTE_DELAY": -1},
        "PROXYCOOL_ROUTE_CONCURRENCY: expected a whole": {"PROXYCOOL_ROUTE_CONCURRENCY": "two"},
        "max_rate: expected a number above 0": proxy(max_rate="nan"),
        "price_per_gb: expected a number, 0 or more": proxy(price_per_gb=-1),
        "PROXYCOOL_MAX_COST: no proxy has a price": {"PROXYCOOL_MAX_COST": 5},
        "tiers: no proxy has the tags ['fr']": {"PROXYCOOL_TIERS": ["de", "fr"]},
        "PROXYCOOL_SOURCE: direct.txt": {"PROXYCOOL_SOURCE": "direct.txt"},
    }
    spiders = "".join(
        f"class Shop{number}(Shop):\n    name = 'shop{number}'\n    custom_settings = {settings}\n"
        for number, settings in enumerate(mistakes.values())
    )
    (tmp_path / "mistaken.py").write_text(f"from shop_spider import Shop\n{spiders}")
    result = project("check", body=callbacks(lab.url(), ["@proxied"]), SPIDER_MODULES=["mistaken"])
    assert [text for text in mistakes if text not in result.stdout] == [], result.stdout
    assert (result.returncode, f"errors={len(mistakes)}" in result.stdout) == (1, True)
    assert lab.hits == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault.refuse(), "connection/connect"),
        (Fault.reject_login(), "auth/"),
        (Fault.hang(), "connection/"),
    ],
)
def test_dead_pool_fails_scrapy_check_without_waiting_out_a_cooldown(project, lab, fault, cause):
    lab.fail(fault)
    # The cooldown outlasts the time that a command is given.
    result = project("check", body=callbacks(lab.url(), ["@proxied"] * 20), PROXYCOOL_COOLDOWN=200)
    assert (result.returncode, "errors=20" in result.stdout, cause in result.stdout) == (
        1,
        True,
        True,
    )


def test_scrapy_check_on_the_lab_needs_no_proxies(project, lab, tmp_path):
    (tmp_path / "pages").mkdir()
    (tmp_path / "pages" / "item.html").write_text("<h1>Saved</h1>")
    body = (
        callbacks("http://127.0.0.1:1/item", ["@proxied tag=fr"])
        + "    assert 'Saved' in response.text"
    )
    arguments = ("--pages", "pages", "--tag", "fr", "check")
    result = project(
        *arguments, module="scrapy_proxycool.testing", body=body, PROXYCOOL_SOURCE="absent.txt"
    )
    assert (result.returncode, "Ran 1 contract" in result.stdout, lab.hits) == (0, True, [])


def test_offline_check_shows_origins_and_what_it_skipped(project, lab):
    body = "proxycool_policy = {'max_wait': 9}\ncustom_settings = {'PROXYCOOL_MAX_ATTEMPTS': 2}"
    arguments = ("proxycool", "check", "--json", "-s", "PROXYCOOL_COOLDOWN=2")
    result = project(
        *arguments, body=body, PROXYCOOL_SOURCE=lab.url("/s3cret"), PROXYCOOL_MAX_COOLDOWN=7
    )
    (shop,) = json.loads(result.stdout)
    assert {
        name: tuple(each.values())
        for name, each in shop["policy"].items()
        if each["from"] != "default"
    } == {
        "cooldown": (2, "-s"),
        "max_cooldown": (7, "settings.py"),
        "max_wait": (9, "proxycool_policy"),
        "max_attempts": (2, "custom_settings"),
    }
    assert ("the list at 127.0.0.1" in shop["skipped"][0], result.returncode, lab.hits) == (
        True,
        0,
        [],
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ADDONS": {}}, "configured but not enabled"),
        ({"PROXYCOOL_SOURCE": "absent.txt"}, "absent.txt: it cannot be read"),
        ({"DOWNLOADER_MIDDLEWARES": {"scrapy_proxycool.ProxyCoolMiddleware": 610}}, "priority 950"),
    ],
)
def test_offline_check_finds_mistakes_without_contracts(project, settings, message):
    result = project("proxycool", "check", **settings)
    assert (result.returncode, message in result.stdout) == (1, True)


@pytest.mark.parametrize("command", [["fetch"], ["shell", "-c", "response.text"]])
def test_fetch_and_shell_go_through_the_pool(project, lab, command):
    result = project(*command, lab.url("/book"))
    assert ("<title>/book</title>" in result.stdout, len(lab.hits)) == (True, 1), result.stdout


def test_probe(project, lab):
    lab.fail(Fault.reject_login(), proxies=[0])
    lab.fail(Fault.answer(body=b"a robot"), proxies=[1])
    body, url = "proxycool_policy = {'ban_patterns': ['a robot']}", lab.url(scheme="https")
    result = project(
        "proxycool", "probe", url, "--spider", "shop", "--json", body=body, DOWNLOAD_DELAY=0.4
    )
    rows = {
        row["label"]: (row["verdict"], row["cause"], row["phase"])
        for row in json.loads(result.stdout)
    }
    assert [rows[parse_url(proxy).label] for proxy in lab.proxy_urls] == [
        ("failed", "auth", "tunnel"),
        ("refused", "destination_http", "body"),
        ("working", None, None),
        ("working", None, None),
    ]
    assert (result.returncode, len(lab.hits), lab.hits[-1].start > 0.5) == (0, 4, True)
    result = project("proxycool", "probe", url, "--min-working", 4)
    assert (result.returncode, "3 of 4 working" in result.stdout) == (1, True)


def test_provenance_reaches_the_feed_for_every_item_type(project, lab, tmp_path):
    lab.script = lambda hit: None if lab.hits else Fault.reject_login()
    body = f"""
        start_urls = [{lab.url()!r}]

        def parse(self, response):
            import dataclasses, attrs, pydantic

            class Item(scrapy.Item):
                via = scrapy.Field()

            class Model(pydantic.BaseModel):
                via: dict | None = None

            Bare = dataclasses.make_dataclass("Bare", ["name"])
            yield from ({{}}, Item(), Model(), dataclasses.make_dataclass("Data", ["via"])(None))
            yield from (attrs.make_class("Attrs", ["via"])(None), Bare("a"), Bare("b"))
    """
    result = project("crawl", "shop", "-o", "items.json", body=body, PROXYCOOL_ITEM_FIELD="via")
    items = json.loads((tmp_path / "items.json").read_text())
    records = [item["via"] for item in items if "via" in item]
    label = parse_url(lab.proxy_urls[lab.hits[1].proxy]).label
    assert [(each["endpoint"], each["attempts"], each["causes"]) for each in records] == [
        (label, 2, ["auth"])
    ] * 5
    assert (len(items), result.stdout.count("Bare has no writable field 'via'")) == (7, 1)


def test_report_ranks_proxies_and_sites_and_keeps_outside_text_as_text(project, tmp_path):
    attack = "</script><img src=x>"
    disabled = Transition(
        endpoint="c:1",
        site=None,
        old=State.ELIGIBLE,
        new=State.DISABLED,
        cause=None,
        phase=Phase.UNKNOWN,
        evidence=attack,
        pause=0,
    )
    with closing(open_store(str(tmp_path / "db"), "default")) as store:
        store.write(Write(disabled, 0, 0, None, "test"))
        store.add_counts(
            {
                ("a:1", None): {"served": 50, "destination_http": 90},
                ("b:1", None): {"served": 1, "connection": 9},
                ("a:1", "shop"): {"refused": 90},
                ("a:1", "news"): {"throttled": 1},
            }
        )
    assert project("proxycool", "report", "-o", "out.html", PROXYCOOL_STORE="db").returncode == 0
    page = (tmp_path / "out.html").read_text()
    data = json.loads(re.search(r"const data = (.*);", page)[1])
    assert [(each["name"], each["advice"]) for each in data["endpoints"]] == [
        ("b:1", "replace"),
        ("c:1", "replace"),
        ("a:1", "keep"),
    ]
    assert [(each["name"], each["refusals"]) for each in data["sites"]] == [
        ("shop", 90),
        ("news", 1),
    ]
    assert (attack in page, data["endpoints"][1]["reason"]) == (False, attack)
