"""Sites that change in mid-crawl, in ways that resemble something else."""

from collections import Counter
from random import Random

import pytest
from bench import BANNED, SERVED, SITE, Bench, Reply


def test_site_that_slows_for_everyone_cools_nothing():
    bench = Bench(4).warm()
    bench.network = lambda lease: Reply(seconds=25)
    assert bench.serves(12)
    assert bench.cooled == []


@pytest.mark.parametrize("seed", range(12))
def test_wave_of_bans_loses_no_page(seed):
    bench, random, served = Bench(17, seed=seed), Random(seed), Counter()
    lifted_at = bench.now + 30

    def ban_after_ten_pages(lease):
        if served[lease.endpoint] >= 10 and bench.now < lifted_at:
            return Reply(BANNED, 0.13)
        served[lease.endpoint] += 1
        return Reply(SERVED, random.uniform(0.15, 0.6))

    bench.network = ban_after_ten_pages
    assert bench.serves(220, 16)
    assert {site for _, site in bench.cooled} == {SITE}
