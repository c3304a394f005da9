"""What a spider with a log-in hook, a pool of sessions or a marked cookie sees, on virtual time."""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest

from scrapy_proxycool.core.controls import Controls
from scrapy_proxycool.crawl import session_pages

from .faults.logins import ENTER, FORM, SIGN_IN, ExpiringLogins
from .faults.routes import BLOCK_PAGE
from .faults.tiers import Tiers
from .run import run
from .world import Break, Fault, Harm, Page, Reply, Stage, World


def members(*others, pages=24, way="redirect", most_pages=math.inf, **settings):
    """One site, whose logins do not expire unless the test says so."""
    world = World(Random(1), [ExpiringLogins, *others], pages)
    for page in world.pages:
        page.site = world.sites[0]
    world.logins.way, world.logins.most_pages, world.logins.seconds = way, most_pages, math.inf
    world.settings["PROXYCOOL_SESSION_POOL"] = 1
    world.settings.update({f"PROXYCOOL_{name.upper()}": value for name, value in settings.items()})
    return world


def wrong_password(way):
    world = members(way=way, session_pool=4)
    world.logins.accepts_password = False
    return world


def bug():
    world = members()
    world.logins.hook_error = RuntimeError("no such form")
    return world


def followed_links():
    world = members(session_pool=0, pages=8)
    for name, chain in (("ann", world.pages[:4]), ("bob", world.pages[4:])):
        chain[0].session = name
        for parent, page in pairwise(chain):
            page.parent = parent
    return world


def post_after_expiry(way):
    world = members(way=way, most_pages=1, pages=3)
    first, post, last = world.pages
    post.method, post.parent, last.parent = "POST", first, post
    return world


def forbidden():
    world = members(pages=70)
    world.pages[20].fetchable, world.pages[20].serve = False, lambda visit: Reply(403)
    return world


def missing_among_lies():
    """At a site where most 404s have proved false, one is true."""
    Controls.is_alert = True  # as after a lie at another site; in the world's own process
    world = members(pages=140, way=401)
    lies, gone = {page: [Reply(404)] for page in world.pages[20:32]}, world.pages[60]
    for page, left in lies.items():
        page.serve = lambda visit, left=left: left.pop() if left else world.usual_answer(visit)
    gone.parent, gone.serve = world.pages[50], lambda visit: Reply(404, genuine=True)
    return world


def broken_on_one_exit():
    world = members(pages=44)
    failures = [Reply(503), Reply(503), *[Reply(502, breaks=Break.TUNNEL)] * 2]
    page = world.pages[20]
    page.serve = lambda visit: failures.pop(0) if failures else world.usual_answer(visit)
    return world


def one_target():
    world = members()
    for page in world.pages[:3]:
        page.serve = lambda visit: Reply(302, b"", {"Location": "/home"}, genuine=True)
    return world


def thin_target(first, last):
    world = members(pages=20)
    world.pages.append(gone := Page(world.sites[0], "/gone"))
    gone.serve = lambda visit: Reply(body=b"<html><h1>Gone</h1></html>", genuine=True)
    for page in world.pages[first:last]:
        page.serve = lambda visit: Reply(302, b"", {"Location": "/gone"}, genuine=True)
    gone.parent = gone  # so only a redirect leads there
    return world


class FirstExitIsBlocked(Fault):
    """After some requests, it is sent to a page that no pattern or known mark gives away."""

    stage, harm = Stage.ROUTE, Harm.PATH

    def __init__(self, world):
        self.allowance, self._first = 0, None

    def meet(self, visit):
        if visit.page.path == "/blocked":
            return Reply(body=BLOCK_PAGE)
        self._first = self._first or visit.proxy
        self.allowance -= visit.proxy is self._first
        is_blocked = visit.proxy is self._first and self.allowance < 0 and not visit.is_ideal
        return Reply(302, b"", {"Location": "/blocked"}) if is_blocked else None


def unmarked_block(allowance):
    world = members(FirstExitIsBlocked, pages=12)
    world.faults[0].allowance = allowance
    return world


def lone_page_blocked():
    Controls.is_alert = True  # as after a lie at another site; in the world's own process
    world = members(FirstExitIsBlocked, pages=1)
    world.faults[0].allowance = 2
    return world


class RefusesTwoExits(Fault):
    """The second site turns away the first two exits that come. Neither site checks the login."""

    stage, harm, sites = Stage.ROUTE, Harm.PATH, 2

    def __init__(self, world):
        self._world, self._exits = world, {}

    def meet(self, visit):
        if visit.is_ideal or visit.page not in self._world.pages:
            return None
        if visit.site == self._world.sites[1]:
            turn = self._exits.setdefault(visit.proxy, len(self._exits))
            if turn < 2:
                return Reply(403)
        return self._world.usual_answer(visit)


def one_session_at_two_sites():
    world = members(RefusesTwoExits, pages=200, session_pool=0)
    for page in world.pages:
        page.session = "ann"
    world.pages[1].site, world.pages[1].parent = world.sites[1], world.pages[0]
    for parent, page in pairwise(world.pages[2:]):
        page.parent = parent
    return world


class RefusesMostExits(Fault):
    """The second site serves one exit in five. Neither site checks the login."""

    stage, harm, sites, pool = Stage.ROUTE, Harm.PATH, 2, (100, 100)

    def __init__(self, world):
        self._world, self.welcome = world, world.proxies[::5]

    def meet(self, visit):
        if visit.page not in self._world.pages:
            return None
        is_refused = visit.site == self._world.sites[1] and visit.proxy not in self.welcome
        return Reply(403) if is_refused else self._world.usual_answer(visit)

    def opens(self, proxy, site, time):
        return time if site != self._world.sites[1] or proxy in self.welcome else math.inf


def login_at_another_site(*, has_tiers=False, is_served_there=False):
    """Pages without a session show which exits the second site serves. Then six sessions come."""
    world = members(RefusesMostExits, pages=52, session_pool=0)
    world.logins.host, second = world.sites[:2]
    for page in world.pages[:46]:
        page.site = second
    for number, page in enumerate(world.pages[40:]):
        page.session, page.parent = number % 6 + 1, world.pages[39]
    if is_served_there:
        for page, parent in zip(world.pages[40:46], world.pages[46:], strict=True):
            page.parent = parent
    else:
        del world.pages[46:]
    if has_tiers:
        world.settings["PROXYCOOL_TIERS"] = ["cheap", "dear"]
        for proxy in world.proxies:
            proxy.options["tags"] = ["dear" if proxy in world.faults[0].welcome else "cheap"]
    return world


def short_lives():
    """Each life serves a page or two, while the rest are redirected to the form."""
    session_pages.MAX_REWINDS = 2  # in the world's own process
    return members(pages=10, most_pages=2)


def expired_at_once():
    """The first logins of a pool are gone before their first pages."""
    world = members(pages=6, way=401, session_pool=2)
    world.logins.duds = 3
    return world


class MarkedCookie(Fault):
    """The site refuses a cookie that has come from over three addresses."""

    stage, harm = Stage.PAGE, Harm.PATH

    def __init__(self, world):
        self._world, self._seen = world, defaultdict(set)

    def meet(self, visit):
        if not visit.cookies:
            cookie = {"Set-Cookie": f"visitor={self._world.token()}; Path=/"}
            return replace(self._world.usual_answer(visit), headers=cookie)
        self._seen[visit.cookies].add(visit.proxy)
        return Reply(403) if len(self._seen[visit.cookies]) > 3 else None


class BackSoon(Fault):
    """From the second login on, and for two minutes, some paths answer with a notice."""

    stage, harm = Stage.ROUTE, Harm.PATH

    def __init__(self, world):
        self.path, self._forms, self._until = FORM, 0, math.inf

    def meet(self, visit):
        self._forms += visit.page.path == FORM
        if self._forms > 1:
            self._until = min(self._until, visit.start + 120)
        is_down = visit.page.path.startswith(self.path) and visit.start < self._until < math.inf
        return Reply(body=f"<h1>Back soon. {SIGN_IN} later</h1>".encode()) if is_down else None


def maintenance(path):
    world = members(BackSoon, pages=12, most_pages=4)
    world.faults[0].path = path
    return world


def marked_cookie(pool):
    world = World(Random(1), [MarkedCookie], 70)
    for page in world.pages:
        page.site = world.sites[0]
    world.settings["PROXYCOOL_SESSION_POOL"] = pool
    return world


WORLDS = {
    "wrong password, refused": lambda: wrong_password(403),
    "wrong password, form again": lambda: wrong_password("login page"),
    "bug": bug,
    "max pages": lambda: members(session_max_pages=6),
    "max age": lambda: members(pages=40, session_max_age=0.1),
    "followed links": followed_links,
    "post, redirected": lambda: post_after_expiry("redirect"),
    "post, refused": lambda: post_after_expiry(401),
    "forbidden": forbidden,
    "missing among lies": missing_among_lies,
    "broken on one exit": broken_on_one_exit,
    "two sites": one_session_at_two_sites,
    "login elsewhere": login_at_another_site,
    "login elsewhere, tiers": lambda: login_at_another_site(has_tiers=True),
    "served elsewhere": lambda: login_at_another_site(has_tiers=True, is_served_there=True),
    "expiry": lambda: members(pages=12, most_pages=4),
    "expiry, reported": lambda: members(pages=12, most_pages=4, ban_patterns=[]),
    "expiry, unmarked": lambda: members(pages=12, most_pages=6, ban_patterns=["nowhere"]),
    "maintenance": lambda: maintenance("/"),
    "maintenance of logins": lambda: maintenance(ENTER),
    "short lives": short_lives,
    "expired at once": expired_at_once,
    "blocked before any page": lambda: unmarked_block(2),
    "blocked after some pages": lambda: unmarked_block(6),
    "a lone page is blocked": lone_page_blocked,
    "one target": one_target,
    "one thin target": lambda: thin_target(5, 6),
    "a run to a thin target": lambda: thin_target(16, 20),
    "tiers": lambda: members(Tiers, pages=16, most_pages=10),
    "too few exits": lambda: members(pages=40, session_pool=50, session_exclusive=True),
    "marked cookie": lambda: marked_cookie(0),
    "marked cookie, pool": lambda: marked_cookie(4),
}


def draw(name, seed):
    return WORLDS[name]()


def observe(trace, ideal):
    work = [each for each in trace.visits if not each.page.path.startswith((FORM, ENTER))]
    return {
        "logins": [each.proxy.address for each in trace.visits if each.page.path.startswith(ENTER)],
        "cookies": {each.page.path: each.cookies for each in work},
        "errors": Counter(each.error for each in trace.endings if each.error),
        "cooled": [each for each in trace.changes if each.state == "cooling"],
        "said": [
            each for each in trace.log if " ERROR " in each or "WARNING [scrapy_proxycool" in each
        ],
        "advice": sum("add its words to ban_patterns" in each for each in trace.log),
        "callbacks": sum(not each.error for each in trace.endings),
        "seconds": trace.seconds,
    }


def crawl(name, *, may_break=()):
    result = run(name, 0, draw=draw, observe=observe)
    assert set(result.breaches) <= {*may_break, "time_is_bounded"}, result
    return result.observed


@pytest.mark.parametrize("name", ["wrong password, refused", "wrong password, form again"])
def test_a_wrong_password_is_tried_three_times_and_blames_no_proxy(name):
    seen = crawl(name, may_break=["no_page_is_lost"])
    first, second, third = seen["logins"]
    assert first != second != third
    assert (seen["errors"], seen["cooled"], seen["cookies"]) == ({"SessionLost": 24}, [], {})
    [error] = [line for line in seen["said"] if " ERROR " in line]
    assert "proxycool_session_start failed 3 times in a row; the last time, it returned" in error


def test_a_bug_in_the_hook_is_shown_once_and_blames_no_proxy():
    seen = crawl("bug", may_break=["no_page_is_lost"])
    assert (seen["errors"], seen["cooled"]) == ({"SessionLost": 24}, [])
    assert sum("Traceback" in line and "no such form" in line for line in seen["said"]) == 1


@pytest.mark.parametrize("name", ["maintenance", "maintenance of logins"])
def test_a_login_that_has_worked_outlasts_the_sites_maintenance(name):
    seen = crawl(name, may_break=["requests_are_bounded"])
    assert (seen["callbacks"], seen["errors"]) == (12, {})


def test_a_session_starts_afresh_after_its_pages():
    assert list(Counter(crawl("max pages")["cookies"].values()).values()) == [6] * 4


def test_a_session_starts_afresh_at_its_age_and_still_serves_pages():
    seen = crawl("max age")
    assert 1 < len(seen["logins"]) == len(set(seen["cookies"].values()))


def test_followed_links_stay_in_their_session():
    cookies = [crawled for _, crawled in sorted(crawl("followed links")["cookies"].items())]
    assert cookies == [cookies[0]] * 4 + [cookies[4]] * 4
    assert cookies[0] != cookies[4]


@pytest.mark.parametrize("name", ["post, redirected", "post, refused"])
def test_a_post_that_meets_the_login_page_is_not_sent_again(name):
    seen = crawl(name, may_break=["requests_are_bounded"])
    assert (seen["errors"], len(seen["logins"])) == ({"SessionLost": 1}, 2)


def test_a_forbidden_page_costs_few_logins():
    seen = crawl("forbidden")
    assert (seen["errors"], seen["cooled"]) == ({"AttemptsExhausted": 1}, [])
    assert len(seen["logins"]) <= 3


def test_a_missing_page_ends_as_its_404_though_most_404s_are_false():
    seen = run("missing among lies", 0, draw=draw, observe=observe).observed
    assert seen["errors"] == {"HttpError": 1}


def test_a_page_is_not_given_up_on_the_word_of_one_exit():
    seen = crawl("broken on one exit")
    assert (seen["errors"], len(seen["logins"])) == ({}, 2)


def test_pages_that_its_session_gets_from_another_site_do_not_make_a_page_forbidden():
    assert crawl("two sites")["errors"] == {}


@pytest.mark.parametrize("name", ["login elsewhere", "login elsewhere, tiers", "served elsewhere"])
def test_a_refused_session_logs_in_again_from_an_exit_that_suits_the_site_which_refused_it(name):
    seen = crawl(name)
    assert seen["errors"] == {}
    assert len(seen["logins"]) <= 6 * 3


def test_a_sessions_first_page_gets_its_second_opinion_from_another_exit():
    seen = crawl("a lone page is blocked", may_break=["requests_are_bounded"])
    assert (seen["callbacks"], len(set(seen["logins"]))) == (1, 2)


def test_redirects_to_one_true_page_are_still_duplicates():
    result = run("one target", 0, draw=draw, observe=observe)
    assert (result.observed["callbacks"], result.observed["errors"]) == (22, {})


@pytest.mark.parametrize("name", ["expiry", "expiry, reported"])
def test_a_login_that_expires_blames_no_proxy(name):
    seen = crawl(name, may_break=["requests_are_bounded"])
    assert len(seen["logins"]) >= 3
    assert (seen["cooled"], seen["said"]) == ([], [])


@pytest.mark.parametrize("name", ["short lives", "expired at once"])
def test_no_page_pays_for_logins_that_expire_quickly(name):
    seen = crawl(name, may_break=["requests_are_bounded"])
    assert (seen["errors"], len(seen["logins"]) > 3) == ({}, True)


@pytest.mark.parametrize(
    "name", ["blocked before any page", "blocked after some pages", "expiry, unmarked"]
)
def test_a_run_of_redirects_to_a_thin_page_ends_the_life_and_loses_no_page(name):
    seen = crawl(name, may_break=["requests_are_bounded"])
    assert (seen["callbacks"], len(seen["logins"])) == (12, 2)
    assert seen["advice"] == 1


def test_one_redirect_to_a_thin_page_is_taken_as_it_comes():
    seen = run("one thin target", 0, draw=draw, observe=observe).observed
    assert (seen["callbacks"], len(seen["logins"]), seen["advice"]) == (20, 1, 0)


def test_a_thin_page_that_every_life_is_sent_to_is_believed():
    seen = run("a run to a thin target", 0, draw=draw, observe=observe).observed
    assert (seen["callbacks"], seen["errors"], len(seen["logins"])) == (20, {}, 9)


def test_sessions_find_the_tier_that_works():
    assert not crawl("tiers", may_break=["spending_is_near_the_least"])["errors"]


def test_an_exclusive_pool_is_no_larger_than_the_list():
    seen = crawl("too few exits")
    assert len(seen["logins"]) == len(set(seen["logins"])) > 1
    assert seen["seconds"] < 60


def test_a_marked_cookie_is_named_and_a_pool_cures_it():
    said = crawl("marked cookie", may_break=["no_page_is_lost", "requests_are_bounded"])["said"]
    assert sum("PROXYCOOL_SESSION_POOL" in line for line in said) == 1
    assert crawl("marked cookie, pool")["said"] == []
