"""Decides whether a request belongs to the pool, and what it needs from it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from scrapy import Request
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.httpobj import urlparse_cached

from ..compat.environment import take_environment_proxy
from ..config import Config
from ..core.policy import Policy, narrowed, read_fields
from ..core.tickets import Need
from ..core.values import ConfigError, check_names, located
from ..errors import CannotCarry
from .meta import Journey, Journeys
from .robots import robots_netloc

REQUEST_FIELDS = frozenset({"tags", "max_wait", "max_attempts", "retry_unsafe", "session_failover"})
SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
_LOCAL_SCHEMES = ("data", "file")
_OPT_OUT = 'set meta["proxycool"] = False to let it leave the pool'


def site_of(request: Request) -> str:
    return (urlparse_cached(request).hostname or "").rstrip(".")


def begin(request: Request, config: Config, journeys: Journeys) -> Journey | None:
    """The request's journey, new or resumed, or None if it goes without the pool."""
    meta, url = request.meta, urlparse_cached(request)
    record = journeys.take_record(request)
    options = meta.get("proxycool")
    if options is False or url.scheme in _LOCAL_SCHEMES:
        return None
    take_environment_proxy(request)
    in_browser = meta.get("playwright")
    if "proxy" in meta and not in_browser:
        return None
    handler = config.handlers.for_request(request, url.scheme)
    if handler and handler.opts_out(request):
        return None
    if in_browser and (handler is None or "proxy" in meta):
        raise CannotCarry(
            'a browser ignores meta["proxy"]; put it in meta["playwright_context_kwargs"]'
            if handler
            else f"scrapy-playwright is not in DOWNLOAD_HANDLERS for {url.scheme}; {_OPT_OUT}"
        )
    if handler is None:
        raise CannotCarry(f"proxies carry http and https, not {url.scheme}; {_OPT_OUT}")

    site = site_of(request)
    policy = config.policies.for_site(site)
    session: Hashable | None = None
    if meta.get("max_retry_times") is not None:
        policy = replace(policy, max_attempts=int(meta["max_retry_times"]) + 1)
    if options is not None and options is not True:
        policy, session = _with_options(policy, options)
    if session is None:
        session = handler.session_of(request)
    if session is None and policy.session_cookiejar:
        session = meta.get("cookiejar")

    need = Need(site, policy, handler.schemes, session, safe=request.method in SAFE_METHODS)
    need.is_robots = request.callback is NO_CALLBACK and robots_netloc(request) is not None
    journey = Journey(need, handler)
    need.repeatable = (need.safe or policy.retry_unsafe) and not meta.get("dont_retry")
    if record:
        journeys.resume(journey, request, record)
        # Out of time to try again, so its next attempt is not cut short.
        need.repeatable = need.repeatable and journey.spent < policy.max_wait
    return journey


def _with_options(policy: Policy, options: Any) -> tuple[Policy, Hashable | None]:
    where = 'meta["proxycool"]'
    with located(where):
        if not isinstance(options, Mapping):
            raise ConfigError(f"expected False or a dict, got {type(options).__name__}")
        check_names(options, REQUEST_FIELDS | {"session"}, "field")
        session = options.get("session")
        if not isinstance(session, Hashable):
            raise ConfigError(
                f"session: expected a string or a number, got {type(session).__name__}"
            )
    fields = {name: value for name, value in options.items() if name != "session"}
    return narrowed(
        policy, read_fields(fields, REQUEST_FIELDS, where)
    ) if fields else policy, session
