"""A long, hostile crawl on the lab, in which every page must arrive true. Linux only."""

import argparse
import gc
import resource
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from soak_judge import judge, line_of
from soak_spider import Soak
from soak_world import (
    DELAYED_SITES,
    EPISODE,
    HIDDEN_LIMITS,
    LOGIN_SITES,
    PROXIES,
    ROUTE_DELAY,
    SITES,
    TIERS,
    TLS_SITES,
    World,
)

from scrapy_proxycool.testing import Fault, Lab

LISTED = 450
SLOWEST = 10  # pages a second, below which the crawl is cut off
MIN_PAGES = 1000


def run(pages, seed, lists, keep):
    """The lists lie outside the crawl's folder, which must hold no password."""
    dice, folder = Random(seed), lists / "crawl"
    folder.mkdir()
    with Lab(proxies=PROXIES, sites=SITES, latency=0.02) as lab:
        lab.script = world = World(seed, lab.hosts)
        write_lists(lab, dice, lists)
        crawl = lab.start(
            Soak,
            settings_for(lab, lists, folder),
            pages=pages,
            sites=[
                lab.url("", site=site, scheme="https" if site in TLS_SITES else "http")
                for site in range(SITES)
            ],
            login_sites=list(LOGIN_SITES),
            results=folder / "results",
        )
        while not has_ended(crawl.pid):
            if lab.now() > pages / SLOWEST + 300:
                crawl.interrupt()
                break
            lab.heal()
            lab.fail(Fault.refuse(), proxies=set(dice.sample(range(PROXIES), 10)))
            for site, limit in HIDDEN_LIMITS.items():
                lab.limit(site=site, **limit)
            write_lists(lab, dice, lists)
            gc.freeze()  # or collecting among a million hits would stall the lab
            time.sleep(2 * EPISODE)
        crawl.wait()
        origin = time.monotonic() - lab.now()
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        (keep / f"{pages}.log").write_text(crawl.log)
        (keep / f"{pages}.hits").write_text("".join(f"{line_of(hit)}\n" for hit in lab.hits))
    return judge(pages, world, lab, crawl, folder, origin)


def write_lists(lab, dice, lists):
    listed, urls = dice.sample(range(PROXIES), LISTED), lab.proxy_urls
    for tier, members in TIERS.items():
        (lists / tier).write_text("".join(f"{urls[n]}\n" for n in listed if n in members))


def settings_for(lab, lists, folder):
    """They say nothing of what a false page looks like."""
    return {
        "PROXYCOOL_PROXIES": [],
        "PROXYCOOL_SOURCE": [{"path": str(lists / tier), "tags": [tier]} for tier in TIERS],
        "PROXYCOOL_TIERS": list(TIERS),
        "PROXYCOOL_SITES": {lab.hosts[n]: {"route_delay": ROUTE_DELAY} for n in DELAYED_SITES},
        "PROXYCOOL_RELOAD_INTERVAL": 3,
        "PROXYCOOL_COOLDOWN": 1,
        "PROXYCOOL_MAX_COOLDOWN": 10,
        "PROXYCOOL_STORE": str(folder / "pool.db"),
        "JOBDIR": str(folder / "job"),
        "CONCURRENT_REQUESTS": 32,
        "CONCURRENT_ITEMS": 1,  # Scrapy starts this many tasks for each response
        "DOWNLOAD_TIMEOUT": 5,
        "LOG_LEVEL": "DEBUG",
    }


def has_ended(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the crawl's log and every request")
    options = parser.parse_args()
    if min(options.pages) < MIN_PAGES:
        parser.error(f"--pages must be at least {MIN_PAGES}")
    _, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(ceiling, 8192), ceiling))
    passed = []
    for size in options.pages:
        with tempfile.TemporaryDirectory() as scratch:
            passed.append(run(size, options.seed, Path(scratch), options.keep))
    sys.exit(not all(passed))
