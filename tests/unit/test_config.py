import pytest
from scrapy import Spider
from scrapy.settings import Settings

from scrapy_proxycool import Cause, ConfigError, ProxyCoolMiddleware
from scrapy_proxycool.config import Config

PROXY = "http://ann:s3cret@127.0.0.1:1"


def load(policy=None, cmdline=None, custom=None, **project):
    settings = Settings({"PROXYCOOL_PROXIES": [PROXY], **project})
    settings.setdict(custom or {}, "spider")
    settings.setdict(cmdline or {}, "cmdline")
    config = Config(settings, type("Shop", (Spider,), {"proxycool_policy": policy}))
    config.check_components(ProxyCoolMiddleware)
    config.loaded = config.load_endpoints()
    return config


def test_precedence():
    names = [
        "PROXYCOOL_COOLDOWN",
        "PROXYCOOL_MAX_WAIT",
        "PROXYCOOL_MAX_ATTEMPTS",
        "PROXYCOOL_BODY_WINDOW",
    ]
    policies = load(
        **dict.fromkeys(names, 1),
        custom=dict.fromkeys(names[1:], 2),
        policy={"max_attempts": 3, "body_window": 3, "sites": {"a.test": {"body_window": 5}}},
        cmdline={names[3]: "4"},
    ).policies
    base = policies.base
    assert (base.cooldown, base.max_wait, base.max_attempts, base.body_window) == (1, 2, 3, 4)
    assert policies.for_site("a.test").body_window == 5
    assert policies.origins["max_wait"] == "custom_settings"


def test_site_entries_cover_subdomains_and_nest():
    sites = {"api.Shop.test": {"max_wait": 2}, "shop.test": {"cooldown": 7, "max_wait": 1}}
    policies = load({"sites": sites}).policies
    inner = policies.for_site("v1.api.shop.test")
    assert (inner.cooldown, inner.max_wait) == (7, 2)
    assert policies.for_site("workshop.test") is policies.base


def test_causes_merge_across_layers_and_yield_to_a_site():
    policies = load(
        {"causes": {"auth": {"cooldown": 9}}, "sites": {"a.test": {"cooldown": 2}}},
        PROXYCOOL_CAUSES={"auth": {"failure_threshold": 1}},
    ).policies
    auth = policies.base.for_cause(Cause.AUTH)
    assert (auth.cooldown, auth.failure_threshold) == (9, 1)
    assert policies.for_site("a.test").for_cause(Cause.AUTH).cooldown == 2


def test_values_from_the_command_line_are_strings():
    config = load(
        cmdline={
            "PROXYCOOL_PROXIES": f"{PROXY}, 127.0.0.1:2\nhttp://ann:1,2@127.0.0.1:3",
            "PROXYCOOL_COOLDOWN": "0.5",
            "PROXYCOOL_BAN_STATUSES": "403,418",
            "PROXYCOOL_BAN_PATTERNS": "Sorry, robot",
            "PROXYCOOL_RETRY_UNSAFE": "False",
            "PROXYCOOL_SITES": '{"a.test": {"ban_statuses": [429]}}',
        }
    )
    policy = config.policies.base
    assert (policy.cooldown, policy.ban_statuses, policy.retry_unsafe) == (0.5, {403, 418}, False)
    assert [each.pattern for each in policy.ban_patterns] == ["Sorry, robot"]
    assert config.policies.for_site("a.test").ban_statuses == {429}
    assert [each.port for each in config.loaded] == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": {"cooldwn": 1}}, "unknown field 'cooldwn'; did you mean 'cooldown'"),
        ({"policy": {"causes": {"slowbody": {}}}}, "did you mean 'slow_body'"),
        ({"policy": {"sites": {"http://a.test/": {}}}}, "must be a host"),
        ({"policy": {"sites": {"a.test": {"cooldown": 999}}}}, "a.test: cooldown .999. is above"),
        ({"policy": {"ban_patterns": ["("]}}, "not a regular expression"),
        ({"policy": {"tags": ["de"]}}, "no proxy has the tags"),
        ({"PROXYCOOL_MAXWAIT": 1}, "did you mean 'PROXYCOOL_MAX_WAIT'"),
        (
            {"PROXYCOOL_COOLDOWN": "soon"},
            "PROXYCOOL_COOLDOWN: expected a number above 0, got 'soon'",
        ),
        ({"PROXYCOOL_COOLDOWN": "nan"}, "expected a number"),
        ({"PROXYCOOL_COOLDOWN": PROXY}, "got str"),
        ({"PROXYCOOL_MAX_ATTEMPTS": 2.5}, "whole number"),
        ({"PROXYCOOL_COOLDOWN": 301}, "above max_cooldown"),
        ({"PROXYCOOL_PROXIES": []}, "no proxies: set PROXYCOOL_PROXIES"),
        ({"PROXYCOOL_PROXIES": [PROXY, "http://ann:s3cret"]}, "entry 2: the port"),
        ({"PROXYCOOL_PROXIES": [f"{PROXY} {PROXY}"]}, "several URLs"),
        ({"PROXYCOOL_PROXIES": ["s3cret://a:1"]}, "the scheme"),
        ({"PROXYCOOL_PROXIES": {PROXY: 1}}, "unknown key"),
        ({"PROXYCOOL_PROXIES": [{"url": PROXY, "rotate": 1}]}, "did you mean 'rotating'"),
        ({"PROXYCOOL_PROXIES": ["socks5://ann:s3cret@127.0.0.1:1"]}, "choose httpx or scrapy-imp"),
        (
            {"PROXYCOOL_PROXIES": [], "ROTATING_PROXY_LIST": [PROXY]},
            "rename it to PROXYCOOL_PROXIES",
        ),
        (
            {"PROXYCOOL_PROXIES": [], "ROTATING_PROXY_LIST_PATH": "x"},
            "rename it to PROXYCOOL_SOURCE",
        ),
        ({"PROXYCOOL_SOURCE": "ann:s3cret@127.0.0.1:1"}, "cannot be read"),
        ({"PROXYCOOL_ITEM_FIELD": "via"}, "needs ADDONS"),
        ({"PROXYCOOL_CLASSIFIER": "no.such"}, "cannot be loaded"),
        ({"DOWNLOADER_MIDDLEWARES": {ProxyCoolMiddleware: 610}}, "give it priority 950"),
    ],
)
def test_mistakes_are_named_without_secrets(options, message):
    with pytest.raises(ConfigError, match=message) as caught:
        load(**options)
    assert "s3cret" not in str(caught.value)


def test_unusable_schemes_are_set_aside(caplog):
    assert len(load(PROXYCOOL_PROXIES=[PROXY, "socks5://127.0.0.1:2"]).loaded) == 1
    assert "cannot use 1 socks5://" in caplog.text
