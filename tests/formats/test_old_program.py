"""A project written against version 0.1.0, in `1/program`, still runs as its manual promised."""

import http.client
import importlib
import inspect
import json
import runpy
import shutil
from collections import Counter
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from programs import scrapy

import scrapy_proxycool as proxycool
from scrapy_proxycool.testing import Fault, Hit, Lab
from scrapy_proxycool.testing.pages import true_page

PROGRAM = Path(__file__).parent / "1" / "program"
SETTINGS = runpy.run_path(str(PROGRAM / "bookshop" / "settings.py"))

POLICY = """cooldown max_cooldown failure_threshold max_retry_after disable_after max_wait
    max_attempts max_outage retry_unsafe trial_timeout min_body_rate body_window ban_statuses
    ban_patterns tags session_failover session_cookiejar causes sites"""
STATS = """attempts probes abandoned retries deferrals waited_seconds sessions_moved reloads
    reload_errors failures/connection failures/auth failures/slow_body failures/destination_http
    gave_up/attempts gave_up/wait gave_up/cannot_carry endpoints/eligible
    transitions/endpoint/disabled transitions/endpoint/probe_allowed transitions/endpoint/eligible
    transitions/route/cooling"""

# The first request for /once/NAME meets this fault, which has this cause.
ONCE = {
    "status": (Fault.answer(418), "destination_http"),
    "pattern": (Fault.answer(200, b"Are you a robot?"), "destination_http"),
    "classified": (Fault.answer(200, b"captcha"), "destination_http"),
    "hook": (Fault.answer(200, b"members only"), "destination_http"),
    "reported": (Fault.answer(200, true_page("/an/empty/shelf")), "destination_http"),
    "garbage": (Fault.garbage(), "connection"),
    "repeatable": (Fault.garbage(), "connection"),
    "cut": (Fault.truncate(), "slow_body"),
    "login": (Fault.reject_login(), "auth"),
    "post": (Fault.reset(), None),
    "hang": (Fault.hang(), None),
}
ALWAYS = {
    "/forbidden": Fault.answer(403),
    "/later": Fault.answer(429, headers={"Retry-After": "100"}),
    "/slow": Fault.slow(0.2),
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copytree(PROGRAM, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(PROGRAM)
    return tmp_path


@pytest.fixture
def tour(project):
    return importlib.import_module("bookshop.spiders").Tour


def command(*arguments, exits=0):
    result = scrapy("proxycool", *arguments, cwd=Path.cwd())
    assert result.returncode == exits, result.stdout
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def test_a_crawl_and_the_commands_on_its_store(tour, project, proxycool_lab):
    lab, seen = proxycool_lab, Counter()

    def script(hit):
        seen[hit.path] += 1
        if hit.path.startswith("/once/") and seen[hit.path] == 1:
            return ONCE[hit.path.removeprefix("/once/")][0]
        return ALWAYS.get(hit.path)

    lab.script = script
    first, second, spare, own = lab.proxy_urls
    proxies = [
        {"url": first, "tags": ["main", "first"]},
        {"url": second, "tags": ["main", "second"]},
        {"url": spare, "tags": ["spare"]},
    ]
    settings = {
        "PROXYCOOL_PROXIES": proxies,
        "PROXYCOOL_SOURCE": SETTINGS["SOURCES"],
        "PROXYCOOL_STORE": SETTINGS["PROXYCOOL_STORE"],
    }
    crawl = lab.crawl(tour, settings, base=lab.url(""), own_proxy=own)
    assert (crawl.returncode, crawl.stats["finish_reason"]) == (0, "toured"), crawl.log
    assert [name for name in STATS.split() if not crawl.stats.get(f"proxycool/{name}")] == []
    assert "s3cret" not in crawl.log

    items = {item["path"]: item for item in crawl.items}
    check_retries(items)
    check_errors(items, seen)
    for path, proxy in {"/out/false": None, "/out/none": None, "/out/own": 3}.items():
        assert [hit.proxy for hit in lab.hits if hit.path == path] == [proxy]
        assert not items[path].get("via")
    label = check_sessions_and_signals(items, crawl)
    check_operators_commands(label, project)


def check_retries(items):
    for name, (_, cause) in ONCE.items():
        if cause:
            item = items[f"/once/{name}"]
            assert f"<title>/once/{name}".encode() in item["body"]
            assert (item["via"]["attempts"], item["via"]["causes"]) == (2, [cause]), name
            assert "main" in item["via"]["tags"]
            assert item["via"]["waited"] >= 0
    assert items["/once/hang"]["via"]["tags"] == ["spare"]


def check_errors(items, seen):
    assert {path: item["error"] for path, item in items.items() if "error" in item} == {
        "/once/post": proxycool.AttemptsExhausted,
        "/forbidden": proxycool.AttemptsExhausted,
        "/later": proxycool.WaitExpired,
        "/nowhere": proxycool.CannotCarry,
    }
    assert (seen["/once/post"], seen["/later"], seen["/waiting"]) == (1, 1, 0)
    forbidden = items["/forbidden"]
    assert forbidden["status"] == 403
    assert sum(charged for *_, charged in forbidden["attempts"]) == 2
    assert {attempt[1:3] for attempt in forbidden["attempts"]} == {("destination_http", "headers")}


def check_sessions_and_signals(items, crawl):
    notes = crawl.stats["notes"]
    old, new = (items[path]["via"]["endpoint"] for path in ("/login", "/basket"))
    assert [items[path]["via"]["session_moved"] for path in ("/login", "/basket")] == [False, True]
    session, *labels, url, spider = notes["session_moved"]
    assert (session, labels, spider) == (("ann", 1), [old, new], "tour")
    assert url.endswith("/basket")
    assert len({items[f"/jar/{step}"]["via"]["endpoint"] for step in (1, 2, 3)}) == 1
    assert notes["proxy"] == f"http://{old.partition('#')[0]}"
    assert "/once/" in notes["exception_is_ban"]

    status = notes["disabled"]
    assert (status.state, status.proven, status.in_flight) == ("disabled", True, 0)
    assert status.history[-1].evidence == "ask the provider"
    assert notes["state_changed"][0] == (status.history[-1], "tour")
    own = [each.new for each in crawl.transitions if (each.endpoint, each.site) == (old, None)]
    assert own[:3] == ["disabled", "probe_allowed", "eligible"]
    assert items["/probe"]["via"]["endpoint"] == old
    return old


def check_operators_commands(label, project):
    assert command("disable", label, "--reason", "unpaid", "--json")["state"] == "disabled"
    rows = command("status", "--json", "--spider", "tour")
    (row,) = (row for row in rows if (row["label"], row["scope"]) == (label, "endpoint"))
    assert (row["state"], row["evidence"]) == ("disabled", "unpaid")
    assert row["counts"]["served"] >= 2
    assert "probe_allowed" in command("enable", label)
    assert "ask the provider" in command("history", label)
    command("report", "-o", "pool.html")
    assert label in (project / "pool.html").read_text()


def test_offline_check_shows_every_policy_field_in_force(project):
    plain, tour = command("check", "plain", "tour", "--json", "-s", "PROXYCOOL_DISABLE_AFTER=8")
    assert (plain["error"], plain["policy"]) == (None, {})
    assert (tour["error"], tour["warnings"], tour["proxies"]) == (None, [], 4)
    expected = {name: SETTINGS[f"PROXYCOOL_{name.upper()}"] for name in POLICY.split()}
    expected.update(max_wait=60, disable_after=8)
    assert {name: tour["policy"][name]["value"] for name in expected} == expected


def test_contracts_pass_on_the_lab(project):
    (project / "saved").mkdir()
    (project / "saved" / "book.html").write_text("<h1>Emma</h1>")
    arguments = ["--pages", "saved", "--tag", "main", "check", "tour"]
    result = scrapy(*arguments, cwd=project, module="scrapy_proxycool.testing")
    assert result.returncode == 0, result.stdout
    assert "Ran 8 contracts" in result.stdout


def test_probe_gives_its_verdicts(project, lab):
    lab.fail(Fault.refuse(), proxies=[1])
    lab.fail(Fault.answer(403), proxies=[2], site=0)
    lab.fail(Fault.unreachable(), proxies=[3], start=0, until=600)
    flags = [f"--set=PROXYCOOL_PROXIES={','.join(lab.proxy_urls)}", "--set=PROXYCOOL_SOURCE="]
    flags += ["--set=PROXYCOOL_TAGS=", "--min-working", "2", "--json"]
    verdicts = [row["verdict"] for row in command("probe", lab.url("/"), *flags, exits=1)]
    assert sorted(verdicts) == ["failed", "refused", "unreachable", "working"]


def test_the_lab(tour):
    def get(url):
        proxy = urlsplit(lab.proxy_urls[0])
        with closing(http.client.HTTPConnection(proxy.hostname, proxy.port, timeout=30)) as client:
            client.request("GET", url, headers={"X-Note": "hello"})
            response = client.getresponse()
            return response.status, response.read()

    with Lab(proxies=1, sites=2, latency=0, pages={"/book": "Emma"}, script=None) as lab:
        url = lab.url("/book", site=1, scheme="http")
        lab.fail(fault := Fault.proxy_error(status=429, headers={"Retry-After": "1"}))
        assert get(url)[0] == 429
        lab.heal()
        assert get(url) == (200, b"Emma")
        failed, hit = lab.hits
        assert isinstance(hit, Hit)
        assert (hit.proxy, hit.method, hit.site, hit.path) == (0, "GET", "127.0.0.2", "/book")
        assert (failed.fault, hit.fault, hit.login) == (fault, None, "")
        assert hit.headers["x-note"] == "hello"
        assert hit.connection != failed.connection
        assert failed.start <= failed.end <= hit.start <= lab.now()

        lab.fail(Fault.hang())
        killed, interrupted = (lab.start(tour, {}, base=lab.url("")) for _ in range(2))
        killed.kill()
        interrupted.interrupt()
        assert killed.returncode != 0
        assert interrupted.wait(timeout=120).items == []


@pytest.mark.parametrize(
    ("function", "positional", "named"),
    [
        (proxycool.endpoint_status, "crawler", ""),
        (proxycool.disable, "crawler label", "reason"),
        (proxycool.enable, "crawler label", ""),
        (proxycool.report_block, "response", "spider reason"),
        (proxycool.provenance, "response", ""),
        (proxycool.read_proxies, "path", "scheme format"),
        (Lab, "", "proxies sites latency pages script"),
        (Lab.fail, "self fault", "proxies site start until"),
        (Lab.crawl, "self spider settings", ""),
        (Lab.start, "self spider settings", ""),
        (Lab.url, "self path", "site scheme"),
        (Fault.proxy_error, "status headers", ""),
        (Fault.answer, "status body headers", ""),
        (Fault.slow, "seconds", ""),
        (Fault.drip, "bytes_per_second", ""),
        (Fault.stall, "", ""),
    ],
)
def test_signatures(function, positional, named):
    signature, positional = inspect.signature(function), positional.split()
    bound = signature.bind(*positional, **{name: name for name in named.split()})
    assert bound.arguments == {name: name for name in [*positional, *named.split()]}


def test_exports():
    for error in (proxycool.AttemptsExhausted, proxycool.WaitExpired, proxycool.CannotCarry):
        assert issubclass(error, proxycool.ProxyCoolError)
    with pytest.raises(ValueError, match="no-such-list") as raised:
        proxycool.read_proxies(PROGRAM / "no-such-list.txt")
    assert raised.type is proxycool.ConfigError
    (endpoint,) = proxycool.read_proxies(PROGRAM / "proxies.txt", scheme="socks5", format=None)
    assert endpoint.url == "socks5://bob:list-s3cret@127.0.3.8:8080"
    assert endpoint.label == "socks5://127.0.3.8:8080#72793cfb97"
    for enum, values in {
        proxycool.State: "eligible cooling probe_allowed disabled",
        proxycool.Cause: "connection auth slow_body destination_http",
        proxycool.Phase: "dns connect tunnel tls headers body unknown",
    }.items():
        assert [enum[value.upper()] for value in values.split()] == values.split()
