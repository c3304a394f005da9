"""A site's `tiers` bind everything that is sent to it, since another tier may be `direct://`."""

from bench import OTHER, RESET, SERVED, SITE, A, B, Bench, proxy

PAID_ONLY = {"tiers": ("paid",)}


def two_tiers():
    return Bench([proxy(0, "own"), proxy(1, "paid")], tiers=("own", "paid"))


def test_session_leaves_an_endpoint_that_the_site_does_not_allow():
    bench = two_tiers()
    bench.crawl([bench.page(session="s"), bench.page(OTHER, session="s", policy=PAID_ONLY)], 1)
    assert [each.endpoint.label for each in bench.sent] == [A, B]


def test_borrowed_control_keeps_to_its_own_sites_tiers():
    bench = two_tiers()
    bench.crawl([bench.page(OTHER, policy=PAID_ONLY)])
    bench.network = lambda lease: RESET if lease.site.site == SITE else SERVED
    bench.start(bench.pages(1))
    bench.wait(200)
    assert {each.endpoint.label for each in bench.sent if each.site.site == OTHER} == {B}
