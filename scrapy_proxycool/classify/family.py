"""What sort of thing a body is. Walls and sites alike get Content-Type wrong."""

from __future__ import annotations

import re
from enum import Enum, auto

from scrapy.http import Headers

from .fields import text

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_JSON = re.compile(rb'\{\s*["}]|\[\s*(?:["{\[\]]|(?:-?[0-9.]+|true|false|null)\s*[,\]])')
_ROOT = re.compile(rb"<(!doctype html|[a-z][\w:-]*)")
_HTML_ROOTS = frozenset(b"html head body meta script style center iframe div h1 p".split())


class Family(Enum):
    EMPTY = auto()
    HTML = auto()
    JSON = auto()
    XML = auto()
    TEXT = auto()
    BINARY = auto()


def family_of(headers: Headers, body: bytes) -> Family:
    start = body.removeprefix(b"\xef\xbb\xbf").lstrip()[:1024].lower()
    declared = text(headers, b"Content-Type").lower()
    if not start:
        return Family.EMPTY
    if _JSON.match(start):
        return Family.JSON
    if start.startswith(b"<"):
        root = found[1] if (found := _ROOT.search(start)) else b""
        if root in _HTML_ROOTS or root == b"!doctype html":
            return Family.HTML
        is_xml = start.startswith(b"<?xml") or "html" not in declared
        return Family.XML if is_xml and root else Family.HTML
    if _CONTROL.search(start) or start.startswith(b"%pdf"):
        return Family.BINARY
    return Family.HTML if "html" in declared else Family.TEXT
