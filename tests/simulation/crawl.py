"""Crawls a world. It takes over the process's clocks and its reactor, so it can be done once."""

from . import clock  # isort: skip

import itertools
import logging
import random
from collections import defaultdict

import scrapy
from scrapy.crawler import CrawlerProcess
from scrapy.settings import default_settings
from scrapy.utils.misc import load_object

from scrapy_proxycool import report_block, signals
from scrapy_proxycool.crawl import wiring

from .faults.logins import ENTER, FORM, SIGN_IN
from .network import Network
from .trace import Change, Ending

SETTINGS = {
    "ASYNCIO_EVENT_LOOP": f"{clock.__name__}.Loop",
    # Nothing may open a socket or read the machine.
    "DOWNLOAD_HANDLERS": {
        **dict.fromkeys(default_settings.DOWNLOAD_HANDLERS_BASE),
        "http": Network,
        "https": Network,
    },
    "EXTENSIONS_BASE": {"scrapy.extensions.corestats.CoreStats": 0},
    "LOG_ENABLED": False,  # the trace has a handler of its own
    "LOG_VERSIONS": [],
}

# Imported before the fork, once for all worlds.
for path in [
    *default_settings.DOWNLOADER_MIDDLEWARES_BASE,
    *default_settings.SPIDER_MIDDLEWARES_BASE,
    default_settings.DUPEFILTER_CLASS,
    default_settings.ROBOTSTXT_PARSER,
    default_settings.SCHEDULER,
    default_settings.SCHEDULER_MEMORY_QUEUE,
    default_settings.SCHEDULER_PRIORITY_QUEUE,
    "twisted.internet.asyncioreactor.AsyncioSelectorReactor",
]:
    load_object(path)


def proxycool(world):
    return {
        **world.settings,
        "ADDONS": {"scrapy_proxycool.Addon": 500},
        "PROXYCOOL_PROXIES": [{"url": proxy.url, **proxy.options} for proxy in world.proxies],
    }


def rotating(world):
    """scrapy-rotating-proxies. It gives each proxy a slot, so a slot's limits serve for a route."""
    setting = world.settings.get
    return {
        **world.settings,
        "DOWNLOADER_MIDDLEWARES": {
            "rotating_proxies.middlewares.RotatingProxyMiddleware": 610,
            "rotating_proxies.middlewares.BanDetectionMiddleware": 620,
        },
        "ROTATING_PROXY_LIST": [proxy.url for proxy in world.proxies],
        "DOWNLOAD_DELAY": setting("PROXYCOOL_ROUTE_DELAY", setting("DOWNLOAD_DELAY")),
        "CONCURRENT_REQUESTS_PER_DOMAIN": setting(
            "PROXYCOOL_ROUTE_CONCURRENCY", setting("CONCURRENT_REQUESTS_PER_DOMAIN")
        ),
    }


class RoundRobin:
    def __init__(self, proxies):
        self.proxies = itertools.cycle(proxies)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings.getlist("ROUND_ROBIN_PROXIES"))

    def process_request(self, request, spider=None):
        request.meta["proxy"] = next(self.proxies)


def plain(world):
    """Scrapy alone, with the proxies in turn and six attempts like the others."""
    return {
        **world.settings,
        "DOWNLOADER_MIDDLEWARES": {RoundRobin: 610},
        "ROUND_ROBIN_PROXIES": [proxy.url for proxy in world.proxies],
        "RETRY_TIMES": 5,
    }


def autothrottle(world):
    return {
        **plain(world),
        "EXTENSIONS": {"scrapy.extensions.throttle.AutoThrottle": 0},
        "AUTOTHROTTLE_ENABLED": True,
    }


CONTENDERS = {each.__name__: each for each in (proxycool, rotating, plain, autothrottle)}


class WorldSpider(scrapy.Spider):
    """It goes on from a page however that ended, so that one loss counts as one."""

    name = "world"

    async def start(self):
        self.crawler.signals.connect(self.state_changed, signals.state_changed)
        self.crawler.signals.connect(self.session_moved, signals.session_moved)
        self.pages, self.done = self.trace.world.pages, set()
        self.children = defaultdict(list)
        for number, page in enumerate(self.pages):
            self.children[page.parent].append((number, page))
        for request in self.requests_after(None):
            yield request

    def requests_after(self, parent):
        for number, page in self.children.pop(parent, ()):
            yield scrapy.Request(
                page.url,
                method=page.method,
                errback=self.failed,
                dont_filter=page.dont_filter,
                cb_kwargs={"number": number},
                meta={"proxycool": {"session": page.session}} if page.session else None,
            )

    def parse(self, response, number):
        return self.ended(number, body=response.body, status=response.status)

    def failed(self, failure):
        self.trace.exceptions.append(failure.value)
        return self.ended(failure.request.cb_kwargs["number"], error=failure.type.__name__)

    def ended(self, number, **result):
        self.trace.endings.append(Ending(self.pages[number], clock.now(), **result))
        self.done.add(self.pages[number])
        return self.requests_after(self.pages[number])

    def state_changed(self, transition):
        address = transition.endpoint and transition.endpoint.partition("#")[0]
        self.trace.changes.append(Change(clock.now(), address, transition.site, transition.new))

    def session_moved(self, session):
        self.trace.session_moves[session] += 1

    def closed(self, reason):
        self.trace.close_reason = reason


class MemberSpider(WorldSpider):
    logins = itertools.count()

    def parse(self, response, number):
        if not self.settings.getlist("PROXYCOOL_BAN_PATTERNS") and SIGN_IN in response.text:
            return [report_block(response, spider=self)]
        return super().parse(response, number)

    async def proxycool_session_start(self, session):
        host = self.trace.world.logins.host or session.site
        await session.fetch(scrapy.Request(f"https://{host}{FORM}"))
        if error := self.trace.world.logins.hook_error:
            raise error
        enter = f"https://{host}{ENTER}{next(self.logins)}"
        response = await session.fetch(scrapy.Request(enter, method="POST"))
        return (response.status, response.url) == (200, enter) and SIGN_IN not in response.text


class Log(logging.Handler):
    def __init__(self, trace):
        super().__init__()
        self.trace = trace
        self.setFormatter(logging.Formatter("%(levelname)s [%(name)s] %(message)s"))

    def emit(self, record):
        self.trace.log.append(f"{clock.now():9.3f} {self.format(record)}")
        if record.exc_info:
            self.trace.exceptions.append(record.exc_info[1])


def crawl(trace, seed, contender):
    random.seed(seed)  # Scrapy's, for the jitter in its delays
    wiring.Random = lambda: random.Random(seed)
    logging.root.addHandler(Log(trace))
    logging.root.setLevel(logging.DEBUG)
    settings = {**SETTINGS, **CONTENDERS[contender](trace.world)}
    process = CrawlerProcess(settings)
    errors = []
    spider = MemberSpider if trace.world.logins else WorldSpider
    process.crawl(spider, trace=trace).addErrback(errors.append)
    if not errors:
        process.start(install_signal_handlers=False)
    for failure in errors:
        trace.close_reason = repr(failure.value)
