"""Where requests wait, arranged so that those for one site never starve another.

A request that waits for something that others do not need is parked: it gives up its place among
CONCURRENT_REQUESTS. Once enough are parked, the rest go back to the scheduler, behind everything
else, so memory stays bounded however many there are. When the whole pool is short, requests keep
their places, and that is what stops the engine from sending more.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.defer import maybe_deferred_to_future

from ..compat.slots import park
from ..core.tickets import Block, Lack
from ..core.waiting import Result, Waiter
from .driver import Dispatcher
from .meta import Journey
from .telemetry import Monitor

MAX_PARKED = 10_000
MIN_PARKED_PER_SITE = 64


def gives_way(waiter: Waiter) -> bool:
    # A page that has failed may be the trouble itself, so it makes room for a fresh one to probe.
    return bool(waiter.block and (waiter.block.selective or waiter.need.trail))


class Lobby:
    def __init__(self, crawler: Crawler, dispatcher: Dispatcher, monitor: Monitor) -> None:
        self._crawler = crawler
        self._dispatcher = dispatcher
        self._monitor = monitor
        # More than any other site can have in progress, so the scheduler prefers every other site.
        concurrency = crawler.settings.getint("CONCURRENT_REQUESTS")
        self._per_site = max(MIN_PARKED_PER_SITE, 2 * concurrency)
        self._parked: Counter[str] = Counter()
        self._total = 0

    async def wait(self, request: Request, journey: Journey, block: Block) -> Result | None:
        """None: the request has time left, but cannot spend it here."""
        dispatcher, site = self._dispatcher, journey.need.site
        crowded = self._parked[site] >= self._per_site or self._total >= MAX_PARKED
        unpark: Callable[[], None] | None = None

        def moved(waiter: Waiter) -> None:
            nonlocal unpark
            if gives_way(waiter):
                unpark = unpark or self._park(request, site)
            elif unpark:
                unpark()
                unpark = None

        started = dispatcher.clock.seconds()
        waiter = Waiter(journey.need, started + journey.need.policy.max_wait - journey.spent, moved)
        answer = dispatcher.wait(waiter, block)
        turned_away = False
        if waiter.block and gives_way(waiter):
            # A request that did not come from the scheduler cannot go back to it.
            turned_away = crowded and request.callback is not NO_CALLBACK
            # The pages behind a robots.txt would keep their places, so they wait instead of it.
            stuck = waiter.block.selective and waiter.block.lack is not Lack.PAGE
            turned_away |= stuck and journey.need.is_robots
            if turned_away:
                dispatcher.call_off(waiter)
        result = await maybe_deferred_to_future(answer)
        waited = dispatcher.clock.seconds() - started
        journey.waited += waited
        self._monitor.count("waited_seconds", waited)
        if isinstance(result, Block) and (turned_away or dispatcher.closing):
            return None
        return result

    def _park(self, request: Request, site: str) -> Callable[[], None]:
        self._parked[site] += 1
        self._total += 1
        undo = park(self._crawler, request)

        def unpark() -> None:
            undo()
            self._total -= 1
            self._parked[site] -= 1
            if not self._parked[site]:
                del self._parked[site]

        return unpark
