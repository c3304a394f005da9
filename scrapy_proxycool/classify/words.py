"""A page's text as words that do not change from one fetch to the next."""

from __future__ import annotations

import re
from functools import lru_cache
from html import unescape
from string import punctuation
from urllib.parse import unquote_to_bytes

_MAX_TEXT = 8 * 1024
_ASCII = bytes(range(128))
_PUNCTUATION = bytes.maketrans(punctuation.encode(), b" " * len(punctuation))
_DIGIT = re.compile(rb"[0-9]")
_ENTITIES = re.compile(rb"&#?\w{1,10};")
_QUOTES = re.compile(rb"\xe2\x80[\x80-\xbf]|\xc2[\xa0\xab\xbb]")  # and dashes and spaces, in UTF-8
_BYTES_IN_A_WORD = 9  # about 5 in Chinese, and 13 in Thai


def words_of(text: bytes, url: str) -> tuple[list[bytes], float]:
    """The words of its start and end, without tokens or the URL, and about how many it has."""
    whole = b" ".join(text.split(None, _MAX_TEXT // 2))  # indentation would fill the sample
    text = ends(whole)
    scale = len(whole) / (len(text) or 1)
    text = _ENTITIES.sub(lambda found: _unescaped(found[0]), text).lower()
    echo = _split(unquote_to_bytes(url[:1000]).lower())
    if not text.isascii():
        # Where words have no spaces between them, an echo is part of a longer run.
        for word in [word for word in echo if not word.isascii()][:8]:
            text = text.replace(word, b" ")
    # For the same reason, a token takes only the ASCII around it.
    runs = [
        run if run.isalpha() or not _DIGIT.search(run) else run.translate(None, _ASCII)
        for run in text.split()
    ]
    text, echoed = b" ".join(runs), set(echo)
    words = [word for word in _split(text) if word not in echoed]
    unspaced = len(text.translate(None, _ASCII)) / _BYTES_IN_A_WORD
    return words, max(len(words), unspaced) * scale


def ends(text: bytes) -> bytes:
    """A bounded part of a text. Its end often has all that sets it apart from the next page's."""
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else text[:half] + b" " + text[-half:]


def _split(text: bytes) -> list[bytes]:
    return (text if text.isascii() else _QUOTES.sub(b" ", text)).translate(_PUNCTUATION).split()


@lru_cache(maxsize=1024)
def _unescaped(entity: bytes) -> bytes:
    return unescape(entity.decode()).encode()
