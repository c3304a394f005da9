"""The rank: each endpoint's expected cost per good page, and the share of work that it earns.

Costs are logarithms, so that an endpoint's slowness, its failures and its price simply add up. The
best quarter get equal shares, which keeps each under four even shares. Beyond it the share falls
steeply, but never to nothing, or a mended endpoint would not be noticed.
"""

from __future__ import annotations

import math
from typing import TypeVar

from ..recent import Recent

STEEPNESS = 5
MIN_SHARE = 0.02
MEMORY = 16  # attempts
FAILURE_COST = 2.5  # a failure is worth a page twelve times as slow: it also loads the site
OPTIMISM = 0.35  # about one attempt's spread, so that chance alone demotes nobody
NEGLIGIBLE = 0.05  # seconds; added to each latency, so that tiny differences do not count
MAX_SCORES = 1024  # that a site keeps
_QUANTILE_STEP = 0.04

Key = TypeVar("Key")


class Score:
    __slots__ = ("cost", "credit", "pages", "samples")

    def __init__(self) -> None:
        self.cost = 0.0
        self.samples = self.pages = 0
        self.credit = 0.0  # a turn is earned at 1

    def add(self, cost: float) -> None:
        self.samples = min(self.samples + 1, MEMORY)
        self.cost += (cost - self.cost) / self.samples

    def waive(self) -> None:
        """It takes a turn that it has yet to earn, for want of anybody better."""
        self.credit = 0.0


class SiteRank:
    __slots__ = ("baseline", "cutoff", "samples", "turn")

    def __init__(self, turn: int) -> None:
        self.turn = turn  # its own place in the ring, so that it sees every endpoint
        self.baseline = 0.0  # the part of a cost that is the site's, whichever the endpoint
        self.samples = 0
        self.cutoff = 0.0  # the cost at the edge of the best quarter


def score_at(scores: Recent[Key, Score], key: Key, general: Score) -> Score:
    """An endpoint's score at one site, which starts from what all sites have made of it."""
    if (score := scores.get(key)) is None:
        score = scores.keep(key, Score())
        score.cost, score.samples = general.cost, min(general.samples, 1)
    return score


def measure(score: Score, general: Score, rank: SiteRank, seconds: float) -> None:
    general.pages += 1
    cost = math.log(seconds + NEGLIGIBLE)
    rank.samples = min(rank.samples + 1, 4 * MEMORY)
    rank.baseline += (cost - score.cost - rank.baseline) / rank.samples
    if rank.samples > 1:
        score.add(cost - rank.baseline)
        general.add(cost - rank.baseline)


def is_among_best(score: Score, rank: SiteRank) -> bool:
    return score.cost <= rank.cutoff + OPTIMISM


def penalise(score: Score, rank: SiteRank) -> None:
    """One early failure must not starve an endpoint of the turns that would clear its name."""
    score.cost += (rank.cutoff + FAILURE_COST - score.cost) / max(score.samples, MEMORY // 2)


def earns_turn(score: Score, rank: SiteRank, markup: float, best_share: float) -> bool:
    """Give an endpoint its share of one turn, as the ring passes it."""
    cost = score.cost + markup
    rank.cutoff += _QUANTILE_STEP * (best_share - (cost < rank.cutoff))
    excess = cost - OPTIMISM / math.sqrt(score.samples or 1) - rank.cutoff
    if excess <= 0:
        return True
    score.credit += max(math.exp(-STEEPNESS * excess), MIN_SHARE * math.exp(-excess))
    if score.credit < 1:
        return False
    score.credit -= 1
    return True
