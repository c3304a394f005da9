"""What the plugin itself costs: CPU per page, memory and start-up, and the stores.

Use an idle Linux machine.
"""

import argparse
import gc
import gzip
import shutil
import socket
import subprocess
import tempfile
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from random import Random
from statistics import median

from cost_pages import page
from cost_spider import Broad, Shopper, Sites, Timed
from scrapy.settings import Settings

from scrapy_proxycool.config import Config
from scrapy_proxycool.core.pool import Kind, Page, Pool
from scrapy_proxycool.testing import Fault, Lab

PAGES = 800
WARM_UP = 100  # pages that are left out, since start-up is measured by itself
LISTS = (10, 100_000)
FEW_SITES, MANY_SITES, PAGES_A_SITE = 2000, 15_000, 2


def crawl(lab, spider, pages, settings, **arguments):
    common = {"CONCURRENT_REQUESTS": 16, "CONCURRENT_REQUESTS_PER_DOMAIN": 16, "LOG_LEVEL": "INFO"}
    done = lab.start(spider, common | settings, base=lab.url("/"), pages=pages, **arguments)
    assert done.wait(600).stats.get("response_received_count") == pages, done.log
    return done.stats


def accounts(url, count):
    return [url.replace("user0", f"user{number}") for number in range(count)]


def side_by_side(lab):
    """The stats of plain Scrapy, and then of the plugin with each list.

    The crawls share one core at one time, so that any drift in its speed affects all alike.
    """
    [url] = lab.proxy_urls
    with ThreadPoolExecutor(1 + len(LISTS)) as threads:
        start = partial(
            threads.submit, crawl, lab, Shopper, PAGES, together_at=time.monotonic() + 6
        )
        crawls = [
            start({"PROXYCOOL_ENABLED": False}, proxies=accounts(url, LISTS[0])),
            *(start({"PROXYCOOL_PROXIES": accounts(url, size)}) for size in LISTS),
        ]
        return [each.result() for each in crawls]


def milliseconds(stats, first=WARM_UP):
    """The CPU time for each page, from the one with that index on."""
    times = stats["cpu"][first:]
    return (times[-1] - times[0]) / (len(times) - 1) * 1000


def cpu(runs):
    compare_cpu(runs, "Pages of 50 kB", bytes, {})


def cpu_gzip(runs):
    compare_cpu(runs, "Gzipped pages of 50 kB", gzip.compress, {"Content-Encoding": "gzip"})


def compare_cpu(runs, title, pack, headers):
    answers = {f"/{n}": Fault.answer(200, pack(page(n)), headers) for n in range(PAGES)}
    with Lab(proxies=1, latency=0.02, script=lambda hit: answers[hit.path]) as lab:
        rounds = [[milliseconds(each) for each in side_by_side(lab)] for _ in range(runs)]
    plain = median(row[0] for row in rounds)
    print(f"\n{title}, which the spider parses. Plain Scrapy: {plain:.2f} ms of CPU each")
    for column, size in enumerate(LISTS, 1):
        own = sorted(row[column] / row[0] - 1 for row in rounds)
        print(
            f"The plugin with {size:,} endpoints: {median(own):+.1%} "
            f"({own[0]:+.1%} to {own[-1]:+.1%})"
        )


def sites(runs):
    """The end of a broad crawl shares a core with the whole of a short one. It is run once."""
    # Scrapy would make a hundred tasks for each page, which would only blur the difference.
    settings = {"DOWNLOAD_HANDLERS": {"http": Sites}, "CONCURRENT_ITEMS": 1}
    last = FEW_SITES * PAGES_A_SITE
    with Lab(proxies=10) as lab, tempfile.TemporaryDirectory() as folder:
        shared = {"pages_a_site": PAGES_A_SITE, "last": last, "cue": Path(folder, "cue")}
        with ThreadPoolExecutor(2) as threads:
            crawls = [
                threads.submit(crawl, lab, Broad, count * PAGES_A_SITE, settings, **shared)
                for count in (FEW_SITES, MANY_SITES)
            ]
        few, many = (milliseconds(each.result(), WARM_UP - last) for each in crawls)
    print(
        f"\nCPU for each small page, without sockets: {few:.2f} ms at {FEW_SITES:,} sites, "
        f"and {many:.2f} ms at {MANY_SITES:,} ({many / few - 1:+.1%})"
    )


def build(settings):
    config = Config(settings, None)
    policy = config.policies.base
    pool = Pool(config.load_endpoints(), policy, capacity=16, random=Random())
    kind = Kind(policy.tags, carries=lambda endpoint: True)
    lease = pool.ask(Page("127.0.0.1", "http://127.0.0.1/", policy, kind), now=0)
    assert lease
    return config, pool


def start_up(runs):
    print()
    for size in (100_000, 1_000_000):
        settings = Settings(
            {"PROXYCOOL_PROXIES": accounts("http://user0:secret@127.0.0.1:1", size)}
        )
        times = []
        for _ in range(runs):
            gc.collect()
            started = time.process_time()
            kept = build(settings)
            times.append(time.process_time() - started)
            del kept
        print(f"Start-up with {size:,} endpoints: {median(times):.2f} s of CPU")
        if size == 100_000:
            tracemalloc.start()
            kept = build(settings)
            print(
                f"Memory per idle endpoint: {tracemalloc.get_traced_memory()[0] / size:.0f} bytes"
            )
            tracemalloc.stop()
            del kept


def stores(runs):
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        port = sock.getsockname()[1]
    if not shutil.which("redis-server"):
        raise SystemExit("this part needs redis-server")
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as redis,
        tempfile.TemporaryDirectory() as folder,
    ):
        locations = {
            "none": "",
            "SQLite": f"{folder}/pool.db",
            "Redis": f"redis://127.0.0.1:{port}",
        }
        times = {name: [] for name in locations}
        try:
            # Side by side, so that any drift in the machine's speed affects all alike.
            for _ in range(runs):
                with (
                    Lab(proxies=20, latency=0.25) as lab,
                    ThreadPoolExecutor(len(times)) as threads,
                ):
                    crawls = [
                        threads.submit(crawl, lab, Timed, 800, {"PROXYCOOL_STORE": each})
                        for each in locations.values()
                    ]
                    for own, each in zip(times.values(), crawls, strict=True):
                        own.append(each.result()["seconds"])
        finally:
            redis.terminate()
    without = median(times.pop("none"))
    print(f"\nHealthy crawl of 800 pages without a store: {without:.2f} s")
    for name, own in times.items():
        print(f"With {name}: {median(own) / without - 1:+.1%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cpu, cpu_gzip, sites, start_up, stores)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    parser.add_argument("--runs", type=int, default=3, help="runs to take each median over")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    for name in options.parts or parts:
        parts[name](options.runs)
