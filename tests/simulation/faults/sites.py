"""Faults and limits of a site, which no choice of proxy avoids."""

import math
from collections import Counter

from ..world import SLOWEST_PACE, Fault, Harm, Reply, Span, Stage
from .proxies import NO_WAY_OUT, RESET


class SiteFault(Fault):
    stage = Stage.SITE

    def __init__(self, world):
        self.site = world.random.choice(world.sites)

    def meet(self, visit):
        return self.refusal(visit) if visit.site == self.site else None

    def opens(self, proxy, site, time):
        return self.admits(proxy, time) if site == self.site else time

    def refusal(self, visit):
        return None

    def admits(self, proxy, time):
        return time


class Outage(SiteFault):
    def __init__(self, world):
        super().__init__(world)
        self.way = world.random.choice([Reply(503), Reply(502), NO_WAY_OUT, RESET])
        self.span = world.span(5, 150)

    def refusal(self, visit):
        return self.way if visit.start in self.span else None

    def admits(self, proxy, time):
        return self.span.after(time)


class Gone(Outage):
    """One of several sites never answers."""

    sites = 3
    harm = Harm.LIMIT

    def __init__(self, world):
        self.site, self.span = world.sites[-1], Span()
        self.way = world.random.choice([NO_WAY_OUT, RESET])
        for page in world.pages:
            page.fetchable &= page.site != self.site


class SlowSpell(SiteFault):
    def __init__(self, world):
        super().__init__(world)
        self.times, self.span = world.random.uniform(4, 12), world.span(20, 200)

    def stretch(self, proxy, page, time):
        return self.times if page.site == self.site and time in self.span else 1.0


class Quota(SiteFault):
    """So many pages a minute for everyone together, with an honest Retry-After."""

    harm = Harm.LIMIT

    def __init__(self, world):
        super().__init__(world)
        minutes = world.random.uniform(2, 14)  # the longest outlast max_wait
        self.allowance = max(5, math.ceil(len(world.pages) / len(world.sites) / minutes))
        self._served = Counter()

    def refusal(self, visit):
        if wait := math.ceil(self.admits(visit.proxy, visit.start) - visit.start):
            return Reply(429, headers={"Retry-After": str(wait)})
        self._served[visit.start // 60] += 1
        return None

    def admits(self, proxy, time):
        minute = time // 60
        return time if self._served[minute] < self.allowance else (minute + 1) * 60


class SiteLimit(SiteFault):
    """A leaky bucket that nobody is told of. Going over may shut the door for a while."""

    harm = Harm.LIMIT
    per_address = False
    penalty_between = (0, 0)

    def __init__(self, world):
        super().__init__(world)
        rate = world.site_rate * world.random.uniform(0.15, 0.6)
        self.interval = min((len(world.unharmed) if self.per_address else 1) / rate, SLOWEST_PACE)
        self.burst = world.random.randint(2, 3)
        self.penalty = world.random.uniform(*self.penalty_between)
        self._empty_at, self._shut_until = Counter(), Counter()

    def bucket(self, proxy):
        return proxy if self.per_address else None

    def refusal(self, visit):
        bucket, now = self.bucket(visit.proxy), visit.start
        if self.admits(visit.proxy, now) <= now:
            self._empty_at[bucket] = max(self._empty_at[bucket], now) + self.interval
            return None
        if now >= self._shut_until[bucket]:
            self._shut_until[bucket] = now + self.penalty
        return Reply(429)

    def admits(self, proxy, time):
        bucket = self.bucket(proxy)
        has_room_at = self._empty_at[bucket] - (self.burst - 1) * self.interval
        return max(time, has_room_at, self._shut_until[bucket])


class AddressLimit(SiteLimit):
    per_address = True
    pool = (6, 12)  # or the first bursts would bring every page


class SiteLimitWithPenalty(SiteLimit):
    penalty_between = (5, 30)


class AddressLimitWithPenalty(AddressLimit):
    penalty_between = (10, 60)
