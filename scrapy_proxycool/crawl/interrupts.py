"""Lets Ctrl-C and SIGTERM end work that blocks the event loop.

Scrapy's handlers only leave a call for the loop, so they do nothing until such work is over.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from ..core.values import ConfigError


class _Interrupted(BaseException):
    """Not an Exception, which the interrupted work might take for a failure of its own."""


@contextmanager
def interruptible(work: str) -> Iterator[None]:
    theirs: dict[int, Callable[[int, FrameType | None], Any]] = {}

    def interrupt(number: int, frame: FrameType | None) -> None:
        theirs[number](number, frame)  # so that the process's other crawls stop too
        raise _Interrupted(signal.Signals(number).name)

    try:
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            for each in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(each)):
                    theirs[each] = handler
                    signal.signal(each, interrupt)
        yield
    except _Interrupted as name:
        raise ConfigError(f"{name} came while {work}, so the crawl does not start") from None
    finally:
        for number, handler in theirs.items():
            if signal.getsignal(number) is interrupt:  # Scrapy's handler sets its own successor
                signal.signal(number, handler)
