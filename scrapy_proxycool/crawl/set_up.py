"""One run of the spider's `proxycool_session_start`, and the `session` that it is given."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached

from ..compat.engine import engine_of
from ..core.events import GiveUp, Reason
from ..core.outcome import printable
from ..core.values import ConfigError
from ..errors import CannotCarry, ProxyCoolError, WaitExpired
from ..handlers.base import SAFE_METHODS
from .life import Life, Mark, PoolKey
from .meta import Claim

HOOK = "proxycool_session_start"

Hook = Callable[["Session"], Awaitable[object]]


def hook_of(spider: object) -> Hook | None:
    """`spider` may be a class."""
    hook: Hook | None = getattr(spider, HOOK, None)
    if inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook):
        raise ConfigError(f"{HOOK} must not yield; use `await session.fetch(request)`")
    if hook is not None and not inspect.iscoroutinefunction(inspect.unwrap(hook)):
        raise ConfigError(f"{HOOK} must be defined with async def")
    return hook


def may_log_in(request: Request) -> bool:
    has_secret = urlparse_cached(request).query or b"Authorization" in request.headers
    return bool(has_secret or request.cookies) or request.method not in SAFE_METHODS


class Failure(NamedTuple):
    why: str
    is_exits: bool = False  # the site never got to say whether the login is right
    # It was blocked, or sent no login that we can see. A wrong password can look so too.
    is_unclear: bool = False
    error: Exception | None = None  # of the hook's own
    for_pages: GiveUp | None = None  # it is what they would have met themselves


class Session:
    """What the hook sees."""

    def __init__(self, crawler: Crawler, life: Life, claim: Claim, page: Request) -> None:
        """`page` is the request that needs the session."""
        self.key: Hashable = life.key.number if isinstance(life.key, PoolKey) else life.key
        self.site = claim.site
        self._crawler, self._life, self._bans = crawler, life, claim.policy.ban_statuses
        self._options = {"session": life.key, "tags": sorted(claim.policy.tags)}
        if claim.country:
            self._options["country"] = claim.country
        # The login must land where the session's pages will look for it.
        shared = () if claim.session is None else ("cookiejar", "playwright_context")
        self._meta = {name: page.meta[name] for name in shared if name in page.meta}
        self._was_blocked = self._has_sent_login = False

    @property
    def _is_unclear(self) -> bool:
        return self._was_blocked or not self._has_sent_login

    async def fetch(self, request: Request) -> Response:
        """Download through the middlewares, with the session's exit and cookies."""
        own = request.meta.get("proxycool")
        meta: dict[str, Any] = {**self._meta, **request.meta, "dont_cache": True}
        if own is not False:
            meta["proxycool"] = {**(own if isinstance(own, Mapping) else {}), **self._options}
        request = request.replace(meta=meta, callback=NO_CALLBACK, errback=None)
        is_safe = request.method in SAFE_METHODS
        Mark(self._life.jar, request.url, 0, is_safe, is_set_up=True).put_on(request)
        self._has_sent_login |= may_log_in(request)
        engine = engine_of(self._crawler)
        response: Response = await (
            engine.download_async(request)
            if hasattr(engine, "download_async")
            else maybe_deferred_to_future(engine.download(request))
        )
        self._was_blocked |= response.status in self._bans
        return response


async def set_up(hook: Hook, session: Session) -> Failure | None:
    try:
        if await hook(session) is not False:
            return None
    except (WaitExpired, CannotCarry) as error:
        reason = Reason.WAIT if isinstance(error, WaitExpired) else Reason.CANNOT_CARRY
        why = f"its session could not be set up: {error}"
        return Failure(why, for_pages=GiveUp(reason, why))
    except ProxyCoolError as error:
        is_answered = error.response is not None
        return Failure(str(error), is_exits=not is_answered, is_unclear=is_answered)
    except Exception as error:
        why = f"it raised {type(error).__name__}: {printable(str(error))}"
        return Failure(why, is_unclear=session._is_unclear, error=error)
    return Failure("it returned False", is_unclear=session._is_unclear)
