"""Where in its list each proxy stands."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence, Set

from ..core.endpoint import Endpoint


class Places:
    """One number for each endpoint, and text only on request, since lists may hold millions."""

    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        numbers: Iterable[int],
        unit: str = "entry",
        pages: Sequence[int] = (),
    ) -> None:
        self._endpoints, self._numbers = endpoints, array("L", numbers)
        self._unit, self._pages = unit, pages

    def find(self, wanted: Set[Endpoint]) -> Iterator[tuple[Endpoint, str]]:
        """Each of these that is listed, with words such as "line 7" or "page 2, entry 3"."""
        hosts = {each.host for each in wanted}  # far quicker to look up than an endpoint
        for endpoint, number in zip(self._endpoints, self._numbers, strict=True):
            if endpoint.host in hosts and endpoint in wanted:
                yield endpoint, self._words(number)

    def _words(self, number: int) -> str:
        if len(self._pages) < 2:
            return f"{self._unit} {number}"
        page = bisect_left(self._pages, number)
        return f"page {page}, {self._unit} {number - self._pages[page - 1]}"
