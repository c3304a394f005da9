"""Refusals that do not fall when we slow down are no rate limit, and must not slow the crawl."""

from __future__ import annotations

from dataclasses import dataclass

MIN_SHARE, MAX_SHARE = 0.015, 0.45  # rarer ones slow nothing, and commoner ones are a limit
TOLERANCE = 8  # refusals beyond the known noise that begin a round
ROUNDS_PER_TEST = 4
TEST_RATE = 0.7  # of a rate that has been served
TEST_LENGTH = 5  # the refusals that noise would bring in it


@dataclass(slots=True)
class Tally:
    """What was sent since some refusal. Any burst was used up then, so the limit allows it."""

    since: float
    rate: float
    accepted: int = 0
    refused: int = 0


@dataclass(slots=True)
class SlowStretch:
    """A test, in which a limit would refuse nothing and noise would go on."""

    share: float
    left: float  # successes
    resume_at: float
    refused: int = 0


class RefusalNoise:
    def __init__(self) -> None:
        self.tally: Tally | None = None
        self.test: SlowStretch | None = None
        self._share = 0.0  # that is refused at any rate
        self._excess = 0.0  # refusals beyond that
        self._clean = 0  # successes in a row
        self._rounds_per_test = ROUNDS_PER_TEST

    @property
    def is_known(self) -> bool:
        return self._share > 0

    def accepted(self, *, is_new: bool) -> float | None:
        """Returns the rate to go back to, if a test has just shown the limit to be real."""
        self._clean += 1
        if self._clean * self._share > TOLERANCE:
            self._share = 0.0
        share = max(self._share, 2 * MIN_SHARE)
        self._excess = max(0.0, self._excess - 3 * share / (1 - share))
        if self.tally:
            self.tally.accepted += 1
        if (test := self.test) is None:
            return None
        test.left -= is_new
        if test.left > 0:
            return None
        self.test = self.tally = None
        if test.share < MAX_SHARE / 4:  # a long test, which need not be repeated so soon
            self._rounds_per_test *= 4
        return test.resume_at

    def explains_refusal(self, *, is_paced: bool) -> bool:
        """A site that is not paced is not slowed for one stray refusal either."""
        self._excess, self._clean = self._excess + 1, 0
        return self._excess <= (TOLERANCE if self._share else 0 if is_paced else 1)

    def end_round(self, rate: float, now: float) -> float:
        """The rate for the next round, which is a test if refusals keep coming as a small share."""
        self._excess = 0.0
        tally = self.tally
        if tally:
            tally.refused += 1
            is_falling = rate < tally.rate * TEST_RATE
            if tally.refused < (ROUNDS_PER_TEST if is_falling else self._rounds_per_test):
                return rate
        self.tally = Tally(now, rate)
        if tally is None or now <= tally.since:
            return rate
        share = tally.refused / (tally.refused + tally.accepted)
        if not MIN_SHARE < share < MAX_SHARE:
            return rate
        served = tally.accepted / (now - tally.since)  # which is the limit, if there is one
        self.test = SlowStretch(share, TEST_LENGTH / share, resume_at=min(rate, served))
        return min(rate, TEST_RATE * served)

    def interrupt(self) -> None:
        """Refusals have stopped the whole site, which noise does not do."""
        self.tally, self._share = None, 0.0

    def is_proved(self) -> bool:
        """Count a refusal during the test. One may be left over from before."""
        assert self.test
        self.test.refused += 1
        if self.test.refused < 2:
            return False
        self._share = min(max(self.test.share, 1.5 * self._share), MAX_SHARE)
        self.test, self._clean, self._rounds_per_test = None, 0, ROUNDS_PER_TEST
        return True
