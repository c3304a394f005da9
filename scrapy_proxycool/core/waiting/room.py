"""Pages that wait for a lease, kept by what they wait for so that none is asked in vain."""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from functools import partial

from ..choice.wait import Block, Wait
from ..events import GiveUp
from ..page import Lease, Page, Purpose
from ..records import Breaker
from ..timers import Timers

# A freed endpoint can help only one of the sites that wait for it, so a few are asked in turn.
SITES_PER_ROUND = 4
_ANY_ENDPOINT, _SOME_ENDPOINT, _NEW_ENDPOINT = object(), object(), object()

Issue = Callable[[Page, float, bool], Lease | Wait | GiveUp]


class Lane:
    """Pages that can take the same endpoints. Retries go first, while their evidence is fresh."""

    __slots__ = ("block", "fresh", "key", "retries", "until")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.retries: dict[Page, None] = {}
        self.fresh: dict[Page, None] = {}
        self.block: Block | None = None
        self.until: float | None = None

    def __len__(self) -> int:
        return len(self.retries) + len(self.fresh)

    def __iter__(self) -> Iterator[Page]:
        return itertools.chain(self.retries, self.fresh)


class WaitingRoom:
    def __init__(
        self, timers: Timers, issue: Issue, answer: Callable[[Page, Lease | GiveUp, float], None]
    ) -> None:
        self._issue = issue
        self._answer = answer
        self.lanes: dict[Hashable, Lane] = {}
        self._blocked: dict[Block, OrderedDict[Lane, None]] = {}
        self._by_topic: dict[object, OrderedDict[Block, None]] = {}
        self._due: dict[Block, None] = {}
        self._timers = timers

    @property
    def blocks(self) -> list[Block]:
        return list(self._blocked)

    def enter(self, page: Page, now: float) -> Lane:
        lane = self.lanes.get(key := page.lane)
        if lane is None:
            lane = self.lanes[key] = Lane(key)
        # One that keeps failing lets others go first, to have something to be compared with.
        is_urgent = (
            page.doubts and len(page.standing_doubts) < 2
        ) or page.purpose is not Purpose.WORK
        (lane.retries if is_urgent else lane.fresh)[page] = None
        # Behind others it has no better chance, unless it makes a better probe.
        if len(lane) == 1 or is_urgent or (page.safe and len(lane.fresh) == 1):
            self._advance(lane, now)
        return lane

    def leave(self, page: Page) -> bool:
        lane = self.lanes.get(page.lane)
        if lane is None or (page not in lane.retries and page not in lane.fresh):
            return False
        del (lane.retries if page in lane.retries else lane.fresh)[page]
        if not lane:
            self._move(lane, None)
            del self.lanes[lane.key]
            self._timers.cancel(lane)
        return True

    def stir(self, breaker: Breaker, *, widely: bool = False) -> None:
        """Note that a site, route or endpoint may have room. `widely`: it is new to service."""
        topics, due = self._by_topic, self._due
        if not topics:
            return
        if breaker.site is not None:
            due.update(topics.get(breaker.site, ()))
            return
        due.update(topics.get(("endpoint", breaker.label), ()))
        due.update(topics.get(_ANY_ENDPOINT, ()))
        if widely:
            due.update(topics.get(_NEW_ENDPOINT, ()))
        if sites := topics.get(_SOME_ENDPOINT):
            for block in list(itertools.islice(sites, SITES_PER_ROUND)):
                sites.move_to_end(block)
                due[block] = None

    def stir_all(self) -> None:
        self._due.update(dict.fromkeys(self._blocked))

    def _wake(self, block: Block, now: float) -> None:
        self._due[block] = None

    def serve(self, now: float) -> None:
        """Give a lease to every page that can now have one."""
        while self._due:
            block = next(iter(self._due))
            del self._due[block]
            # What still blocks one lane blocks all those behind it.
            while (lanes := self._blocked.get(block)) and self._advance(next(iter(lanes)), now):
                pass

    def _advance(self, lane: Lane, now: float) -> bool:
        """Try the lane's first page. Returns False if the same thing still blocks it."""
        page = next(iter(lane))
        probe = page if page.suits_a_probe else self._best_probe(lane, page)
        result = self._issue(page, now, probe is page)
        if isinstance(result, Wait) and probe is not page:
            page, result = probe, self._issue(probe, now, True)
        if isinstance(result, Wait):
            has_moved = result.block != lane.block
            self._move(lane, result.block)
            lane.until = None if result.until == math.inf else result.until
            if lane.until is not None:
                wake = partial(self._wake, result.block)
                self._timers.no_later_than(result.block, lane.until, wake)
            return has_moved
        self.leave(page)
        if lane and lane.block:
            self._blocked[lane.block].move_to_end(lane)
            self._due[lane.block] = None
        self._answer(page, result, now)
        return True

    def _best_probe(self, lane: Lane, first: Page) -> Page:
        safe = (page for page in lane if page.safe)
        return next((page for page in lane.fresh if page.suits_a_probe), None) or next(safe, first)

    def _move(self, lane: Lane, block: Block | None) -> None:
        if block == lane.block:
            return
        if old := lane.block:
            del self._blocked[old][lane]
            if not self._blocked[old]:
                del self._blocked[old]
                self._timers.cancel(old)
                for topic in _topics(old):
                    del self._by_topic[topic][old]
                    if not self._by_topic[topic]:
                        del self._by_topic[topic]
        if block:
            if block not in self._blocked:
                self._blocked[block] = OrderedDict()
                for topic in _topics(block):
                    self._by_topic.setdefault(topic, OrderedDict())[block] = None
            self._blocked[block][lane] = None
            # Pages are waiting for what a control will show.
            self._blocked[block].move_to_end(lane, last=next(iter(lane)).purpose is Purpose.WORK)
        lane.block = block


def _topics(block: Block) -> list[object]:
    """What has to stir for the block to lift."""
    if block.site is None:
        return [_ANY_ENDPOINT]
    if block.label is not None:
        return [block.site, ("endpoint", block.label)]
    if block.detail is None:
        return [block.site]
    return [block.site, _NEW_ENDPOINT, *[_SOME_ENDPOINT] * block.is_shared]
