"""Scrapy's httpx handler."""

from __future__ import annotations

import logging

from scrapy.settings import BaseSettings

from .base import Handler


def _omits_login(record: logging.LogRecord) -> bool:
    return "auth=" not in record.getMessage()


class HttpxHandler(Handler):
    name = "the httpx handler"
    schemes = frozenset({"http", "https", "socks5", "socks5h"})
    login_in_url = True

    def __init__(self, settings: BaseSettings) -> None:
        super().__init__(settings)
        # httpcore logs each SOCKS login at DEBUG, which is Scrapy's default level.
        for name in ("httpcore.socks", "httpcore2.socks"):
            logging.getLogger(name).addFilter(_omits_login)
