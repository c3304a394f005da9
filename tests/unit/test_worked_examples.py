"""Runs each row of the worked examples in docs/decisions.md against the pool."""

import heapq
import itertools
from collections import deque
from dataclasses import replace
from random import Random

import pytest
from manual import rows
from scrapy.http import HtmlResponse
from twisted.internet.error import ConnectionLost, ConnectionRefusedError

from scrapy_proxycool.classify.content import read_content
from scrapy_proxycool.classify.exceptions import classify_exception
from scrapy_proxycool.classify.responses import classify_response
from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.core.events import Answered, Changed, ControlDue, GiveUp, Judged, Verdict
from scrapy_proxycool.core.outcome import Answer, Sign
from scrapy_proxycool.core.policy import Policy
from scrapy_proxycool.core.pool import Kind, Lease, Page, Pool, Purpose
from scrapy_proxycool.core.states import State, describe

PROXIES, SITES = "ABCD", ("shop", "news")
PAGES, FIRST_FAULTY_PAGE = 120, 40  # at each site
FAULT_SECONDS, LATENCY, CONCURRENCY = 120, 0.2, 4
POLICY, ANY_PROXY = Policy(), Kind(frozenset(), lambda endpoint: True)

ERRORS = {"a closed port": ConnectionRefusedError(), "a reset": ConnectionLost()}
FAULTY_PAGES = {
    "every page": range(PAGES),
    "one page": [FIRST_FAULTY_PAGE],
    "ten pages in a row": range(FIRST_FAULTY_PAGE, FIRST_FAULTY_PAGE + 10),
}
GROUPS = {
    "nothing": set(),
    "every endpoint": {f"endpoint {name}" for name in PROXIES},
    "every route to shop": {f"route {name} to shop" for name in PROXIES},
}


def html_of(result):
    """A URL stands for its true page."""
    if not result.startswith("http:"):
        return f"<html><center><b>{result}</b></center></html>"
    words = " ".join(Random(result).choices(["red", "green", "large", "small", "new"], k=200))
    links = "".join(f'<li><a href="/{number}">more</a></li>' for number in range(12))
    return f'<html><body><ul class="menu">{links}</ul><p class="item">{words}</p></body></html>'


class Crawl:
    """Each site is asked for its pages in order, a few at a time."""

    def __init__(self, row):
        endpoints = [replace(parse_url(f"{name}.example:80"), label=name) for name in PROXIES]
        self.pool = Pool(endpoints, POLICY, capacity=16, random=Random(0))
        self.row, self.now, self.fault_began = row, 0.0, None
        self.unasked = {site: deque(range(PAGES)) for site in SITES}
        self.downloads, self.order = [], itertools.count()
        self.cooled, self.delivered, self.lost = set(), 0, 0
        self.results = {}  # the last for each URL
        self.copies = {}  # the result of each lease, which may stand in for its page's

    def run(self):
        for site in SITES * CONCURRENCY:
            self.next_page(site)
        while self.delivered + self.lost < PAGES * len(SITES):
            if events := self.pool.advance(self.now):
                for event in events:
                    self.handle(event)
                continue
            due = self.pool.next_deadline
            if self.downloads and (due is None or self.downloads[0][0] <= due):
                self.now, _, lease = heapq.heappop(self.downloads)
                self.report(lease)
            else:
                self.now = max(due, self.now + 0.001)
            assert self.now < 3600, "the crawl is stuck"

    def next_page(self, site):
        if self.unasked[site]:
            number = self.unasked[site].popleft()
            if (site, number) == ("shop", FIRST_FAULTY_PAGE):
                self.fault_began = self.now
            self.ask(Page(site, f"http://{site}/{number}", POLICY, ANY_PROXY, replica=object))

    def ask(self, page):
        if lease := self.pool.ask(page, self.now):
            self.send(lease)

    def send(self, lease):
        if departed := self.pool.depart(lease, self.now, timeout=180):
            heapq.heappush(self.downloads, (self.now + LATENCY, next(self.order), departed))
        elif lease.page.purpose is Purpose.WORK:
            self.ask(lease.page)

    def handle(self, event):
        match event:
            case Answered(result=Lease() as lease) | ControlDue(lease=lease):
                self.send(lease)
            case Answered(page=page):
                self.lose(page)
            case Judged(page=page, verdict=verdict):
                self.obey(page, verdict)
            case Changed(transition=change) if change.new is State.COOLING:
                self.cooled.add(describe(change.endpoint, change.site))

    def is_faulty(self, lease):
        return (
            self.fault_began is not None
            and 0 <= lease.started - self.fault_began < FAULT_SECONDS
            and self.row["Through"] in (lease.endpoint.label, "any proxy")
            and self.row["At"] in (lease.page.site, "any site")
            and int(lease.url.rpartition("/")[2]) in FAULTY_PAGES[self.row["For"]]
        )

    def report(self, lease):
        result = self.row["The result is"] if self.is_faulty(lease) else lease.url
        answer = None
        if result in ERRORS:
            outcome = classify_exception(ERRORS[result], in_body=False)
        else:
            status = int(result.removeprefix("HTTP ")) if result.startswith("HTTP ") else 200
            response = HtmlResponse(lease.url, status=status, body=html_of(result).encode())
            outcome = classify_response(response, POLICY, tunnelled=False)
            if outcome.sign is Sign.SERVED:
                answer = Answer(status, read_content(response))
        self.copies[lease] = result
        verdict = self.pool.report(lease, outcome, self.now, answer=answer)
        if lease.page.purpose is Purpose.WORK:
            self.results[lease.url] = result
            self.obey(lease.page, verdict)

    def obey(self, page, verdict):
        if verdict is Verdict.SUBSTITUTE:
            self.results[page.url] = self.copies[page.substitute]
        if verdict in (Verdict.DELIVER, Verdict.SUBSTITUTE):
            self.delivered += 1
            self.next_page(page.site)
        elif verdict is Verdict.WITHHOLD:
            pass  # a Judged event follows
        elif isinstance(verdict, GiveUp):
            self.lose(page)
        else:
            self.ask(page)

    def lose(self, page):
        self.lost += 1
        self.next_page(page.site)


@pytest.mark.parametrize(
    "row", rows("decisions", "Worked examples"), ids=lambda row: ", ".join(list(row.values())[:4])
)
def test_worked_example(row):
    crawl = Crawl(row)
    crawl.run()
    assert crawl.cooled == GROUPS.get(row["What cools"], {row["What cools"]})
    # An answer that every proxy gives is the site's own, and so is not wrong.
    wrong = sum(result != url for url, result in crawl.results.items() if row["Through"] in PROXIES)
    assert crawl.lost + wrong == int(row["Pages lost or wrong"])
