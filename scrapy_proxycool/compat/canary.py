"""Finds out whether an unknown download handler ignores `meta["proxy"]`.

The handler is asked for a page on a loopback port of ours. One that looks for its proxy is
interrupted there and then, so it sends nothing and needs no sockets. Only one that connects to the
port is refused.
"""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from .selfcheck import HookFailed
from .wrappers import handler_wrapper

_TIMEOUT = 2.0
_POLL_INTERVAL = 0.05


class ProxyWasRead(Exception):
    """Ends scrapy_proxycool's start-up test of a download handler, which has passed."""


class _Tripwire(dict[str, Any]):
    def __getitem__(self, key: str) -> Any:
        if key == "proxy":
            raise ProxyWasRead(ProxyWasRead.__doc__)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


async def check_reads_proxy(crawler: Crawler, scheme: str) -> None:
    if not (wrapper := handler_wrapper(crawler, scheme)):
        return
    with _listening() as (site, visited), _listening() as (proxy, _):
        request = Request(f"{scheme}://{site}/")
        # The proxy is a real one for a handler that works on a copy of the meta.
        request._meta = _Tripwire(proxy=f"http://{proxy}", download_timeout=_TIMEOUT)
        with suppress(Exception):
            await wrapper.fetch(request)
    if visited.is_set():
        name = type(wrapper.wrapped).__name__
        raise HookFailed(f'{name} ignores meta["proxy"]; choose another in DOWNLOAD_HANDLERS')


@contextmanager
def _listening() -> Iterator[tuple[str, threading.Event]]:
    """A port that hangs up on its visitors. It has a thread, since a handler may block."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.settimeout(_POLL_INTERVAL)
    visited, finished = threading.Event(), threading.Event()

    def serve() -> None:
        with listener:
            while not finished.is_set():
                with suppress(OSError), listener.accept()[0]:
                    visited.set()

    threading.Thread(target=serve, name="proxycool-canary", daemon=True).start()
    try:
        yield f"127.0.0.1:{listener.getsockname()[1]}", visited
    finally:
        finished.set()
