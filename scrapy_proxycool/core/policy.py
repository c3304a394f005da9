"""The policy's fields, how its layers combine, and the length of a pause."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from random import Random
from re import Pattern
from typing import Any

from . import values
from .endpoint import NO_TAGS, normal_host
from .states import Cause
from .values import ConfigError, check_names, located

JITTER = 1.25
_MAX_DOUBLINGS = 32


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """docs/policy.md gives the reasoning behind each default."""

    cooldown: float = 5.0
    max_cooldown: float = 300.0
    failure_threshold: int = 3
    max_retry_after: float = 300.0
    disable_after: int = 6
    max_wait: float = 600.0
    max_attempts: int = 6
    max_outage: float = 480.0
    retry_unsafe: bool = False
    trial_timeout: float = 10.0
    min_body_rate: float = 500.0
    body_window: float = 10.0
    ban_statuses: frozenset[int] = frozenset({403, 429})
    ban_patterns: tuple[Pattern[str], ...] = ()
    ok_patterns: tuple[Pattern[str], ...] = ()
    check_pages: bool = True
    tags: frozenset[str] = NO_TAGS
    session_failover: str = "move"
    session_cookiejar: bool = False
    session_exclusive: bool = False
    session_pool: int = 0
    session_max_pages: int = 0
    session_max_age: float = 0.0
    control_requests: bool = True
    route_delay: float = 0.0
    route_concurrency: int = 0
    learn_pace: bool = True
    tiers: tuple[str, ...] = ()
    causes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    sites: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The fields that the user has set, if only to their defaults.
    stated: frozenset[str] = field(default=frozenset(), compare=False)
    # For each limit on a route that a `sites` entry states, the host of that entry.
    entries: Mapping[str, str] = field(default_factory=dict, compare=False)

    def for_cause(self, cause: Cause | None) -> Policy:
        overrides = self.causes.get(cause) if cause else None
        return replace(self, **overrides) if overrides else self

    def backoff(self, level: float) -> float:
        return min(self.cooldown * 2 ** min(level, _MAX_DOUBLINGS), self.max_cooldown)

    def pause(self, level: float, wasted: float, random: Random) -> float:
        """A pause between `cooldown` and `max_cooldown`, longer when the failure cost more time."""
        cost = 1 + math.log2(1 + 2 * wasted)
        ceiling = min(self.backoff(level) * cost * JITTER, self.max_cooldown)
        return random.uniform(max(self.cooldown, ceiling / JITTER), ceiling)


def _causes(value: Any) -> dict[str, dict[str, Any]]:
    entries = values.mapping(value)
    check_names(entries, [cause.value for cause in Cause], "cause")
    return {str(cause): read_fields(entries[cause], CAUSE_FIELDS, str(cause)) for cause in entries}


def _sites(value: Any) -> dict[str, dict[str, Any]]:
    sites = {}
    for name, entry in values.mapping(value).items():
        host = normal_host(values.text(name).removeprefix("*").strip("."))
        if host is None:
            raise ConfigError("each key must be a host, without scheme, port or path")
        sites[host.strip("[]")] = read_fields(entry, SITE_FIELDS, host)
    return sites


READERS: dict[str, Callable[[Any], Any]] = {
    "cooldown": values.positive,
    "max_cooldown": values.positive,
    "failure_threshold": values.count,
    "max_retry_after": values.number,
    "disable_after": values.count,
    "max_wait": values.number,
    "max_attempts": values.count,
    "max_outage": values.number,
    "retry_unsafe": values.flag,
    "trial_timeout": values.number,
    "min_body_rate": values.number,
    "body_window": values.positive,
    "ban_statuses": values.statuses,
    "ban_patterns": values.patterns,
    "ok_patterns": values.patterns,
    "check_pages": values.flag,
    "tags": values.tags,
    "session_failover": values.one_of("move", "wait", "fail"),
    "session_cookiejar": values.flag,
    "session_exclusive": values.flag,
    "session_pool": values.limit,
    "session_max_pages": values.limit,
    "session_max_age": values.number,
    "control_requests": values.flag,
    "route_delay": values.number,
    "route_concurrency": values.limit,
    "learn_pace": values.flag,
    "tiers": values.ordered_tags,
    "causes": _causes,
    "sites": _sites,
}
CAUSE_FIELDS = frozenset({"cooldown", "max_cooldown", "failure_threshold"})
SITE_FIELDS = frozenset(READERS) - {"sites", "max_outage"}


def read_fields(entry: Any, allowed: frozenset[str], where: str) -> dict[str, Any]:
    with located(where):
        entry = values.mapping(entry)
        check_names(entry, allowed, "field")
        fields = {}
        for name, value in entry.items():
            with located(name):
                fields[name] = READERS[name](value)
        return fields


def _merge(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in top.items():
        merged[name] = _merge(merged.get(name, {}), value) if isinstance(value, Mapping) else value
    return merged


def narrowed(policy: Policy, fields: Mapping[str, Any]) -> Policy:
    """Apply a site's or a request's fields, which also outrank the wider per-cause values."""
    causes = {
        cause: {name: value for name, value in overrides.items() if name not in fields}
        for cause, overrides in policy.causes.items()
    }
    stated = policy.stated.union(fields)
    return _checked(replace(policy, **_merge({"causes": causes}, fields), stated=stated))


def _checked(policy: Policy) -> Policy:
    for cause in (None, *map(Cause, policy.causes)):
        each = policy.for_cause(cause)
        if each.cooldown > each.max_cooldown:
            raise ConfigError(
                f"cooldown ({each.cooldown:g}) is above max_cooldown ({each.max_cooldown:g})"
                + (f" for the cause {cause}" if cause else "")
            )
    return policy


class Policies:
    """A spider's policy, built from layers of checked fields, and its variant for each site."""

    def __init__(self, layers: Iterable[tuple[str, Mapping[str, Any]]] = ()) -> None:
        fields: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        for origin, layer in layers:
            fields = _merge(fields, layer)
            self.origins.update(dict.fromkeys(layer, origin))
        self.base = _checked(Policy(**fields, stated=frozenset(fields)))
        self.by_site: dict[str, Policy] = {}
        for host in sorted(self.base.sites, key=len):  # parent domains first
            with located(f"sites: {host}"):
                policy = narrowed(self.for_site(host), entry := self.base.sites[host])
            limits = {name: host for name in ("route_delay", "route_concurrency") if name in entry}
            self.by_site[host] = replace(policy, entries={**policy.entries, **limits})

    def for_site(self, host: str) -> Policy:
        while host and self.by_site:
            if host in self.by_site:
                return self.by_site[host]
            host = host.partition(".")[2]
        return self.base
