"""Browser pages through a failing pool, judged from the lab's side. Linux only; needs Chromium."""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from browser_soak_spider import BrowserSoak
from browser_spiders import HANDLER, QUIET

from scrapy_proxycool.testing import Fault, Lab
from scrapy_proxycool.testing.lab import PASSWORD

PROXIES, DEAD, MAX_CONTEXTS = 24, 2, 8
EPISODE = 10.0  # seconds for which a proxy keeps one mood
SECONDS_PER_PAGE = 5  # only to end a crawl that hangs
GROWTH = 1.1

PAGE = "<title></title><img src=/picture><script>document.title = location.search</script>"
FAULTS = [
    Fault.reset(),
    Fault.hang(),
    Fault.garbage(),
    Fault.reject_login(),
    Fault.unreachable(),
    Fault.stall(),
    Fault.truncate(),
    Fault.answer(403),
]


def failing_script(seed):
    def script(hit):
        if hit.proxy is not None and not hit.login:  # a browser gives it only when asked
            return Fault.reject_login()
        dice = Random(f"{seed} {hit.proxy} {(hit.start + (hit.proxy or 0)) // EPISODE}")
        return dice.choice(FAULTS) if dice.random() < 0.2 else None

    return script


def run(pages, seed, folder):
    settings = {
        "DOWNLOAD_HANDLERS": {"http": HANDLER, "https": HANDLER},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": shutil.which("chromium"), "args": QUIET},
        "PLAYWRIGHT_MAX_CONTEXTS": MAX_CONTEXTS,
        "PLAYWRIGHT_DEFAULT_NAVIGATION_TIMEOUT": 10_000,
        "PROXYCOOL_COOLDOWN": 2,
        "PROXYCOOL_MAX_COOLDOWN": 20,
        "CONCURRENT_REQUESTS": 4,
        "JOBDIR": str(folder),
        "LOG_LEVEL": "DEBUG",
    }
    with Lab(proxies=PROXIES, pages={"/page": PAGE}, script=failing_script(seed)) as lab:
        lab.fail(Fault.refuse(), proxies=range(DEAD))
        crawl = lab.start(BrowserSoak, settings, pages=pages, site=lab.url(""))
        crawl.wait(60 + SECONDS_PER_PAGE * pages)
    return judge(pages, lab, crawl, folder)


def judge(pages, lab, crawl, folder):
    stats = crawl.stats
    served = Counter(item["number"] for item in crawl.items if item["outcome"] == "ok")
    samples = [item["sample"] for item in crawl.items if "sample" in item]
    if len(samples) < 4:
        sys.exit(f"the crawl ended early:\n{crawl.log[-4000:]}")
    quarters = [samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4] for n in range(4)]
    contexts, own, browser = (
        [round(median(sample[column] for sample in quarter)) for quarter in quarters]
        for column in range(3)
    )
    most_contexts = stats["playwright/context_count/max_concurrent"]
    kept = [
        crawl.log.encode(),
        *(each.read_bytes() for each in folder.rglob("*") if each.is_file()),
    ]
    faults = {
        "pages not served exactly once": sum(served[number] != 1 for number in range(pages)),
        "requests that went direct": sum(hit.proxy is None for hit in lab.hits),
        "passwords in the DEBUG log or on disk": sum(PASSWORD.encode() in data for data in kept),
        "errors logged": stats.get("log_count/ERROR", 0),
        "contexts over the limit": max(0, most_contexts - MAX_CONTEXTS),
        "Scrapy's memory grew over 10% in the second half": int(own[3] > GROWTH * own[1]),
        "the browser's memory grew over 10% in the second half": int(
            browser[3] > GROWTH * browser[1]
        ),
    }
    print(f"{pages:,} pages in {stats['elapsed_time_seconds']:.0f} s")
    print(f"  {stats['proxycool/attempts']:,} attempts")
    print(f"  {stats['playwright/context_count']:,} contexts, at most {most_contexts} at once")
    print(
        f"  median in each quarter: open contexts {contexts}, Scrapy MB {own}, browser MB {browser}"
    )
    for item in crawl.items:
        if item["outcome"] != "ok":
            print(f"  page {item['number']}: {item['outcome']}")
    for name, count in faults.items():
        print(f"  {'FAIL' if count else 'ok'}: {name}: {count}")
    return not any(faults.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="?", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as job:
        sys.exit(not run(options.pages, options.seed, Path(job)))
