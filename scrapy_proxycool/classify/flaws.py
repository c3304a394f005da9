"""What may have befallen a page on the way, in words that follow "a page that"."""

from __future__ import annotations

import re

from scrapy.http import Response

from .unpack import LIMIT

CORRUPT = "will not unpack"
CUT_SHORT = "is cut short"
STALE = "is far older than the site allows"
SCRIPT = "loads a script from"

_TAIL = 16 * 1024
_MAX_SCRIPTS = 8  # from each end of the page
_HTML_END = re.compile(rb"</(?:html|body)", re.IGNORECASE)
_JSON_STRING = re.compile(rb'"[^"]*"?')
_SCRIPT_HOST = re.compile(
    rb"""<script[^<>]{0,300}\ssrc ?= ?["']?(?:https?:)?//(?:[^/@<>\s]{0,99}@)?([a-z0-9.-]{1,80})""",
    re.IGNORECASE,
)


def is_cut_short(response: Response, body: bytes, *, is_json: bool) -> bool:
    """Whether it does not close, where only the end of the connection marked its end."""
    if len(body) >= LIMIT or not _is_unframed(response):
        return False
    if not is_json:
        return not _HTML_END.search(body[-_TAIL:])
    if not body.rstrip().endswith((b"}", b"]")):
        return True
    if len(body) > 4 * _TAIL:
        return False
    bare = _JSON_STRING.sub(b"", body.replace(b"\\\\", b"").replace(b'\\"', b""))
    return bare.count(b"{") + bare.count(b"[") > bare.count(b"}") + bare.count(b"]")


def _is_unframed(response: Response) -> bool:
    # The default handler hides Transfer-Encoding, so its absence shows nothing under HTTP/1.1.
    return "partial" in response.flags or (
        response.protocol == "HTTP/1.0" and b"Content-Length" not in response.headers
    )


def foreign_scripts(response: Response, scripts: list[bytes], host: bytes) -> set[str]:
    """The other hosts that it loads scripts from. Inside TLS nobody can have added one."""
    if not response.url.startswith("http:"):
        return set()
    unread = response.body[-_TAIL:] if len(response.body) > LIMIT else b""
    found = dict.fromkeys(map(bytes.lower, _SCRIPT_HOST.findall(b"".join([*scripts, unread]))))
    hosts = [each for each in found if each != host]
    return {f"{SCRIPT} {each.decode()}" for each in hosts[:_MAX_SCRIPTS] + hosts[-_MAX_SCRIPTS:]}
