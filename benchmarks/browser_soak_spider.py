"""The crawl that browser_soak.py judges."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import scrapy

LANES = 8  # chains of pages, each of which asks for its next when one ends
SESSIONS = 5


class BrowserSoak(scrapy.Spider):
    name = "browser_soak"
    done = 0

    async def start(self):
        for number in range(min(LANES, self.pages)):
            yield self.page(number)

    def page(self, number):
        meta = {"playwright": True, "playwright_include_page": number % 7 == 0}
        if number % 10 == 0:
            meta["playwright_context"] = f"account-{number // 10 % SESSIONS}"
        url = f"{self.site}/page?{number}"
        return scrapy.Request(url, meta=meta, cb_kwargs={"number": number}, errback=self.failed)

    async def parse(self, response, number):
        rendered = response.css("title::text").get() == f"?{number}"
        return await self.ended(response.request, "ok" if rendered else "wrong")

    async def failed(self, failure):
        return await self.ended(failure.request, repr(failure.value))

    async def ended(self, request, outcome):
        if page := request.meta.get("playwright_page"):
            await page.close()
        number, self.done = request.cb_kwargs["number"], self.done + 1
        item = {"number": number, "outcome": outcome}
        if self.done % max(1, self.pages // 100) == 0:
            handler = self.crawler.engine.downloader.handlers._get_handler("http")
            item["sample"] = (len(handler.context_wrappers), *footprint())
        return [item, self.page(number + LANES)] if number + LANES < self.pages else [item]


def footprint():
    """The megabytes of this process, and of all that it started: the driver and the browser."""
    children = defaultdict(list)
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = int(path.read_text().rpartition(") ")[2].split()[1])
            children[parent].append(int(path.parent.name))
    family = [os.getpid()]
    for pid in family:
        family += children[pid]
    own, *others = map(megabytes, family)
    return own, sum(others)


def megabytes(pid):
    """Its share of anonymous memory. That of libraries would vary with what else is running."""
    with suppress(OSError, IndexError):  # it has just ended
        sizes = Path(f"/proc/{pid}/smaps_rollup").read_text()
        return int(sizes.split("Pss_Anon:")[1].split()[0]) / 1000
    return 0
