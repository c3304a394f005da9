"""Holds the report's advice against the truth about each proxy of a world."""

import math
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from .faults import proxies, routes, tiers
from .kinds import draw
from .run import processes
from .trace import Trace


def advise(kind, seed):
    """How many proxies there are of each truth and advice, among those that were used."""
    with processes().Pool(1) as pool:
        return pool.apply(_crawl_and_compare, (kind, seed))


def truth_about(proxy, trace):
    """`useless`, `sound`, or `mixed` where either advice could be defended."""
    world, truth = trace.world, "sound"
    visits = [visit for visit in trace.visits if visit.proxy is proxy]
    for fault in world.faults:
        if isinstance(fault, proxies.Blackout):
            continue
        if isinstance(fault, proxies.Broken) and proxy in fault.replies:
            everywhere = fault.span.end == math.inf
        elif isinstance(fault, routes.Bans) and proxy in fault.proxies:
            everywhere = world.sites == [fault.site]
        else:
            poor = isinstance(fault, (proxies.SomeFlaky, proxies.Slow)) and proxy in fault.proxies
            cheap = isinstance(fault, tiers.Tiers) and any(v.reply.status == 403 for v in visits)
            truth = "mixed" if poor or cheap else truth
            continue
        if any(visit.start in fault.span for visit in visits):
            if everywhere:
                return "useless"
            truth = "mixed"
    return truth


class _AtOnce:
    """The store's worker without its thread, which virtual time would leave behind."""

    def __init__(self, name):
        from twisted.internet.defer import execute

        self.submit = execute

    def stop(self):
        pass


def _crawl_and_compare(kind, seed):
    from .crawl import crawl  # isort: skip  # first, since it replaces the clocks

    from scrapy_proxycool.commands.report import gather
    from scrapy_proxycool.crawl import store_link
    from scrapy_proxycool.stores import open_store

    store_link.Worker = _AtOnce
    trace = Trace(draw(kind, seed))
    with TemporaryDirectory() as folder:
        path = trace.world.settings["PROXYCOOL_STORE"] = str(Path(folder, "store"))
        crawl(trace, seed, "proxycool")
        assert trace.endings, trace.close_reason
        with closing(open_store(path, "default")) as store:
            rows = gather(store)["endpoints"]
    by_address = {proxy.address: proxy for proxy in trace.world.proxies}
    return Counter(
        (truth_about(by_address[row["name"].partition("#")[0]], trace), row["advice"])
        for row in rows
    )
