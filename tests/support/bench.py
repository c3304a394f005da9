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

from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.core.events import (
    Answered,
    Changed,
    ControlDue,
    GiveUp,
    Hopeless,
    Judged,
    Notice,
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
from scrapy_proxycool.core.policy import Policy
from scrapy_proxycool.core.pool import FIRST_REVIEW, Kind, Lease, Page, Pool, Progress, Purpose
from scrapy_proxycool.core.states import Cause, Phase, State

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

NOT_FOUND = Answer(404, 404, odd=True)
ADVERT = Answer(1, 200)
TO_LOGIN = Answer(2, 302, odd=True)


class Reply(NamedTuple):
    """What the network does with an attempt. A bare outcome or answer takes the usual time."""

    result: Outcome | Answer = SERVED
    seconds: float = LATENCY
    quota: Quota | None = None
    size: int = 0


HANG = Reply(seconds=math.inf)


def come_back_in(seconds):
    return replace(THROTTLED, retry_after=seconds)


def proxy(number, *tags, **options):
    return parse_url(f"p{number}.test:80").with_options({"tags": frozenset(tags), **options})


def gateway(**options):
    url = "user-{session}:secret@gate.test:80"
    return parse_url(url).with_options({"rotating": True, **options})


def carries_all(endpoint):
    return True


def body_of(url):
    return Answer(crc32(url.encode()), 200)


class Bench:
    def __init__(self, endpoints=3, *, capacity=16, seed=0, max_cost=None, **policy):
        if isinstance(endpoints, int):
            endpoints = [proxy(number) for number in range(endpoints)]
        self.labels = [each.label for each in endpoints]
        self.policy = Policy(**policy)
        self.pool = Pool(
            endpoints, self.policy, capacity=capacity, random=Random(seed), max_cost=max_cost
        )
        self.now = BOOTED
        self.network = lambda lease: SERVED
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
        self._agenda = []
        self._numbers = itertools.count()

    # One step at a time

    def page(self, site=SITE, *, tags=(), policy=None, **fields):
        url = f"http://{site}/{next(self._numbers)}"
        if fields.get("safe", True) and fields.get("may_retry", True):
            fields.setdefault("replicate", lambda: url)
        fields = {"error_attempts": 3, "error_retries": 2, **fields}
        policy = replace(self.policy, **policy) if policy else self.policy
        return Page(site, url, policy, Kind(frozenset(tags), carries_all), **fields)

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

    def cool(self, label, outcome=DEAD):
        """Fail fresh pages through an endpoint until something cools."""
        before = len(self.cooled)
        for _ in range(self.policy.failure_threshold):
            self.attempt(outcome, label)
            if len(self.cooled) > before:
                return self.coolings[-1]
        raise AssertionError("nothing cooled")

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
        pages = self.pages(pages) if isinstance(pages, int) else pages
        return self.crawl(pages, concurrency) == [body_of(page.url) for page in pages]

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

    def state(self, label=None, site=None):
        snapshot = self.pool.snapshot((label, site), self.now)
        return snapshot.last.new if snapshot else State.ELIGIBLE

    def site(self, name=SITE):
        return self.pool.site_status(self.now)[name]

    def own(self, purpose=Purpose.CONTROL):
        return [lease for lease in self.sent if lease.page.purpose is purpose]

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
            reply = self.withheld.pop(event.page)
            self.verdicts[event.page] = event.verdict
            if event.page in self._running:
                self._later(0, self._conclude, event.page, reply, event.verdict)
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
            self._download(departed, _as_reply(self.network(departed)), 0.0, FIRST_REVIEW)
        elif page in self._running:
            self._ask(page)

    def _download(self, lease, reply, elapsed, wait):
        if reply.seconds <= elapsed + wait:
            self._later(reply.seconds - elapsed, self._finish, lease, reply)
        else:
            self._later(wait, self._review, lease, reply, elapsed + wait)

    def _review(self, lease, reply, elapsed):
        result = self.pool.review(lease, Progress(elapsed), self.now)
        self.settle()
        if isinstance(result, Outcome):
            self._finish(lease, Reply(result))
        else:
            self._download(lease, reply, elapsed, result)

    def _report(self, lease, reply):
        outcome, answer = reply.result, None
        if isinstance(outcome, Answer):
            outcome, answer = SERVED, outcome
        elif outcome is SERVED:
            answer = body_of(lease.url)
        verdict = self.pool.report(
            lease, outcome, self.now, answer=answer, quota=reply.quota, size=reply.size
        )
        if verdict is Verdict.WITHHOLD:
            self.withheld[lease.page] = reply
        return verdict

    def _finish(self, lease, reply):
        verdict = self.report(lease, reply)
        if lease.page in self._running and verdict is not Verdict.WITHHOLD:
            self._conclude(lease.page, reply, verdict)

    def _conclude(self, page, reply, verdict):
        result = body_of(page.url) if reply.result is SERVED else reply.result
        if verdict is Verdict.DELIVER:
            return self._end(page, result)
        if obstacle := self.pool.obstacle(page):
            return self._end(page, obstacle)
        is_error = isinstance(result, Outcome) and result.sign in ERROR_STATUSES
        if is_error and page.attempts[-1].charged and not page.is_robots:  # as Scrapy counts them
            if not page.error_retries:
                return self._end(page, result)
            page.error_retries -= 1
        return self._ask(page)

    def _end(self, page, result):
        self.ends[page], self.ended_at[page] = result, self.now
        self._begin(self._running.pop(page))


def _as_reply(reply):
    return reply if isinstance(reply, Reply) else Reply(reply)
