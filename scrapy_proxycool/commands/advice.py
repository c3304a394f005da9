"""Whether to keep a proxy, from the faults that stood against it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..core.states import Cause, State
from ..crawl.false_pages import ALTERED, FALSE_PAGES
from ..crawl.summary import counted
from ..crawl.tally import FAULTS, POOL, UNANSWERED
from ..stores.base import SERVED, Counts

REPLACE_SHARE, WATCH_SHARE, ENOUGH_FAULTS = 0.5, 0.1, 3
CHANCE = 0.02
_OWN_CAUSES = (Cause.CONNECTION, Cause.AUTH, Cause.SLOW_BODY)


class Advice(NamedTuple):
    advice: str
    why: str
    failure_share: float


class Adviser:
    def __init__(self, counts: Counts) -> None:
        # Version 0.1.0 stored no verdicts, which leaves only its failures to go by.
        self._own_faults = (FAULTS,) if POOL in counts else _OWN_CAUSES
        served, faults, unanswered = (
            sum(named.get(name, 0) for named in counts.values())
            for name in (SERVED, FAULTS, UNANSWERED)
        )
        # Where proxies often fail and then work again, it takes a longer run to condemn one.
        passing = max(0, faults - unanswered) / (served + faults + 1)
        self._telling_run = math.log(CHANCE) / math.log(passing) if passing else 1

    def advise(self, state: State, counts: Mapping[str, int], refusing: Sequence[str]) -> Advice:
        """`refusing` are the sites at which a fault of its own keeps it out of service."""
        faults = sum(counts.get(name, 0) for name in self._own_faults)
        served = counts.get(SERVED, 0)
        share = round(faults / max(1, faults + served), 3)
        failed = f"{faults} of its {counted(faults + served, 'attempt')} failed"
        has_failed_since = counts.get(UNANSWERED, 0) >= self._telling_run

        if state is State.DISABLED:
            return Advice("replace", "it is disabled", share)
        if altered := counts.get(ALTERED, 0):
            why = f"it alters pages: it added a script to {counted(altered, 'page')}"
            return Advice("replace", why, share)
        # With no fault against it, they were what the site gave every proxy.
        false_pages = counts.get(FALSE_PAGES, 0) if faults else 0
        lied = f"it gave {counted(false_pages, 'false page')}, while others got true ones"
        if false_pages >= ENOUGH_FAULTS and false_pages >= served:
            return Advice("replace", lied, share)
        if has_failed_since and state is not State.ELIGIBLE:
            return Advice(
                "replace", "it failed while others worked, and has not worked since", share
            )
        if faults >= ENOUGH_FAULTS and share >= REPLACE_SHARE:
            return Advice("replace", failed, share)
        if refusing:
            where = refusing[0] if len(refusing) == 1 else f"{len(refusing)} sites"
            why = f"unlike others, it gets no true pages from {where}"
            if has_failed_since:
                return Advice("replace", f"{why}, and has served none elsewhere since", share)
            return Advice("watch", why, share)
        if false_pages:
            return Advice("watch", lied, share)
        if has_failed_since:
            return Advice("watch", "it has served no page since its latest fault", share)
        if share >= WATCH_SHARE or (faults and state is not State.ELIGIBLE):
            return Advice("watch", failed, share)
        if not served:
            return Advice("watch", "it has yet to serve a page", share)
        return Advice("keep", "", share)
