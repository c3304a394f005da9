"""A long, hostile crawl on the lab, judged from the lab's side. Linux only."""

import argparse
import base64
import gc
import json
import math
import resource
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from random import Random

from soak_spider import Soak

from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.testing import Fault, Lab
from scrapy_proxycool.testing.lab import PASSWORD

PROXIES, LISTED, SITES = 500, 450, 50
EPISODE = 5.0  # seconds for which a proxy, a route or a site keeps one mood
SLOWEST = 10  # pages a second, below which the crawl is cut off
MIN_PAGES = 1000
STORIES = 20
ADVERT = b"<html><title>Buy more proxies</title></html>"
# A hit starts a little after it was sent, and ends a little after the client has abandoned it.
SLACK = 0.25
LAG = 1.0  # the crawl keeps its core busy, so a request may be written this long after it departs

SLOW = Fault.slow(1)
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
    SLOW,
]
ROUTE_FAULTS = [Fault.answer(403), Fault.answer(200, b"Are you a robot?")]
SITE_FAULTS = [
    Fault.unreachable(),
    Fault.answer(503),
    Fault.answer(429, headers={"Retry-After": "2"}),
]
PAGE_FAULTS = [Fault.answer(404), Fault.answer(403), Fault.answer(500), Fault.reset()]
LIES = {  # by proxy, for every request
    **dict.fromkeys(range(7, PROXIES, 100), Fault.answer(200, ADVERT)),
    **dict.fromkeys(range(57, PROXIES, 100), Fault.answer(404, b"No such customer")),
}
TIERS = {"cheap": range(400), "dear": range(400, PROXIES)}
CHOOSY_SITES = (11, 12, 20)  # refuse the cheap tier in every other spell
SPELL = 12 * EPISODE
HIDDEN_LIMITS = {  # by site
    1: {"requests": 2, "per": "site"},
    2: {"requests": 1, "seconds": 5, "per": "address"},
    3: {"requests": 10, "seconds": 5, "per": "site", "headers": "ratelimit"},
}
DELAYED_SITES, ROUTE_DELAY = (4, 5), 5.0


def hostile_script(seed, hosts):
    choosy = {hosts[site] for site in CHOOSY_SITES}

    def draw(chance, faults, *key):
        dice = Random(f"{seed} {key}")
        return dice.choice(faults) if dice.random() < chance else None

    def script(hit):
        hit.headers.clear()  # the lab keeps every hit, and there may be a million
        own = draw(0.1, PROXY_FAULTS, hit.proxy, int((hit.start + hit.proxy) / EPISODE / 4))
        if own != SLOW:
            return own or answer(hit)
        # A slow proxy brings what any other would, and not a page from a site that is down.
        fault = answer(hit) or SLOW
        return replace(fault, delay=SLOW.delay) if fault.kind == SLOW.kind else fault

    def answer(hit):
        episode = int(hit.start / EPISODE)
        shuns_cheap = hit.site in choosy and hit.start // SPELL % 2 == 0
        fault = (
            LIES.get(hit.proxy)
            or draw(0.005, SITE_FAULTS, hit.site, episode)
            or draw(0.02, ROUTE_FAULTS, hit.proxy, hit.site, episode // 4)
            or (Fault.answer(403) if shuns_cheap and hit.proxy in TIERS["cheap"] else None)
        )
        if fault or not hit.path.startswith("/page"):
            return fault
        moved = Fault.answer(302, headers={"Location": hit.path.replace("page", "moved")})
        return draw(0.005, PAGE_FAULTS, hit.path) or draw(0.05, [moved], hit.path, "moved")

    return script, lambda number: draw(0.005, PAGE_FAULTS, f"/page/{number}")


def run(pages, seed, folder):
    dice, lists, results = Random(seed), folder.parent, folder / "results"
    with Lab(proxies=PROXIES, sites=SITES, latency=0.02) as lab:
        lab.script, is_bad_page = hostile_script(seed, lab.hosts)

        def rewrite_lists():
            listed, urls = dice.sample(range(PROXIES), LISTED), lab.proxy_urls
            for tier, members in TIERS.items():
                (lists / tier).write_text("".join(f"{urls[n]}\n" for n in listed if n in members))

        rewrite_lists()
        settings = {
            "PROXYCOOL_PROXIES": [],
            "PROXYCOOL_SOURCE": [{"path": str(lists / tier), "tags": [tier]} for tier in TIERS],
            "PROXYCOOL_TIERS": list(TIERS),
            "PROXYCOOL_SITES": {
                lab.hosts[site]: {"route_delay": ROUTE_DELAY} for site in DELAYED_SITES
            },
            "PROXYCOOL_RELOAD_INTERVAL": 3,
            "PROXYCOOL_COOLDOWN": 1,
            "PROXYCOOL_MAX_COOLDOWN": 10,
            "PROXYCOOL_BAN_PATTERNS": ["Are you a robot"],
            "PROXYCOOL_STORE": str(folder / "pool.db"),
            "JOBDIR": str(folder / "job"),
            "CONCURRENT_REQUESTS": 32,
            "CONCURRENT_ITEMS": 1,  # Scrapy starts this many tasks for each response
            "DOWNLOAD_TIMEOUT": 5,
            "LOG_LEVEL": "DEBUG",
        }
        schemes = ["https" if site % 10 == 0 else "http" for site in range(SITES)]
        sites = [lab.url("/page/", site=site, scheme=schemes[site]) for site in range(SITES)]
        crawl = lab.start(Soak, settings, pages=pages, sites=sites, results=results)
        while lab.now() < pages / SLOWEST + 300 and not has_ended(crawl.pid):
            lab.heal()
            lab.fail(Fault.refuse(), proxies=set(dice.sample(range(PROXIES), 10)))
            for site, limit in HIDDEN_LIMITS.items():
                lab.limit(site=site, **limit)
            rewrite_lists()
            gc.freeze()  # or collecting among a million hits would stall the lab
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
    # Past the user's name, a login has only three forms in Base64.
    logins = (base64.b64encode(f"user{n}:{PASSWORD}".encode()) for n in range(PROXIES))
    secrets = {PASSWORD.encode(), *(login[12:] for login in logins)}
    doubled, probes = double_probes(lab, rows["state"], origin)
    _, cpu, memory, sockets = zip(*rows["sample"], strict=True)
    failed = {number: outcome for number, outcome in rows["page"] if outcome != "ok"}
    lost = [number for number in failed if not is_bad_page(number)]
    gaps = gaps_on_delayed_routes(lab)
    faults = {
        "pages that did not end exactly once": sum(endings[number] != 1 for number in range(pages)),
        "good pages lost": len(lost),
        "wrong pages delivered": sum(outcome == "wrong" for _, outcome in rows["page"]),
        "requests sooner than route_delay allows": sum(gap < ROUTE_DELAY - LAG for gap in gaps),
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
    print(f"\n{pages:,} pages in {lab.hits[-1].start:.0f} s")
    print(f"  {len(lab.hits):,} requests, of which {probes:,} were probes of an endpoint")
    print(f"  {len(failed) - len(lost)} pages failed that no proxy could have got")
    for tier in TIERS:
        print(f"  {crawl.stats.get(f'proxycool/bytes/{tier}', 0) / 1e6:.1f} MB by the {tier} tier")
    print(f"  {crawl.log.count(' moves to the tier ')} moves between tiers")
    print(f"  {crawl.log.count(': paced to ')} cuts of a learned pace")
    print(f"  shortest gap under a route_delay of {ROUTE_DELAY:g} s: {min(gaps, default=0):.2f} s")
    print(f"  CPU per page: {cpu[-1] / pages * 1000:.2f} ms")
    print(f"  resident MB at each tenth: {[round(each) for each in memory]}")
    print(f"  open descriptors at each tenth: {list(sockets)}")
    for name, count in faults.items():
        print(f"  {'FAIL' if count else 'ok'}: {name}: {count}", flush=True)
    for number in lost[:STORIES]:
        tell_story(number, failed[number], lab)
    return not any(faults.values())


def gaps_on_delayed_routes(lab):
    delayed, starts = {lab.hosts[site] for site in DELAYED_SITES}, defaultdict(list)
    for hit in lab.hits:
        if hit.site in delayed:
            starts[hit.proxy, hit.site].append(hit.start)
    return [b - a for own in starts.values() for a, b in pairwise(own)]


def tell_story(number, outcome, lab):
    print(f"\nPage {number} ended as {outcome}")
    for hit in lab.hits:
        if hit.path.endswith(f"/{number}"):
            fault = hit.fault and f"{hit.fault.kind} {hit.fault.status} {hit.fault.body or ''}"
            print(f"  {hit.start:.2f} s, proxy {hit.proxy}, {hit.site}{hit.path}: {fault or 'ok'}")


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
    parser.add_argument("--pages", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if min(options.pages) < MIN_PAGES:
        parser.error(f"--pages must be at least {MIN_PAGES}")
    _, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(ceiling, 8192), ceiling))
    passed = []
    for size in options.pages:
        with tempfile.TemporaryDirectory() as parent:
            Path(parent, "crawl").mkdir()
            passed.append(run(size, options.seed, Path(parent, "crawl")))
    sys.exit(not all(passed))
