import scrapy

from scrapy_proxycool import provenance


class MarketsSpider(scrapy.Spider):
    """Reads the same pages from each country. Choose them with -a countries=de,fr."""

    name = "markets"
    countries = "de,us"

    async def start(self):
        for country in self.countries.split(","):
            meta = {"proxycool": {"country": country}}
            yield scrapy.Request(self.settings["START_URL"], meta=meta)

    def parse(self, response):
        # These requests inherit the page's country.
        yield from response.follow_all(response.css("a[href]")[2:5], self.parse_shelf)

    def parse_shelf(self, response):
        yield {"url": response.url, "country": provenance(response)["country"]}
