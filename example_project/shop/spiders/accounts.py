from urllib.parse import urljoin

import scrapy

from scrapy_proxycool import SessionLost, provenance, release_session

ACCOUNTS = ("ann", "bob", "cy", "dee", "eve", "flo")
STEPS = ("/login", "/basket", "/checkout")


class AccountsSpider(scrapy.Spider):
    """Each account keeps one proxy to itself, and starts again rather than change its address.

    There are more accounts than proxies, so the later ones wait until a proxy is released.
    """

    name = "accounts"
    proxycool_policy = {
        "session_cookiejar": True,
        "session_exclusive": True,
        "session_failover": "fail",
    }

    async def start(self):
        for account in ACCOUNTS:
            yield self.visit(account, 0)

    def visit(self, account, step):
        return scrapy.Request(
            urljoin(self.settings["START_URL"], STEPS[step]),
            errback=self.failed,
            meta={"cookiejar": account},
            cb_kwargs={"account": account, "step": step},
            dont_filter=True,
        )

    def parse(self, response, account, step):
        if step + 1 < len(STEPS):
            yield self.visit(account, step + 1)
        else:
            self.logger.info("%s is done, through %s", account, provenance(response)["endpoint"])
            release_session(self.crawler, account)
            yield {"account": account}

    def failed(self, failure):
        account = failure.request.cb_kwargs["account"]
        release_session(self.crawler, account)
        self.logger.warning("%s was cut off: %s", account, failure.value)
        if failure.check(SessionLost):
            yield self.visit(account, 0)
