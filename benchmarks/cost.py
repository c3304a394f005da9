"""What the plugin itself costs: CPU per request, memory and start-up, and the stores."""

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

from contenders import ORACLE, PLUGIN, crawl
from scrapy.settings import Settings

from scrapy_proxycool.config import Config
from scrapy_proxycool.core.pool import Pool
from scrapy_proxycool.core.tickets import Need
from scrapy_proxycool.handlers.twisted import TwistedHandler
from scrapy_proxycool.testing import Lab

PAGES = 1500


def accounts(url, count):
    return [url.replace("user0", f"user{number}") for number in range(count)]


def cpu(runs):
    """The crawls share one core at one time, so that any drift in its speed affects all alike."""
    contenders = [(ORACLE, 10), (PLUGIN, 10), (PLUGIN, 100_000)]
    rounds = []
    with Lab(proxies=1, latency=0.02) as lab, ThreadPoolExecutor(len(contenders)) as threads:
        for _ in range(runs):
            start = partial(threads.submit, crawl, lab, SHARE_A_CORE_FROM=time.monotonic() + 8)
            crawls = [
                start(name, PAGES, proxies=accounts(lab.proxy_urls[0], size))
                for name, size in contenders
            ]
            rounds.append([each.result().cpu / PAGES * 1e6 for each in crawls])
    print(
        f"\nCPU per request of plain Scrapy with a proxy: {median(row[0] for row in rounds):.0f} µs"
    )
    shares = []
    for column, (_, size) in enumerate(contenders[1:], 1):
        own = sorted(row[column] / row[0] - 1 for row in rounds)
        shares.append(median(own))
        print(
            f"The plugin with {size:,} endpoints: {shares[-1]:+.1%} "
            f"({own[0]:+.1%} to {own[-1]:+.1%})"
        )
    print(f"The second over the first: {shares[1] / shares[0]:.2f}")


def build(settings):
    config = Config(settings, None)
    pool = Pool(config.load_endpoints(), capacity=16, random=Random())
    pool.admit(Need("site", config.policies.base, TwistedHandler.schemes), 0, may_probe=True)
    pool.ledger.stirred.clear()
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
            started = time.perf_counter()
            kept = build(settings)
            times.append(time.perf_counter() - started)
            del kept
        print(f"Start-up with {size:,} endpoints: {median(times):.2f} s")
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
                        threads.submit(crawl, lab, PLUGIN, 800, PROXYCOOL_STORE=each)
                        for each in locations.values()
                    ]
                    for own, each in zip(times.values(), crawls, strict=True):
                        own.append(each.result().seconds)
        finally:
            redis.terminate()
    without = median(times.pop("none"))
    print(f"\nHealthy crawl of 800 pages without a store: {without:.2f} s")
    for name, own in times.items():
        print(f"With {name}: {median(own) / without - 1:+.1%}")
