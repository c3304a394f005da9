"""The kinds of world. A kind and a seed give the same world every time."""

import re
from itertools import chain
from random import Random

from .faults import (
    burn,
    content,
    crawls,
    effects,
    false_pages,
    logins,
    pages,
    proxies,
    routes,
    sites,
    tiers,
)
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
# Apart from GROUPS, so that a seed of `mixed` keeps its world.
FALSE_PAGES = [
    false_pages.TokenBlock,
    false_pages.MostlyTokenBlock,
    false_pages.SoftBan,
    false_pages.Maintenance,
    false_pages.VaryingAdvert,
    false_pages.EmptyBodies,
    false_pages.CutOff,
]
CONTENT_GROUPS = [
    [crawls.Cookies],
    [effects.SingleUse, effects.SingleUseRedirect, effects.Cursor, effects.LoggedIn],
    [content.YesOrNo, content.NoResults, content.NoContent, content.Withdrawn, content.Redirects],
    [content.Changing, content.NewSection, content.RareTemplate, content.SecondLayout],
]
# No comparison of routes exposes these, so a request that cannot be repeated would have no defence.
FALSE_BY_CHANCE = [false_pages.TokenBlockByChance, false_pages.TokenBlockBehindGateway]
TIERS = [tiers.Tiers, tiers.TiersByRequest, tiers.TierBanBegins, tiers.TierBanLifts]
NO_REASON_TO_PAY_MORE = [proxies.Dead, sites.Outage, crawls.RouteDelay, pages.Forbidden]
UNMIXED = [proxies.LongBlackout, proxies.OnlyGateways, crawls.Pagination, *FALSE_BY_CHANCE, *TIERS]
BURNS = [burn.Burn, burn.BurnByBucket]
ALONE = [*chain(*GROUPS, *CONTENT_GROUPS), *FALSE_PAGES, *UNMIXED, *BURNS]


def name_of(fault):
    return re.sub(r"(?<=[a-z])(?=[A-Z0-9])", "_", fault.__name__).lower()


def only(*faults):
    return lambda random: faults


def mixed(random):
    return [random.choice(group) for group in random.sample(GROUPS, random.randint(3, 6))]


def mixed_content(random):
    """A false page, some honest oddities, and some of the faults that `mixed` has."""
    honest = random.sample(CONTENT_GROUPS, random.randint(1, 2))
    # A maintenance page is an outage, and two in a row could outlast the default patience.
    others = random.sample([group for group in GROUPS if sites.Outage not in group], 2)
    return [random.choice(group) for group in [FALSE_PAGES, *honest, *others]]


def logins_mixed(random):
    """Logins expire while exits die or are banned."""
    members = random.choice([logins.ExpiringLogins, logins.ExpiringAccounts])
    return [
        members,
        proxies.Dying,
        *random.sample([routes.Bans, pages.Missing, pages.Forbidden], 1),
    ]


def tiers_mixed(random):
    return [tiers.Tiers, *random.sample(NO_REASON_TO_PAY_MORE, random.randint(1, 2))]


KINDS = {
    "healthy": only(),
    **{name_of(fault): only(fault) for fault in ALONE},
    "cold_start": only(crawls.Startproject, proxies.DirtyList),
    "advert_in_dirty_list": only(proxies.Advert, proxies.DirtyList),
    "advert_and_sessions": only(proxies.Advert, crawls.Sessions),
    "advert_and_gone": only(proxies.Advert, sites.Gone),
    "odd_status_and_gone": only(proxies.OddStatus, sites.Gone),
    "timed_bans_and_forbidden": only(routes.TimedBans, pages.Forbidden),
    "redirects_and_empty_answers": only(content.NoContent, content.Withdrawn, content.Redirects),
    # Bad pages and outages tempt the plugin to ask again for a page that it has had.
    "cursor_and_missing": only(effects.Cursor, pages.Missing),
    "logged_in_and_forbidden": only(effects.LoggedIn, pages.Forbidden),
    "single_use_and_forbidden": only(effects.SingleUse, pages.Forbidden),
    "cookies_and_outage": only(crawls.Cookies, sites.Outage),
    "token_block_from_one_url": only(crawls.OneStartUrl, false_pages.MostlyTokenBlock),
    "token_block_in_pagination": only(crawls.Pagination, false_pages.TokenBlock),
    "soft_ban_and_no_results": only(false_pages.SoftBan, content.NoResults),
    "advert_and_posts": only(false_pages.VaryingAdvert, crawls.Posts),
    "logins_mixed": logins_mixed,
    "tiers_mixed": tiers_mixed,
    "mixed": mixed,
    "mixed_content": mixed_content,
}


def draw(kind, seed, pages=None, settings=()):
    random = Random(f"{kind} {seed}")
    world = World(random, KINDS[kind](random), pages)
    world.settings.update(settings)
    return world
