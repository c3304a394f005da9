"""Whole crawls through a storm of random results. However it goes, every page ends."""

from dataclasses import replace
from random import Random

import pytest
from bench import (
    ADVERT,
    BAD_LOGIN,
    BANNED,
    BUSY,
    DEAD,
    DENIED,
    HANG,
    NOT_FOUND,
    OTHER,
    PAGE_ERROR,
    RESET,
    SITE,
    THROTTLED,
    TO_LOGIN,
    UNAVAILABLE,
    UNREACHABLE,
    A,
    Bench,
    Reply,
    body_of,
    come_back_in,
    foreign_page,
    gateway,
    proxy,
    redirect_to,
)

from scrapy_proxycool.core.content import Look
from scrapy_proxycool.core.outcome import NOTHING, SERVED, Answer

REPORTED_PAGE = body_of("a block that only the spider knows")
RESULTS = [
    *(NOTHING, DEAD, BAD_LOGIN, BUSY, DENIED, UNREACHABLE, RESET, HANG, BANNED, THROTTLED),
    *(come_back_in(7), UNAVAILABLE, PAGE_ERROR, replace(PAGE_ERROR, retry_after=3)),
    *(NOT_FOUND, Answer(204), ADVERT, REPORTED_PAGE, foreign_page("wait", wall="Cloudflare")),
    *(foreign_page("prove it", size=200, look=Look.PLAIN), TO_LOGIN),
    redirect_to("http://wall.test/blocked"),
]
FIELDS = [{}, {}, {}, {"safe": False}, {"session": 1}, {"replica": None}, {"has_cookies": True}]
POLICIES = [{}, {}, {}, {"route_delay": 1}, {"tiers": ("cheap", "dear")}, {"max_attempts": 2}]


@pytest.mark.parametrize("seed", range(60))
def test_every_page_ends_and_the_pool_recovers(seed):
    dice = Random(seed)
    endpoints = [proxy(0, "cheap"), proxy(1, "dear"), gateway(tags=frozenset({"cheap"}))]
    endpoints += [proxy(number, "cheap") for number in range(2, 5)]
    bench = Bench(endpoints[: dice.choice([1, 2, 3, 6])], seed=seed, **dice.choice(POLICIES))
    bench.crawl(dice.choice([0, 8]))
    results, share = dice.sample(RESULTS, dice.randint(1, 5)), dice.choice([0.2, 0.6, 1])
    calm_at = bench.now + dice.choice([2, 30])

    def network(lease):
        is_fault = bench.now < calm_at and dice.random() < share and len(lease.page.redirects) < 5
        result = dice.choice(results) if is_fault else SERVED
        return result if result is HANG else Reply(result, dice.uniform(0.01, 0.3))

    bench.network, bench.is_block = network, lambda answer: answer == REPORTED_PAGE
    pages = [
        bench.page(dice.choice([SITE, SITE, OTHER]), **dice.choice(FIELDS))
        for _ in range(dice.choice([1, 20]))
    ]
    bench.start(pages, dice.choice([1, 8]))
    bench.wait(dice.uniform(0, 1))
    if dice.random() < 0.3:
        bench.cool_from_elsewhere(*dice.choice([(A, None), (A, SITE), (None, SITE)]))
    bench.wait(1000)
    assert (bench.closed, bench.waiting, bench.withheld) == (None, set(), {})
    assert all(page in bench.ends for page in pages)
    assert bench.serves([bench.page(site) for site in (SITE, OTHER) * 4])
    bench.wait(1000)
    assert bench.pool.next_deadline is None
