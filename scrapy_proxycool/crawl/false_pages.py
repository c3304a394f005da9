"""Leaves samples of false pages in the store, and counts them for each proxy, for the report."""

from __future__ import annotations

from ..classify.flaws import SCRIPT
from ..core.events import FalsePage
from .counters import PendingCounts
from .driver import Driver
from .shelves import Shelves
from .site_notes import SiteNotes

SHELF = "false_pages"
FALSE_PAGES = "false_pages"  # an endpoint's counter
ALTERED = "altered_pages"  # those of them that were the true page, with a script added
MAX_SAMPLES = 5  # for each site, the latest
SAME_START = 30  # characters, beyond which pages of one kind may differ


class FalsePages:
    def __init__(self, shelves: Shelves, counts: PendingCounts, driver: Driver) -> None:
        self._sites, self._counts = SiteNotes(shelves, SHELF), counts
        self.load = self._sites.load
        driver.listen(FalsePage, self._note)

    def _note(self, event: FalsePage) -> None:
        lease = event.lease
        label, site = lease.endpoint.label, lease.page.site
        self._counts.add((label, None), FALSE_PAGES)
        if SCRIPT in event.evidence:
            self._counts.add((label, None), ALTERED)
        new = {"evidence": event.evidence, "text": lease.sample, "endpoint": label}
        others = [each for each in self._sites.notes.get(site, ()) if _kind(each) != _kind(new)]
        self._sites.write(site, [new, *others][:MAX_SAMPLES])


def _kind(sample: dict[str, str]) -> str:
    """By its words, since the evidence against one block page changes as more is seen of it."""
    is_by_words = sample["text"] and SCRIPT not in sample["evidence"]
    return sample["text"][:SAME_START] if is_by_words else sample["evidence"]
