"""Everything that depends on a private part of Scrapy or Twisted, or on their version."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeAlias

import scrapy.crawler
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.http import Response
from scrapy.settings import BaseSettings, Settings
from scrapy.utils.conf import build_component_list
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import load_object
from scrapy.utils.reactor import is_asyncio_reactor_installed
from twisted.internet.defer import Deferred
from twisted.web.client import HTTPConnectionPool

Fetch: TypeAlias = Callable[[Request], Coroutine[Any, Any, Response]]

MAX_IDLE_CONNECTIONS = 256
_AIOHTTP_HANDLER = "scrapy.core.downloader.handlers._aiohttp.AiohttpDownloadHandler"

_wants_new_connection = contextvars.ContextVar("wants_new_connection", default=False)


def asyncio_loop() -> asyncio.AbstractEventLoop | None:
    """The loop that Scrapy runs on, unless it runs on a reactor without one."""
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return asyncio.get_event_loop() if is_asyncio_reactor_installed() else None


def component_classes(settings: BaseSettings, name: str) -> list[type]:
    """The enabled components of a setting such as DOWNLOADER_MIDDLEWARES, in order."""
    merge = getattr(settings, "get_component_priority_dict_with_base", settings.getwithbase)
    loaded = map(load_object, build_component_list(merge(name)))
    return [each for each in loaded if inspect.isclass(each)]


def handler_class(settings: BaseSettings, scheme: str) -> type | None:
    path = settings.getwithbase("DOWNLOAD_HANDLERS").get(scheme)
    reactorless = not settings.getbool("TWISTED_REACTOR_ENABLED", True)
    if reactorless and scheme not in settings.getdict("DOWNLOAD_HANDLERS"):
        with suppress(ImportError):  # the crawler makes this swap only as it starts
            path = load_object(_AIOHTTP_HANDLER)
    return load_object(path) if path else None


def crawler_process(settings: Settings) -> Any:
    """The kind of process that the `scrapy` command would choose."""
    on_asyncio = "asyncio" in (settings["TWISTED_REACTOR"] or "")
    name = "AsyncCrawlerProcess" if on_asyncio else "CrawlerProcess"
    return getattr(scrapy.crawler, name, scrapy.crawler.CrawlerProcess)(settings)


def _engine(crawler: Crawler) -> Any:
    return crawler.engine


def intercept_downloads(
    crawler: Crawler, send: Callable[[Request, Fetch], Coroutine[Any, Any, Response]]
) -> None:
    """Have `send` make each download, at the moment that it leaves its slot's queue.

    Middleware hooks run before that queue, where a request can sit for minutes, and offer no way to
    abandon a download. Scrapy has no public hook here.
    """
    handlers = _engine(crawler).downloader.handlers
    if hasattr(handlers, "download_request_async"):
        download = handlers.download_request_async
        handlers.download_request_async = lambda request: send(request, download)
    else:
        original = handlers.download_request

        async def deferred_download(request: Request) -> Response:
            return await maybe_deferred_to_future(original(request, crawler.spider))  # type: ignore[no-any-return]

        handlers.download_request = lambda request, spider: deferred_from_coro(
            send(request, deferred_download)
        )


def cancellable(
    download: Coroutine[Any, Any, Response], loop: asyncio.AbstractEventLoop | None
) -> tuple[Awaitable[Response], Callable[[], object]]:
    """The download, to be awaited at once, and a function that interrupts that await."""
    if loop is None:
        deferred = Deferred.fromCoroutine(download)
        return deferred, deferred.cancel
    task = asyncio.current_task(loop)
    assert task
    return download, task.cancel


def absorb_cancellation(loop: asyncio.AbstractEventLoop | None) -> None:
    if loop is not None and (uncancel := getattr(asyncio.current_task(loop), "uncancel", None)):
        uncancel()


def before_closing(crawler: Crawler, callback: Callable[[], None]) -> None:
    """`spider_closed` comes only after every request has ended, too late for those that wait."""
    slot = _engine(crawler)._slot
    close = slot.close

    def notify_and_close() -> Any:
        callback()
        return close()

    slot.close = notify_and_close


def close_spider(crawler: Crawler, reason: str) -> None:
    engine = _engine(crawler)
    if hasattr(engine, "close_spider_async"):
        deferred_from_coro(engine.close_spider_async(reason=reason))
    else:
        engine.close_spider(crawler.spider, reason)


def park(crawler: Crawler, request: Request) -> Callable[[], None]:
    """Let the crawl go on around a waiting request, until the returned function is called.

    The request stops counting towards CONCURRENT_REQUESTS, and starts counting towards its slot so
    that DownloaderAwarePriorityQueue turns to other sites.
    """
    engine = _engine(crawler)
    downloader = engine.downloader
    takes_spider = not hasattr(downloader.handlers, "download_request_async")
    _, slot = downloader._get_slot(request, *[crawler.spider] * takes_spider)
    allowance = 1 if downloader.total_concurrency else 0  # zero means no limit
    slot.active.add(request)
    downloader.total_concurrency += allowance
    engine._slot.nextcall.schedule()

    def unpark() -> None:
        slot.active.discard(request)
        downloader.total_concurrency -= allowance

    return unpark


def in_downloader(crawler: Crawler) -> set[Request]:
    return _engine(crawler).downloader.active  # type: ignore[no-any-return]


def take_environment_proxy(request: Request) -> None:
    """Remove a proxy that HttpProxyMiddleware took from `http_proxy`, and its login."""
    if request.meta.pop("_scheme_proxy", None):
        request.meta.pop("proxy", None)
        request.meta.pop("_auth_proxy", None)
        request.headers.pop(b"Proxy-Authorization", None)


def forget_failed_robots(crawler: Crawler, netloc: str) -> None:
    """Make Scrapy fetch a robots.txt again, instead of allowing everything for good."""
    middleware = crawler.get_downloader_middleware(RobotsTxtMiddleware)
    if middleware and middleware._parsers.get(netloc, ...) is None:
        del middleware._parsers[netloc]


def share_robots_parser(crawler: Crawler) -> None:
    """Of the requests that wait for a robots.txt, Scrapy 2.19 gives the rules only to the first.

    The rest get None and go unchecked, and after an outage there are many.
    """
    middleware: Any = crawler.get_downloader_middleware(RobotsTxtMiddleware)
    if middleware is None or not inspect.iscoroutinefunction(fetch := middleware.robot_parser):
        return

    async def robot_parser(request: Request, *args: Any) -> Any:
        if (parser := await fetch(request, *args)) is None:
            parser = middleware._parsers.get(urlparse_cached(request).netloc)
        return None if isinstance(parser, Deferred) else parser

    middleware.robot_parser = robot_parser


def decoded_body(response: Response, max_size: int) -> bytes:
    """The body as HttpCompressionMiddleware will decode it. Raises if that will fail."""
    decoder = HttpCompressionMiddleware.__new__(HttpCompressionMiddleware)
    encodings = response.headers.getlist(b"Content-Encoding")
    return decoder._handle_encoding(response.body, encodings, max_size)[0]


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
        handler = _engine(crawler).downloader.handlers._get_handler(scheme)
        pool = getattr(handler, "_pool", None)
        if type(pool) is HTTPConnectionPool:
            pool.__class__ = _TidyConnectionPool
