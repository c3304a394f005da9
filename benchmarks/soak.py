"""A long, hostile crawl on the lab, judged from the lab's side. Linux only."""

import argparse
import base64
import json
import math
import resource
import sys
import tempfile
import time
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from random import Random

from soak_spider import Soak

from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.testing import Fault, Lab
from scrapy_proxycool.testing.lab import PASSWORD

PROXIES, LISTED, SITES = 500, 450, 50
EPISODE = 5.0  # seconds for which a proxy, a route or a site keeps one mood
TIME_LIMIT = 3600
# A hit starts a little after it was sent, and ends a little after the client has abandoned it.
SLACK = 0.25

PROXY_FAULTS = [
    Fault.reset(),
    Fault.hang(),
    Fault.garbage(),
    Fault.reject_login(),
    Fault.unreachable(),
    Fault.proxy_error(429),
    Fault.drip(),
    Fault.stall(),
    Fault.truncate(),
    Fault.slow(1),
]
ROUTE_FAULTS = [Fault.answer(403), Fault.answer(200, b"Are you a robot?")]
SITE_FAULTS = [
    Fault.unreachable(),
    Fault.answer(503),
    Fault.answer(429, headers={"Retry-After": "2"}),
]
PAGE_FAULTS = [Fault.answer(404), Fault.answer(403), Fault.answer(500), Fault.reset()]


def hostile_script(seed):
    def draw(chance, faults, *key):
        dice = Random(f"{seed} {key}")
        return dice.choice(faults) if dice.random() < chance else None

    def script(hit):
        episode = int(hit.start / EPISODE)
        fault = (
            draw(0.1, PROXY_FAULTS, hit.proxy, int((hit.start + hit.proxy) / EPISODE / 4))
            or draw(0.005, SITE_FAULTS, hit.site, episode)
            or draw(0.02, ROUTE_FAULTS, hit.proxy, hit.site, episode // 4)
        )
        if fault or not hit.path.startswith("/page"):
            return fault
        moved = Fault.answer(302, headers={"Location": hit.path.replace("page", "moved")})
        return draw(0.005, PAGE_FAULTS, hit.path) or draw(0.05, [moved], hit.path, "moved")

    return script, lambda number: draw(0.005, PAGE_FAULTS, f"/page/{number}")


def run(pages, seed, folder):
    dice, (script, is_bad_page) = Random(seed), hostile_script(seed)
    proxies, results = folder.parent / "proxies.txt", folder / "results"
    with Lab(proxies=PROXIES, sites=SITES, latency=0.02, script=script) as lab:

        def rewrite_list():
            proxies.write_text("\n".join(dice.sample(lab.proxy_urls, LISTED)) + "\n")

        rewrite_list()
        settings = {
            "PROXYCOOL_PROXIES": [],
            "PROXYCOOL_SOURCE": str(proxies),
            "PROXYCOOL_RELOAD_INTERVAL": 3,
            "PROXYCOOL_COOLDOWN": 1,
            "PROXYCOOL_MAX_COOLDOWN": 10,
            "PROXYCOOL_BAN_PATTERNS": ["Are you a robot"],
            "PROXYCOOL_STORE": str(folder / "pool.db"),
            "JOBDIR": str(folder / "job"),
            "CONCURRENT_REQUESTS": 32,
            "DOWNLOAD_TIMEOUT": 5,
            "LOG_LEVEL": "DEBUG",
        }
        schemes = ["https" if site % 10 == 0 else "http" for site in range(SITES)]
        sites = [lab.url("/page/", site=site, scheme=schemes[site]) for site in range(SITES)]
        crawl = lab.start(Soak, settings, pages=pages, sites=sites, results=results)
        while lab.now() < TIME_LIMIT and not has_ended(crawl.pid):
            lab.heal()
            lab.fail(Fault.refuse(), proxies=set(dice.sample(range(PROXIES), 10)))
            rewrite_list()
            time.sleep(2 * EPISODE)
        crawl.wait(1)
        origin = time.monotonic() - lab.now()
    rows = defaultdict(list)
    for line in results.read_text().splitlines():
        kind, *row = json.loads(line)
        rows[kind].append(row)
    return judge(pages, lab, crawl, rows, origin, folder, is_bad_page)


def has_ended(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")


def judge(pages, lab, crawl, rows, origin, folder, is_bad_page):
    endings = Counter(number for number, _ in rows["page"])
    on_disk = [
        crawl.log.encode(),
        *(path.read_bytes() for path in folder.rglob("*") if path.is_file()),
    ]
    secrets = [
        PASSWORD.encode(),
        *(base64.b64encode(f"user{n}:{PASSWORD}".encode()) for n in range(PROXIES)),
    ]
    doubled, probes = double_probes(lab, rows["state"], origin)
    _, cpu, memory, sockets = zip(*rows["sample"], strict=True)
    faults = {
        "pages that did not end exactly once": sum(endings[number] != 1 for number in range(pages)),
        "wrong pages delivered": sum(outcome == "wrong" for _, outcome in rows["page"]),
        "requests that went direct": sum(hit.proxy is None for hit in lab.hits),
        "probes beside another": doubled,
        "passwords in the DEBUG log or on disk": sum(
            secret in data for data in on_disk for secret in secrets
        ),
        "errors logged": crawl.stats.get("log_count/ERROR", 0)
        - crawl.stats.get("retry/max_reached", 0),
        "memory grew over 10% in the second half": int(memory[-1] > 1.1 * memory[4]),
        "descriptors grew over 10% in the second half": int(max(sockets) > 1.1 * max(sockets[:5])),
    }
    errbacks = [(number, outcome) for number, outcome in rows["page"] if outcome != "ok"]
    innocent = Counter(outcome for number, outcome in errbacks if not is_bad_page(number))
    faults["over one good page in 1,000 reached its errback"] = int(innocent.total() > pages / 1000)
    print(f"\n{pages:,} pages in {lab.hits[-1].start:.0f} s")
    print(f"  {len(lab.hits):,} requests, of which {probes:,} were probes of an endpoint")
    print(f"  at the errback: {len(errbacks)}, and of those not bad pages: {dict(innocent)}")
    print(f"  CPU per page: {cpu[-1] / pages * 1000:.2f} ms")
    print(f"  resident MB at each tenth: {[round(each) for each in memory]}")
    print(f"  open descriptors at each tenth: {list(sockets)}")
    for name, count in faults.items():
        print(f"  {'FAIL' if count else 'ok'}: {name}: {count}", flush=True)
    return not any(faults.values())


def double_probes(lab, states, origin):
    """Count the hits that overlap on a proxy between its cooling and its return."""
    numbers = {parse_url(url).label: number for number, url in enumerate(lab.proxy_urls)}
    spells = defaultdict(list)
    for label, state, at in states:
        own = spells[numbers[label]]
        is_open = own and own[-1][1] == math.inf
        if state == "eligible" and is_open:
            own[-1][1] = at - origin
        elif state != "eligible" and not is_open:
            own.append([at - origin + SLACK, math.inf])
    probes = defaultdict(list)
    for hit in lab.hits:
        if any(start < hit.start < end for start, end in spells[hit.proxy]):
            probes[hit.proxy].append(hit)
    doubled = sum(b.start < surely_until(a) for own in probes.values() for a, b in pairwise(own))
    return doubled, sum(map(len, probes.values()))


def surely_until(hit):
    abandoned = hit.fault and (hit.fault.delay or hit.fault.kind in ("hang", "stall"))
    return hit.end - SLACK if abandoned else hit.end


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    _, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(ceiling, 8192), ceiling))
    passed = []
    for size in options.pages:
        with tempfile.TemporaryDirectory() as parent:
            Path(parent, "crawl").mkdir()
            passed.append(run(size, options.seed, Path(parent, "crawl")))
    sys.exit(not all(passed))
