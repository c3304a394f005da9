"""Real pools that share a real SQLite store, on one virtual clock and without threads."""

import itertools
from collections import namedtuple
from random import Random

from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.task import Clock, deferLater

from scrapy_proxycool import Cause, Phase
from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.core.events import GiveUp, Notice, Verdict
from scrapy_proxycool.core.outcome import SERVED, Outcome, Sign
from scrapy_proxycool.core.policy import Policies
from scrapy_proxycool.core.pool import Kind, Lease, Page, Pool
from scrapy_proxycool.crawl import clock, shared_limits, store_link, store_sync
from scrapy_proxycool.crawl.driver import Driver
from scrapy_proxycool.stores.base import StoreError
from scrapy_proxycool.stores.sqlite import SqliteStore

SITE = "shop.test"
ROUND_TRIP = 0.002
ANY = Kind(frozenset(), lambda endpoint: True)
THROTTLED = Outcome(Sign.THROTTLED, Cause.DESTINATION_HTTP, Phase.HEADERS, "HTTP 429")

Sent = namedtuple("Sent", "worker label session id moved_from start end outcome")


def proxies(count, **options):
    return [parse_url(f"p{number}.test:80").with_options(options) for number in range(count)]


class Fleet:
    def __init__(self, path, monkeypatch):
        self.path, self.clock = str(path), Clock()
        self.sent, self.workers = [], []
        self.latency, self.network = 0.1, lambda lease: SERVED
        self.failure = None  # what every call to the store raises
        self.claims = 0
        fleet = self

        class Thread:
            def __init__(self, name):
                self.stop = lambda: None

            def submit(self, job):
                return deferLater(fleet.clock, ROUND_TRIP, job)

        monkeypatch.setattr(store_link, "Worker", Thread)
        monkeypatch.setattr(store_sync, "deferred_from_coro", self.spawn)
        for module in (clock, shared_limits, store_sync):
            monkeypatch.setattr(module, "maybe_deferred_to_future", lambda deferred: deferred)
        self._errors = []

    def spawn(self, coroutine):
        return Deferred.fromCoroutine(coroutine).addErrback(self._errors.append)

    def join(self, endpoints, **policy):
        self.workers.append(worker := Worker(self, endpoints, policy))
        self.spawn(worker.sync.start())
        self.run(0.05)
        return worker

    def run(self, seconds):
        until = self.clock.seconds() + seconds
        while self.clock.calls and (due := self.clock.calls[0].getTime()) <= until:
            self.clock.advance(max(due - self.clock.seconds(), 1e-9))
        self.clock.advance(max(0, until - self.clock.seconds()))
        for failure in self._errors:
            failure.raiseException()

    def close(self):
        for worker in self.workers:
            worker.store.close()


class Store(SqliteStore):
    def __init__(self, fleet):
        self.fleet, self.is_cut_off = fleet, False
        super().__init__(fleet.path, "default")

    def now(self):
        return self.fleet.clock.seconds()

    def _errors(self):
        if self.fleet.failure or self.is_cut_off:
            raise self.fleet.failure or StoreError("cut off")
        return super()._errors()

    def claim(self, claims, **options):
        self.fleet.claims += 1
        return super().claim(claims, **options)


class Worker:
    def __init__(self, fleet, endpoints, policy):
        self.fleet, self.store = fleet, Store(fleet)
        policies = Policies([("test", policy)])
        self.policy = policies.base
        self.pool = Pool(endpoints, self.policy, capacity=64, random=Random(len(fleet.workers)))
        self.driver = Driver(self.pool, fleet.clock)
        self.sync = store_sync.StoreSync(self.store, self.driver, policies)
        self.notices, self.withdrawn = [], 0
        self.driver.listen(Notice, lambda notice: self.notices.append(notice.text))
        self._numbers = itertools.count()

    def fetch(self, session=None, site=SITE):
        """A list that will hold the attempt which brought the page, or why it was given up."""
        result = []
        self.fleet.spawn(self._fetch(session, site)).addCallback(result.append)
        return result

    def get(self, session=None, site=SITE):
        result = self.fetch(session, site)
        self.fleet.run(1)
        return result[0] if result else None

    def crawl(self, concurrency=8):
        async def forever():
            while not self.driver.closing:
                await self._fetch(None, SITE)

        for _ in range(concurrency):
            self.fleet.spawn(forever())

    def release(self, session):
        self.pool.end_session(session)
        self.driver.settle()

    def stop(self):
        self.driver.begin_closing()
        self.fleet.run(1)
        self.fleet.spawn(self.sync.stop())
        self.fleet.run(0.05)

    async def _fetch(self, session, site):
        fleet, driver, now = self.fleet, self.driver, self.driver.now
        page = Page(site, f"http://{site}/{next(self._numbers)}", self.policy, ANY, session)
        while not driver.closing:
            lease = await maybeDeferred(driver.ask, page)
            if isinstance(lease, GiveUp):
                return lease
            await clock.sleep(fleet.clock, 0)
            if not isinstance(lease, Lease) or not (lease := self.pool.depart(lease, now(), 60)):
                continue
            driver.follow_up()
            if not await self.sync.claim(lease):
                self.withdrawn += 1
                driver.release(lease)
                continue
            who = (self, lease.endpoint.label, session, lease.session_id, lease.moved_from)
            sent = Sent(*who, now(), now() + fleet.latency, fleet.network(lease))
            fleet.sent.append(sent)
            await clock.sleep(fleet.clock, fleet.latency)
            self.sync.ended(lease)
            self.sync.counts.add((lease.endpoint.label, site), "attempts")
            verdict = self.pool.report(lease, sent.outcome, now())
            driver.settle()
            if verdict is Verdict.DELIVER:
                return sent
        return None
