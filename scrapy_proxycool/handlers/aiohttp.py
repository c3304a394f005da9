"""Scrapy's aiohttp handler."""

from __future__ import annotations

from dataclasses import replace

from ..core.endpoint import Endpoint
from .base import Handler


class AiohttpHandler(Handler):
    name = "the aiohttp handler"
    schemes = frozenset({"direct", "http", "https"})
    login_in_url = True

    def proxy_url(self, endpoint: Endpoint) -> str:
        """aiohttp writes a login in Latin-1, so it is given one character for each byte."""
        if (endpoint.user + endpoint.password).isascii():
            return endpoint.url
        user, password = (part.decode("latin-1") for part in self.login(endpoint))
        return replace(endpoint, user=user, password=password).url
