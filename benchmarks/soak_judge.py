"""Judges a soak from what the lab saw and what the spider wrote down."""

import base64
import json
import math
from collections import Counter, defaultdict
from itertools import pairwise

from soak_world import (
    DELAYED_SITES,
    FALSE_PAGES,
    LOGIN_SITES,
    PROXIES,
    ROUTE_DELAY,
    TIERS,
    number_in,
)

from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.testing.lab import PASSWORD

STORIES = 20
# A hit starts a little after it was sent, and ends a little after the client has abandoned it.
SLACK = 0.25
LAG = 1.0  # the crawl keeps its core busy, so a request may be written this long after it departs


def judge(pages, world, lab, crawl, folder, origin):
    """Print the findings, and return whether it passed. `origin` is the lab's time 0."""
    rows = defaultdict(list)
    for line in (folder / "results").read_text().splitlines():
        kind, *row = json.loads(line)
        rows[kind].append(row)
    endings = Counter(number for number, *_ in rows["page"])
    wrong = {number: got for number, site, got in rows["page"] if got != world.truth(site, number)}
    false = [number for number, got in wrong.items() if got.isalnum()]  # a digest, not an error
    sent = Counter(map(name_of, lab.hits))
    hazards = dict.fromkeys([*FALSE_PAGES, *LOGIN_SITES.values()])
    doubled, probes = double_probes(lab, rows["state"], origin)
    gaps = gaps_on_delayed_routes(lab)
    _, cpu, memory, sockets = zip(*rows["sample"], strict=True)
    half = len(memory) // 2

    print(f"\n{pages:,} pages in {lab.hits[-1].start:.0f} s")
    print(f"  {len(lab.hits):,} requests, of which {probes:,} were probes of an endpoint")
    print(f"  sent: {', '.join(f'{name} {sent[name]:,}' for name in hazards)}")
    print(f"  {sent['welcome']:,} logins")
    describe_crawl(crawl)
    print(f"  shortest gap under a route_delay of {ROUTE_DELAY:g} s: {min(gaps, default=0):.2f} s")
    print(f"  CPU per page: {cpu[-1] / pages * 1000:.2f} ms")
    print(f"  resident MB at each tenth: {[round(each) for each in memory]}")
    print(f"  open descriptors at each tenth: {list(sockets)}")
    faults = {
        "false pages": len(false),
        "lost pages": len(wrong) - len(false),
        "pages that did not end exactly once": sum(endings[number] != 1 for number in range(pages)),
        "kinds of false page or expiry that never came": sum(not sent[name] for name in hazards),
        "requests sooner than route_delay allows": sum(gap < ROUTE_DELAY - LAG for gap in gaps),
        "requests that went direct": sum(hit.proxy is None for hit in lab.hits),
        "probes beside another": len(doubled),
        "passwords in the DEBUG log or on disk": leaks(crawl, folder),
        "errors logged": crawl.stats.get("log_count/ERROR", 0),
        "memory grew over 10% in the second half": memory[-1] > 1.1 * memory[half - 1],
        "descriptors grew over 10% in the second half": max(sockets) > 1.1 * max(sockets[:half]),
    }
    for name, count in faults.items():
        print(f"  {'FAIL' if count else 'ok'}: {name}: {count:d}", flush=True)
    unended = {number: "nothing" for number in range(pages) if not endings[number]}
    worst_first = {number: wrong[number] for number in false} | unended | wrong
    tell_stories(dict(list(worst_first.items())[:STORIES]), lab)
    for first, second in doubled[:STORIES]:
        print(f"\nTwo probes until {first.end:.2f} s", line_of(first), line_of(second), sep="\n  ")
    return not any(faults.values())


def describe_crawl(crawl):
    for name in ("false_pages", "controls"):
        print(f"  proxycool/{name}: {crawl.stats.get(f'proxycool/{name}', 0):,}")
    for tier in TIERS:
        print(f"  {crawl.stats.get(f'proxycool/bytes/{tier}', 0) / 1e6:.1f} MB by the {tier} tier")
    print(f"  {crawl.log.count(' moves to the tier ')} moves between tiers")
    print(f"  {crawl.log.count(': paced to ')} cuts of a learned pace")


def name_of(hit):
    return getattr(hit.fault, "name", "over a limit")


def line_of(hit):
    return f"{hit.start:.2f} s, proxy {hit.proxy}, {hit.site}{hit.path}: {name_of(hit)}"


def tell_stories(endings, lab):
    lines = defaultdict(list)
    for hit in lab.hits:
        if (number := number_in(hit.path)) in endings:
            lines[number].append(line_of(hit))
    for number, got in endings.items():
        print(f"\nPage {number} ended as {got}", *lines[number], sep="\n  ")


def leaks(crawl, folder):
    files = (path.read_bytes() for path in folder.rglob("*") if path.is_file())
    # Past the user's name, a login has only three forms in Base64.
    logins = (base64.b64encode(f"user{n}:{PASSWORD}".encode()) for n in range(PROXIES))
    secrets = {PASSWORD.encode(), *(login[12:] for login in logins)}
    return sum(secret in data for data in (crawl.log.encode(), *files) for secret in secrets)


def gaps_on_delayed_routes(lab):
    delayed, starts = {lab.hosts[site] for site in DELAYED_SITES}, defaultdict(list)
    for hit in lab.hits:
        if hit.site in delayed:
            starts[hit.proxy, hit.site].append(hit.start)
    return [b - a for own in starts.values() for a, b in pairwise(own)]


def double_probes(lab, states, origin):
    """The hits that overlap on a proxy between its cooling and its return, and how many came."""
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
    pairs = (pair for own in probes.values() for pair in pairwise(own))
    doubled = [(a, b) for a, b in pairs if b.start < surely_until(a)]
    return doubled, sum(map(len, probes.values()))


def surely_until(hit):
    abandoned = hit.fault and (hit.fault.delay or hit.fault.kind in ("hang", "stall"))
    return hit.end - SLACK if abandoned else hit.end
