"""Serves the stats, the worst sites and the ledger to Prometheus."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from scrapy.crawler import Crawler

from .driver import Driver
from .ledger import Ledger
from .metrics_port import MetricsPort
from .summary import worst_first

SITES = 20  # that have series of their own at one time

# A stat's name, its help, and the labels that the rest of its key fills.
_COUNTERS: dict[str, tuple[str, list[str]]] = {
    "attempts": ("Downloads of the spider's requests", []),
    "controls": ("Downloads that the pool made to test a suspicion", []),
    "probes": ("Downloads that were probes", []),
    "abandoned": ("Downloads cut at a short deadline", []),
    "retries": ("Retries made by the pool", []),
    "false_pages": ("Answers with a good status that were found false", []),
    "waited_seconds": ("Time spent waiting, summed over requests", []),
    "sessions_moved": ("Moves of a session to another proxy", []),
    "sessions_started": ("Sessions that began, or began afresh", []),
    "reload_errors": ("Sources that could not be read again", []),
    "failures": ("Failed downloads", ["cause"]),
    "gave_up": ("Requests given up", ["reason"]),
    "transitions": ("Changes of state", ["scope", "state"]),
}
_ACCOUNTS = {
    "bytes": ("bytes", "Bytes in both directions"),
    "cost": ("cost", "Spending, in the currency of the prices"),
    "wasted_cost": ("wasted", "Spending on downloads that brought nothing"),
}
_SITE_GAUGES = {
    "site_waiting": ("waiting", "Requests waiting"),
    "site_pace": ("pace", "The learned pace, in requests a second"),
    "site_routes_cooling": ("routes_cooling", "Proxies that are paused for this site"),
    "site_stalled_seconds": ("stalled_for", "How long nothing has been served"),
}


class Metrics:
    def __init__(
        self, address: tuple[str, int], crawler: Crawler, driver: Driver, ledger: Ledger
    ) -> None:
        assert crawler.stats
        self._stats, self._driver, self._ledger = crawler.stats, driver, ledger
        self._port = MetricsPort.at(address)
        self._name = self._port.join((crawler.spider or crawler.spidercls).name, self.collect)

    def stop(self) -> None:
        self._port.leave(self._name)

    def collect(self) -> list[Metric]:
        return [*self._counters(), *self._gauges()]

    def _counters(self) -> Iterator[Metric]:
        stats = [(str(key).split("/"), value) for key, value in self._stats.get_stats().items()]
        for name, (about, labels) in _COUNTERS.items():
            family = CounterMetricFamily(f"proxycool_{name}", about, labels=labels)
            for parts, value in stats:
                if parts[:2] == ["proxycool", name]:
                    family.add_metric(parts[2:], value)
            if not (labels or family.samples):
                family.add_metric([], 0)
            yield family
        for name, (field, about) in _ACCOUNTS.items():
            family = CounterMetricFamily(f"proxycool_{name}", about, labels=["tier"])
            for tier, account in self._ledger.tiers.items():
                family.add_metric([tier], getattr(account, field))
            yield family

    def _gauges(self) -> Iterator[Metric]:
        pool = self._driver.pool
        family = GaugeMetricFamily("proxycool_endpoints", "Proxies in each state", labels=["state"])
        for state, count in pool.counts().items():
            family.add_metric([state.value], count)
        yield family
        # A gauge, since a block that a callback reports takes a page back.
        family = GaugeMetricFamily("proxycool_good_pages", "Pages fetched", labels=["tier"])
        for tier, account in self._ledger.tiers.items():
            family.add_metric([tier], account.pages)
        yield family
        yield GaugeMetricFamily("proxycool_waiting", "Requests waiting", self._driver.waiting)

        sites = pool.site_status(self._driver.now(), notable_only=True).values()
        held = worst_first(each for each in sites if each.is_held_back)
        yield GaugeMetricFamily("proxycool_sites_held_back", "Sites held back or paced", len(held))
        for name, (field, about) in _SITE_GAUGES.items():
            family = GaugeMetricFamily(f"proxycool_{name}", about, labels=["site"])
            for site in held[:SITES]:
                if (value := getattr(site, field)) is not None:
                    family.add_metric([site.site], value)
            yield family
