"""The adapter for a handler that reads `meta["proxy"]`, which the other adapters refine."""

from __future__ import annotations

import base64
from collections.abc import Hashable
from functools import lru_cache

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from ..compat.replays import limit_replays, may_replay
from ..compat.selfcheck import SelfCheck
from ..compat.tls import check_ssl_objects
from ..core.endpoint import DEFAULT_PORTS, DIRECT, Endpoint
from ..doors.handler import Fetch
from .transfer import Transfer

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
OPT_OUT = 'set meta["proxycool"] = False to let it leave the pool'


def _login(user: str, password: str, encoding: str) -> tuple[bytes, bytes]:
    try:
        return user.encode(encoding), password.encode(encoding)
    except UnicodeEncodeError:  # Scrapy's default, Latin-1, cannot spell every password
        return user.encode(), password.encode()


@lru_cache(maxsize=1024)
def _authorization(user: str, password: str, encoding: str) -> bytes:
    return b"Basic " + base64.b64encode(b":".join(_login(user, password, encoding)))


class Handler:
    name = "a custom handler"
    schemes = frozenset({*DEFAULT_PORTS, DIRECT.scheme})
    refusal: str | None = None  # why it can use no proxy at all, and what to do
    # Twisted needs a header. The others are given a URL, since they mangle a header's "/" or ":".
    login_in_url = False
    renders = False  # a browser, whose speed is not compared with plain requests'

    def __init__(self, settings: BaseSettings) -> None:
        self._encoding = settings.get("HTTPPROXY_AUTH_ENCODING") or "utf-8"

    def add_hooks(self, selfcheck: SelfCheck, scheme: str) -> None:
        """Ask for what this adapter needs of the running handler for that scheme."""
        selfcheck.add("keep unsafe requests from being replayed", limit_replays, scheme)
        selfcheck.add("check certificates", check_ssl_objects, scheme)

    def carries(self, endpoint: Endpoint) -> bool:
        return endpoint.scheme in self.schemes

    def opts_out(self, request: Request) -> bool:
        """Whether the request has a proxy of its own, in a place that only this handler reads."""
        return False

    def session_of(self, request: Request) -> Hashable | None:
        """A key for requests whose state the handler keeps together."""
        return None

    def retire(self, label: str) -> None:
        """Let go of whatever is kept for an endpoint that has cooled or left the list."""

    def discard(self, request: Request) -> None:
        """Let go of whatever came with a result that the spider will not see."""

    def login(self, endpoint: Endpoint) -> tuple[bytes, bytes]:
        return _login(endpoint.user, endpoint.password, self._encoding)

    def proxy_url(self, endpoint: Endpoint) -> str:
        return endpoint.url if self.login_in_url else endpoint.address

    def authorization(self, endpoint: Endpoint) -> bytes:
        return _authorization(endpoint.user, endpoint.password, self._encoding)

    async def send(self, transfer: Transfer, fetch: Fetch) -> Response:
        """Download through the endpoint, whose login is on the request only meanwhile."""
        request, endpoint = transfer.request, transfer.endpoint
        direct = endpoint.is_direct
        request.meta["proxy"] = None if direct else self.proxy_url(endpoint)
        if direct:
            request.headers.pop(b"Proxy-Authorization", None)
        elif not self.login_in_url and (endpoint.user or endpoint.password):
            request.headers[b"Proxy-Authorization"] = self.authorization(endpoint)
        may_replay.set(request.method in SAFE_METHODS and not transfer.is_paced)
        try:
            return await self.fetch(transfer, fetch)
        finally:
            may_replay.set(True)
            request.meta["proxy"] = None if direct else endpoint.address
            request.headers.pop(b"Proxy-Authorization", None)

    async def fetch(self, transfer: Transfer, fetch: Fetch) -> Response:
        request = transfer.request
        if not transfer.new_connection or b"Connection" in request.headers:
            return await fetch(request)
        request.headers[b"Connection"] = b"close"
        try:
            return await fetch(request)
        finally:
            del request.headers[b"Connection"]
            transfer.connected = transfer.headers_at is not None
