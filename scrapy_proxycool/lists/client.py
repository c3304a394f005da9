"""One HTTP request for a list, within a limit of time and size. Errors never quote the URL."""

from __future__ import annotations

import logging
import ssl
import threading
from collections.abc import Mapping
from concurrent.futures import wait
from time import monotonic
from typing import NamedTuple

import urllib3
from requests.utils import get_auth_from_url, get_environ_proxies, select_proxy
from urllib3 import exceptions

from ..core.values import ConfigError
from .reader import MAX_SECONDS, check_size
from .threads import in_thread

TIMEOUT = 30.0
LEAST_RATE = 1000  # bytes that earn a download one more second
# Cloudflare refuses the names of some libraries.
_HEADERS = {"User-Agent": "scrapy-proxycool", "Accept": "*/*", "Accept-Encoding": "gzip"}
_THREAD = "proxycool-list-download"

# urllib3 logs whole URLs, and ours may hold a token. Its other users keep their log.
for _part in ("connection", "connectionpool", "poolmanager", "response", "util.retry"):
    logging.getLogger(f"urllib3.{_part}").addFilter(
        lambda record: threading.current_thread().name != _THREAD
    )


class Unavailable(ConfigError):
    """A failure that may pass, so that it is worth asking again."""

    def __init__(self, why: str, retry_after: float | None = None) -> None:
        super().__init__(why)
        self.retry_after = retry_after


class Unreachable(Unavailable):
    """No server was found, which is also how a mistyped URL fails."""


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]  # whose names match in any case
    body: bytes  # read only on success


class Client:
    """Keeps its connections from one page to the next. It follows no redirect."""

    def __init__(self) -> None:
        self._managers: dict[str | None, urllib3.PoolManager] = {}

    def get(self, url: str, headers: Mapping[str, str]) -> Answer:
        # A socket's timeout starts afresh with each byte, so the time is kept from outside.
        started, body = monotonic(), bytearray()

        def time_left() -> float:
            return started + min(TIMEOUT + len(body) / LEAST_RATE, MAX_SECONDS) - monotonic()

        def download() -> Answer:
            with self._open(url, headers) as response:
                if 200 <= response.status < 300:
                    check_size(response.length_remaining or 0)
                    while chunk := response.read1(1 << 20):
                        body.extend(chunk)
                        check_size(len(body))
                        if time_left() <= 0:
                            raise TimeoutError
                return Answer(response.status, response.headers, bytes(body))

        answer = in_thread(download, _THREAD)
        try:
            while not wait([answer], time_left()).done:
                if time_left() <= 0:
                    raise TimeoutError
            return answer.result()
        except ConfigError:
            raise
        except (exceptions.HTTPError, OSError, ValueError) as error:
            raise _explained(error, is_begun=bool(body)) from None

    def close(self) -> None:
        for manager in self._managers.values():
            manager.clear()

    def _open(self, url: str, headers: Mapping[str, str]) -> urllib3.BaseHTTPResponse:
        proxy = select_proxy(url, get_environ_proxies(url))
        if proxy not in self._managers:
            self._managers[proxy] = _through(proxy) if proxy else urllib3.PoolManager()
        sent = urllib3.HTTPHeaderDict(_HEADERS)
        sent.update(headers)
        return self._managers[proxy].request(
            "GET",
            url,
            headers=sent,
            timeout=TIMEOUT,
            retries=False,
            redirect=False,
            preload_content=False,
        )


def _through(proxy: str) -> urllib3.ProxyManager:
    """For the proxy that `http_proxy` or `https_proxy` names."""
    url = proxy if "://" in proxy else f"http://{proxy}"
    user, password = get_auth_from_url(url)
    login = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}") if user else None
    return urllib3.ProxyManager(url, proxy_headers=login)


def _explained(error: Exception, *, is_begun: bool) -> ConfigError:
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in error.args):
        return ConfigError("its certificate does not verify; SSL_CERT_FILE names whom to trust")
    if isinstance(error, exceptions.ProxySchemeUnknown):
        return ConfigError("the environment names a proxy for it that is not an HTTP proxy")
    if isinstance(error, ValueError):
        return ConfigError("its URL or one of its headers is not valid")
    if isinstance(error, exceptions.NameResolutionError):
        return Unreachable("it cannot be fetched: its host's name was not found")
    if isinstance(error, exceptions.NewConnectionError):
        return Unreachable("it cannot be fetched: no connection could be made")
    if isinstance(error, TimeoutError | exceptions.TimeoutError):
        return Unavailable("its answer came too slowly, or not at all")
    if isinstance(error, exceptions.ProtocolError) and is_begun:
        return Unavailable("its download was cut short")
    return Unavailable(f"it cannot be fetched: {type(error).__name__}")
