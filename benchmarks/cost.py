"""What the plugin itself costs: CPU per request, memory and start-up, and the stores.

Use an idle Linux machine.
"""

import argparse
import gc
import shutil
import socket
import subprocess
import tempfile
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random
from statistics import median

from cost_spider import Timed
from scrapy.settings import Settings

from scrapy_proxycool.config import Config
from scrapy_proxycool.core.pool import Kind, Page, Pool
from scrapy_proxycool.testing import Lab

PAGES = 1500


def crawl(lab, pages, settings, **arguments):
    common = {"CONCURRENT_REQUESTS": 16, "CONCURRENT_REQUESTS_PER_DOMAIN": 16, "LOG_LEVEL": "INFO"}
    done = lab.start(Timed, common | settings, base=lab.url("/"), pages=pages, **arguments).wait(
        600
    )
    assert done.stats.get("response_received_count") == pages, done.log
    return done.stats


def accounts(url, count):
    return [url.replace("user0", f"user{number}") for number in range(count)]


def cpu(runs):
    """The crawls share one core at one time, so that any drift in its speed affects all alike."""
    sizes, rounds = (10, 100_000), []
    with Lab(proxies=1, latency=0.02) as lab, ThreadPoolExecutor(1 + len(sizes)) as threads:
        [url] = lab.proxy_urls
        for _ in range(runs):
            start = partial(threads.submit, crawl, lab, PAGES, together_at=time.monotonic() + 8)
            crawls = [
                start({"PROXYCOOL_ENABLED": False}, proxies=accounts(url, sizes[0])),
                *(start({"PROXYCOOL_PROXIES": accounts(url, size)}) for size in sizes),
            ]
            rounds.append([each.result()["cpu"] / PAGES * 1e6 for each in crawls])
    print(
        f"\nCPU per request of plain Scrapy with a proxy: {median(row[0] for row in rounds):.0f} µs"
    )
    shares = []
    for column, size in enumerate(sizes, 1):
        own = sorted(row[column] / row[0] - 1 for row in rounds)
        shares.append(median(own))
        print(
            f"The plugin with {size:,} endpoints: {shares[-1]:+.1%} "
            f"({own[0]:+.1%} to {own[-1]:+.1%})"
        )
    print(f"The second over the first: {shares[1] / shares[0]:.2f}")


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
                        threads.submit(crawl, lab, 800, {"PROXYCOOL_STORE": each})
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
    parts = {part.__name__: part for part in (cpu, start_up, stores)}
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
