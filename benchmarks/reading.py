"""The CPU time that it takes to read a page with status 200, by its size."""

import gzip
import time
import timeit
from functools import partial

from cost_pages import page
from scrapy.http import Response

from scrapy_proxycool.classify.content import read_content


def milliseconds(body, headers):
    response = Response("https://shop.example/offers", body=body, headers=headers)
    work = partial(read_content, response)
    return min(timeit.repeat(work, timer=time.process_time, number=10, repeat=50)) * 100


if __name__ == "__main__":
    print("| Page | Plain | Gzipped |\n|---|---|---|")
    for kilobytes in (5, 50, 500):
        body, html = page(0, kilobytes * 1000), {"Content-Type": "text/html"}
        plain = milliseconds(body, html)
        packed = milliseconds(gzip.compress(body), {**html, "Content-Encoding": "gzip"})
        print(f"| {kilobytes} kB | {plain:.2f} ms | {packed:.2f} ms |")
