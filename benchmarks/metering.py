"""Compares the estimate of an attempt's bytes with the count at the lab's proxy.

PYTHONPATH=.:tests/support python benchmarks/metering.py
"""

from adapters import Transfers
from setups import CLIENTS, META, SETUPS

from scrapy_proxycool.testing import Lab

REQUESTS = 20
PAGES = {"/1kB": b"x" * 1000, "/200kB": b"x" * 200_000}
CASES = {
    "http": ("http", False),
    "https, reused": ("https", False),
    "https, new connection": ("https", True),
}


def errors(setup, scheme, new_connection):
    with Lab(proxies=len(PAGES), pages=PAGES, latency=0) as lab:
        pairs = zip(lab.proxy_urls, PAGES, strict=True)
        jobs = [(proxy, {"url": lab.url(path, scheme=scheme)}) for proxy, path in pairs] * REQUESTS
        crawl = lab.crawl(
            Transfers, SETUPS[setup], jobs=jobs, meta=META, new_connection=new_connection
        )
    assert [item.get("status") for item in crawl.items] == [200] * len(jobs), crawl.log
    for number in range(len(PAGES)):
        estimate = sum(item["bytes"] for item in crawl.items[number :: len(PAGES)])
        yield estimate / lab.traffic[number].total - 1


if __name__ == "__main__":
    print("| Handler |", " | ".join(CASES), "|")
    print("|---" * (len(CASES) + 1) + "|")
    for setup in CLIENTS:
        cells = (" / ".join(f"{e:+.1%}" for e in errors(setup, *case)) for case in CASES.values())
        print(f"| {setup} |", " | ".join(cells), "|", flush=True)
