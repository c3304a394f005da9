"""The crawl that soak.py judges. It writes to files, so that its own memory stays flat."""

import json
import time
from pathlib import Path

import scrapy
from footprint import open_descriptors, resident_megabytes

from scrapy_proxycool import provenance, signals

ADVERT = b"<html><title>Buy more proxies</title></html>"
LANES = 4999  # chains of pages, each of which asks for its next when one ends


class Soak(scrapy.Spider):
    name = "soak"

    async def start(self):
        self.file = Path(self.results).open("w")  # noqa: SIM115
        self.crawler.signals.connect(self.changed, signals.state_changed)
        self.done = 0
        self.cpu = time.process_time()
        for number in range(min(LANES, self.pages)):
            yield self.page(number)

    def site_of(self, number):
        return self.sites[number * 7919 % len(self.sites)]

    def page(self, number):
        session = {"proxycool": {"session": number % 500}} if number % 10 == 0 else {}
        return scrapy.Request(
            f"{self.site_of(number)}{number}",
            cb_kwargs={"number": number},
            meta=session,
            errback=self.failed,
            dont_filter=True,
        )

    def parse(self, response, number):
        if response.body == ADVERT:
            self.write("advert", number, provenance(response)["endpoint"], self.site_of(number))
            return self.ended(number, "advert")
        whole = f"/{number}</title>" in response.text and response.text.endswith("</html>")
        return self.ended(number, "ok" if whole else "wrong")

    def failed(self, failure):
        response = getattr(failure.value, "response", None)
        outcome = f"{failure.type.__name__} {response.status if response else failure.value}"
        return self.ended(failure.request.cb_kwargs["number"], outcome)

    def ended(self, number, outcome):
        self.write("page", number, outcome)
        self.done += 1
        if self.done % (self.pages // 10) == 0:
            cpu = time.process_time() - self.cpu
            self.write("sample", self.done, cpu, resident_megabytes(), open_descriptors())
        return [self.page(number + LANES)] if number + LANES < self.pages else []

    def changed(self, transition):
        if transition.scope == "endpoint":
            self.write("state", transition.endpoint, transition.new, time.monotonic())

    def write(self, *row):
        print(json.dumps(row), file=self.file)

    def closed(self, reason):
        self.file.close()
