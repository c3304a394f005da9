from urllib.parse import urlsplit

import scrapy
from scrapy.linkextractors import LinkExtractor

from scrapy_proxycool import ProxyCoolError


class CatalogSpider(scrapy.Spider):
    """Runs on the project's policy, from settings.py."""

    name = "catalog"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"], errback=self.gave_up)

    def parse(self, response):
        """The contracts' URL is meant for the lab, which answers for every host.

        @url http://127.0.0.1/shelf/1
        @proxied attempts=2
        @proxy_policy cooldown=1
        @proxy_classifies 403 ban
        @proxy_classifies 407 auth
        @scrapes url title
        """
        yield {"url": response.url, "title": response.css("title::text").get("").strip()}
        links = LinkExtractor(allow_domains=urlsplit(response.url).netloc).extract_links(response)
        yield from response.follow_all(links, errback=self.gave_up)

    def gave_up(self, failure):
        if failure.check(ProxyCoolError):
            self.logger.warning("Lost %s: %s", failure.request.url, failure.value)
