"""One timed crawl on the lab, by this plugin or by one of its rivals."""

import itertools
import os
import random
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import scrapy

PLUGIN, ORACLE, ROTATING, RANDOM = (
    "scrapy-proxycool",
    "oracle",
    "scrapy-rotating-proxies",
    "random choice",
)
BASE = {"CONCURRENT_REQUESTS": 16, "CONCURRENT_REQUESTS_PER_DOMAIN": 16, "LOG_LEVEL": "INFO"}


class RoundRobin:
    def __init__(self, proxies):
        self.proxies, self.turn = proxies, itertools.cycle(proxies)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings.getlist("GIVEN_PROXIES"))

    def process_request(self, request, spider=None):
        request.meta["proxy"] = next(self.turn)


class RandomChoice(RoundRobin):
    def process_request(self, request, spider=None):
        request.meta["proxy"] = random.choice(self.proxies)


class Timed(scrapy.Spider):
    """Writes each result as it comes, so that a crawl that is cut off still counts."""

    name = "timed"

    async def start(self):
        if together_at := self.settings.getfloat("SHARE_A_CORE_FROM"):
            os.sched_setaffinity(0, {0})
            time.sleep(max(0, together_at - time.monotonic()))
        self.file = Path(self.results).open("w", buffering=1)  # noqa: SIM115
        self.started, self.cpu = time.monotonic(), time.process_time()
        for number in range(self.pages):
            yield scrapy.Request(f"{self.base}{number}", errback=self.failed)

    def parse(self, response):
        self.write("ok")

    def failed(self, failure):
        self.write("lost")

    def write(self, outcome):
        attempts = self.crawler.stats.get_value("downloader/request_count")
        print(outcome, time.monotonic() - self.started, attempts, file=self.file)

    def closed(self, reason):
        self.crawler.stats.set_value("cpu", time.process_time() - self.cpu)


@dataclass
class Run:
    done_at: list[float]
    lost: int
    wasted: int
    finished: bool
    cpu: float | None

    @property
    def seconds(self):
        return self.done_at[-1]


def settings_for(contender, proxies, good):
    if contender == PLUGIN:
        return {"PROXYCOOL_PROXIES": proxies}
    off = {"PROXYCOOL_ENABLED": False}
    if contender == ROTATING:
        middlewares = {
            "rotating_proxies.middlewares.RotatingProxyMiddleware": 610,
            "rotating_proxies.middlewares.BanDetectionMiddleware": 620,
        }
        return {**off, "DOWNLOADER_MIDDLEWARES": middlewares, "ROTATING_PROXY_LIST": proxies}
    middleware, given = (RoundRobin, good) if contender == ORACLE else (RandomChoice, proxies)
    # Six attempts, like the other two.
    return {
        **off,
        "DOWNLOADER_MIDDLEWARES": {middleware: 610},
        "GIVEN_PROXIES": given,
        "RETRY_TIMES": 5,
    }


def crawl(lab, contender, pages, *, proxies=None, good=None, cut_off=300, **settings):
    proxies = proxies or lab.proxy_urls
    settings = {**BASE, **settings_for(contender, proxies, good or proxies), **settings}
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results")
        process = lab.start(Timed, settings, base=lab.url("/p"), pages=pages, results=results)
        with suppress(TimeoutError):
            process.wait(cut_off)
        assert results.exists(), process.log
        rows = [line.split() for line in results.read_text().splitlines()]
    done_at = [float(at) for outcome, at, _ in rows if outcome == "ok"]
    attempts = int(rows[-1][2]) if rows else 0
    finished = len(rows) == pages
    return Run(
        done_at,
        len(rows) - len(done_at),
        attempts - len(done_at),
        finished,
        process.stats.get("cpu"),
    )
