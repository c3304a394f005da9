"""scrapy-playwright with a real Chromium. Each crawl holds many cases, since a launch is slow."""

import base64

import pytest

pytest.importorskip("scrapy_playwright")

from browser_spiders import Steps, browser_settings
from programs import Squid, Tinyproxy, closed_port
from scrapy_playwright.page import PageMethod
from spiders import QUICK, Members, Pages

from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.testing import Fault, Lab
from scrapy_proxycool.testing.lab import PASSWORD


def asks_for_login(hit):
    """A browser gives its login only when asked."""
    return Fault.reject_login() if hit.proxy is not None and not hit.login else None


def run(steps, lab, settings, **arguments):
    settings = {**browser_settings(), **QUICK, **settings}
    crawl = lab.crawl(Steps, settings, steps=steps, site=lab.url(""), **arguments)
    assert crawl.items == [{"finished": True}], crawl.log[-6000:]
    assert "log_count/ERROR" not in crawl.stats, crawl.log
    return crawl


def test_contexts_follow_endpoints_and_sessions(tmp_path):
    login = """<link rel=stylesheet href=/style.css>
        <script>document.cookie = "who=ann"; localStorage.basket = "full"</script>"""
    with Lab(pages={"/login": login}, script=asks_for_login) as lab:
        own = parse_url(lab.proxy_urls[3])
        settings = {
            "PROXYCOOL_PROXIES": [
                {"url": url, "tags": [tag]} for url, tag in zip(lab.proxy_urls, "abc", strict=False)
            ],
            "PLAYWRIGHT_MAX_CONTEXTS": 2,
            "PLAYWRIGHT_CONTEXTS": {"ann": {"locale": "de-CH"}, "unused": {}},
            "PLAYWRIGHT_PROCESS_REQUEST_HEADERS": None,
        }
        own_proxy = {"server": own.address, "username": "own", "password": "x"}
        crawl = run("contexts", lab, settings, own_proxy=own_proxy, folder=str(tmp_path))
    hits = {hit.path: hit for hit in lab.hits if not hit.fault and hit.path != "/favicon.ico"}
    assert [path for path, hit in hits.items() if hit.proxy is None] == ["/out"]
    assert {"/style.css", "/refused"} & set(hits) == {"/style.css"}
    assert [hits[f"/shared/{tag}"].proxy for tag in "abc"] == [0, 1, 2]
    assert not any("cookie" in hits[f"/shared/{tag}"].headers for tag in "abc")
    assert hits["/login"].proxy == hits["/ann/evicted"].proxy != hits["/ann/moved"].proxy
    for path in ("/ann/evicted", "/ann/moved"):
        assert hits[path].headers["cookie"] == "who=ann"
        assert hits[path].headers["accept-language"].startswith("de-CH")
    assert (hits["/elsewhere"].proxy, hits["/elsewhere"].headers["cookie"]) == (1, "who=ann")
    assert hits["/own/first"].proxy == hits["/own/second"].proxy == 3
    assert crawl.stats["playwright/context_count/max_concurrent"] == 2
    assert PASSWORD not in crawl.log


def test_only_the_navigation_blames_a_proxy(lab, tmp_path):
    lab.pages = {"/slow": "<script src=/big.js></script>", "/big.js": ";" * 50_000}
    blocks = [Fault.answer(200, b"Are you a robot?")]
    lab.script = lambda hit: blocks.pop() if blocks and hit.path == "/blocked-once" else None
    settings = {"PLAYWRIGHT_MAX_CONTEXTS": 1, "PROXYCOOL_BAN_PATTERNS": ["Are you a robot"]}
    run("failures", lab, settings, folder=str(tmp_path))


def test_webrtc_sends_nothing_past_the_proxy(lab):
    run("webrtc", lab, {})


def test_failures_are_told_apart_and_no_password_is_kept(tmp_path):
    faults = {
        ("http", "refuse"): (Fault.refuse(), "connection/connect"),
        ("http", "reset"): (Fault.reset(), "connection/headers"),
        ("http", "hang"): (Fault.hang(), "connection/unknown"),
        ("http", "login"): (Fault.reject_login(), "auth/headers"),
        ("http", "cut"): (Fault.truncate(), "slow_body/body"),
        ("http", "stall"): (Fault.stall(), "slow_body/body"),
        ("http", "hang-goto"): (Fault.hang(), "connection/unknown"),
        ("http", "stall-goto"): (Fault.stall(), "slow_body/body"),
        ("http", "ban"): (Fault.answer(403, b""), "destination_http/headers"),
        ("https", "inner-407"): (Fault.answer(407), "destination_http/headers"),
    }
    with (
        Lab(proxies=len(faults)) as lab,
        Squid(tmp_path) as squid,
        Tinyproxy(tmp_path) as tinyproxy,
        closed_port() as port,
    ):
        cases = {}
        for number, ((scheme, name), (fault, verdict)) in enumerate(faults.items()):
            lab.fail(fault, proxies=[number])
            cases[lab.url(f"/{name}", scheme=scheme)] = (lab.proxy_urls[number], verdict)
        wrong_login = squid.url.replace("ann:", "bob:")
        cases[lab.url("/wrong", scheme="https")] = (wrong_login, "auth/tunnel")
        cases[f"https://127.0.0.1:{port}/"] = (tinyproxy.url, "destination_http/tunnel")
        cases[lab.url("/served", scheme="https")] = (squid.url, None)
        meta = {
            "playwright": True,
            "playwright_context_kwargs": {"ignore_https_errors": True},
            "dont_retry": True,
        }
        proxies, requests = [], []
        for number, (url, (proxy, _)) in enumerate(cases.items()):
            proxies.append({"url": proxy, "tags": [f"t{number}"]})
            own = {
                "proxycool": {"tags": [f"t{number}"]},
                "download_timeout": 3 if url.endswith(("hang", "stall")) else 20,
                "playwright_page_goto_kwargs": {"timeout": 3000 if "goto" in url else 20_000},
            }
            requests.append({"url": url, "meta": {**meta, **own}})
        settings = {
            **browser_settings(),
            **QUICK,
            "PROXYCOOL_PROXIES": proxies,
            "PROXYCOOL_TRIAL_TIMEOUT": 0,
            "CONCURRENT_REQUESTS": 4,
            "JOBDIR": str(tmp_path / "job"),
        }
        crawl = lab.crawl(Pages, settings, urls=requests)
    verdicts = {
        item["url"]: item["attempts"][0].split()[0] if item.get("attempts") else item.get("error")
        for item in crawl.items
    }
    assert verdicts == {url: verdict for url, (_, verdict) in cases.items()}, crawl.items
    assert "log_count/ERROR" not in crawl.stats, crawl.log
    saved = [path.read_bytes() for path in (tmp_path / "job").rglob("*") if path.is_file()]
    kept = f"{crawl.log} {crawl.items} {saved}"
    assert "s3cr" not in kept
    assert base64.b64encode(b"ann:s3cr/").decode() not in kept


def test_a_challenge_that_the_browser_passes_is_no_ban(lab):
    challenges = {
        "/aws": (202, {"x-amzn-waf-action": "challenge"}, "location.reload()"),
        "/cloudflare": (403, {"cf-mitigated": "challenge"}, "location.search = 'token'"),
        "/turned-away": (403, {}, "location = '/sorry'"),
    }

    def script(hit):
        if hit.path not in challenges or hit.path in hit.headers.get("cookie", ""):
            return None
        status, headers, action = challenges[hit.path]
        cookie = "" if "away" in hit.path else f"document.cookie = 'passed{hit.path}=1';"
        page = f"<script>setTimeout(() => {{ {cookie} {action} }}, 200)</script>"
        return Fault.answer(status, page.encode(), headers)

    lab.script = script
    meta = {
        "playwright": True,
        "playwright_page_methods": [PageMethod("wait_for_selector", "p")],
        "dont_retry": True,
    }
    settings = {**browser_settings(), "PLAYWRIGHT_PROCESS_REQUEST_HEADERS": None}
    crawl = lab.crawl(Pages, settings, urls=list(map(lab.url, challenges)), meta=meta)
    assert {item["url"]: item.get("status") for item in crawl.items} == {
        lab.url("/aws"): 200,
        lab.url("/cloudflare?token"): 200,
        lab.url("/turned-away"): None,
    }, crawl.log


def test_a_contexts_cookies_stay_in_their_country(lab):
    lab.pages = {"/de": '<script>document.cookie = "market=de"</script>'}
    countries = zip(lab.proxy_urls, ("de", "fr"), strict=False)
    settings = {
        "PROXYCOOL_PROXIES": [{"url": url, "country": country} for url, country in countries],
        "PLAYWRIGHT_PROCESS_REQUEST_HEADERS": None,
    }
    run("countries", lab, settings)
    cookies = {hit.path: hit.headers.get("cookie") for hit in lab.hits}
    assert (cookies["/fr"], cookies["/de/again"]) == (None, "market=de")


def test_a_session_that_starts_afresh_logs_a_new_context_in(lab):
    logins = [Fault.answer(200, b"in", headers={"Set-Cookie": f"login{n}=1"}) for n in (2, 1)]
    lab.script = lambda hit: logins.pop() if hit.path == "/enter" else None
    settings = {
        **browser_settings(),
        "PLAYWRIGHT_PROCESS_REQUEST_HEADERS": None,  # so that only the browser's cookies travel
        "PROXYCOOL_SESSION_MAX_PAGES": 2,
    }
    wanted = [lab.url(f"/p{number}") for number in range(4)]
    lab.crawl(Members, settings, urls=wanted, enter=lab.url("/enter"), meta={"playwright": True})
    cookies = [hit.headers.get("cookie") for hit in lab.hits if hit.path.startswith("/p")]
    assert cookies == ["login1=1"] * 2 + ["login2=1"] * 2
