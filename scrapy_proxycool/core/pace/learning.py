"""Finding a rate limit that nobody states, from refusals alone. docs/pace.md has a plot."""

from __future__ import annotations

import math

from .refusals import ROUNDS_PER_TEST, RefusalNoise

DEEPEST_CUT, LIGHTEST_CUT = 0.5, 0.85
# A round this long says more by its average rate, since bursts hide a limit until it is passed.
LONG_ROUND, UNDER_AVERAGE = 32, 0.94
FIRST_STEP, LARGEST_STEP = 0.0005, 0.01  # the rise with each success
PATIENCE = 60  # successes, after which the step has doubled: the limit may have lifted
WARY_PATIENCE = 1000  # near a limit that draws a penalty
# A limit stops a bold rise where it stopped the last one, and stray refusals do not.
BOLD_RISE = 0.015  # each second; any faster, and a burst would hide the limit until far beyond it
SAME_LIMIT = 1.12  # two rounds that begin within this factor of each other
CAREFUL_ROUNDS = 2  # that follow, before the next bold one
MAX_WEIGHT = 4  # at a slow site a success counts once for each second of its gap, up to this
BARREN_ROUNDS = 2  # with no success between, after which slowing down is evidently no use
MIN_RATE, MAX_RATE = 1 / 600, 10_000
LIFTED = 3  # a pace this many times what the crawl achieves no longer holds anything back
WINDOW_MARGIN = 1.05


class LearnedRate:
    """Cut once for each round of refusals, and raised with each success, ever more boldly."""

    def __init__(self) -> None:
        self.rate: float | None = None  # requests a second
        self._cut_serial = 0
        self._began = 0.0  # the present round
        self._accepted = 0  # in it
        self._missed = 0  # turns in it that came to nothing, for some other reason
        self._barren = 0  # rounds in a row without a success
        self._average: float | None = None  # of a long round among the last few
        self._short_rounds = 0  # since then
        self._patience = PATIENCE
        self._careful = 0  # rounds left, this one included
        self._first_rate = 0.0  # of this round
        self._before_penalty: float | None = None  # the rate last cut, until a penalty shows
        self._resumed: float | None = None  # when the last wait that the site asked for ended
        self._in_window = 0  # accepted since then
        self._noise = RefusalNoise()

    @property
    def has_windows(self) -> bool:
        return self._resumed is not None

    def adopt(self, rate: float, latest_serial: int) -> None:
        """Start from what a slow stretch, another process or an earlier run has shown."""
        self.rate, self._accepted, self._missed, self._began = rate, 0, 0, math.inf
        self._cut_serial, self._noise.test = latest_serial, None
        self._careful, self._first_rate = CAREFUL_ROUNDS, rate

    def scale(self, factor: float) -> None:
        """This process's share of the limit has changed, so its own record no longer applies."""
        if self.rate:
            self._average = self._before_penalty = None
            self.adopt(self.rate * factor, self._cut_serial)

    def explains(self, serial: int) -> bool:
        """Whether the request was sent too fast, by what has been learned since."""
        return serial <= self._cut_serial

    def accepted(self, serial: int, achieved: float) -> None:
        self._accepted += 1
        self._in_window += 1
        if resume_at := self._noise.accepted(is_new=not self.explains(serial)):
            self.adopt(resume_at, self._cut_serial)
        if self.rate is None or self._noise.test:
            return
        gap = min(1 / self.rate, MAX_WEIGHT)
        weight = max(gap, 1)
        boldness = (weight * self._accepted / self._patience) ** 2
        step = weight * min(FIRST_STEP * (PATIENCE / self._patience + boldness), LARGEST_STEP)
        if not (self._careful or self.has_windows or self._patience > PATIENCE):
            step = max(step, BOLD_RISE * gap)
        self.rate *= 1 + step
        if boldness > 1 and self.rate > min(LIFTED * achieved, MAX_RATE):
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
        self._begin_round(self._noise.end_round(rate, now), latest_serial, now)
        return True

    def _cut(self, achieved: float, now: float) -> float:
        if self.rate is None:
            return DEEPEST_CUT * achieved
        rate = min(self.rate, 2 * achieved)
        if self._accepted >= LONG_ROUND and now > self._began:
            turns = self._accepted + self._missed
            average = max(turns / (now - self._began), DEEPEST_CUT * rate)
            self._average, self._short_rounds = average, 0
            return UNDER_AVERAGE * min(average, rate)
        self._short_rounds += 1
        if self._average and self._short_rounds <= ROUNDS_PER_TEST:
            return UNDER_AVERAGE * rate
        self._average = None
        # The sooner the refusal, the further off the limit.
        return rate * min(max(DEEPEST_CUT, self._accepted / (self._accepted + 1)), LIGHTEST_CUT)

    def penalised(self, latest_serial: int, now: float) -> bool:
        """Going over the limit has shut a route out for longer than a pause. False if no news."""
        if (rate := self._before_penalty) is None or self._noise.is_known:
            return False
        self._before_penalty, self._noise = None, RefusalNoise()
        if self._average:
            rate, self._patience = LIGHTEST_CUT * self._average, WARY_PATIENCE
        else:
            rate, self._patience = (LIGHTEST_CUT + DEEPEST_CUT) / 2 * rate, 2 * PATIENCE
        self._begin_round(rate, latest_serial, now)
        self._began = math.inf  # the pause would spoil this round's average
        return True

    def resume(self, now: float) -> None:
        """A pause has ended, which is no part of any round."""
        self._began, self._accepted, self._missed = now, 0, 0
        self._noise.interrupt()

    def told_to_wait(self, latest_serial: int, now: float, seconds: float) -> None:
        """What was accepted between two such waits is the allowance of one window."""
        rate, open_for = self.rate, now - self._resumed if self._resumed is not None else 0.0
        # A wait that is within the margin calls for no slower pace, though we may have been idle.
        if self._in_window > 1 and 0 < open_for * (WINDOW_MARGIN - 1) < seconds:
            rate = WINDOW_MARGIN * self._in_window / (open_for + seconds)
        self._resumed, self._in_window, self._noise = now + seconds, 0, RefusalNoise()
        self._begin_round(rate, latest_serial, now)

    def _begin_round(self, rate: float | None, latest_serial: int, now: float) -> None:
        if self._careful:
            self._careful -= 1
        elif rate and self._first_rate / SAME_LIMIT < rate < self._first_rate * SAME_LIMIT:
            self._careful = CAREFUL_ROUNDS
        self._first_rate = rate or 0.0
        self.rate = rate and max(rate, MIN_RATE)
        self._cut_serial, self._began, self._accepted, self._missed = latest_serial, now, 0, 0

    def _unpace(self) -> None:
        self.rate = self._average = self._before_penalty = None
        self._patience, self._careful, self._first_rate = PATIENCE, 0, 0.0
        self._noise.tally = None
