"""A site's refusal of some addresses, which work elsewhere."""

import math
from collections import Counter

from ..world import ROBOTS, Fault, Harm, Reply, Span, Stage

BLOCK_PAGE = b"<html><h1>Prove that you are human</h1></html>"


class Bans(Fault):
    stage = Stage.ROUTE
    refusal = Reply(403)
    share = (0.2, 0.7)

    def __init__(self, world):
        self.site = world.random.choice(world.sites)
        self.proxies = set(world.victims(world.random.uniform(*self.share)))
        self.span = world.random.choice([Span(), world.span()])

    def meet(self, visit):
        banned = visit.proxy in self.proxies and visit.site == self.site
        return self.refuse(visit) if banned and visit.start in self.span else None

    def refuse(self, visit):
        return self.refusal

    def opens(self, proxy, site, time):
        return self.span.after(time) if proxy in self.proxies and site == self.site else time


class BlockRedirect(Bans):
    """The block page gives itself away by its status, or by words that the user has named."""

    host = None

    def __init__(self, world):
        super().__init__(world)
        self.location = f"https://{self.host or self.site}/blocked"
        self.refusal = Reply(302, b"", {"Location": self.location})
        self.block_page = Reply(world.random.choice([200, 403]), BLOCK_PAGE)
        if self.block_page.status == 200:
            world.settings["PROXYCOOL_BAN_PATTERNS"] = ["you are human"]

    def meet(self, visit):
        if visit.page.url == self.location:
            return self.block_page
        return None if visit.page.path == ROBOTS else super().meet(visit)


class BlockRedirectElsewhere(BlockRedirect):
    host = "guard.test"


class TimedBans(Fault):
    """An address that has had its allowance is refused for a while, and is not told how long."""

    stage = Stage.ROUTE
    harm = Harm.LIMIT

    def __init__(self, world):
        self.site = world.random.choice(world.sites)
        share = len(world.pages) / len(world.sites) / len(world.unharmed)
        self.allowance = max(3, math.ceil(share / world.random.uniform(1.5, 4)))
        self.lasts = world.random.uniform(20, 120)
        self._served, self._until = Counter(), Counter()

    def meet(self, visit):
        if visit.site != self.site:
            return None
        if visit.start < self._until[visit.proxy]:
            return Reply(403)
        self._served[visit.proxy] += 1
        if self._served[visit.proxy] % self.allowance == 0:
            self._until[visit.proxy] = visit.start + self.lasts
        return None

    def opens(self, proxy, site, time):
        return max(time, self._until[proxy]) if site == self.site else time
