"""For building a million objects at once, and for keeping them."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 100_000
_WORTH_SPARING = 10_000  # objects


@contextmanager
def collector_paused() -> Iterator[None]:
    """The cycle collector would walk a growing list again and again, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY and not gc.get_freeze_count():
            gc.freeze()  # with unfreeze, makes them old without a walk through each generation
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def spare_from_collector(objects: int) -> bool:
    """Hide all that now exists from the cycle collector, if that many of its objects will last.

    A crawl has a full collection about every hundred pages, which would walk every endpoint.
    After True, `gc.unfreeze` must follow, or cycles among the hidden would never be freed.
    """
    if is_worth_it := objects >= _WORTH_SPARING:
        gc.freeze()
    return is_worth_it
