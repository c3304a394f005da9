"""The pages that the lab makes up: true ones, and false ones that have status 200."""

from __future__ import annotations

import secrets
from collections.abc import Iterable
from html import escape
from random import Random

_SYLLABLES = [consonant + vowel for consonant in "bdklmnprstv" for vowel in "aeiou"]
_MENU = tuple(f"/section/{letter}" for letter in "abcdefghij")

ADVERT = (
    b'<html><head><title>You have won</title></head><body><center class="prize">'
    b'<a href="http://prizes.invalid/">Claim your prize today</a></center></body></html>'
)


def true_page(path: str, links: Iterable[str] = _MENU) -> bytes:
    """It has the text and the links of a real page. Its words depend on the path alone."""
    dice = Random(path)
    words = ["".join(dice.choices(_SYLLABLES, k=3)) for _ in range(200)]
    menu = "".join(f'<a href="{escape(link)}">{escape(link)}</a> ' for link in links)
    return (
        f"<html><head><title>{escape(path)}</title></head>"
        f"<body><nav>{menu}</nav><p>{' '.join(words)}</p></body></html>"
    ).encode()


def block_page(path: str) -> bytes:
    """Like real ones, it echoes the path and is never the same twice. It has no known marks."""
    return (
        '<html><head><title>One moment</title></head><body><div class="notice">'
        f'<h2 class="reason">We cannot show you {escape(path)} just now.</h2>'
        f'<small class="ticket">Ticket 0{secrets.token_hex(8)}</small></div></body></html>'
    ).encode()
