"""What differs under `scrapy check`, which wants a quick answer and hides the log."""

from __future__ import annotations

import os
import sys
from dataclasses import replace

from scrapy import Request, Spider

from ..core.pool import Page
from ..core.values import ConfigError
from .driver import Driver


def is_check() -> bool:
    return bool(os.environ.get("SCRAPY_CHECK"))


class CheckDeadline:
    """Each page has `seconds` in all, and while no proxy works the pages share them."""

    def __init__(self, seconds: float, driver: Driver) -> None:
        self._seconds = seconds
        self._driver = driver
        self.message = f"PROXYCOOL_CHECK_TIMEOUT ({seconds:g}s) is spent"

    def time_left(self, page: Page) -> float:
        stalled = self._driver.pool.stalled_for(self._driver.now())
        return self._seconds - max(page.waited + page.spent, stalled)

    def hurry(self, page: Page) -> bool:
        """Give a third of the time to finding a proxy, and the rest to one attempt.

        Returns whether there is any.
        """
        policy = page.policy
        search = min(policy.max_wait, self._seconds / 3)
        page.policy = replace(
            policy, max_wait=search, trial_timeout=min(policy.trial_timeout, search / 2)
        )
        return self.time_left(page) > 0


class Misconfigured:
    """Fails every contract, since `scrapy check` hides a start-up error and may still exit 0."""

    def __init__(self, error: ConfigError) -> None:
        self._message = str(error)
        print(f"scrapy_proxycool: {error}", file=sys.stderr)

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        raise ConfigError(self._message)
