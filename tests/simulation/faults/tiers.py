"""Proxies at several prices, and sites that refuse the cheaper ones."""

import math

from ..world import Fault, Harm, Reply, Span, Stage

NEVER = Span(0, 0)
PRICES = {"datacentre": 0.5, "residential": 4.0, "mobile": 12.0}  # of a gigabyte
PAGE_BYTES = 20_000


class Tiers(Fault):
    """The first site refuses the cheapest tier, the second no tier, and any others by chance."""

    stage = Stage.CRAWL
    harm = Harm.PATH
    pool = (30, 120)
    sites = 2

    def __init__(self, world):
        random = world.random
        names = world.settings["PROXYCOOL_TIERS"] = list(PRICES)[: random.randint(2, 3)]
        # Other faults then harm only the cheapest tier, and leave enough of it to work.
        dearer = [world.victims(0.15) for _ in names[1:]]
        self._tier = {}
        for tier, (name, proxies) in enumerate(zip(names, [world.unharmed, *dearer], strict=True)):
            for proxy in proxies:
                proxy.options.update({"tags": [name], **self.price(name)})
                self._tier[proxy] = tier
        for page in world.pages:
            page.size += PAGE_BYTES
        # For each site, the cheapest tier that it accepts, and when it is so choosy.
        self._bans = {site: (random.randrange(len(names)), Span()) for site in world.sites}
        self._bans[world.sites[0]] = (random.randrange(1, len(names)), Span())
        self._bans[world.sites[1]] = (1, self.second_sites_ban(world))

    def price(self, tier):
        return {"price_per_gb": PRICES[tier]}

    def second_sites_ban(self, world):
        return NEVER

    def cheapest(self, site, time):
        tier, span = self._bans.get(site, (0, NEVER))
        return tier if time in span else 0

    def meet(self, visit):
        too_cheap = self._tier.get(visit.proxy, 0) < self.cheapest(visit.site, visit.start)
        return Reply(403) if too_cheap else None

    def opens(self, proxy, site, time):
        return time if self._tier[proxy] == self.cheapest(site, time) else math.inf


class TiersByRequest(Tiers):
    """A refusal costs as much as a page."""

    def price(self, tier):
        return {"price_per_request": PRICES[tier] / 10_000}


class TierBanBegins(Tiers):
    def second_sites_ban(self, world):
        self.span = world.span()
        return self.span


class TierBanLifts(Tiers):
    def second_sites_ban(self, world):
        world.settings["DOWNLOAD_DELAY"] = 5  # so that the crawl is long beside a pause
        self.span = Span(0, world.span().start / 2)
        return self.span
