"""Is this answer ordinary? Pages with status 200, beside the site's others."""

from random import Random

import pytest
from bench import (
    ADVERT,
    DEAD,
    SITE,
    A,
    B,
    Bench,
    C,
    Reply,
    body_of,
    foreign_page,
    gateway,
    web_page,
)

from scrapy_proxycool.core.content import Look
from scrapy_proxycool.core.outcome import SERVED, Answer
from scrapy_proxycool.core.records import HANDFUL

SOFT_BAN = web_page("too many requests", "notice", size=40, look=Look.THIN)
FALSE_PAGES = {
    "advert": lambda url: ADVERT,
    "wordy wall": lambda url: foreign_page("prove that you are human", size=200, look=Look.PLAIN),
    "marked wall": lambda url: foreign_page("just a moment", wall="Cloudflare"),
    "soft ban": lambda url: SOFT_BAN,
    "cut short": lambda url: body_of(url, look=Look.THIN, flaws=frozenset({"is cut short"})),
}
SCRIPT = frozenset({"loads a script from ads.test"})
each_false_page = pytest.mark.parametrize("lie", FALSE_PAGES.values(), ids=FALSE_PAGES)
each_concurrency = pytest.mark.parametrize("concurrency", [1, 8])


def lie_through(bench, labels, lie):
    """Lies come quicker than pages do."""
    bench.network = lambda lease: (
        Reply(lie(lease.url), 0.01) if lease.endpoint.label in labels else SERVED
    )


def number_of(url):
    return int(url.rpartition("/")[2])


def assert_is_taken_as_it_comes(bench, truth, concurrency, own=HANDFUL + 2):
    bench.network = lambda lease: truth(lease.url)
    assert bench.wrong(100, concurrency, truth) == []
    assert (bench.cooled, bench.false_pages) == ([], [])
    assert len(bench.sent) <= 100 + own


# False pages


@each_concurrency
@each_false_page
@pytest.mark.parametrize("warm", [False, True])
def test_liar_is_found_out_and_its_pages_are_fetched_elsewhere(warm, lie, concurrency):
    bench = Bench(6).warm() if warm else Bench(6)
    lie_through(bench, [C], lie)
    assert bench.wrong(60, concurrency) == []
    assert set(bench.cooled) == {(C, SITE)}
    assert {lease.endpoint.label for lease in bench.false_pages} == {C}
    assert len(bench.sent) <= 70


@each_concurrency
@each_false_page
@pytest.mark.parametrize("seed", range(3))
def test_cold_start_with_most_of_the_pool_blocked(seed, lie, concurrency):
    bench = Bench(10, seed=seed)
    lie_through(bench, bench.labels[3:], lie)
    assert bench.wrong(40, concurrency) == []
    assert {label for label, _ in bench.cooled} <= set(bench.labels[3:])


@each_false_page
@pytest.mark.parametrize("endpoints", [5, [gateway()]], ids=["list", "gateway"])
def test_block_that_comes_by_chance_reaches_no_spider(endpoints, lie):
    bench, random = Bench(endpoints).warm(rounds=4), Random(2)
    bench.network = lambda lease: lie(lease.url) if random.random() < 0.25 else SERVED
    assert bench.wrong(100) == []
    assert len(bench.cooled) <= 2


@each_concurrency
@pytest.mark.parametrize("endpoints", [4, [gateway()]], ids=["list", "gateway"])
def test_maintenance_page_that_everybody_gets_is_the_sites_outage(endpoints, concurrency):
    bench = Bench(endpoints).warm(rounds=8)
    bench.outage(60, foreign_page("back soon"))
    assert bench.wrong(40, concurrency) == []
    assert set(bench.cooled) == {(None, SITE)}


def test_soft_ban_of_every_address_is_sat_out():
    bench = Bench(4).warm()
    bench.outage(60, SOFT_BAN)
    assert bench.wrong(40) == []


@each_concurrency
def test_script_that_only_some_exits_add_is_kept_from_the_spider(concurrency):
    bench = Bench(6).warm()
    lie_through(bench, [A, B], lambda url: body_of(url, flaws=SCRIPT))
    assert bench.wrong(60, concurrency) == []
    assert set(bench.cooled) == {(A, SITE), (B, SITE)}


def test_copy_of_one_true_page_for_every_url_is_found_out():
    bench = Bench(4).warm()
    bench.crawl([front := bench.page()])
    lie_through(bench, [C], lambda url: body_of(front.url))
    assert bench.wrong(40) == []
    assert set(bench.cooled) == {(C, SITE)}


def test_liar_cannot_confirm_itself_while_the_others_are_down():
    bench = Bench(4).warm()
    lie_through(bench, [C], FALSE_PAGES["advert"])
    assert bench.serves(20, 1)
    back_at = bench.now + 60
    bench.network = lambda lease: (
        ADVERT if lease.endpoint.label == C else DEAD if bench.now < back_at else SERVED
    )
    assert bench.wrong(30) == []


@pytest.mark.parametrize("is_post", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_liars_cannot_confirm_each_other_through_pages_that_cannot_go_elsewhere(is_post, seed):
    bench = Bench(8, seed=seed)
    lie_through(bench, [A, B], FALSE_PAGES["advert"])
    bound = [bench.page(safe=False) if is_post else bench.page(session=n) for n in range(20)]
    pages = [page for pair in zip(bound, bench.pages(20), strict=True) for page in pair]
    assert ADVERT not in bench.crawl(pages, 16)


def test_wall_that_every_exit_meets_is_named_once():
    bench = Bench(4)
    lie_through(bench, bench.labels, FALSE_PAGES["marked wall"])
    assert not any(isinstance(end, Answer) for end in bench.crawl(8))
    [warning] = [each for each in bench.warnings if "A browser or other proxies" in each]
    assert "a block page of Cloudflare" in warning


def test_shapes_of_an_earlier_run_tell_the_first_page_from_a_wall():
    earlier, bench = Bench(3).warm(), Bench(3)
    bench.pool.restore_shapes(SITE, earlier.pool.shapes()[SITE])
    lie_through(bench, [A, B], FALSE_PAGES["wordy wall"])
    assert bench.wrong(10, 1) == []


# True pages


@each_concurrency
@pytest.mark.parametrize(
    "template",
    [lambda n: "abcd"[n % 4], lambda n: "ab"[n > 60], lambda n: "ab"[n % 40 == 39]],
    ids=["several", "a new part of the site", "a rare one"],
)
def test_site_may_have_many_templates(template, concurrency):
    assert_is_taken_as_it_comes(
        Bench(4), lambda url: body_of(url, template(number_of(url))), concurrency
    )


@each_concurrency
def test_second_layout_that_some_exits_get_is_no_block(concurrency):
    bench = Bench(6).warm()
    lie_through(bench, [A, B], lambda url: body_of(url, "mobile", frame="mobile site"))
    ends = bench.crawl(pages := bench.pages(100), concurrency)
    assert [end.content.words for end in ends] == [(page.url.encode(),) for page in pages]
    assert (bench.cooled, bench.false_pages) == ([], [])
    assert len(bench.sent) <= 100 + HANDFUL + 2


@each_concurrency
@pytest.mark.parametrize("share", [0.05, 0.5])
def test_api_with_few_answers_stays_cheap(share, concurrency):
    def truth(url):
        return web_page("yes" if Random(url).random() < share else "no", "stock", size=2)

    assert_is_taken_as_it_comes(Bench(4), truth, concurrency)


@each_concurrency
def test_run_of_searches_without_results_is_delivered(concurrency):
    nothing = web_page("no results", "notice", size=40, look=Look.THIN)
    assert_is_taken_as_it_comes(
        Bench(4),
        lambda url: nothing if 20 <= number_of(url) < 80 else body_of(url),
        concurrency,
        12,
    )


@each_concurrency
def test_script_that_every_exit_gets_is_the_sites_own(concurrency):
    assert_is_taken_as_it_comes(Bench(4), lambda url: body_of(url, flaws=SCRIPT), concurrency)


def test_mark_on_a_page_in_a_trusted_shape_convicts_nobody():
    def truth(url):
        return body_of(url, look=Look.PLAIN, wall="Google" if number_of(url) % 9 == 8 else None)

    assert_is_taken_as_it_comes(Bench(4), truth, 4)


def test_one_reported_page_does_not_discredit_the_sites_own_template():
    bench, empty = Bench(4), body_of("nothing was found")
    bench.is_block = lambda answer: answer == empty
    bench.crawl(bench.spoil(bench.pages(1), empty))
    assert (bench.wrong(20), bench.closed) == ([], None)


def test_logins_that_all_get_one_answer_are_sent_once():
    bench = Bench(3)
    bench.network = lambda lease: ADVERT
    assert bench.crawl([bench.page(session=number) for number in range(4)], 1) == [ADVERT] * 4
    assert (len(bench.sent), bench.cooled) == (4, [])
