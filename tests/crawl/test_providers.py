"""Real crawls: what providers and sites say about policy, limits and logins."""

import socketserver
import threading
from collections import Counter
from contextlib import contextmanager

import pytest
from programs import Tinyproxy, closed_port
from spiders import QUICK, Pages, assert_all_served, cooled, failed, served, urls

from scrapy_proxycool.testing import Fault, Lab

both_schemes = pytest.mark.parametrize("scheme", ["http", "https"])
SIGNED = {"X-Error-Description": "Restricted target"}
REFUSALS = [
    Fault.proxy_error(402, SIGNED),
    Fault.proxy_error(403, SIGNED),
    Fault.proxy_error(451, SIGNED),
    Fault.reject_login(),
    Fault.proxy_error(502, {"Proxy-Status": "lab; error=destination_ip_prohibited"}),
]


def gateway(lab):
    return {"PROXYCOOL_PROXIES": [{"url": lab.proxy_urls[0], "rotating": True}]}


def mixed(*lists):
    return [url for row in zip(*lists, strict=True) for url in row]


@contextmanager
def site_that_hangs_up_amid_its_headers():
    received = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            received.append(self.rfile.readline())
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\nServer: sh")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/", received
        finally:
            server.shutdown()


def test_post_through_tinyproxy_is_not_sent_again_on_an_error_that_a_site_could_write(tmp_path):
    with (
        Tinyproxy(tmp_path) as tiny,
        site_that_hangs_up_amid_its_headers() as (url, received),
        closed_port("127.0.0.2") as port,
        Lab(proxies=0) as lab,
    ):
        posts = [{"url": each, "method": "POST"} for each in (url, f"http://127.0.0.2:{port}/")]
        settings = {**QUICK, "PROXYCOOL_PROXIES": [tiny.url], "PROXYCOOL_MAX_WAIT": 1}
        crawl = lab.crawl(Pages, settings, urls=posts)
    assert len(received) == 1
    delivered, unsent = sorted(crawl.items, key=lambda item: item["url"])
    assert "503 (tinyproxy)" in delivered["message"]
    assert "500 (tinyproxy)" in unsent["message"]
    for item in crawl.items:
        assert ("may have been delivered" in item["message"], len(item["attempts"])) == (True, 1)


@both_schemes
def test_sites_that_a_gateway_refuses_fail_alone(scheme):
    with Lab(proxies=1, sites=len(REFUSALS) + 1) as lab:
        for site, refusal in enumerate(REFUSALS):
            lab.fail(refusal, site=site)
        *refused, wanted = (urls(lab, 20, site=n, scheme=scheme) for n in range(len(lab.hosts)))
        crawl = lab.start(Pages, {**QUICK, **gateway(lab)}, urls=mixed(*refused, wanted)).wait(30)
    assert sorted(item["url"] for item in served(crawl)) == sorted(wanted)
    assert sorted(item["url"] for item in failed(crawl)) == sorted(mixed(*refused))
    assert all("provider's policy" in item["message"] for item in failed(crawl))
    assert "disabled" not in {each.new for each in crawl.transitions}


@pytest.mark.parametrize(
    ("scheme", "headers"), [("http", {"X-Webshare-Reason": "bandwidthlimit"}), ("https", {})]
)
def test_spent_account_cools_the_endpoint_for_its_login(scheme, headers):
    spent = Fault.proxy_error(402, headers)
    with Lab(proxies=1, sites=2) as lab:
        lab.script = lambda hit: spent if len(lab.hits) >= 10 and hit.start < 1.5 else None
        wanted = mixed(*(urls(lab, 30, site=site, scheme=scheme) for site in (0, 1)))
        settings = {**QUICK, **gateway(lab), "PROXYCOOL_DISABLE_AFTER": 50}
        crawl = lab.start(Pages, settings, urls=wanted).wait(60)
    assert_all_served(crawl, wanted)
    assert {each.cause for each in cooled(crawl, "endpoint")} == {"auth"}


@pytest.mark.parametrize(
    ("scheme", "status", "headers"),
    [("http", 402, SIGNED), ("https", 407, {"X-Crawlera-Error": "bad_proxy_auth"})],
)
def test_site_that_imitates_a_refused_login_disables_nothing(lab, scheme, status, headers):
    lab.fail(Fault.answer(status, b"", headers), until=1.5)
    settings = {**QUICK, **gateway(lab), "PROXYCOOL_DISABLE_AFTER": 1}
    crawl = lab.crawl(Pages, settings, urls=(wanted := urls(lab, 5, scheme=scheme)))
    assert_all_served(crawl, wanted)
    assert len(cooled(crawl, "endpoint")) > 1


def test_errors_of_providers_that_end_tls_are_read_inside_the_tunnel():
    def zyte(status, code):
        return Fault.answer(status, b"", {"Zyte-Error-Type": code})

    once = {
        "/p5": zyte(520, "/download/temporary-error"),
        "/p9": zyte(429, "/limits/over-user-limit"),
    }
    with Lab(proxies=1, sites=3, script=lambda hit: once.pop(hit.path, None)) as lab:
        lab.fail(Fault.answer(402, b"No KYC", {"x-brd-err-code": "policy_20140"}), site=2)
        lab.fail(zyte(451, "/download/domain-forbidden"), site=1)
        wanted, refused = urls(lab, 20, scheme="https"), urls(lab, 3, site=1, scheme="https")
        refused += urls(lab, 2, site=2, scheme="https")
        settings = {**QUICK, **gateway(lab), "RETRY_ENABLED": False}
        crawl = lab.start(Pages, settings, urls=wanted + refused).wait(60)
    assert sorted(item["url"] for item in served(crawl)) == sorted(wanted)
    assert ["provider's policy" in item["message"] for item in failed(crawl)] == [True] * 5
    assert "520 (/download/temporary-error)" in crawl.log
    assert "429 (/limits/over-user-limit)" in crawl.log


def test_crawl_stops_before_the_refusal_that_headers_foretell():
    with Lab(sites=2) as lab:
        lab.limit(10, per="address", headers="ratelimit", site=0)
        lab.limit(40, per="site", headers="x-ratelimit", site=1)
        wanted = mixed(*(urls(lab, 100, site=site) for site in (0, 1)))
        crawl = lab.crawl(Pages, urls=wanted)
    assert_all_served(crawl, wanted)
    assert Counter(hit.site for hit in lab.hits if hit.fault) == {}


def test_renewed_logins_are_fetched_early_and_lose_no_page(lab, tmp_path):
    path, old = tmp_path / "list", "\n".join(lab.proxy_urls) + "\n"
    path.write_text(old)

    def script(hit):
        if len(lab.hits) < 20 or hit.login.startswith("renewed"):
            return None
        path.write_text(old.replace("user", "renewed"))
        return Fault.reject_login()

    lab.script = script
    settings = {
        "PROXYCOOL_PROXIES": [],
        "PROXYCOOL_SOURCE": str(path),
        "PROXYCOOL_RELOAD_INTERVAL": 3600,
        "PROXYCOOL_COOLDOWN": 60,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 2,  # so that most of those with a lease are queued
    }
    crawl = lab.start(Pages, settings, urls=(wanted := urls(lab, 60))).wait(20)
    assert_all_served(crawl, wanted)
    assert crawl.stats["proxycool/reloads"] == 1
    renewed = [hit.login.startswith("renewed") for hit in lab.hits]
    assert all(renewed[renewed.index(True) :])
