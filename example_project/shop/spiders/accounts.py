from urllib.parse import urljoin

import scrapy

from scrapy_proxycool import provenance, release_session

ACCOUNTS = ("ann", "bob", "cy", "dee", "eve", "flo")


class AccountsSpider(scrapy.Spider):
    """Each account has a proxy and a cookie jar to itself, and logs in again if it loses them.

    There are more accounts than proxies, so the later ones wait until a proxy is released.
    """

    name = "accounts"
    proxycool_policy = {"session_exclusive": True, "ban_patterns": ["Please sign in"]}

    def url(self, path):
        return urljoin(self.settings["START_URL"], path)

    async def proxycool_session_start(self, session):
        response = await session.fetch(scrapy.Request(self.url(f"/login?user={session.key}")))
        return response.status == 200

    async def start(self):
        for account in ACCOUNTS:
            yield scrapy.Request(
                self.url("/basket"),
                meta={"proxycool": {"session": account}},
                cb_kwargs={"account": account},
                dont_filter=True,  # every account has a page of this name
            )

    def parse(self, response, account):
        # It names no session, and so stays in that of the basket.
        yield response.follow(
            "/checkout", self.done, cb_kwargs={"account": account}, dont_filter=True
        )

    def done(self, response, account):
        self.logger.info("%s is done, through %s", account, provenance(response)["endpoint"])
        release_session(self.crawler, account)
        yield {"account": account}
