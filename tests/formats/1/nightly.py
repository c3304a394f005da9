"""A crawl whose first night ends early, with state left behind, and whose second night resumes it.

    python nightly.py first|second RESULT_FILE SETTINGS_AS_JSON

A scripted handler stands in for the network, so that the proxies' labels are the same every time.
"""

import asyncio
import json
import pickle
import sys
from pathlib import Path
from urllib.parse import urlsplit

import scrapy
from scrapy.crawler import CrawlerProcess
from scrapy.http import HtmlResponse
from scrapy.utils.defer import deferred_from_coro

import scrapy_proxycool as proxycool

HOSTS = GOOD, ALSO_GOOD, UNPAID, RETIRED = [f"127.0.3.{number}" for number in range(1, 5)]
CENTURY = 100 * 365 * 24 * 3600  # a pause that is still running whenever the tests are

SETTINGS = {
    "DOWNLOADER_MIDDLEWARES": {"scrapy_proxycool.ProxyCoolMiddleware": 950},
    "PROXYCOOL_PROXIES": [f"http://ann:night-s3cret@{host}:8080" for host in HOSTS],
    "PROXYCOOL_CAUSES": {"auth": {"cooldown": CENTURY, "max_cooldown": CENTURY}},
    "CONCURRENT_REQUESTS": 4,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 4,
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "LOG_LEVEL": "INFO",
}
NIGHTS = {
    "first": {"CLOSESPIDER_TIMEOUT": 2, "RETRY_PRIORITY_ADJUST": -100},
    "second": {
        "PROXYCOOL_COOLDOWN": 0.05,
        "PROXYCOOL_MAX_COOLDOWN": 0.1,
        "PROXYCOOL_MAX_RETRY_AFTER": 0.1,
    },
}


class Network:
    lazy = False

    def __init__(self, crawler):
        self.spider = crawler.spider

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    async def download(self, request):
        proxy, status, headers = urlsplit(request.meta["proxy"]).hostname, 200, {}
        troubled = self.spider.night == "first"
        self.spider.result["proxies"].add(proxy)
        await asyncio.sleep(0.3 if troubled and "/slow" in request.url else 0.01)
        if proxy == UNPAID:
            status, headers = 407, {"Proxy-Authenticate": "Basic"}
        elif troubled and "busy.test" in request.url:
            status, headers = 429, {"Retry-After": "60"}
        elif troubled and "/erring" in request.url:
            status = 500
        return HtmlResponse(request.url, status=status, headers=headers, body=request.url.encode())

    if scrapy.version_info >= (2, 14):
        download_request = download

        async def close(self):
            pass

    else:

        def download_request(self, request, spider):
            return deferred_from_coro(self.download(request))


class Nightly(scrapy.Spider):
    name = "nightly"

    async def start(self):
        self.result["at_start"] = proxycool.endpoint_status(self.crawler)
        if self.night == "second":
            yield self.ask("http://shop.test/new", 0)
            return
        self.crawler.signals.connect(self.scheduled, scrapy.signals.request_scheduled)
        retired = next(label for label in self.result["at_start"] if RETIRED in label)
        proxycool.disable(self.crawler, retired, reason="the contract ended")
        for number in range(12):
            yield self.ask(f"http://shop.test/{number}", 30)

    def the_rest(self):
        for number in range(2):
            yield self.ask(f"http://shop.test/erring/{number}", 20)
        for number in range(8):
            yield self.ask(f"http://busy.test/{number}", 10, max_wait=900)
        for number in range(40):
            yield self.ask(f"http://shop.test/slow/{number}", 0)
        yield self.ask("http://shop.test/basket", -10, session=("ann", 1), max_attempts=3)
        yield self.ask("http://shop.test/order", -10, retry_unsafe=True).replace(method="POST")

    def ask(self, url, priority, **options):
        meta = {"proxycool": options, "note": url}
        return scrapy.Request(url, self.parse, meta=meta, priority=priority, errback=self.failed)

    def scheduled(self, request):
        self.result["scheduled"][request.url] = request.to_dict(spider=self)

    def parse(self, response):
        request, meta = response.request, response.meta
        self.result["pages"].append(
            {
                "url": response.text,
                "method": request.method,
                "note": meta["note"],
                "options": meta["proxycool"],
                "provenance": proxycool.provenance(response),
            }
        )
        if self.night == "first" and len(self.result["pages"]) == 12:
            yield from self.the_rest()

    def failed(self, failure):
        self.result["errors"].append(repr(failure.value))

    def closed(self, reason):
        self.result.update(reason=reason, at_end=proxycool.endpoint_status(self.crawler))


def main(night, result_file, settings):
    result = {"pages": [], "errors": [], "scheduled": {}, "proxies": set()}
    handlers = {"DOWNLOAD_HANDLERS": {"http": Network, "https": Network}}
    process = CrawlerProcess({**SETTINGS, **handlers, **NIGHTS[night], **json.loads(settings)})
    process.crawl(Nightly, night=night, result=result)
    process.start()
    Path(result_file).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
