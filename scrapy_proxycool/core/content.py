"""A page with status 200, reduced to what it takes to compare it with its site's other pages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

ENOUGH_WORDS = 150  # a wall explains itself in fewer


class Look(IntEnum):
    """How much a page resembles a true one, taken by itself."""

    THIN = auto()  # a web page with hardly any text, data that reports an error, or damage
    PLAIN = auto()  # it has text, but few links into its site
    RICH = auto()  # it has both, or is data such as JSON, which walls seldom send


@dataclass(frozen=True, slots=True)
class Content:
    markup: frozenset[int]  # checksums of its tags and classes, or of its JSON keys
    size: int  # about how many words it has
    words: Sequence[bytes]  # those that were read, without tokens and without its own URL
    digest: int  # of the words
    look: Look
    flaws: frozenset[str] = frozenset()  # what may have befallen it on the way, in the log's words
    wall: str | None = None  # the known block page whose marks it has
    has_links: bool = False  # into its site, of which a wall knows nothing
