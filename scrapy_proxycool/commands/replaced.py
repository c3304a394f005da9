"""Finds what a spider or a site loses of a wider policy, since one list replaces another."""

from __future__ import annotations

from collections.abc import Iterator

from ..core.policy import Policies, Policy
from ..core.values import plain

# Those that people expect to add up. `tags` and `tiers` are stated in order to choose others.
_LISTS = ("ban_patterns", "ok_patterns", "ban_statuses")
# Scrapy itself replaces a dict in the settings with the one in `custom_settings`.
_TABLES = ("sites", "causes")


def replacements(project: Policies, spider: Policies) -> Iterator[str]:
    for name in (*_LISTS, *_TABLES):
        if lost := _lost(name, project.base, spider.base):
            yield _warning(f"{name} in {spider.origins.get(name, 'custom_settings')}", lost)
    for host, entry in spider.base.sites.items():
        for name in _LISTS:
            if name not in entry:
                continue
            # A site's statuses are stated to say which are no ban there, so only patterns add up.
            wider = [project.by_site[host]] if name in project.base.sites.get(host, ()) else []
            if name != "ban_statuses":
                wider.append(spider.for_site(host.partition(".")[2]))
            lost = [item for each in wider for item in _lost(name, each, spider.by_site[host])]
            if lost:
                yield _warning(f"{name} for {host}", list(dict.fromkeys(lost)))


def _lost(name: str, wider: Policy, narrower: Policy) -> list[object]:
    if name not in wider.stated:
        return []
    kept = plain(getattr(narrower, name))
    return [each for each in plain(getattr(wider, name)) if each not in kept]


def _warning(what: str, lost: list[object]) -> str:
    return f"{what} replaces the wider value and leaves out {lost}; repeat there what should stay"
