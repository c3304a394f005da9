"""Counts the bytes on a proxy's client sockets, below HTTP and TLS, as a provider's meter would."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, cast


@dataclass(slots=True)
class Traffic:
    up: int = 0  # from the clients to the proxy
    down: int = 0

    @property
    def total(self) -> int:
        return self.up + self.down


class MeteredProtocol(asyncio.StreamReaderProtocol):
    def __init__(
        self,
        serve: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]],
        traffic: Traffic,
    ) -> None:
        super().__init__(asyncio.StreamReader(), serve)
        self._traffic = traffic

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        metered = _MeteredTransport(cast(asyncio.Transport, transport), self._traffic)
        super().connection_made(cast(asyncio.Transport, metered))

    def data_received(self, data: bytes) -> None:
        self._traffic.up += len(data)
        super().data_received(data)


@dataclass
class _MeteredTransport:
    transport: asyncio.Transport
    traffic: Traffic

    def __getattr__(self, name: str) -> Any:
        return getattr(self.transport, name)

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.traffic.down += len(data)
        self.transport.write(data)
