"""Why no endpoint on the list could ever carry a page."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..endpoint import COUNTRY
from ..page import Page
from .rings import Rings


def why_none_suits(page: Page, rings_of: Callable[[Page, str | None], Rings]) -> str:
    kind = page.kind
    anywhere = replace(page, kind=kind._replace(country="", spare_country="any"))
    elsewhere = [rings_of(anywhere, tier) for tier in page.policy.tiers or (None,)]
    tags = sorted(kind.tags) or list(page.policy.tiers)
    if not any(each.size for each in elsewhere):
        return f"no proxy that its handler can use has the tags {tags}"
    if not kind.country:
        return (
            f"it names no country, and every proxy that it could use has {COUNTRY}; give the "
            "request a country, or the proxy a default one"
        )
    known = ", ".join(sorted({country for each in elsewhere for country in each.countries}))
    which = f"proxy with the tags {tags}" if tags else "proxy"
    others = f"the countries are {known}" if known else "none has a country"
    return f"no {which} is in the country {kind.country!r}; {others}"
