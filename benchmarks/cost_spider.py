"""The crawl that cost.py measures. It leaves its figures in the stats."""

import itertools
import os
import time

import scrapy


class Timed(scrapy.Spider):
    name = "timed"
    together_at = None  # when several crawls start, on one core
    proxies = ()  # for plain Scrapy to use in turn

    async def start(self):
        if self.together_at:
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            time.sleep(max(0, self.together_at - time.monotonic()))
        self.started, self.cpu = time.monotonic(), time.process_time()
        metas = itertools.cycle([{"proxy": proxy} for proxy in self.proxies] or [None])
        for number in range(self.pages):
            yield scrapy.Request(f"{self.base}{number}", meta=next(metas))

    def parse(self, response):
        pass

    def closed(self, reason):
        self.crawler.stats.set_value("cpu", time.process_time() - self.cpu)
        self.crawler.stats.set_value("seconds", time.monotonic() - self.started)
