"""Crawls thousands of simulated worlds, and prints how each kind went. Exits with 1 on a breach.

Time, requests and spending are over those of a crawler that knew the world's faults. They are
given as the median and the worst of the crawls that finished. "Refused" is the share of a crawl's
requests that drew a 403 or a 429.
"""

import argparse
import json
import os
import statistics
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from simulation.kinds import KINDS, draw
from simulation.run import CPU_LIMIT, processes, run

ROW = "{:28}{:>8}{:>16}{:>16}{:>16}{:>14}{:>12}{:>8}"
CONTENDERS = ["proxycool", "rotating", "plain", "autothrottle"]
MIN_PAGES = 150  # the faults pick theirs from among this many
RIVALS_CPU_LIMIT = 300  # a rival that hammers a site for minutes is still allowed to finish


def setting(text):
    name, value = text.split("=", 1)
    return name, json.loads(value)


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Kinds: {', '.join(KINDS)}")
    add = parser.add_argument
    add("kinds", nargs="*", metavar="KIND", help="default: all")
    add("--first", type=int, default=0, metavar="SEED", help="default: 0")
    add("--count", type=int, default=50, help="worlds of each kind (default: 50)")
    add("--replay", type=int, metavar="SEED", help="print one world's downloads and log")
    add("--contender", choices=CONTENDERS, default="proxycool")
    add("--pages", type=int, help="in each world (default: 150 to 300)")
    add("-s", "--set", type=setting, action="append", default=[], metavar="NAME=JSON")
    add("--jobs", type=int, default=os.cpu_count(), help="worlds at once (default: one a core)")
    add("--cpu-limit", type=float, metavar="SECONDS", help=f"for a world (default: {CPU_LIMIT})")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"no such kind: {', '.join(sorted(unknown))}; --help lists them")
    if options.replay is not None and len(options.kinds) != 1:
        parser.error("--replay needs one kind")
    if min(options.count, options.jobs) < 1:
        parser.error("--count and --jobs must be at least 1")
    if options.pages is not None and options.pages < MIN_PAGES:
        parser.error(f"--pages must be at least {MIN_PAGES}")
    return options


def spread(results, figure):
    values = [value for each in results if each.finished and (value := getattr(each, figure))]
    return f"{statistics.median(values):.2f}, {max(values):.2f}" if values else "-"


def summarise(kind, results):
    failed = [result for result in results if result.breaches]
    lost = f"{sum(each.lost for each in results)}/{sum(each.pages for each in results)}"
    figures = (spread(results, figure) for figure in ("time", "requests", "spending"))
    shares = [each.refused for each in results]
    refused = f"{statistics.median(shares):.0%}, {max(shares):.0%}"
    cpu = f"{statistics.mean(each.cpu for each in results):.2f}s"
    print(ROW.format(kind, f"{len(failed)}/{len(results)}", lost, *figures, refused, cpu))
    seeds = defaultdict(list)
    for result in failed:
        for rule in result.breaches:
            seeds[rule].append(result.seed)
    for rule, failing in seeds.items():
        print(f"    {rule}:", *failing)
    sys.stdout.flush()
    return bool(failed)


def main():
    options = arguments()
    usual_limit = CPU_LIMIT if options.contender == "proxycool" else RIVALS_CPU_LIMIT
    crawl = partial(
        run,
        contender=options.contender,
        cpu_limit=options.cpu_limit or usual_limit * max(1, (options.pages or 0) / 300),
        draw=partial(draw, pages=options.pages, settings=options.set),
    )
    if options.replay is not None:
        result = crawl(options.kinds[0], options.replay, story=True)
        print(*result.story, result, sep="\n")
        return bool(result.breaches)

    processes()
    seeds = range(options.first, options.first + options.count)
    print(
        ROW.format("kind", "failed", "pages lost", "time", "requests", "spending", "refused", "CPU")
    )
    with ThreadPoolExecutor(options.jobs) as threads:
        failures = [
            summarise(kind, list(threads.map(partial(crawl, kind), seeds)))
            for kind in options.kinds or KINDS
        ]
    return any(failures)


if __name__ == "__main__":
    sys.exit(main())
