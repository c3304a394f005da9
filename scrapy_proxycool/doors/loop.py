"""The event loop that Scrapy runs on, if any, and how to interrupt a download on it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from scrapy.http import Response
from scrapy.utils.reactor import is_asyncio_reactor_installed
from twisted.internet.defer import Deferred


def asyncio_loop() -> asyncio.AbstractEventLoop | None:
    """The loop that Scrapy runs on, unless it runs on a reactor without one."""
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return asyncio.get_event_loop() if is_asyncio_reactor_installed() else None


def cancellable(
    download: Coroutine[Any, Any, Response], loop: asyncio.AbstractEventLoop | None
) -> tuple[Awaitable[Response], Callable[[], object]]:
    """The download, to be awaited at once, and a function that interrupts that await."""
    if loop is None:
        deferred = Deferred.fromCoroutine(download)
        return deferred, deferred.cancel
    task = asyncio.current_task(loop)
    assert task
    return download, task.cancel


def absorb_cancellation(loop: asyncio.AbstractEventLoop | None) -> None:
    if loop is not None and (uncancel := getattr(asyncio.current_task(loop), "uncancel", None)):
        uncancel()
