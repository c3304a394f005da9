import scrapy
from scrapy.exceptions import CloseSpider

from scrapy_proxycool import site_status


class PacedSpider(scrapy.Spider):
    """Crawls a site that limits each address without saying so, and logs the learned pace."""

    name = "paced"
    pages = 0

    async def start(self):
        if not self.settings["LIMITED_URL"]:
            raise CloseSpider("with your own proxies, set LIMITED_URL, with {} for a page's number")
        for number in range(1, 121):
            yield scrapy.Request(self.settings["LIMITED_URL"].format(number))

    def parse(self, response):
        yield {"url": response.url}
        self.pages += 1
        [site] = site_status(self.crawler).values()
        if site.pace and self.pages % 10 == 0:
            self.logger.info("After %d pages, the pace is %.1f a second", self.pages, site.pace)
