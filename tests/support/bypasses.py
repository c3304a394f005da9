"""Components that could take a request past its proxy, and some that do not."""

import inspect
import urllib.request

from scrapy.core.downloader import Downloader
from scrapy.core.downloader.handlers import DownloadHandlers
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro

ASYNC_HANDLERS = hasattr(DownloadHandlers, "download_request_async")
DOWNLOAD = "download_request_async" if ASYNC_HANDLERS else "download_request"


class _Calls(Downloader):
    """A downloader that makes each download by `self.call`."""

    if inspect.iscoroutinefunction(Downloader._download):

        async def _download(self, slot, request):
            return await self.call(request)

    else:

        def _download(self, slot, request, spider):
            from scrapy.utils.defer import mustbe_deferred

            return mustbe_deferred(self.call, request, spider)


class BindsEarly(_Calls):
    def __init__(self, crawler):
        super().__init__(crawler)
        self.call = getattr(self.handlers, DOWNLOAD)


class Detours(_Calls):
    """Goes the way that the path names. None of them can be seen at start-up."""

    def __init__(self, crawler):
        super().__init__(crawler)
        self.ways = {
            "early": getattr(self.handlers, DOWNLOAD),
            "own": getattr(DownloadHandlers(crawler), DOWNLOAD),
            "copy": lambda request, *spider: self.ways["usual"](request.copy(), *spider),
            "usual": lambda *arguments: getattr(self.handlers, DOWNLOAD)(*arguments),
        }

    def call(self, request, *spider):
        return self.ways[request.url.rpartition("/")[2]](request, *spider)


class _Handler:
    lazy = True

    async def close(self):
        pass

    if ASYNC_HANDLERS:

        async def download_request(self, request):
            return await self.answer(request)

    else:

        def download_request(self, request, spider):
            return deferred_from_coro(self.answer(request))


class IgnoresProxy(_Handler):
    async def answer(self, request):
        with urllib.request.urlopen(request.url) as page:
            return Response(request.url, body=page.read())


class ReplacesHandlers:
    def update_settings(self, settings):
        settings["DOWNLOAD_HANDLERS"].update({"http": IgnoresProxy}, "cmdline")


class Simulated(_Handler):
    """Answers with the proxy of each request so far."""

    def __init__(self):
        self.proxies = []

    async def answer(self, request):
        self.proxies.append(request.meta["proxy"])
        return Response(request.url, body=" ".join(self.proxies).encode())
