"""The CPU time that it takes to read a page with status 200, by its size."""

import gzip
import time
import timeit
from itertools import cycle

from cost_pages import page
from scrapy.http import Response

from scrapy_proxycool.classify.content import read_content


def milliseconds(bodies, headers):
    """Pages take turns, since the last one to be unpacked is remembered."""
    url = "https://shop.example/offers"
    responses = cycle([Response(url, body=body, headers=headers) for body in bodies])
    times = timeit.repeat(
        lambda: read_content(next(responses)), timer=time.process_time, number=10, repeat=50
    )
    return min(times) * 100


if __name__ == "__main__":
    print("| Page | Plain | Gzipped |\n|---|---|---|")
    for kilobytes in (5, 50, 500):
        bodies = [page(number, kilobytes * 1000) for number in range(10)]
        html = {"Content-Type": "text/html"}
        plain = milliseconds(bodies, html)
        packed = milliseconds(map(gzip.compress, bodies), {**html, "Content-Encoding": "gzip"})
        print(f"| {kilobytes} kB | {plain:.2f} ms | {packed:.2f} ms |")
