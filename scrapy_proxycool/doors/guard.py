"""Keeps a request from leaving until it has been given its proxy.

Meanwhile `meta["proxy"]` holds a URL that no HTTP client can parse. That stops a handler that is
not wrapped, and the wrappers refuse such a request outright.
"""

from __future__ import annotations

from typing import Any

from scrapy import Request

from ..core.endpoint import DIRECT
from ..errors import CannotCarry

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


def check(request: Request) -> None:
    """For a request that is about to reach the user's handler."""
    # Not through meta's own methods, by which the canary learns that the handler reads the key.
    if dict.get(request.meta, "proxy") == HELD:
        raise CannotCarry(_REASON)
