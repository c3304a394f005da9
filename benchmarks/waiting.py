"""Memory and CPU while pages wait in JOBDIR for a site that sent a long Retry-After. Linux only.

A second site is crawled to its end meanwhile, and then the crawl is left idle. Exits with 1 unless
the second site is finished and every waiting page is in JOBDIR after the close.
"""

import argparse
import sys
import tempfile

from waiting_spider import Waiting

from scrapy_proxycool.testing import Fault, Lab

DAY = 86_400
OTHER_PAGES = 500
IDLE_SECONDS = 20
TIME_LIMIT = 3600
COLUMNS = (
    "Pages waiting",
    "In JOBDIR after the close",
    "Requests to their site",
    "Resident MB, before and after",
    "CPU to schedule them",
    f"CPU for the other site's {OTHER_PAGES} pages",
    "Share of a core while idle",
)


def measure(pages, queue, filtered):
    with Lab(sites=2) as lab, tempfile.TemporaryDirectory() as folder:
        lab.fail(Fault.answer(429, headers={"Retry-After": str(DAY)}), site=0)
        settings = {
            "JOBDIR": folder,
            "LOG_LEVEL": "INFO",
            "PROXYCOOL_MAX_RETRY_AFTER": DAY,
            "PROXYCOOL_MAX_WAIT": 2 * DAY,
            "PROXYCOOL_MAX_OUTAGE": 2 * DAY,
        }
        if queue:
            settings["SCHEDULER_PRIORITY_QUEUE"] = f"scrapy.pqueues.{queue}"
        crawl = lab.start(
            Waiting,
            settings,
            closed_site=lab.url("/page/", site=0),
            pages=pages,
            open_site=lab.url("/page/", site=1),
            other_pages=OTHER_PAGES,
            filtered=filtered,
            idle_seconds=IDLE_SECONDS,
        ).wait(TIME_LIMIT)
    stats = crawl.stats
    if stats.get("finish_reason") != "measured":
        sys.exit(crawl.log)
    kept = stats["scheduler/enqueued/disk"] - stats["scheduler/dequeued/disk"]
    print_row(
        f"{pages:,}",
        f"{kept:,}",
        sum(hit.site == lab.hosts[0] for hit in lab.hits),
        f"{stats['memory_before']:.1f}, {stats['memory_after']:.1f}",
        f"{stats['cpu_scheduling']:.1f} s",
        f"{stats['cpu_other_site']:.1f} s",
        f"{stats['cpu_idle'] / IDLE_SECONDS:.2%}",
    )
    return kept == pages


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--pages", nargs="+", type=int, default=[100_000, 1_000_000])
    add(
        "--queue",
        choices=["DownloaderAwarePriorityQueue", "ScrapyPriorityQueue"],
        help="default: Scrapy's own",
    )
    add("--filter", action="store_true", help="add Scrapy's duplicate filter, which keeps each URL")
    options = parser.parse_args()
    if min(options.pages) < 1:
        parser.error("--pages must be at least 1")
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    all_kept = [measure(pages, options.queue, options.filter) for pages in options.pages]
    sys.exit(not all(all_kept))
