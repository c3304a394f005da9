"""The crawls that cost.py measures. They leave their figures in the stats."""

import asyncio
import itertools
import os
import time

import scrapy
from scrapy.http import HtmlResponse

from scrapy_proxycool.testing.pages import true_page

# Pages lead to pages. How fast Scrapy reads a long start() depends on the crawl's first moments,
# which would give the contenders queues of different lengths.
QUEUED = 64


class Timed(scrapy.Spider):
    name = "timed"
    together_at = None  # when several crawls start, on one core
    proxies = ()  # for plain Scrapy to use in turn

    async def start(self):
        if self.together_at:
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            time.sleep(max(0, self.together_at - time.monotonic()))
        self.started, self.cpu = time.monotonic(), []
        metas = itertools.cycle([{"proxy": proxy} for proxy in self.proxies] or [None])
        self.requests = (
            scrapy.Request(self.url(number), meta=next(metas)) for number in range(self.pages)
        )
        for request in itertools.islice(self.requests, QUEUED):
            yield request

    def url(self, number):
        return f"{self.base}{number}"

    def parse(self, response):
        self.cpu.append(time.process_time())
        yield from itertools.islice(self.requests, 1)

    def closed(self, reason):
        self.crawler.stats.set_value("cpu", self.cpu)  # as each page was parsed
        self.crawler.stats.set_value("seconds", time.monotonic() - self.started)


class Shopper(Timed):
    """It runs each selector once for the page. Once for each offer would cost Scrapy far more."""

    def parse(self, response):
        names = response.css(".offer .name::text").getall()
        prices = response.css(".offer .price::text").getall()
        links = response.css(".offer .name::attr(href)").getall()
        price, name, link = min(zip(prices, names, links, strict=True))
        title = response.css("h1::text").get()
        yield {"title": title, "name": name, "price": price, "url": response.urljoin(link)}
        yield from super().parse(response)


class Broad(Timed):
    """It takes a few pages from each site. The file `cue` appears when it has `last` pages left."""

    async def start(self):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        while self.pages == self.last and not self.cue.exists():
            await asyncio.sleep(0.05)
        async for request in super().start():
            yield request

    def url(self, number):
        if number == self.pages - self.last:
            self.cue.touch()
        site = number // self.pages_a_site
        return f"http://127.1.{site // 250}.{site % 250 + 1}/{number}"


class Sites:
    """A download handler that answers for every site, without a socket."""

    lazy = False

    def __init__(self):
        self.bodies = [true_page(str(number)) for number in range(101)]

    async def download_request(self, request):
        assert request.meta["proxy"]
        await asyncio.sleep(0.005)
        body = self.bodies[int(request.url.rpartition("/")[2]) % len(self.bodies)]
        return HtmlResponse(request.url, headers={"Content-Type": "text/html"}, body=body)

    async def close(self):
        pass
