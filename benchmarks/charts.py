"""Draws the pictures in docs/ from simulated crawls, and prints the figures behind them."""

import argparse
import math
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from random import Random

from scrapy import signals
from twisted.internet.task import LoopingCall

from scrapy_proxycool import site_status

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from simulation.faults.sites import AddressLimit
from simulation.kinds import draw
from simulation.run import run
from simulation.world import World

DOCS = Path(__file__).parents[1] / "docs"
CPU_LIMIT = 300
GREY, BLUE, ORANGE, RED = "#6b7480", "#1b6ec2", "#d9822b", "#b3312c"
CONTENDERS = {
    "proxycool": ("scrapy-proxycool", BLUE),
    "rotating": ("scrapy-rotating-proxies", ORANGE),
}


def chart(title, **labels):
    import matplotlib.pyplot as plt  # here, since each world's process imports this module

    figure, axes = plt.subplots(figsize=(8, 3.8), dpi=110, layout="constrained")
    axes.set_title(title, loc="left")
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


# A hidden limit that moves

PACE_PAGES, ADDRESSES = 6000, 10
LIMITS = {0: 0.8, 180: 0.3, 420: 1.2}  # from each time on, an address's requests a second
BIN = 10  # seconds


class MovingLimit(AddressLimit):
    pool = (ADDRESSES, ADDRESSES)

    def admits(self, proxy, time):
        self.interval = 1 / LIMITS[max(start for start in LIMITS if start <= time)]
        return super().admits(proxy, time)


class PaceSampler:
    """An extension that notes the site's learned pace every second."""

    def __init__(self, crawler):
        self.crawler = crawler
        crawler.signals.connect(self.start, signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def start(self):
        LoopingCall(self.sample).start(1)

    def sample(self):
        world = self.crawler.spider.trace.world
        status = site_status(self.crawler).get(world.sites[0])
        world.paces.append(status and status.pace)


def moving_limit(kind, seed):
    world = World(Random(seed), [MovingLimit], PACE_PAGES)
    [limit] = world.faults
    world.sites, world.latency, world.paces = [limit.site], 0.5, []
    for page in world.pages:
        page.site = limit.site
    world.settings["EXTENSIONS"] = {PaceSampler: 0}
    return world


def paces_and_refusals(trace, ideal):
    return trace.world.paces, [visit.start for visit in trace.refusals]


def pace(seed):
    result = run(
        "moving_limit", seed, cpu_limit=CPU_LIMIT, draw=moving_limit, observe=paces_and_refusals
    )
    paces, refusals = result.observed
    print(f"{result}\n  {len(refusals)} requests were refused ({result.refused:.1%})")
    figure, axes = chart(
        f"A site limits each of {ADDRESSES} addresses, and changes the limit without notice",
        xlabel="minutes",
        ylabel="requests a second, all addresses",
    )
    edges = [start / 60 for start in (*LIMITS, len(paces))]
    limits = [ADDRESSES * limit for limit in LIMITS.values()]
    axes.stairs(limits, edges, baseline=None, color=GREY, ls="--", lw=2, label="hidden limit")
    minutes = [second / 60 for second in range(len(paces))]
    rates = [rate or math.nan for rate in paces]
    axes.plot(minutes, rates, color=BLUE, linewidth=2, label="learned pace")
    bins = Counter(time // BIN for time in refusals)
    axes.bar(
        [number * BIN / 60 for number in bins],
        [count / BIN for count in bins.values()],
        width=BIN / 60,
        align="edge",
        color=RED,
        label=f"refused with 429 ({result.refused:.1%} of all)",
    )
    axes.set(xlim=(0, edges[-1]), ylim=(0, None))
    figure.legend(frameon=False, loc="outside lower center", ncols=3)
    return figure


# An hour's ban without warning

BURN_PAGES = 3000


def arrivals_and_bans(trace, ideal):
    [limit] = trace.world.faults
    arrivals = (sorted(each.time for each in own.endings if each.right) for own in (trace, ideal))
    return *arrivals, limit.bans, trace.seconds


def burn(seed):
    import matplotlib.pyplot as plt

    long = partial(draw, pages=BURN_PAGES)
    world = long("burn", seed)
    print(world)
    [limit], addresses = world.faults, len(world.proxies)
    figure, (alive, crawled) = plt.subplots(
        2, sharex=True, figsize=(8, 5.4), dpi=110, layout="constrained", height_ratios=(2, 3)
    )
    alive.set_title(
        f"An address that asks for over {limit.allowance} pages in {limit.window} s "
        "is banned for an hour, without warning",
        loc="left",
    )
    crawl = partial(run, "burn", seed, cpu_limit=CPU_LIMIT, draw=long, observe=arrivals_and_bans)
    results = {contender: crawl(contender=contender) for contender in CONTENDERS}
    _, ideal_times, _, seconds = results["proxycool"].observed
    end = 1.25 * seconds

    def plot(times, bans, label, colour, style="-"):
        print(f"{label}: {len(times)} pages by {times[-1]:.0f} s, and {len(bans)} bans")
        times, bans = ([time for time in each if time <= end] for each in (times, bans))
        label = f"{label}: {len(times):,} pages, {len(bans)} of {addresses} addresses banned"
        print(f"  in the first {end:.0f} s, {label}")
        for axes, moments, first, step in ((alive, bans, addresses, -1), (crawled, times, 0, 1)):
            counts = [first + step * number for number in range(len(moments) + 1)]
            edges = [time / 60 for time in (0, *moments, end)]
            named = label if axes is crawled else None
            axes.stairs(counts, edges, baseline=None, color=colour, ls=style, lw=2, label=named)

    for contender, (label, colour) in CONTENDERS.items():
        times, _, bans, seconds = results[contender].observed
        print(f"{results[contender]}\n  its last page ended at {seconds:.0f} s")
        plot(times, bans, label, colour)
    plot(ideal_times, [], "told the limit", GREY, "--")
    alive.set(ylabel="addresses alive", ylim=(-1, addresses + 1))
    alive.yaxis.get_major_locator().set_params(integer=True)
    crawled.set(xlabel="minutes", ylabel="pages crawled", xlim=(0, end / 60), ylim=(0, None))
    for axes in (alive, crawled):
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center")
    return figure


if __name__ == "__main__":
    charts = {"pace": pace, "burn": burn}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("charts", nargs="*", help=f"any of {', '.join(charts)}; default: all")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.charts) - set(charts):
        parser.error(f"no such chart: {', '.join(unknown)}")
    for name in options.charts or charts:
        charts[name](options.seed).savefig(DOCS / f"{name}.png")
