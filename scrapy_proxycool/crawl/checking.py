"""What differs under `scrapy check`, which wants a quick answer and hides the log."""

from __future__ import annotations

import os
import sys
from dataclasses import replace

from scrapy import Request, Spider

from ..core.values import ConfigError
from .driver import Dispatcher
from .meta import Journey


def is_check() -> bool:
    return bool(os.environ.get("SCRAPY_CHECK"))


class CheckDeadline:
    """Each page has `seconds` in all, and while no proxy works the pages share them."""

    def __init__(self, seconds: float, dispatcher: Dispatcher) -> None:
        self._seconds = seconds
        self._dispatcher = dispatcher
        self.message = f"PROXYCOOL_CHECK_TIMEOUT ({seconds:g}s) is spent"

    def time_left(self, journey: Journey) -> float:
        pool, spent = self._dispatcher.pool, journey.spent
        if pool.failing_since is not None and not pool.ledger.trusted:
            spent = max(spent, self._dispatcher.clock.seconds() - pool.failing_since)
        return self._seconds - spent

    def hurry(self, journey: Journey) -> bool:
        """Give a third of the time to finding a proxy, and the rest to one attempt.

        Returns whether there is any.
        """
        policy, left = journey.need.policy, self.time_left(journey)
        search = min(policy.max_wait, self._seconds / 3, journey.spent + left)
        journey.need.policy = replace(
            policy, max_wait=search, trial_timeout=min(policy.trial_timeout, search / 2)
        )
        journey.need.repeatable &= journey.spent < search
        return left > 0


class Misconfigured:
    """Fails every contract, since `scrapy check` hides a start-up error and may still exit 0."""

    def __init__(self, error: ConfigError) -> None:
        self._message = str(error)
        print(f"scrapy_proxycool: {error}", file=sys.stderr)

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        raise ConfigError(self._message)
