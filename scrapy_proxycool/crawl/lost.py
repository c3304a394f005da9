"""Puts each request that ends in failure on the record, and takes it off once it is served."""

from __future__ import annotations

import re
import time
from weakref import WeakKeyDictionary, WeakSet

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest, StopDownload
from scrapy.http import Response

from ..classify.classifier import Classifier
from ..core.events import Reason
from ..core.outcome import Reach, printable
from ..core.values import ConfigError
from ..errors import ERRORS, ProxyCoolError
from ..handlers.base import SAFE_METHODS
from ..stores.lost import LostPage, lost_shelf
from .life import is_set_up
from .lost_keys import REQUEUED, callback_name, fresh, keys_of, take_mark
from .meta import site_of
from .packing import CannotPack, Packer
from .record import CrawlPage, is_for_the_pool
from .robots import robots_netloc
from .shelves import Shelves

LAST_ATTEMPTS = 20
_REASONS: dict[type, Reason] = {error: reason for reason, error in ERRORS.items()}
_LOGIN = re.compile(r"(?<=://)[^/?#]*@")


def shown_url(request: Request) -> str:
    return printable(_LOGIN.sub("", request.url, count=1), 2000)


class LostPages:
    """Without `shelves` it keeps only their URLs, for the closing warning."""

    def __init__(
        self, crawler: Crawler, classifier: Classifier, shelves: Shelves | None, *, in_jobdir: bool
    ) -> None:
        self._crawler, self._classifier, self._shelves = crawler, classifier, shelves
        self._in_jobdir = in_jobdir
        self._retried = {int(code) for code in crawler.settings.getlist("RETRY_HTTP_CODES")}
        self._max_redirects = crawler.settings.getint("REDIRECT_MAX_TIMES")
        self._pages: WeakKeyDictionary[Request, CrawlPage] = WeakKeyDictionary()
        self._given_up: WeakSet[Request] = WeakSet()
        self.urls: dict[str, str] = {}  # of this run's losses, by key
        self.has_older = shelves is not None  # other runs may have left pages on the record
        crawler.signals.connect(self._received, signals.response_received)

    @property
    def packer(self) -> Packer:
        assert self._crawler.spider
        return Packer(self._crawler.spider, may_pickle=self._in_jobdir)

    # How a request can end

    def passed_on(self, request: Request, page: CrawlPage) -> None:
        """Its result goes to the other middlewares, which may yet retry it or follow it."""
        self._pages[request] = page

    def redirected(self, request: Request, page: CrawlPage) -> None:
        if page.first is None and request.method in SAFE_METHODS:
            page.first = request.copy()  # never a POST, which its redirect shows to have arrived
        if REQUEUED in request.meta:  # the duplicate filter may know its target already
            request.dont_filter = True
        meta = request.meta  # no signal tells that RedirectMiddleware has dropped it
        if meta.get("redirect_ttl") == 0 or meta.get("redirect_times", 0) >= self._max_redirects:
            self.add(request, page, "redirects", "it was redirected too many times")

    def gave_up(self, request: Request, page: CrawlPage, reason: Reason, why: str) -> None:
        self._given_up.add(request)
        self.add(request, page, reason.value, why)

    def raised(self, request: Request, error: Exception) -> None:
        """Any middleware may have raised it, or the download."""
        if request in self._given_up:
            return
        if isinstance(error, ProxyCoolError | ConfigError):
            reason = _REASONS.get(type(error))
            attempts = [str(each) for each in getattr(error, "attempts", ())]
            self.add(request, None, reason.value if reason else "error", str(error), attempts)
        elif isinstance(error, IgnoreRequest | StopDownload):  # by robots.txt, or the spider
            self._remove(request, None)
        elif page := self._pages.pop(request, None):
            # Should another middleware retry it with success, it leaves the record again.
            self.add(request, page, "error", type(error).__name__)

    def _received(self, response: Response, request: Request) -> None:
        """The response has passed every middleware, so nothing will retry it."""
        page, status = self._pages.pop(request, None), response.status
        is_failure = status >= 500 or status in self._retried
        if not is_failure or self._classifier.is_wanted(request, response):
            self._remove(request, page)
        elif is_for_the_pool(request):
            self.add(request, page, f"http_{status}", f"HTTP {status}", is_answered=True)

    # The record

    def add(
        self,
        request: Request,
        page: CrawlPage | None,
        cause: str,
        why: str,
        attempts: list[str] | None = None,
        *,
        is_answered: bool = False,
    ) -> None:
        if robots_netloc(request) or is_set_up(request):  # the pages that needed it are recorded
            return
        mark = take_mark(request)
        if page and page.first:
            request = page.first  # its redirect may have led to a block page
        request = fresh(request, self._crawler)
        is_plain = mark.is_plain if mark else page.is_plain if page else not request.dont_filter
        whole, exact = keys_of(request, self._crawler)
        key = mark.key if mark else whole if is_plain else exact
        url = self.urls[key] = shown_url(request)
        if self._shelves is None:
            return
        packed, obstacle = self._pack(request)
        may_have_arrived = (
            is_answered or _may_have_arrived(page) or (mark and mark.may_be_delivered)
        )
        entry = LostPage(
            site=site_of(request),
            cause=cause,
            why=printable(why, 500),
            url=url,
            method=request.method,
            callback=callback_name(request),
            attempts=(attempts or list(map(str, page.attempts if page else ())))[-LAST_ATTEMPTS:],
            time=round(time.time(), 1),
            may_be_delivered=request.method not in SAFE_METHODS and bool(may_have_arrived),
            is_plain=is_plain,
            obstacle=obstacle,
            request=packed,
        )
        if key != exact and self.has_older:
            self._put(exact, None)  # an earlier run may not have known it to be plain
        self._put(key, entry.text())
        self._shelves.flush()

    def _pack(self, request: Request) -> tuple[str | None, str | None]:
        """The request as text, or else why it cannot be kept."""
        try:
            return self.packer.pack(request), None
        except CannotPack as error:
            return None, str(error)

    def _remove(self, request: Request, page: CrawlPage | None) -> None:
        mark = take_mark(request)
        if not (mark or self.urls or self.has_older):
            return
        keys = set(keys_of(request, self._crawler))
        if page and page.first:
            keys.update(keys_of(page.first, self._crawler))
        for key in keys | ({mark.key} if mark else set()):
            # Blindly, since a million keys would take long to read, and a fleet adds to them.
            if mark or self.has_older or key in self.urls:
                self.urls.pop(key, None)
                self._put(key, None)
        if mark and self._shelves:
            self._shelves.flush()

    def _put(self, key: str, text: str | None) -> None:
        if self._shelves and self._crawler.spider:
            self._shelves.put(lost_shelf(self._crawler.spider.name), key, text)


def _may_have_arrived(page: CrawlPage | None) -> bool:
    if page is None:
        return False
    outcomes = [each.outcome for each in page.doubts]
    if page.reading:
        outcomes.append(page.reading.outcome)
    # How far an attempt got in another process is not known.
    return bool(page.earlier) or any(each.reach is Reach.SITE for each in outcomes)
