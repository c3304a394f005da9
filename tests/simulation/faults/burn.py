"""Limits that an address learns of only by being banned for an hour."""

from collections import Counter, defaultdict

from ..world import Harm, Page, Reply
from .sites import SiteFault

BAN = 3600.0
WINDOWS = (20, 45, 60, 120, 300)  # seconds


class Burn(SiteFault):
    """So many requests from an address in any stretch of time, with no header and no 429."""

    harm = Harm.LIMIT
    pool = (16, 20)

    def __init__(self, world):
        random = world.random
        self.site, self.window = world.sites[0], random.choice(WINDOWS)
        self.allowance = random.randint(15, 30)
        self._served, self._banned_until = defaultdict(list), Counter()
        self.bans = []  # when each began
        # One site, with at least twice the pages that all the addresses may ask for in a window.
        for number in range(len(world.pages), 2 * self.allowance * len(world.proxies)):
            world.pages.append(Page(self.site, f"/{number}", size=random.randint(1000, 3000)))
        world.sites = [self.site]
        world.latency = min(world.latency, 0.5 * self.window / self.allowance)
        for page in world.pages:
            page.site = self.site

    def refusal(self, visit):
        proxy, now = visit.proxy, visit.start
        if self.admits(proxy, now) <= now:
            self._served[proxy].append(now)
            return None
        if now >= self._banned_until[proxy]:
            self._banned_until[proxy] = now + BAN
            self.bans.append(now)
        return Reply(403)

    def admits(self, proxy, time):
        return max(time, self.has_room_at(self._served[proxy]), self._banned_until[proxy])

    def has_room_at(self, served):
        return served[-self.allowance] + self.window if len(served) >= self.allowance else 0.0


class BurnByBucket(Burn):
    """A burst of the same size, and after it the same rate."""

    def has_room_at(self, served):
        interval, empty_at = self.window / self.allowance, 0.0
        for time in served:
            empty_at = max(empty_at, time) + interval
        return empty_at - (self.allowance - 1) * interval
