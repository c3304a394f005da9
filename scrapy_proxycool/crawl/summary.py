"""The wording of the summaries: who is held back, what was given up, and what it all cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from ..core.events import GiveUp, Reason, SiteStatus
from ..core.pool import Page
from .ledger import NO_TIER, Account, Ledger, money

NAMED = 5  # sites in one summary
MAX_LOSSES = 1000  # at twice this many, the smaller half are forgotten


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def worst_first(sites: Iterable[SiteStatus]) -> list[SiteStatus]:
    return sorted(
        sites,
        key=lambda each: (not each.is_held_back, -each.waiting, -each.stalled_for, each.site),
    )


def held_back(sites: Iterable[SiteStatus]) -> Iterator[str]:
    held = worst_first(each for each in sites if each.is_held_back)
    yield from map(_describe, held[:NAMED])
    if rest := held[NAMED:]:
        waiting = counted(sum(each.waiting for each in rest), "page")
        yield f"Also held back or paced: {counted(len(rest), 'more site')}, with {waiting} waiting"


def _describe(site: SiteStatus) -> str:
    head = f"paced to {site.pace:.3g} requests a second" if site.pace else "held back"
    parts = [
        f"{counted(site.waiting, 'page')} waiting for {site.waiting_for}" if site.waiting else "",
        f"{counted(site.routes_cooling, 'route')} cooling" if site.routes_cooling else "",
        f"tier {site.tier}" if site.tier else "",
        f"nothing served for {site.stalled_for:.0f}s" if site.stalled_for >= 1 else "",
        f"last failure {site.cause or 'unclassified'} ({site.evidence})" if site.evidence else "",
        "" if site.next_try is None else f"next try in {site.next_try:.1f}s",
    ]
    details = "; ".join(filter(None, parts)) or "no page is waiting"
    return f"Site {site.site} is {head}: {details}"


class Losses:
    """The requests that were given up, by site and reason."""

    def __init__(self) -> None:
        self._reasons: Counter[Reason] = Counter()
        self._counts: Counter[tuple[str, Reason]] = Counter()
        self._latest: dict[tuple[str, Reason], str] = {}

    def add(self, page: Page, why: GiveUp) -> None:
        if len(self._counts) >= 2 * MAX_LOSSES:
            self._counts = Counter(dict(self._counts.most_common(MAX_LOSSES)))
            self._latest = {key: self._latest[key] for key in self._counts}
        key = (page.site, why.reason)
        self._reasons[why.reason] += 1
        self._counts[key] += 1
        if page.attempts:
            last = page.attempts[-1]
            failure = f"last failure {last.cause or 'unclassified'} ({last.evidence})"
            self._latest[key] = f"{why.message}; {failure}"
        else:
            self._latest.setdefault(key, why.message)

    def lines(self) -> Iterator[str]:
        if not (total := self._reasons.total()):
            return
        reasons = ", ".join(f"{each.value}: {n:,}" for each, n in self._reasons.most_common())
        yield f"Gave up {counted(total, 'request')} in all ({reasons})"
        for key, count in self._counts.most_common(NAMED):
            yield f"Gave up {counted(count, 'request')} to {key[0]}: {self._latest[key]}"


def spending(ledger: Ledger) -> Iterator[str]:
    total = ledger.total
    if not total.cost:
        return
    yield f"Cost in all: {_spent(total)}"
    if set(ledger.tiers) != {NO_TIER}:
        for tier, account in ledger.tiers.items():
            which = f"of the tier {tier}" if tier else "outside the tiers"
            yield f"Cost {which}: {_spent(account)}"
    sites = ledger.dearest_sites(NAMED + 1)
    named = list(sites.items())[:NAMED]
    for site, account in named:
        yield f"Cost of the site {site}: {_spent(account)}"
    if len(sites) > NAMED:
        rest = total.cost - sum(account.cost for _, account in named)
        yield f"Cost of the other sites: {money(rest)}"


def _spent(account: Account) -> str:
    each = account.cost_per_thousand
    return (
        f"{money(account.cost)} for {account.bytes / 1e6:,.2f} MB and "
        f"{counted(account.pages, 'good page')}"
        + ("" if each is None else f", or {money(each)} a thousand")
        + f"; {account.wasted_share:.0%} wasted"
    )
