"""Each site as the user sees it: what holds it back, and until when."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from .choice.wait import Lack
from .events import SiteStatus
from .inquiries import Inquiries
from .page import Purpose
from .records import Site
from .waiting.dispatch import Dispatch
from .waiting.room import Lane

_HELD = "the time for a retry"


def site_statuses(
    dispatch: Dispatch, inquiries: Inquiries, now: float, *, notable_only: bool
) -> dict[str, SiteStatus]:
    breakers, tiers = dispatch.breakers, dispatch.admission.tiers.by_site
    pages = (page for lane in dispatch.room.lanes.values() for page in lane)
    waiting = Counter(page.site for page in pages if page.purpose is Purpose.WORK)
    retry_times = {
        site: [each.until for each in held.values() if not each.doubt.is_answer]
        for site, held in inquiries.by_site.items()
    }
    waiting += {site.site: len(times) for site, times in retry_times.items()}
    longest: dict[str, Lane] = {}
    for lane in sorted(dispatch.room.lanes.values(), key=len):
        if (page := next(iter(lane))).purpose is Purpose.WORK:
            longest[page.site] = lane
    first_endpoint_back = None
    if any(block.lack is Lack.ENDPOINT for block in dispatch.room.blocks):
        first_endpoint_back = _earliest(proxy.deadline for proxy in breakers.proxies.values())

    def wait_of(site: Site) -> tuple[str | None, float | None]:
        lane = longest.get(site.site)
        if lane is None or lane.block is None:
            held = retry_times.get(site)
            return (_HELD, _earliest(held)) if held else (None, site.deadline)
        lack, due = lane.block.lack, site.deadline or lane.until
        if lack is Lack.ENDPOINT:
            due = due or first_endpoint_back
        elif lack is Lack.ROUTE:
            due = due or _earliest(route.deadline for route in site.routes.values())
        return lack.value, due

    def status_of(site: Site) -> SiteStatus:
        (waiting_for, due), last = wait_of(site), site.last_failure
        stalls = (stall.seconds(now) for stall in site.stalls.values() if stall.demand)
        return SiteStatus(
            site=site.site,
            state=site.state,
            pace=site.pace.rate,
            tier=tiers[site].current if site in tiers else None,
            waiting=waiting[site.site],
            waiting_for=waiting_for,
            is_held_back=bool(site.pace.rate) or waiting_for not in (None, Lack.CAPACITY.value),
            in_flight=site.in_flight,
            routes_cooling=len(site.closed_routes),
            stalled_for=max(stalls, default=0.0),
            next_try=None if due is None else max(0.0, due - now),
            cause=last.cause if last else None,
            evidence=last.evidence if last else "",
        )

    return {
        name: status_of(site)
        for name, site in breakers.sites.items()
        if not notable_only or name in waiting or site.pace.rate or site in tiers
    }


def _earliest(times: Iterable[float | None]) -> float | None:
    return min(filter(None, times), default=None)
