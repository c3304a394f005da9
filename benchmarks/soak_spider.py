"""The crawl that soak.py judges. It writes to files, so that its own memory stays flat."""

import itertools
import json
import time
from pathlib import Path

import scrapy
from footprint import open_descriptors, resident_megabytes
from scrapy.spidermiddlewares.httperror import HttpError
from soak_pages import FORM, WELCOME, digest

from scrapy_proxycool import report_block, signals

# Each site has this many pages in progress, so a slow site holds up no other.
LANES = 6
ACCOUNTS = 3  # at each site that has logins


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
        for site in list(range(len(self.sites))) * LANES:
            yield self.page(next(self.numbers), site)

    def page(self, number, site):
        path, session = "page", None
        if site in self.login_sites and number % 4:
            path, session = "account", (site, number % ACCOUNTS)
        elif number % 10 == 0:
            session = number % 500
        return scrapy.Request(
            f"{self.sites[site]}/{path}/{number}",
            cb_kwargs={"number": number, "site": site},
            meta={"proxycool": {"session": session}},
            errback=self.failed,
        )

    async def proxycool_session_start(self, session):
        if not isinstance(session.key, tuple):  # it only keeps to one address
            return True
        url = f"{self.sites[session.key[0]]}/login"
        if FORM.encode() not in (await session.fetch(scrapy.Request(url))).body:
            return False
        response = await session.fetch(scrapy.Request(url, method="POST", body="user=ann"))
        return WELCOME.encode() in response.body

    def parse(self, response, number, site):
        if FORM.encode() in response.body:  # a true page of the site's, so only we can tell
            return [report_block(response, spider=self)]
        return self.ended(digest(response.body), number, site)

    def failed(self, failure):
        if failure.check(HttpError):
            outcome = f"HTTP {failure.value.response.status}"
        else:
            outcome = f"{failure.type.__name__}: {failure.value}"
        return self.ended(outcome, **failure.request.cb_kwargs)

    def ended(self, outcome, number, site):
        self.write("page", number, site, outcome)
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
