"""What must be true in every world. Each rule reads a trace, and yields a line for each breach."""

import math
from base64 import b64encode
from collections import Counter, defaultdict
from itertools import pairwise

from .bounds import EXTRA_FOR_A_SITE, EXTRA_SHARE, bound_for
from .world import PASSWORD, Harm

SLACK = 0.001  # seconds between the plugin's reading of the clock and the network's
MAX_OVERSPEND = 1.15
SHORTEST_DELAY = 0.5  # Scrapy draws each gap from half to one and a half times DOWNLOAD_DELAY
BUGS = (AssertionError, ArithmeticError, AttributeError, LookupError, NameError, TypeError)


def grouped(visits, key):
    groups = defaultdict(list)
    for visit in visits:
        groups[getattr(visit, key)].append(visit)
    return groups


def too_soon(visits, gap):
    return [b for a, b in pairwise(visits) if b.start - a.start < gap - SLACK]


def too_many(visits, limit):
    running = []
    for visit in visits:
        running = [*(each for each in running if each.end > visit.start), visit]
        if len(running) > limit:
            yield visit


def the_crawl_finishes(trace, ideal):
    if trace.close_reason != "finished":
        yield f"it ended with {trace.close_reason}"


def no_bug_surfaces(trace, ideal):
    yield from (repr(error) for error in trace.exceptions if isinstance(error, BUGS))


def each_page_ends_once(trace, ideal):
    endings = Counter(ending.page for ending in trace.endings)
    for page in trace.world.pages:
        if endings[page] != 1:
            yield f"{page.url} ended {endings[page]} times"


def no_false_page_reaches_the_spider(trace, ideal):
    for ending in trace.endings:
        if ending.error is None and not ending.right:
            yield f"{ending.page.url} came as {ending.status} {ending.body[:80]}"


def no_page_is_lost(trace, ideal):
    visits = grouped(trace.visits, "page")
    endings = {ending.page: ending for ending in trace.endings}
    for page in trace.lost:
        replies = [visit.reply for visit in [*visits[page], *visits[page.moved_to]]]
        if (ending := endings.get(page)) is None:
            yield f"{page.url} never came"
            continue
        # Such a POST may not be sent again, so its errback is the right place for it.
        spent = page.method == "POST" and any(
            r.may_have_delivered and not r.genuine for r in replies
        )
        if not (spent and ending.error):
            result = ending.error or "a false page"
            yield f"{page.url} ended as {result}, after [{', '.join(map(str, replies))}]"


def nothing_goes_direct(trace, ideal):
    yield from (str(visit) for visit in trace.visits if visit.proxy is None)


def one_probe_at_a_time(trace, ideal):
    """Whatever starts while an endpoint, a route or a site awaits its probe is a probe."""
    histories = defaultdict(list)
    for change in trace.changes:
        histories[change.address, change.site].append(change)
    for (address, site), changes in histories.items():
        visits = [
            visit
            for visit in trace.visits
            if visit.proxy and address in (None, visit.proxy.address) and site in (None, visit.site)
        ]
        ends = [*(change.time for change in changes[1:]), math.inf]
        for change, end in zip(changes, ends, strict=True):
            if change.state == "probe_allowed":
                probes = [visit for visit in visits if change.time <= visit.start < end]
                for visit in too_many(probes, 1):
                    yield f"{visit} is a second probe of {address or ''} {site or ''}"


def retry_after_is_honoured(trace, ideal):
    for visits in grouped(trace.visits, "route").values():
        for told in visits:
            if told.answered and (wait := told.reply.headers.get("Retry-After")):
                for visit in visits:
                    if told.end + SLACK < visit.start < told.end + float(wait) - SLACK:
                        yield f"{visit}, though told at {told.end:.3f}s to wait {wait}s"


def stated_paces_hold(trace, ideal):
    setting = trace.world.settings.get
    for visits in grouped(trace.visits, "route").values():
        for visit in too_soon(visits, setting("PROXYCOOL_ROUTE_DELAY", 0)):
            yield f"{visit} breaks route_delay"
        for visit in too_many(visits, setting("PROXYCOOL_ROUTE_CONCURRENCY", math.inf)):
            yield f"{visit} breaks route_concurrency"


def the_sites_load_holds(trace, ideal):
    settings = trace.world.settings
    if not settings["DOWNLOAD_DELAY"]:
        return  # without a delay, Scrapy 2.19 itself overruns a slot's concurrency
    for visits in grouped(trace.visits, "site").values():
        for visit in too_soon(visits, settings["DOWNLOAD_DELAY"] * SHORTEST_DELAY):
            yield f"{visit} breaks DOWNLOAD_DELAY"
        for visit in too_many(visits, settings["CONCURRENT_REQUESTS_PER_DOMAIN"]):
            yield f"{visit} breaks CONCURRENT_REQUESTS_PER_DOMAIN"


def a_post_is_delivered_at_most_once(trace, ideal):
    posts = [v for v in trace.visits if v.method == "POST" and v.reply.may_have_delivered]
    for first, *repeats in grouped(posts, "page").values():
        yield from (f"{visit} repeats the one at {first.start:.3f}s" for visit in repeats)


def no_effect_is_repeated(trace, ideal):
    for visits in grouped(trace.visits, "page").values():
        for done, visit in pairwise(visits):
            if done.answered and done.reply.has_effect:
                yield f"{visit} repeats the one that was answered at {done.end:.3f}s"


def own_requests_carry_no_cookies(trace, ideal):
    yield from (f"{v} has {v.cookies}" for v in trace.visits if v.own and v.cookies)


def own_requests_pass_caches(trace, ideal):
    yield from (f"{v} lacks no-cache" for v in trace.visits if v.own and not v.no_cache)


def a_healthy_world_cools_nothing(trace, ideal):
    if trace.world.harm <= Harm.PAGES:
        for change in trace.changes:
            if change.state in ("cooling", "disabled"):
                subject = " ".join(filter(None, [change.address, change.site]))
                yield f"{subject} is {change.state} at {change.time:.3f}s"


def fine_pages_cost_few_extra_requests(trace, ideal):
    needed, sites = len(ideal.visits), {visit.site for visit in ideal.visits}
    extra, allowed = (
        len(trace.visits) - needed,
        EXTRA_FOR_A_SITE * len(sites) + EXTRA_SHARE * needed,
    )
    if trace.world.harm is Harm.NONE and extra > allowed:
        yield f"it made {extra} extra requests, where {allowed:.1f} are allowed"


def time_is_bounded(trace, ideal):
    bound = bound_for(trace.world)
    if trace.seconds > (allowed := bound.time * ideal.seconds + bound.grace):
        yield f"it took {trace.seconds:.1f}s, where {allowed:.1f}s are allowed"


def requests_are_bounded(trace, ideal):
    if len(trace.visits) > (allowed := bound_for(trace.world).requests * len(ideal.visits)):
        yield f"it made {len(trace.visits)} requests, where {allowed:.1f} are allowed"


def sessions_move_only_with_notice(trace, ideal):
    if trace.world.logins:
        return  # its sessions start afresh instead
    last_proxy, moves, done = {}, Counter(), set()
    for visit in trace.visits:
        # A later visit to a page that has come is the plugin's own control request.
        if visit.page.session and visit.answered and visit.reply.genuine and visit.page not in done:
            session = visit.page.session
            moves[session] += last_proxy.get(session, visit.proxy) is not visit.proxy
            last_proxy[session] = visit.proxy
            done.add(visit.page)
    for session, unsignalled in (moves - trace.session_moves).items():
        yield f"{session} moved {unsignalled} times without a signal"


def no_cookie_changes_its_exit(trace, ideal):
    issued = trace.world.logins.issued if trace.world.logins else {}
    for visit in trace.visits:
        if (login := issued.get(visit.cookies)) and login.proxy is not visit.proxy:
            yield f"{visit} has a cookie that was given to {login.proxy.address}"


def no_password_is_logged(trace, ideal):
    forms = PASSWORD, b64encode(f"ann:{PASSWORD}".encode()).decode()
    texts = [*trace.log, *map(repr, trace.exceptions)]
    yield from (text[:200] for text in texts if any(form in text for form in forms))


def spending_is_near_the_least(trace, ideal):
    if trace.cost > MAX_OVERSPEND * ideal.cost:
        yield f"it spent {trace.cost / ideal.cost:.2f} times what the cheapest working tiers cost"


RULES = [
    the_crawl_finishes,
    no_bug_surfaces,
    each_page_ends_once,
    no_false_page_reaches_the_spider,
    no_page_is_lost,
    nothing_goes_direct,
    one_probe_at_a_time,
    retry_after_is_honoured,
    stated_paces_hold,
    the_sites_load_holds,
    a_post_is_delivered_at_most_once,
    no_effect_is_repeated,
    own_requests_carry_no_cookies,
    own_requests_pass_caches,
    a_healthy_world_cools_nothing,
    fine_pages_cost_few_extra_requests,
    time_is_bounded,
    requests_are_bounded,
    sessions_move_only_with_notice,
    no_cookie_changes_its_exit,
    no_password_is_logged,
    spending_is_near_the_least,
]


def breaches(trace, ideal):
    """By the name of each rule that is broken, its breaches."""
    found = {rule.__name__: list(rule(trace, ideal)) for rule in RULES}
    return {name: lines for name, lines in found.items() if lines}
