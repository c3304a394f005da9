"""Honest answers that could be taken for false ones. Nothing is wrong in these worlds."""

import json

from .. import markup
from ..world import Fault, Page, Reply, Stage
from .pages import InARun


def as_json(value, **particulars):
    headers = {"Content-Type": "application/json"}
    return Reply(body=json.dumps(value).encode(), headers=headers, genuine=True, **particulars)


def move(page, site):
    page.moved_to = Page(site, f"/moved{page.path}", page.size, moved_from=page)
    return Reply(302, b"", {"Location": page.moved_to.url}, genuine=True)


class Content(Fault):
    """A share of the first site's pages answer as `serve` says."""

    stage = Stage.CONTENT

    def __init__(self, world):
        self._world = world
        self.pages = world.plain_pages(world.random.uniform(*self.share))
        for page in self.pages:
            page.serve = self.serve


class YesOrNo(Content):
    share = (1, 1)

    def serve(self, visit):
        return as_json({"in_stock": visit.page.size % 4 > 0})


class NoResults(Content):
    share = (0.1, 0.4)

    def serve(self, visit):
        text = "Nothing matches your search. Try fewer words."
        body = markup.notice(visit.site, "No results", text, self._world.token())
        return Reply(body=body, genuine=True)


class NoContent(Content):
    share = (0.1, 0.3)

    def serve(self, visit):
        return Reply(204, b"", genuine=True)


class Withdrawn(Content):
    share = (0.1, 0.3)

    def __init__(self, world):
        super().__init__(world)
        for page in self.pages:
            page.fetchable = False

    def serve(self, visit):
        body = markup.notice(visit.site, "Gone", "We no longer sell this.", self._world.token())
        return Reply(410, body, genuine=True)


class Redirects(Content):
    share = (0.4, 1)

    def __init__(self, world):
        super().__init__(world)
        self._redirects = {page: move(page, page.site) for page in self.pages}

    def serve(self, visit):
        return self._redirects[visit.page]


class Changing(Fault):
    """A paragraph of these pages is new at each fetch."""

    stage = Stage.CONTENT

    def __init__(self, world):
        self.pages = world.plain_pages(world.random.uniform(0.3, 1))
        for page in self.pages:
            page.changes = True


class NewSection(InARun, Fault):
    """The crawl comes to a part of the site that looks like nothing before it."""

    stage = Stage.CONTENT

    def __init__(self, world):
        self.pages = self.choose(world)
        for page in self.pages:
            page.template, page.layout = "manual", "second"


class RareTemplate(Fault):
    stage = Stage.CONTENT

    def __init__(self, world):
        self.pages = world.random.sample(world.pages, world.random.randint(2, 5))
        for page in self.pages:
            page.template = "table"


class SecondLayout(Fault):
    """Some exits get the same words in other markup, as in a trial of a new design."""

    stage = Stage.CONTENT

    def __init__(self, world):
        count = round(len(world.proxies) * world.random.uniform(0.2, 0.5))
        self.proxies = world.random.sample(world.proxies, count)
        for proxy in self.proxies:
            proxy.layout = "second"
