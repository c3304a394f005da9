"""When to give up on a download that is still going."""

from __future__ import annotations

from .ledger import Ledger
from .outcome import Outcome, Sign
from .states import Cause, Phase, State
from .tickets import Ticket

# A new connection through a proxy takes several round trips where a reused one takes one.
PATIENCE_FACTOR = 5
MIN_PATIENCE = 0.5
# The handler's own timeout, where it keeps one, comes first: it often knows the phase.
TIMEOUT_GRACE = 0.2
_MAX_DOUBLINGS = 16


class Watch:
    """One download's progress, reviewed at the times that `review` itself asks for."""

    __slots__ = ("_ledger", "_mark", "_marked_bytes", "_ticket", "_timeout", "bytes")

    def __init__(
        self, ledger: Ledger, ticket: Ticket, timeout: float, *, since: float = 0.0
    ) -> None:
        self._ledger = ledger
        self._ticket = ticket
        self._timeout = timeout + TIMEOUT_GRACE
        self.bytes = 0  # of the body, counted from `since`
        self._mark = since
        self._marked_bytes = 0

    def review(self, now: float, headers_at: float | None) -> Outcome | float:
        """Why the download should be abandoned, or the seconds until the next review."""
        ticket, policy = self._ticket, self._ticket.need.policy
        elapsed = now - ticket.started
        in_body = headers_at is not None
        if elapsed >= self._timeout:
            return _failure(Sign.BROKEN, in_body, "timeout")

        quiet_for = elapsed
        if headers_at is not None:
            self._mark = max(self._mark, headers_at)
            quiet_for = now - self._mark
            if self.bytes - self._marked_bytes >= policy.min_body_rate * quiet_for:
                self._mark, self._marked_bytes, quiet_for = now, self.bytes, 0.0
            elif quiet_for >= policy.body_window:
                return _failure(Sign.BROKEN, True, f"body below {policy.min_body_rate:g} B/s")

        self._notice_hang(quiet_for)
        limit = self._short_deadline()
        if limit is not None and quiet_for >= limit:
            what = "body stalled for" if in_body else "no answer in"
            return _failure(Sign.OVERDUE, in_body, f"{what} {quiet_for:.1f}s")
        # Looking again at growing intervals picks up a deadline that was only learned later.
        waits = [self._timeout - elapsed, max(MIN_PATIENCE, elapsed) / 4]
        if limit is not None:
            waits.append(limit - quiet_for)
        if in_body:
            waits.append(policy.body_window / 4)
        return max(min(waits), 0.01)

    def _patience(self) -> float | None:
        typical = self._ticket.site.typical
        return None if typical is None else max(MIN_PATIENCE, PATIENCE_FACTOR * typical)

    def _notice_hang(self, quiet_for: float) -> None:
        """Withdraw trust from an endpoint that sits on a request while others answer later ones."""
        ticket, member, patience = self._ticket, self._ticket.member, self._patience()
        if (
            patience is not None
            and quiet_for >= patience
            and member.trusted
            and member.state is State.ELIGIBLE
            and not member.endpoint.rotating
            and member.last_served < ticket.serial < ticket.site.last_served
        ):
            self._ledger.set_trust(member, False)

    def _short_deadline(self) -> float | None:
        ticket, member, site = self._ticket, self._ticket.member, self._ticket.site
        need, patience = ticket.need, self._patience()
        if not (need.repeatable and need.policy.trial_timeout):
            return None
        cuts = need.trail.cuts if need.trail else 0
        cooled_meanwhile = not ticket.is_current(member) and member.state is not State.ELIGIBLE
        doubtful = (
            ticket.trial and not member.trusted and not member.slow_streak
        ) or cooled_meanwhile
        if doubtful and patience is not None and ticket.rotation.trusted:
            # Doubling lets an endpoint that is slow but alive pass a later probe.
            level = member.level if ticket.probes else 0
            return patience * 2 ** min(cuts + level, _MAX_DOUBLINGS)
        hung_exit = member.endpoint.rotating and site.last_served > ticket.serial and not cuts
        if ticket.trial or ticket.probes or hung_exit or cooled_meanwhile:
            doublings = min(max(cuts if site.last_served else 0, site.cuts), _MAX_DOUBLINGS)
            return max(patience or 0.0, need.policy.trial_timeout) * 2.0**doublings
        return None


def _failure(sign: Sign, in_body: bool, evidence: str) -> Outcome:
    if in_body:
        return Outcome(sign, Cause.SLOW_BODY, Phase.BODY, evidence)
    return Outcome(sign, Cause.CONNECTION, Phase.UNKNOWN, evidence)
