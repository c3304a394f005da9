"""The CPU time that it takes to read a page with status 200, by its size."""

import gzip
import time
import timeit
from functools import partial
from random import Random

from scrapy.http import Response

from scrapy_proxycool.classify.content import read_content


def page(size):
    """A shop's list, with a tag for every 30 bytes. A fifth of it is an inline script."""
    dice = Random(size)

    def words(count):
        return " ".join("".join(dice.choices("aeioulmnrst", k=6)) for _ in range(count))

    html = f"<html><head><title>Shop</title><script>{'count += 1;' * (size // 55)}</script></head>"
    html += "<body><h1>Offers</h1><ul>"
    while len(html) < size:
        html += (
            f'<li class="offer col-3"><a class="name" href="/offer/{len(html)}">{words(3)}</a>'
            f'<p class="blurb">{words(8)}</p><b class="price">{dice.randrange(999)}.99</b></li>\n'
        )
    return f"{html}</ul></body></html>".encode()


def milliseconds(body, headers):
    response = Response("https://shop.example/offers", body=body, headers=headers)
    work = partial(read_content, response)
    return min(timeit.repeat(work, timer=time.process_time, number=10, repeat=50)) * 100


if __name__ == "__main__":
    print("| Page | Plain | Gzipped |\n|---|---|---|")
    for kilobytes in (5, 50, 500):
        body, html = page(kilobytes * 1000), {"Content-Type": "text/html"}
        plain = milliseconds(body, html)
        packed = milliseconds(gzip.compress(body), {**html, "Content-Encoding": "gzip"})
        print(f"| {kilobytes} kB | {plain:.2f} ms | {packed:.2f} ms |")
