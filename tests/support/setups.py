"""The settings that choose each download handler and reactor of the installed Scrapy."""

from importlib.util import find_spec

_HANDLERS = "scrapy.core.downloader.handlers"


def using(path):
    return {"DOWNLOAD_HANDLERS": {"http": path, "https": path}}


SETUPS = {
    "default": {},
    "no-asyncio": {"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"},
    "impersonate": using("scrapy_impersonate.ImpersonateDownloadHandler"),
}
if find_spec(f"{_HANDLERS}._aiohttp"):
    SETUPS["aiohttp"] = using(f"{_HANDLERS}._aiohttp.AiohttpDownloadHandler")
if find_spec(f"{_HANDLERS}._base_streaming"):  # before that, httpx ignored proxies
    SETUPS["httpx"] = using(f"{_HANDLERS}._httpx.HttpxDownloadHandler")
    SETUPS["no-reactor"] = {"TWISTED_REACTOR_ENABLED": False}
# One setup for each HTTP client.
CLIENTS = [name for name in SETUPS if not name.startswith("no-")]
# The other handlers ignore these keys.
META = {"impersonate": "chrome", "impersonate_args": {"verify": False}}
