"""Downloads a list from its provider, outside the pool. Errors never quote the URL."""

from __future__ import annotations

import base64
import http.client
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from ..core.values import ConfigError
from .reader import Listing, check_size, parse, read_limited

TIMEOUT = 30.0
MAX_REDIRECTS = 10
MAX_PAGES = 100_000


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    # urllib would carry the headers along to any host.
    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def fetch_listing(url: str, headers: Mapping[str, str], scheme: str, format: str | None) -> Listing:
    try:
        return _fetch_pages(url, dict(headers), scheme, format)
    except ConfigError:
        raise
    except urllib.error.URLError as error:
        raise ConfigError(f"it cannot be fetched: {type(error.reason).__name__}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ConfigError(f"it cannot be fetched: {type(error).__name__}") from None


def _fetch_pages(url: str, headers: dict[str, str], scheme: str, format: str | None) -> Listing:
    parts = urlsplit(url)
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    home, size, seen = _origin(url), 0, set[str]()
    whole = Listing()
    while url not in seen and len(seen) < MAX_PAGES:
        seen.add(url)
        url, data = _get(url, headers, home)
        page = parse(data, scheme, format)
        offset = len(whole.entries)
        whole.entries += [(offset + number, endpoint) for number, endpoint in page.entries]
        whole.unit = page.unit
        check_size(size := size + len(data), len(whole.entries))
        if not page.next_page:
            return whole
        url = urljoin(url, page.next_page)
    raise ConfigError("its 'next' pages never end")


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise ConfigError("it leads to something other than an http or https URL")
    return parts.scheme, parts.netloc.lower()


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
                if error.code not in (301, 302, 303, 307, 308) or "Location" not in error.headers:
                    raise ConfigError(f"the server answered {error.code}") from None
                url = urljoin(url, error.headers["Location"])
    raise ConfigError("it redirects too many times")
