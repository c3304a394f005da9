"""A crawl whose first week ends early with sessions, limits and costs, and whose second resumes it.

    python weekly.py first|second RESULT_FILE SETTINGS_AS_JSON

A scripted handler stands in for the network, so that the proxies are the same every time.
"""

import asyncio
import base64
import json
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import scrapy
from scrapy.crawler import CrawlerProcess
from scrapy.exceptions import CloseSpider
from scrapy.http import HtmlResponse
from scrapy.utils.defer import deferred_from_coro

import scrapy_proxycool as proxycool
from scrapy_proxycool.stores.sqlite import SqliteStore

# The first two differ only in their passwords.
EXITS = {
    "ann:one-s3cret@127.0.3.1": "one",
    "ann:two-s3cret@127.0.3.1": "two",
    "bob:own-s3cret@127.0.3.2": "three",
    "eve:bad-s3cret@127.0.3.3": "unpaid",
}
USERS = ("kim", "lee", "max")
CENTURY = 100 * 365 * 24 * 3600  # a pause that is still running whenever the tests are
SETTINGS = {
    "ADDONS": {"scrapy_proxycool.Addon": 500},
    "PROXYCOOL_PROXIES": [{"url": f"{each}:8080", "price_per_request": 0.5} for each in EXITS],
    "PROXYCOOL_CAUSES": {"auth": {"cooldown": CENTURY, "max_cooldown": CENTURY}},
    "PROXYCOOL_SITES": {"rare.test": {"route_delay": CENTURY, "max_wait": 5}},
    "PROXYCOOL_SESSION_EXCLUSIVE": True,
    "PROXYCOOL_COOLDOWN": 0.1,
    "CONCURRENT_REQUESTS": 4,
    "RETRY_TIMES": 1000,  # the erring page is still being retried when the first week ends
    # So that each version of Scrapy can read the JOBDIR.
    "SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue",
    "DUPEFILTER_CLASS": "scrapy.dupefilters.BaseDupeFilter",
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "LOG_LEVEL": "DEBUG",
}


class Network:
    lazy = False

    def __init__(self, crawler):
        self.spider, self.served = crawler.spider, 0

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    async def download(self, request):
        proxy, status, headers = urlsplit(request.meta["proxy"]), 200, {}
        login = base64.b64decode(request.headers["Proxy-Authorization"].split()[1]).decode()
        name, troubled = EXITS[f"{login}@{proxy.hostname}"], self.spider.week == "first"
        await asyncio.sleep(0.01)
        if name == "unpaid":
            status, headers = 407, {"Proxy-Authenticate": "Basic"}
        elif troubled and "/erring" in request.url:
            status = 500
        elif troubled and "busy.test" in request.url:
            if time.monotonic() - self.served < 0.1:
                status = 429
            else:
                self.served = time.monotonic()
        body = f"<html><body><h1>{request.url}</h1><p>{'Some words. ' * 40}</p></body></html>"
        headers["X-Exit"] = name
        return HtmlResponse(request.url, status=status, headers=headers, body=body.encode())

    if scrapy.version_info >= (2, 14):
        download_request = download

        async def close(self):
            pass

    else:

        def download_request(self, request, spider):
            return deferred_from_coro(self.download(request))


class Weekly(scrapy.Spider):
    name = "weekly"

    async def start(self):
        if self.week == "first":
            yield self.ask("http://shop.test/", self.begin)
            return
        status = proxycool.endpoint_status(self.crawler)
        self.result["at_start"] = [[each.state, each.proven] for each in status.values()]
        self.result["labels"] = list(status)
        self.result["pace"] = proxycool.site_status(self.crawler)["busy.test"].pace
        for request in (self.ask("http://rare.test/again"), *self.visit("account")):
            yield request

    def ask(self, url, callback=None, priority=0, **options):
        meta = {"proxycool": options}
        return scrapy.Request(url, callback or self.parse, meta=meta, priority=priority)

    def begin(self, response):
        self.left = 0
        for site, pages in {"shop": 20, "busy": 30}.items():
            for number in range(pages):
                self.left += 1
                yield self.ask(f"http://{site}.test/{number}", self.go_on)

    def go_on(self, response):
        self.left -= 1
        if not self.left:
            yield self.ask("http://shop.test/erring", priority=1)
            yield from (self.ask(f"http://rare.test/{number}") for number in range(2))
            yield from self.visit("login")

    def visit(self, page):
        for user in USERS:
            yield self.ask(f"http://shop.test/{page}/{user}", session=user)

    def parse(self, response):
        page = {"exit": response.headers["X-Exit"].decode(), **proxycool.provenance(response)}
        self.result["pages"][response.url] = page
        if self.week == "first" and len(self.result["pages"]) == 2 + len(USERS):
            raise CloseSpider("the week is over")

    def closed(self, reason):
        self.result.update(reason=reason, cost=self.crawler.stats.get_value("proxycool/cost"))


def main(week, result_file, settings):
    result = {"pages": {}}
    if week == "first":  # a claim from the future is dropped, and no test's clock is this early
        SqliteStore.now = lambda store: time.time() - CENTURY / 10
    handlers = {"DOWNLOAD_HANDLERS": {"http": Network, "https": Network}}
    process = CrawlerProcess({**SETTINGS, **handlers, **json.loads(settings)})
    process.crawl(Weekly, week=week, result=result)
    process.start()
    Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
