"""A site's first page, which has nothing to be compared with, where most exits are refused."""

from collections import Counter
from random import Random

import pytest
from bench import (
    ADVERT,
    BANNED,
    LOGIN_URL,
    NOT_FOUND,
    OTHER,
    TO_LOGIN,
    UNAVAILABLE,
    Bench,
    Reply,
    body_of,
    foreign_page,
    proxy,
    web_page,
)

from scrapy_proxycool.core.content import Look
from scrapy_proxycool.core.outcome import SERVED

SHORT = web_page("no results", size=70, look=Look.THIN)
SHORT_WALL = foreign_page("no", size=60)
WORDY_WALL = foreign_page("no", size=250, look=Look.PLAIN)


def short_page(url):
    return body_of(url, size=20, look=Look.THIN)


def walled_site(bench, wall, walled, seed, spared=None):
    random = Random(seed)

    def network(lease):
        answer = wall if lease.endpoint.label in bench.labels[:walled] else short_page(lease.url)
        is_spared = lease.url.rpartition("/")[2] == spared
        return Reply(NOT_FOUND if is_spared else answer, 0.05 + random.expovariate(20))

    bench.network = network
    return bench


def first_exits_get(bench, answers, then):
    """Each new exit takes the next of the answers, and keeps to it."""
    answers, taken = iter(answers), {}

    def network(lease):
        if lease.endpoint.label not in taken:
            taken[lease.endpoint.label] = next(answers, then)
        return taken[lease.endpoint.label]

    bench.network = network


@pytest.mark.parametrize("second", [BANNED, ADVERT, foreign_page("slow down")])
def test_advert_is_not_believed_before_the_sites_other_pages_have_spoken(second):
    bench = Bench(60)
    first_exits_get(bench, [ADVERT, second, *[BANNED] * 15], SERVED)
    (first,) = bench.start(bench.pages(1))
    bench.wait(1)
    assert bench.serves(4)
    bench.wait(60)
    assert bench.ends[first] == body_of(first.url)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("tiers", [(), ("cheap", "dear")])
def test_short_page_that_few_exits_get_arrives_in_a_crawl_that_has_met_a_lie(tiers, seed):
    bench = Bench(
        [proxy(n, "cheap" if n < 80 else "dear") for n in range(100)], seed=seed, tiers=tiers
    )
    bench.crawl(bench.pages(1, OTHER))
    lies = [ADVERT]
    bench.network = lambda lease: lies.pop() if lies else SERVED
    assert bench.serves(bench.pages(1, OTHER))
    bench.network = lambda lease: BANNED if "cheap" in lease.endpoint.tags else SHORT
    assert bench.crawl(1) == [SHORT]


def test_short_page_that_came_once_while_the_site_was_down_is_not_damned():
    bench = Bench(30)
    answers, ends = [SHORT], bench.now + 20
    bench.network = lambda lease: (
        answers.pop() if answers else UNAVAILABLE if bench.now < ends else SHORT
    )
    assert bench.crawl(1) == [SHORT]


@pytest.mark.parametrize("walled", [6, 15])
@pytest.mark.parametrize(("size", "wall_size"), [(20, 60), (60, 250), (170, 300), (300, 170)])
def test_wall_does_not_win_by_saying_more_than_the_true_page(size, wall_size, walled):
    truth = web_page("home", size=size, look=Look.THIN if size < 150 else Look.PLAIN)
    wall = foreign_page("no", size=wall_size, look=Look.THIN if wall_size < 150 else Look.PLAIN)

    def end(seed):
        bench, random = Bench(30, seed=seed), Random(seed)
        page = bench.page()

        def network(lease):
            own = truth if lease.url == page.url else NOT_FOUND
            is_walled = lease.endpoint.label in bench.labels[:walled]
            return Reply(wall if is_walled else own, 0.05 + random.expovariate(20))

        bench.network = network
        return bench.crawl([page])

    assert [seed for seed in range(10) if end(seed) != [truth]] == []


@pytest.mark.parametrize(("exits", "walled"), [(3, 1), (3, 2), (10, 2)])
@pytest.mark.parametrize("concurrency", [1, 3, 16])
@pytest.mark.parametrize("wall", [SHORT_WALL, WORDY_WALL], ids=["short", "wordy"])
def test_wordier_wall_takes_no_page_of_a_site_whose_pages_are_short(
    wall, concurrency, exits, walled
):
    for seed in range(5):
        bench = walled_site(Bench(exits, seed=seed), wall, walled, seed)
        assert bench.wrong(20, concurrency, short_page) == []


@pytest.mark.parametrize("seed", range(5))
def test_wall_that_spares_robots_txt_is_outvoted(seed):
    bench = walled_site(Bench(10, seed=seed), SHORT_WALL, 2, seed, spared="robots.txt")
    assert bench.wrong(20, 1, short_page) == []


@pytest.mark.parametrize("seed", range(5))
def test_wall_that_was_believed_at_first_is_undone_by_pages_with_words_of_their_own(seed):
    bench = walled_site(Bench(10, seed=seed), WORDY_WALL, 2, seed, spared="robots.txt")
    assert bench.crawl(5, 1)[0] == WORDY_WALL
    assert bench.wrong(20, 1, short_page) == []


def test_no_other_url_is_asked_for_where_the_exits_agree():
    bench = Bench(30)
    bench.network = lambda lease: SHORT
    assert bench.crawl([page := bench.page()]) == [SHORT]
    assert {lease.url for lease in bench.sent} == {page.url}


def test_known_wall_does_not_undo_a_short_page_that_every_url_has():
    bench, asked = Bench(6), Counter()
    bench.network = lambda lease: SHORT
    assert bench.crawl(4) == [SHORT] * 4

    def network(lease):
        asked[lease.url] += 1
        wall = web_page(f"no {lease.url}", "wall", frame="wall", look=Look.THIN, wall="a vendor")
        return wall if asked[lease.url] <= 2 else SHORT

    bench.network = network
    assert bench.crawl(6, 1) == [SHORT] * 6


@pytest.mark.parametrize("can_log_in_again", [False, True])
def test_session_leaves_the_exit_whose_damage_has_proved_false(can_log_in_again):
    bench, adverts = Bench(30), [ADVERT]
    bench.network = lambda lease: adverts.pop() if adverts else SERVED
    assert bench.serves(bench.pages(1, OTHER))
    assert bench.serves([bench.page(session="bob") for _ in range(3)], 1)
    fields = {"session": "ann", "can_log_in_again": can_log_in_again}
    bench.crawl([bench.page(is_set_up=True, **fields)])
    liar = bench.sent[-1].endpoint.label
    other, own = bench.page(session="cy"), bench.page(**fields)
    lies = [other.url]

    def network(lease):
        if lease.endpoint.label != liar and not (lease.url in lies and lies.pop()):
            return SERVED
        return body_of(lease.url, look=Look.THIN, flaws=frozenset({"is far too old"}))

    bench.network = network
    assert bench.serves([other, own], 1)


@pytest.mark.parametrize("earlier", [0, 1])
def test_damaged_page_of_a_session_waits_for_what_the_other_requests_show(earlier):
    bench = Bench(30)
    bench.crawl(bench.pages(4, OTHER))
    login = bench.page(session="ann", is_set_up=True)
    bench.crawl([login, *(bench.page(session="ann") for _ in range(earlier))], 1)
    own, others = bench.page(session="ann"), bench.pages(8, OTHER)
    stale = body_of(own.url, look=Look.THIN, flaws=frozenset({"is far too old"}))
    answers = {own.url: Reply(stale, 0.01), others[0].url: ADVERT}
    bench.network = lambda lease: answers.pop(lease.url, SERVED)
    assert bench.serves([own, *others], 9)


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize(
    ("exits", "refused", "look"),
    [
        (3, 1, Look.RICH),
        (6, 2, Look.THIN),
        (6, 2, Look.RICH),
        (6, 3, Look.THIN),
        (6, 3, Look.RICH),
        (20, 10, Look.THIN),
        (20, 10, Look.RICH),
    ],
)
def test_exits_that_are_redirected_to_a_wall_do_not_confirm_each_other(
    exits, refused, look, concurrency
):
    def truth(url):
        return body_of(url, look=look, size=20 if look is Look.THIN else 400)

    def wrong_ends(seed):
        bench, random = Bench(exits, seed=seed), Random(seed)

        def network(lease):
            answer = (
                TO_LOGIN if lease.endpoint.label in bench.labels[:refused] else truth(lease.url)
            )
            wall = foreign_page("please wait", size=4)
            return Reply(wall if lease.url == LOGIN_URL else answer, 0.05 + random.expovariate(20))

        bench.network = network
        return bench.wrong(20, concurrency, truth)

    assert [seed for seed in range(20) if wrong_ends(seed)] == []
