"""Where health outlives a process. Every call here blocks, so the crawl makes them in a thread."""

from __future__ import annotations

import re

from ..core.values import ConfigError
from .base import Store
from .sqlite import SqliteStore


def is_file(location: str) -> bool:
    # The second form is a Redis URL that has lost its scheme, and may hold a password.
    return "://" not in location and not re.search(r":\d+(/\d+)?$", location)


def open_store(location: str, namespace: str) -> Store:
    """Opens a file at once, but contacts Redis only when it is first used."""
    if is_file(location):
        return SqliteStore(location, namespace)
    if not location.startswith(("redis://", "rediss://")):
        raise ConfigError("expected a file path, or a redis:// or rediss:// URL")
    try:
        from .redis import RedisStore
    except ImportError:
        raise ConfigError("Redis needs the extra: install scrapy-proxycool[redis]") from None
    return RedisStore(location, namespace)
