"""HTML taken apart into tags, text and scripts, with no parser and at a bounded cost.

Every pattern here either cannot fail once it has begun, or is bounded, so none is quadratic.
"""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import islice, starmap
from typing import NamedTuple
from zlib import crc32

_MAX_HIDDEN = 500
_MAX_LINKS = 300
_SHORT = 600  # tags
# The tags that are read of a longer page, in each of its parts.
_AT_START, _AT_HEADING, _AT_STOP, _AT_END = 60, 100, 25, 60
_STOPS = 2  # evenly spaced between the heading and the end

# The start of a script, a style or a comment. A comment with no tag in it is dropped as any tag is.
# This alone is run over the whole page, so it turns most tags down by their first two letters.
_HIDDEN = re.compile(rb"<[sS!][cCtT-](?i:(?<=sc)ript|(?<=st)yle|(?<=!-)-(?![^<>]{0,200}>))")
_HIDDEN_ENDS = {
    b"<script": re.compile(rb"</(?i:script)"),
    b"<style": re.compile(rb"</(?i:style)"),
    b"<!--": re.compile(rb"-->"),
}
_TAG = re.compile(rb"<[^>]*>?")
_TEXT = re.compile(rb">([^<]+)")
_TITLE = re.compile(rb"<title[^<>]{0,200}>([^<]{0,300})")
_CLASSES = re.compile(  # "(?:x|)" is quicker than "(?:x)?"
    rb"""<([a-z][a-z0-9-]{0,30})(?:(?: |[^>]{0,400})class=["']?([^"'>]{0,200})|)"""
)
_LINK = re.compile(rb"""<[aA]\s(?:(?:|[^<>]{0,400})(?i:href)=["']?([^"'>\s#]{1,200})|)""")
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
        start = self.shown[: _Ruler(self.shown).pass_over(_SHORT)] if self.share < 1 else b""
        found = dict.fromkeys(_TAG.findall(start.lower() + self.html))
        tags = b"".join([tag[:300] for tag in found])
        return tags + b"".join(self.scripts[:4] + self.scripts[4:][-4:]).lower()

    def markup(self) -> set[int]:
        """A checksum of each tag's name with each of its classes."""
        return set().union(*starmap(_with_each_class, set(_CLASSES.findall(self.html))))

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
    return WebPage(shown, sample.lower(), b" ".join(_TEXT.findall(b">" + sample)), scripts, share)


@lru_cache(maxsize=4096)
def _with_each_class(name: bytes, classes: bytes) -> tuple[int, ...]:
    names = classes.translate(None, b"0123456789").split()  # digits are ids or sizes
    return tuple(crc32(name + b"." + each) for each in names[:8] or [b""])


def _without_hidden(html: bytes) -> tuple[bytes, list[bytes]]:
    """The page without its scripts, styles and comments, and the start of each script."""
    shown, scripts, position = [], [], 0
    for _ in range(_MAX_HIDDEN):
        if not (start := _HIDDEN.search(html, position)):
            shown.append(html[position:])
            break
        shown.append(html[position : start.start()])
        kind = start[0].lower()
        end = _HIDDEN_ENDS[kind].search(html, start.end())
        position = (end.end() if kind == b"<!--" else end.start()) if end else len(html)
        if kind == b"<script":
            scripts.append(html[start.start() : min(position, start.start() + 2000)])
    return b"".join(shown), scripts


def _sample(html: bytes) -> tuple[bytes, float]:
    """A short page whole, or else some windows on it, and their share of its tags."""
    tags = html.count(b"<")
    if tags < _SHORT:
        return html, 1.0
    kept, ruler, skipped = [], _Ruler(html), 0
    for start, length in _windows(html, tags):
        gap = max(start - ruler.passed, 0)
        kept.append(html[ruler.pass_over(gap) : ruler.pass_over(length)])
        skipped += gap
    return b"".join(kept), 1 - skipped / tags


def _windows(html: bytes, tags: int) -> list[tuple[int, int]]:
    """Each one's start and length. In tags, so that a longer token or an image moves none."""
    last = tags - _AT_END
    # A page's own text follows its heading, which may come after thousands of tags of menus.
    at = html.find(b"<h1")
    heading = html.count(b"<", 0, at) if at >= 0 else last // 3
    step = (last - heading) // (_STOPS + 1)
    stops = [(heading + step * number, _AT_STOP) for number in range(1, _STOPS + 1)]
    return sorted([(0, _AT_START), (heading, _AT_HEADING), *stops, (last, _AT_END)])


class _Ruler:
    """Walks a page by tags. It blanks out those behind it, which is far quicker than `split`."""

    def __init__(self, html: bytes) -> None:
        self.passed = 0
        self._html = html

    def pass_over(self, tags: int) -> int:
        """Returns where the next tag starts, or else where the page ends."""
        self.passed += tags
        self._html = self._html.replace(b"<", b" ", tags)
        at = self._html.find(b"<")
        return at if at >= 0 else len(self._html)
