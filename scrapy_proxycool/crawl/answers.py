"""What the pool is told of a response, given what Scrapy will do with it."""

from __future__ import annotations

from dataclasses import replace

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response
from scrapy.utils.response import get_meta_refresh

from ..classify.answers import REDIRECTS, is_robots_txt, redirect_to
from ..classify.classifier import Classifier
from ..classify.content import read_content, wall_in
from ..classify.fields import text
from ..classify.freshness import is_cached
from ..core.content import Look
from ..core.outcome import Answer, Outcome, Sign
from ..core.pool import Page


class AnswerReader:
    def __init__(self, crawler: Crawler, classifier: Classifier) -> None:
        settings = crawler.settings
        self._classifier = classifier
        self._follows_redirects = settings.getbool("REDIRECT_ENABLED")
        self._follows_refreshes = settings.getbool("METAREFRESH_ENABLED")
        self._longest_refresh = settings.getint("METAREFRESH_MAXDELAY")
        self._ignored_tags = settings.getlist("METAREFRESH_IGNORE_TAGS")

    def read(self, page: Page, request: Request, response: Response) -> Answer:
        answer = self._redirect(request, response) or self._page(page, request, response)
        if answer.target and not page.repeatable:  # there is no going back to it
            return answer._replace(target="")
        return answer

    def _redirect(self, request: Request, response: Response) -> Answer | None:
        is_followed = self._follows_redirects and not request.meta.get("dont_redirect")
        if response.status in REDIRECTS and is_followed and b"Location" in response.headers:
            return redirect_to(text(response.headers, b"Location"), request, response)
        return None

    def _page(self, page: Page, request: Request, response: Response) -> Answer:
        status, is_checked = response.status, page.policy.check_pages
        if status != 200 or request.method in ("HEAD", "OPTIONS"):
            return Answer(status)
        if page.is_robots:
            body = self._classifier.readable(request, response).body
            return Answer(status, is_misplaced=is_checked and not is_robots_txt(body))
        content = read_content(response) if is_checked else None
        may_refresh = content is None or (content.look is Look.THIN and not content.wall)
        if may_refresh and (refresh := self._refresh(request, response)) and refresh.target:
            return refresh
        return Answer(status, content, is_cached=is_cached(response))

    def _refresh(self, request: Request, response: Response) -> Answer | None:
        if not self._follows_refreshes or request.meta.get("dont_redirect"):
            return None
        if not isinstance(readable := self._classifier.readable(request, response), HtmlResponse):
            return None
        delay, url = get_meta_refresh(readable, self._ignored_tags)
        if not url or delay is None or delay >= self._longest_refresh:
            return None
        return redirect_to(url, request, response)


def with_wall(outcome: Outcome, response: Response) -> Outcome:
    """A refusal, with the name of the wall if its page has the marks of one."""
    if outcome.sign is not Sign.REFUSED or outcome.wall:
        return outcome
    return replace(outcome, wall=wall_in(response))
