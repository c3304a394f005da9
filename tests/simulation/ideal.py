"""The crawl of someone who knows the world's faults, though not how its dice will fall.

It keeps to the crawl's concurrency and delay. It sends each page by the route that will bring it
soonest, at the first moment that every fault allows, and repeats only what failed by chance. It
asks once for a page that cannot be had. It is greedy, so a lucky crawl can beat it by a little.
"""

import heapq
import math
from collections import defaultdict
from itertools import count

from .trace import Ending, Trace
from .world import ROBOTS, Break, Page, Visit

HANG_COSTS = 3  # times the usual wait, which is about the least that tells a hang from a page
GONE_COSTS = 60.0  # seconds, to be sure that a site is gone
# Scrapy draws a delay's jitter again when its timer fires, and waits on if the new draw is longer.
# The mean of the last of a rising run of uniform draws is e - 2.
MEAN_DELAY = 0.5 + math.e - 2


class Places:
    """A limit on concurrency, as the times at which its places come free."""

    def __init__(self, size):
        self.free = [0.0] * size

    def take(self, until):
        heapq.heapreplace(self.free, until)


class Ideal:
    def __init__(self, world):
        self.world, self.trace, self.now = world, Trace(world), 0.0
        settings = world.settings
        self.places = Places(settings["CONCURRENT_REQUESTS"])
        self.site_places = defaultdict(lambda: Places(settings["CONCURRENT_REQUESTS_PER_DOMAIN"]))
        self.next_start, self.gap = defaultdict(float), settings["DOWNLOAD_DELAY"] * MEAN_DELAY
        self.queues = defaultdict(list, {site: [] for site in world.sites})
        self.order = count()
        self.children = defaultdict(list)
        for page in world.pages:
            self.children[page.parent].append(page)
        for site in world.sites if settings["ROBOTSTXT_OBEY"] else ():
            self.ask(Page(site, ROBOTS), 0.0)
        for page in self.children[None]:
            self.ask(page, 0.0)

    def ask(self, page, time):
        heapq.heappush(self.queues[page.site], (time, next(self.order), page))

    def end(self, page, time, **result):
        if page.path == ROBOTS:
            self.next_start[page.site] = max(self.next_start[page.site], time)
            return
        page = page.moved_from or page
        self.trace.endings.append(Ending(page, time, **result))
        for child in self.children[page]:
            self.ask(child, time)

    def opening(self, proxy, site, time):
        while time < math.inf:
            later = max([time, *(fault.opens(proxy, site, time) for fault in self.world.faults)])
            if later == time:
                break
            time = later
        return time

    def plan(self, site):
        """The best visit for the site's next page."""
        asked, _, page = self.queues[site][0]
        places = self.places.free[0], self.site_places[site].free[0]
        earliest = max(self.now, asked, self.next_start[site], *places)
        visits = (
            Visit(proxy, page, self.opening(proxy, site, earliest), page.method, is_ideal=True)
            for proxy in self.world.proxies
        )
        usual = self.world.usual_wait
        return min(visits, key=lambda visit: visit.start + usual(visit.proxy, page, visit.start))

    def send(self, visit):
        reply, page, self.now = self.world.answer(visit), visit.page, visit.start
        hangs = reply.breaks in (Break.HANG, Break.STALL)
        visit.end = visit.start + reply.wait * (HANG_COSTS if hangs else 1) + reply.streams
        visit.answered = reply.breaks is None
        visit.received = len(reply.body) * visit.answered
        self.trace.visits.append(visit)
        self.places.take(visit.end)
        self.site_places[page.site].take(visit.end)
        self.next_start[page.site] = visit.start + self.gap
        spent = page.method == "POST" and reply.may_have_delivered
        if reply.genuine and page.moved_to:
            self.ask(page.moved_to, visit.end)
        elif reply.genuine:
            self.end(page, visit.end, body=reply.body, status=reply.status)
        elif spent or not page.fetchable:
            self.end(page, visit.end, error=str(reply))
        else:
            self.ask(page, visit.end)

    def crawl(self):
        while plans := [self.plan(site) for site, queue in self.queues.items() if queue]:
            gone = [visit for visit in plans if visit.start == math.inf]
            visit = min(gone or plans, key=lambda visit: (visit.start, self.queues[visit.site][0]))
            asked, _, page = heapq.heappop(self.queues[visit.site])
            if gone:
                self.end(page, max(asked, GONE_COSTS), error="gone")
            else:
                self.send(visit)
        return self.trace


def ideal_crawl(world):
    """Faults remember the requests that they meet, so this uses the world up."""
    return Ideal(world).crawl()
