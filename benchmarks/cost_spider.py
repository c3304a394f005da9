"""The crawl that cost.py measures. It leaves its figures in the stats."""

import itertools
import os
import time

import scrapy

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
        self.started, self.cpu = time.monotonic(), time.process_time()
        metas = itertools.cycle([{"proxy": proxy} for proxy in self.proxies] or [None])
        self.requests = (
            scrapy.Request(f"{self.base}{number}", meta=next(metas)) for number in range(self.pages)
        )
        for request in itertools.islice(self.requests, QUEUED):
            yield request

    def parse(self, response):
        return list(itertools.islice(self.requests, 1))

    def closed(self, reason):
        self.crawler.stats.set_value("cpu", time.process_time() - self.cpu)
        self.crawler.stats.set_value("seconds", time.monotonic() - self.started)
