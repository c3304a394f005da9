"""Each site as the user sees it: what holds it back, and until when."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from .dispatch import Dispatch
from .events import SiteStatus
from .pages.lease import Lack
from .pages.page import Purpose
from .pages.waiting import Lane
from .records import Site

_HELD = "the time for a retry"


def site_statuses(dispatch: Dispatch, now: float, *, notable_only: bool) -> dict[str, SiteStatus]:
    registry = dispatch.registry
    waiting = Counter(page.site for page in dispatch.waiting_pages)
    longest: dict[str, Lane] = {}
    for lane in sorted(dispatch.room.lanes.values(), key=len):
        if (page := next(iter(lane))).purpose is Purpose.WORK:
            longest[page.site] = lane
    first_endpoint_back = None
    if any(block.lack is Lack.ENDPOINT for block in dispatch.room.blocks):
        first_endpoint_back = _earliest(proxy.deadline for proxy in registry.proxies.values())

    def wait_of(site: Site) -> tuple[str | None, float | None]:
        lane = longest.get(site.site)
        if lane is None or lane.block is None:
            held = dispatch.holds.by_site.get(site)
            return (_HELD, _earliest(held.values())) if held else (None, site.deadline)
        lack, due = lane.block.lack, site.deadline or lane.until
        if lack is Lack.ENDPOINT:
            due = due or first_endpoint_back
        elif lack is Lack.ROUTE:
            due = due or _earliest(route.deadline for route in site.routes.values())
        return lack.value, due

    def status_of(site: Site) -> SiteStatus:
        (waiting_for, due), last = wait_of(site), site.doubt.last
        stalls = (stall.seconds(now) for stall in site.stalls.values() if stall.demand)
        return SiteStatus(
            site=site.site,
            state=site.state,
            pace=site.pace.rate,
            tier=site.tier.current if site.tier else None,
            waiting=waiting[site.site],
            waiting_for=waiting_for,
            is_held_back=bool(site.pace.rate) or waiting_for not in (None, Lack.CAPACITY.value),
            in_flight=len(site.leases),
            routes_cooling=len(site.closed_routes),
            stalled_for=max(stalls, default=0.0),
            next_try=None if due is None else max(0.0, due - now),
            cause=last.cause if last else None,
            evidence=last.evidence if last else "",
        )

    return {
        name: status_of(site)
        for name, site in registry.sites.items()
        if not notable_only or name in waiting or site.pace.rate or site.tier
    }


def _earliest(times: Iterable[float | None]) -> float | None:
    return min(filter(None, times), default=None)
