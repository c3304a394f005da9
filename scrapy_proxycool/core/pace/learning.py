"""Finding a rate limit that nobody states, from refusals alone. docs/decisions.md has a plot."""

from __future__ import annotations

import math

from .refusals import RefusalNoise

DEEPEST_CUT, LIGHTEST_CUT = 0.5, 0.93
FIRST_STEP, LARGEST_STEP = 0.0005, 0.01  # the rise with each success
PATIENCE = 60  # successes, after which the step has doubled: the limit may have lifted
WARY_PATIENCE = 1000  # near a limit that draws a penalty
BARREN_ROUNDS = 2  # with no success between, after which slowing down is evidently no use
MIN_RATE = 1 / 600
LIFTED = 3  # a pace this many times what the crawl achieves no longer holds anything back
WINDOW_MARGIN = 1.05


class LearnedRate:
    """Cut once for each round of refusals, and raised with each success, ever more boldly."""

    def __init__(self) -> None:
        self.rate: float | None = None  # requests a second
        self._cut_serial = 0
        self._accepted = 0  # in the present round
        self._missed = 0  # its turns that came to nothing, for some other reason
        self._began = math.inf  # that round
        self._average: float | None = None  # of the latest long round
        self._barren = 0  # rounds in a row without a success
        self._patience = PATIENCE
        self._before_penalty: float | None = None  # the rate last cut, until a penalty shows
        self._resumed: float | None = None  # when the last wait that the site asked for ended
        self._in_window = 0  # accepted since then
        self._noise = RefusalNoise()

    @property
    def has_windows(self) -> bool:
        return self._resumed is not None

    @property
    def _is_wary(self) -> bool:
        return self._patience > PATIENCE

    def adopt(self, rate: float, latest_serial: int) -> None:
        """Start from what a slow stretch, another process or an earlier run has shown."""
        self.rate, self._accepted, self._began = rate, 0, math.inf
        self._cut_serial, self._noise.test = latest_serial, None

    def scale(self, factor: float) -> None:
        """This process's share of the limit has changed, so its own record no longer applies."""
        if self.rate:
            self._before_penalty = self._average = None
            self.adopt(self.rate * factor, self._cut_serial)

    def explains(self, serial: int) -> bool:
        """Whether the request was sent too fast, by what has been learned since."""
        return serial <= self._cut_serial

    def accepted(self, serial: int, achieved: float, now: float) -> None:
        self._accepted += 1
        self._in_window += 1
        if resume_at := self._noise.accepted(is_new=not self.explains(serial)):
            self.adopt(resume_at, self._cut_serial)
            self._began = now
        if self.rate is None or self._noise.test:
            return
        boldness = (self._accepted / self._patience) ** 2
        self.rate *= 1 + min(FIRST_STEP * (1 + boldness), LARGEST_STEP) * PATIENCE / self._patience
        if boldness > 1 and self.rate > LIFTED * achieved:
            self._unpace()

    def missed(self) -> None:
        self._missed += 1

    def refused(self, latest_serial: int, achieved: float, now: float) -> bool:
        """Begin a new round. Returns False if our speed is not the reason."""
        if self._noise.test:
            if self._noise.is_proved():
                self._unpace()
            return self.rate is not None
        if self._noise.explains_refusal(is_paced=self.rate is not None):
            return False
        self._barren = 0 if self._accepted else self._barren + 1
        if self._barren > BARREN_ROUNDS:
            return False
        rate = self._before_penalty = self._cut(achieved, now)
        self._begin_round(
            rate if self._is_wary else self._noise.end_round(rate, now), latest_serial
        )
        self._began = now
        return True

    def _cut(self, achieved: float, now: float) -> float:
        if self.rate is None:
            return DEEPEST_CUT * achieved
        rate = min(self.rate, 2 * achieved)
        if self._accepted > PATIENCE / 2 and now > self._began:  # a burst hides the limit till late
            # The crawl may have been idle, or the limit lower, for much of the round.
            least = 0.0 if self._is_wary else DEEPEST_CUT * min(rate, achieved)
            self._average = max((self._accepted + self._missed) / (now - self._began), least)
            return LIGHTEST_CUT * min(self._average, rate)
        if self._average and rate > LIGHTEST_CUT**4 * self._average:
            return LIGHTEST_CUT * rate
        # The sooner the refusal, the further off the limit.
        return rate * min(max(DEEPEST_CUT, self._accepted / (self._accepted + 1)), LIGHTEST_CUT**2)

    def penalised(self, latest_serial: int, now: float) -> bool:
        """Going over the limit has shut a route out for longer than a pause. False if no news."""
        if (rate := self._before_penalty) is None or self._noise.is_known:
            return False
        rate = min(rate, self.rate or rate)
        self._before_penalty, self._noise = None, RefusalNoise()
        self._patience = WARY_PATIENCE if self._average else 2 * PATIENCE
        self._begin_round(LIGHTEST_CUT ** (2 if self._average else 5) * rate, latest_serial)
        self._began = now
        return True

    def resume(self, now: float) -> None:
        """A pause has ended, which is no part of any round."""
        self._accepted, self._began, self._missed = 0, now, 0
        self._noise.interrupt()

    def told_to_wait(self, latest_serial: int, now: float, seconds: float) -> None:
        """What was accepted between two such waits is the allowance of one window."""
        rate, open_for = self.rate, now - self._resumed if self._resumed is not None else 0.0
        # A wait that is within the margin calls for no slower pace, though we may have been idle.
        if self._in_window > 1 and 0 < open_for * (WINDOW_MARGIN - 1) < seconds:
            rate = WINDOW_MARGIN * self._in_window / (open_for + seconds)
        self._resumed, self._in_window, self._noise = now + seconds, 0, RefusalNoise()
        self._begin_round(rate, latest_serial)

    def _begin_round(self, rate: float | None, latest_serial: int) -> None:
        self.rate = rate and max(rate, MIN_RATE)
        self._cut_serial, self._accepted, self._began = latest_serial, 0, math.inf
        self._missed = 0

    def _unpace(self) -> None:
        self.rate = self._before_penalty = self._average = None
        self._patience, self._noise.tally = PATIENCE, None
