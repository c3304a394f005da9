"""HTML taken apart into tags, text and scripts, with no parser and at a bounded cost.

Every pattern here either cannot fail once it has begun, or is bounded, so none is quadratic.
"""

from __future__ import annotations

import re
from itertools import islice
from typing import NamedTuple

_MAX_HIDDEN = 500
_MAX_LINKS = 300
_MAX_TAGS = 20_000
_WINDOW = 120  # tags

# A comment with no tag in it is dropped as any tag is.
_HIDDEN = re.compile(rb"<(script|style|!--(?![^<>]{0,200}>))", re.IGNORECASE)
_HIDDEN_ENDS = {
    b"script": re.compile(rb"</script", re.IGNORECASE),
    b"style": re.compile(rb"</style", re.IGNORECASE),
    b"!--": re.compile(rb"-->"),
}
_TAG = re.compile(rb"<[^>]*>?")
_TITLE = re.compile(rb"<title[^<>]{0,200}>([^<]{0,300})")
_CLASSES = re.compile(rb"""<([a-z][a-z0-9-]{0,30})(?:[^>]{0,400}class=["']?([^"'>]{0,200}))?""")
_LINK = re.compile(rb"""<a\s(?:[^<>]{0,400}href=["']?([^"'>\s#]{1,200}))?""", re.IGNORECASE)
_ELSEWHERE = re.compile(rb"(?:https?:)?//([^/:?]*)|[a-z]+:")


class WebPage(NamedTuple):
    shown: bytes  # all but its scripts, styles and comments
    html: bytes  # a sample of that, in lower case
    text: bytes  # what a visitor sees of the sample, with the title
    scripts: list[bytes]  # the start of each
    share: float  # of the page that is in the sample

    def title(self) -> bytes:
        found = _TITLE.search(self.html)
        return b" ".join(found[1].split()) if found else b""

    def code(self) -> bytes:
        """Its tags and scripts, which unlike its text cannot be a quotation."""
        tags = b"".join([tag[:300] for tag in dict.fromkeys(_TAG.findall(self.html))])
        return tags + b"".join(self.scripts[:4] + self.scripts[4:][-4:]).lower()

    def markup(self) -> set[bytes]:
        """Each tag's name with each of its classes. Digits in a class are ids or sizes."""
        return {
            name + b"." + each
            for name, classes in set(_CLASSES.findall(self.html))
            for each in classes.translate(None, b"0123456789").split()[:8] or (b"",)
        }

    def has_links(self, count: int, host: bytes) -> bool:
        """Whether it links to that many different pages at this host or below it."""
        site = b"." + host.removeprefix(b"www.")
        found = set()
        for anchor in islice(_LINK.finditer(self.shown), _MAX_LINKS):
            link = (anchor[1] or b"").lower()
            absolute = _ELSEWHERE.match(link)
            if link and (not absolute or (b"." + (absolute[1] or b"")).endswith(site)):
                found.add(link)
                if len(found) >= count:
                    return True
        return False


def take_apart(html: bytes) -> WebPage:
    shown, scripts = _without_hidden(html)
    sample, share = _sample(shown)
    return WebPage(shown, sample.lower(), _TAG.sub(b" ", sample), scripts, share)


def _without_hidden(html: bytes) -> tuple[bytes, list[bytes]]:
    """The page without its scripts, styles and comments, and the start of each script."""
    shown, scripts, position = [], [], 0
    for _ in range(_MAX_HIDDEN):
        if not (start := _HIDDEN.search(html, position)):
            shown.append(html[position:])
            break
        shown.append(html[position : start.start()])
        kind = start[1].lower()
        end = _HIDDEN_ENDS[kind].search(html, start.end())
        position = (end.end() if kind == b"!--" else end.start()) if end else len(html)
        if kind == b"script":
            scripts.append(html[start.start() : min(position, start.start() + 2000)])
    return b"".join(shown), scripts


def _sample(html: bytes) -> tuple[bytes, float]:
    """A short page whole. Of a long one: its start, its heading, its middle and its end.

    Windows are counted in tags, so that a longer token or an inline image moves none of them.
    """
    pieces = html.split(b"<", _MAX_TAGS)[:_MAX_TAGS]
    if len(pieces) <= 5 * _WINDOW:
        return html, 1.0
    last = len(pieces) - _WINDOW
    # A page's own text follows its heading, which may come after thousands of tags of menus.
    at = html.find(b"<h1")
    heading = html.count(b"<", 0, at) if at >= 0 else last // 3
    kept: list[bytes] = []
    end = 0
    for start in sorted((0, heading, heading + _WINDOW, (heading + last) // 2, last)):
        start = max(start, end)
        end = start + _WINDOW
        kept += pieces[start:end]
    return b"<".join(kept), len(kept) / len(pieces)
