"""Notices a site that refuses a cookie for having come from many addresses."""

from __future__ import annotations

import logging
from collections.abc import Hashable
from dataclasses import dataclass, field

from ..core.outcome import Outcome, Sign
from ..core.pool import Lease, Purpose
from ..core.recent import Recent

logger = logging.getLogger(__name__)

EXITS = 3  # so many are not banned and forgiven by chance
MAX_SITES, MAX_EXITS = 1000, 100
MAX_WARNINGS = 10


@dataclass(slots=True)
class _Run:
    """Since a request with the shared cookies was last served."""

    refused: set[Hashable] = field(default_factory=set)
    served_without: bool = False


class MarkedCookies:
    def __init__(self) -> None:
        self._runs: Recent[str, _Run] = Recent(MAX_SITES)
        self._warned: set[str] = set()

    def note(self, lease: Lease, outcome: Outcome) -> None:
        site, is_served = lease.page.site, outcome.sign is Sign.SERVED
        if lease.page.session is not None or lease.page.is_robots:
            return
        has_cookies = lease.page.has_cookies and lease.page.purpose is Purpose.WORK
        if has_cookies and outcome.sign is Sign.REFUSED:
            run = self._runs.keep(site, self._runs.get(site) or _Run())
            if len(run.refused) < MAX_EXITS:
                run.refused.add(lease.exit)
        elif not (is_served and site in self._runs):
            return
        elif has_cookies:
            del self._runs[site]
            return
        else:
            run = self._runs[site]
            run.served_without |= lease.endpoint.rotating or lease.exit in run.refused
        if run.served_without and len(run.refused) >= EXITS:
            self._warn(site)

    def _warn(self, site: str) -> None:
        if site not in self._warned and len(self._warned) < MAX_WARNINGS:
            self._warned.add(site)
            logger.warning(
                "%s refuses requests that carry its cookies, and serves the same proxies without "
                "them. It may have seen one cookie come from many addresses. Set session_pool, "
                "such as PROXYCOOL_SESSION_POOL = 8, to keep each cookie jar on one exit, or set "
                "COOKIES_ENABLED = False",
                site,
            )
