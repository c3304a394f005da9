"""The crawl that soak.py judges. It writes to files, so that its own memory stays flat."""

import itertools
import json
import time
from pathlib import Path

import scrapy
from footprint import open_descriptors, resident_megabytes

from scrapy_proxycool import signals

# Each site has this many pages in progress, so a slow site holds up no other.
LANES = 6


class Soak(scrapy.Spider):
    name = "soak"

    async def start(self):
        self.file = Path(self.results).open("w")  # noqa: SIM115
        # The lab keeps every transition in this process, which would pass for the plugin's memory.
        self.crawler.signals.disconnect_all(signals.state_changed)
        self.crawler.signals.connect(self.changed, signals.state_changed)
        self.done = 0
        self.cpu = time.process_time()
        self.numbers = itertools.count()
        for site in self.sites * LANES:
            yield self.page(next(self.numbers), site)

    def page(self, number, site):
        session = {"proxycool": {"session": number % 500}} if number % 10 == 0 else {}
        return scrapy.Request(
            f"{site}{number}",
            cb_kwargs={"number": number, "site": site},
            meta=session,
            errback=self.failed,
            dont_filter=True,
        )

    def parse(self, response, number, site):
        whole = f"/{number}</title>" in response.text and response.text.endswith("</html>")
        return self.ended("ok" if whole else "wrong", number, site)

    def failed(self, failure):
        response = getattr(failure.value, "response", None)
        outcome = f"{failure.type.__name__} {response.status if response else failure.value}"
        return self.ended(outcome, **failure.request.cb_kwargs)

    def ended(self, outcome, number, site):
        self.write("page", number, outcome)
        self.done += 1
        if self.done % (self.pages // 10) == 0:
            cpu = time.process_time() - self.cpu
            self.write("sample", self.done, cpu, resident_megabytes(), open_descriptors())
        following = next(self.numbers)
        return [self.page(following, site)] if following < self.pages else []

    def changed(self, transition):
        if transition.scope == "endpoint":
            self.write("state", transition.endpoint, transition.new, time.monotonic())

    def write(self, *row):
        print(json.dumps(row), file=self.file)

    def closed(self, reason):
        self.file.close()
