"""A world: pages behind a pool of proxies, and the faults that stand between the two."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from random import Random

PASSWORD = "sim-s3cret"
ROBOTS = "/robots.txt"
HEADER_BYTES = 600  # of a request and its response together

# These keep every world within reach of a patient crawler.
SOUND_PROXIES = 4  # that no fault singles out
MAX_BAD_LUCK = 3  # chance failures of one page
SLOWEST_PACE = 30.0  # seconds between two requests on a route


@dataclass(eq=False)
class Proxy:
    address: str
    options: dict = field(default_factory=dict)  # its keys in PROXYCOOL_PROXIES

    @property
    def url(self):
        return f"http://ann:{PASSWORD}@{self.address}"


@dataclass(eq=False)
class Page:
    site: str
    path: str
    size: int = 200
    method: str = "GET"
    session: str | None = None
    parent: "Page | None" = None  # it is asked for once that one has ended
    fetchable: bool = True

    @property
    def url(self):
        return f"https://{self.site}{self.path}"

    @property
    def body(self):
        return f"<html><h1>{self.url}</h1><p>".encode().ljust(self.size, b".")


class Break(Enum):
    """How a download ends without a response."""

    REFUSED = auto()
    TUNNEL = auto()  # the proxy answers CONNECT with the reply's status
    RESET = auto()
    HANG = auto()
    STALL = auto()  # after the headers


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: bytes = b"<html><h1>Sorry</h1></html>"
    headers: dict = field(default_factory=dict)
    breaks: Break | None = None
    wait: float | None = None  # until the headers or the error; by default, the usual time
    streams: float = 0.0  # seconds that the body takes after that
    genuine: bool = False  # it is the page
    advert: bool = False
    false_status: bool = False  # the proxy made it up

    @property
    def is_lie(self):
        return self.advert or self.false_status

    @property
    def may_have_delivered(self):
        return self.breaks not in (Break.REFUSED, Break.TUNNEL)

    def __str__(self):
        if self.breaks:
            return self.breaks.name.lower() + f" {self.status}" * (self.breaks is Break.TUNNEL)
        return "advert" if self.advert else f"{self.status} {self.headers or ''}".strip()


@dataclass(eq=False)
class Visit:
    """One download, as the network saw it."""

    proxy: Proxy | None  # None: it went direct
    page: Page
    start: float
    method: str = "GET"
    reply: Reply | None = None
    end: float = math.inf
    answered: bool = False  # the crawler had the whole response
    received: int = 0  # bytes of the body

    @property
    def site(self):
        return self.page.site

    @property
    def route(self):
        return self.proxy, self.page.site

    @property
    def cost(self):
        if self.proxy is None or self.reply.breaks is Break.REFUSED:
            return 0.0
        price = self.proxy.options.get
        gigabytes = (HEADER_BYTES + self.received) / 1e9
        return price("price_per_request", 0) + price("price_per_gb", 0) * gigabytes

    def __str__(self):
        through = self.proxy.address if self.proxy else "no proxy"
        return f"{self.method} {self.page.url} through {through} at {self.start:.3f}s"


class Stage(IntEnum):
    """Faults are drawn in this order, and a request meets them in it."""

    CRAWL = auto()
    PROXY = auto()
    SITE = auto()
    ROUTE = auto()
    PAGE = auto()


class Fault:
    """Draws its particulars from the world in `__init__`, and overrides what it affects."""

    stage: Stage
    pool = None  # the least and the most proxies, if it needs an unusual number
    sites = 1  # the fewest that it needs

    def meet(self, visit):
        """The reply that takes the page's place, or None to let the request go on."""

    def stretch(self, proxy, page, time):
        """How many times longer than usual the headers take."""
        return 1.0

    def streams(self, page):
        """Seconds that the page's body takes."""
        return 0.0

    def opens(self, proxy, site, time):
        """The first moment, from `time` on, when a crawler that knew this fault would send."""
        return time

    def __str__(self):
        def brief(value):
            if isinstance(value, float):
                return f"{value:.3g}"
            return len(value) if isinstance(value, (set, list, dict)) else value

        shown = {name: value for name, value in vars(self).items() if name[0] != "_"}
        particulars = ", ".join(f"{name}={brief(value)}" for name, value in shown.items())
        return f"{type(self).__name__}({particulars})"


@dataclass(frozen=True)
class Span:
    start: float = 0.0
    end: float = math.inf

    def __contains__(self, time):
        return self.start <= time < self.end

    def after(self, time):
        return self.end if time in self else time

    def __str__(self):
        return f"{self.start:.1f}s..{self.end:.1f}s"


class World:
    def __init__(self, random: Random, faults, pages=None):
        self.random = random
        pool = next((fault.pool for fault in faults if fault.pool), (10, 30))
        self.proxies = [Proxy(f"127.0.2.{n + 1}:8080") for n in range(random.randint(*pool))]
        sites = max([random.choice([1, 1, 2, 3]), *(fault.sites for fault in faults)])
        self.sites = [f"site{n}.test" for n in range(sites)]
        self.pages = [
            Page(self.sites[n % sites], f"/{n}", size=random.randint(1000, 3000))
            for n in range(pages or random.randint(150, 300))
        ]
        self.latency = random.uniform(0.2, 1.2)
        self.settings = {
            "CONCURRENT_REQUESTS": 16,
            "CONCURRENT_REQUESTS_PER_DOMAIN": 16,
            "DOWNLOAD_DELAY": 0,
            "ROBOTSTXT_OBEY": False,
        }
        self.unharmed = random.sample(self.proxies, len(self.proxies))
        self._bad_luck = Counter()
        self.faults = []
        for fault in sorted(faults, key=lambda fault: fault.stage):
            self.faults.append(fault(self))

    @property
    def site_rate(self):
        """About how many pages a second each site would serve if nothing went wrong."""
        setting = self.settings.get
        share = setting("CONCURRENT_REQUESTS") / len(self.sites)
        rate = min(share, setting("CONCURRENT_REQUESTS_PER_DOMAIN")) / self.latency
        return min(rate, 1 / setting("DOWNLOAD_DELAY")) if setting("DOWNLOAD_DELAY") else rate

    @property
    def duration(self):
        """About how long the crawl would take if nothing went wrong."""
        return len(self.pages) / len(self.sites) / self.site_rate

    def span(self, shortest=math.inf, longest=math.inf):
        """A time that starts while the crawl is under way. By default it never ends."""
        start = self.random.uniform(0.15, 0.6) * self.duration
        length = self.random.uniform(shortest, longest) if longest < math.inf else math.inf
        return Span(start, start + length)

    def victims(self, share):
        """That share of the proxies which no fault has yet, short of the sound few."""
        count = min(math.ceil(share * len(self.unharmed)), len(self.unharmed) - SOUND_PROXIES)
        return [self.unharmed.pop() for _ in range(count)]

    def unlucky(self, visit, odds):
        if self.random.random() >= odds or self._bad_luck[visit.page] >= MAX_BAD_LUCK:
            return False
        self._bad_luck[visit.page] += 1
        return True

    def usual_wait(self, proxy, page, time):
        return self.latency * math.prod(each.stretch(proxy, page, time) for each in self.faults)

    def answer(self, visit):
        """Settle the visit's reply: that of the first fault that has one, or else the page."""
        page = visit.page
        reply = next(filter(None, (fault.meet(visit) for fault in self.faults)), None)
        if reply is None:
            streams = sum(fault.streams(page) for fault in self.faults)
            body = b"User-agent: *\nDisallow: /private\n" if page.path == ROBOTS else page.body
            reply = Reply(body=body, streams=streams, genuine=True)
        if reply.wait is None:
            usual = self.usual_wait(visit.proxy, page, visit.start)
            reply = replace(reply, wait=usual * self.random.lognormvariate(0, 0.2))
        visit.reply = reply
        return reply

    def __str__(self):
        size = f"{len(self.pages)} pages, {len(self.sites)} sites, {len(self.proxies)} proxies"
        lines = [f"{size}, {self.latency:.2f}s a page", self.settings, *self.faults]
        return "\n  ".join(map(str, lines))
