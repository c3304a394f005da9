"""The one server on a metrics port, which the crawls of a process share."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from itertools import chain, count
from typing import ClassVar

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from ..core.values import ConfigError
from .clock import reactor_caller

TIMEOUT = 10.0


class MetricsPort(Collector):
    """It listens from when the first crawl joins until the last one leaves."""

    _open: ClassVar[dict[tuple[str, int], MetricsPort]] = {}

    @classmethod
    def at(cls, address: tuple[str, int]) -> MetricsPort:
        if address not in cls._open:
            cls._open[address] = cls(address)
        return cls._open[address]

    def __init__(self, address: tuple[str, int]) -> None:
        self._address = host, port = address
        self._crawls: dict[str, Callable[[], list[Metric]]] = {}
        self._is_shared = False  # it stays so, or a series would change its name as others end
        self._call_on_reactor = reactor_caller()
        registry = CollectorRegistry(auto_describe=False)
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise ConfigError(f"cannot listen on port {port} of {host}: {error.strerror}") from None

    def join(self, spider: str, collect: Callable[[], list[Metric]]) -> str:
        """Returns the crawl's name here, which has a number if that spider is already running."""
        names = chain([spider], (f"{spider}-{number}" for number in count(2)))
        name = next(each for each in names if each not in self._crawls)
        self._crawls[name] = collect
        self._is_shared |= len(self._crawls) > 1
        return name

    def leave(self, name: str) -> None:
        del self._crawls[name]
        if not self._crawls:
            del self._open[self._address]
            self._server.shutdown()
            self._server.server_close()

    def collect(self) -> list[Metric]:
        """Runs in the server's thread, while only the reactor's may look at a pool."""
        families: Future[list[Metric]] = Future()
        self._call_on_reactor(lambda: families.set_result(self._merged()))
        return families.result(TIMEOUT)

    def _merged(self) -> list[Metric]:
        merged: dict[str, Metric] = {}
        for name, collect in self._crawls.items():
            own = {"spider": name} if self._is_shared else {}
            for family in collect():
                samples = [each._replace(labels=own | each.labels) for each in family.samples]
                family.samples = []
                merged.setdefault(family.name, family).samples += samples
        return list(merged.values())
