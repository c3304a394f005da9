"""The judge is judged: the ideal crawl keeps every rule, and each rule catches its own breach."""

from base64 import b64encode
from dataclasses import replace

import pytest

from . import rules
from .faults.proxies import HANG, REFUSED
from .ideal import ideal_crawl
from .kinds import KINDS, draw
from .trace import Change, Ending, Trace
from .world import PASSWORD, Reply, Visit

ADVERT = Reply(body=b"advert", advert=True)


class Crawl(Trace):
    """A flawless crawl of four pages, one at a time through one proxy, for a test to spoil."""

    def __init__(self):
        super().__init__(draw("healthy", 0), close_reason="finished")
        self.proxy, self.site = self.world.proxies[0], self.world.sites[0]
        self.pages = self.world.pages = [p for p in self.world.pages if p.site == self.site][:4]
        self.proxy.options["price_per_request"] = 1
        for number, page in enumerate(self.pages):
            reply, start = Reply(body=page.body, genuine=True), 2.0 * number
            self.visits.append(Visit(self.proxy, page, start, "GET", reply, start + 1, True))
            self.endings.append(Ending(page, start + 1, page.body))

    def answer(self, number, reply, error=None):
        self.visits[number].reply = reply
        body = None if error else reply.body
        self.endings[number] = replace(self.endings[number], body=body, error=error)

    def overlap(self):
        self.visits[0].end = 2.5

    def post(self, *numbers):
        self.pages[numbers[0]].method = "POST"
        for number in numbers:
            self.visits[number].method, self.visits[number].page = "POST", self.pages[numbers[0]]

    def move_session(self):
        self.pages[0].session = self.pages[1].session = "ann"
        self.visits[1].proxy = self.world.proxies[1]

    def await_probe(self, address, site):
        self.changes.append(Change(0.0, address, site, "probe_allowed"))
        self.overlap()

    def set(self, **settings):
        self.world.settings.update(settings)

    @property
    def broken(self):
        return set(rules.breaches(self, Crawl()))


BREACHES = {
    "the_crawl_finishes": [lambda c: setattr(c, "close_reason", "proxycool_outage")],
    "no_bug_surfaces": [lambda c: c.exceptions.append(KeyError("route"))],
    "each_page_ends_once": [
        lambda c: c.endings.append(c.endings[0]),
        lambda c: (c.endings.pop(), setattr(c.pages[-1], "fetchable", False)),
    ],
    "no_page_is_lost_or_wrong": [
        lambda c: c.answer(0, HANG, "WaitExpired"),
        lambda c: c.answer(0, Reply(body=b"a block page")),
        lambda c: [c.answer(number, ADVERT) for number in range(3)],
        lambda c: (c.post(0), c.answer(0, REFUSED, "AttemptsExhausted")),
    ],
    "nothing_goes_direct": [lambda c: setattr(c.visits[0], "proxy", None)],
    "one_probe_at_a_time": [
        lambda c: c.await_probe(c.proxy.address, None),
        lambda c: c.await_probe(c.proxy.address, c.site),
        lambda c: c.await_probe(None, c.site),
    ],
    "retry_after_is_honoured": [
        lambda c: setattr(c.visits[0], "reply", Reply(429, headers={"Retry-After": "2"}))
    ],
    "stated_paces_hold": [
        lambda c: c.set(PROXYCOOL_ROUTE_DELAY=2.1),
        lambda c: (c.set(PROXYCOOL_ROUTE_CONCURRENCY=1), c.overlap()),
    ],
    "the_sites_load_holds": [
        lambda c: c.set(DOWNLOAD_DELAY=4.1),
        lambda c: (c.set(DOWNLOAD_DELAY=1, CONCURRENT_REQUESTS_PER_DOMAIN=1), c.overlap()),
    ],
    "a_post_is_delivered_at_most_once": [lambda c: c.post(0, 1)],
    "sessions_move_only_with_notice": [Crawl.move_session],
    "no_password_is_logged": [
        lambda c: c.log.append(f"Retrying through {c.proxy.url}"),
        lambda c: c.exceptions.append(OSError(b64encode(f"ann:{PASSWORD}".encode()))),
    ],
    "spending_is_near_the_least": [lambda c: c.proxy.options.update(price_per_request=1.16)],
}

NEAR_MISSES = [
    lambda c: [c.answer(number, ADVERT) for number in range(2)],
    lambda c: (c.post(0), c.answer(0, HANG, "AttemptsExhausted")),
    lambda c: (c.post(0, 1), setattr(c.visits[0], "reply", REFUSED)),
    lambda c: c.await_probe(c.proxy.address, "another.test"),
    lambda c: (c.await_probe(None, c.site), c.changes.append(Change(1, None, c.site, "eligible"))),
    lambda c: setattr(c.visits[0], "reply", Reply(429, headers={"Retry-After": "1"})),
    lambda c: c.set(PROXYCOOL_ROUTE_DELAY=2, PROXYCOOL_ROUTE_CONCURRENCY=1, DOWNLOAD_DELAY=4),
    lambda c: (c.move_session(), c.session_moves.update(["ann"])),
    lambda c: c.proxy.options.update(price_per_request=1.14),
]


@pytest.mark.parametrize("rule", [rule.__name__ for rule in rules.RULES])
def test_each_rule_can_fail(rule):
    for spoil in BREACHES[rule]:
        spoil(crawl := Crawl())
        assert crawl.broken == {rule}


@pytest.mark.parametrize("change", NEAR_MISSES)
def test_what_the_design_allows_breaks_no_rule(change):
    change(crawl := Crawl())
    assert crawl.broken == set()


@pytest.mark.parametrize("kind", KINDS)
def test_the_ideal_crawl_keeps_the_rules(kind):
    ideal = ideal_crawl(draw(kind, 0))
    ideal.close_reason = "finished"
    # It has no sessions: any route will do for it.
    assert set(rules.breaches(ideal, ideal)) <= {"sessions_move_only_with_notice"}
