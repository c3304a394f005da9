"""Pages that name a country, at sites that truly answer each country differently."""

import pytest
from bench import ADVERT, BANNED, NOT_FOUND, RESET, Bench, body_of, foreign_page, proxy, web_page

from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.core.events import Reason

COUNTRIES = ("de", "fr", "us")
GATEWAY = parse_url("ann-{country}:secret@gate.test:80").with_options({"rotating": True})
LIST = [proxy(number, country=COUNTRIES[number % 3]) for number in range(9)]
POOLS = pytest.mark.parametrize(
    "endpoints", [LIST, LIST[:3], [GATEWAY]], ids=["nine", "three", "gateway"]
)


def page_from(bench, country, number=0, **fields):
    page = bench.page(**fields)
    page.url = page.replica = f"http://{page.site}/{number}"
    page.kind = page.kind._replace(country=country)
    return page


def everywhere(bench, count):
    return [page_from(bench, country, number) for number in range(count) for country in COUNTRIES]


FRENCH = {
    "layout": lambda url: web_page(f"prix {url}", "fiche", frame="boutique"),
    "missing": lambda url: NOT_FOUND,
    "notice": lambda url: foreign_page("not sold in your country"),
}


@POOLS
@pytest.mark.parametrize("difference", FRENCH)
def test_a_country_gets_its_own_answer_and_no_proxy_is_blamed(endpoints, difference):
    def truth(url, country):
        return FRENCH[difference](url) if country == "fr" else body_of(f"{country} {url}")

    bench = Bench(endpoints)
    bench.network = lambda lease: truth(lease.url, lease.country)
    bench.crawl(pages := everywhere(bench, 40))
    assert [bench.ends[page] for page in pages] == [truth(e.url, e.kind.country) for e in pages]
    assert all(lease.country == lease.page.kind.country for lease in bench.sent)
    assert bench.cooled == []


def test_a_liar_is_found_out_by_its_own_country():
    bench, liar = Bench(LIST), LIST[1]
    bench.network = lambda e: ADVERT if e.endpoint == liar else body_of(f"{e.country} {e.url}")
    bench.crawl(pages := everywhere(bench, 40))
    assert [bench.ends[e] for e in pages] == [body_of(f"{e.kind.country} {e.url}") for e in pages]


def test_a_country_keeps_a_control_page_while_others_are_crawled():
    """So its forbidden pages are not taken for a ban."""
    bench = Bench(LIST[:3])
    bench.network = lambda lease: body_of(lease.url)
    bench.crawl([page_from(bench, each, n) for n, each in enumerate(["de", "fr", *["us"] * 5])], 1)
    forbidden = [page_from(bench, "fr", number) for number in range(100, 110)]
    urls = {each.url for each in forbidden}
    bench.network = lambda lease: BANNED if lease.url in urls else body_of(lease.url)
    bench.crawl(forbidden)
    assert {bench.ends[each].reason for each in forbidden} == {Reason.ATTEMPTS}
    assert bench.cooled == []


def test_a_gateway_serves_a_page_with_no_country_only_with_a_default():
    refusal = Bench([GATEWAY]).ask()
    assert refusal.reason is Reason.CANNOT_CARRY
    assert "it names no country" in refusal.message
    bench = Bench([GATEWAY.with_options({"country": "us"})])
    assert [bench.ask(page_from(bench, each)).country for each in ("", "de")] == ["us", "de"]


def test_a_country_narrows_each_tier():
    endpoints = [
        proxy(0, "cheap", country="de"),
        proxy(1, "dear", country="fr"),
        proxy(2, country="us"),
    ]
    bench = Bench(endpoints, tiers=("cheap", "dear"))
    assert bench.ask(page_from(bench, "fr")).endpoint == endpoints[1]
    assert bench.ask(page_from(bench, "us")).message.endswith("the countries are de, fr")


@POOLS
def test_pages_outlast_an_outage_of_their_country(endpoints):
    """A control from another country would pass, and lay the failures on the pages."""
    bench = Bench(endpoints)
    bench.network = lambda lease: body_of(lease.url)
    bench.crawl(everywhere(bench, 10), 1)
    over = bench.now + 60
    bench.network = lambda e: RESET if e.country == "fr" and bench.now < over else body_of(e.url)
    assert bench.serves([page_from(bench, "fr", number) for number in range(100, 120)])


@POOLS
@pytest.mark.parametrize("failure", [RESET, BANNED], ids=["reset", "banned"])
def test_pages_outlast_an_outage_of_their_country_while_others_are_served(endpoints, failure):
    bench = Bench(endpoints)
    bench.network = lambda lease: body_of(lease.url)
    bench.crawl(everywhere(bench, 10), 1)
    over = bench.now + 60
    bench.network = lambda e: failure if e.country == "fr" and bench.now < over else body_of(e.url)
    countries = ["fr", *["de", "us"] * 10] * 20
    assert bench.serves([page_from(bench, each, 100 + n) for n, each in enumerate(countries)], 16)


@POOLS
def test_a_country_that_is_always_refused_costs_the_others_no_page(endpoints):
    bench = Bench(endpoints)
    bench.network = lambda lease: BANNED if lease.country == "fr" else body_of(lease.url)
    bench.crawl(pages := everywhere(bench, 40), 120)
    others = [each for each in pages if each.kind.country != "fr"]
    assert [bench.ends[each] for each in others] == [body_of(each.url) for each in others]
