"""What the log is told as it happens and in summaries, within bounds however broad the crawl."""

from __future__ import annotations

import logging

from scrapy.crawler import Crawler

from ..compat.slots import slot_delay
from ..core.events import AddressLimit, FalsePage, Notice, PaceLearned, SlotBound
from ..core.outcome import printable
from ..core.recent import Recent
from ..core.states import Key, State, Transition, describe
from .driver import Driver
from .ledger import Ledger
from .summary import NAMED, Losses, counted, held_back, spending

logger = logging.getLogger("scrapy_proxycool")

# Past these numbers in one summary interval, lines are logged at DEBUG.
LINES_PER_INTERVAL = 100
SITE_WARNINGS_PER_INTERVAL = 10
SAMPLE = 100  # characters of a false page
MAX_SITES = 10_000


class Log:
    def __init__(self, crawler: Crawler, driver: Driver) -> None:
        self._crawler, self._driver = crawler, driver
        self.losses = Losses()
        self._lines = 0
        self._warnings_left = SITE_WARNINGS_PER_INTERVAL
        self._unwarned = 0
        self._unwarned_sites: set[str] = set()  # a few of them
        self._fooling: Recent[str, None] = Recent(MAX_SITES)
        self._paced: Recent[Key, None] = Recent(MAX_SITES)
        self._has_named_the_slot = False
        driver.listen(Notice, self._noticed)
        driver.listen(PaceLearned, self._pace_learned)
        driver.listen(AddressLimit, self._limit_learned)
        driver.listen(SlotBound, self._slot_bound)

    def changed(self, transition: Transition) -> None:
        level = logging.WARNING if transition.new is State.DISABLED else logging.INFO
        self._write_unless_flooded(level, str(transition))

    def false_page(self, event: FalsePage) -> None:
        lease, site = event.lease, event.lease.page.site
        if site not in self._fooling:
            self._fooling.keep(site, None)
            text = (
                f"A false page with status 200 came for {site} through {lease.endpoint.label} "
                f'({event.evidence}): "{lease.sample[:SAMPLE]}". Such pages are kept from the '
                "spider and asked for again; the stat proxycool/false_pages counts them"
            )
            self._noticed(Notice(text, warning=True, site=site))

    def summarise(self) -> None:
        pool, hidden = self._driver.pool, self._lines - LINES_PER_INTERVAL
        self._write(
            logging.INFO,
            f"Proxies: {', '.join(f'{n} {state}' for state, n in pool.counts().items())}; "
            f"{self._driver.waiting} requests waiting"
            + (f"; {hidden} more changes were logged at DEBUG" if hidden > 0 else ""),
        )
        self._lines = 0
        sites = pool.site_status(self._driver.now(), notable_only=True).values()
        for line in held_back(each for each in sites if each.waiting or each.in_flight):
            self._write(logging.INFO, line)
        if not self._unwarned:  # while a flood lasts, one line a summary has to do
            self._warnings_left = SITE_WARNINGS_PER_INTERVAL
        self._sum_up_warnings()

    def close(self, ledger: Ledger) -> None:
        self._sum_up_warnings()
        for line in self.losses.lines():
            self._write(logging.WARNING, line)
        for line in spending(ledger):
            self._write(logging.INFO, line)

    def _sum_up_warnings(self) -> None:
        if self._unwarned:
            self._write(
                logging.WARNING,
                f"Logged at DEBUG: {counted(self._unwarned, 'more warning')} of sites that stalled "
                f"or were given up, such as {', '.join(sorted(self._unwarned_sites))}",
            )
        self._unwarned, self._unwarned_sites = 0, set()

    def _write(self, level: int, text: str) -> None:
        logger.log(level, "%s", printable(text, 1000), extra={"spider": self._crawler.spider})

    def _write_unless_flooded(self, level: int, text: str) -> None:
        self._lines += 1
        self._write(level if self._lines <= LINES_PER_INTERVAL else logging.DEBUG, text)

    def _noticed(self, notice: Notice) -> None:
        level = logging.WARNING if notice.warning else logging.INFO
        if notice.site and self._warnings_left:
            self._warnings_left -= 1
        elif notice.site:
            level = logging.DEBUG
            self._unwarned += 1
            if len(self._unwarned_sites) < NAMED:
                self._unwarned_sites.add(notice.site)
        self._write(level, notice.text)

    def _pace_learned(self, event: PaceLearned) -> None:
        subject = describe(*event.key)
        if event.rate is None:
            self._paced.pop(event.key, None)
            self._write_unless_flooded(logging.INFO, f"{subject}: no longer paced")
            return
        text = f"{subject}: paced to {event.rate:.3g} requests a second, after a refusal"
        if event.key[0] is None:
            text += f". That is {_allowance(event.rate / event.addresses)}"
        if event.key in self._paced:
            self._write(logging.DEBUG, text)
        else:
            self._paced.keep(event.key, None)
            self._write_unless_flooded(logging.INFO, text)

    def _limit_learned(self, event: AddressLimit) -> None:
        limits = []
        if event.rate:
            cost = counted(event.bans, "ban")
            limits.append(
                f"bans an address that goes too fast, which took {cost} to learn. "
                f"It allows {_allowance(event.rate)}"
            )
        if most := event.at_once:
            limits.append(
                f"allows each address {counted(most, 'request')} at once; "
                f"route_concurrency = {most} would state that"
            )
        for limit in limits or ["needs no limit for each address, since its bans are short"]:
            self._write_unless_flooded(logging.INFO, f"{describe(None, event.site)} {limit}")

    def _slot_bound(self, event: SlotBound) -> None:
        if self._has_named_the_slot:
            return
        self._has_named_the_slot = True
        if not slot_delay(self._crawler, event.site):
            change = "raise CONCURRENT_REQUESTS_PER_DOMAIN"
        elif self._crawler.settings.getbool("AUTOTHROTTLE_ENABLED"):
            change = "raise AUTOTHROTTLE_TARGET_CONCURRENCY, or lower DOWNLOAD_DELAY"
        else:
            change = "lower DOWNLOAD_DELAY, and raise CONCURRENT_REQUESTS_PER_DOMAIN"
        self._write(
            logging.INFO,
            f"Scrapy's own limits hold {event.site} back more than its pace does. They apply to "
            f"the whole site, however many proxies there are. To go faster, {change}",
        )


def _allowance(rate: float) -> str:
    return (
        f"about {60 * rate:.3g} pages a minute for each address; "
        f"route_delay = {1 / rate:.3g} would state that"
    )
