"""The one line for settings.py."""

from __future__ import annotations

from contextlib import suppress

from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from .config import PRIORITY, is_enabled
from .contracts import CONTRACTS
from .core.values import ConfigError
from .crawl.countries import CountryInheritance, CountryJars
from .doors.install import wrap_components
from .doors.settings import component_classes
from .items import ProvenanceMiddleware
from .middleware import ProxyCoolMiddleware
from .sessions import SessionInheritance, SessionJars

COOKIES_PRIORITY = 700  # in Scrapy's defaults
WEBRTC_POLICY = "webrtc-ip-handling-policy"


class Addon:
    @classmethod
    def update_pre_crawler_settings(cls, settings: BaseSettings) -> None:
        for contract in CONTRACTS:
            settings.setdefault_in_component_priority_dict("SPIDER_CONTRACTS", contract, 500)

    def update_settings(self, settings: BaseSettings) -> None:
        present = component_classes(settings, "DOWNLOADER_MIDDLEWARES")
        if not any(issubclass(each, ProxyCoolMiddleware) for each in present):
            settings.setdefault_in_component_priority_dict(
                "DOWNLOADER_MIDDLEWARES", ProxyCoolMiddleware, PRIORITY
            )
        with suppress(ConfigError):  # which the middleware reports
            if is_enabled(settings):
                wrap_components(settings)
                _add_countries(settings)
                _add_sessions(settings)
                _confine_webrtc(settings)
        if settings.get("PROXYCOOL_ITEM_FIELD"):
            # Near the engine, so that it also sees the items that other middlewares add.
            settings.setdefault_in_component_priority_dict(
                "SPIDER_MIDDLEWARES", ProvenanceMiddleware, 40
            )


def _add_countries(settings: BaseSettings) -> None:
    add = settings.setdefault_in_component_priority_dict
    # Just before the cookies, so that any other jar has been named by then.
    add("DOWNLOADER_MIDDLEWARES", CountryJars, _cookies_priority(settings) - 1)
    # Near the spider, so that middlewares that take fingerprints see the country.
    add("SPIDER_MIDDLEWARES", CountryInheritance, 950)


def _add_sessions(settings: BaseSettings) -> None:
    add = settings.setdefault_in_component_priority_dict
    # Before the countries' jars, since a session's jar wins.
    add("DOWNLOADER_MIDDLEWARES", SessionJars, _cookies_priority(settings) - 2)
    add("SPIDER_MIDDLEWARES", SessionInheritance, 940)


def _confine_webrtc(settings: BaseSettings) -> None:
    """Or a page in Chromium could send UDP past the proxy, and so learn our own address."""
    name = "PLAYWRIGHT_LAUNCH_OPTIONS"
    options = settings.getdict(name)
    arguments = list(options.get("args") or ())
    is_remote = settings.get("PLAYWRIGHT_CDP_URL") or settings.get("PLAYWRIGHT_CONNECT_URL")
    is_chromium = (settings.get("PLAYWRIGHT_BROWSER_TYPE") or "chromium") == "chromium"
    if is_chromium and not is_remote and not any(WEBRTC_POLICY in each for each in arguments):
        # The full browser reads the first, and its headless shell the second.
        arguments += [f"--{each}{WEBRTC_POLICY}=disable_non_proxied_udp" for each in ("", "force-")]
        settings.set(name, {**options, "args": arguments}, settings.getpriority(name) or 0)


def _cookies_priority(settings: BaseSettings) -> int:
    """The user may have moved Scrapy's middleware, or put a subclass in its place."""
    for path, priority in settings.getdict("DOWNLOADER_MIDDLEWARES").items():
        kind = None if priority is None else load_object(path)
        if isinstance(kind, type) and issubclass(kind, CookiesMiddleware):
            return int(priority)
    return COOKIES_PRIORITY
