"""Downloads a list from its provider, outside the pool. Errors never quote the URL."""

from __future__ import annotations

import base64
import http.client
import logging
import urllib.error
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from time import sleep, time
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from ..core.values import ConfigError
from .reader import Listing, check_size, doubt_from_name, parse, read_limited

logger = logging.getLogger(__name__)

TIMEOUT = 30.0
MAX_REDIRECTS = 10
MAX_PAGES = 100_000
FIRST_PAUSE = 5.0  # after a 429 that names no time; it doubles
MAX_PAGE_WAIT = 180.0
MAX_LIST_WAIT = 1800.0
# Where a provider's documentation says to connect when its API gives an entry no address.
GATEWAYS = {"proxy.webshare.io": "p.webshare.io"}


class _Throttled(Exception):
    def __init__(self, headers: Message) -> None:
        value = headers.get("Retry-After", "").strip()
        self.seconds: float | None = None
        with suppress(ValueError, OverflowError):
            if until := parsedate_tz(value):
                now = parsedate_tz(headers.get("Date", ""))
                self.seconds = mktime_tz(until) - (mktime_tz(now) if now else time())
            elif value.replace(".", "", 1).isdigit():
                self.seconds = float(value)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    # urllib would carry the headers along to any host.
    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def fetch_listing(
    url: str, headers: Mapping[str, str], scheme: str | None, format: str | None
) -> Listing:
    try:
        return _fetch_pages(url, dict(headers), scheme, format)
    except ConfigError:
        raise
    except urllib.error.URLError as error:
        raise ConfigError(f"it cannot be fetched: {type(error.reason).__name__}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ConfigError(f"it cannot be fetched: {type(error).__name__}") from None


def _fetch_pages(
    url: str, headers: dict[str, str], scheme: str | None, format: str | None
) -> Listing:
    parts = urlsplit(url)
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    home, size, seen = _origin(url), 0, set[str]()
    whole, patience = Listing(), MAX_LIST_WAIT
    gateway = GATEWAYS.get(parts.hostname or "")
    while url not in seen and len(seen) < MAX_PAGES:
        seen.add(url)
        url, data, waited = _get_patiently(url, headers, home, min(patience, MAX_PAGE_WAIT))
        patience -= waited
        page = parse(data, scheme, format, gateway)
        offset = len(whole.entries)
        whole.entries += [(offset + number, endpoint) for number, endpoint in page.entries]
        whole.unit = page.unit
        check_size(size := size + len(data), len(whole.entries))
        if not page.next_page:
            whole.doubt = doubt_from_name(
                f"{parts.path.rpartition('/')[2]} {parts.query}", whole, scheme
            )
            return whole
        url = urljoin(url, page.next_page)
    raise ConfigError("its 'next' pages never end")


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise ConfigError("it leads to something other than an http or https URL")
    return parts.scheme, parts.netloc.lower()


def _get_patiently(
    url: str, headers: dict[str, str], home: tuple[str, str], patience: float
) -> tuple[str, bytes, float]:
    """Wait out a 429. Also returns the seconds that this took."""
    waited = 0.0
    while True:
        try:
            return *_get(url, headers, home), waited
        except _Throttled as throttled:
            asked = throttled.seconds
        pause = FIRST_PAUSE + waited if asked is None else max(1.0, asked)
        if waited + pause > patience:
            raise ConfigError(
                "the server answered 429 (too many requests) for longer than can be waited out; "
                "ask it for larger pages, or raise PROXYCOOL_RELOAD_INTERVAL"
            )
        logger.info("The list at %s answered 429; asking again in %.0fs", home[1], pause)
        sleep(pause)
        waited += pause


def _get(url: str, headers: dict[str, str], home: tuple[str, str]) -> tuple[str, bytes]:
    opener = urllib.request.build_opener(_NoRedirects)
    for _ in range(MAX_REDIRECTS):
        origin = _origin(url)
        at_home = origin in (home, ("https", home[1]))
        request = urllib.request.Request(url, headers=headers if at_home else {})
        try:
            with opener.open(request, timeout=TIMEOUT) as response:
                check_size(response.length or 0)
                data = read_limited(response)
                if response.length:
                    raise ConfigError("its download was cut short")
                return url, data
        except urllib.error.HTTPError as error:
            with error:
                if error.code == 429:
                    raise _Throttled(error.headers) from None
                if error.code not in (301, 302, 303, 307, 308) or "Location" not in error.headers:
                    raise ConfigError(f"the server answered {error.code}") from None
                url = urljoin(url, error.headers["Location"])
    raise ConfigError("it redirects too many times")
