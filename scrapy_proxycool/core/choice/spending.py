"""The cap on what one run may spend.

Each lease that is out reserves what it is expected to cost, and none is lent while those would
reach the cap. An estimate that is too high only has the last requests go fewer at a time, whereas
one that is too low breaks the cap. So estimates lean high.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterable

from ..events import BUDGET, Hopeless, Notice, PoolEvent
from ..page import Lease

WARN_AT = 0.8
SURPRISE = 5_000_000  # bytes of an answer that is unlike all those before it
RECENT = 32  # answers of a site
MAX_SITES = 10_000


class _Sizes:
    """What one site's next download may weigh."""

    __slots__ = ("_count", "_recent", "expected")

    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=RECENT)
        self._count = 0
        self.expected = float(SURPRISE)

    def add(self, size: int) -> None:
        self._recent.append(size)
        self._count += 1
        # A small first page may link to large files, which gets less likely with each answer.
        self.expected = max(self._recent) + SURPRISE / (self._count + 1)


_UNSEEN = _Sizes()


class Spending:
    def __init__(self, max_cost: float | None, events: list[PoolEvent]) -> None:
        self._max_cost = max_cost
        self._events = events
        self._spent = 0.0
        self._sizes: OrderedDict[str, _Sizes] = OrderedDict()
        self.is_over = False

    def is_reserved(self, out: Iterable[Lease]) -> bool:
        """Whether some money is left, but these leases are expected to spend it."""
        if self._max_cost is None or self.is_over:
            return False
        reserved = sum(
            lease.endpoint.price(self._sizes.get(lease.page.site, _UNSEEN).expected)
            for lease in out
        )
        return self._spent + reserved >= self._max_cost

    def may_depart(self, lease: Lease, out: Iterable[Lease]) -> bool:
        """Asked again at the last moment, since estimates may have risen while it was queued."""
        if self._max_cost is None or not lease.endpoint.is_priced:
            return True
        under_way = (each for each in out if each.serial and each is not lease)
        return not (self.is_over or self.is_reserved(under_way))

    def add(self, lease: Lease, *, is_whole: bool) -> None:
        """`is_whole`: the site's answer arrived, so the lease's size says what others may be."""
        if (cap := self._max_cost) is None:
            return
        if is_whole:
            self._note_size(lease.page.site, lease.size)
        before, self._spent = self._spent, self._spent + lease.endpoint.price(lease.size)
        spent = f"{self._spent:.4g} of PROXYCOOL_MAX_COST ({cap:g}) is spent"
        if before < WARN_AT * cap <= self._spent:
            self._events.append(Notice(f"{spent}; the spider will close at the cap", warning=True))
        if before < cap <= self._spent:
            self.is_over = True
            self._events.append(Hopeless(BUDGET, spent))

    def _note_size(self, site: str, size: int) -> None:
        self._sizes.setdefault(site, _Sizes()).add(size)
        self._sizes.move_to_end(site)
        if len(self._sizes) > MAX_SITES:
            self._sizes.popitem(last=False)
