"""Times the record of lost pages when it is large: python benchmarks/lost.py [COUNT] [REDIS_URL]"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from scrapy import Request, Spider

from scrapy_proxycool.crawl.packing import Packer
from scrapy_proxycool.stores import open_store
from scrapy_proxycool.stores.base import BATCH
from scrapy_proxycool.stores.lost import RUNS, LostPage, Run, lost_shelf

SPIDER = "import scrapy\nclass Shop(scrapy.Spider):\n    name = 'shop'\n"


def fill(location, count):
    request = Request("http://127.0.0.9/p/0", headers={"User-Agent": "x" * 100}, cb_kwargs={"n": 0})
    packed = Packer(Spider("shop"), may_pickle=False).pack(request)
    attempts = ["destination_http/headers through 127.0.0.1:8080: HTTP 500"] * 3
    rest = ("GET", "parse", attempts, time.time(), False, True, None, packed)
    text = LostPage("127.0.0.9", "http_500", "HTTP 500", request.url, *rest).text()
    with closing(open_store(location, "default")) as store:
        store.shelve(RUNS, {"run": json.dumps(Run("shop", 0, 0, "finished"))})
        for first in range(0, count, BATCH):
            keys = (f"{hash(str(n)):024x}" for n in range(first, min(first + BATCH, count)))
            store.shelve(lost_shelf("shop"), dict.fromkeys(keys, text))


def main(count="1000000", location=None):
    with tempfile.TemporaryDirectory() as folder:
        location = location or f"{folder}/store"
        Path(folder, "shop.py").write_text(SPIDER)
        settings = [
            *("-s", f"PROXYCOOL_STORE={location}", "-s", "PROXYCOOL_PROXIES=127.0.0.1:9"),
            *("-s", 'ADDONS={"scrapy_proxycool.Addon": 500}'),
        ]

        def timed(*arguments):
            command = [sys.executable, "-m", "scrapy", *arguments, *settings]
            start = os.times()
            subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT)
            *_, user, system, wall = (b - a for a, b in zip(start, os.times(), strict=True))
            figures = f"{wall:6.1f} s, {user + system:6.1f} s of CPU"
            print(f"{' '.join(arguments):30}{figures}", flush=True)

        print("With an empty record")
        timed("runspider", "shop.py")
        fill(location, int(count))
        print(f"With {int(count):,} pages")
        timed("runspider", "shop.py")
        for options in ([], ["--json"], ["--requeue"]):
            timed("proxycool", "lost", *options)


if __name__ == "__main__":
    main(*sys.argv[1:])
