"""Finding a rate limit that nobody states, from refusals alone. docs/pace.md has a plot."""

from __future__ import annotations

import math

FAR_CUT, NEAR_CUT = 0.5, 0.85
NEAR_AFTER = 12  # successes between two rounds of refusals, which show that the limit is close
QUICK_STEP = 0.01  # the rise with each success, far from the last ceiling
CAREFUL_STEP = 0.0008
NEARLY = 0.9
MIN_RATE = 1 / 600
LIFTED = 3  # a pace this many times what the crawl achieves no longer holds anything back
WINDOW_MARGIN = 1.05
# Refusals that persist at this share of a rate which was once served are no rate limit.
IMPLAUSIBLY_SLOW = 0.3
TOLERANCE = 4


class LearnedRate:
    """Cut once for each round of refusals, and raised with each success."""

    __slots__ = (
        "_accepted",
        "_ceiling",
        "_cut_serial",
        "_excess",
        "_noise",
        "_penalties",
        "_refused",
        "_resumed",
        "_sample",
        "_sustained",
        "rate",
    )

    def __init__(self) -> None:
        self.rate: float | None = None  # requests a second
        self._ceiling = math.inf  # where the last round began
        self._cut_serial = 0
        self._accepted = self._refused = 0  # since then
        self._resumed: float | None = None  # when the last wait that the site asked for ended
        self._penalties = 0
        self._sustained = 0.0
        self._sample = (0, 0)  # refusals and requests at implausibly slow rates
        self._noise = 0.0  # the share that is refused at any rate
        self._excess = 0.0  # refusals beyond that

    def adopt(self, rate: float | None) -> None:
        """Start from what another process, or an earlier run, has learned."""
        self.rate, self._ceiling = rate, rate or math.inf

    def explains(self, serial: int) -> bool:
        """Whether the request was sent too fast, by what has been learned since."""
        return serial <= self._cut_serial

    def accepted(self, achieved: float) -> None:
        self._accepted += 1
        self._excess = max(0.0, self._excess - 2 * self._noise)
        if self.rate is None:
            return
        careful = CAREFUL_STEP / (1 + 2 * self._penalties)
        if self.rate < NEARLY * self._ceiling and not self._penalties:
            step = QUICK_STEP
        else:  # the further past the ceiling, the likelier it is that the limit has lifted
            beyond = max(0.0, self.rate / self._ceiling - 1)
            step = min(careful * (1 + 20 * beyond), QUICK_STEP)
        self.rate *= 1 + step
        if self._accepted > NEAR_AFTER and self.rate > LIFTED * max(achieved, self._ceiling):
            self.rate = None

    def refused(self, latest_serial: int, achieved: float) -> bool:
        """Begin a new round. Returns False if chance explains the refusal."""
        self._excess += 1
        if self._noise and self._excess < TOLERANCE:
            return False
        if self._is_noise():
            return False
        sending = min(self.rate or math.inf, achieved * 2 if self.rate else achieved)
        near = self.rate is not None and self._accepted >= NEAR_AFTER
        self._sustained = max(self._sustained, min(achieved, sending))
        self._ceiling = sending
        self._begin_round(sending * (NEAR_CUT if near else FAR_CUT), latest_serial)
        return True

    def penalised(self) -> None:
        """Going over the limit has cost more than the refusal, so it is approached warily."""
        if self.rate is not None and self._refused == 0:
            self._refused = 1
            self._penalties = min(self._penalties + 1, 3)

    def told_to_wait(self, latest_serial: int, now: float, seconds: float) -> None:
        """What was accepted between two such waits is the allowance of one window."""
        rate = self.rate
        if self._resumed is not None and now > self._resumed and self._accepted > 1:
            rate = WINDOW_MARGIN * self._accepted / (now + seconds - self._resumed)
            self._ceiling = rate
        self._resumed = now + seconds
        self._begin_round(rate, latest_serial)

    def _begin_round(self, rate: float | None, latest_serial: int) -> None:
        self.rate = rate and max(rate, MIN_RATE)
        self._cut_serial = latest_serial
        self._accepted = self._refused = 0
        self._excess = 0.0

    def _is_noise(self) -> bool:
        """Whether slowing down has left refusals as a small, steady share."""
        if self.rate is None or self.rate > IMPLAUSIBLY_SLOW * self._sustained:
            self._sample = (0, 0)
            return False
        refusals, requests = self._sample = (
            self._sample[0] + 1,
            self._sample[1] + self._accepted + 1,
        )
        if refusals < TOLERANCE:
            return False
        self._noise, self._sample = min(refusals / requests, 0.4), (0, 0)
        self._ceiling, self._sustained = math.inf, 0.0
        self._begin_round(None, self._cut_serial)
        return True
