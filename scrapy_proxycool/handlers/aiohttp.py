"""Scrapy's aiohttp handler."""

from .base import Handler


class AiohttpHandler(Handler):
    name = "the aiohttp handler"
    schemes = frozenset({"http", "https"})
    login_in_url = True
