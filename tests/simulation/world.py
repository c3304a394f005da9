"""A world: pages behind a pool of proxies, and the faults that stand between the two."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from random import Random

from . import markup

PASSWORD = "sim-s3cret"
ROBOTS = "/robots.txt"
HEADER_BYTES = 600  # of a request and its response together

# These keep every world within reach of a patient crawler.
SOUND_PROXIES = 4  # that no fault singles out
SLOWEST_PACE = 30.0  # seconds between two requests on a route


@dataclass(eq=False)
class Proxy:
    address: str
    options: dict = field(default_factory=dict)  # its keys in PROXYCOOL_PROXIES
    layout: str | None = None  # what sites show to its exit, if not the usual one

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
    dont_filter: bool = False
    template: str | None = None  # by default, one of the site's usual ones
    layout: str = "usual"
    changes: bool = False
    serve: "Callable[[Visit], Reply] | None" = None  # the site's answer, if not `html`
    moved_to: "Page | None" = None
    moved_from: "Page | None" = None
    true_answers: set = field(default_factory=set)  # each status and body that the site gave

    @property
    def url(self):
        return f"https://{self.site}{self.path}"

    def html(self, token, layout=None):
        title, text = markup.phrase(f"title {self.url}", 4), markup.paragraphs(self.url, self.size)
        if self.changes:
            text[0] = markup.phrase(token, markup.WORDS_A_PARAGRAPH)
        template = self.template or markup.USUAL_TEMPLATES[self.size % 2]
        main = markup.filled(template, title, text)
        return markup.framed(self.site, title, main, token, layout or self.layout)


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
    genuine: bool = False  # it is the site's own answer for the page
    has_length: bool = True  # or only the end of the connection ends the body
    has_effect: bool = False  # giving it changed something at the site

    @property
    def may_have_delivered(self):
        return self.breaks not in (Break.REFUSED, Break.TUNNEL)

    def __str__(self):
        if self.breaks:
            return self.breaks.name.lower() + f" {self.status}" * (self.breaks is Break.TUNNEL)
        if self.status == 200 and not self.genuine:
            return "false page"
        return f"{self.status} {self.headers or ''}".strip()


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
    cookies: str = ""
    no_cache: bool = False
    is_ideal: bool = False  # by the crawler that knows the world, and so is always logged in
    own: bool = False  # the plugin made the request, and not the spider or Scrapy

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
    CONTENT = auto()


class Harm(IntEnum):
    """How much is wrong, which decides what the rules expect."""

    NONE = 0
    PAGES = auto()  # some are bad or slow, but every proxy, route and site is healthy
    PATH = auto()  # a proxy, a route or a site fails
    LIMIT = auto()  # likewise, and it takes refusals and long waits to learn how


class Fault:
    """Draws its particulars from the world in `__init__`, and overrides what it affects."""

    stage: Stage
    pool = None  # the least and the most proxies, if it needs an unusual number
    sites = 1  # the fewest that it needs

    @property
    def harm(self):
        return Harm.PATH if self.stage in (Stage.PROXY, Stage.SITE, Stage.ROUTE) else Harm.NONE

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
        self.sets_cookies = False
        self.logins = None  # the fault that keeps them, if the spider has to log in
        self._tokens = Random(self.latency)  # apart, so that what a page says moves no other dice
        self.faults = []
        for fault in sorted(faults, key=lambda fault: fault.stage):
            self.faults.append(fault(self))

    @property
    def harm(self):
        return max((fault.harm for fault in self.faults), default=Harm.NONE)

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

    def plain_pages(self, share=1.0):
        """That share, in order, of the first site's pages which no fault has made special."""
        plain = [
            page
            for page in self.pages
            if page.site == self.sites[0] and page.fetchable and page.method == "GET"
            if not (page.session or page.serve)
        ]
        chosen = set(self.random.sample(plain, math.ceil(share * len(plain))))
        return [page for page in plain if page in chosen]

    def token(self):
        return f"{self._tokens.getrandbits(96):024x}"

    def usual_wait(self, proxy, page, time):
        return self.latency * math.prod(each.stretch(proxy, page, time) for each in self.faults)

    def usual_answer(self, visit):
        page = visit.page
        if page.path == ROBOTS:
            rules = b"User-agent: *\nDisallow: /private\n"
            return Reply(body=rules, headers={"Content-Type": "text/plain"}, genuine=True)
        return Reply(
            body=page.html(self.token(), visit.proxy and visit.proxy.layout),
            headers={"Set-Cookie": "visitor=known; Path=/"} if self.sets_cookies else {},
            streams=sum(fault.streams(page) for fault in self.faults),
            genuine=True,
        )

    def answer(self, visit):
        """Settle the visit's reply: that of the first fault that has one, or else the page."""
        page = visit.page
        reply = next(filter(None, (fault.meet(visit) for fault in self.faults)), None)
        reply = reply or (page.serve or self.usual_answer)(visit)
        if reply.genuine:
            page.true_answers.add((reply.status, reply.body))
        if reply.wait is None:
            usual = self.usual_wait(visit.proxy, page, visit.start)
            reply = replace(reply, wait=usual * self.random.lognormvariate(0, 0.2))
        visit.reply = reply
        return reply

    def __str__(self):
        size = f"{len(self.pages)} pages, {len(self.sites)} sites, {len(self.proxies)} proxies"
        lines = [f"{size}, {self.latency:.2f}s a page", self.settings, *self.faults]
        return "\n  ".join(map(str, lines))
