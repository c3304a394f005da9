"""Spiders that drive a real browser. Importing them needs scrapy-playwright."""

import asyncio
import os
import select
import signal
import socket
from unittest.mock import patch

import scrapy
from programs import find
from scrapy_playwright.page import PageMethod
from spiders import Pages

import scrapy_proxycool as proxycool
from scrapy_proxycool.handlers.playwright import PlaywrightHandler

SEND = PlaywrightHandler.send
HANDLER = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"
# Keeps the browser's own traffic on this machine.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
]

ASK_STUN = """async urls => {
    const peer = new RTCPeerConnection({iceServers: [{urls}]});
    peer.createDataChannel("data");
    await peer.setLocalDescription();
    await new Promise(done => setTimeout(done, 1000));
}"""


def browser_settings():
    return {
        "DOWNLOAD_HANDLERS": {"http": HANDLER, "https": HANDLER},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": find("chromium"), "args": QUIET},
    }


async def kill_browser(page):
    session = await page.context.browser.new_browser_cdp_session()
    processes = (await session.send("SystemInfo.getProcessInfo"))["processInfo"]
    os.kill(next(each["id"] for each in processes if each["type"] == "browser"), signal.SIGKILL)
    await page.wait_for_selector("#never")


class Steps(Pages):
    """Runs one of its methods, whose assertions end up in the log if they fail."""

    async def start(self):
        yield scrapy.Request("data:,", self.run)

    async def run(self, response):
        await getattr(self, self.steps)()
        yield {"finished": True}

    async def get(self, path, via=None, **meta):
        meta = {"playwright": True, **meta}
        if via is not None:
            meta["proxycool"] = {"tags": [via]}
        request = scrapy.Request(self.site + path, meta=meta)
        return await self.crawler.engine.download_async(request)

    async def error(self, path, via=None, **meta):
        try:
            await self.get(path, via, **meta)
        except Exception as error:
            return error
        raise AssertionError(f"{path} was served")

    async def hold(self, path, via=None, **meta):
        response = await self.get(path, via, playwright_include_page=True, **meta)
        return response.meta["playwright_page"], proxycool.provenance(response)["endpoint"]

    async def contexts(self):
        # A named context keeps its arguments, cookies and proxy, though it gave up its place.
        page, first = await self.hold("/login", playwright_context="ann")
        await page.close()
        await asyncio.gather(*(self.get(f"/shared/{tag}", tag) for tag in "abc"))
        await self.get("/ann/evicted", playwright_context="ann")

        # Contexts are reused. So is a page, unless its proxy changes.
        page, _ = await self.hold("/login?a", "a")
        beside, _ = await self.hold("/beside", "a")
        assert beside.context is page.context
        await beside.close()
        assert (await self.hold("/again", "a", playwright_page=page))[0] is page
        await self.get("/elsewhere", "b", playwright_page=page)
        assert page.is_closed()

        # A held page outlives its endpoint, while the session moves on with its cookies.
        page, _ = await self.hold("/ann/held", playwright_context="ann")
        proxycool.disable(self.crawler, first, reason="for the test")
        read = PageMethod("evaluate", "localStorage.basket")
        await self.get("/ann/moved", playwright_context="ann", playwright_page_methods=[read])
        assert read.result == "full"
        assert await page.title() == "/ann/held"
        async with page.context.expect_event("close"):
            await page.close()

        # The pool's idle contexts make room for those that opt out.
        own = {"playwright_context": "own"}
        await self.get("/own/first", playwright_context_kwargs={"proxy": self.own_proxy}, **own)
        await self.get("/own/second", **own)
        out = await self.get("/out", proxycool=False, playwright_include_page=True)
        for refused in (
            {"playwright_page": out.meta["playwright_page"]},
            {"playwright_context_kwargs": {"user_data_dir": self.folder}},
            {"proxy": self.own_proxy["server"]},
        ):
            assert isinstance(await self.error("/refused", **refused), proxycool.CannotCarry)

    async def countries(self):
        for path in ("/de", "/fr", "/de/again"):
            await self.get(path, playwright_context="shop", proxycool={"country": path[1:3]})

    async def webrtc(self):
        with socket.socket(type=socket.SOCK_DGRAM) as stun:
            stun.bind(("127.0.0.1", 0))
            ask = PageMethod("evaluate", ASK_STUN, f"stun:127.0.0.1:{stun.getsockname()[1]}")
            await self.get("/call", playwright_page_methods=[ask])
            assert select.select([stun], [], [], 0)[0] == []

    async def failures(self):
        slow = [PageMethod("wait_for_timeout", 2500)]
        with patch.object(PlaywrightHandler, "send", autospec=True, side_effect=SEND) as send:
            await self.get("/slow", playwright_page_methods=slow, download_timeout=2)
        transfer = send.call_args.args[1]
        assert transfer.started < transfer.answered_at <= transfer.now() - 2.5
        assert transfer.body_bytes < transfer.counted_bytes < 2000
        assert 50_000 < transfer.extra_bytes < 60_000

        missing = [PageMethod("wait_for_selector", "#never", timeout=100)]
        error = await self.error("/selector", playwright_page_methods=missing)
        assert type(error).__name__ == "TimeoutError"
        broken = [PageMethod(lambda page: open(self.folder))]  # noqa: PTH123, SIM115
        error = await self.error("/method", playwright_page_methods=broken, dont_retry=True)
        assert isinstance(error, IsADirectoryError)

        crashes = [kill_browser]
        crash = [PageMethod(lambda page: crashes.pop()(page) if crashes else None)]
        await self.get("/crash", playwright_page_methods=crash)
        stats = self.crawler.stats.get_stats()
        assert stats["playwright/browser_count"] == 2
        assert [name for name in stats if name.startswith("proxycool/failures")] == []

        # A block page makes the page method fail, and its page must not keep the only context.
        wanted = [PageMethod("wait_for_selector", "p", timeout=1500)]
        page, _ = await self.hold("/blocked-once", playwright_page_methods=wanted)
        await page.close()
        assert self.crawler.stats.get_value("proxycool/failures/destination_http") == 1
