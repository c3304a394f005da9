"""The crawl that waiting.py measures. It leaves its figures in the stats."""

import asyncio
import time

import scrapy
from footprint import resident_megabytes
from scrapy.exceptions import CloseSpider


class Waiting(scrapy.Spider):
    name = "waiting"

    async def start(self):
        self.set = self.crawler.stats.set_value
        self.set("memory_before", resident_megabytes())
        self.cpu = time.process_time()
        for number in range(self.pages):
            yield self.page(f"{self.closed_site}{number}")
        self.set("cpu_scheduling", self.lap())
        # They come last, so the scheduler has to find them behind all the others.
        for number in range(self.other_pages):
            yield self.page(f"{self.open_site}{number}")

    def page(self, url):
        return scrapy.Request(url, errback=self.failed, dont_filter=not self.filtered)

    def lap(self):
        before, self.cpu = self.cpu, time.process_time()
        return self.cpu - before

    async def parse(self, response):
        self.crawler.stats.inc_value("crawled")
        if self.crawler.stats.get_value("crawled") == self.other_pages:
            self.set("cpu_other_site", self.lap())
            await asyncio.sleep(self.idle_seconds)
            self.set("cpu_idle", self.lap())
            self.set("memory_after", resident_megabytes())
            raise CloseSpider("measured")

    def failed(self, failure):
        raise CloseSpider(f"lost {failure.request.url}: {failure.value!r}")
