import gc
import pickle
import re
from pathlib import PurePath
from random import Random

import pytest
from bench import A, B, gateway, proxy

from scrapy_proxycool.core import bulk, endpoint, policy, values
from scrapy_proxycool.core.endpoint import DIRECT, parse_url
from scrapy_proxycool.core.outcome import printable
from scrapy_proxycool.core.policy import Policy
from scrapy_proxycool.core.states import Cause, Phase, State, Transition
from scrapy_proxycool.core.values import ConfigError


def error_of(function, *arguments):
    with pytest.raises(ConfigError) as caught:
        function(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("read", "given", "expected"),
    [
        (values.number, "0", 0.0),
        (values.positive, "0.5", 0.5),
        (values.count, "1", 1),
        (values.limit, 0.0, 0),
        (values.flag, " True ", True),
        (values.flag, 1, True),
        (values.flag, "FALSE", False),
        (values.flag, 0, False),
        (values.path, PurePath("a"), "a"),
        (values.path, "a", "a"),
        (values.one_of("a", "b"), "b", "b"),
        (values.mapping, '{"a": 1}', {"a": 1}),
        (values.items, None, []),
        (values.items, 7, [7]),
        (values.items, range(2), [0, 1]),
        (values.items, '["a,b"]', ["a,b"]),
        (values.items, " a, ,b", ["a", "b"]),
        (values.tags, "a,b", frozenset("ab")),
        (values.ordered_tags, "b,a", ("b", "a")),
        (values.statuses, "100,999", frozenset({100, 999})),
        (values.patterns, "a{1,2}", (re.compile("a{1,2}"),)),
        (values.patterns, [re.compile("a", re.I)], (re.compile("a", re.I),)),
        (values.plain, 2.0, 2),
        (
            values.plain,
            {"a": frozenset({2, 1}), "b": (re.compile("x"), "y"), "c": 0.5},
            {"a": [1, 2], "b": ["x", "y"], "c": 0.5},
        ),
    ],
)
def test_value_is_read(read, given, expected):
    assert (result := read(given), type(result)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("read", "given", "message"),
    [
        (values.number, -0.5, "expected a number, 0 or more, got -0.5"),
        (values.number, "nan", "expected a number, 0 or more, got 'nan'"),
        (values.number, True, "expected a number, 0 or more, got True"),
        (values.number, [1], "expected a number, 0 or more, got list"),
        (values.number, 10**400, f"expected a number, 0 or more, got {10**400}"),
        (values.number, "user:secret@host", "expected a number, 0 or more, got str"),
        (values.positive, 0, "expected a number above 0, got 0"),
        (values.count, 0, "expected a whole number, 1 or more, got 0"),
        (values.count, 1.5, "expected a whole number, 1 or more, got 1.5"),
        (values.limit, -1, "expected a whole number, or 0 for no limit, got -1"),
        (values.limit, 1.5, "expected a whole number, or 0 for no limit, got 1.5"),
        (values.flag, "Yes", "expected True or False, got 'Yes'"),
        (values.path, 3, "expected a string, got int"),
        (values.one_of("move", "wait"), "mvoe", "unknown value 'mvoe'; did you mean 'move'?"),
        (values.one_of("b", "a"), "u:p@h", "unknown value (not shown); use one of a, b"),
        (values.mapping, "x", "expected a dict (or, from -s, a JSON object), got 'x'"),
        (values.ordered_tags, {"a"}, "expected a list, since the order matters"),
        (values.ordered_tags, "a,a", "a tag is listed twice"),
        (values.statuses, 99, "expected HTTP statuses, from 100 to 999"),
        (values.statuses, 1000, "expected HTTP statuses, from 100 to 999"),
        (values.patterns, "a*", "'a*' would match every page"),
        (values.patterns, "*", "'*' is not a regular expression: nothing to repeat at position 0"),
    ],
    ids=lambda value: str(getattr(value, "__name__", value))[:20],
)
def test_bad_value_is_named_unless_it_may_be_a_secret(read, given, message):
    assert error_of(read, given) == message


def test_outside_text_is_made_safe_for_one_line():
    assert printable("a\n\x1b" + "é" * 300) == "a??" + "é" * 197


@pytest.mark.parametrize(
    ("key", "subject"),
    [(("p", None), "endpoint p"), ((None, "s"), "site s"), (("p", "s"), "route p to s")],
)
def test_transition_reads_as_one_line(key, subject):
    fields = {"endpoint": key[0], "site": key[1], "old": State.ELIGIBLE, "new": State.COOLING}
    transition = Transition(**fields, cause=None, phase=Phase.UNKNOWN, evidence="why", pause=5.04)
    assert str(transition) == f"{subject}: eligible -> cooling for 5.0s (why)"


@pytest.mark.parametrize("enabled", [True, False])
def test_collector_is_left_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with bulk.collector_paused():
            assert not gc.isenabled()
        assert gc.isenabled() is enabled
    finally:
        gc.enable()


def test_only_a_long_list_is_hidden_from_the_collector(monkeypatch):
    freezes = []
    monkeypatch.setattr(gc, "freeze", lambda: freezes.append(True))
    assert (bulk.spare_from_collector(100), freezes) == (False, [])
    assert (bulk.spare_from_collector(100_000), freezes) == (True, [True])


# Policy


def policies(*layers):
    fields = frozenset(policy.READERS)
    return policy.Policies(
        (f"layer {place}", policy.read_fields(each, fields, "here"))
        for place, each in enumerate(layers)
    )


def test_later_layers_win_and_mappings_merge():
    result = policies(
        {"cooldown": 1, "max_wait": 9, "causes": {"auth": {"cooldown": 7}}},
        {"cooldown": 2, "causes": {"auth": {"failure_threshold": 8}}},
    )
    auth = result.base.for_cause(Cause.AUTH)
    assert (result.base.cooldown, auth.max_wait, auth.cooldown, auth.failure_threshold) == (
        2,
        9,
        7,
        8,
    )
    assert result.origins == {"cooldown": "layer 1", "max_wait": "layer 0", "causes": "layer 1"}


def test_sites_entry_covers_its_subdomains_and_outranks_wider_causes():
    sites = {
        "a.b.shop.test": {"max_wait": 1},
        "*.Shop.test.": {"cooldown": 2},
        "[::1]": {"max_wait": 3},
    }
    result = policies({"sites": sites, "causes": {"auth": {"cooldown": 7, "max_cooldown": 8}}})
    deep = result.for_site("x.a.b.shop.test").for_cause(Cause.AUTH)
    assert (deep.max_wait, deep.cooldown, deep.max_cooldown) == (1, 2, 8)
    assert (result.for_site("::1").max_wait, result.for_site("workshop.test")) == (3, result.base)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"cooldwn": 1}, "here: unknown field 'cooldwn'; did you mean 'cooldown'?"),
        ({"causes": {"oauth": {}}}, "here: causes: unknown cause 'oauth'; did you mean 'auth'?"),
        (
            {"causes": {"auth": {"cooldown": 0}}},
            "here: causes: auth: cooldown: expected a number above 0, got 0",
        ),
        (
            {"sites": {"http://a.test": {}}},
            "here: sites: each key must be a host, without scheme, port or path",
        ),
        (
            {"sites": {"a.test": {"max_wait": -1}}},
            "here: sites: a.test: max_wait: expected a number, 0 or more, got -1",
        ),
        (
            {"sites": {"a.test": {"cooldown": 301}}},
            "sites: a.test: cooldown (301) is above max_cooldown (300)",
        ),
        (
            {"cooldown": 300, "causes": {"auth": {"max_cooldown": 1}}},
            "cooldown (300) is above max_cooldown (1) for the cause auth",
        ),
    ],
)
def test_bad_policy_says_where(layer, message):
    assert error_of(policies, layer) == message


def test_pause_is_jittered_within_its_bounds_at_any_level():
    random = Random(0)
    for level, least, most in [(0, 5, 5 * policy.JITTER), (10**6, 300 / policy.JITTER, 300)]:
        pauses = [Policy().pause(level, 0, random) for _ in range(200)]
        assert least <= min(pauses) < 1.01 * least < 0.99 * most < max(pauses) <= most


# Endpoints


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("10.0.0.1:8080", "http://10.0.0.1:8080"),
        ("socks5://u:p@proxy.test:1", "socks5://u:p@proxy.test:1"),
        (" HTTPS://Proxy.Test/ ", "https://proxy.test:443"),
        ("Proxy.Test:65535", "http://proxy.test:65535"),
        ("http://[0:0::1]:3128", "http://[::1]:3128"),
        ("http://u%2F:p@:/s@10.0.0.1:1", "http://u%2F:p%40%3A%2Fs@10.0.0.1:1"),
        ("http://u:é@proxy.test:1", "http://u:%C3%A9@proxy.test:1"),
        ("http://key@proxy.test:1", "http://key:@proxy.test:1"),
        ("http://:50%de@proxy.test:1", "http://:50%25de@proxy.test:1"),
    ],
)
def test_url_is_made_normal(given, url):
    assert (parse_url(given).url, parse_url(given).label) == (url, parse_url(url).label)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("http://a.test:1/path", "it does not look like scheme://user:password@host:port"),
        ("a.test", "it has neither a scheme nor a port"),
        ("direct://a.test:1", f"the scheme is not one of {', '.join(endpoint.DEFAULT_PORTS)}"),
        *[
            (f"a.test:{port}", "the port is not a number from 1 to 65535")
            for port in ("0", "65536", "000080", "x", "٣")
        ],
        *[
            (f"{host}:1", "the host is neither a name nor an IP address")
            for host in ("10.0.0.256", "10.0.0.", "a b", "[fe80::1%eth0]", "[x:y]", "a" * 254)
        ],
        *[
            (url, "it looks like several URLs; percent-encode a login that has '://' in it")
            for url in ("http://a:1,http://u:p@b:1", "a:1\nu:p@b:1")
        ],
        ("u:\ud800@a.test:1", "the login is not valid Unicode"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_bad_url_is_explained_without_being_quoted(given, message):
    assert error_of(parse_url, given) == message


def test_label_tells_logins_apart_without_showing_them():
    first, second = (parse_url(f"socks5://{word}:pw@a.test:1") for word in ("one", "two"))
    assert re.fullmatch(r"<Endpoint socks5://a.test:1#[0-9a-f]{10}>", repr(first))
    assert (first.label != second.label, first.address) == (True, "socks5://a.test:1")
    assert parse_url("a.test:1", "socks4").label == "socks4://a.test:1"


def test_own_address_is_an_endpoint():
    assert (DIRECT.is_direct, DIRECT.url, proxy(0).is_direct) == (True, "direct://", False)


@pytest.mark.parametrize(
    "url", ["u{session}:p@a.test:1", "u:p{session}@a.test:1", "u:p@a{session}.test:1"]
)
def test_placeholder_is_filled_wherever_it_is(url):
    assert parse_url(url).has_placeholder
    assert parse_url(url).for_session("7") == parse_url(url.replace("{session}", "7"))


def test_urls_are_split_except_within_a_password():
    assert endpoint.split_urls("a:1, u:p,q@b:2\nc:3,d:4") == ["a:1", "u:p,q@b:2", "c:3", "d:4"]


def test_options_replace_and_tags_add_up():
    result = proxy(0, "us", max_rate=1).with_options({"tags": frozenset({"home"}), "max_rate": 2})
    assert result.options == proxy(0, "us", "home", max_rate=2).options
    assert result.with_options({"rotating": True}).tags == {"us", "home"}


def test_options_leave_the_url_alone():
    original = parse_url("socks5://u:p@a.test:1")
    result = original.with_options({"rotating": True})
    assert (result, result.label) == (original, original.label)


def test_repeats_of_one_url_are_merged_in_place():
    repeats = [proxy(0, "us", max_rate=1), proxy(1), proxy(0, "de", rotating=True, price_per_gb=2)]
    first, second = endpoint.distinct(repeats)
    assert first.options == proxy(0, "us", "de", rotating=True, max_rate=1, price_per_gb=2).options
    assert (first.label, second.label) == (A, B)


def test_different_urls_that_share_a_label_are_numbered():
    originals = [parse_url(f"u:{word}@a.test:1") for word in ("one", "two")]
    first, second = endpoint.distinct(originals)
    assert (first.label, second.label) == (originals[0].label, f"{first.label}-2")
    assert endpoint.relabelled(second).label == first.label


def test_endpoint_survives_pickling():
    original = gateway(max_rate=2, price_per_gb=3)
    copy = pickle.loads(pickle.dumps(original))
    assert (copy, copy.label, copy.options) == (original, original.label, original.options)
