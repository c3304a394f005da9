"""When to give up on a download that is still going."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..outcome import Outcome, Sign
from ..page import Lease
from ..states import Cause, Phase

# A new connection through a proxy takes several round trips where a reused one takes one.
MEDIANS = 5
LONGEST_MARGIN = 1.4
SHORTEST_DEADLINE = 0.5
FIRST_REVIEW = SHORTEST_DEADLINE / 2  # early enough to have measured a body's rate by then
# The handler's own timeout, where it keeps one, comes first: it often knows the phase.
TIMEOUT_GRACE = 0.2
SLOW_SITE = 8  # untried endpoints that time out, to say as much as one that works
SLOWDOWNS = 2  # doublings of the deadline, after which silence is a failure like any other
CUT_DOUBLINGS = 1.5  # of a page's deadline, for each time that it was cut
_MAX_DOUBLINGS = 16
_ANSWERED = Cause.DESTINATION_HTTP


class Progress(NamedTuple):
    elapsed: float
    headers_after: float | None = None
    body_bytes: int = 0  # at least those since FIRST_REVIEW


class Watch:
    """One download's progress, reviewed at the times that `review` itself asks for."""

    __slots__ = ("_mark", "_marked_bytes", "has_scout", "quiet_for")

    def __init__(self) -> None:
        self._mark = FIRST_REVIEW  # when the body last kept up its rate
        self._marked_bytes = 0
        self.quiet_for = 0.0
        self.has_scout = False

    def review(self, lease: Lease, progress: Progress) -> Outcome | float:
        """Why to abandon the download, or the seconds until the next review."""
        elapsed, headers_after, body_bytes = progress
        policy, in_body = lease.page.policy, headers_after is not None
        left = lease.timeout + TIMEOUT_GRACE - elapsed
        if left <= 0:
            return _failure(Sign.BROKEN, in_body, "timeout")

        self.quiet_for = elapsed
        if headers_after is not None:
            self.quiet_for = elapsed - max(self._mark, headers_after)
            if body_bytes - self._marked_bytes >= max(
                policy.min_body_rate * self.quiet_for, policy.min_body_rate > 0
            ):
                self._mark, self._marked_bytes, self.quiet_for = elapsed, body_bytes, 0.0
            elif self.quiet_for >= policy.body_window:
                return _failure(Sign.BROKEN, True, f"body below {policy.min_body_rate:g} B/s")

        waits = [left, policy.body_window / (4 if in_body else 1)]
        if _may_be_cut(lease):
            usual = _usual_deadline(lease)
            limit = usual if _is_overtaken(lease) else max(usual, _blind_deadline(lease))
            if self.quiet_for >= limit:
                what = "body stalled for" if in_body else "no answer in"
                is_outage = lease.site.latencies[lease.page.renders].slowdowns > SLOWDOWNS
                sign = Sign.BROKEN if is_outage else Sign.OVERDUE
                return _failure(sign, in_body, f"{what} {self.quiet_for:.1f}s")
            waits.append((usual if self.quiet_for < usual else limit) - self.quiet_for)
            if self.quiet_for >= usual or not lease.site.latencies[lease.page.renders].is_known:
                waits.append(max(SHORTEST_DEADLINE, elapsed) / 4)  # a comparison may yet come
        return max(min(waits), 0.01)


def note_cut(lease: Lease) -> None:
    """When everything times out, the site may be slower than the deadline."""
    if lease.elapsed >= _blind_deadline(lease) and lease.site.last_served < lease.serial:
        needed = 1 if lease.proxy.is_credible else min(SLOW_SITE, max(lease.rings.in_service, 1))
        lease.site.latencies[lease.page.renders].slowdowns += 1 / needed


def _may_be_cut(lease: Lease) -> bool:
    page = lease.page
    has_time = not page.doubts or page.spent < page.policy.max_wait
    return page.repeatable and bool(page.policy.trial_timeout) and has_time


def _is_overtaken(lease: Lease) -> bool:
    """Until a later request has been served, the site may have slowed for everyone."""
    site = lease.site
    compared = site.last_served > lease.serial or not lease.is_current(lease.proxy)
    return compared and site.latencies[lease.page.renders].is_known


def _usual_deadline(lease: Lease) -> float:
    latency = lease.site.latencies[lease.page.renders]
    deadline = max(SHORTEST_DEADLINE, MEDIANS * latency.median)
    if lease.trial:  # doubling lets an endpoint that is slow but alive pass a later probe
        silent = (each for each in lease.probed if each.history[-1].cause is not _ANSWERED)
        level = max((each.level for each in silent), default=0)
        return _doubled(deadline, level + _cuts(lease))
    deadline = max(deadline, LONGEST_MARGIN * latency.longest)
    return _doubled(deadline, lease.endpoint.is_priced + _cuts(lease))  # a cut is paid for too


def _blind_deadline(lease: Lease) -> float:
    latency = lease.site.latencies[lease.page.renders]
    return _doubled(lease.page.policy.trial_timeout, int(latency.slowdowns))


def _cuts(lease: Lease) -> float:
    """A page that working endpoints keep being cut on is slow itself, so its limit soars."""
    doubts = lease.page.doubts
    cuts = sum(each.outcome.sign is Sign.OVERDUE and not each.lease.trial for each in doubts)
    return cuts * max(CUT_DOUBLINGS, cuts - 1)


def _doubled(seconds: float, times: float) -> float:
    return seconds * math.pow(2, min(times, _MAX_DOUBLINGS))


def _failure(sign: Sign, in_body: bool, evidence: str) -> Outcome:
    if in_body:
        return Outcome(sign, Cause.SLOW_BODY, Phase.BODY, evidence)
    return Outcome(sign, Cause.CONNECTION, Phase.UNKNOWN, evidence)
