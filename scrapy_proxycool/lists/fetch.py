"""Downloads a list from its provider, outside the pool. Errors never quote the URL."""

from __future__ import annotations

import base64
import logging
from collections.abc import Mapping
from contextlib import closing, nullcontext
from time import sleep
from urllib.parse import unquote, urljoin, urlsplit

from ..classify.delays import delay
from ..core.values import ConfigError, located
from .client import Answer, Client, Unavailable, Unreachable
from .paging import Pager
from .reader import Listing, check_size, doubt_from_name, parse

logger = logging.getLogger(__name__)

MAX_REDIRECTS = 10
FIRST_PAUSE = 5.0  # after a failure that names no time; it doubles
MAX_PAGE_WAIT = 180.0
MAX_LIST_WAIT = 1800.0
MAX_FIRST_WAIT = 15.0  # for a server that has yet to be reached at all
REDIRECTS = {301, 302, 303, 307, 308}
NO_SUCH_PAGE = {400, 401, 403, 404, 416, 422}
PASSING = {408, 425, 429, *range(500, 600)} - {501, 505}
# Where a provider's documentation says to connect when its API gives an entry no address.
GATEWAYS = {"proxy.webshare.io": "p.webshare.io"}


class _NotFound(ConfigError):
    """The end of the list, if the page's URL was only our guess."""


def fetch_listing(
    url: str,
    headers: Mapping[str, str],
    scheme: str | None,
    format: str | None,
    *,
    name: str,
    patience: float,
) -> Listing:
    """`name` stands for the URL in the log. The pauses between tries add up to `patience`."""
    try:
        with closing(Client()) as client:
            return _read_pages(_Provider(client, url, headers, name, patience), scheme, format)
    except ConfigError:
        raise
    except ValueError:
        raise ConfigError("its URL, or one that it leads to, is not valid") from None


def _read_pages(provider: _Provider, scheme: str | None, format: str | None) -> Listing:
    parts, pager = urlsplit(provider.url), Pager(provider.url)
    gateway = GATEWAYS.get(parts.hostname or "")
    whole, size = Listing(), 0
    while pager.url:
        with located(f"page {len(whole.pages) + 1}") if whole.pages else nullcontext():
            try:
                found_at, answer = provider.get(pager.url)
            except _NotFound:
                if pager.is_guess:
                    break
                raise
            page = parse(answer.body, scheme, format, gateway)
        if pager.turn(page, found_at, answer.headers):
            whole.add_page(page)
        check_size(size := size + len(answer.body), len(whole.entries))
    name = f"{parts.path.rpartition('/')[2]} {parts.query}"
    whole.doubts += filter(None, [doubt_from_name(name, whole, scheme), pager.shortfall])
    return whole


class _Provider:
    """Gets each page, through redirects and passing failures. Only its own host sees its login."""

    def __init__(
        self, client: Client, url: str, headers: Mapping[str, str], name: str, patience: float
    ) -> None:
        self._client, self._headers, self._name = client, dict(headers), name
        parts = urlsplit(url)
        if parts.username is not None:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self._home = _origin(self.url)
        self._patience, self._waited = patience, 0.0
        self._was_reached = False

    def get(self, url: str) -> tuple[str, Answer]:
        """Also returns the URL at which the redirects ended."""
        waited = 0.0
        while True:
            try:
                return self._follow(url)
            except Unavailable as error:
                pause = self._pause_after(error, waited)
                level = logging.INFO if self._waited else logging.WARNING
                logger.log(level, "%s: %s; asking again in %.0fs", self._name, str(error), pause)
            sleep(pause)
            waited += pause
            self._waited += pause

    def _pause_after(self, error: Unavailable, waited: float) -> float:
        """`waited` is the time that this page has cost so far. Raises if there is none left."""
        self._was_reached |= not isinstance(error, Unreachable)
        limit = MAX_PAGE_WAIT if self._was_reached else MAX_FIRST_WAIT
        pause = FIRST_PAUSE + waited if error.retry_after is None else max(1.0, error.retry_after)
        if pause > min(self._patience - self._waited, limit - waited):
            raise ConfigError(f"{error}, for longer than can be waited out") from None
        return pause

    def _follow(self, url: str) -> tuple[str, Answer]:
        for _ in range(MAX_REDIRECTS):
            at_home = _origin(url) in (self._home, ("https", self._home[1]))
            answer = self._client.get(url, self._headers if at_home else {})
            self._was_reached = True
            if 200 <= answer.status < 300:
                return url, answer
            why = f"the server answered {answer.status}"
            if answer.status in PASSING:
                headers = answer.headers
                wait = delay(headers.get("Retry-After", "").strip(), headers.get("Date", ""))
                raise Unavailable(why, wait)
            if answer.status not in REDIRECTS or "Location" not in answer.headers:
                raise _NotFound(why) if answer.status in NO_SUCH_PAGE else ConfigError(why)
            url = urljoin(url, answer.headers["Location"])
        raise ConfigError("it redirects too many times")


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise ConfigError("it leads to something other than an http or https URL")
    return parts.scheme, parts.netloc.lower()
