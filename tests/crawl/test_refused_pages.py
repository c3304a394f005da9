"""Answers that are kept from the spider, and from `scrapy fetch` and `scrapy shell`."""

import gzip

import pytest
from programs import scrapy
from spiders import LONG, Pages, assert_all_served, served, urls

from scrapy_proxycool.testing import Fault

COMMANDS = [["fetch"], ["fetch", "--no-redirect"], ["shell", "-c", "response.text"]]
ASYNC_SPIDER = """
import scrapy
class Shop(scrapy.Spider):
    name = "shop"
    async def response_is_ban(self, request, response): return False
"""


@pytest.fixture
def command(tmp_path, lab):
    def run(*arguments, **settings):
        settings = {
            "ADDONS": {"scrapy_proxycool.Addon": 500},
            "PROXYCOOL_PROXIES": lab.proxy_urls,
            "TELNETCONSOLE_ENABLED": False,
            "REMOTE_CONTROL_ENABLED": False,
            **settings,
        }
        (tmp_path / "scrapy.cfg").write_text("[settings]\ndefault = shop_settings\n")
        lines = (f"{name} = {value!r}\n" for name, value in settings.items())
        (tmp_path / "shop_settings.py").write_text("".join(lines))
        return scrapy(*arguments, cwd=tmp_path)

    return run


def test_a_damaged_body_is_fetched_again(lab):
    def script(hit):
        body = gzip.compress(f"<html><title>true {hit.path}</title></html>".encode())
        body = body[:10] + b"\xff" * 20 if hit.proxy < 2 else body
        return Fault.answer(200, body, {"Content-Encoding": "gzip"})

    lab.script = script
    crawl = lab.crawl(Pages, LONG, urls=urls(lab, 20))
    assert_all_served(crawl, urls(lab, 20))
    assert all(b"true" in item["body"] for item in served(crawl))


def test_a_page_without_an_ok_pattern_is_fetched_again(lab):
    lab.fail(Fault.answer(200, b"<html>One moment</html>"), proxies=[0, 1])
    crawl = lab.crawl(Pages, {"PROXYCOOL_OK_PATTERNS": ["<title>/p"]}, urls=urls(lab, 20))
    assert_all_served(crawl, urls(lab, 20))
    assert all(b"<title>" in item["body"] for item in served(crawl))


@pytest.mark.parametrize("arguments", [["crawl", "shop"], ["proxycool", "check"]])
def test_an_async_hook_is_refused(command, arguments, tmp_path):
    (tmp_path / "shop_spider.py").write_text(ASYNC_SPIDER)
    result = command(*arguments, SPIDER_MODULES=["shop_spider"])
    assert "Shop.response_is_ban is async" in result.stdout
    assert result.returncode == 1 or arguments[0] == "crawl"
    assert "Spider opened" not in result.stdout


@pytest.mark.parametrize("arguments", COMMANDS)
def test_fetch_and_shell_retry_a_ban(command, lab, arguments):
    bans = [Fault.answer(403, b"Go away"), Fault.answer(429, b"Go away")]
    lab.script = lambda hit: bans.pop() if bans else None
    output = command(*arguments, lab.url("/book")).stdout
    assert ("<title>/book</title>" in output, "Go away" in output) == (True, False), output


@pytest.mark.parametrize("arguments", COMMANDS[::2])
@pytest.mark.parametrize("proxies", [1, 4])
def test_fetch_and_shell_show_the_last_refusal(command, lab, arguments, proxies):
    lab.fail(Fault.answer(403, gzip.compress(b"Go away"), {"Content-Encoding": "gzip"}))
    result = command(*arguments, lab.url("/book"), PROXYCOOL_PROXIES=lab.proxy_urls[:proxies])
    assert "Go away" in result.stdout, result.stdout
    assert "Showing the last answer" in result.stdout
    assert (result.returncode, "Traceback" in result.stdout) == (0, False), result.stdout


def test_fetch_shows_an_error_page_that_is_no_ban(command, lab):
    lab.fail(Fault.answer(404, b"No such book"))
    output = command("fetch", lab.url("/book")).stdout
    assert ("No such book" in output, "Showing the last answer" in output) == (True, False)
