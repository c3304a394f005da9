"""Real crawls: what the proxies could bill is what the stats say."""

from spiders import Pages, urls

from scrapy_proxycool.testing import Fault


def test_downloads_that_are_cut_at_closing_are_paid_for(lab):
    lab.script = lambda hit: Fault.hang() if hit.path in ("/p12", "/p13") else None
    settings = {
        "PROXYCOOL_PROXIES": [{"url": url, "price_per_request": 1} for url in lab.proxy_urls],
        "PROXYCOOL_CONTROL_REQUESTS": False,
        "CLOSESPIDER_ITEMCOUNT": 18,
    }
    crawl = lab.crawl(Pages, settings, urls=urls(lab, 20))
    assert (len(crawl.items), len(lab.hits)) == (18, 20)
    assert (crawl.stats["proxycool/cost"], crawl.stats["proxycool/attempts"]) == (20, 20)
