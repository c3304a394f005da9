"""How much more than the ideal's time and requests a crawl may take."""

from dataclasses import dataclass

from .world import Harm

# The plugin's own requests, where all pages are fine.
EXTRA_FOR_A_SITE, EXTRA_SHARE = 8, 0.02


@dataclass(frozen=True)
class Bound:
    time: float  # times the ideal's
    grace: float  # seconds on top, since one pause can outlast a whole crawl of this size
    requests: float  # times the ideal's


NOTHING_WRONG = Bound(time=1.25, grace=5, requests=1.25)
ONE_FAULT = Bound(time=3, grace=60, requests=3)
LIMITS_AND_MIXTURES = Bound(time=15, grace=300, requests=5)


def bound_for(world):
    harmful = [fault for fault in world.faults if fault.harm]
    if world.harm is Harm.LIMIT or len(harmful) > 1 or len(world.faults) > 2:
        return LIMITS_AND_MIXTURES
    return ONE_FAULT if harmful else NOTHING_WRONG
