"""The download handler: it acts out the world's replies as Scrapy's default handler would."""

import asyncio
import math
from urllib.parse import urlsplit

import scrapy
from scrapy import exceptions, signals
from scrapy.core.downloader.handlers.http11 import TunnelError
from scrapy.http import Headers
from scrapy.responsetypes import responsetypes
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet import error
from twisted.python.failure import Failure
from twisted.web.client import ResponseNeverReceived

from . import clock
from .faults.logins import ENTER, FORM
from .world import ROBOTS, Break, Page, Visit

# Later versions of Scrapy wrap Twisted's exceptions in their own.
Refused = getattr(exceptions, "DownloadConnectionRefusedError", error.ConnectionRefusedError)
TimedOut = getattr(exceptions, "DownloadTimeoutError", error.TimeoutError)


def reset():
    lost = ResponseNeverReceived([Failure(error.ConnectionLost())])
    if not hasattr(exceptions, "DownloadFailedError"):
        return lost
    wrapped = exceptions.DownloadFailedError(str(lost))
    wrapped.__cause__ = lost
    return wrapped


class Network:
    lazy = False

    def __init__(self, crawler):
        self.crawler, self.trace = crawler, crawler.spider.trace
        self.world = self.trace.world
        self.proxies = {proxy.address: proxy for proxy in self.world.proxies}
        moved = [page.moved_to for page in self.world.pages if page.moved_to]
        # Of the pages that share a URL, the first stands for it.
        self.pages = {page.url: page for page in [*reversed(self.world.pages), *moved]}

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def page_for(self, request):
        number = request.cb_kwargs.get("number")
        if number is not None and self.world.pages[number].url == request.url:
            return self.world.pages[number]
        url = urlparse_cached(request)
        return self.pages.setdefault(request.url, Page(url.hostname, url.path))

    def is_wanted(self, request, page):
        """By the spider or Scrapy. If not, it is the plugin's own, whatever its headers say."""
        has_ended = (page.moved_from or page) in self.crawler.spider.done
        is_login = page.path == FORM or page.path.startswith(ENTER)
        return page.path == ROBOTS or is_login or (request.errback is not None and not has_ended)

    async def download(self, request):
        page = self.page_for(request)
        address = urlsplit(request.meta.get("proxy") or "").netloc.rpartition("@")[2]
        visit = Visit(self.proxies.get(address), page, clock.now(), request.method)
        visit.cookies = (request.headers.get("Cookie") or b"").decode()
        visit.no_cache = b"no-cache" in (request.headers.get("Cache-Control") or b"")
        visit.own = visit.no_cache or not self.is_wanted(request, page)
        self.trace.visits.append(visit)
        self.world.answer(visit)
        try:
            return await self.act_out(visit, request)
        finally:
            visit.end = clock.now()

    async def act_out(self, visit, request):
        reply, deadline = visit.reply, visit.start + request.meta["download_timeout"]

        async def spend(seconds):
            left = deadline - clock.now()
            await asyncio.sleep(min(seconds, left))
            if seconds > left:
                raise TimedOut(f"Getting {request.url} took too long")

        await spend(math.inf if reply.breaks is Break.HANG else reply.wait)
        if reply.breaks is Break.REFUSED:
            raise Refused
        if reply.breaks is Break.RESET:
            raise reset()
        if reply.breaks is Break.TUNNEL:
            answer = {"status": reply.status, "reason": b"No"}
            raise TunnelError(
                f"Could not open CONNECT tunnel with proxy {visit.proxy.address} [{answer!r}]"
            )

        request.meta["download_latency"] = reply.wait
        body, size = reply.body, len(reply.body)
        headers = Headers({"Content-Type": "text/html; charset=utf-8", **reply.headers})
        self.tell(signals.headers_received, request, headers=headers, body_length=size)
        if reply.breaks is Break.STALL:
            await spend(math.inf)
        chunks = math.ceil(reply.streams) or 1
        for number in range(1, chunks + 1):
            if reply.streams:
                await spend(reply.streams / chunks)
            data = body[visit.received : size * number // chunks]
            visit.received += len(data)
            self.tell(signals.bytes_received, request, data=data)
        visit.answered = True
        response_class = responsetypes.from_headers(headers)
        flags = [] if reply.has_length else ["partial"]
        return response_class(request.url, reply.status, headers, body, flags)

    def tell(self, signal, request, **arguments):
        spider = self.crawler.spider
        self.crawler.signals.send_catch_log(signal, request=request, spider=spider, **arguments)

    if scrapy.version_info >= (2, 14):
        download_request = download

        async def close(self):
            pass

    else:

        def download_request(self, request, spider):
            return deferred_from_coro(self.download(request))
