"""The default handler's connection pool."""

from __future__ import annotations

import contextvars
from email.parser import HeaderParser
from typing import Any, Protocol

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.internet.endpoints import HostnameEndpoint, TCP4ClientEndpoint
from twisted.web.client import HTTPConnectionPool

from ..doors.handler import Fetch
from .selfcheck import HookFailed
from .tls import accepts_any_certificate, certificate_check, check_connection
from .wrappers import download_handler

MAX_IDLE_CONNECTIONS = 256


class ConnectionUse(Protocol):
    new_connection: bool  # asks for a connection for this request alone
    connected: bool  # set once a connection has been opened for it


_use: contextvars.ContextVar[ConnectionUse | None] = contextvars.ContextVar("use", default=None)


class TunnelClosed(ConnectionError):
    """The proxy hung up instead of answering CONNECT."""


class _TidyConnectionPool(HTTPConnectionPool):
    """The default handler's pool, made fit for thousands of proxies that often fail."""

    checks_certificates = False

    def getConnection(self, key: Any, endpoint: Any) -> Any:
        use = _use.get()
        is_checked = self.checks_certificates and key[0] == b"https"
        # Kept on the endpoint, since Twisted may connect again from outside the request's context.
        check = endpoint.proxycool_check = certificate_check.get() if is_checked else None
        pending = super().getConnection(None if use and use.new_connection else key, endpoint)
        return pending.addCallback(check_connection, check) if check else pending

    def _newConnection(self, key: Any, endpoint: Any) -> Any:
        use, check = _use.get(), endpoint.proxycool_check
        if use and isinstance(endpoint, HostnameEndpoint) and ":" in endpoint._hostText:
            endpoint = _without_lookup(endpoint)

        def note(protocol: Any) -> Any:
            if use:
                use.connected = True
            return check_connection(protocol, check) if check else protocol

        return self._connect(key, endpoint).addCallback(note)

    def _connect(self, key: Any, endpoint: Any) -> Any:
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

        def keep_headers(failure: Any) -> Any:
            """Scrapy drops those of a refused CONNECT, in which a provider gives its reason."""
            head = endpoint._connectBuffer.decode("latin-1").partition("\r\n")[2]
            failure.value.headers = HeaderParser().parsestr(head)
            return failure

        endpoint.requestTunnel = watch
        return super()._newConnection(key, endpoint).addErrback(hang_up).addErrback(keep_headers)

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


def _without_lookup(endpoint: Any) -> Any:
    """Scrapy's default resolver fails on an IPv6 address, which connectTCP takes as it is."""
    host, port = endpoint._hostText, endpoint._port
    return TCP4ClientEndpoint(
        endpoint._reactor, host, port, endpoint._timeout, endpoint._bindAddress
    )


async def fetch_pooled(fetch: Fetch, request: Request, use: ConnectionUse) -> Response:
    _use.set(use)
    try:
        return await fetch(request)
    finally:
        _use.set(None)


def tidy_connections(crawler: Crawler) -> None:
    for scheme in ("http", "https"):
        handler = download_handler(crawler, scheme)
        pool = getattr(handler, "_pool", None)
        if type(pool) is HTTPConnectionPool:
            pool.__class__ = _TidyConnectionPool
            handler._pool.checks_certificates = accepts_any_certificate(handler)
        elif type(handler).__name__ == "HTTP11DownloadHandler" and pool is None:
            raise HookFailed("the default handler has no _pool")
