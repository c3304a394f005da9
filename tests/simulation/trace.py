"""All that a crawl was seen to do."""

from collections import Counter
from dataclasses import dataclass, field

from .world import Page, Visit, World


@dataclass(frozen=True)
class Ending:
    """A call of a page's callback or errback."""

    page: Page
    time: float
    body: bytes | None = None
    error: str | None = None
    status: int = 200

    @property
    def right(self):
        return (self.status, self.body) in (self.page.moved_to or self.page).true_answers


@dataclass(frozen=True)
class Change:
    """A `state_changed` signal."""

    time: float
    address: str | None
    site: str | None
    state: str


@dataclass
class Trace:
    world: World
    visits: list[Visit] = field(default_factory=list)  # in order of their starts
    endings: list[Ending] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    session_moves: Counter = field(default_factory=Counter)
    log: list[str] = field(default_factory=list)
    exceptions: list[BaseException] = field(default_factory=list)  # logged, or sent to errbacks
    close_reason: str | None = None

    @property
    def seconds(self):
        return max((ending.time for ending in self.endings), default=0.0)

    @property
    def refusals(self):
        return [visit for visit in self.visits if visit.reply.status in (403, 429)]

    @property
    def cost(self):
        return sum(visit.cost for visit in self.visits)

    @property
    def lost(self):
        """The pages that could be had, and that the spider did not get."""
        right = {ending.page for ending in self.endings if ending.right}
        return [page for page in self.world.pages if page.fetchable and page not in right]
