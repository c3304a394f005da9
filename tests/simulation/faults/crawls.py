"""Ways to crawl that make the pool's work harder."""

import math

from ..world import SLOWEST_PACE, Fault, Stage


class CrawlFault(Fault):
    stage = Stage.CRAWL


class OneStartUrl(CrawlFault):
    """Nothing can be asked for until robots.txt and then the first page have come."""

    def __init__(self, world):
        world.settings["ROBOTSTXT_OBEY"] = True
        first, *others = world.pages
        for page in others:
            page.parent = page.parent or first


class Startproject(OneStartUrl):
    """The settings that `scrapy startproject` writes."""

    def __init__(self, world):
        super().__init__(world)
        world.settings.update(DOWNLOAD_DELAY=1, CONCURRENT_REQUESTS_PER_DOMAIN=1)


class Pagination(CrawlFault):
    """Each page of a site is known only from the one before."""

    def __init__(self, world):
        last = {}
        for page in world.pages:
            page.parent, last[page.site] = last.get(page.site), page


class Cookies(CrawlFault):
    def __init__(self, world):
        world.sets_cookies = True


class Posts(CrawlFault):
    def __init__(self, world):
        self.pages = world.random.sample(world.pages[1:], world.random.randint(5, 40))
        for page in self.pages:
            page.method = "POST"


class Sessions(CrawlFault):
    """Flows of a few steps, each asked for when the one before has ended."""

    def __init__(self, world):
        self.flows, self.steps = world.random.randint(3, 8), world.random.randint(3, 6)
        pages = [page for page in world.pages[1:] if page.site == world.sites[0]]
        chosen = world.random.sample(pages, min(len(pages), self.flows * self.steps))
        for flow in range(self.flows):
            previous = None
            for page in chosen[flow :: self.flows]:
                page.session, page.parent = f"flow{flow}", previous or page.parent
                previous = page


class RouteDelay(CrawlFault):
    def __init__(self, world):
        rate = world.site_rate * world.random.uniform(0.2, 0.7)
        self.delay = min(len(world.proxies) / rate, SLOWEST_PACE)
        world.settings["PROXYCOOL_ROUTE_DELAY"] = self.delay
        self._last_start = {}

    def meet(self, visit):
        self._last_start[visit.route] = visit.start

    def opens(self, proxy, site, time):
        return max(time, self._last_start.get((proxy, site), -math.inf) + self.delay)


class RouteConcurrency(CrawlFault):
    pool = (6, 12)  # or the limit would never bind

    def __init__(self, world):
        self.limit = world.settings["PROXYCOOL_ROUTE_CONCURRENCY"] = world.random.randint(1, 2)
        self._visits = {}

    def meet(self, visit):
        running = [each for each in self._visits.get(visit.route, ()) if each.end > visit.start]
        self._visits[visit.route] = [*running, visit]

    def opens(self, proxy, site, time):
        ends = sorted(visit.end for visit in self._visits.get((proxy, site), ()))
        return max(time, ends[-self.limit]) if len(ends) >= self.limit else time
