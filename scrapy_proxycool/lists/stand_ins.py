"""Proxies that stand in for a project's own, where its lists and its secrets are not to be had."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..core import values
from ..core.endpoint import COUNTRY, Endpoint
from ..core.policy import Policies
from ..core.values import located
from .sources import Source, read_entry

NOWHERE = "192.0.2.1:8080"  # reserved for documentation
# These often come from the environment, so they may be missing, and are not looked at.
_PRIVATE = ("url", "path", "callable", "user", "password", "headers")
_COPIED = ("tags", "country", "price_per_gb", "price_per_request")


def described_proxies(setting: Any) -> list[Endpoint]:
    """What the entries of PROXYCOOL_PROXIES say of their proxies. Their options are checked."""
    described = []
    for number, entry in enumerate(values.items(setting, separator=None), 1):
        with located(f"entry {number}"):
            if isinstance(entry, Mapping):
                read_entry({**entry, "url": NOWHERE})
            described.append(_described(entry))
    return described


def described_sources(setting: Any) -> list[Endpoint]:
    """The same for PROXYCOOL_SOURCE."""
    entries = [each for each in values.items(setting, separator=None) if isinstance(each, Mapping)]
    for entry in entries:
        public = {name: value for name, value in entry.items() if name not in _PRIVATE}
        Source({**public, "url": f"http://{NOWHERE}"})
    return [_described(entry) for entry in entries]


def _described(entry: Any) -> Endpoint:
    if isinstance(entry, Endpoint):
        return entry
    fields = entry if isinstance(entry, Mapping) else {"url": entry}
    options = {name: fields.get(name) for name in _COPIED}
    if any(COUNTRY in str(fields.get(name)) for name in _PRIVATE):
        options["country"] = options["country"] or "us"
    return read_entry({**options, "url": NOWHERE})


def dressed(
    stand_ins: list[Endpoint], described: list[Endpoint], policies: Policies
) -> list[Endpoint]:
    """The stand-ins, able to do all that the project asks of its proxies.

    The tiers are dealt out, so that a site can move between them. Each stand-in has every other
    tag, serves any country if the project has countries, and has the highest price of its tier.
    """
    every = (policies.base, *policies.by_site.values())
    tiers = list(dict.fromkeys(tier for policy in every for tier in policy.tiers))
    tags = {tag for each in described for tag in each.tags}.difference(tiers)
    tags.update(*(policy.tags for policy in every))
    country = next((each.country for each in described if each.country), "")
    hands = min(len(stand_ins), len(tiers)) or 1
    pool = []
    for number, stand_in in enumerate(stand_ins):
        own = frozenset(tiers[number % hands :: hands])
        alike = [stand_in, *(each for each in described if not own or own & each.tags)]
        options = {
            "tags": own | tags,
            "price_per_gb": max(each.price_per_gb for each in alike),
            "price_per_request": max(each.price_per_request for each in alike),
        }
        each = stand_in.with_options(options)
        if country and not each.takes_country:
            each = replace(each, password=each.password + COUNTRY, country=country)
        pool.append(each)
    return pool
