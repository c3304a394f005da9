"""The one line for settings.py."""

from __future__ import annotations

from contextlib import suppress

from scrapy.settings import BaseSettings

from .config import PRIORITY, is_enabled
from .contracts import CONTRACTS
from .core.values import ConfigError
from .doors.install import wrap_components
from .doors.settings import component_classes
from .items import ProvenanceMiddleware
from .middleware import ProxyCoolMiddleware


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
        if settings.get("PROXYCOOL_ITEM_FIELD"):
            # Near the engine, so that it also sees the items that other middlewares add.
            settings.setdefault_in_component_priority_dict(
                "SPIDER_MIDDLEWARES", ProvenanceMiddleware, 40
            )
