"""From a response with status 200 to its Content, at a small cost whatever its size."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit
from zlib import crc32

from scrapy.http import Response

from ..core.content import ENOUGH_WORDS, Content, Look
from .family import Family, family_of
from .flaws import CORRUPT, CUT_SHORT, STALE, foreign_scripts, is_cut_short
from .freshness import is_stale
from .unpack import CorruptBody, unpacked
from .walls import MARKS, Mark, wall_of
from .webpage import take_apart
from .words import ends, words_of

_ENOUGH_LINKS = 10
_MAX_MARKUP = 256
_BYTES_IN_A_WORD = 8  # for sizes where words are not counted
_JSON_KEY = re.compile(rb'"([^"]{0,80})"\s{0,8}:')
_JSON_SYNTAX = bytes.maketrans(b'{}[]",:', b" " * 7)
_JSON_ERROR = re.compile(rb'(?i)"errors?"\s{0,8}:\s{0,8}(?:true|[1-9]|[\[{\s]{0,200}"[^"])')
_DIGIT = re.compile(rb"[0-9]")


def read_content(response: Response) -> Content | None:
    """None if there is no page to read: the spider stopped it, or its packing is beyond us."""
    if response.status != 200 or "download_stopped" in response.flags:
        return None
    try:
        body = unpacked(response)
    except CorruptBody:
        return Content(_checksums([b"corrupt"]), 0, [], 0, Look.THIN, frozenset([CORRUPT]))
    if body is None:
        return None
    family = family_of(response.headers, body)
    if family is Family.HTML:
        content = _read_html(response, body, MARKS)
    elif family is Family.JSON:
        content = _read_json(body)
    else:
        content = _read_other(family, body)
    if family in (Family.HTML, Family.JSON) and is_cut_short(
        response, body, is_json=family is Family.JSON
    ):
        content = _damaged(content, CUT_SHORT)
    return _damaged(content, STALE) if is_stale(response.headers) else content


def wall_in(response: Response, marks: Iterable[Mark] = MARKS) -> str | None:
    """The wall whose marks its page has, whatever its status."""
    with suppress(CorruptBody):
        body = unpacked(response)
        if body and family_of(response.headers, body) is Family.HTML:
            return _read_html(response, body, marks).wall
    return None


def _read_html(response: Response, body: bytes, marks: Iterable[Mark]) -> Content:
    page = take_apart(body)
    host = (urlsplit(response.url).hostname or "").encode()
    words, count = words_of(page.text, response.url)
    size = round(count / page.share)
    has_links = page.has_links(_ENOUGH_LINKS, host)
    look = Look.THIN if size < ENOUGH_WORDS else Look.RICH if has_links else Look.PLAIN
    flaws = frozenset(foreign_scripts(response, page.scripts, host))
    wall = None if look is Look.RICH else wall_of(page, size, marks)
    markup = _lowest(page.markup()) or _checksums([b"html"])
    return Content(markup, size, words, _digest(words), look, flaws, wall, has_links)


def _read_json(body: bytes) -> Content:
    sample = ends(body)
    parts = _JSON_KEY.split(sample)
    keys = {b'"id' if _DIGIT.search(key) else b'":' + key for key in set(parts[1::2])}
    # Keys count as words too, since a table by name or by date has its content there.
    words = b" ".join(parts).translate(_JSON_SYNTAX).split()
    size = len(words) * len(body) // len(sample)
    look = Look.THIN if size < ENOUGH_WORDS and _JSON_ERROR.search(sample) else Look.RICH
    return Content(_checksums(keys or [b"json"]), size, words, _digest(words), look)


def _read_other(family: Family, body: bytes) -> Content:
    sample, markup = ends(body), _checksums([family.name.encode()])
    words = [] if family is Family.BINARY else sample.split()
    look = Look.THIN if family is Family.EMPTY else Look.RICH
    return Content(markup, len(body) // _BYTES_IN_A_WORD, words, crc32(sample), look)


def _checksums(markup: Iterable[bytes]) -> frozenset[int]:
    return _lowest(set(map(crc32, markup)))


def _lowest(checksums: set[int]) -> frozenset[int]:
    """They are the same sample of every page, so that likeness is kept."""
    return frozenset(sorted(checksums)[:_MAX_MARKUP] if len(checksums) > _MAX_MARKUP else checksums)


def _digest(words: list[bytes]) -> int:
    return crc32(b" ".join(words))


def _damaged(content: Content, flaw: str) -> Content:
    return replace(content, look=Look.THIN, has_links=False, flaws=content.flaws | {flaw})
