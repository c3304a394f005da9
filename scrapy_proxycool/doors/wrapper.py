"""What the wrappers share: they can be found, and they pass for what they wrap."""

from __future__ import annotations

from typing import Any, TypeVar

from scrapy.crawler import Crawler

_ROLL_CALL = object()  # a signal, which each of a crawl's wrappers answers with itself
_W = TypeVar("_W", bound="Wrapper")


class Wrapper:
    """Others look at these components: scrapy-playwright's memory extension, the telnet console."""

    wrapped: Any = None

    def __init__(self, crawler: Crawler, wrapped: Any) -> None:
        self.wrapped = wrapped
        crawler.signals.connect(self._answer, _ROLL_CALL)

    @classmethod
    def all_in(cls: type[_W], crawler: Crawler) -> list[_W]:
        answers = crawler.signals.send_catch_log(_ROLL_CALL)
        return [each for _, each in answers if isinstance(each, cls)]

    def _answer(self) -> Wrapper:
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self if self.wrapped is None else self.wrapped)
