"""A page's way through its session's life, and into the next life if that one is lost."""

from __future__ import annotations

from dataclasses import replace
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.http import Response

from ..core.events import GiveUp, Reason, Verdict
from ..core.outcome import ANSWERED, Outcome, Sign
from ..core.pool import Lease
from ..core.states import Phase
from ..handlers.base import SAFE_METHODS
from .detours import Detours
from .life import MARK, MAX_LIVES_SPENT, Life, Mark, exit_of, is_set_up, mark_of, take_jar_back
from .lives import Lives
from .meta import Claim, PageReader
from .record import CrawlPage, is_successor
from .set_up import may_log_in

MAX_REWINDS = 30

_LOST = "the session was lost"
_NOT_AGAIN = GiveUp(Reason.SESSION_LOST, f"{_LOST}, and the request may not be sent again")
_FORBIDDEN = GiveUp(Reason.ATTEMPTS, "it is refused even when its session has started afresh")
_ENDS = {each.reason.value: each for each in (_NOT_AGAIN, _FORBIDDEN)}


class SessionPages:
    def __init__(self, lives: Lives, reader: PageReader) -> None:
        self._lives, self._reader, self._detours = lives, reader, Detours(lives)
        self._progress = 0  # the pages that all sessions have served
        self._joined: WeakKeyDictionary[Request, Life] = WeakKeyDictionary()

    # Before Scrapy's cookies

    async def join(self, request: Request) -> None:
        """Wait until the request's session is set up, and lend the request its jar."""
        take_jar_back(request)
        if (claim := self._reader.claim(request)) is None:
            request.meta.pop(MARK, None)
            return
        mark = mark_of(request) if is_set_up(request) or is_successor(request) else None
        life = mark and self._life_under_way(request, mark, claim)
        if not (life or claim.needs_session):
            request.meta.pop(MARK, None)
            return
        if life:
            life.redirects_due = max(0, life.redirects_due - 1)
        else:
            life = await self._lives.life_for(request, claim, mark and mark.refused_in)
            redirects = request.meta.get("redirect_times", 0)
            mark = mark or Mark(None, request.url, redirects, _is_safe(request), life.renews)
            mark._replace(life=life.jar, url=request.url, redirects=redirects).put_on(request)
        self._joined[request] = life
        life.busy.add(request)
        request.meta.setdefault("cookiejar", life.jar)

    def _life_under_way(self, request: Request, mark: Mark, claim: Claim) -> Life | None:
        """A set-up and a redirect make sense only in the life in which they began."""
        if mark.end:
            return Life(claim.session, claim.place, True, is_over=True, failure=_ENDS[mark.end])
        if not (mark.is_set_up or mark.is_redirected(request)):
            return None
        if life := self._lives.named(mark.life):
            return life if life.place == claim.place or mark.is_set_up else None
        is_bound = self._lives.renews(claim)
        return Life(claim.session, claim.place, True, is_over=True) if is_bound else None

    # In the pool's middleware

    def attach(self, request: Request, page: CrawlPage) -> None:
        life = page.life = self._joined.get(request)
        take_jar_back(request)  # so that no copy of the request has it
        if life is None:
            return
        page.session, page.replica, page.can_log_in_again = life.key, None, life.renews
        if life.renews and page.policy.session_failover == "fail":
            page.policy = replace(page.policy, session_failover="move")
        if is_set_up(request):  # the login page is just what it has come for
            page.policy = replace(page.policy, ban_patterns=(), ok_patterns=())
            page.is_set_up = True
        if life.renews and life.exit is None and not page.tried:
            page.tried = self._lives.shunned(page.site)

    def rewind(self, request: Request, page: CrawlPage) -> Request | GiveUp:
        """The request that takes the page from a life that is over into the next."""
        assert page.life
        mark = mark_of(request)
        if page.life.failure or mark is None or mark.is_set_up:
            return page.life.failure or GiveUp(Reason.SESSION_LOST, f"{_LOST} during its set-up")
        if not mark.is_redirected(request):
            return request
        can_repeat = mark.is_safe or (page.origin and page.policy.retry_unsafe)
        if not (can_repeat and page.may_retry):
            return _NOT_AGAIN
        if mark.progress != self._progress:  # lives are short, which is not the page's fault
            mark._replace(rewinds=0, progress=self._progress).put_on(request)
        elif mark.rewinds >= MAX_REWINDS:
            return GiveUp(Reason.SESSION_LOST, f"{_LOST} each time that the page was redirected")
        page.origin = page.origin or _before_redirects(request, mark)
        page.redirects = []
        return page.origin

    def may_leave(self, page: CrawlPage, lease: Lease) -> bool:
        if life := page.life:
            if not life.can_use(lease):
                self._lives.end(life, has_moved=True)
                return False
            life.address = None if lease.endpoint.rotating else str(lease.exit)
            self._detours.set_out(page, life)
        return True

    def is_to_blame(self, request: Request, page: CrawlPage) -> bool:
        """Whether a refusal now would be the affair of the session, and no evidence on its exit.

        Until a life has served a page at the site, the exit is the suspect.
        """
        life = page.life
        if not (life and life.renews):
            return False
        if is_set_up(request):  # a wrong password must not be tried through exit after exit
            return life.exit is not None or may_log_in(request)
        return life.is_over or life.served_at[page.site] > 0

    def judge(self, request: Request, page: CrawlPage, response: Response | None) -> None:
        """Amend the pool's verdict on an attempt, given that a lost session will start afresh."""
        life, verdict, lease = page.life, page.verdict, page.lease
        if not (life and life.renews and lease and page.reading) or verdict is Verdict.DELIVER:
            return
        is_refused = isinstance(verdict, GiveUp) and verdict.reason is Reason.SESSION_LOST
        if is_set_up(request):  # the hook knows best what a refusal means
            page.verdict = Verdict.DELIVER if is_refused else verdict
        elif is_refused:
            verdict = self._refused(request, page, life)
            is_own_status = verdict is _FORBIDDEN and _is_plain_error(page, response)
            page.verdict = Verdict.DELIVER if is_own_status else verdict
        elif not page.repeatable and life.exit and (life.is_over or not lease.keeps_session):
            self._lives.end(life)
            page.verdict = _NOT_AGAIN if isinstance(verdict, GiveUp) else verdict
        elif self._lives.has_hook and page.reading.outcome.sign is Sign.REFUSED:
            page.verdict = _refused_at_once(request, page, life) or verdict
        elif _deserves_another_exit(request, page) and (mark := mark_of(request)):
            mark._replace(lives_spent=1).put_on(request)
            self._lives.end(life)
            page.verdict = Verdict.RETRY

    def judge_response(self, request: Request, page: CrawlPage, response: Response) -> None:
        """Amend the verdict on an answer that the pool did not take for a refusal."""
        life, reading = page.life, page.reading
        if not (life and life.renews and reading) or reading.wanted or is_set_up(request):
            return
        self._detours.judge(request, page, life, response)
        # No exit causes a 401, and a login can expire before its first page.
        if response.status == 401 and self._lives.has_hook and not page.blames_session:
            page.note_refusal(Phase.HEADERS, "HTTP 401")
            page.verdict = self._refused(request, page, life)

    def reported(self, request: Request, page: CrawlPage, outcome: Outcome) -> bool:
        """The spider has found a block page. True if that is the affair of the session alone."""
        if (life := page.life) is None or page.lease is None:
            return False
        life.served_at[page.site] -= 1
        if not self.is_to_blame(request, page):
            return False
        page.note_refusal(outcome.phase, outcome.evidence)
        verdict = self._refused(request, page, life)
        if isinstance(verdict, GiveUp) and (mark := mark_of(request)):
            mark._replace(end=verdict.reason.value).put_on(request)
        return True

    def _refused(self, request: Request, page: CrawlPage, life: Life) -> Verdict | GiveUp:
        """Either the login is gone or the page is forbidden.

        The first time, the life ends. After that the page may be the trouble, so it is asked for
        again in the same life, and its other pages at the site show which it is.
        """
        mark = mark_of(request)
        if mark and not life.is_over:
            is_again = mark.refused_in == life.jar
            stands = is_again and life.served_at[page.site] > mark.served_then
            ends_life = not mark.lives_spent or (is_again and not stands)
            mark = mark._replace(
                lives_spent=mark.lives_spent + ends_life,
                refused_in=life.jar,
                served_then=life.served_at[page.site],
                stood=mark.stood + stands,
            )
            mark.put_on(request)
            if mark.stood >= page.policy.failure_threshold or mark.lives_spent > MAX_LIVES_SPENT:
                return _FORBIDDEN
            if ends_life:
                self._lives.end(life)
        return Verdict.RETRY if page.repeatable else _NOT_AGAIN

    def answered(self, request: Request, page: CrawlPage) -> None:
        """The response is about to pass Scrapy's cookies."""
        life, lease = page.life, page.lease
        if not (life and lease):
            return
        request.meta.setdefault("cookiejar", life.jar)
        if not life.can_use(lease):  # it had set out on two exits, before either had answered
            self._lives.end(life)
        life.exit = life.exit or exit_of(lease)
        if lease in page.redirects:
            self._lives.expect_redirect(life)
        elif page.verdict is Verdict.DELIVER and not is_set_up(request):
            life.served_at[page.site] += 1
            self._progress += 1

    def left(self, request: Request) -> None:
        """The pool is done with the request, whatever has become of it."""
        if self._joined and (life := self._joined.pop(request, None)):
            life.busy.discard(request)
            self._lives.wake(life)
            if life.is_over:
                self._lives.drop_jar(life.jar)

    # After Scrapy's cookies

    def part(self, request: Request) -> None:
        jar = request.meta.get("cookiejar")
        take_jar_back(request)
        if jar is not None and "cookiejar" not in request.meta and not self._lives.named(jar):
            self._lives.drop_jar(jar)  # which a late response has made anew


def _is_plain_error(page: CrawlPage, response: Response | None) -> bool:
    """Such as a 404, which was taken for a refusal only because its like had proved false."""
    is_answer = page.reading is not None and page.reading.outcome.sign is Sign.SERVED
    return is_answer and response is not None and response.status >= 400 and response.status != 401


def _is_safe(request: Request) -> bool:
    return request.method in SAFE_METHODS


def _deserves_another_exit(request: Request, page: CrawlPage) -> bool:
    """Whether it would be given up, with attempts to spare, on the word of its session's exit."""
    verdict, mark = page.verdict, mark_of(request)
    if not (isinstance(verdict, GiveUp) and verdict.reason is Reason.ATTEMPTS and page.repeatable):
        return False
    assert page.lease
    assert page.reading
    is_spent = page.charged >= page.policy.max_attempts or mark is None or mark.lives_spent > 0
    return page.lease.is_pinned and page.reading.outcome.sign not in ANSWERED and not is_spent


def _refused_at_once(request: Request, page: CrawlPage, life: Life) -> GiveUp | None:
    """The pool tries exit after exit, but each of them costs a login."""
    mark = mark_of(request)
    if mark is None or mark.refused_in == life.jar:
        return None
    spent = mark.lives_spent + 1
    mark._replace(lives_spent=spent, refused_in=life.jar, served_then=0).put_on(request)
    return _FORBIDDEN if spent > MAX_LIVES_SPENT else None


def _before_redirects(request: Request, mark: Mark) -> Request:
    """For a page whose first request is not at hand, as in another run."""
    meta = {k: v for k, v in request.meta.items() if not str(k).startswith("redirect_")}
    return request.replace(url=mark.url, meta=meta | {"dont_cache": True})
