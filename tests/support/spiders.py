"""Spiders for the crawls, which run in processes of their own and answer with items."""

import time
from pathlib import Path

import scrapy

import scrapy_proxycool as proxycool

QUICK = {"PROXYCOOL_COOLDOWN": 0.2, "PROXYCOOL_MAX_COOLDOWN": 0.4}
LONG = {"PROXYCOOL_COOLDOWN": 60, "PROXYCOOL_MAX_COOLDOWN": 60}


def urls(lab, count, prefix="p", **where):
    return [lab.url(f"/{prefix}{number}", **where) for number in range(count)]


def served(crawl):
    return [item for item in crawl.items if "status" in item]


def failed(crawl):
    return [item for item in crawl.items if "error" in item]


def cooled(crawl, scope=None):
    return [
        each for each in crawl.transitions if each.new == "cooling" and scope in (None, each.scope)
    ]


def failures(crawl):
    prefix = "proxycool/failures/"
    return {k.removeprefix(prefix): v for k, v in crawl.stats.items() if k.startswith(prefix)}


def assert_all_served(crawl, wanted):
    assert failed(crawl) == []
    assert sorted(item["url"] for item in served(crawl)) == sorted(wanted), crawl.log[-3000:]


class Pages(scrapy.Spider):
    """`urls` holds URLs, or dicts of a Request's arguments. `meta` goes on each."""

    name = "pages"
    meta = {}

    async def start(self):
        for each in self.urls:
            yield self.request(each)

    def request(self, each):
        options = each if isinstance(each, dict) else {"url": each}
        return scrapy.Request(**{"meta": dict(self.meta), **options}, errback=self.failed)

    def parse(self, response):
        yield {
            "url": response.url,
            "status": response.status,
            "body": response.body[:200],
            "size": len(response.body),
            "provenance": proxycool.provenance(response),
            "request": repr((response.request.headers, response.meta)),
            "at": time.monotonic(),
        }

    def failed(self, failure):
        response = getattr(failure.value, "response", None)
        yield {
            "url": failure.request.url,
            "error": failure.type.__name__,
            "message": str(failure.value),
            "attempts": [str(each) for each in getattr(failure.value, "attempts", ())],
            "last": response and (response.status, response.body[:200]),
            "last_size": response and len(response.body),
        }


class Chain(Pages):
    """One page after another, each request copying the last response's meta."""

    async def start(self):
        yield self.request(self.urls[0])

    def parse(self, response):
        yield from super().parse(response)
        if following := self.urls[self.urls.index(response.url) + 1 :]:
            yield self.request({"url": following[0], "meta": response.meta})


class Sessions(Chain):
    async def start(self):
        self.moves = []
        self.crawler.signals.connect(self.moved, proxycool.signals.session_moved)
        yield self.request(self.urls[0])

    def moved(self, session):
        self.moves.append(session)
        self.crawler.stats.set_value("moves", self.moves)


class BanHooks(Pages):
    def response_is_ban(self, request, response):
        return b"banned" in response.body

    def exception_is_ban(self, request, exception):
        return None


class CrashingHook(Pages):
    def proxycool_classify(self, request, result):
        raise RuntimeError("oops")


class ParsesBlocks(Pages):
    def parse(self, response):
        if b"captcha" in response.body:
            yield proxycool.report_block(response, spider=self)
        else:
            yield from super().parse(response)


class Files(Pages):
    def parse(self, response):
        yield {"file_urls": self.files}


class Operator(Chain):
    """Disables the first endpoint for pages 5 to 14."""

    def parse(self, response):
        first = next(iter(proxycool.endpoint_status(self.crawler)))
        number = self.urls.index(response.url)
        if number == 4:
            proxycool.disable(self.crawler, first, reason="for the test")
        if number == 14:
            yield {"seen": proxycool.endpoint_status(self.crawler)[first].state}
            proxycool.enable(self.crawler, first)
        yield from super().parse(response)


class StopsDownloads(Pages):
    async def start(self):
        self.crawler.signals.connect(self.stop, scrapy.signals.headers_received)
        async for request in super().start():
            yield request

    def stop(self):
        raise scrapy.exceptions.StopDownload


class CountsSockets(Pages):
    def closed(self, reason):
        links = [path.readlink().name for path in Path("/proc/self/fd").iterdir() if path.exists()]
        self.crawler.stats.set_value("sockets", sum(name.startswith("socket") for name in links))


class UnknownNames(Pages):
    """Fails name lookups inside the process."""

    def __init__(self, **arguments):
        import socket

        super().__init__(**arguments)
        resolve = socket.getaddrinfo

        def getaddrinfo(host, *args, **kwargs):
            if "invalid" in str(host):
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
            return resolve(host, *args, **kwargs)

        socket.getaddrinfo = getaddrinfo


class SteppedClock(Pages):
    """Moves the wall clock by `step` seconds, `after` seconds into the crawl."""

    after = 0

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        crawler.signals.connect(spider.step_clock, scrapy.signals.spider_opened)
        return spider

    def step_clock(self):
        from twisted.internet import reactor

        real, when = time.time, time.monotonic() + self.after
        time.time = reactor.seconds = lambda: real() + self.step * (time.monotonic() >= when)


class Swallows:
    """A later middleware that restarts each request once, so our other hooks never see it."""

    def process_request(self, request, spider=None):
        if not request.meta.get("swallowed"):
            return request.replace(meta={**request.meta, "swallowed": True}, dont_filter=True)
        return None


class Unserialisable(Pages):
    """The requests for `/busy` pages have a callback that JOBDIR cannot save."""

    def request(self, each):
        request = super().request(each)
        return request.replace(callback=lambda response: None) if "/busy" in each else request


class PostsLogin(Pages):
    meta = {"proxycool": {"session": "ann"}}

    async def proxycool_session_start(self, session):
        return (await session.fetch(scrapy.Request(self.enter, method="POST"))).status == 200


class Members(Pages):
    """Logs in at the URL `enter`, with a cookie that is new each time."""

    proxycool_policy = {"session_pool": 1, "ban_patterns": ["Please sign in"]}

    async def proxycool_session_start(self, session):
        cookies = {"who": str(time.time_ns())}
        await session.fetch(scrapy.Request(self.enter, cookies=cookies, meta=dict(self.meta)))
