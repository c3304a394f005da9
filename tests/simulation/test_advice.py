"""`python benchmarks/advice.py` gives the figures for every kind of world."""

import pytest

from .advice import advise


@pytest.mark.parametrize("kind", ["blackout", "outage", "address_limit_with_penalty"])
def test_no_proxy_is_blamed_for_an_outage_or_a_limit(kind):
    assert set(advise(kind, 0)) == {("sound", "keep")}


@pytest.mark.parametrize("kind", ["dead", "bans", "advert"])
def test_proxies_that_are_dead_banned_everywhere_or_lie_are_replaced(kind):
    assert set(advise(kind, 0)) == {("sound", "keep"), ("useless", "replace")}
