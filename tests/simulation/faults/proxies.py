"""Faults of proxies, which show at every site."""

import math

from ..world import Break, Fault, Reply, Span, Stage

REFUSED = Reply(breaks=Break.REFUSED, wait=0.02)
RESET = Reply(breaks=Break.RESET, wait=0.1)
HANG = Reply(breaks=Break.HANG)
STALL = Reply(breaks=Break.STALL)
BAD_LOGIN = Reply(407, breaks=Break.TUNNEL, wait=0.05)
NO_WAY_OUT = Reply(502, breaks=Break.TUNNEL, wait=0.1)
DEATHS = [REFUSED, RESET, HANG, STALL, BAD_LOGIN, NO_WAY_OUT]


class Broken(Fault):
    """For the length of `span`, each proxy in `replies` gives its reply to everything."""

    stage = Stage.PROXY
    span = Span()

    def meet(self, visit):
        return self.replies.get(visit.proxy) if visit.start in self.span else None

    def opens(self, proxy, site, time):
        return self.span.after(time) if proxy in self.replies else time


class Dead(Broken):
    share = (0.2, 0.6)

    def __init__(self, world):
        victims = world.victims(world.random.uniform(*self.share))
        self.replies = {proxy: world.random.choice(DEATHS) for proxy in victims}


class DirtyList(Dead):
    pool = (50, 150)
    share = (0.7, 0.9)


class Dying(Dead):
    def __init__(self, world):
        super().__init__(world)
        self.span = world.span()


class Returning(Dead):
    def __init__(self, world):
        super().__init__(world)
        self.span = world.span(2, 60)


class Blackout(Broken):
    ways = (REFUSED, RESET, HANG)
    lasts = (5, 90)

    def __init__(self, world):
        self.way = world.random.choice(self.ways)
        self.replies = dict.fromkeys(world.proxies, self.way)
        self.span = world.span(*self.lasts)


class LongBlackout(Blackout):
    """It ends within `max_outage`, but perhaps after the last probe that backing off would make."""

    ways = (REFUSED, RESET)
    lasts = (250, 440)


class Brief407(Blackout):
    ways = (BAD_LOGIN,)
    lasts = (2, 20)


class Liars(Broken):
    """One or two proxies answer in the site's place, and quickly."""

    turns = False

    def __init__(self, world):
        self.lie = self.draw_lie(world.random)
        share = world.random.choice([0.5, 1.5]) / len(world.unharmed)
        self.replies = dict.fromkeys(world.victims(share), self.lie)
        self.span = world.span() if self.turns else Span()


class Advert(Liars):
    def draw_lie(self, random):
        return Reply(body=b"<html><h1>Buy more proxies</h1></html>", wait=0.03)


class OddStatus(Liars):
    def draw_lie(self, random):
        return Reply(random.choice([400, 404, 451, 999]), wait=0.05)


class TurnsToAdvert(Advert):
    turns = True


class TurnsToOddStatus(OddStatus):
    turns = True


class Slow(Fault):
    stage = Stage.PROXY

    def __init__(self, world):
        self.proxies = set(world.victims(world.random.uniform(0.2, 0.6)))
        self.times = world.random.uniform(4, 12)

    def stretch(self, proxy, page, time):
        return self.times if proxy in self.proxies else 1.0


class Chancy(Fault):
    """A request through one of `proxies` fails by chance, in one of the `ways`."""

    stage = Stage.PROXY

    def __init__(self, world):
        self._world = world
        self.odds = world.random.uniform(*self.odds_between)
        self.proxies = set(self.choose(world))

    def choose(self, world):
        return world.proxies

    def meet(self, visit):
        if visit.proxy in self.proxies and self._world.random.random() < self.odds:
            return self.refuse(visit)
        return None

    def refuse(self, visit):
        return self._world.random.choice(self.ways)


class AllFlaky(Chancy):
    ways = (RESET, NO_WAY_OUT, Reply(503))
    odds_between = (0.05, 0.3)


class SomeFlaky(AllFlaky):
    odds_between = (0.3, 0.7)

    def choose(self, world):
        return world.victims(world.random.uniform(0.2, 0.6))

    def opens(self, proxy, site, time):
        return math.inf if proxy in self.proxies else time


class Hangs(Chancy):
    ways = (HANG,)
    odds_between = (0.01, 0.04)


class Gateways(Chancy):
    """Each request leaves by a new exit, and some exits are bad."""

    ways = (RESET, NO_WAY_OUT, HANG, Reply(403))
    odds_between = (0.05, 0.25)

    def __init__(self, world):
        super().__init__(world)
        for proxy in self.proxies:
            proxy.options["rotating"] = True

    def choose(self, world):
        return world.victims(0.2)


class OnlyGateways(Gateways):
    pool = (1, 2)

    def choose(self, world):
        return world.proxies
