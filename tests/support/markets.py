"""A spider that wants the same pages from several countries."""

import scrapy
from scrapy.utils.httpobj import urlparse_cached

from scrapy_proxycool import provenance


class PathFingerprinter:
    def fingerprint(self, request):
        return urlparse_cached(request).path.encode()


class Markets(scrapy.Spider):
    name = "markets"

    async def start(self):
        for country in self.countries:
            for path in ("/shelf/1", "/shelf/2", "/shelf/2?duplicate=by-its-path"):
                meta = {"proxycool": {"country": country}}
                yield scrapy.Request(self.site + path, meta=meta, cb_kwargs={"wanted": country})

    def parse(self, response, wanted):
        yield {
            "wanted": wanted,
            "title": response.xpath("//title/text()").get(),
            "via": (provenance(response) or {}).get("country"),
            "jar": response.meta.get("cookiejar"),
        }
        if "shelf" in response.url:
            offer = response.url.replace("shelf", "offer")
            yield response.follow(offer, cb_kwargs={"wanted": wanted})
