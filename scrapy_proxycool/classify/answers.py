"""A response, reduced to what it takes to compare it with the site's other answers."""

from __future__ import annotations

import re
from urllib.parse import SplitResult, urljoin, urlsplit

from scrapy import Request
from scrapy.http import Response

from ..core.outcome import Answer

REDIRECTS = (301, 302, 303, 307, 308)
_ROBOTS_RULES = re.compile(
    rb"^[^\w\n]*(user-agent|disallow|allow|sitemap)[ \t]*:", re.IGNORECASE | re.MULTILINE
)


def is_robots_txt(body: bytes) -> bool:
    """Whether it is rules, or nothing, rather than a web page."""
    return not body.strip() or (
        not body.lstrip().startswith(b"<") and bool(_ROBOTS_RULES.search(body))
    )


def redirect_to(location: str, request: Request, response: Response) -> Answer:
    try:
        target = _page(urlsplit(urljoin(request.url, location)))
    except ValueError:
        return Answer(response.status)
    return Answer(response.status, target="" if target == _page(urlsplit(request.url)) else target)


def _page(url: SplitResult) -> str:
    """Without its query, which for a block page often says where to return to."""
    return (url.hostname or "").removeprefix("www.") + url.path.rstrip("/")
