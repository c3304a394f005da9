"""Made-up pages of a shop, for cost.py and reading.py.

Like saved pages of real sites, one of 50 kB has about 1,300 tags and 1,500 words, some scripts and
styles, and text that is not all ASCII.
"""

from functools import cache
from random import Random

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprst" for vowel in "aeiou"]
WORDS = [
    *("".join(Random(n).choices(SYLLABLES, k=2 + n % 3)) for n in range(3000)),
    *["the", "of", "and", "with", "for", "in", "a"] * 150,
    *["&amp;", "café", "“new”", "2-pack", "500ml", "it's"] * 15,
]
OFFERS = 5000


def phrase(dice, count):
    return " ".join(dice.choices(WORDS, k=count))


@cache
def offer(number):
    dice = Random(number)
    stars = dice.choice(("one", "two", "three", "four", "five"))
    name = phrase(dice, 4).title()
    link = f"/offer/{'-'.join(dice.choices(WORDS[:3000], k=4))}-{number}/index.html"
    return f"""
        <li class="offer col-xs-6 col-md-4" data-id="{number}">
            <a href="{link}" class="thumb">
                <img src="/media/cache/{dice.getrandbits(128):x}.jpg" alt="{name}" loading="lazy">
            </a>
            <h3><a class="name" href="{link}">{name}</a></h3>
            <p class="blurb">{phrase(dice, dice.randrange(10, 30)).capitalize()}.</p>
            <span class="rating stars-{stars}"></span>
            <span class="price">£{dice.randrange(999)}.99</span>
            <button class="btn btn-primary" type="submit">Add to basket</button>
        </li>"""


@cache
def frame(size):
    """What comes before a page's heading, and what comes after its offers."""
    dice = Random(size)

    def links(kind, count):
        link = '\n    <li class="{0}-item"><a class="{0}-link" href="/{0}/{1}">{2}</a></li>'
        return "".join(link.format(kind, number, phrase(dice, 2)) for number in range(count))

    top = f"""
  <meta charset="utf-8"><meta name="viewport" content="width=device-width">
  <link rel="stylesheet" href="/shop.css"><script src="/shop.js"></script>
  <style>{".offer > a{color:#333}" * (size // 700)}</style>
</head><body class="listing">
  <!-- header -->
  <header class="top"><form class="search"><input name="q"></form></header>
  <nav class="menu"><ul class="nav">{links("nav", 10 + size // 1500)}</ul></nav>"""
    bottom = f"""
  <footer class="bottom"><ul>{links("about", 3 + size // 5000)}</ul>{phrase(dice, 20)}</footer>
  <script>{"if (a < b) track(a);" * (size // 300)}</script>
</body></html>"""
    return top, bottom


def page(number, size=50_000):
    dice, (top, bottom) = Random(number), frame(size)
    title = phrase(dice, 3)
    html = f'<!DOCTYPE html>\n<html lang="en"><head><title>{title}</title>{top}'
    html += f'<main class="content"><h1>{title}</h1><ol class="offers">'
    while len(html) + len(bottom) < size:
        html += offer(dice.randrange(OFFERS))
    return f"{html}</ol></main>{bottom}".encode()
