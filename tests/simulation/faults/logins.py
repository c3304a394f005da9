"""Sites that want a login, tie it to an address and end it. The spider has only its log-in hook."""

import math
from dataclasses import dataclass, replace

from .. import markup
from ..world import ROBOTS, Fault, Harm, Proxy, Reply, Stage

FORM, ENTER = "/login", "/enter/"
SIGN_IN = "Please sign in"


@dataclass
class Login:
    proxy: Proxy
    since: float
    pages: int = 0


class ExpiringLogins(Fault):
    """The crawl has a pool of sessions at each site."""

    stage = Stage.PAGE
    harm = Harm.PATH
    accepts_password = True
    hook_error = None
    host = None  # that has the form, if not each site itself
    duds = 0  # logins that expire at once

    def __init__(self, world):
        self._world, random = world, world.random
        self.way = random.choice(["redirect", "login page", 401, 403])
        self.most_pages, self.seconds = math.inf, math.inf
        if random.random() < 0.5:
            self.most_pages = random.randint(10, 40)
        else:
            self.seconds = world.latency * random.uniform(4, 10)
        self.issued = {}  # each cookie's login, which the form begins
        self._entered = set()
        world.logins = self
        world.settings["PROXYCOOL_BAN_PATTERNS"] = [SIGN_IN]
        self.arrange(world)

    def arrange(self, world):
        world.settings["PROXYCOOL_SESSION_POOL"] = world.random.randint(1, 4)

    def meet(self, visit):
        path = visit.page.path
        if visit.is_ideal or path == ROBOTS:
            return None
        login = self.issued.get(visit.cookies)
        if path == FORM:
            cookie = f"who={self._world.token()}"
            self.issued[cookie] = Login(visit.proxy, visit.start)
            return replace(self._form(visit), headers={"Set-Cookie": f"{cookie}; Path=/"})
        is_known = login is not None and login.proxy is visit.proxy
        if path.startswith(ENTER):
            if not (is_known and self.accepts_password):
                return self._form(visit) if self.way in ("redirect", "login page") else Reply(403)
            self._entered.add(visit.cookies)
            login.since = visit.start if len(self._entered) > self.duds else -math.inf
            return None
        if is_known and visit.cookies in self._entered:
            login.pages += 1
            if login.pages <= self.most_pages and visit.start - login.since < self.seconds:
                return None
        if self.way == "redirect":
            return Reply(302, b"", {"Location": FORM})
        return self._form(visit) if self.way == "login page" else Reply(self.way)

    def _form(self, visit):
        form = f"<h1>{SIGN_IN}</h1><form method=post><input type=password name=p></form>"
        return Reply(body=markup.framed(visit.site, "Login", form, self._world.token(), "usual"))


class ExpiringAccounts(ExpiringLogins):
    """Each page names one of a few accounts, and each account has its exit to itself."""

    def arrange(self, world):
        world.settings["PROXYCOOL_SESSION_EXCLUSIVE"] = True
        for page in world.pages:
            page.session = f"{page.site} {world.random.choice(['ann', 'bob', 'cy'])}"
