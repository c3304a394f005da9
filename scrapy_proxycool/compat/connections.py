"""The default handler's connection pool."""

from __future__ import annotations

import contextvars
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.web.client import HTTPConnectionPool

from .departure import Fetch
from .engine import engine_of

MAX_IDLE_CONNECTIONS = 256


_wants_new_connection = contextvars.ContextVar("wants_new_connection", default=False)


class TunnelClosed(ConnectionError):
    """The proxy hung up instead of answering CONNECT."""


class _TidyConnectionPool(HTTPConnectionPool):
    """The default handler's pool, made fit for thousands of proxies that often fail."""

    def getConnection(self, key: Any, endpoint: Any) -> Any:
        return super().getConnection(None if _wants_new_connection.get() else key, endpoint)

    def _newConnection(self, key: Any, endpoint: Any) -> Any:
        if not hasattr(endpoint, "requestTunnel"):
            return super()._newConnection(key, endpoint)
        request_tunnel, transports = endpoint.requestTunnel, []
        ready = endpoint._tunnelReadyDeferred

        def watch(protocol: Any) -> Any:
            transports.append(protocol.transport)
            if ready.called:
                return hang_up(protocol)
            connection_lost = protocol.connectionLost

            def lost(reason: Any) -> None:
                connection_lost(reason)
                if not ready.called:  # Scrapy would sit out the whole timeout
                    ready.errback(TunnelClosed())

            protocol.connectionLost = lost
            return request_tunnel(protocol)

        def hang_up(result: Any) -> Any:
            for transport in transports:  # Scrapy would leave the socket open for good
                transport.abortConnection()
            return result

        endpoint.requestTunnel = watch
        return super()._newConnection(key, endpoint).addErrback(hang_up)

    def _putConnection(self, key: Any, connection: Any) -> None:
        if key is None:
            connection.transport.loseConnection()
            return
        super()._putConnection(key, connection)  # type: ignore[no-untyped-call]
        if len(self._timeouts) > MAX_IDLE_CONNECTIONS:
            oldest = next(iter(self._timeouts.values()))
            arguments = oldest.args
            oldest.cancel()
            self._removeConnection(*arguments)  # type: ignore[no-untyped-call]
        if len(self._connections) > 4 * MAX_IDLE_CONNECTIONS:
            self._connections = {key: idle for key, idle in self._connections.items() if idle}


async def on_new_connection(fetch: Fetch, request: Request) -> Response:
    """Have the default handler open a connection for this request alone."""
    _wants_new_connection.set(True)
    try:
        return await fetch(request)
    finally:
        _wants_new_connection.set(False)


def tidy_connections(crawler: Crawler) -> None:
    for scheme in ("http", "https"):
        handler = engine_of(crawler).downloader.handlers._get_handler(scheme)
        pool = getattr(handler, "_pool", None)
        if type(pool) is HTTPConnectionPool:
            pool.__class__ = _TidyConnectionPool
