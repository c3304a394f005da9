"""A few words of a page, safe to put in a log or a report."""

from __future__ import annotations

import re
from html import unescape

from scrapy.http import Response
from w3lib.encoding import html_to_unicode

from ..core.outcome import printable
from .family import Family, family_of
from .fields import text
from .unpack import CorruptBody, unpacked
from .webpage import take_apart

_LENGTH = 300
_GAP = "…"
# Filters name the user whom they stopped, and some pages echo the request's headers.
_LABELLED = re.compile(
    r"""(?ix) \b(?:set-)?cookie["']?\ ?:(?:\ ?[^\s;]+;)*\ ?\S+
    | \b(?:basic|bearer|username|user\ name|identified\ as|logged\ in\ as)\ (?![:=])\S+
    | (?:user|user\ ?name|login|pass|password|passwd|pwd|secret|token|key|session|authorization)
      ["']?\ ?[:=]\ ?(?:(?:basic|bearer)\ )?(?:"[^"]*"?|\S+)"""
)
# A run of ASCII with a digit, a login, a path or a query, or too long or too mixed for a word.
_ASCII_RUN = re.compile(r"[!-~]+")
_TOKEN = re.compile(r"[0-9@=/\\_]|[\w:]:[\w:]|[\w-]{20}|[a-z][A-Z].*[a-z][A-Z]")


def excerpt(response: Response) -> str:
    """The start of its title and text, without tokens, addresses, logins or markup."""
    try:
        body = unpacked(response) or b""
    except CorruptBody:
        return ""
    family = family_of(response.headers, body)
    if family is Family.BINARY:
        return ""
    visible = take_apart(body).text if family in (Family.HTML, Family.XML) else body
    declared = text(response.headers, b"Content-Type")
    encoding = html_to_unicode(declared, body[:4096])[0]
    start = b" ".join(visible.split(None, _LENGTH))[: 10 * _LENGTH].decode(encoding, "replace")
    if family is Family.JSON:
        start = re.sub(r'[{}\[\],]|(?<=":)', " ", start)
    words = _LABELLED.sub(_GAP, " ".join(unescape(start).split()))
    words = _ASCII_RUN.sub(lambda run: _GAP if _TOKEN.search(run[0]) else run[0], words)
    words = re.sub(f"{_GAP}(?: ?{_GAP})+", _GAP, re.sub("[<>`]", "", words))
    return printable(words, _LENGTH)
