"""A served response, reduced to what it takes to compare it with the site's other answers."""

from __future__ import annotations

import re
from urllib.parse import SplitResult, urljoin, urlsplit
from zlib import crc32

from scrapy import Request
from scrapy.http import Response

from ..core.outcome import Answer

_REDIRECTS = (301, 302, 303, 307, 308)
_ROBOTS_RULES = re.compile(
    rb"^[^\w\n]*(user-agent|disallow|allow|sitemap)[ \t]*:", re.IGNORECASE | re.MULTILINE
)


def answer_of(request: Request, response: Response, *, is_robots: bool = False) -> Answer | None:
    """None where pages are meant to be alike, or the answer is plainly this page's own."""
    status = response.status
    if status >= 400:
        return Answer(status, status, odd=True)
    if status in _REDIRECTS:
        return _redirect(request, response)
    if status != 200 or request.method == "HEAD" or (is_robots and is_robots_txt(response.body)):
        return None
    return Answer(crc32(response.body, 1000), status, odd=is_robots)


def is_robots_txt(body: bytes) -> bool:
    """Whether it is rules, or nothing, rather than a web page."""
    return not body.strip() or (
        not body.lstrip().startswith(b"<") and bool(_ROBOTS_RULES.search(body))
    )


def _redirect(request: Request, response: Response) -> Answer | None:
    try:
        location = (response.headers.get(b"Location") or b"").decode("latin-1")
        target = urlsplit(urljoin(request.url, location))
    except ValueError:
        return None
    if _page(target) == _page(urlsplit(request.url)):  # to https, to www or to a final slash
        return None
    # A block page's query often says where to return to, and so differs each time.
    return Answer(crc32(repr(_page(target)).encode()), response.status, odd=True)


def _page(url: SplitResult) -> tuple[str, str]:
    return (url.hostname or "").removeprefix("www."), url.path.rstrip("/")
