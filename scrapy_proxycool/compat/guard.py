"""Keeps a request from leaving until the departure hook has given it its proxy.

Meanwhile `meta["proxy"]` holds a URL that no HTTP client can parse. That stops a handler that we
cannot reach, and the ones that we can reach refuse such a request outright.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from ..core.endpoint import DIRECT
from ..errors import CannotCarry
from .engine import download_handler
from .selfcheck import override

_NOT_A_PORT = "request-was-not-given-its-proxy"
HELD = f"http://proxycool:{_NOT_A_PORT}"
_REASON = (
    "the request reached a download handler without being given its proxy, and was stopped; "
    "a custom DOWNLOADER must pass the request itself to self.handlers, as Scrapy's does"
)


class _Unencodable(str):
    """Under NO_PROXY libcurl never parses its proxy, but has to be given it as bytes."""

    def encode(self, *args: Any, **kwargs: Any) -> bytes:
        raise CannotCarry(_REASON)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (HELD,)


_HELD = _Unencodable(HELD)


def hold(request: Request) -> None:
    request.meta["proxy"] = _HELD


def release(request: Request, error: Exception | None = None) -> None:
    """For a request that was never sent, or a copy of one. Explains an error that `hold` caused."""
    if request.meta.get("proxy") == HELD:
        del request.meta["proxy"]
        if error and _NOT_A_PORT in str(error):
            raise CannotCarry(_REASON) from None


def drop_proxy(request: Request, address: str | None) -> None:
    """Remove what an attempt through that address left, lest it pass for the user's own choice."""
    if address and request.meta.get("proxy", "") == (None if address == DIRECT.label else address):
        del request.meta["proxy"]


def guard_handlers(crawler: Crawler) -> None:
    for scheme in ("http", "https"):
        with suppress(AttributeError):  # there is none, or it has __slots__
            override(download_handler(crawler, scheme), "download_request", _guarded)


def _guarded(download: Callable[..., Any]) -> Callable[..., Any]:
    def download_request(request: Request, *args: Any, **kwargs: Any) -> Any:
        if request.meta.get("proxy") == HELD:
            raise CannotCarry(_REASON)
        return download(request, *args, **kwargs)

    return download_request
