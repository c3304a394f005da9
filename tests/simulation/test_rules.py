"""The judge is judged: the ideal crawl keeps every rule, and each rule catches its own breach."""

from base64 import b64encode
from dataclasses import replace
from types import SimpleNamespace

import pytest

from . import rules
from .faults.crawls import Cookies
from .faults.logins import Login
from .faults.pages import Missing
from .faults.proxies import HANG, REFUSED, Dead
from .faults.sites import Quota
from .ideal import ideal_crawl
from .kinds import KINDS, draw
from .trace import Change, Ending, Trace
from .world import PASSWORD, Reply, Visit

ADVERT = Reply(body=b"advert")
FALSE, LOST = "no_false_page_reaches_the_spider", "no_page_is_lost"


class Crawl(Trace):
    """A flawless crawl of four pages, one at a time through one proxy, for a test to spoil."""

    def __init__(self):
        super().__init__(draw("healthy", 0), close_reason="finished")
        self.proxy, self.site = self.world.proxies[0], self.world.sites[0]
        self.pages = self.world.pages = [p for p in self.world.pages if p.site == self.site][:4]
        self.proxy.options["price_per_request"] = 1
        for number, page in enumerate(self.pages):
            visit = Visit(self.proxy, page, 2.0 * number, end=2.0 * number + 1, answered=True)
            self.visits.append(visit)
            self.endings.append(Ending(page, visit.end, self.world.answer(visit).body))

    def answer(self, number, reply, error=None):
        self.visits[number].reply = reply
        body = None if error else reply.body
        self.endings[number] = replace(self.endings[number], body=body, error=error)

    def spoil_page(self, number, reply, error=None):
        self.pages[number].fetchable = False
        self.answer(number, reply, error)

    def repeat(self, times=1, **particulars):
        """Ask again for the first page, through a proxy that has no price."""
        again = replace(self.visits[0], proxy=self.world.proxies[1], start=8, end=9, **particulars)
        self.visits += [again] * times

    def give_effect(self):
        self.visits[0].reply = replace(self.visits[0].reply, has_effect=True)

    def cool(self, state="cooling"):
        self.changes.append(Change(1.0, self.proxy.address, self.site, state))

    def take(self, seconds):
        self.endings[-1] = replace(self.endings[-1], time=seconds)

    def have(self, *faults):
        self.world.faults += [fault(draw("healthy", 0)) for fault in faults]

    def overlap(self):
        self.visits[0].end = 2.5

    def post(self, *numbers):
        self.pages[numbers[0]].method = "POST"
        for number in numbers:
            self.visits[number].method, self.visits[number].page = "POST", self.pages[numbers[0]]

    def move_session(self):
        self.pages[0].session = self.pages[1].session = "ann"
        self.visits[1].proxy = self.world.proxies[1]

    def carry_cookie_from(self, proxy):
        self.world.logins = SimpleNamespace(issued={"who=ann": Login(proxy, 0.0)})
        self.visits[0].cookies = "who=ann"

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
    FALSE: [
        lambda c: c.spoil_page(0, ADVERT),
        lambda c: c.spoil_page(0, c.visits[1].reply),
    ],
    LOST: [
        lambda c: c.answer(0, HANG, "WaitExpired"),
        lambda c: (c.post(0), c.answer(0, REFUSED, "AttemptsExhausted")),
        lambda c: (c.post(0), c.answer(0, c.visits[0].reply, "AttemptsExhausted")),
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
    "no_effect_is_repeated": [lambda c: (c.give_effect(), c.repeat())],
    "own_requests_carry_no_cookies": [lambda c: c.repeat(own=True, no_cache=True, cookies="a=b")],
    "own_requests_pass_caches": [lambda c: c.repeat(own=True)],
    "a_healthy_world_cools_nothing": [
        Crawl.cool,
        lambda c: c.cool("disabled"),
        lambda c: (c.have(Missing), c.cool()),
    ],
    # Three harmless faults make a mixture, whose looser bound lets this rule fail alone.
    "fine_pages_cost_few_extra_requests": [lambda c: (c.have(*[Cookies] * 3), c.repeat(9))],
    "time_is_bounded": [
        lambda c: c.take(14),
        lambda c: (c.have(Dead), c.take(82)),
        lambda c: (c.have(Quota), c.take(406)),
    ],
    "requests_are_bounded": [
        lambda c: c.repeat(2),
        lambda c: (c.have(Dead), c.repeat(9)),
        lambda c: (c.have(Dead, Missing), c.repeat(17)),
    ],
    "sessions_move_only_with_notice": [Crawl.move_session],
    "no_cookie_changes_its_exit": [lambda c: c.carry_cookie_from(c.world.proxies[1])],
    "no_password_is_logged": [
        lambda c: c.log.append(f"Retrying through {c.proxy.url}"),
        lambda c: c.exceptions.append(OSError(b64encode(f"ann:{PASSWORD}".encode()))),
    ],
    "spending_is_near_the_least": [lambda c: c.proxy.options.update(price_per_request=1.16)],
}

NEAR_MISSES = [
    lambda c: c.spoil_page(0, Reply(404), "HttpError"),
    lambda c: setattr(c.pages[0], "fetchable", False),
    lambda c: (c.post(0), c.answer(0, ADVERT, "AttemptsExhausted")),
    lambda c: (c.give_effect(), c.repeat(), setattr(c.visits[0], "answered", False)),
    lambda c: c.repeat(own=True, no_cache=True),
    lambda c: c.repeat(cookies="a=b"),
    lambda c: (c.have(Dead), c.cool(), c.take(81), c.repeat(8)),
    lambda c: (c.have(*[Cookies] * 3), c.repeat(8)),
    lambda c: (c.have(Dead, Missing), c.take(405), c.repeat(16)),
    lambda c: c.take(13),
    lambda c: c.carry_cookie_from(c.proxy),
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


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_one_false_page_is_false_and_lost(method):
    crawl = Crawl()
    crawl.pages[0].method = crawl.visits[0].method = method
    crawl.answer(0, ADVERT)
    assert crawl.broken == {FALSE, LOST}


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
