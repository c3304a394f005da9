"""Drives the core on a fake clock, as the middleware does on a real one.

A test either moves one attempt at a time (`send`, `report`, `attempt`), or sets `network` and lets
whole pages run (`start`, `crawl`). The pool's own requests always go through `network`.
"""

import heapq
import itertools
import math
from collections import Counter, deque
from dataclasses import replace
from random import Random
from typing import NamedTuple
from zlib import crc32

from scrapy_proxycool.core.content import Content, Look
from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.core.events import (
    Answered,
    Changed,
    ControlDue,
    FalsePage,
    GiveUp,
    Hopeless,
    Judged,
    Notice,
    Reason,
    Verdict,
)
from scrapy_proxycool.core.outcome import (
    ERROR_STATUSES,
    SERVED,
    Answer,
    Outcome,
    Quota,
    Reach,
    Sign,
)
from scrapy_proxycool.core.policy import Policy, narrowed
from scrapy_proxycool.core.pool import (
    FIRST_REVIEW,
    Kind,
    Lease,
    Page,
    Pool,
    Progress,
    Purpose,
    Watch,
)
from scrapy_proxycool.core.states import Cause, Phase, State, Transition

SITE, OTHER = "shop.test", "news.test"
A, B, C, D = (f"p{number}.test:80" for number in range(4))
BOOTED = 1000.0
LATENCY = 0.1
TIMEOUT = 180.0

HTTP = Cause.DESTINATION_HTTP
DEAD = Outcome(Sign.PROXY_FAILED, Cause.CONNECTION, Phase.CONNECT, "refused", Reach.PROXY)
BAD_LOGIN = Outcome(Sign.PROXY_FAILED, Cause.AUTH, Phase.TUNNEL, "HTTP 407", Reach.PROXY)
BUSY = Outcome(Sign.PROXY_BUSY, Cause.CONNECTION, Phase.TUNNEL, "proxy's 429", Reach.PROXY)
DENIED = Outcome(Sign.DENIED, HTTP, Phase.TUNNEL, "proxy's 403", Reach.PROXY)
UNREACHABLE = Outcome(Sign.UNREACHABLE, HTTP, Phase.TUNNEL, "proxy's 502", Reach.PROXY)
RESET = Outcome(Sign.BROKEN, Cause.CONNECTION, Phase.HEADERS, "reset")
OVERDUE = Outcome(Sign.OVERDUE, Cause.CONNECTION, Phase.UNKNOWN, "no answer")
BANNED = Outcome(Sign.REFUSED, HTTP, Phase.HEADERS, "HTTP 403")
THROTTLED = Outcome(Sign.THROTTLED, HTTP, Phase.HEADERS, "HTTP 429")
UNAVAILABLE = Outcome(Sign.UNAVAILABLE, HTTP, Phase.HEADERS, "HTTP 503")
PAGE_ERROR = Outcome(Sign.PAGE_ERROR, HTTP, Phase.HEADERS, "HTTP 500")
REPORTED = Outcome(Sign.REFUSED, HTTP, Phase.BODY, "the spider's word", is_reported=True)


def web_page(text, template="item", *, size=400, look=Look.RICH, frame="site", **fields):
    """An answer with status 200. Half of its markup is its frame's, and half its template's."""
    parts = [f"{part}.{name}" for part in (frame, template) for name in "abcdefghijklmnop"]
    markup = frozenset(crc32(each.encode()) for each in parts)
    words = tuple(text.encode().split())
    return Answer(200, Content(markup, size, words, crc32(text.encode()), look, **fields))


def foreign_page(text, *, size=30, look=Look.THIN, **fields):
    """One that has nothing in common with the site's."""
    return web_page(text, text, size=size, look=look, frame=f"around {text}", **fields)


def body_of(url, template="item", **fields):
    return web_page(url, template, **fields)


def redirect_to(url):
    return Answer(302, target=url.removeprefix("http://"))


NOT_FOUND = Answer(404)
ADVERT = foreign_page("buy now")
LOGIN_URL = f"http://{SITE}/login"
TO_LOGIN = redirect_to(LOGIN_URL)


class Reply(NamedTuple):
    """What the network does with an attempt. A bare outcome or answer takes the usual time."""

    result: Outcome | Answer = SERVED
    seconds: float = LATENCY
    quota: Quota | None = None
    size: int = 0


HANG = Reply(seconds=math.inf)


def urls(pages):
    return {page.url for page in pages}


def come_back_in(seconds):
    return replace(THROTTLED, retry_after=seconds)


def proxy(number, *tags, **options):
    return parse_url(f"p{number}.test:80").with_options({"tags": frozenset(tags), **options})


def gateway(**options):
    url = "user-{session}:secret@gate.test:80"
    return parse_url(url).with_options({"rotating": True, **options})


def carries_all(endpoint):
    return True


class Bench:
    def __init__(self, endpoints=3, *, capacity=16, seed=0, max_cost=None, **policy):
        if isinstance(endpoints, int):
            endpoints = [proxy(number) for number in range(endpoints)]
        self.labels = [each.label for each in endpoints]
        self.policy = Policy(**policy, stated=frozenset(policy))
        self.pool = Pool(
            endpoints, self.policy, capacity=capacity, random=Random(seed), max_cost=max_cost
        )
        self.now = BOOTED
        self.network = lambda lease: SERVED
        self.is_block = lambda answer: False  # what the spider's callback reports
        self.events = []
        self.sent = []  # leases, as they departed
        self.waiting, self.withheld = set(), {}
        self.answers = {}  # the latest lease or refusal of each page that had to wait
        self.verdicts = {}  # of withheld answers
        self.ends = {}  # what each page that ran by itself came to
        self.ended_at = {}
        self.closed = None
        self.wakes = 0
        self._running = {}  # page: the queue that its successor comes from
        self._purposes = {}  # as each lease departed, since a page may take over its copy's
        self._agenda = []
        self._numbers = itertools.count()

    # One step at a time

    def page(self, site=SITE, *, tags=(), policy=None, **fields):
        url = f"http://{site}/{next(self._numbers)}"
        policy = narrowed(self.policy, policy) if policy else self.policy
        kind = Kind(frozenset(tags), carries_all)
        page = Page(site, url, policy, kind, **{"error_attempts": 3, **fields})
        may_copy = page.safe and page.may_retry and page.session is None and policy.control_requests
        if may_copy and "replica" not in fields:
            page.replica = url
        return page

    def pages(self, count, site=SITE, **fields):
        return [self.page(site, **fields) for _ in range(count)]

    def ask(self, page=None):
        """A lease, a refusal, or None if the page has to wait."""
        page = page or self.page()
        self.answers.pop(page, None)
        if lease := self.pool.ask(page, self.now):
            self.answers[page] = lease
        else:
            self.waiting.add(page)
        self.settle()
        return self.answers.get(page)

    def depart(self, lease):
        if departed := self.pool.depart(lease, self.now, TIMEOUT):
            self.sent.append(departed)
            self._purposes[departed] = departed.page.purpose
        self.settle()
        return departed

    def send(self, page=None, via=None):
        page = page or self.page()
        if via:
            self.pool.snapshot((via, None), self.now)  # so that it has a record to be found by
        page.via = via
        lease = self.ask(page)
        assert isinstance(lease, Lease), f"the page was not sent, but got {lease}"
        lease = self.depart(lease)
        page.via = None
        return lease

    def report(self, lease, reply=SERVED):
        verdict = self._report(lease, _as_reply(reply))
        self.settle()
        return verdict

    def attempt(self, reply=SERVED, via=None, page=None):
        lease = self.send(page, via)
        self.wait(_as_reply(reply).seconds)
        self.report(lease, reply)
        return lease

    def report_block(self, lease, outcome=REPORTED):
        self.pool.report_block(lease, outcome, self.now)
        self.settle()

    def review(self, lease, progress):
        """The first review of a download."""
        return self.pool.review(lease, Watch(), progress, self.now)

    def release(self, lease):
        self.pool.release(lease, self.now)
        self.settle()

    def withdraw(self, page):
        self.waiting.discard(page)
        return self.pool.withdraw(page, self.now)

    def warm(self, *sites, labels=None, rounds=2):
        """Have every endpoint serve each site."""
        for _, site, label in itertools.product(
            range(rounds), sites or [SITE], labels or self.labels
        ):
            self.attempt(via=label, page=self.page(site))
        self.sent.clear()
        return self

    def spoil(self, pages, reply):
        """Have these URLs get the reply through every endpoint, and all others be served."""
        spoilt = urls(pages)
        self.network = lambda lease: reply if lease.url in spoilt else SERVED
        return pages

    def spoil_route(self, label, reply, site=SITE):
        self.network = lambda lease: (
            reply if (lease.endpoint.label, lease.page.site) == (label, site) else SERVED
        )

    def outage(self, seconds, reply):
        ends = self.now + seconds
        self.network = lambda lease: reply if self.now < ends else SERVED

    def limit(self, requests, seconds, refusal=THROTTLED):
        """Let only so many through to the network, in a window that opens with the first."""
        behind, ends, used = self.network, -math.inf, 0

        def network(lease):
            nonlocal ends, used
            if self.now >= ends:
                ends, used = self.now + seconds, 0
            used += 1
            return behind(lease) if used <= requests else refusal

        self.network = network

    def cool(self, label, outcome=DEAD):
        """Fail fresh pages through an endpoint until something cools."""
        before = len(self.cooled)
        for _ in range(self.policy.failure_threshold):
            self.attempt(outcome, label)
            if len(self.cooled) > before:
                return self.coolings[-1]
        raise AssertionError("nothing cooled")

    def cool_from_elsewhere(self, label, site):
        """As another process does, through the store."""
        seen = {"cause": Cause.CONNECTION, "phase": Phase.UNKNOWN, "evidence": "elsewhere"}
        cooling = Transition(
            endpoint=label, site=site, old=State.ELIGIBLE, new=State.COOLING, pause=10, **seen
        )
        self.pool.adopt([cooling], 0, 10, self.now)
        self.settle()

    # Whole pages

    def start(self, pages, concurrency=None):
        queue = deque(pages)
        for _ in range(concurrency or len(queue)):
            self._later(0, self._begin, queue)
        self.wait(0)
        return pages

    def crawl(self, pages, concurrency=4):
        """Run pages to their ends, or until the pool closes the crawl, and return those ends."""
        pages = self.pages(pages) if isinstance(pages, int) else pages
        self.start(pages, concurrency)
        limit = self.now + 10_000
        while self._running and not self.closed:
            assert self._step(limit), f"{len(self._running)} pages wait for ever"
        return [self.ends.get(page) for page in pages]

    def serves(self, pages, concurrency=4):
        """Whether every page gets its own body."""
        return not self.wrong(pages, concurrency)

    def wrong(self, pages, concurrency=4, truth=body_of):
        """The ends of those pages that do not get the answer which `truth` gives for their URL."""
        pages = self.pages(pages) if isinstance(pages, int) else pages
        expected = [truth(page.url) for page in pages]
        ends = self.crawl(pages, concurrency)
        return [end for end, each in zip(ends, expected, strict=True) if end != each]

    def serves_now(self, pages, seconds):
        """The same, within a time, and whatever else is running."""
        self.start(pages, 4)
        self.wait(seconds)
        return all(self.ends.get(page) == body_of(page.url) for page in pages)

    def wait(self, seconds):
        until = self.now + seconds
        while self._step(until):
            pass
        self.now = until

    def settle(self):
        for _ in range(1000):
            if not (events := self.pool.advance(self.now)):
                return
            self.events += events
            for event in events:
                self._hear(event)
        raise AssertionError("the pool never settles")

    # Looking

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def transitions(self):
        return [event.transition for event in self.of(Changed)]

    @property
    def coolings(self):
        return [each for each in self.transitions if each.new is State.COOLING]

    @property
    def cooled(self):
        return [(each.endpoint, each.site) for each in self.coolings]

    @property
    def warnings(self):
        return [notice.text for notice in self.of(Notice) if notice.warning]

    @property
    def false_pages(self):
        return [event.lease for event in self.of(FalsePage)]

    def state(self, label=None, site=None):
        snapshot = self.pool.snapshot((label, site), self.now)
        return snapshot.last.new if snapshot else State.ELIGIBLE

    def site(self, name=SITE):
        return self.pool.site_status(self.now)[name]

    def own(self, *purposes):
        """The pool's own requests, of any purpose unless some are named."""
        purposes = purposes or set(Purpose) - {Purpose.WORK}
        return [lease for lease in self.sent if self._purposes[lease] in purposes]

    def shares(self):
        return Counter(lease.endpoint.label for lease in self.sent)

    # The machinery

    def _later(self, seconds, action, *arguments):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._numbers), action, arguments))

    def _step(self, until):
        due = None if self.closed else self.pool.next_deadline
        if due is not None and due <= min(until, self._agenda[0][0] if self._agenda else until):
            self.now = max(self.now, due)
            self.wakes += 1
            assert self.wakes < 20_000, "the pool spins"
            self.settle()
        elif self._agenda and self._agenda[0][0] <= until:
            self.now, _, action, arguments = heapq.heappop(self._agenda)
            action(*arguments)
            assert len(self.sent) < 20_000, "the pool sends without end"
        else:
            return False
        return True

    def _hear(self, event):
        if isinstance(event, Answered):
            self.waiting.remove(event.page)
            self.answers[event.page] = event.result
            if event.page in self._running:
                self._later(0, self._proceed, event.page, event.result)
        elif isinstance(event, Judged):
            lease, reply = self.withheld.pop(event.page)
            self.verdicts[event.page] = event.verdict
            if event.page in self._running:
                self._later(0, self._conclude, lease, reply, event.verdict)
        elif isinstance(event, ControlDue):
            self._later(0, self._proceed, event.lease.page, event.lease)
        elif isinstance(event, Hopeless):
            self.closed = event

    def _begin(self, queue):
        if queue:
            self._running[page := queue.popleft()] = queue
            self._ask(page)

    def _ask(self, page):
        if lease := self.pool.ask(page, self.now):
            self._later(0, self._proceed, page, lease)
        else:
            self.waiting.add(page)
        self.settle()

    def _proceed(self, page, lease):
        if isinstance(lease, GiveUp):
            self._end(page, lease)
        elif self.closed:
            self.release(lease)
        elif departed := self.depart(lease):
            self._download(departed, _as_reply(self.network(departed)), Watch(), 0.0, FIRST_REVIEW)
        elif page in self._running:
            self._ask(page)

    def _download(self, lease, reply, watch, elapsed, wait):
        if reply.seconds <= elapsed + wait:
            self._later(reply.seconds - elapsed, self._finish, lease, reply)
        else:
            self._later(wait, self._review, lease, reply, watch, elapsed + wait)

    def _review(self, lease, reply, watch, elapsed):
        result = self.pool.review(lease, watch, Progress(elapsed), self.now)
        self.settle()
        if isinstance(result, Outcome):
            self._finish(lease, Reply(result))
        else:
            self._download(lease, reply, watch, elapsed, result)

    def _report(self, lease, reply):
        outcome, answer = reply.result, None
        if isinstance(outcome, Answer):
            outcome, answer = SERVED, outcome
        elif outcome is SERVED:
            answer = body_of(lease.url)
        verdict = self.pool.report(
            lease,
            outcome,
            self.now,
            answer=answer,
            quota=reply.quota,
            size=reply.size,
            is_final=outcome.sign is Sign.NOTHING,
        )
        if verdict is Verdict.WITHHOLD:
            self.withheld[lease.page] = lease, reply
        return verdict

    def _finish(self, lease, reply):
        verdict = self.report(lease, reply)
        if lease.page in self._running and verdict is not Verdict.WITHHOLD:
            self._conclude(lease, reply, verdict)

    def _conclude(self, lease, reply, verdict):
        page = lease.page
        result = body_of(lease.url) if reply.result is SERVED else reply.result
        if isinstance(verdict, GiveUp):
            self._end(page, result if _is_scrapys(page, result, verdict) else verdict)
        elif verdict is Verdict.SUBSTITUTE:
            copy, page.substitute = page.substitute, None
            copy.page = page
            self._conclude(copy, Reply(copy.answer), Verdict.DELIVER)
        elif verdict is not Verdict.DELIVER:
            self._go(page, page.url)
        elif isinstance(result, Answer) and result.target:
            self._go(page, f"http://{result.target}")
        elif self.is_block(result):
            self._resume(lease)
        else:
            self._end(page, result)

    def _resume(self, lease):
        self.report_block(lease)
        verdict = self.pool.resume(lease.page, self.now)
        if verdict is Verdict.WITHHOLD:
            self.withheld[lease.page] = lease, Reply(REPORTED)
        self.settle()
        if verdict is not Verdict.WITHHOLD:
            self._conclude(lease, Reply(REPORTED), verdict)

    def _go(self, page, url):
        page.site, page.url = url.split("/")[2], url
        page.replica = page.replica and url
        self._ask(page)

    def _end(self, page, result):
        self.ends[page], self.ended_at[page] = result, self.now
        self._begin(self._running.pop(page))


def _is_scrapys(page, result, verdict):
    """Whether it is an error status that has had Scrapy's retries, and so goes on as a response."""
    if not isinstance(result, Outcome) or result.sign not in ERROR_STATUSES or page.is_robots:
        return False
    is_cut_short = page.policy.max_attempts <= page.charged < page.error_attempts
    return verdict.reason is Reason.ATTEMPTS and not is_cut_short


def _as_reply(reply):
    return reply if isinstance(reply, Reply) else Reply(reply)
