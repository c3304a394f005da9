"""The soak's made-up sites: each page's true content, and the false pages that stand in for it."""

import json
import re
import secrets
from hashlib import sha1
from random import Random

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_DICE = Random(0)
_WORDS = ["".join(_DICE.choices(_SYLLABLES, k=_DICE.randint(1, 4))) for _ in range(5000)]
_TOKEN = re.compile(rb"tok0[0-9a-f]{16}")
FORM, WELCOME = "Sign in to go on", "Welcome back"


def digest(body):
    """Of all but the tokens, which are all that may differ between two fetches of a page."""
    return sha1(_TOKEN.sub(b"", body)).hexdigest()


def token():
    return f"tok0{secrets.token_hex(8)}"


def words(dice, least, most=None):
    return " ".join(dice.choices(_WORDS, k=dice.randint(least, most or least)))


class WebSite:
    """One frame around several templates, of which some are rare and one says very little."""

    content_type = "text/html; charset=utf-8"

    def __init__(self, number):
        self.number, dice = number, Random(f"site {number}")
        name = words(dice, 2).title()
        menu = "".join(
            f'<li class="nav-item"><a href="/section/{each}">{each}</a></li>'
            for each in words(dice, 8, 24).split()
        )
        style = "".join(
            f".{each}{{margin:{dice.randrange(32)}px;color:#{dice.randrange(4096):03x}}}"
            for each in words(dice, 30).split()
        )
        cdn = "//cdn.invalid" if number % 2 else ""
        self._head = (
            f' | {name}</title><link rel="stylesheet" href="/site.css"><style>{style}</style>'
            f'<script src="{cdn}/site.js"></script></head><body>'
            f'<header class="masthead"><a class="logo" href="/">{name}</a>'
            '<form class="search" action="/search"><input name="q"><button>Search</button></form>'
            f'<nav><ul class="nav">{menu}</ul></nav></header><main class="content">'
        )
        self._foot = (
            f'</main><footer class="footer"><p class="legal">{words(dice, 15, 60)}</p>'
            '<a href="/terms">Terms</a> <a href="/privacy">Privacy</a>'
        )

    def page(self, number, edition=0):
        """An earlier `edition` has the same template, and other words."""
        templates = (_product, _article, _listing, _no_results, _contact)
        (template,) = Random(f"template {number}").choices(templates, (55, 25, 17, 2, 1))
        return self.framed(*template(Random(f"{self.number} {number} {edition}"), number))

    def framed(self, title, main):
        return (
            f'<!doctype html><html><head><meta name="csrf-token" content="{token()}">'
            f"<title>{title}{self._head}{main}{self._foot}"
            f'<small class="trace">Request {token()}</small></footer></body></html>'
        ).encode()

    def soft_ban(self):
        text = "We have noticed unusual activity from your network. Please come back later."
        return self.framed("Slow down", f'<div class="alert"><h1>Slow down</h1><p>{text}</p></div>')

    def login_form(self):
        fields = '<input name="user"><input name="password" type="password">'
        return self.framed("Sign in", f'<form class="login"><h1>{FORM}</h1>{fields}</form>')

    def welcome(self):
        return self.framed("Your account", f'<h1 class="greeting">{WELCOME}</h1>')


def _product(dice, number):
    name = words(dice, 2, 5)
    rows = "".join(
        f"<tr><th>{words(dice, 1)}</th><td>{words(dice, 1, 3)}</td></tr>"
        for _ in range(dice.randint(3, 8))
    )
    reviews = "".join(
        f'<blockquote class="review">{words(dice, 10, 40)}</blockquote>'
        for _ in range(dice.randint(0, 3))
    )
    return name, (
        f'<div class="product"><h1>{name}</h1><img class="photo" src="/photo/{number}.jpg">'
        f'<span class="price">${dice.randint(100, 99999) / 100}</span>'
        f'<p class="description">{words(dice, 80, 220)}</p>'
        f'<table class="specs">{rows}</table>{reviews}</div>'
    )


def _article(dice, number):
    title = words(dice, 4, 9)
    text = "".join(f"<p>{words(dice, 40, 90)}.</p>" for _ in range(dice.randint(3, 7)))
    return title, (
        f'<article class="story" id="story-{number}"><h1>{title}</h1>'
        f'<address class="byline">{words(dice, 2)}</address>{text}</article>'
    )


def _listing(dice, number):
    title = words(dice, 1, 3)
    cards = "".join(
        f'<li class="card"><a class="card-title" href="/page/{dice.randrange(10**6)}">'
        f'{words(dice, 2, 5)}</a><p class="teaser">{words(dice, 6, 14)}</p></li>'
        for _ in range(dice.randint(6, 20))
    )
    pager = f'<a class="next" href="/page/{number + 1}">Next</a>'
    return title, f'<h1>{title}</h1><ol class="cards">{cards}</ol>{pager}'


def _no_results(dice, number):
    return "No results", f'<h1>No results</h1><p class="empty">Nothing matches {number}.</p>'


def _contact(dice, number):
    """A true page may embed a captcha, and load a script that the others do not."""
    return "Contact", (
        f'<h1>Write to {words(dice, 2)}</h1><p class="intro">{words(dice, 30, 60)}</p>'
        f'<form class="contact" action="/contact/{number}"><textarea></textarea>'
        '<div class="g-recaptcha"></div></form>'
        '<script src="https://captcha.invalid/recaptcha/api.js"></script>'
    )


class JsonSite:
    content_type = "application/json"

    def __init__(self, number):
        self.number = number

    def page(self, number, edition=0):
        dice = Random(f"{self.number} {number} {edition}")
        (count,) = Random(f"template {number}").choices((0, 1, 8, 20), (2, 28, 50, 20))
        items = [
            {
                "id": dice.randrange(10**6),
                "name": words(dice, 2, 5),
                "price": dice.randint(100, 99999) / 100,
                "summary": words(dice, 10, 30),
            }
            for _ in range(count)
        ]
        return self.framed(page=number, items=items)

    def framed(self, **fields):
        return json.dumps({"api": "v2", "request": token(), **fields}).encode()

    def soft_ban(self):
        return self.framed(error={"code": "unusual_activity", "message": "Come back later"})

    def login_form(self):
        return self.framed(message=FORM)

    def welcome(self):
        return self.framed(message=WELCOME)


MAINTENANCE = (
    b'<html><head><title>Back soon</title></head><body><section class="maintenance">'
    b"<h1>We are down for maintenance</h1><p>We expect to be back in a few minutes. "
    b"Thank you for your patience.</p></section></body></html>"
)


def marked_wall():
    return (
        "<html><head><title>Just a moment...</title></head><body>"
        '<div id="challenge-error-text">Enable JavaScript and cookies to continue</div>'
        f"<script>window._cf_chl_opt={{cRay:'{token()}'}}</script></body></html>"
    ).encode()


def with_script(body):
    return body.replace(b"</body>", b'<script src="http://miner.invalid/m.js"></script></body>')
