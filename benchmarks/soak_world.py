"""What the soak's proxies and sites do with each request. Every page can be had in the end."""

import gzip
from collections import Counter
from dataclasses import dataclass, replace
from random import Random

from soak_pages import MAINTENANCE, JsonSite, WebSite, digest, marked_wall, with_script

from scrapy_proxycool.testing import Fault
from scrapy_proxycool.testing.pages import ADVERT, block_page

PROXIES, SITES = 500, 50
EPISODE = 5.0  # seconds for which a proxy, a route or a site keeps one mood
SPELL = 12 * EPISODE
TIERS = {"cheap": range(400), "dear": range(400, PROXIES)}

TLS_SITES = range(0, SITES, 10)
JSON_SITES = range(6, SITES, 7)
GZIP_SITES = range(0, SITES, 3)
CHOOSY_SITES = (11, 12, 20)  # refuse the cheap tier in every other spell
HIDDEN_LIMITS = {  # by site
    1: {"requests": 2, "per": "site"},
    2: {"requests": 1, "seconds": 5, "per": "address"},
    3: {"requests": 10, "seconds": 5, "per": "site", "headers": "ratelimit"},
}
DELAYED_SITES, ROUTE_DELAY = (4, 5), 5.0
LOGIN_SITES = {13: "expired: 401", 14: "expired: 403", 15: "expired: redirect", 30: "expired: 401"}
LOGIN_LASTS = 3 * EPISODE

FALSE_PAGES = (
    "block page",
    "marked wall",
    "advert",
    "empty body",
    "cut-off body",
    "corrupt body",
    "soft ban",
    "maintenance page",
    "stale copy",
    "injected script",
    "redirect to a block page",
)
# The README says that these can pass as a site's first pages, so they begin after those.
NEED_HISTORY, HISTORY = ("maintenance page", "injected script"), 10

PROXY_FAULTS = (
    *("reset", "hang", "garbage", "refused login", "unreachable", "proxy's 429"),
    *("drip", "stall", "truncate", "slow"),
)
LIES = ("advert", "false 404", "stale copy", "injected script", "cut-off body", "corrupt body")
LIARS = {proxy: LIES[turn % len(LIES)] for turn, proxy in enumerate(range(7, PROXIES, 21))}
ROUTE_FAULTS = (
    *("403", "block page", "marked wall", "soft ban", "empty body"),
    "redirect to a block page",
)
SITE_FAULTS = ("unreachable", "503", "429")
MISHAPS = ("403", "500", "reset", "block page", "empty body", "cut-off body", "corrupt body")


@dataclass(frozen=True)
class Act(Fault):
    """A fault that the judge can name. To the lab, a true page of the soak's is one too."""

    name: str = ""


def number_in(path):
    last = path.rpartition("/")[2]
    return int(last) if last.isdigit() else None


def acts_of(site):
    """All that can come of a request to the site, by name."""
    headers = {"Content-Type": site.content_type, "Cache-Control": "max-age=60"}
    gzipped = {**headers, "Content-Encoding": "gzip"}

    def plain(path):
        return site.page(number_in(path))

    def packed(path):
        return gzip.compress(plain(path), 1)

    def corrupt(path):
        body = packed(path)
        return body[:10] + b"\xff" * 8 + body[18:]

    def answer(body_for, headers=headers):
        return Act("answer", headers=headers, body_for=body_for)

    def redirect(location):
        return Act.answer(302, b"", {"Location": location})

    page = answer(packed, gzipped) if site.number in GZIP_SITES else answer(plain)
    private = {**headers, "Cache-Control": "no-store"}
    acts = {
        "page": page,
        "gone": Act.answer(404, b"<html><h1>Not found</h1></html>"),
        "login form": answer(lambda path: site.login_form(), private),
        "welcome": answer(lambda path: site.welcome(), private),
        "expired: 401": Act.answer(401, b""),
        "expired: 403": Act.answer(403, b""),
        "expired: redirect": redirect("/login"),
        "block page": answer(block_page, {}),
        "marked wall": answer(lambda path: marked_wall(), {}),
        "advert": Act.answer(200, ADVERT),
        "empty body": Act.answer(200, b"", headers),
        "cut-off body": replace(Act.cut_off(), headers=headers, body_for=plain),
        "corrupt body": answer(corrupt, gzipped),
        "soft ban": answer(lambda path: site.soft_ban()),
        "maintenance page": Act.answer(200, MAINTENANCE),
        "stale copy": answer(
            lambda path: site.page(number_in(path), edition=-1), {**headers, "Age": "604800"}
        ),
        "injected script": answer(lambda path: with_script(plain(path))),
        "redirect to a block page": redirect("/blocked"),
        "false 404": Act.answer(404, b"No such customer"),
        "403": Act.answer(403, b"Forbidden"),
        "429": Act.answer(429, b"", {"Retry-After": "2"}),
        "500": Act.answer(500, b""),
        "503": Act.answer(503, b""),
        "reset": Act.reset(),
        "hang": Act.hang(),
        "garbage": Act.garbage(),
        "refused login": Act.reject_login(),
        "unreachable": Act.unreachable(),
        "proxy's 429": Act.proxy_error(429),
    }
    return {name: replace(act, name=name) for name, act in acts.items()}


class World:
    """The lab's script. Paths are /page/N, /moved/N, /account/N, /login and /blocked."""

    def __init__(self, seed, hosts):
        self._seed = seed
        self._numbers = {host: number for number, host in enumerate(hosts)}
        self._sites = [(JsonSite if n in JSON_SITES else WebSite)(n) for n in range(SITES)]
        self._acts = [acts_of(site) for site in self._sites]
        self._served = Counter()

    def truth(self, site, number):
        """What the spider must get, as it writes it down."""
        return "HTTP 404" if self._is_gone(number) else digest(self._sites[site].page(number))

    def __call__(self, hit):
        site, cookie = self._numbers[hit.site], hit.headers.get("cookie", "")
        # The lab keeps every hit, and there may be a million.
        hit.headers = {"content-length": hit.headers.get("content-length", "0")}
        own = self._draw(0.1, PROXY_FAULTS, hit.proxy, int((hit.start + hit.proxy) / EPISODE / 4))
        if own in self._acts[site]:
            return self._acts[site][own]
        act = self._answer(hit, site, cookie)
        if own is None or act.at_proxy:
            return act
        # A proxy that spoils an answer's delivery has the same answer to deliver as any other.
        name = f"{act.name} ({own})"
        if own == "slow":
            return replace(act, delay=1, name=name)
        spoilt = getattr(Fault, own)()
        return replace(act, kind=spoilt.kind, delay=spoilt.delay, name=name)

    def _answer(self, hit, site, cookie):
        sound = self._sound_answer(hit, site, cookie)
        for name in self._faults(hit, site):
            if name and self._can_befall(name, site, sound):
                return self._acts[site][name]
        self._served[site] += sound.name == "page"
        return sound

    def _faults(self, hit, site):
        episode = int(hit.start / EPISODE)
        yield LIARS.get(hit.proxy)
        yield self._draw(0.005, SITE_FAULTS, site, episode)
        if self._draw(0.5, range(SITES), "maintenance", episode) == site:
            yield "maintenance page"
        yield self._draw(0.04, ROUTE_FAULTS, hit.proxy, site, episode // 4)
        if site in CHOOSY_SITES and hit.start // SPELL % 2 == 0 and hit.proxy in TIERS["cheap"]:
            yield "403"
        yield self._draw(0.005, MISHAPS, hit.path, hit.start)

    def _can_befall(self, name, site, sound):
        if name in NEED_HISTORY and self._served[site] < HISTORY:
            return False
        if name == "injected script" and (site in TLS_SITES or site in JSON_SITES):
            return False
        if name == "redirect to a block page" and sound.name == "block page":
            return False
        alters_page = name in ("cut-off body", "corrupt body", "stale copy", "injected script")
        return sound.name == "page" or not alters_page

    def _sound_answer(self, hit, site, cookie):
        acts, number = self._acts[site], number_in(hit.path)
        if hit.method == "POST":
            welcome, login = acts["welcome"], f"login={hit.proxy}:{hit.start + LOGIN_LASTS}"
            return replace(welcome, headers={**welcome.headers, "Set-Cookie": login})
        if number is None:
            return acts["login form" if hit.path == "/login" else "block page"]
        if hit.path.startswith("/account") and not _is_logged_in(hit, cookie):
            return acts[LOGIN_SITES[site]]
        if hit.path.startswith("/page") and self._draw(0.05, [True], "moved", number):
            return replace(Act.answer(302, b"", {"Location": f"/moved/{number}"}), name="moved")
        return acts["gone" if self._is_gone(number) else "page"]

    def _is_gone(self, number):
        return self._draw(0.005, [True], "gone", number)

    def _draw(self, chance, choices, *key):
        dice = Random(f"{self._seed} {key}")
        return dice.choice(choices) if dice.random() < chance else None


def _is_logged_in(hit, cookie):
    """A login holds for a time, and only at the address that it was made from."""
    proxy, _, until = cookie.removeprefix("login=").partition(":")
    return proxy == str(hit.proxy) and hit.start < float(until)
