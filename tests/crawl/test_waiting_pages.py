"""Waiting pages stay in the scheduler, hold up no other site and keep no large bodies."""

import json

import pytest
import redis
from fed import Fed
from programs import eventually
from spiders import Pages, Unserialisable, failed, served, urls

from scrapy_proxycool.crawl.bodies import KEPT_BYTES
from scrapy_proxycool.testing import Fault, Lab

COME_BACK_LATER = Fault.answer(429, b"", {"Retry-After": "200"})


def with_redis(server):
    return {
        "REDIS_URL": server.url,
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
    }


def count(lab, prefix):
    return len({hit.path for hit in lab.hits if hit.path.startswith(prefix)})


@pytest.mark.parametrize(
    ("spider", "meta"),
    [(Pages, {"download_slot": "all"}), (Unserialisable, {})],
    ids=["shared slot", "unserialisable"],
)
def test_waiting_site_starves_no_other(spider, meta, tmp_path):
    with Lab(sites=2) as lab:
        lab.fail(COME_BACK_LATER, site=1)
        wanted = urls(lab, 150, "busy", site=1) + urls(lab, 20, "free")
        crawl = lab.start(spider, {"JOBDIR": str(tmp_path)}, urls=wanted, meta=meta)
        eventually(lambda: count(lab, "/free") == 20, 30)
        crawl.interrupt()
        stats = crawl.wait().stats
    assert len(served(crawl)) + stats["scheduler/enqueued"] - stats["scheduler/dequeued"] == 170


def test_redis_spider_takes_more_start_urls_and_holds_few_waiting_pages(redis_server):
    with Lab(proxies=1, sites=9) as lab, redis.from_url(redis_server.url) as client:
        lab.script = lambda hit: COME_BACK_LATER if hit.path.startswith("/busy") else None
        busy = [url for site in range(1, 9) for url in urls(lab, 40, "busy", site=site)]
        wanted = urls(lab, 5, "first") + busy + urls(lab, 20, "free")
        client.rpush(Fed.redis_key, *(json.dumps({"url": url}) for url in wanted))
        crawl = lab.start(Fed, {**with_redis(redis_server), "CONCURRENT_REQUESTS": 4})
        eventually(lambda: count(lab, "/free") == 20, 30)
        crawl.kill()
        refused = sum(hit.path.startswith("/busy") for hit in lab.hits)
        assert len(busy) - client.zcard("fed:requests") <= refused + 8 + 4 < 64


def test_page_that_waited_gives_its_errback_the_start_of_the_last_answer(lab):
    lab.fail(Fault.answer(429, b"slow down " * 20_000, {"Retry-After": "1"}))
    settings = {"PROXYCOOL_PROXIES": lab.proxy_urls[:1], "PROXYCOOL_MAX_WAIT": 0.3}
    [item] = failed(lab.crawl(Pages, settings, urls=urls(lab, 1)))
    assert (item["last"], item["last_size"]) == ((429, b"slow down " * 20), KEPT_BYTES)
