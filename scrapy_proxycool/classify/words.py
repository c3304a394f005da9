"""A page's text as words that do not change from one fetch to the next."""

from __future__ import annotations

import re
from functools import lru_cache
from html import unescape
from itertools import filterfalse
from string import punctuation
from urllib.parse import unquote_to_bytes

_MAX_TEXT = 8 * 1024
_ASCII = bytes(range(128))
_VISIBLE_ASCII = bytes(range(33, 127))
_PUNCTUATION = bytes.maketrans(punctuation.encode(), b" " * len(punctuation))
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_ENTITIES = re.compile(rb"&#?\w{1,10};")
# A pattern that starts with one fixed byte is found several times quicker than any other.
_TOKEN_END = re.compile(rb"0[!-~]*")
_QUOTES = re.compile(rb"\xe2\x80[\x80-\xbf]"), re.compile(rb"\xc2[\xa0\xab\xbb]")  # dashes, spaces
_BYTES_IN_A_WORD = 9  # about 5 in Chinese, and 13 in Thai


def words_of(text: bytes, url: str) -> tuple[list[bytes], float]:
    """The words of its start and end, without tokens or the URL, and about how many it has."""
    if len(text) > _MAX_TEXT:
        text = b" ".join(text.split(None, _MAX_TEXT // 2))  # indentation would fill the sample
    sample = ends(text)
    scale = len(text) / (len(sample) or 1)
    sample = _ENTITIES.sub(lambda found: _unescaped(found[0]), sample).lower()
    echo = _split(unquote_to_bytes(url[:1000]).lower())
    # Where words have no spaces between them, an echo is part of a longer run.
    for word in list(filterfalse(bytes.isascii, echo))[:8]:
        sample = sample.replace(word, b" ")
    sample = _without_tokens(sample)
    words = list(filterfalse(set(echo).__contains__, _split(sample)))
    unspaced = len(sample.translate(None, _ASCII)) / _BYTES_IN_A_WORD
    return words, max(len(words), unspaced) * scale


def ends(text: bytes) -> bytes:
    """A bounded part of a text. Its end often has all that sets it apart from the next page's."""
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else text[:half] + b" " + text[-half:]


def _without_tokens(text: bytes) -> bytes:
    """A token is a run of ASCII that has a digit. Other scripts may touch it without a space."""
    *before_tokens, rest = _TOKEN_END.split(text.translate(_DIGITS_AS_ZERO))
    return b"".join([each.rstrip(_VISIBLE_ASCII) for each in before_tokens]) + rest


def _split(text: bytes) -> list[bytes]:
    if not text.isascii():
        for pattern in _QUOTES:
            text = pattern.sub(b" ", text)
    return text.translate(_PUNCTUATION).split()


@lru_cache(maxsize=1024)
def _unescaped(entity: bytes) -> bytes:
    return unescape(entity.decode()).encode()
