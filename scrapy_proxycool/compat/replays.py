"""Stops Twisted and aiohttp from sending a request again on their own, where that does harm.

Both do so at once when a connection breaks, which would break a stated pace. They do it to a PUT or
a DELETE too. If the second connection is then refused, the error says that nothing was sent, though
the first copy may have been delivered.
"""

from __future__ import annotations

from contextvars import ContextVar

from scrapy.crawler import Crawler

from .wrappers import download_handler

may_replay = ContextVar("may_replay", default=True)


class _PerRequest:
    """Stands in for a flag that the library has only once for all requests."""

    def __bool__(self) -> bool:
        return may_replay.get()


def limit_replays(crawler: Crawler, scheme: str) -> None:
    handler = download_handler(crawler, scheme)
    for part, flag in (("_pool", "retryAutomatically"), ("_session", "_retry_connection")):
        if getattr(owner := getattr(handler, part, None), flag, False):
            setattr(owner, flag, _PerRequest())
