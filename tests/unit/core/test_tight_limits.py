"""One limit for all addresses, so tight that most of a list is never served."""

import pytest
from bench import BOOTED, THROTTLED, UNAVAILABLE, Bench

PAGES = 60


@pytest.mark.parametrize("refusal", [THROTTLED, UNAVAILABLE], ids=["429", "503"])
@pytest.mark.parametrize(("requests", "seconds"), [(1, 1), (2, 1), (1, 3), (10, 60)])
@pytest.mark.parametrize(("proxies", "concurrency"), [(3, 1), (3, 16), (30, 1), (30, 16), (300, 1)])
def test_every_page_comes_at_about_the_rate_allowed(
    refusal, requests, seconds, proxies, concurrency
):
    bench = Bench(proxies)
    bench.limit(requests, seconds, refusal)
    assert bench.wrong(PAGES, concurrency) == []
    assert bench.now - BOOTED < 4 * PAGES * seconds / requests


def test_controls_do_not_take_every_turn_where_no_pace_may_be_learned():
    bench = Bench(30, learn_pace=False)
    bench.limit(1, seconds=1)
    assert bench.wrong(6, 6) == []


def test_one_outage_teaches_no_pace():
    bench = Bench(30)
    bench.crawl(40)
    bench.outage(100, UNAVAILABLE)
    assert bench.serves(20)
    recovered = bench.now
    assert bench.serves(400, 16)
    assert bench.now - recovered < 10
