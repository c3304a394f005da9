"""Finds the next page of a list, and notices when there is more than can be found."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urljoin, urlsplit

from requests.utils import parse_header_links

from ..core.values import ConfigError
from .documents import plain_name
from .reader import Listing

MAX_PAGES = 100_000

# Names as `plain_name` spells them.
_NEXT = ("next", "nexturl", "nextlink", "nextpage", "nextpageurl")
# With the parameter in which each is usually sent back.
_CURSORS = {"nextcursor": "cursor", "nexttoken": "nextToken", "nextpagetoken": "pageToken"}
_MORE = (*_NEXT, *_CURSORS, "hasmore", "hasnext", "hasnextpage")
_NO = ("none", "null", "false", "0", "")
_PAGE = ("page", "currentpage", "pagenumber", "pagenum", "pageno", "pageindex")
_PAGES = ("totalpages", "pages", "pagecount", "lastpage")
_NUMBERED = (*_PAGES, "nextpage", "perpage", "pagesize")  # any of these shows that pages count
_OFFSET = ("offset", "skip")
_TOTAL = ("total", "totalcount", "totalitems", "totalrecords", "totalresults", "count")


class Pager:
    def __init__(self, url: str) -> None:
        self.url: str | None = url  # of the page to read next; None at the end
        self.shortfall: str | None = None  # a warning, if the list has more than was read
        self._urls = {url}
        self._contents: set[int] = set()
        self._records = 0
        self._first_number = 1  # some lists count their pages from 0
        self._is_linked = False  # then the lack of a link is the end, whatever the totals say
        self.is_guess = False  # we made up `url`, which the server may not understand

    def turn(self, page: Listing, found_at: str, headers: Mapping[str, str]) -> bool:
        """Move on from the page that `url` gave. Returns whether it belongs to the list."""
        assert self.url
        content = hash(tuple(page.entries))
        if self.is_guess and (not page.entries or content in self._contents):
            self.url = None
            return False
        self._contents.add(content)
        self._records += (records := len({number for number, _ in page.entries}))
        said = _from_headers(headers) | page.envelope
        link = _link(headers, said)
        counted = self._count_on(self.url, said, records)
        self._is_linked |= bool(link)
        self.is_guess = not self._is_linked
        self.url = counted if self.is_guess else link and urljoin(found_at, link)
        if self.url in self._urls or len(self._urls) >= MAX_PAGES:
            raise ConfigError("its 'next' pages never end")
        if self.url:
            self._urls.add(self.url)
        return True

    def _count_on(self, url: str, said: Mapping[str, Any], records: int) -> str | None:
        """The URL with the next page number, offset or cursor, if the list says it has more."""
        query = dict(parse_qsl(urlsplit(url).query))
        asked = {plain_name(name): value for name, value in query.items()}
        number, offset = (_number(names, said, asked) for names in (_PAGE, _OFFSET))
        cursor = _cursor(said, query)
        if number is None and offset is None and not cursor and _number(_NUMBERED, said, asked):
            number = 1
        if number == 0:
            self._first_number = 0
        self.shortfall = None
        if not self._has_more(said, number):
            return None
        self.shortfall = (
            f"it says that it has more than the {self._records:,} entries that could be read; "
            "ask it for one large page, or read it in a callable"
        )
        # Where a list gives both, the user's own URL shows which one the server reads.
        if number is not None and asked.keys().isdisjoint(_OFFSET):
            return _with(url, _spelling(_PAGE, query), number + 1)
        if offset is not None:
            return _with(url, _spelling(_OFFSET, [*query, *said]), offset + records)
        following = _with(url, *cursor) if cursor else None
        return None if following in self._urls else following  # the server has ignored it

    def _has_more(self, said: Mapping[str, Any], number: int | None) -> bool:
        if number is not None and (pages := _number(_PAGES, said)) is not None:
            return number - self._first_number + 1 < pages
        is_short = self._records < (_number(_TOTAL, said) or 0)
        return is_short or any(_is_set(said.get(name)) for name in _MORE)


def _is_set(value: Any) -> bool:
    return str(value).lower() not in _NO


def _cursor(said: Mapping[str, Any], query: Iterable[str]) -> tuple[str, str] | None:
    """The parameter that asks for the next page, and its value."""
    for name, usual in _CURSORS.items():
        if isinstance(value := said.get(name), str | int) and _is_set(value):
            return _spelling((usual, plain_name(usual)), query), quote(str(value), safe="")
    return None


def _from_headers(headers: Mapping[str, str]) -> dict[str, Any]:
    """Such as X-Total-Count and X-Page."""
    return {plain_name(name[2:]): headers[name] for name in headers if name[:2].lower() == "x-"}


def _link(headers: Mapping[str, str], said: Mapping[str, Any]) -> str | None:
    for link in parse_header_links(headers.get("Link", "")):
        if "next" in {name.lower(): link[name] for name in link}.get("rel", "").lower().split():
            return link["url"]
    for name in _NEXT:
        value = said.get(name)
        value = value.get("href") if isinstance(value, dict) else value
        if isinstance(value, str) and re.search(r"[/?.]", value):  # and not a number or a cursor
            return value
    return None


def _number(names: Iterable[str], *places: Mapping[str, Any]) -> int | None:
    texts = (str(place.get(name)) for place in places for name in names)
    return next((int(text) for text in texts if re.fullmatch(r"[0-9]{1,12}", text)), None)


def _spelling(names: tuple[str, ...], used: Iterable[str]) -> str:
    return next((name for name in used if plain_name(name) in names), names[0])


def _with(url: str, name: str, value: int | str) -> str:
    """The rest of the query stays as it was written, since it may be signed."""
    parts = urlsplit(url)
    kept = [each for each in parts.query.split("&") if each and each.partition("=")[0] != name]
    return parts._replace(query="&".join([*kept, f"{name}={value}"])).geturl()
