"""This plugin, its rivals and the oracle on the same faults."""

import random
from pathlib import Path
from statistics import median

from contenders import ORACLE, PLUGIN, RANDOM, ROTATING, crawl

from scrapy_proxycool.testing import Fault, Lab

CONTENDERS = (ORACLE, PLUGIN, ROTATING, RANDOM)
CHART = Path(__file__).parent.parent / "docs" / "dirty-list.png"
RIVAL_CUT_OFF = 30
DIRTY = [
    *[None] * 20,
    *[Fault.refuse()] * 25,
    *[Fault.hang()] * 25,
    *[Fault.reset()] * 10,
    *[Fault.drip(4)] * 10,
    *[Fault.slow(2)] * 10,
]
OUTAGE = (2, 8)


def dirty_list(contender, seed, pages, timeout):
    faults = random.Random(seed).sample(DIRTY, len(DIRTY))
    with Lab(proxies=len(faults), latency=0.05) as lab:
        for number, fault in enumerate(faults):
            if fault:
                lab.fail(fault, proxies=[number])
        good = [url for url, fault in zip(lab.proxy_urls, faults, strict=True) if not fault]
        cut_off = RIVAL_CUT_OFF if contender in (ROTATING, RANDOM) else 300
        return crawl(lab, contender, pages, good=good, cut_off=cut_off, DOWNLOAD_TIMEOUT=timeout)


def healthy(contender, seed, pages):
    with Lab(proxies=20, latency=0.25) as lab:
        return crawl(lab, contender, pages)


def table(title, scenario, runs, pages, *arguments):
    results = {name: [] for name in CONTENDERS}
    for seed in range(runs):
        for name in CONTENDERS:
            results[name].append(scenario(name, seed, pages, *arguments))
    oracle = median(run.seconds for run in results[ORACLE])
    print(f"\n{title}: {pages:,} pages, oracle {oracle:.1f} s\n")
    print(
        "| Contender | Time over the oracle's | Pages lost | Wasted attempts |\n|---|---|---|---|"
    )
    for name in CONTENDERS[1:]:
        own = results[name]
        if all(run.finished for run in own):
            ratio = f"{median(run.seconds for run in own) / oracle:.2f}"
        else:
            share = median(len(run.done_at) for run in own) / pages
            ratio = f"cut off at {RIVAL_CUT_OFF} s, {share:.1%} done"
        lost, wasted = median(run.lost for run in own), median(run.wasted for run in own)
        print(f"| {name} | {ratio} | {lost:g} | {wasted:g} |", flush=True)
    return results


def dirty(runs):
    draw(table("Dirty list, DOWNLOAD_TIMEOUT = 10", dirty_list, runs, 5000, 10))


def dirty_180(runs):
    table("Dirty list, DOWNLOAD_TIMEOUT = 180", dirty_list, runs, 17_000, 180)


def healthy_pool(runs):
    table("Healthy pool", healthy, runs, 600)


def blackout(runs):
    start, end = OUTAGE
    print(f"\nBlackout: 4 proxies reset every request for {end - start} s, 1,500 pages\n")
    print("| Contender | Pages lost | Requests into the outage | Seconds to recover |")
    print("|---|---|---|---|")
    for name in CONTENDERS[1:]:
        rows = []
        for _ in range(runs):
            with Lab(latency=0.05) as lab:
                lab.fail(Fault.reset(), start=start, until=end)
                run = crawl(lab, name, 1500, cut_off=60)
            back = min((hit.start for hit in lab.hits if hit.start >= end), default=float("inf"))
            rows.append((run.lost, sum(hit.fault is not None for hit in lab.hits), back - end))
        lost, into, recovery = map(median, zip(*rows, strict=True))
        recovered = "nothing left to send" if recovery == float("inf") else f"{recovery:.1f}"
        print(f"| {name} | {lost:g} | {into:g} | {recovered} |", flush=True)


def draw(results):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 3.6), dpi=110, layout="constrained")
    colours = ("#8a929c", "#1b6ec2", "#d9822b", "#b3312c")
    for name, colour in zip(CONTENDERS, colours, strict=True):
        by_speed = sorted(results[name], key=lambda run: len(run.done_at) / run.done_at[-1])
        times = by_speed[len(by_speed) // 2].done_at
        style = "--" if name == ORACLE else "-"
        axes.plot(times, range(1, len(times) + 1), style, color=colour, label=name, linewidth=2)
    axes.set(xlabel="seconds", ylabel="pages crawled", xlim=(0, RIVAL_CUT_OFF), ylim=(0, None))
    axes.set_title("100 proxies, 20 of them good. Only the oracle is told which.", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(CHART)
