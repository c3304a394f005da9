"""Running without the list, and the lists of a policy that replace others."""

import pytest
from scrapy import Spider
from scrapy.settings import Settings

from scrapy_proxycool import ConfigError
from scrapy_proxycool.commands.replaced import replacements
from scrapy_proxycool.config import Config, policies_of
from scrapy_proxycool.testing.crawl import lab_settings

LAB = [f"http://lab:pw@127.0.0.1:{port}" for port in range(1, 5)]


def pool(stand_ins=LAB, **project):
    settings = {f"PROXYCOOL_{name.upper()}": value for name, value in project.items()}
    return Config(Settings({**settings, **lab_settings(stand_ins)}), None).load_endpoints()


def test_stand_ins_share_out_the_tiers_with_their_prices():
    endpoints = pool(
        source={"path": "absent.txt", "tags": ["cheap", "eu"]},
        proxies=[{"url": "http://ann:pw@192.0.2.9:1", "tags": "dear", "price_per_gb": 4}],
        tiers=["cheap", "dear"],
        sites={"a.test": {"tags": "listed"}},
        max_cost=25,
    )
    assert [each.url for each in endpoints] == LAB
    assert [(each.tags - {"eu", "listed"}, each.price_per_gb) for each in endpoints] == [
        ({"cheap"}, 0),
        ({"dear"}, 4),
    ] * 2
    assert all(each.tags > {"eu", "listed"} for each in endpoints)
    assert pool(LAB[:1], tiers=["a", "b", "c"], max_cost=1)[0].tags == {"a", "b", "c"}


@pytest.mark.parametrize("absent", [None, ""])
def test_secrets_may_be_missing(absent):
    source = {"url": absent, "user": absent, "password": absent, "headers": {"Key": absent}}
    assert len(pool(source=[source, absent], proxies=[absent, {"url": absent}])) == len(LAB)


@pytest.mark.parametrize(
    "project",
    [{"source": {"path": "de.txt", "country": "de"}}, {"proxies": "ann-{country}:pw@192.0.2.9:1"}],
)
def test_stand_ins_serve_any_country_where_the_project_has_countries(project):
    assert all(each.takes_country and each.country for each in pool(**project))


@pytest.mark.parametrize(
    ("project", "message"),
    [
        ({"source": {"path": "a.txt", "tag": "x"}}, "PROXYCOOL_SOURCE: .*did you mean 'tags'"),
        ({"proxies": [{"url": None, "max_rate": 0}]}, "PROXYCOOL_PROXIES: entry 1: max_rate"),
    ],
)
def test_options_are_still_checked(project, message):
    with pytest.raises(ConfigError, match=message):
        pool(**project)


def test_a_test_that_names_proxies_gets_just_those():
    own = {"PROXYCOOL_PROXIES": LAB[:1], "PROXYCOOL_TIERS": ["dear"]}
    with pytest.raises(ConfigError, match="no proxy has the tags"):
        Config(Settings({**lab_settings(LAB, own), **own}), None).load_endpoints()


PROJECT = {
    "PROXYCOOL_BAN_PATTERNS": ["robot"],
    "PROXYCOOL_BAN_STATUSES": [403, 418],
    "PROXYCOOL_TAGS": ["de"],
    "PROXYCOOL_SITES": {"a.test": {"ok_patterns": ["price"], "ban_statuses": [429]}},
}


@pytest.mark.parametrize(
    ("custom", "policy", "what", "lost"),
    [
        ({}, {"ban_patterns": ["robot", "captcha"], "tags": ["fr"]}, None, None),
        ({}, {"ban_statuses": [403]}, "ban_statuses in proxycool_policy", [418]),
        ({"PROXYCOOL_BAN_PATTERNS": ["x"]}, {}, "ban_patterns in custom_settings", ["robot"]),
        ({"PROXYCOOL_SITES": {"b.test": {}}}, {}, "sites in custom_settings", ["a.test"]),
        ({}, {"sites": {"a.test": {"ok_patterns": ["x"]}}}, "ok_patterns for a.test", ["price"]),
        ({}, {"sites": {"b.test": {"ban_patterns": ["x"]}}}, "ban_patterns for b.test", ["robot"]),
    ],
)
def test_what_a_narrower_list_leaves_out_is_named(custom, policy, what, lost):
    (settings := Settings(PROJECT)).setdict(custom, "spider")
    spider = policies_of(settings, type("Shop", (Spider,), {"proxycool_policy": policy}))
    found = replacements(policies_of(Settings(PROJECT), None), spider)
    expected = [f"{what} replaces the wider value and leaves out {lost}"] if what else []
    assert [each.partition(";")[0] for each in found] == expected
