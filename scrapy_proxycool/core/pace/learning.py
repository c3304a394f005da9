"""Finding a rate limit that nobody states, from refusals alone. docs/decisions.md has a plot.

While a limit refuses requests, the rate that is served is the limit. So each round of refusals cuts
the pace to just under that rate, and each success raises it, ever more boldly. Refusals that come
by chance would wear the pace down for ever. They show themselves by going on at a far lower rate.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

UNDER, TEST_RATE, DEEPEST_CUT = 0.93, 0.7, 0.5
DEEPEST_FALL = 1 / 8  # when a whole site refuses again, which one long penalty can also cause
FIRST_STEP, LARGEST_STEP = 0.0005, 0.01  # the rise with each success, at the usual patience
EAGER, PATIENT, WARY = 15, 60, 1000
STRAY = 0.03  # the share of requests that may always be refused without a cut
MOST_CHANCE = 0.75  # a greater share is always a limit
CONVINCING = 5  # refusals, by which chance is told from a limit
MIN_RATE = 1 / 600
LIFTED = 3  # a pace this many times what the crawl achieves no longer holds anything back
WINDOW_MARGIN = 1.05


@dataclass(slots=True)
class Stretch:
    """What became of the requests since some moment."""

    since: float | None = None
    served: int = 0
    refused: int = 0

    @property
    def share(self) -> float:
        return self.refused / max(self.served + self.refused, 1)


class LearnedRate:
    def __init__(self) -> None:
        self.rate: float | None = None  # requests a second
        self._cut_serial = 0
        self._round, self._first_rate = Stretch(), 0.0  # since the last cut, and what that left
        self._excess = 0.0  # refusals beyond those that chance explains
        self._clean = 0  # successes since the last refusal
        self._limit: float | None = None  # the rate served in the latest long round
        self._is_wary = False  # going over the limit draws a penalty
        self._fall, self._top = Stretch(), 0.0  # since the pace was last at its height
        self._test: Stretch | None = None  # at a rate that no limit would refuse
        self._chance: Stretch | None = None  # once a test has failed
        self._before_penalty: float | None = None  # the rate last cut, until a penalty shows
        self._window: Stretch | None = None  # since the last wait that the site asked for

    @property
    def has_windows(self) -> bool:
        return self._window is not None

    @property
    def _patience(self) -> int:
        """Successes, after which the step has doubled."""
        if self._is_wary and self._limit and (self.rate or 0) > TEST_RATE * self._limit:
            return WARY
        return PATIENT if self._is_wary or self._limit else EAGER

    def explains(self, serial: int) -> bool:
        """Whether the request was sent too fast, by what has been learned since."""
        return serial <= self._cut_serial

    def adopt(self, rate: float, latest_serial: int) -> None:
        """Start from what another process or an earlier run has shown."""
        self._limit = rate
        self._begin_round(rate, latest_serial, None)

    def scale(self, factor: float) -> None:
        """This process's share of the limit has changed, so its own record no longer applies."""
        if self.rate:
            self._before_penalty, self._top = None, 0.0
            self.adopt(self.rate * factor, self._cut_serial)

    def accepted(self, achieved: float, now: float) -> None:
        for stretch in (self._round, self._test or self._fall, self._chance, self._window):
            if stretch:
                stretch.served += 1
        self._clean += not (self._is_wary and achieved == math.inf)
        chance = min(2 * max(self._chance.share if self._chance else 0, STRAY), MOST_CHANCE)
        self._excess = max(0.0, self._excess - chance / (1 - chance))
        if self.rate is None:
            return
        if self._test:
            is_limit_real = self._test.served * max(self._fall.share, STRAY) > CONVINCING
            if is_limit_real:
                self._test, self._top = None, 0.0
                self._begin_round(self.rate / TEST_RATE, self._cut_serial, now)
            return
        boldness = (self._clean / self._patience) ** 2
        self.rate *= 1 + min(FIRST_STEP * (1 + boldness) * PATIENT / self._patience, LARGEST_STEP)
        if self._clean > max(self._patience, PATIENT) and self.rate > LIFTED * achieved:
            self._unpace()

    def missed(self) -> None:
        """A turn came to nothing for some other reason, which must not lower the rate."""
        self._round.served += 1

    def refused(self, latest_serial: int, sending: float, achieved: float, now: float) -> bool:
        """Count a refusal, which may end the round. Returns whether our speed is the reason."""
        for stretch in (self._round, self._test or self._fall, self._chance):
            if stretch:
                stretch.refused += 1
        self._excess, self._clean = self._excess + 1, 0
        if self._test:
            return self._refused_in_test(self._test)
        allowed = 2 * CONVINCING if self._chance else 0 if self._limit else 1
        is_futile = not self._fall.served and (self.rate or math.inf) < DEEPEST_CUT**2 * self._top
        if self._excess <= allowed or is_futile:
            return False
        rate = self._cut(sending, now)
        self._begin_round(self._follow_fall(rate, achieved), latest_serial, now)
        self._before_penalty = None if self._test else rate  # or chance could cancel every test
        return True

    def _cut(self, sending: float, now: float) -> float:
        if self.rate is None:
            return UNDER * sending
        since, served = self._round.since, self.rate * (1 - self._round.share)
        if since is not None and now > since:
            served = self._round.served / (now - since)
        served = max(served, DEEPEST_CUT * self.rate)  # the pace may have risen far in the round
        if self._round.served > PATIENT / 2:
            if served < TEST_RATE * self._first_rate:  # the crawl was idle or shut out for a time
                return TEST_RATE * self._first_rate
            self._limit = min(served, self.rate)
            return UNDER * self._limit
        if self._limit:  # a short round says little beside a long one
            return UNDER * min(self.rate, self._limit)
        return UNDER * min(served, self.rate)

    def _follow_fall(self, rate: float, achieved: float) -> float:
        """The next round's rate, which is a test if a few refusals keep bringing the pace down."""
        is_few = STRAY / 2 < self._fall.share < MOST_CHANCE
        if rate >= self._top or (self._fall.served and not is_few):
            self._fall, self._top = Stretch(), rate
        if is_few and self._fall.refused > CONVINCING and rate < TEST_RATE * self._top:
            self._test = Stretch()
            return TEST_RATE * min(rate, achieved)  # the pace may not have been what binds
        return rate

    def _refused_in_test(self, test: Stretch) -> bool:
        """One refusal may be left over from before."""
        if test.refused < 2:
            return True
        if test.share > MOST_CHANCE:
            self._test, self._top = None, 0.0
            return True
        chance = self._fall
        self._unpace()
        self._chance, self._fall, self._excess = chance, Stretch(), 0.0
        return False

    def penalised(self, latest_serial: int, now: float) -> bool:
        """Going over the limit has shut a route out for longer than a pause. False if no news."""
        if (rate := self._before_penalty) is None:
            return False
        self._before_penalty, self._test, self._is_wary = None, None, True
        cut = UNDER**2 if self._limit else DEEPEST_CUT
        self._begin_round(cut * min(rate, self.rate or rate), latest_serial, now)
        return True

    def relapsed(self, latest_serial: int, sending: float, borne: float, now: float) -> None:
        """The limit lies between our rate and what the site bore from one pause to the next."""
        rate = self.rate or sending
        self._unpace()
        self._is_wary = False  # or too deep a cut would last
        cut = min(max(math.sqrt(borne / rate), DEEPEST_FALL), 1.0)
        self._begin_round(cut * rate, latest_serial, now)

    def resume(self, now: float) -> None:
        """A pause has ended, which is no part of any round."""
        self._round, self._top, self._chance = Stretch(now), 0.0, None

    def told_to_wait(self, latest_serial: int, now: float, seconds: float) -> None:
        """What was accepted between two such waits is the allowance of one window."""
        rate, window = self.rate, self._window
        open_for = now - window.since if window and window.since is not None else 0.0
        # A wait that is within the margin calls for no slower pace, though we may have been idle.
        if window and window.served > 1 and 0 < open_for * (WINDOW_MARGIN - 1) < seconds:
            rate = WINDOW_MARGIN * window.served / (open_for + seconds)
        self._window, self._limit = Stretch(now + seconds), rate
        self._begin_round(rate, latest_serial, None)

    def _begin_round(self, rate: float | None, latest_serial: int, now: float | None) -> None:
        self.rate, self._cut_serial = rate and max(rate, MIN_RATE), latest_serial
        self._round, self._excess, self._chance = Stretch(now), 0.0, None
        self._first_rate = self.rate or 0.0

    def _unpace(self) -> None:
        self.rate = self._limit = self._before_penalty = self._test = None
        self._top = 0.0
