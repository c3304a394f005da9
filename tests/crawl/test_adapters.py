"""What each adapter puts on the wire."""

import base64
import gzip
import random
import sys

import pytest
from adapters import Transfers
from programs import Microsocks, ipv6_relay
from setups import CLIENTS, META, SETUPS
from spiders import CountsSockets, Pages, assert_all_served, failed, served, urls

from scrapy_proxycool.compat.clients import MAX_IDLE_CLIENTS
from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.testing import Fault, Lab

SCHEMES = ("http", "https")
every_client = pytest.mark.parametrize("setup", CLIENTS)


@every_client
def test_ipv6_logins_outside_ascii_and_direct(setup, monkeypatch):
    logins = []

    def note_login(hit):
        if token := hit.headers.get("proxy-authorization"):
            logins.append(base64.b64decode(token.split()[1]))

    with Lab(proxies=4, script=note_login) as lab:
        first, second, third, _ = ports = [parse_url(url).port for url in lab.proxy_urls]
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{ports[3]}")
        with ipv6_relay(first) as port:
            proxies = [
                f"http://ann:six@[::1]:{port}",
                f"http://zoë:pä%2Fß@127.0.0.1:{second}",
                f"http://zoë:пароль@127.0.0.1:{third}",
            ]
            jobs = [(proxy, {"url": lab.url(scheme=s)}) for proxy in proxies for s in SCHEMES]
            stale = {"Proxy-Authorization": "Basic c3RhbGU="}
            jobs += [("direct://", {"url": lab.url(scheme=s), "headers": stale}) for s in SCHEMES]
            crawl = lab.crawl(Transfers, SETUPS[setup], jobs=jobs, meta=META)
    assert [item.get("error") or item["status"] for item in crawl.items] == [200] * 8
    assert [hit.proxy for hit in lab.hits] == [0, 0, 1, 1, 2, 2, None, None]
    latin = "utf-8" if setup in ("httpx", "impersonate") else "latin-1"
    expected = [b"ann:six", "zoë:pä/ß".encode(latin), "zoë:пароль".encode()]
    assert logins == [login for login in expected for _ in SCHEMES]
    assert crawl.items[-1]["meta"]["proxy"] is None
    assert "@" not in repr([item["meta"] for item in crawl.items])


@every_client
def test_bytes_are_estimated_and_a_delivered_request_is_not_called_unsent(setup):
    page = gzip.compress(random.Random(0).randbytes(50_000).hex().encode())

    def script(hit):
        if hit.method == "DELETE":
            return Fault.reset()
        return Fault.answer(body=page, headers={"Content-Encoding": "gzip"})

    with Lab(proxies=3, script=script) as lab:
        plain, tunnel, breaking = lab.proxy_urls
        jobs = [(plain, {"url": lab.url(), "method": "POST", "body": "x" * 9000})] * 3
        jobs += [(tunnel, {"url": lab.url(scheme="https")})] * 3
        jobs += [(breaking, {"url": lab.url(), "method": method}) for method in ("GET", "DELETE")]
        crawl = lab.crawl(Transfers, SETUPS[setup], jobs=jobs, meta=META)
    sizes = [item["bytes"] for item in crawl.items]
    assert sum(sizes[:3]) == pytest.approx(lab.traffic[0].total, rel=0.005)
    # The lab's one certificate makes for a shorter handshake than a real site's.
    assert sum(sizes[3:6]) == pytest.approx(lab.traffic[1].total, rel=0.05)
    assert [hit.method for hit in lab.hits].count("DELETE") == 1
    assert crawl.items[-1]["reach"] == "SITE"


def test_impersonate_sends_robots_txt_through_socks(tmp_path):
    rules = {"/robots.txt": "User-agent: *\nDisallow: /p1"}
    with Lab(pages=rules) as lab, Microsocks(tmp_path) as socks:
        settings = {
            **SETUPS["impersonate"],
            "PROXYCOOL_PROXIES": [socks.url],
            "ROBOTSTXT_OBEY": True,
            "USER_AGENT": "ours",
        }
        crawl = lab.crawl(Pages, settings, urls=urls(lab, 2, scheme="https"), meta=META)
    assert [hit.path for hit in lab.hits] == ["/robots.txt", "/p0"]
    assert ["sec-ch-ua" in hit.headers for hit in lab.hits] == [False, True]
    assert lab.hits[0].headers["user-agent"] == "ours"
    assert (len(served(crawl)), len(failed(crawl))) == (1, 1)
    assert crawl.stats["proxycool/attempts"] == 2


@pytest.mark.skipif(sys.platform != "linux", reason="counts sockets through /proc")
@pytest.mark.parametrize("setup", [name for name in CLIENTS if name == "httpx"] or ["default"])
@pytest.mark.slow
def test_sessions_do_not_pile_up_sockets(lab, setup):
    wanted = urls(lab, MAX_IDLE_CLIENTS + 100)
    requests = [{"url": url, "meta": {"proxycool": {"session": url}}} for url in wanted]
    gateway = lab.proxy_urls[0].replace("user0", "user-{session}")
    settings = {**SETUPS[setup], "PROXYCOOL_PROXIES": [gateway]}
    crawl = lab.crawl(CountsSockets, settings, urls=requests)
    assert_all_served(crawl, wanted)
    assert len({hit.login for hit in lab.hits}) == len(wanted)
    assert crawl.stats["sockets"] < MAX_IDLE_CLIENTS + 25
