"""Requests that change something at the site, so that asking twice does harm."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from ..world import Fault, Reply, Stage
from .content import Content, as_json, move

LOGIN_COOKIE = "account=ann"


class SingleUse(Content):
    """Nothing in the request shows it. A download that was abandoned does not use the link up."""

    share = (0.2, 1)

    def __init__(self, world):
        super().__init__(world)
        self._visits = defaultdict(list)

    def serve(self, visit):
        earlier = self._visits[visit.page]
        if any(each.answered or each.end > visit.start for each in earlier):
            return Reply(410)
        earlier.append(visit)
        return self.first_answer(visit)

    def first_answer(self, visit):
        return self._world.usual_answer(visit)


class SingleUseRedirect(SingleUse):
    """A site of nothing but links to downloads."""

    share = (1, 1)

    def __init__(self, world):
        super().__init__(world)
        self._redirects = {page: move(page, "files.test") for page in self.pages}

    def first_answer(self, visit):
        return self._redirects[visit.page]


class Cursor(Fault):
    """Each GET of one URL brings the next rows, which lead to the pages up to the next GET."""

    stage = Stage.CONTENT

    def __init__(self, world):
        self.steps, self._position = world.plain_pages()[::3], 0
        step = None
        for page in world.pages:
            if page.site == world.sites[0] and not page.session:
                page.parent = step or page.parent
            if page in self.steps:
                page.path, page.dont_filter, page.serve, step = "/scroll", True, self.serve, page

    def serve(self, visit):
        self._position += 2
        return as_json({"rows": [self._position - 1, self._position]}, has_effect=True)


class LoggedIn(Fault):
    """A POST logs in, and then each of some GETs puts one more thing into the basket."""

    stage = Stage.CONTENT

    def __init__(self, world):
        self._world = world
        if not (plain := world.plain_pages()):
            return
        login, *others = plain
        login.method, login.serve = "POST", self.log_in
        for page in world.pages:
            if page in others or (page.site == login.site and not page.fetchable):
                page.parent = login
        self.steps = others[:: world.random.randint(3, 10)]
        for previous, page in pairwise([login, *self.steps]):
            page.parent, page.serve = previous, self.add

    def log_in(self, visit):
        headers = {"Set-Cookie": f"{LOGIN_COOKIE}; Path=/"}
        return replace(self._world.usual_answer(visit), headers=headers)

    def add(self, visit):
        logged_in = LOGIN_COOKIE in visit.cookies
        return as_json({"ok": logged_in}, has_effect=logged_in)
