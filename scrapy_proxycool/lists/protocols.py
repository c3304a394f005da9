"""The words in which lists name protocols, and the scheme that they come to."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

UNCLEAR = ""  # in place of a scheme: the list names one, but not in a way that we understand
UNCLEAR_ADVICE = (
    "the list names its protocols in a way that is not understood; set the source's 'scheme', "
    "or write each proxy as a URL such as socks5://host:port"
)

_NAME = re.compile(
    r"(?<![a-z])(?:socks(?:[ _-]?v?(4a\b|5h\b|[45](?!\d))|(?![a-z]))|(https?)(?![a-z]))"
)
_FILLER = re.compile(r"prox(?:y|ies)|lists?|servers?|address|ports?|supports?|and|or|is|[\W\d_]")
_LINK = re.compile(r"https?://[^\s/]*(?P<path>\S*)", re.IGNORECASE)
_LEADS_ON = re.compile(r"(?:[=:>→]|\b(?:see|here|at|visit))[\s(<\[]*$", re.IGNORECASE)
_CREDIT = re.compile(r"\b(?:from|source|by|via)\b", re.IGNORECASE)


def _words(text: str) -> str:
    text = re.sub(
        r"(?<=[a-z\d])(?=[A-Z][a-z])", " ", re.sub(r"(?<!\S)\S*://\S*", " ", text)
    ).lower()
    return re.sub(r"(?<=socks4) ?[/&] ?(?=5)", " socks", text)


@lru_cache(maxsize=1024)
def protocols_in(text: str) -> frozenset[str]:
    """Those named outside URLs. "socks" is one without a version."""
    return frozenset(web or f"socks{version}" for version, web in _NAME.findall(_words(text)))


@lru_cache(maxsize=1024)
def is_protocols(text: str) -> bool:
    """Whether it says nothing else, as in "SOCKS5", "HTTP, HTTPS" or "[socks4 proxies]"."""
    if "://" in text or not protocols_in(text):
        return False
    return not _FILLER.sub("", _NAME.sub(" ", _words(text)))


def socks_in(text: str) -> frozenset[str]:
    return protocols_in(text) - {"http", "https"}


def without_pointers(remark: str) -> str:
    """The remark without its parts that point to another list, as "SOCKS list: URL" does."""
    kept, position = [], 0
    for link in _LINK.finditer(remark):
        words = remark[position : link.start()]
        clause = re.split(r"[|;]|[.!]\s", words)[-1]
        is_list = "socks" in link[0].lower() or (link["path"][1:] and _LEADS_ON.search(clause))
        is_pointer = is_list and not _CREDIT.search(clause)
        kept.append(words.removesuffix(clause) if is_pointer else words + link[0])
        position = link.end()
    return "".join([*kept, remark[position:]])


@dataclass(frozen=True, slots=True)
class Hints:
    """What is known about a list from outside it."""

    scheme: str | None = None
    layout: str | None = None
    gateway: str | None = None  # the host of entries that have none

    @property
    def default(self) -> str:
        return self.scheme or "http"

    @property
    def in_doubt(self) -> str:
        return self.scheme or UNCLEAR

    def choose(self, offered: Collection[str]) -> str:
        """The scheme for a proxy that speaks all of these. "https" means that CONNECT works."""
        if "http" in offered or "https" in offered:
            return "http"
        best = max(offered)
        if self.default.startswith(best):
            return self.default
        return UNCLEAR if best == "socks" else best

    def for_group(self, name: str, current: str) -> str:
        """The scheme of the proxies that a list groups under this name."""
        schemes = {self.choose([each]) for each in protocols_in(name)}
        if schemes == {"http"} and self.default == "https":
            return self.default
        return self.in_doubt if len(schemes) > 1 else next(iter(schemes), current)

    def after(self, remark: str, current: str) -> str:
        """The scheme once a title or a comment has had its say."""
        if is_protocols(remark):
            return self.for_group(remark, current)
        return self.in_doubt if socks_in(without_pointers(remark)) else current
