"""Keeps pages that are redirected to one block page from vanishing in the duplicate filter."""

from __future__ import annotations

from collections import deque
from pathlib import Path

from scrapy import Request, signals
from scrapy.crawler import Crawler

from ..compat.engine import engine_of
from ..core.recent import Recent
from ..handlers.base import SAFE_METHODS
from .life import is_set_up, mark_of
from .parking import Parking
from .record import KEY, CrawlPage, Records

REMEMBERED = 2000
FILE_NAME = "proxycool-block-pages.txt"  # in JOBDIR, with a URL on each line


class BlockPages:
    """A redirect is no duplicate if its target has proved to be a block page.

    One refusal may pass. The proof is that the page then ends without that target being served.

    A session that renews cannot wait for such proof, since it has to learn that its login is gone.
    Nor can a worker whose filter is shared, since the proof may come to another. Their redirects
    are duplicates only once this run has seen the target served.
    """

    def __init__(self, crawler: Crawler, records: Records, parking: Parking) -> None:
        self._crawler, self._records, self._parking = crawler, records, parking
        self._refused: Recent[str, bool] = Recent(REMEMBERED)  # and whether that is proved
        self._served: Recent[str, None] = Recent(REMEMBERED)  # to such sessions or workers
        self._reported: Recent[str, None] = Recent(REMEMBERED)  # by their callbacks
        self._dropped: deque[Request] = deque(maxlen=REMEMBERED)
        crawler.signals.connect(self._note_dropped, signals.request_dropped)
        if jobdir := crawler.settings.get("JOBDIR"):  # where the duplicate filter outlives the run
            self._path = Path(jobdir, FILE_NAME)
            self._load()
            crawler.signals.connect(self._save, signals.spider_closed)

    @property
    def _is_shared(self) -> bool:
        return self._parking.shared_filter is not None

    def refused(self, page: CrawlPage, request: Request) -> None:
        page.refused_at |= (targets := _targets(request))
        for url in targets:
            self._refused.keep(url, self._refused.get(url, False))
        if page.is_detour:  # so were the first of its run, which passed for duplicates
            self._expose(targets)

    def served(self, page: CrawlPage, request: Request) -> None:
        if is_set_up(request):  # it is taken as it comes, so it proves nothing
            return
        if (self._is_shared or (page.life and page.life.renews)) and not page.is_detour:
            for url in {request.url, *_targets(request)}:
                self._served.keep(url, None)
        if self._refused or page.refused_at:
            for url in (targets := _targets(request)):
                self._refused.pop(url, None)
            self._expose(page.refused_at - targets)

    def reported(self, request: Request) -> None:
        """Only the callback can tell this login page, so every redirect to it must get there."""
        for url in (targets := _targets(request)):
            self._reported.keep(url, None)
        self._expose(targets)

    def is_duplicate(self, page: CrawlPage) -> bool:
        """For a redirect that has ended at a page."""
        return page.is_duplicate and page.url not in self._reported

    def drop(self, hop: Request) -> None:
        self._dropped.append(hop)

    def given_up(self, page: CrawlPage) -> None:
        self._expose(page.refused_at)

    def _expose(self, urls: frozenset[str]) -> None:
        for url in urls:
            self._refused.keep(url, True)
            for request in [each for each in self._dropped if each.url == url]:
                self._dropped.remove(request)
                self._follow(request)

    def _note_dropped(self, request: Request) -> None:
        if KEY not in request.meta or "redirect_urls" not in request.meta or request.dont_filter:
            return
        if self._refused.get(request.url) or request.url in self._reported:
            self._follow(request)
        elif self._cannot_wait(request) and request.url not in self._served:
            request.meta[KEY]["duplicate"] = True
            self._follow(request)
        else:
            self._dropped.append(request)

    def _cannot_wait(self, hop: Request) -> bool:
        renews = (mark := mark_of(hop)) is not None and mark.renews
        is_shared = self._is_shared and self._records.may_be_misled(hop)
        return (renews or is_shared) and hop.method in SAFE_METHODS

    def _follow(self, hop: Request) -> None:
        engine_of(self._crawler).crawl(hop.replace(dont_filter=True))

    def _load(self) -> None:
        for url in self._path.read_text("utf-8", "replace").split() if self._path.exists() else ():
            self._refused.keep(url, True)

    def _save(self) -> None:
        """Even those without proof, which the next run would never get."""
        if self._refused or self._path.exists():
            self._path.write_text("".join(f"{url}\n" for url in self._refused), "utf-8")


def _targets(request: Request) -> frozenset[str]:
    """The URLs to which it has been redirected."""
    earlier = request.meta.get("redirect_urls")
    return frozenset([*earlier[1:], request.url] if earlier else ())
