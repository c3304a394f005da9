"""Where health outlives a process. Every call here blocks, so the crawl makes them in a thread."""

from __future__ import annotations

from collections.abc import Callable

from ..core.values import ConfigError
from .base import Store
from .sqlite import SqliteStore


def back_end(location: str) -> Callable[[str, str], Store]:
    if "://" not in location:
        return SqliteStore
    if not location.startswith(("redis://", "rediss://")):
        raise ConfigError("expected a file path, or a redis:// or rediss:// URL")
    try:
        from .redis import RedisStore
    except ImportError:
        raise ConfigError("Redis needs the extra: install scrapy-proxycool[redis]") from None
    return RedisStore


def open_store(location: str, namespace: str) -> Store:
    return back_end(location)(location, namespace)
