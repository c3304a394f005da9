"""The kinds of world. A kind and a seed give the same world every time."""

import re
from random import Random

from .faults import crawls, pages, proxies, routes, sites, tiers
from .world import World

# A mixed world has at most one fault of each group. Two limits on one site, or two stretches of
# one page, could take more patience than the default settings have.
GROUPS = [
    [crawls.OneStartUrl, crawls.Startproject],
    [crawls.Posts, crawls.Sessions],
    [proxies.Dead, proxies.DirtyList, proxies.Dying, proxies.Returning],
    [proxies.Blackout, proxies.Brief407, sites.Outage, sites.Gone],
    [proxies.Advert, proxies.OddStatus, proxies.TurnsToAdvert, proxies.TurnsToOddStatus],
    [proxies.AllFlaky, proxies.SomeFlaky, proxies.Hangs, proxies.Gateways],
    [proxies.Slow, sites.SlowSpell, pages.Heavy, pages.Large],
    [routes.Bans, routes.BlockRedirect, routes.BlockRedirectElsewhere],
    [
        crawls.RouteDelay,
        crawls.RouteConcurrency,
        routes.TimedBans,
        sites.Quota,
        sites.SiteLimit,
        sites.AddressLimit,
        sites.SiteLimitWithPenalty,
        sites.AddressLimitWithPenalty,
    ],
    [
        pages.Missing,
        pages.Erring,
        pages.Forbidden,
        pages.MissingRun,
        pages.ErringRun,
        pages.ForbiddenRun,
    ],
]
TIERS = [tiers.Tiers, tiers.TiersByRequest, tiers.TierBanBegins, tiers.TierBanLifts]
NO_REASON_TO_PAY_MORE = [proxies.Dead, sites.Outage, crawls.RouteDelay, pages.Forbidden]
UNMIXED = [proxies.LongBlackout, proxies.OnlyGateways, *TIERS]


def name_of(fault):
    return re.sub(r"(?<=[a-z])(?=[A-Z0-9])", "_", fault.__name__).lower()


def only(*faults):
    return lambda random: faults


def mixed(random):
    return [random.choice(group) for group in random.sample(GROUPS, random.randint(3, 6))]


def tiers_mixed(random):
    return [tiers.Tiers, *random.sample(NO_REASON_TO_PAY_MORE, random.randint(1, 2))]


KINDS = {
    "healthy": only(),
    **{name_of(fault): only(fault) for group in [*GROUPS, UNMIXED] for fault in group},
    "cold_start": only(crawls.Startproject, proxies.DirtyList),
    "advert_in_dirty_list": only(proxies.Advert, proxies.DirtyList),
    "advert_and_sessions": only(proxies.Advert, crawls.Sessions),
    "advert_and_gone": only(proxies.Advert, sites.Gone),
    "odd_status_and_gone": only(proxies.OddStatus, sites.Gone),
    "timed_bans_and_forbidden": only(routes.TimedBans, pages.Forbidden),
    "tiers_mixed": tiers_mixed,
    "mixed": mixed,
}


def draw(kind, seed, pages=None, settings=()):
    random = Random(f"{kind} {seed}")
    world = World(random, KINDS[kind](random), pages)
    world.settings.update(settings)
    return world
