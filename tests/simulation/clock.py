"""Virtual time. Importing this module replaces the process's clocks, so it must come first."""

import asyncio
import selectors
import sys
import time

# Each turn of the loop takes a moment, or a timer that rounding has left just ahead would spin.
TURN = 1e-6
BOOTED, EPOCH = 5000.0, 1_700_000_000.0

_elapsed = 0.0


def now():
    return _elapsed


class _Sleepless(selectors.SelectSelector):
    def select(self, timeout=None):
        global _elapsed
        assert timeout is not None, "the crawl waits for something that no timer will bring"
        _elapsed += max(timeout, TURN)
        return []


class Loop(asyncio.SelectorEventLoop):
    """Jumps to its next timer instead of sleeping, and never looks at a socket."""

    def __init__(self):
        super().__init__(_Sleepless())


assert "twisted" not in sys.modules, "Twisted and Scrapy keep the clocks that they find on import"
time.monotonic = lambda: BOOTED + _elapsed
time.time = lambda: EPOCH + _elapsed
