"""Notices a session that is redirected to a block page or a login page which nothing marks.

The pool would ask for a copy through another exit, but a session's request is never copied. So the
witnesses are its other pages: if one after another ends at the same thin page, and none is served
meanwhile, the life ends and they go again in the next. A single such page is taken as it comes.
"""

from __future__ import annotations

import logging

from scrapy import Request
from scrapy.http import Response

from ..classify.content import read_content
from ..core.content import Look
from ..core.events import Verdict
from ..core.recent import Recent
from ..core.states import Phase
from .life import MAX_LIVES_SPENT, Life, Mark, mark_of
from .lives import Lives
from .record import CrawlPage

logger = logging.getLogger(__name__)

MAX_TRAILS, MAX_TRAIL = 1000, 128
MAX_TARGETS = 2000


class Detours:
    def __init__(self, lives: Lives) -> None:
        self._lives = lives
        # Each life's pages since the latest that it served, in the order in which they set out.
        self._trails: Recent[Life, Recent[CrawlPage, None]] = Recent(MAX_TRAILS)
        # True for a target that has stood. False, and for good, once a page has got past it.
        self._is_true: Recent[str, bool] = Recent(MAX_TARGETS)
        self._has_said = False

    def set_out(self, page: CrawlPage, life: Life) -> None:
        if life.renews and not page.redirects:
            trail = self._trails.keep(life, self._trails.get(life) or Recent(MAX_TRAIL))
            trail.keep(page, None)

    def judge(self, request: Request, page: CrawlPage, life: Life, response: Response) -> None:
        """If the pool would deliver the response, the page's verdict may become RESTART."""
        page.is_detour = _is_delivered(page) and _is_thin_target(page, response)
        if not (_is_delivered(page) and (mark := mark_of(request))):
            return
        target = _target(page)
        if not page.is_detour:
            self._served(page, life, mark)
        elif not self._is_true.get(target) and self._is_shut_out(page, life, mark):
            spent = max(1, mark.detours + (not life.served))  # a short life is not its fault
            mark._replace(detour=target, detours=spent).put_on(request)
            self._start_afresh(page, life)
        elif mark.detour == target:  # again, in a life that serves others or in life after life
            self._is_true.keep(target, self._is_true.get(target, True))

    def _served(self, page: CrawlPage, life: Life, mark: Mark) -> None:
        if mark.detour:
            self._is_true.keep(mark.detour, False)
        trail = self._trails.get(life)
        while trail and page in trail:
            trail.popitem(last=False)

    def _is_shut_out(self, page: CrawlPage, life: Life, mark: Mark) -> bool:
        may_repeat = page.is_plain or mark.rewinds > 0  # a rewind sets dont_filter
        if not may_repeat or mark.detours >= MAX_LIVES_SPENT:
            return False
        needed = 1 if mark.detour else page.policy.failure_threshold
        return life.is_over or self._run(life, _target(page)) >= needed

    def _run(self, life: Life, target: str) -> int:
        """How many pages were sent there since the latest that got anything else."""
        run = 0
        for page in reversed(self._trails.get(life, {})):
            if page.redirects and _target(page) == target:
                run += 1
            elif _is_delivered(page):
                break
        return run

    def _start_afresh(self, page: CrawlPage, life: Life) -> None:
        page.note_refusal(Phase.BODY, "a redirect that page after page gets")
        page.verdict, page.redirects = Verdict.RESTART, []
        self._lives.end(life, shuns_exit=True)
        if not self._has_said:
            self._has_said = True
            logger.info(
                "A session starts afresh, since page after page was redirected to one short page "
                "at %s. If that is a block page or a login page, add its words to ban_patterns, "
                "so that it is known at first sight",
                page.site,
            )


def _target(page: CrawlPage) -> str:
    """Without its query, which often says where to return to."""
    return page.url.partition("?")[0]


def _is_delivered(page: CrawlPage) -> bool:
    """With an answer that is not a redirect."""
    is_let_through = page.reading is not None and page.verdict is Verdict.DELIVER
    return is_let_through and page.lease not in page.redirects


def _is_thin_target(page: CrawlPage, response: Response) -> bool:
    if not (page.origin and page.redirected_by and page.policy.check_pages):
        return False
    content = read_content(response)
    return content is not None and content.look is Look.THIN
