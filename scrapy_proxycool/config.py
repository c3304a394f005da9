"""Reads and checks the settings. It needs no running crawl, so the commands use it too."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from scrapy import Spider
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.downloadermiddlewares.httpproxy import HttpProxyMiddleware
from scrapy.downloadermiddlewares.redirect import BaseRedirectMiddleware
from scrapy.downloadermiddlewares.retry import RetryMiddleware
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from .classify.hooks import load_hooks
from .core import values
from .core.bulk import collector_paused
from .core.endpoint import Endpoint, distinct, split_urls
from .core.labels import Labels
from .core.policy import READERS, Policies, read_fields
from .core.values import ConfigError, check_names, located
from .doors.settings import component_classes, has_component
from .handlers import Handlers
from .lists.sources import Source, read_entry
from .lists.stand_ins import described_proxies, described_sources, dressed

logger = logging.getLogger(__name__)

_T = TypeVar("_T")

PRIORITY = 950
PREFIX = "PROXYCOOL_"
SETTINGS = {
    "PROXYCOOL_ENABLED": True,
    "PROXYCOOL_PROXIES": None,
    "PROXYCOOL_SOURCE": None,
    "PROXYCOOL_STAND_INS": None,
    "PROXYCOOL_RELOAD_INTERVAL": 300,
    "PROXYCOOL_STORE": None,
    "PROXYCOOL_STORE_NAMESPACE": "default",
    "PROXYCOOL_CLASSIFIER": None,
    "PROXYCOOL_ITEM_FIELD": None,
    "PROXYCOOL_CHECK_TIMEOUT": 10,
    "PROXYCOOL_MAX_COST": None,
    "PROXYCOOL_METRICS_PORT": None,
}
POLICY_SETTINGS = {PREFIX + name.upper(): name for name in READERS}
STORE_IN_JOBDIR = "proxycool.sqlite3"

_MUST_COME_FIRST = (
    RetryMiddleware,
    BaseRedirectMiddleware,
    CookiesMiddleware,
    HttpProxyMiddleware,
    HttpCacheMiddleware,
)
_FORMER_SETTINGS = {
    "ROTATING_PROXY_LIST": "PROXYCOOL_PROXIES",
    "ROTATING_PROXY_LIST_PATH": "PROXYCOOL_SOURCE",
    "ROTATING_PROXY_BACKOFF_BASE": "PROXYCOOL_COOLDOWN",
    "ROTATING_PROXY_BACKOFF_CAP": "PROXYCOOL_MAX_COOLDOWN",
    "ROTATING_PROXY_PAGE_RETRY_TIMES": "PROXYCOOL_MAX_ATTEMPTS, which counts the first attempt too",
    "ROTATING_PROXY_CLOSE_SPIDER": "PROXYCOOL_MAX_OUTAGE, which is a time in seconds",
    "ROTATING_PROXY_LOGSTATS_INTERVAL": "LOGSTATS_INTERVAL",
    "ROTATING_PROXY_BAN_POLICY": "PROXYCOOL_CLASSIFIER",
}


def is_enabled(settings: BaseSettings) -> bool:
    return bool(_setting(settings, "PROXYCOOL_ENABLED", values.flag))


def is_fed(spider: object) -> bool:
    """Whether it is one of scrapy-redis's spiders, which wait for start URLs."""
    return hasattr(spider, "redis_key") and hasattr(spider, "schedule_next_requests")


def _setting(settings: BaseSettings, name: str, read: Callable[[Any], Any]) -> Any:
    value = settings.get(name, SETTINGS[name])
    with located(name):
        return None if value is None else read(value)


class Config:
    def __init__(self, settings: BaseSettings, spider: Spider | type[Spider] | None) -> None:
        ours = [name for name in settings if str(name).startswith(PREFIX)]
        check_names(ours, [*SETTINGS, *POLICY_SETTINGS], "setting")
        self._settings = settings
        self.policies = policies_of(settings, spider)
        self.handlers = Handlers(settings)
        self.labels = Labels()
        self.stand_ins: list[Endpoint] = _setting(settings, "PROXYCOOL_STAND_INS", _proxies) or []
        self.proxies, self.sources = self._lists()
        self.reload_interval: float = _setting(settings, "PROXYCOOL_RELOAD_INTERVAL", values.number)
        self.check_timeout: float = _setting(settings, "PROXYCOOL_CHECK_TIMEOUT", values.positive)
        self.max_cost: float | None = _setting(settings, "PROXYCOOL_MAX_COST", values.positive)
        self.metrics_address: tuple[str, int] | None = _setting(
            settings, "PROXYCOOL_METRICS_PORT", _metrics_address
        )
        self.item_field: str | None = _setting(settings, "PROXYCOOL_ITEM_FIELD", values.text)
        self.hooks: object = _setting(settings, "PROXYCOOL_CLASSIFIER", load_hooks)
        self.namespace: str = _setting(settings, "PROXYCOOL_STORE_NAMESPACE", _namespace)
        self.store: str | None = _setting(settings, "PROXYCOOL_STORE", values.path)
        self.jobdir: str | None = str(settings["JOBDIR"]) if settings.get("JOBDIR") else None
        # Lost pages belong to the job, even where jobs share a store.
        self.record = str(Path(self.jobdir, STORE_IN_JOBDIR)) if self.jobdir else self.store
        if self.store is None:
            self.store = self.record

    def _lists(self) -> tuple[list[Endpoint], list[Source]]:
        def read(name: str, reader: Callable[[Any], list[_T]]) -> list[_T]:
            return _setting(self._settings, name, reader) or []

        if not self.stand_ins:
            return read("PROXYCOOL_PROXIES", _proxies), read("PROXYCOOL_SOURCE", _sources)
        described = read("PROXYCOOL_PROXIES", described_proxies)
        described += read("PROXYCOOL_SOURCE", described_sources)
        return dressed(self.stand_ins, described, self.policies), []

    def check_components(self, middleware: type) -> None:
        order = component_classes(self._settings, "DOWNLOADER_MIDDLEWARES")
        if any(each.__module__.startswith("rotating_proxies.") for each in order):
            raise ConfigError(
                "remove the middlewares of scrapy-rotating-proxies, which this replaces"
            )
        for name in map(str, self._settings):
            if name.startswith("ROTATING_PROXY_"):
                new = _FORMER_SETTINGS.get(name)
                advice = f"replace it with {new}" if new else "remove it"
                logger.warning("%s is not read; %s", name, advice)
        for each in order[order.index(middleware) + 1 :] if middleware in order else ():
            if issubclass(each, _MUST_COME_FIRST):
                raise ConfigError(
                    f"{middleware.__name__} must come after {each.__name__} and the HTTP cache, or "
                    f"block pages would reach them: give it priority {PRIORITY} in "
                    "DOWNLOADER_MIDDLEWARES, or leave that to the add-on"
                )
        if self.item_field and not has_component(
            self._settings, "SPIDER_MIDDLEWARES", "ProvenanceMiddleware"
        ):
            raise ConfigError('PROXYCOOL_ITEM_FIELD needs ADDONS = {"scrapy_proxycool.Addon": 500}')

    def load_files(self) -> None:
        with located("PROXYCOOL_SOURCE"):
            for source in self.sources:
                if source.kind == "path":
                    source.load()

    def load_endpoints(self) -> list[Endpoint]:
        """Read every source, which blocks, and check the pool that results."""
        with located("PROXYCOOL_SOURCE"):
            for source in self.sources:
                source.load()
        endpoints, note = self.endpoints()
        if not endpoints:
            raise ConfigError(f"no proxy is left: {note}" if note else self._no_proxies())
        if note:
            logger.warning("Proxies set aside: %s", note)
        self._check_tags(endpoints)
        # The prices may be in a list that stand-ins have replaced.
        if self.max_cost and not (self.stand_ins or any(each.is_priced for each in endpoints)):
            raise ConfigError(
                "PROXYCOOL_MAX_COST: no proxy has a price_per_gb or a price_per_request"
            )
        return endpoints

    def _check_tags(self, endpoints: list[Endpoint]) -> None:
        """Each policy's tags, and each of its tiers, must leave it some proxy."""
        policies = (self.policies.base, *self.policies.by_site.values())
        for policy in policies:
            for tags in [policy.tags | {tier} for tier in policy.tiers] or [policy.tags]:
                if not any(tags <= each.tags for each in endpoints):
                    known = sorted({tag for each in endpoints for tag in each.tags})
                    where = "tiers: " if policy.tiers else ""
                    raise ConfigError(
                        f"{where}no proxy has the tags {sorted(tags)}; the pool's tags are {known}"
                    )
        if all(policy.tiers for policy in policies):
            tiers = {tier for policy in policies for tier in policy.tiers}
            if unused := sum(tiers.isdisjoint(each.tags) for each in endpoints):
                logger.warning(
                    "%d proxies have none of the tags in tiers, and are not used", unused
                )

    def endpoints(self) -> tuple[list[Endpoint], str | None]:
        """The usable endpoints as last loaded, and a note on those that are not usable."""
        listed = chain(self.proxies, *(source.endpoints for source in self.sources))
        return self.handlers.usable(self.labels.assign(distinct(listed)))

    def _no_proxies(self) -> str:
        for old in ("ROTATING_PROXY_LIST_PATH", "ROTATING_PROXY_LIST"):
            if self._settings.get(old):
                return f"no proxies: {old} is not read; rename it to {_FORMER_SETTINGS[old]}"
        return "no proxies: set PROXYCOOL_PROXIES or PROXYCOOL_SOURCE, or PROXYCOOL_ENABLED = False"


def policies_of(settings: BaseSettings, spider: object) -> Policies:
    return Policies(_policy_layers(settings, spider))


def _policy_layers(settings: BaseSettings, spider: object) -> Iterable[tuple[str, dict[str, Any]]]:
    own = getattr(spider, "proxycool_policy", None) or {}
    layers: dict[str, dict[str, Any]] = {
        # Its next start URLs may be for other sites, so an outage is no reason to close.
        "RedisSpider": {"max_outage": 0.0} if is_fed(spider) else {},
        "settings.py": {},
        "custom_settings": {},
        "proxycool_policy": read_fields(own, frozenset(READERS), "proxycool_policy"),
        "-s": {},
    }
    for setting, name in POLICY_SETTINGS.items():
        if (value := settings.get(setting)) is not None:
            with located(setting):
                layers[_origin(settings.getpriority(setting) or 0)][name] = READERS[name](value)
    return layers.items()


def _origin(priority: int) -> str:
    if priority >= SETTINGS_PRIORITIES["cmdline"]:
        return "-s"
    return "custom_settings" if priority >= SETTINGS_PRIORITIES["spider"] else "settings.py"


@collector_paused()
def _proxies(value: Any) -> list[Endpoint]:
    entries = values.items(value, separator=None)
    if isinstance(value, str) and entries == [value]:
        entries = split_urls(value)
    endpoints = []
    for number, entry in enumerate(entries, 1):
        try:
            endpoints.append(read_entry(entry))
        except ConfigError as error:
            raise ConfigError(f"entry {number}: {error}") from None
    return endpoints


def _sources(value: Any) -> list[Source]:
    return [Source(entry) for entry in values.items(value, separator=None)]


def _metrics_address(value: Any) -> tuple[str, int] | None:
    if value == "":
        return None
    found = re.fullmatch(r"(?:([\w.-]+):|\[([\w:.]+)\]:)?([0-9]{1,5})", str(value), re.ASCII)
    if not found or not 0 < int(found[3]) < 2**16:
        raise ConfigError('expected a port from 1 to 65535, or an address such as "0.0.0.0:9410"')
    if not find_spec("prometheus_client"):
        raise ConfigError("it needs prometheus-client: pip install 'scrapy-proxycool[metrics]'")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def _namespace(value: Any) -> str:
    if not re.fullmatch(r"[\w.-]+", values.text(value)):
        raise ConfigError("use letters, digits, '.', '_' and '-' only")
    return str(value)
