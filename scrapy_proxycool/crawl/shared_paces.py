"""Passes learned rates on to the other workers of a store, and to the next run."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..core.events import AddressLimit, PaceLearned
from ..core.policy import Policies
from ..stores.base import Pace
from .driver import Driver
from .store_link import StoreLink

EACH_ADDRESS = "*"  # in place of a label


class SharedPaces:
    def __init__(self, link: StoreLink, driver: Driver, policies: Policies) -> None:
        self._link, self._sharing, self._policies = link, driver.pool.sharing, policies
        self._cursor: Any = None
        driver.listen(PaceLearned, self._publish)
        driver.listen(AddressLimit, self._publish_limit)

    def poll(self) -> None:
        self._link.call(partial(self._link.store.paces, self._cursor)).addCallback(self._adopt)

    def _publish(self, event: PaceLearned) -> None:
        pace = Pace(event.key, event.rate, self._sharing.workers(event.key), self._link.id)
        self._link.call(partial(self._link.store.write_pace, pace))

    def _publish_limit(self, event: AddressLimit) -> None:
        if event.bans:
            pace = Pace((EACH_ADDRESS, event.site), event.rate, 1, self._link.id)
            self._link.call(partial(self._link.store.write_pace, pace))

    def _adopt(self, news: tuple[list[Pace], Any] | None) -> None:
        if news is None:
            return
        is_remembered = self._cursor is None
        paces, self._cursor = news
        for pace in paces:
            policy = self._policies.for_site(pace.key[1] or "")
            if not (pace.rate and policy.learn_pace) or pace.writer == self._link.id:
                continue
            if pace.key[0] == EACH_ADDRESS:
                self._sharing.adopt_address_limit(pace.key[1] or "", pace.rate)
            else:
                # A rate rises only with successes, so a run that ended at a crawl would cost the
                # next one hours. A limit that is truly this low is found again in a few cuts.
                slowest = 1 / policy.cooldown if is_remembered else 0.0
                self._sharing.adopt_pace(pace.key, max(pace.rate, slowest), pace.workers)
