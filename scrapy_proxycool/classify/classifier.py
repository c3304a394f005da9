"""The built-in signs, overlaid with what the spider knows: patterns, hooks and wanted statuses."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.http.request import NO_CALLBACK
from scrapy.responsetypes import responsetypes
from scrapy.utils.response import get_meta_refresh

from ..compat.commands import is_for_display
from ..compat.compression import decoded_body, scrapy_unpacks, will_unpack
from ..core.outcome import BANS, NOTHING, SERVED, Outcome, Sign, printable
from ..core.policy import Policy
from ..core.states import Cause, Phase
from ..core.values import located
from .answers import is_robots_txt
from .exceptions import classify_exception
from .fields import has
from .hooks import HOOKS, as_hooks, refuse_async_hooks
from .responses import classify_response, site_said
from .unpack import CorruptBody, unpacked

logger = logging.getLogger(__name__)

_PAGES = (Sign.SERVED, Sign.PAGE_ERROR, Sign.UNAVAILABLE, Sign.NOTHING)


class Reading(NamedTuple):
    outcome: Outcome
    passes: bool  # goes on to the other middlewares and the spider
    wanted: bool = False  # the spider asked for this status, or a hook has cleared it


_GOOD = Reading(SERVED, passes=True)
_CLEARED = Reading(SERVED, passes=True, wanted=True)
_DAMAGED = Reading(
    Outcome(Sign.BROKEN, Cause.SLOW_BODY, Phase.BODY, "body will not unpack"), passes=False
)


class Classifier:
    def __init__(self, crawler: Crawler, hooks: object) -> None:
        settings = crawler.settings
        self._crawler = crawler
        if from_crawler := getattr(hooks, "from_crawler", None):
            with located("PROXYCOOL_CLASSIFIER"):
                hooks = as_hooks(from_crawler(crawler))
        refuse_async_hooks(crawler.spider or crawler.spidercls)
        self._project_hooks = hooks
        self._unpacks = scrapy_unpacks(settings)
        self._max_size = settings.getint("DOWNLOAD_MAXSIZE")
        self._allow_all = settings.getbool("HTTPERROR_ALLOW_ALL")
        self._allowed = [int(code) for code in settings.getlist("HTTPERROR_ALLOWED_CODES")]
        self._retried = {int(code) for code in settings.getlist("RETRY_HTTP_CODES")}
        self._has_warned = False

    @cached_property
    def _hooks(self) -> dict[str, Callable[..., Any]]:
        spider, project = self._crawler.spider, self._project_hooks
        found = {
            name: getattr(spider, name, None) or getattr(project, name, None) for name in HOOKS
        }
        return {name: hook for name, hook in found.items() if hook}

    def of_response(
        self,
        request: Request,
        response: Response,
        policy: Policy,
        *,
        tunnelled: bool,
        is_robots: bool = False,
    ) -> Reading:
        outcome = classify_response(response, policy, tunnelled=tunnelled)
        if outcome is SERVED and not (policy.ban_patterns or policy.ok_patterns or self._hooks):
            reading = _GOOD
        else:
            reading = self._overlay(request, response, policy, outcome, is_robots=is_robots)
        if reading.passes and policy.check_pages and self._is_damaged(request, response):
            return _DAMAGED
        return reading

    def _overlay(
        self,
        request: Request,
        response: Response,
        policy: Policy,
        outcome: Outcome,
        *,
        is_robots: bool,
    ) -> Reading:
        if outcome.sign is Sign.PAGE_ERROR and not (is_robots or response.status in self._retried):
            outcome = replace(outcome, sign=Sign.SERVED)  # final, and so compared as a 404 is
        was_ban = outcome.sign in BANS
        from_site = was_ban or outcome.sign in _PAGES
        if policy.ban_patterns or policy.ok_patterns or self._hooks:
            readable = self.readable(request, response)
            if is_robots and outcome is SERVED and is_robots_txt(readable.body):
                return _GOOD  # "Disallow: /captcha" is no block page
            if outcome.sign in _PAGES and isinstance(readable, TextResponse):
                outcome = self._by_patterns(request, readable, policy, is_robots) or outcome
            try:
                custom = self._custom(request, readable, outcome)
                if custom is SERVED:
                    return _CLEARED
                outcome = custom or self._ask_if_ban(request, readable, outcome, from_site)
            except Exception:
                return self._crashed(outcome)
        is_unasked_ban = outcome.sign in BANS and is_for_display(request)
        if from_site and not is_unasked_ban and self.is_wanted(request, response):
            # It is a page like any other to this spider, though Retry-After still binds.
            if outcome.sign in BANS and not outcome.retry_after:
                outcome = replace(outcome, sign=Sign.SERVED)
            return Reading(outcome, passes=True, wanted=True)
        is_cleared = was_ban and outcome.sign is Sign.SERVED  # by a hook, which has the last word
        return Reading(outcome, passes=outcome.sign in _PAGES, wanted=is_cleared)

    def _by_patterns(
        self, request: Request, response: TextResponse, policy: Policy, is_robots: bool
    ) -> Outcome | None:
        for pattern in policy.ban_patterns:
            if pattern.search(response.text):
                evidence = f"page matches {printable(pattern.pattern, 60)!r}"
                return site_said(Sign.REFUSED, evidence, phase=Phase.BODY)
        is_media = request.callback is NO_CALLBACK
        is_page = response.status == 200 and not (is_robots or is_media or request.method == "HEAD")
        if (
            is_page
            and policy.ok_patterns
            and not any(pattern.search(response.text) for pattern in policy.ok_patterns)
            and not self._refreshes(request, response)
        ):
            return site_said(Sign.REFUSED, "page matches none of ok_patterns", phase=Phase.BODY)
        return None

    def _refreshes(self, request: Request, response: Response) -> bool:
        """Whether MetaRefreshMiddleware will go on to another page."""
        settings = self._crawler.settings
        is_on = settings.getbool("METAREFRESH_ENABLED") and not request.meta.get("dont_redirect")
        if not (is_on and isinstance(response, HtmlResponse)):
            return False
        delay, url = get_meta_refresh(response, settings.getlist("METAREFRESH_IGNORE_TAGS"))
        is_web = bool(url and url.startswith(("http:", "https:")))
        return is_web and (delay or 0) < settings.getint("METAREFRESH_MAXDELAY")

    def _is_damaged(self, request: Request, response: Response) -> bool:
        headers = response.headers
        if not (self._unpacks and response.body and has(headers, b"Content-Encoding")):
            return False
        # Scrapy follows a redirect before it would unpack its body.
        redirects = 300 <= response.status < 400 and b"Location" in headers
        if request.method == "HEAD" or redirects:
            return False
        with suppress(CorruptBody):  # Scrapy forgives more, so it has the last word
            if unpacked(response):
                return False
        return not will_unpack(response)

    def of_exception(
        self, request: Request, error: Exception, known: Outcome | None, *, in_body: bool
    ) -> Reading:
        """`known` is the reason, if the pool abandoned the download or the adapter can tell."""
        outcome = known or classify_exception(error, in_body=in_body)
        if outcome.sign is Sign.OVERDUE:
            return Reading(outcome, passes=False)
        try:
            if custom := self._custom(request, error, outcome):
                outcome = NOTHING if custom is SERVED else custom
            elif (is_ban := self._ask("exception_is_ban", request, error)) is not None:
                if not is_ban:
                    outcome = NOTHING
                elif outcome is NOTHING:
                    outcome = Outcome(Sign.BROKEN, Cause.CONNECTION, evidence="exception_is_ban")
        except Exception:
            return self._crashed(outcome)
        return Reading(outcome, passes=outcome is NOTHING)

    def _ask_if_ban(
        self, request: Request, response: Response, outcome: Outcome, from_site: bool
    ) -> Outcome:
        is_ban = self._ask("response_is_ban", request, response) if from_site else None
        if is_ban is None or bool(is_ban) == (outcome.sign in BANS):
            return outcome
        if is_ban:
            return site_said(Sign.REFUSED, f"response_is_ban (HTTP {response.status})")
        return SERVED if response.status < 400 else replace(outcome, sign=Sign.SERVED)

    def _ask(self, name: str, request: Request, result: object) -> Any:
        hook = self._hooks.get(name)
        answer = hook(request, result) if hook else None
        if not inspect.isawaitable(answer):
            return answer
        if inspect.iscoroutine(answer):
            answer.close()  # or Python would warn of each
        self._complain(f"{name} returned an awaitable, which is ignored; return the answer itself")
        return None

    def _custom(self, request: Request, result: object, usual: Outcome) -> Outcome | None:
        answer = self._ask("proxycool_classify", request, result)
        if answer is None or answer == "ok":
            return answer and SERVED
        cause = Cause(answer)
        if cause is usual.cause and usual.sign not in _PAGES:
            return usual
        sign = Sign.REFUSED if cause is Cause.DESTINATION_HTTP else Sign.BROKEN
        return Outcome(sign, cause, usual.phase, "proxycool_classify", usual.reach)

    def _crashed(self, usual: Outcome) -> Reading:
        self._complain("The spider's classifier failed, so nobody is blamed", exc_info=True)
        outcome = Outcome(Sign.NOTHING, evidence="the classifier failed", reach=usual.reach)
        return Reading(outcome, passes=usual.sign in _PAGES)

    def _complain(self, message: str, *, exc_info: bool = False) -> None:
        logger.log(logging.DEBUG if self._has_warned else logging.ERROR, message, exc_info=exc_info)
        self._has_warned = True

    def readable(self, request: Request, response: Response) -> Response:
        """The response as the spider would get it. The original goes on untouched."""
        response.request = response.request or request
        if b"Content-Encoding" not in response.headers:
            return response
        with suppress(Exception):  # too large or corrupt, which Scrapy will report
            body = decoded_body(response, request.meta.get("download_maxsize", self._max_size))
            headers = response.headers.copy()
            del headers[b"Content-Encoding"]
            cls = responsetypes.from_args(headers=headers, url=response.url, body=body)
            return cls(response.url, response.status, headers, body, request=request)
        return Response(
            response.url, response.status, response.headers, response.body, request=request
        )

    def is_wanted(self, request: Request, response: Response) -> bool:
        # Media pipelines ask for everything, to log it.
        if 200 <= response.status < 300 or request.callback is NO_CALLBACK:
            return False
        wanted: Container[int] | None = request.meta.get("handle_httpstatus_list")
        if request.meta.get("handle_httpstatus_all") or (wanted is None and self._allow_all):
            return True
        if wanted is None:
            wanted = getattr(self._crawler.spider, "handle_httpstatus_list", self._allowed)
        return response.status in wanted
