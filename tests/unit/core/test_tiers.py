from collections import Counter

import pytest
from bench import (
    ADVERT,
    BANNED,
    DEAD,
    LATENCY,
    OTHER,
    PAGE_ERROR,
    RESET,
    SITE,
    UNAVAILABLE,
    UNREACHABLE,
    A,
    B,
    Bench,
    Reply,
    proxy,
    redirect_to,
)

from scrapy_proxycool.core.choice.tiers import PAGES_PER_TEST, TESTS_PER_ROUND
from scrapy_proxycool.core.events import BUDGET, Hopeless, Notice, Reason
from scrapy_proxycool.core.outcome import SERVED


def tiered(cheap=4, tiers=("cheap", "dear"), **policy):
    endpoints = [proxy(number, tiers[0]) for number in range(cheap)]
    for place, tier in enumerate(tiers[1:], 1):
        endpoints += [proxy(1000 * place + number, tier) for number in range(3)]
    return Bench(endpoints, tiers=tiers, **policy)


def ban(bench, *tiers, failure=BANNED):
    bench.network = lambda lease: (
        failure if lease.tier in tiers and lease.page.site == SITE else SERVED
    )


def used(bench):
    return Counter(lease.tier for lease in bench.sent)


def moves(bench):
    return [notice.text for notice in bench.of(Notice) if not notice.warning]


def test_cheapest_tier_is_used_while_it_works():
    bench = tiered()
    assert bench.serves(40, 8)
    assert (used(bench), bench.site().tier, moves(bench)) == ({"cheap": 40}, "cheap", [])


@pytest.mark.parametrize("has_worked", [False, True])
@pytest.mark.parametrize("failure", [BANNED, DEAD, RESET, UNAVAILABLE, UNREACHABLE])
def test_site_moves_up_without_trying_every_cheap_address(failure, has_worked):
    bench = tiered(200)
    bench.crawl(10 * has_worked)
    bench.sent.clear()
    ban(bench, "cheap", failure=failure)
    assert bench.serves(20)
    assert used(bench)["cheap"] < 50
    [move] = moves(bench)
    assert move == (
        f"{SITE} moves to the tier 'dear': "
        f"it works, while 'cheap' keeps failing ({failure.evidence})"
    )
    assert bench.site().tier == "dear"


def test_lone_page_moves_up_before_its_attempts_are_spent():
    bench = tiered(50)
    ban(bench, "cheap")
    assert bench.serves_now(bench.pages(1), 3)


def test_site_moves_up_when_no_cheap_endpoint_is_left():
    bench = tiered(2)
    ban(bench, "cheap", failure=DEAD)
    assert bench.serves_now(bench.pages(8), 1)
    assert moves(bench) == [f"{SITE} moves to the tier 'dear': no proxy of 'cheap' is left for it"]


def test_site_climbs_past_a_middle_tier_that_is_banned_too():
    bench = tiered(tiers=("cheap", "middle", "dear"))
    ban(bench, "cheap", "middle")
    assert bench.serves(20)
    assert (bench.site().tier, used(bench)["middle"]) == ("dear", TESTS_PER_ROUND)


def test_site_stops_at_the_first_tier_that_works():
    bench = tiered(tiers=("cheap", "middle", "dear"))
    ban(bench, "cheap")
    assert bench.serves(20)
    assert (bench.site().tier, used(bench)["dear"]) == ("middle", 0)


def test_one_sites_ban_moves_no_other():
    bench = tiered()
    ban(bench, "cheap")
    assert bench.serves(bench.pages(20) + bench.pages(20, OTHER))
    assert {lease.tier for lease in bench.sent if lease.page.site == OTHER} == {"cheap"}


def test_cheaper_tier_is_tested_ever_more_rarely_and_at_no_cost_to_pages():
    bench = tiered(50)
    ban(bench, "cheap")
    bench.crawl(10)
    bench.sent.clear()
    bench.network = lambda lease: BANNED if lease.tier == "cheap" else Reply(seconds=1)
    assert bench.serves(pages := bench.pages(60), 1)
    tests = [lease.started for lease in bench.sent if lease.tier == "cheap"]
    assert len(tests) == 4 * TESTS_PER_ROUND
    assert not any(page.charged for page in pages)


def test_many_dear_pages_bring_the_next_test_forward():
    bench = tiered(50, cooldown=1)
    ban(bench, "cheap")
    bench.crawl(10)
    for _ in range(30):
        bench.wait(300)
        bench.crawl(1)
    bench.sent.clear()
    bench.crawl(2 * PAGES_PER_TEST + 20)
    assert used(bench)["cheap"] == 2 * TESTS_PER_ROUND


def test_site_returns_to_the_cheapest_tier_when_that_works_again():
    bench = tiered(tiers=("cheap", "middle", "dear"))
    ban(bench, "cheap", "middle")
    bench.crawl(10)
    ban(bench)
    bench.wait(60)
    bench.sent.clear()
    assert bench.serves(20, 1)
    assert set(used(bench)) == {"cheap"}
    assert moves(bench)[-1] == f"{SITE} moves to the tier 'cheap': it works again"


def test_post_does_not_test_a_cheaper_tier():
    bench = tiered()
    ban(bench, "cheap")
    bench.crawl(10)
    bench.wait(60)
    assert bench.serves(bench.pages(3, safe=False), 1)


def test_forbidden_page_moves_nothing():
    bench = tiered()
    bench.crawl(10)
    bad = bench.page()
    bench.network = lambda lease: BANNED if lease.page is bad else SERVED
    assert bench.crawl([bad])[0].reason is Reason.ATTEMPTS
    assert used(bench)["dear"] == 0


@pytest.mark.parametrize("failure", [UNAVAILABLE, UNREACHABLE, RESET, BANNED])
def test_outage_of_the_site_moves_nothing(failure):
    bench = tiered()
    bench.crawl(10)
    ends = bench.now + 30
    bench.network = lambda lease: failure if bench.now < ends else SERVED
    assert bench.serves(60)
    assert (bench.site().tier, moves(bench)) == ("cheap", [])
    assert used(bench)["dear"] <= 12


@pytest.mark.parametrize("limit", [{"route_delay": 2}, {"route_concurrency": 1}])
def test_tier_that_is_merely_busy_moves_nothing(limit):
    bench = tiered(2, **limit)
    assert bench.serves(12, 8)
    assert used(bench) == {"cheap": 12}


def test_tier_that_serves_a_block_page_is_left():
    bench = tiered()
    bench.crawl(10)
    ban(bench, "cheap", failure=ADVERT)
    bench.crawl(30)
    assert bench.site().tier == "dear"


def test_live_session_keeps_its_exit_when_the_site_moves_back():
    bench = tiered()
    ban(bench, "cheap")
    bench.crawl(10)
    home = bench.attempt(page=bench.page(session="s")).endpoint
    ban(bench)
    bench.wait(60)
    bench.crawl(5)
    lease = bench.attempt(page=bench.page(session="s"))
    assert (bench.site().tier, lease.endpoint, lease.tier) == ("cheap", home, "dear")


@pytest.mark.parametrize("failure", [BANNED, RESET, UNAVAILABLE])
def test_sessions_on_a_dearer_tier_do_not_hide_a_new_ban_of_the_cheap_one(failure):
    bench = tiered(50)
    ban(bench, "cheap")
    bench.crawl(10)
    bench.crawl([bench.page(session="s")])
    ban(bench)
    bench.wait(60)
    bench.crawl(20)
    assert bench.site().tier == "cheap"
    ban(bench, "cheap", failure=failure)
    bench.start(bench.pages(400, session="s"), 4)
    assert bench.serves(20, 2)
    assert bench.site().tier == "dear"


def test_forbidden_pages_beside_sessions_on_a_dearer_tier_move_nothing():
    bench = tiered(50)
    ban(bench, "cheap")
    bench.crawl(10)
    bench.crawl([bench.page(session="s")])
    ban(bench)
    bench.wait(60)
    bench.crawl(20)
    bad = bench.pages(10)
    bench.network = lambda lease: BANNED if lease.page in bad else SERVED
    bench.start(bench.pages(400, session="s"), 4)
    assert {end.reason for end in bench.crawl(bad, 1)} == {Reason.ATTEMPTS}
    assert bench.site().tier == "cheap"
    assert sum(lease.page in bad and lease.tier == "dear" for lease in bench.sent) <= 6


def test_queued_lease_follows_the_site_to_its_new_tier():
    bench = tiered()
    ban(bench, "cheap")
    bench.crawl(10)
    bench.wait(60)
    test, queued = bench.send(), bench.ask()
    assert (test.tier, queued.tier) == ("cheap", "dear")
    bench.wait(LATENCY)
    bench.report(test)
    assert bench.depart(queued).tier == "cheap"


@pytest.mark.parametrize("tags", [(), ("dear",)])
def test_page_that_cannot_use_the_sites_tier_goes_at_full_speed(tags):
    bench = tiered(4 if tags else 0)
    assert bench.serves_now(bench.pages(20, tags=tags), 7 * LATENCY)
    assert moves(bench) == []


def test_tiers_that_no_endpoint_has_are_named():
    refusal = Bench(2, tiers=("cheap", "dear")).ask()
    assert refusal.message.endswith("has the tags ['cheap', 'dear']")


# Spending


def test_spending_warns_once_and_closes_at_the_cap():
    bench = Bench([proxy(0, price_per_request=0.25, price_per_gb=1.5), proxy(1)], max_cost=10)
    for spent in range(1, 10):
        bench.attempt(Reply(PAGE_ERROR if spent % 2 else SERVED, size=500_000_000), A)
        assert len(bench.warnings) == (spent >= 8)
    assert bench.warnings == [
        "8 of PROXYCOOL_MAX_COST (10) is spent; the spider will close at the cap"
    ]
    assert bench.closed is None
    bench.attempt(Reply(size=500_000_000), A)
    assert bench.of(Hopeless) == [Hopeless(BUDGET, "10 of PROXYCOOL_MAX_COST (10) is spent")]


@pytest.mark.parametrize(
    ("price", "size_of"),
    [
        ({"price_per_request": 1}, lambda number: 1000),
        ({"price_per_gb": 10**5}, lambda number: 10_000),
        ({"price_per_gb": 10**3}, lambda number: 10**6 if number > 8 else 500),
        ({"price_per_gb": 10**3}, lambda number: 10**6 if number % 7 == 0 else 200_000),
    ],
    ids=["by request", "by size", "small pages first", "mixed sizes"],
)
def test_run_ends_within_one_request_of_the_cap_however_many_go_at_once(price, size_of):
    bench = Bench([proxy(number, **price) for number in range(8)], capacity=256, max_cost=100)
    bench.network = lambda lease: Reply(size=size_of(lease.serial))
    bench.crawl(600, concurrency=256)
    assert bench.closed.reason == BUDGET
    assert 100 <= sum(each.endpoint.price(size_of(each.serial)) for each in bench.sent) <= 101


def test_distant_cap_holds_nothing_back():
    bench = Bench([proxy(0, price_per_gb=4)], capacity=256, max_cost=25).warm(rounds=300)
    assert all(bench.ask() for _ in range(256))


def test_reserve_of_a_request_that_never_left_goes_to_one_that_waits():
    bench = Bench([proxy(0, price_per_request=1), proxy(1, price_per_request=1)], max_cost=1)
    first, waiting = bench.ask(), bench.page()
    assert bench.ask(waiting) is None
    bench.release(first)
    assert (bench.answers[waiting].page, bench.closed) == (waiting, None)


def test_nothing_that_costs_departs_beyond_the_cap():
    bench = Bench([proxy(0, "dear", price_per_request=1), proxy(1, "free")], max_cost=1)
    bench.attempt(via=A)
    dear, free = (bench.ask(bench.page(tags=[tag])) for tag in ("dear", "free"))
    assert (bench.depart(dear), bench.depart(free), bench.site().in_flight) == (None, free, 1)


def test_free_lease_is_not_swapped_for_a_priced_one_beyond_the_cap():
    bench = Bench([proxy(0, price_per_request=1), proxy(1)], max_cost=1)
    page = bench.page()
    bench.pool.snapshot((B, None), bench.now)
    page.via = B
    free, page.via = bench.ask(page), None
    bench.report(bench.send(via=A))
    bench.pool.disable(free.endpoint.label, "a test")
    assert (bench.depart(free), bench.site().in_flight) == (None, 0)


def test_test_of_a_tier_may_be_redirected_to_a_site_without_tiers():
    bench = Bench([proxy(0, "cheap"), proxy(1, "dear")])
    page = bench.page(policy={"tiers": ("cheap", "dear")})
    bench.cool_from_elsewhere(A, SITE)
    bench.report(bench.send(page), redirect_to(url := f"http://{OTHER}/moved"))
    page.site, page.url, page.policy = OTHER, url, bench.policy
    assert bench.serves([page])
