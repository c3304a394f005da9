"""Prints the README's table: the plugin beside scrapy-rotating-proxies and plain Scrapy."""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from simulation.faults.burn import Burn
from simulation.rules import no_false_page_reaches_the_spider
from simulation.run import processes, run

KINDS = ["healthy", "dirty_list", "token_block", "blackout", "burn", "forbidden"]
CONTENDERS = {
    "proxycool": "scrapy-proxycool",
    "rotating": "scrapy-rotating-proxies",
    "plain": "Plain Scrapy",
}
CPU_LIMIT = 300


def harm(trace, ideal):
    """How many pages were false, and how many addresses were banned."""
    burns = [each for each in trace.world.faults if isinstance(each, Burn)]
    false = len(list(no_false_page_reaches_the_spider(trace, ideal)))
    return false, sum(len(each.bans) for each in burns)


def cells(results):
    false, burned = map(sum, zip(*(each.observed for each in results), strict=True))
    lost, pages = sum(each.lost for each in results), sum(each.pages for each in results)
    return false, f"{lost:,} of {pages:,}", burned, f"{median(each.time for each in results):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=3, help="worlds of each kind (default: 3)")
    seeds = range(parser.parse_args().count)
    processes()
    print("| World | Contender | False pages | Lost pages | Addresses burned | Time |")
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for kind in KINDS:
            for contender, name in CONTENDERS.items():
                crawl = partial(run, kind, contender=contender, cpu_limit=CPU_LIMIT, observe=harm)
                row = kind, name, *cells(list(threads.map(crawl, seeds)))
                print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
