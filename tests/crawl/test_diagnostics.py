"""What a crawl says of its sites and its spending: in stats, the log, metrics and the commands."""

import json
import re
import socket
import urllib.request

import pytest
from programs import eventually, free_port, scrapy
from prometheus_client.parser import text_string_to_metric_families
from spiders import LONG, Pages, ParsesBlocks, served, urls

import scrapy_proxycool as proxycool
from scrapy_proxycool.testing import Fault, Lab


def command(folder, *arguments):
    result = scrapy("proxycool", *arguments, f"--set=PROXYCOOL_STORE={folder / 'db'}", cwd=folder)
    assert result.returncode == 0, result.stdout
    return result.stdout


class TellsOfSites(Pages):
    def failed(self, failure):
        yield from super().failed(failure)
        self.crawler.stats.set_value("sites", proxycool.site_status(self.crawler))


def test_a_site_that_bans_every_proxy_is_named_everywhere(tmp_path):
    port = free_port()
    with Lab(sites=2) as lab:
        good, banning = lab.hosts
        lab.fail(Fault.answer(403), site=1)
        settings = {
            **LONG,
            "PROXYCOOL_STORE": str(tmp_path / "db"),
            "PROXYCOOL_METRICS_PORT": port,
            "LOGSTATS_INTERVAL": 1,
        }
        hopeless = {"url": lab.url("/once", site=1), "meta": {"dont_retry": True}}
        crawl = lab.start(
            TellsOfSites, settings, urls=[hopeless, *urls(lab, 20), *urls(lab, 20, site=1)]
        )
        eventually(lambda: sum(hit.site == good for hit in lab.hits) >= 20)

        def stored():
            sites = json.loads(command(tmp_path, "status", "--sites", "--json"))["sites"]
            return [each for each in sites if each["waiting"]]

        eventually(lambda: lab.now() > 5.5)
        (site,) = eventually(stored)
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            text = response.read().decode()
        with pytest.raises(ConnectionRefusedError):  # it listens on that one address
            socket.create_connection(("127.0.0.2", port))
        crawl.interrupt()
        crawl.wait()

    assert (site["site"], site["routes_cooling"]) == (banning, 4)
    assert 16 <= (waiting := site["waiting"]) <= 20  # the rest are in the scheduler
    assert (site["cause"], "HTTP 403" in site["evidence"]) == ("destination_http", True)
    assert 0 < site["next_try"] < 60
    assert stored() == []

    metrics = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert all(name.startswith("proxycool_") for name, *_ in metrics)
    assert metrics["proxycool_attempts_total",] == crawl.stats["proxycool/attempts"]
    assert metrics["proxycool_gave_up_total", "attempts"] == 1
    assert metrics["proxycool_endpoints", "eligible"] == 4
    assert metrics["proxycool_site_waiting", banning] == waiting
    assert ("proxycool_site_waiting", good) not in metrics
    assert "s3cret" not in text + crawl.log

    assert re.search(
        rf"INFO: Site {banning} is held back: {waiting} pages waiting for "
        r"a proxy that the site accepts; 4 routes cooling; nothing served for \ds; "
        r"last failure destination_http \(HTTP 403\); "
        r"next try in 5\d\.\ds\n",
        crawl.log,
    ), crawl.log
    assert f"Site {good} is held" not in crawl.log.rpartition("Proxies: ")[2]
    assert f"WARNING: Gave up 1 request to {banning}: dont_retry is set; last fail" in crawl.log
    status = crawl.stats["sites"][banning]
    assert (status.cause, status.evidence, status.pace) == ("destination_http", "HTTP 403", None)


def test_tiers_are_metered_and_the_waste_is_counted(tmp_path, monkeypatch):
    """The machine's own address is the first tier, and the second site refuses it."""
    price = 0.25

    def script(hit):
        if hit.proxy is None and hit.site == lab.hosts[1]:
            return Fault.answer(403)
        is_first = hit.path == "/p5" and not any(
            (each.site, each.path) == (hit.site, hit.path) and each.proxy is not None
            for each in lab.hits
        )
        return Fault.answer(body=b"captcha") if is_first and hit.proxy is not None else None

    with Lab(proxies=3, sites=2, script=script) as lab:
        *dear, environment = lab.proxy_urls
        monkeypatch.setenv("http_proxy", environment)
        settings = {
            "PROXYCOOL_PROXIES": [
                {"url": "direct://", "tags": ["own"]},
                *({"url": url, "tags": ["dear"], "price_per_request": price} for url in dear),
            ],
            "PROXYCOOL_TIERS": ["own", "dear"],
            "PROXYCOOL_STORE": str(tmp_path / "db"),
            "CONCURRENT_REQUESTS": 2,
            "HTTPCACHE_ENABLED": True,
            "HTTPCACHE_DIR": str(tmp_path),
        }
        wanted = urls(lab, 20) + urls(lab, 20, site=1)
        crawl = lab.crawl(ParsesBlocks, settings, urls=wanted)
        cached = [url for url in wanted if not url.endswith("/p5")]
        again = lab.crawl(Pages, settings, urls=cached)

    tiers = {item["url"]: item["provenance"]["tier"] for item in served(crawl)}
    assert [tiers[url] for url in wanted] == ["own"] * 20 + ["dear"] * 20
    assert "direct://" in crawl.log.partition("Proxies: ")[0]
    assert lab.traffic[2].total == 0
    assert not any("proxy-authorization" in hit.headers for hit in lab.hits if hit.proxy is None)

    stats, paid = crawl.stats, sum(hit.proxy is not None for hit in lab.hits)
    assert paid > 20
    assert stats["proxycool/cost"] == stats["proxycool/cost/dear"] == paid * price
    metered = sum(each.total for each in lab.traffic)
    assert stats["proxycool/bytes/dear"] == pytest.approx(metered, rel=0.02)
    assert stats["proxycool/bytes"] == stats["proxycool/bytes/own"] + stats["proxycool/bytes/dear"]
    assert not any("127.0" in key for key in stats if key.startswith("proxycool/"))
    assert len(served(again)) == len(cached)
    assert {"proxycool/bytes", "proxycool/cost"}.isdisjoint(again.stats)

    cost, wasted = paid * price, (paid - 20) / paid
    rows = json.loads(command(tmp_path, "status", "--sites", "--json"))["cost"]
    assert [(row["name"], row["cost"], row["good_pages"]) for row in rows] == [
        (None, cost, 40),
        ("dear", cost, 20),
        ("own", 0, 20),
        (lab.hosts[1], cost, 20),
        (None, 0, 20),
    ]
    assert (rows[0]["wasted_share"], rows[0]["cost_per_thousand"]) == (wasted, cost * 25)
    for subject in ("of the tier dear", f"of the site {lab.hosts[1]}"):
        assert re.search(
            rf"Cost {subject}: {cost:.2f} for [\d.]+ MB and 20 good pages, "
            rf"or {cost * 50:.2f} a thousand; {wasted:.0%} wasted",
            crawl.log,
        ), crawl.log
    assert re.search(rf"tier dear +{cost:.2f}", command(tmp_path, "status"))


def test_the_cap_warns_closes_and_keeps_the_other_pages(lab, tmp_path):
    settings = {
        "PROXYCOOL_PROXIES": [{"url": url, "price_per_request": 1} for url in lab.proxy_urls],
        "JOBDIR": str(tmp_path),
        "CONCURRENT_REQUESTS": 4,
    }
    wanted = urls(lab, 50)
    first = lab.crawl(Pages, {**settings, "PROXYCOOL_MAX_COST": 20}, urls=wanted)
    assert first.stats["finish_reason"] == "proxycool_budget"
    assert len(lab.hits) == first.stats["proxycool/cost"] == 20
    assert first.log.count("WARNING: 16 of PROXYCOOL_MAX_COST (20) is spent") == 1
    second = lab.crawl(Pages, settings, urls=[])
    assert sorted(item["url"] for item in served(first) + served(second)) == sorted(wanted)
