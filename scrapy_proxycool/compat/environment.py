"""What HttpProxyMiddleware takes from `http_proxy`."""

from __future__ import annotations

from scrapy import Request


def take_environment_proxy(request: Request) -> None:
    """Remove a proxy that HttpProxyMiddleware took from `http_proxy`, and its login."""
    if request.meta.pop("_scheme_proxy", None):
        request.meta.pop("proxy", None)
        request.meta.pop("_auth_proxy", None)
        request.headers.pop(b"Proxy-Authorization", None)
