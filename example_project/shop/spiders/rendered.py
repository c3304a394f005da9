import shutil
from importlib.util import find_spec

import scrapy

HANDLER = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"


class RenderedSpider(scrapy.Spider):
    """Lists the shelves with a plain request, and opens each in a browser, through one pool.

    It needs the `playwright` extra, and either `playwright install chromium` or the system's own.
    """

    # Scrapy skips a spider without a name, so the project's checks pass without the extra.
    name = "rendered" if find_spec("scrapy_playwright") else None
    custom_settings = {
        "DOWNLOAD_HANDLERS": {"http": HANDLER, "https": HANDLER},
        "CONCURRENT_REQUESTS": 4,
        "PLAYWRIGHT_MAX_CONTEXTS": 4,
        "PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": shutil.which("chromium")},
    }

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.shelf, meta={"playwright": True})

    def shelf(self, response):
        yield {"url": response.url, "title": response.css("title::text").get("").strip()}
