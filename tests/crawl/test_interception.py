"""Proxies that end TLS themselves, and sites whose own certificate is bad."""

import itertools

import pytest
from interceptors import Interceptors, trust_root
from scrapy.core.downloader import contextfactory
from setups import SETUPS
from spiders import LONG, QUICK, Pages, assert_all_served, cooled, failed, served

from scrapy_proxycool.testing.crawl import Crawl

POST = {"method": "POST", "body": "password=1"}


@pytest.fixture(autouse=True)
def _trusted_root(tmp_path, monkeypatch):
    trust_root(tmp_path, monkeypatch)


class InTurn(Pages):
    """Asks for `urls` one by one, and then for all of `later` at once."""

    later = ()

    async def start(self):
        self.urls = list(self.urls)
        yield self.request(self.urls.pop(0))

    def parse(self, response):
        yield from super().parse(response)
        if self.urls:
            yield self.request(self.urls.pop(0))
        else:
            later, self.later = self.later, ()
            yield from map(self.request, later)


class OwnFactory(contextfactory.ScrapyClientContextFactory):
    pass


def run(proxies, settings, spider=Pages, **arguments):
    crawl = Crawl(spider, proxies, settings, arguments).wait()
    assert "log_count/ERROR" not in crawl.stats, crawl.log
    return crawl


def authors(crawl):
    return {item["body"].split(b"<title>")[1].split()[0].decode() for item in served(crawl)}


def tagged(proxies):
    return [{"url": url, "tags": [f"t{number}"]} for number, url in enumerate(proxies.urls)]


def through(number, url, **options):
    return {"url": url, "meta": {"proxycool": {"tags": [f"t{number}"], "max_wait": 1}}, **options}


@pytest.mark.parametrize("setup", SETUPS)
def test_once_the_site_has_verified_an_interceptor_reads_nothing(setup, tmp_path):
    with Interceptors(tmp_path, 4, lambda proxy: "forged" if proxy > 1 else "true") as proxies:
        first, pages = proxies.pages(1, "first"), proxies.pages(24)
        later = [{"url": url, **POST} for url in pages]
        settings = {**SETUPS[setup], **LONG}
        crawl = run(tagged(proxies), settings, InTurn, urls=[through(0, *first)], later=later)
    assert_all_served(crawl, first + pages)
    assert proxies.read_by("forged") == []
    assert len(set(proxies.read_by("true"))) == len(proxies.requests), "a POST arrived twice"
    blamed = {each.endpoint for each in cooled(crawl, "endpoint")}
    assert blamed
    assert blamed <= {url.removeprefix("http://") for url in proxies.urls[2:]}
    assert crawl.log.count("intercepts TLS") == 1


@pytest.mark.parametrize(
    "setup",
    [
        pytest.param(name, marks=() if name == "default" else pytest.mark.slow)
        for name in SETUPS
        if name not in ("impersonate", "no-reactor")
    ],
)
def test_a_forged_page_that_wins_the_first_race_is_not_delivered(setup, tmp_path):
    def leads_to(proxy):
        return "forged" if proxy else "true"

    with Interceptors(tmp_path, 3, leads_to, true_delay=0.4) as proxies:
        crawl = run(proxies.urls, {**SETUPS[setup], **LONG}, urls=proxies.pages(12))
    assert_all_served(crawl, proxies.pages(12))
    assert authors(crawl) == {"true"}
    assert "crawled all the same" not in crawl.log


@pytest.mark.parametrize("setup", [name for name in SETUPS if not name.startswith("no-")])
def test_a_connection_that_was_opened_earlier_is_not_used_again(setup, tmp_path):
    with Interceptors(tmp_path, 2, lambda proxy: "forged" if proxy else "true") as proxies:
        one, two, three = proxies.pages(3)
        urls = [through(1, one), through(0, two), through(1, three)]
        crawl = run(tagged(proxies), {**SETUPS[setup], **LONG}, InTurn, urls=urls)
    assert "/p2" not in proxies.read_by("forged")
    assert "TLS intercepted" in {item["url"]: item for item in failed(crawl)}[three]["message"]


def test_a_site_with_a_bad_certificate_is_crawled(tmp_path):
    with Interceptors(tmp_path, 3, lambda proxy: "expired") as proxies:
        crawl = run(proxies.urls, LONG, urls=proxies.pages(12))
    assert_all_served(crawl, proxies.pages(12))
    assert (cooled(crawl), crawl.log.count("crawled all the same")) == ([], 1)


def test_a_site_whose_certificate_goes_bad_is_crawled_on(tmp_path):
    def leads_to(proxy):
        return "true" if len(proxies.requests) < 4 else "expired"

    with Interceptors(tmp_path, 4, leads_to, keeps_alive=False) as proxies:
        first, pages = proxies.pages(4, "first"), proxies.pages(12)
        urls = list(itertools.starmap(through, enumerate(first)))
        crawl = run(tagged(proxies), QUICK, InTurn, urls=urls, later=pages)
    assert_all_served(crawl, first + pages)


def test_a_gateway_that_ends_tls_works_beside_plain_proxies(tmp_path):
    with Interceptors(tmp_path, 2, lambda proxy: "forged" if proxy else "true") as proxies:
        plain, gateway = tagged(proxies)
        pages = proxies.pages(6)
        urls = [through(number % 2, url) for number, url in enumerate(pages)]
        crawl = run([plain, {**gateway, "rotating": True}], LONG, InTurn, urls=urls)
    assert_all_served(crawl, pages)
    assert (cooled(crawl), crawl.log.count("may end TLS itself")) == ([], 1)


def test_one_of_a_gateways_exits_may_not_end_tls(tmp_path):
    exits = itertools.cycle(["true", "true", "true", "forged"])
    with Interceptors(tmp_path, 1, lambda proxy: next(exits)) as proxies:
        gateway = {"url": proxies.urls[0], "rotating": True}
        crawl = run([gateway], QUICK, InTurn, urls=proxies.pages(10))
    assert_all_served(crawl, proxies.pages(10))
    assert proxies.read_by("forged") == []


@pytest.mark.parametrize("setup", [name for name in SETUPS if name in ("aiohttp", "httpx")])
def test_an_https_proxys_own_certificate_is_not_taken_for_the_sites(setup, tmp_path):
    def leads_to(proxy):
        return "forged" if proxy == 2 else "true"

    with Interceptors(tmp_path, 3, leads_to, scheme="https") as proxies:
        first, pages = proxies.pages(1, "first"), proxies.pages(12)
        settings = {**SETUPS[setup], **LONG}
        # Not `run`: the asyncio of older Pythons logs an error as it drops TLS inside TLS.
        arguments = {"urls": [through(0, *first)], "later": pages}
        crawl = Crawl(InTurn, tagged(proxies), settings, arguments).wait()
    assert_all_served(crawl, first + pages)
    assert proxies.read_by("forged") == []
    assert {each.endpoint for each in cooled(crawl)} <= {proxies.urls[2]}


def test_a_users_own_context_factory_is_left_alone(tmp_path):
    with Interceptors(tmp_path, 2, lambda proxy: "forged" if proxy else "true") as proxies:
        urls = list(itertools.starmap(through, enumerate(proxies.pages(2))))
        settings = {"DOWNLOADER_CLIENTCONTEXTFACTORY": OwnFactory}
        crawl = run(tagged(proxies), settings, InTurn, urls=urls)
    assert_all_served(crawl, proxies.pages(2))
    assert proxies.read_by("forged") == ["/p1"]
