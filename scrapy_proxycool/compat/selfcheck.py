"""Installs the hooks on Scrapy's private parts, and refuses to crawl unless each took hold."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import scrapy
from scrapy import signals
from scrapy.crawler import Crawler

from ..core.values import ConfigError


class HookFailed(Exception):
    """Says why a hook would have no effect."""


def override(owner: object, name: str, wrap: Callable[[Any], Any], *callers: object) -> None:
    """Replace a method with `wrap(method)`, unless one of its callers has kept the old one."""
    original = getattr(owner, name)
    for caller in callers:
        for attribute, value in vars(caller).items():
            if inspect.ismethod(value) and value == original and caller is not owner:
                raise HookFailed(
                    f"{type(caller).__name__} keeps {name} as self.{attribute}; "
                    "have it look the method up for each call"
                )
    setattr(owner, name, replacement := wrap(original))
    if getattr(owner, name) is not replacement:
        raise HookFailed(f"{type(owner).__name__}.{name} cannot be replaced")


class SelfCheck:
    """Runs when the spider opens. A request can come sooner, and must then await `run` itself."""

    def __init__(self, crawler: Crawler, *, stops_start: bool = True) -> None:
        self.passed = False
        self._crawler = crawler
        self._stops_start = stops_start
        self._pending: deque[tuple[str, Callable[[], object]]] = deque()
        self._problem: str | None = None
        crawler.signals.connect(self._spider_opened, signals.spider_opened)

    def add(self, purpose: str, install: Callable[..., object], *arguments: object) -> None:
        """Have `install(crawler, *arguments)` called once the engine exists.

        It fails by raising HookFailed, or by missing an attribute. `purpose` completes "cannot".
        A coroutine function may be called again by a request that arrives while it runs.
        """
        self._pending.append((purpose, partial(install, self._crawler, *arguments)))

    async def run(self) -> None:
        while self._pending and not self._problem:
            purpose, install = step = self._pending[0]
            try:
                if inspect.isawaitable(result := install()):
                    await result
            except (HookFailed, AttributeError, TypeError) as error:
                self._problem = (
                    f"scrapy_proxycool cannot {purpose} (Scrapy {scrapy.__version__}): {error}"
                )
            with suppress(ValueError):
                self._pending.remove(step)
        if self._problem:
            raise ConfigError(self._problem)
        self.passed = True

    async def _spider_opened(self) -> None:
        with suppress(ConfigError):
            await self.run()
        if self._problem and self._stops_start:
            # Scrapy only logs what a signal's receiver raises, but starts the engine next.
            engine: Any = self._crawler.engine
            engine.start = engine.start_async = self._refuse

    def _refuse(self, *args: object, **kwargs: object) -> None:
        raise ConfigError(self._problem)
