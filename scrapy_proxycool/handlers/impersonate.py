"""scrapy-impersonate, which downloads with libcurl and never reuses a connection."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from urllib.parse import quote
from urllib.request import getproxies_environment

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.responsetypes import responsetypes
from scrapy.settings import BaseSettings

from ..compat.selfcheck import HookFailed, SelfCheck
from ..core.endpoint import Endpoint
from ..doors.handler import Fetch
from .base import Handler
from .transfer import Transfer
from .twisted import TwistedHandler

_ARGUMENTS, _OPTIONS = "impersonate_args", "impersonate_curl_options"


class ImpersonateHandler(Handler):
    name = "scrapy-impersonate"
    login_in_url = True

    def __init__(self, settings: BaseSettings) -> None:
        super().__init__(settings)
        self._default = TwistedHandler(settings)
        self._verify = settings.getbool("DOWNLOAD_VERIFY_CERTIFICATES")
        self._max_size = settings.getint("DOWNLOAD_MAXSIZE")
        if not settings.getpriority("HTTPPROXY_AUTH_ENCODING"):
            self._encoding = "utf-8"  # as curl users expect, unless the project has chosen

    def add_hooks(self, selfcheck: SelfCheck, scheme: str) -> None:
        super().add_hooks(selfcheck, scheme)
        selfcheck.add("keep libcurl from reading proxy variables", _check_takes_options)

    def opts_out(self, request: Request) -> bool:
        # An option is named by a string, in either case, or by a member of CurlOpt.
        return any(
            value and str(getattr(key, "name", key)).lower() in ("proxy", "proxies")
            for place in (_ARGUMENTS, _OPTIONS)
            for key, value in request.meta.get(place, {}).items()
        )

    def proxy_url(self, endpoint: Endpoint) -> str:
        if (endpoint.user + endpoint.password).isascii():
            return endpoint.url
        login = ":".join(quote(part, safe="") for part in self.login(endpoint))
        return endpoint.address.replace("://", f"://{login}@")

    async def send(self, transfer: Transfer, fetch: Fetch) -> Response:
        """Only now is it known who downloads: a later middleware may have chosen a browser."""
        meta = transfer.request.meta
        if meta.get("impersonate"):
            return await super().send(transfer, fetch)
        if self._default.carries(transfer.endpoint):
            return await self._default.send(transfer, fetch)
        # Only libcurl can use this proxy. It goes undisguised, on the default handler's terms.
        limit = {"maxfilesize_large": meta.get("download_maxsize", self._max_size)}
        plain = {_ARGUMENTS: {"impersonate": None, "verify": self._verify}, _OPTIONS: limit}
        with _meanwhile(meta, {"impersonate": True, **plain}):
            return await super().send(transfer, fetch)

    async def fetch(self, transfer: Transfer, fetch: Fetch) -> Response:
        """The handler ignores DOWNLOAD_TIMEOUT and sends no signals, so curl is asked."""
        request, meta, chunks = transfer.request, transfer.request.meta, list[bytes]()

        def received(data: bytes) -> int:
            transfer.first_byte = transfer.first_byte or transfer.now()
            transfer.connected = True
            transfer.body_bytes += len(data)
            chunks.append(data)
            return len(data)

        ours = {"timeout": transfer.timeout, "content_callback": received}
        arguments = {**ours, **meta.get(_ARGUMENTS, {}), "proxy": meta["proxy"], "proxies": None}
        # Empty values override http_proxy and its kin, and NO_PROXY.
        options = {**meta.get(_OPTIONS, {}), "proxy": meta["proxy"] or "", "noproxy": ""}
        try:
            with _meanwhile(meta, {_ARGUMENTS: arguments, _OPTIONS: options}):
                response = await fetch(request)
        except OSError as error:
            if hasattr(partial := getattr(error, "response", None), "request_size"):
                transfer.counted_bytes = partial.request_size + partial.response_size  # type: ignore[union-attr]
            raise
        transfer.connected = True
        if "impersonate_response_bytes" in meta:
            transfer.counted_bytes = (
                meta["impersonate_request_bytes"] + meta["impersonate_response_bytes"]
            )
        if not chunks:
            return response
        body = b"".join(chunks)
        cls = responsetypes.from_args(headers=response.headers, url=response.url, body=body)
        return cls(response.url, response.status, response.headers, body, response.flags, request)


@contextmanager
def _meanwhile(meta: dict[str, Any], values: dict[str, Any]) -> Iterator[None]:
    before = {key: meta[key] for key in values if key in meta}
    meta.update(values)
    try:
        yield
    finally:
        for key in values:
            meta.pop(key, None)
        meta.update(before)


def _check_takes_options(crawler: Crawler) -> None:
    if not (variables := getproxies_environment()):
        return
    parser = getattr(import_module("scrapy_impersonate.parser"), "CurlOptionsParser", None)
    sample = Request("data:,", meta={_OPTIONS: {"noproxy": ""}})
    if not (parser and parser(sample).as_dict()):
        names = ", ".join(f"{name}_proxy" for name in variables)
        raise HookFailed(f"scrapy-impersonate ignores {_OPTIONS}; upgrade it, or unset {names}")
