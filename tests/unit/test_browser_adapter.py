"""What can be shown of browser requests without a browser."""

import asyncio
from collections import defaultdict
from contextlib import nullcontext

import pytest
from scrapy import Request, Spider
from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler
from scrapy.crawler import Crawler
from scrapy.settings import Settings

from scrapy_proxycool import ConfigError, WaitExpired
from scrapy_proxycool.classify.browser import TIMED_OUT, BrowserError, classify_navigation
from scrapy_proxycool.compat.selfcheck import SelfCheck
from scrapy_proxycool.core.endpoint import DIRECT, parse_url
from scrapy_proxycool.core.outcome import NOTHING, Reach, Sign
from scrapy_proxycool.handlers import Handlers, contexts
from scrapy_proxycool.handlers.contexts import MAX_IDLE_CONTEXTS, Contexts, Profile
from scrapy_proxycool.handlers.playwright import PlaywrightHandler


def request(**meta):
    return Request("http://127.0.0.1/", meta={"playwright": True, **meta})


@pytest.mark.parametrize(
    ("failure", "sign", "cause", "reach"),
    [
        ("net::ERR_PROXY_CONNECTION_FAILED", Sign.PROXY_FAILED, "connection", Reach.PROXY),
        ("net::ERR_PROXY_CERTIFICATE_INVALID", Sign.PROXY_FAILED, "connection", Reach.PROXY),
        ("net::ERR_TUNNEL_CONNECTION_FAILED", Sign.UNREACHABLE, "destination_http", Reach.PROXY),
        ("net::ERR_SOCKS_CONNECTION_FAILED", Sign.BROKEN, "connection", Reach.PROXY),
        ("net::ERR_CERT_AUTHORITY_INVALID", Sign.BROKEN, "connection", Reach.HANDSHAKE),
        ("net::ERR_INVALID_HTTP_RESPONSE", Sign.BROKEN, "connection", Reach.SITE),
        ("NS_ERROR_NET_RESET", Sign.BROKEN, "connection", Reach.SITE),
        (TIMED_OUT, Sign.BROKEN, "connection", Reach.SITE),
    ],
)
def test_navigation_failures(failure, sign, cause, reach):
    outcome = classify_navigation(failure, in_body=False)
    assert (outcome.sign, outcome.cause, outcome.reach) == (sign, cause, reach)


@pytest.mark.parametrize("code", ["ABORTED", "FAILED", "UNSAFE_PORT", "TOO_MANY_REDIRECTS"])
def test_the_browsers_own_refusals_blame_nobody(code):
    assert classify_navigation(f"net::ERR_{code}", in_body=False) is NOTHING


def test_a_context_with_its_own_proxy_opts_out():
    own = {"proxy": {"server": "http://127.0.0.1:1"}}
    handler = PlaywrightHandler(Settings({"PLAYWRIGHT_CONTEXTS": {"early": own, "bare": None}}))
    assert handler.opts_out(request(playwright_context="early"))
    assert handler.opts_out(request(playwright_context="late", playwright_context_kwargs=own))
    assert handler.opts_out(request(playwright_context="late"))
    assert not handler.opts_out(request(playwright_context="bare"))
    assert handler.opts_out(request(playwright_context_kwargs=own))
    assert not handler.opts_out(request())


@pytest.mark.parametrize(
    ("installed", "is_refused"),
    [("1.9.2", True), ("1.64.1", True), ("1.65.2", True), ("1.65.3", False), ("1.100.0a1", False)],
)
def test_playwright_that_gives_logins_away_is_refused(installed, is_refused, tmp_path, monkeypatch):
    (tmp_path / "playwright-0.dist-info").mkdir()
    (tmp_path / "playwright-0.dist-info/METADATA").write_text(f"Version: {installed}\n")
    monkeypatch.syspath_prepend(tmp_path)
    handler, selfcheck = PlaywrightHandler(Settings()), SelfCheck(Crawler(Spider))
    monkeypatch.setattr(handler, "_attach", lambda crawler, scheme: None)  # it needs an engine
    handler.add_hooks(selfcheck, "https")
    refusal = pytest.raises(ConfigError, match=f"Playwright {installed} .*playwright>=1.65.3")
    with refusal if is_refused else nullcontext():
        asyncio.run(selfcheck.run())
    assert selfcheck.passed is not is_refused


def test_only_a_named_context_is_a_session():
    handler = PlaywrightHandler(Settings())
    assert handler.session_of(request(playwright_context="ann")) == "ann"
    assert handler.session_of(request(playwright_context="default")) is None


def test_socks_with_a_login_is_set_aside_and_plain_requests_keep_their_adapter():
    stand_in = type("ScrapyPlaywrightDownloadHandler", (HTTP11DownloadHandler,), {})
    handlers = Handlers(Settings({"DOWNLOAD_HANDLERS": {"https": stand_in}}))
    urls = ["http://a:b@127.0.0.1:1", "socks5h://127.0.0.1:2", "socks5://a:b@127.0.0.1:3"]
    endpoints = [DIRECT, *map(parse_url, urls)]
    usable, note = handlers.usable(endpoints)
    assert usable == endpoints[:3]
    assert "a browser cannot log in to a SOCKS proxy" in note
    assert handlers.for_request(request(), "https").renders
    assert handlers.for_request(request(), "http") is None
    assert handlers.for_request(request(playwright=False), "https").schemes >= {"http"}
    assert not handlers.for_request(request(playwright=False), "https").renders


class Closable:
    """A page or a context."""

    def __init__(self, context=None):
        self.context, self.closed, self.listeners = context, False, defaultdict(list)

    def on(self, event, listener):
        self.listeners[event].append(listener)

    once = on

    def is_closed(self):
        return self.closed

    async def close(self):
        self.closed = True
        for listener in self.listeners.pop("close", ()):
            listener(self)


class FakeBrowser:
    def __init__(self, limit=None):
        self.limit, self.made, self.pages = limit, {}, []

    @property
    def contexts(self):
        return {name: each for name, each in self.made.items() if not each.closed}

    @property
    def is_full(self):
        return len(self.contexts) == self.limit

    async def new_context(self, name, arguments):
        assert not self.is_full
        await asyncio.sleep(0)
        return self.made.setdefault(name, Closable())

    async def new_page(self, request, name, arguments):
        await asyncio.sleep(0)
        self.pages.append(Closable(self.contexts[name]))
        return self.pages[-1]


def via(number, **options):
    return Profile("default", {}, parse_url(f"127.0.0.1:{number + 1}"), **options)


async def settle():
    for _ in range(50):
        await asyncio.sleep(0)


def visit_all(browser, profiles):
    async def visit(pool, profile):
        page = await pool.new_page(request(), profile)
        await settle()
        assert not page.context.closed
        await page.close()

    async def main():
        pool = Contexts(browser, {})
        await asyncio.wait_for(asyncio.gather(*(visit(pool, each) for each in profiles)), 30)
        await settle()

    asyncio.run(main())


@pytest.mark.parametrize("limit", [1, 3])
def test_many_endpoints_share_few_contexts(limit):
    visit_all(browser := FakeBrowser(limit), [via(number % 7) for number in range(70)])
    assert len(browser.pages) == 70
    assert len(browser.made) == 7


def test_idle_contexts_are_bounded_without_a_limit():
    visit_all(browser := FakeBrowser(), map(via, range(100)))
    assert len(browser.contexts) == MAX_IDLE_CONTEXTS


def test_a_new_connection_takes_a_new_context():
    visit_all(browser := FakeBrowser(), [via(0, single_use=True)] * 3)
    assert (len(browser.made), browser.contexts) == (3, {})


def test_a_cancelled_request_leaves_no_page():
    async def main():
        pool = Contexts(browser := FakeBrowser(1), {})
        opening = asyncio.create_task(pool.new_page(request(), via(0)))
        await asyncio.sleep(0)
        opening.cancel()
        await settle()
        assert [page.closed for page in browser.pages] == [True]

    asyncio.run(main())


def test_a_crash_ends_the_wait_for_a_page():
    async def main():
        pool = Contexts(browser := FakeBrowser(1), {})
        browser.new_page = lambda *arguments: asyncio.Event().wait()
        opening = asyncio.create_task(pool.new_page(request(), via(0)))
        await settle()
        await next(iter(browser.contexts.values())).close()
        with pytest.raises(BrowserError):
            await asyncio.wait_for(opening, 30)

    asyncio.run(main())


def test_pages_that_are_never_closed_end_in_an_error(monkeypatch):
    monkeypatch.setattr(contexts, "MIN_PATIENCE", 0.01)

    async def main():
        pool = Contexts(FakeBrowser(1), {})
        held = await pool.new_page(request(playwright_include_page=True), via(0))
        with pytest.raises(WaitExpired, match="raise PLAYWRIGHT_MAX_CONTEXTS"):
            await pool.new_page(request(), via(1))
        assert not held.context.closed

    asyncio.run(main())
