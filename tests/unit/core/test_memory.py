"""The pool keeps no more pages alive as a crawl goes on. Each may hold a whole response."""

import gc
from random import Random
from types import FunctionType, ModuleType

import pytest
from bench import ADVERT, BANNED, DEAD, NOT_FOUND, RESET, Bench, proxy

from scrapy_proxycool.core import breakers
from scrapy_proxycool.core.choice import admission
from scrapy_proxycool.core.events import Reason
from scrapy_proxycool.core.outcome import SERVED
from scrapy_proxycool.core.pool import Page


def pages_kept_by(pool):
    seen, reached = {id(pool): pool}, [pool]
    while reached:
        for each in gc.get_referents(reached.pop()):
            if id(each) not in seen and not isinstance(each, type | FunctionType | ModuleType):
                seen[id(each)] = each
                reached.append(each)
    return sum(isinstance(each, Page) for each in seen.values())


@pytest.mark.parametrize("failure", [SERVED, RESET, BANNED, NOT_FOUND, ADVERT])
def test_pages_that_have_ended_are_let_go(failure):
    bench, random = Bench(4).warm(), Random(0)
    bench.network = lambda lease: failure if random.random() < 0.2 else SERVED
    bench.crawl(300)
    assert pages_kept_by(bench.pool) <= 20


def test_broad_crawl_keeps_no_page_for_each_site():
    bench = Bench(4).warm()
    bench.crawl(bench.spoil([bench.page(f"s{number}.test") for number in range(100)], BANNED), 16)
    bench.wait(1000)
    assert pages_kept_by(bench.pool) <= 20


@pytest.mark.parametrize("failure", [DEAD, RESET, BANNED])
def test_endpoints_that_have_left_the_list_keep_no_page(failure):
    bench = Bench(2).warm()
    for number in range(2, 62):
        bench.pool.update([passing := proxy(number)], [], bench.now)
        bench.warm(labels=[passing.label], rounds=1)
        bench.crawl([bench.attempt(failure, passing.label).page])
        bench.pool.update([], [passing.label], bench.now)
        bench.wait(600)
    assert pages_kept_by(bench.pool) <= 20


def test_page_ends_though_its_site_was_forgotten_between_two_attempts(monkeypatch):
    monkeypatch.setattr(breakers, "MAX_SITES", 5)
    bench = Bench(10).warm()
    bench.attempt(RESET, page=(page := bench.page()))
    bench.wait(1)
    for number in range(12):
        bench.attempt(page=bench.page(f"s{number}.test"))
    bench.crawl(2)
    assert bench.crawl(bench.spoil([page], RESET))[0].reason is Reason.ATTEMPTS
    assert len(page.attempts) == bench.policy.max_attempts


def test_pages_are_served_when_their_kinds_are_too_many_to_keep(monkeypatch):
    monkeypatch.setattr(admission, "MAX_KINDS", 2)
    tags = [f"tag{number}" for number in range(6)]
    bench = Bench([proxy(number, tag) for number, tag in enumerate(tags)])
    assert bench.serves([bench.page(tags=[tag]) for tag in tags * 5], 12)
