"""Whatever could take a request past its proxy fails with the reason."""

import pytest
from setups import CLIENTS, META, SETUPS, using
from spiders import Pages, assert_all_served, failed, served, urls

from scrapy_proxycool.core.endpoint import DIRECT, parse_url
from scrapy_proxycool.testing import Fault

# The lab adds the add-on unless it is named.
MIDDLEWARE_ONLY = {
    "ADDONS": {"scrapy_proxycool.Addon": None},
    "DOWNLOADER_MIDDLEWARES": {"scrapy_proxycool.ProxyCoolMiddleware": 950},
}
LATER_ADDON = {"ADDONS": {"scrapy_proxycool.Addon": 500, "bypasses.ReplacesHandlers": 600}}


@pytest.mark.parametrize(
    "settings",
    [using("bypasses.IgnoresProxy"), using("bypasses.IgnoresProxy") | MIDDLEWARE_ONLY, LATER_ADDON],
    ids=["add-on", "middleware", "later add-on"],
)
def test_start_is_refused(lab, settings):
    crawl = lab.crawl(Pages, settings, urls=urls(lab, 2))
    assert (lab.hits, crawl.items) == ([], [])
    reason = 'IgnoresProxy ignores meta["proxy"]'
    assert any("ConfigError" in line and reason in line for line in crawl.log.splitlines())


def test_middleware_alone_installs_the_wrappers(lab, tmp_path):
    settings = {**MIDDLEWARE_ONLY, "DOWNLOADER": "bypasses.BindsEarly", "JOBDIR": str(tmp_path)}
    wanted = urls(lab, 2) + urls(lab, 2, scheme="https")
    crawl = lab.crawl(Pages, settings, urls=wanted)
    assert_all_served(crawl, wanted)
    assert None not in {hit.proxy for hit in lab.hits}
    assert "Enabled addons:\n[]" in crawl.log


@pytest.mark.parametrize("setup", CLIENTS)
def test_request_that_misses_the_hook_cannot_leave(lab, setup, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    schemes = ("http", "https")
    usual = [lab.url(f"/{s}/{way}", scheme=s) for s in schemes for way in ("early", "usual")]
    detours = [lab.url(f"/{way}", scheme=s) for way in ("own", "copy") for s in schemes]
    settings = {**SETUPS[setup], "DOWNLOADER": "bypasses.Detours"}
    crawl = lab.crawl(Pages, settings, urls=usual + detours, meta=META)
    assert sorted(item["url"] for item in served(crawl)) == usual
    assert {item["url"]: item["error"] for item in failed(crawl)} == dict.fromkeys(
        detours, "CannotCarry"
    )
    assert all("without being given its proxy" in item["message"] for item in failed(crawl))
    assert [hit.proxy is not None for hit in lab.hits] == [True] * len(usual)
    assert crawl.transitions == []


def test_simulated_handler_sees_only_the_pools_proxies_also_after_jobdir(lab, tmp_path):
    settings = {
        **using("bypasses.Simulated"),
        "DOWNLOADER_MIDDLEWARES": {"spiders.Swallows": 990},
        "JOBDIR": str(tmp_path),
    }
    crawl = lab.crawl(Pages, settings, urls=(wanted := urls(lab, 4)))
    assert_all_served(crawl, wanted)
    assert crawl.stats["scheduler/dequeued/disk"] == 8
    seen = max((item["body"].decode().split() for item in crawl.items), key=len)
    assert len(seen) == 4
    assert set(seen) <= {parse_url(url).address for url in lab.proxy_urls}
    assert all(item["provenance"] for item in crawl.items)


def test_direct_endpoint_is_announced_and_its_redirects_stay_in_the_pool(proxycool_lab):
    lab, moved = proxycool_lab, Fault.answer(302, headers={"Location": "/new"})
    lab.script = lambda hit: moved if hit.path == "/old" else None
    crawl = lab.crawl(Pages, {"PROXYCOOL_PROXIES": [DIRECT]}, urls=[lab.url("/old")])
    assert [(hit.proxy, hit.path) for hit in lab.hits] == [(None, "/old"), (None, "/new")]
    assert crawl.stats["proxycool/attempts"] == 2
    assert crawl.items[0]["provenance"]["endpoint"] == "direct://"
    assert crawl.log.count("WARNING: direct:// is in the pool") == 1
