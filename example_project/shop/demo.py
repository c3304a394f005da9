"""With no proxies given, the example crawls a local shop through proxies that misbehave."""

import functools

from scrapy_proxycool.testing import Fault, Lab
from scrapy_proxycool.testing.pages import true_page

SHELVES, BOOKS_PER_SHELF = 24, 20
COUNTRIES = ["de", "de", "us", "us"]  # of the four proxies


def shop_pages():
    shelves = [f"/shelf/{number}" for number in range(SHELVES)]
    pages = {"/": true_page("/", links=shelves)}
    for shelf in shelves:
        books = [f"{shelf}/book/{number}" for number in range(BOOKS_PER_SHELF)]
        pages[shelf] = true_page(shelf, links=books)
        pages.update({book: true_page(book, links=books) for book in books})
    return pages


@functools.cache
def running_lab():
    lab = Lab(
        proxies=4, sites=2, latency=0.1, pages=shop_pages()
    ).__enter__()  # ends with the process
    lab.fail(Fault.reset(), proxies=[0], site=0, start=1, until=3.5)
    lab.fail(Fault.reject_login(), proxies=[1], site=0, start=1.5, until=2.5)
    lab.fail(Fault.answer(403), proxies=[2], site=0, start=2, until=3)
    lab.fail(Fault.block_page(), proxies=[3], site=0, start=3.5, until=4.5)
    lab.limit(2, seconds=0.5, per="address", site=1)  # 16 a second through the four proxies
    return lab


class LabUnlessProxiesAreGiven:
    def update_settings(self, settings):
        if not (settings.get("PROXYCOOL_PROXIES") or settings.get("PROXYCOOL_SOURCE")):
            lab = running_lab()
            places = zip(lab.proxy_urls, COUNTRIES, strict=True)
            proxies = [{"url": url, "country": country} for url, country in places]
            settings.set("PROXYCOOL_PROXIES", proxies, "project")
            settings.set("START_URL", lab.url("/"), "project")
            settings.set("LIMITED_URL", lab.url("/page/{}", site=1), "project")
