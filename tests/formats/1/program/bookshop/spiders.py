import scrapy
from scrapy.exceptions import CloseSpider
from scrapy.http import Response

import scrapy_proxycool as proxycool


class Classifier:
    def proxycool_classify(self, request, result):
        is_captcha = isinstance(result, Response) and result.body == b"captcha"
        return "destination_http" if is_captcha else None


class Tour(scrapy.Spider):
    """Asks for one page at a time, and notes in its items how each went."""

    name = "tour"
    proxycool_policy = {"max_wait": 60}
    base = own_proxy = None

    async def start(self):
        self.crawler.signals.connect(self.state_changed, proxycool.signals.state_changed)
        self.crawler.signals.connect(self.session_moved, proxycool.signals.session_moved)
        self.notes, self.steps = {}, self.tour()
        yield next(self.steps)

    def tour(self):
        response = yield self.ask("/login", session=("ann", 1), session_failover="move")
        label = proxycool.provenance(response)["endpoint"]
        self.notes["proxy"] = response.meta["proxy"]
        proxycool.disable(self.crawler, label, reason="ask the provider")
        status = self.notes["disabled"] = proxycool.endpoint_status(self.crawler)[label]
        yield self.ask("/basket", session=("ann", 1), session_failover="move")
        proxycool.enable(self.crawler, label)
        yield self.ask("/probe", tags=sorted(status.tags))

        for path in ("/jar/1", "/jar/2", "/jar/3"):
            yield self.ask(path, {"cookiejar": 7})
        for fault in ("status", "pattern", "classified", "hook", "garbage", "cut", "login"):
            yield self.ask(f"/once/{fault}")
        response = yield self.ask("/once/reported")
        yield proxycool.report_block(response, spider=self, reason="an empty shelf")
        yield self.ask("/once/hang", tags=["spare"])
        yield self.ask("/once/post").replace(method="POST")
        yield self.ask("/once/repeatable", retry_unsafe=True).replace(method="POST")
        yield self.ask("/forbidden", max_attempts=2)
        yield self.ask("/nowhere", tags=["nowhere"])

        yield self.ask("/out/false", {"proxycool": False})
        yield self.ask("/out/none", {"proxy": None})
        yield self.ask("/out/own", {"proxy": self.own_proxy})

        yield self.ask("/later", tags=["spare"], max_wait=0.2)
        # The first is still waiting when the second closes the spider.
        self.crawler.engine.crawl(self.ask("/waiting", tags=["spare"]))
        yield self.ask("/slow")
        yield scrapy.Request("data:,", self.close_early)

    def ask(self, path, meta=None, **options):
        meta = meta or {"proxycool": options}
        return scrapy.Request(self.base + path, self.parse, meta=meta, errback=self.failed)

    def parse(self, response):
        """
        @url https://shop.example/book
        @returns items 1 1
        @proxied tag=main attempts=2
        @proxy_policy max_wait=60
        @proxy_policy site=api.shop.example cause=auth cooldown=0.1
        @proxy_classifies 403 ban
        @proxy_classifies 407 auth
        @proxy_classifies robot.html ban
        @proxy_classifies 200 ok
        """
        if self.base is None:
            assert response.css("h1::text").get() == "Emma"
            yield {}
            return
        yield {"path": response.url.removeprefix(self.base), "body": response.body}
        yield self.steps.send(response)

    def failed(self, failure):
        error = failure.value
        yield {
            "path": failure.request.url.removeprefix(self.base),
            "error": type(error),
            "status": error.response and error.response.status,
            "attempts": [
                (each.endpoint, each.cause, each.phase, each.evidence, each.seconds, each.charged)
                for each in error.attempts
            ],
        }
        yield self.steps.send(None)

    def close_early(self, response):
        self.crawler.stats.set_value("notes", self.notes)
        raise CloseSpider("toured")

    def response_is_ban(self, request, response):
        return True if response.body == b"members only" else None

    def exception_is_ban(self, request, exception):
        self.notes["exception_is_ban"] = request.url

    def state_changed(self, transition, spider):
        self.notes.setdefault("state_changed", []).append((transition, spider.name))

    def session_moved(self, session, old, new, request, spider):
        self.notes.setdefault("session_moved", (session, old, new, request.url, spider.name))


class Plain(scrapy.Spider):
    name = "plain"
    custom_settings = {"PROXYCOOL_ENABLED": False}
