"""Monotonic time and timers, and a thread for work that blocks, under any reactor or none."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ..doors.loop import asyncio_loop

_T = TypeVar("_T")


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    """The part of Twisted's IReactorTime that is needed, so `task.Clock` will do."""

    def seconds(self) -> float: ...

    def callLater(self, delay: float, callable: Callable[..., Any], *args: Any) -> Timer: ...


def _reactor() -> Any:
    from twisted.internet import reactor

    return reactor


class ReactorClock:
    """The reactor's timers without its wall clock, which can step by an hour."""

    seconds = staticmethod(time.monotonic)

    def __init__(self) -> None:
        self._loop = asyncio_loop()

    def callLater(self, delay: float, callable: Callable[..., Any], *args: Any) -> Timer:
        if self._loop is not None:
            return self._loop.call_later(delay, callable, *args)
        return _SteadyCall(delay, lambda: callable(*args))


class _SteadyCall:
    """`reactor.callLater`, which a step back of the wall clock would postpone, with a backstop."""

    _WORTH_A_THREAD = 1.0

    def __init__(self, delay: float, function: Callable[[], object]) -> None:
        self._function = function
        self._call = _reactor().callLater(delay, self._fire)
        self._backstop: threading.Timer | None = None
        self._pending = True
        if delay > self._WORTH_A_THREAD:
            self._backstop = threading.Timer(delay, _reactor().callFromThread, [self._fire])
            self._backstop.daemon = True
            self._backstop.start()

    def _fire(self) -> None:
        if self._pending:
            self.cancel()
            self._function()

    def cancel(self) -> None:
        self._pending = False
        if self._call.active():
            self._call.cancel()
        if self._backstop:
            self._backstop.cancel()


async def sleep(clock: Clock, seconds: float) -> None:
    done: Deferred[None] = Deferred()
    clock.callLater(seconds, done.callback, None)
    await maybe_deferred_to_future(done)


def reactor_caller() -> Callable[..., Any]:
    """What another thread calls to have a function run on this one."""
    loop = asyncio_loop()
    return loop.call_soon_threadsafe if loop else _reactor().callFromThread


class Worker:
    """Runs jobs one after another in a daemon thread, and reports on the reactor's, in order."""

    def __init__(self, name: str) -> None:
        self._call_back = reactor_caller()
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Deferred[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def submit(self, job: Callable[[], _T]) -> Deferred[_T]:
        result: Deferred[_T] = Deferred()
        self._jobs.put((job, result))
        return result

    def stop(self) -> None:
        self._jobs.put(None)

    def _run(self) -> None:
        for job, result in iter(self._jobs.get, None):
            report: tuple[Any, Any]
            try:
                report = (result.callback, job())
            except Exception as error:
                report = (result.errback, error)
            with suppress(RuntimeError):  # the loop has closed
                self._call_back(*report)
