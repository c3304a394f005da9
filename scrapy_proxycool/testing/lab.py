"""The lab as its users see it. Its servers run in a thread of their own."""

from __future__ import annotations

import asyncio
import math
import socket
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from scrapy import Spider

from .crawl import Crawl
from .faults import Fault, Hit
from .limits import Limit
from .meter import MeteredProtocol, Traffic
from .pages import true_page
from .servers import Servers, self_signed_context

PASSWORD = "lab-s3cret"


@dataclass(frozen=True, slots=True)
class _Rule:
    fault: Fault
    proxies: Collection[int] | None
    site: str | None
    start: float
    until: float

    def covers(self, proxy: int | None, time: float) -> bool:
        return self.start <= time < self.until and (self.proxies is None or proxy in self.proxies)


class Lab:
    """Use as a context manager. Times are seconds since the first request that the lab saw.

    `pages` maps paths to bodies, or is a folder of saved pages; any other path gets a generated
    page. `script` is asked about every request, and may return a Fault.
    """

    def __init__(
        self,
        *,
        proxies: int = 4,
        sites: int = 1,
        latency: float = 0.01,
        pages: Mapping[str, str | bytes] | Path | None = None,
        script: Callable[[Hit], Fault | None] | None = None,
    ) -> None:
        self.pages = pages or {}
        self.script = script
        self.hosts = [f"127.0.{number // 250}.{number % 250 + 1}" for number in range(sites)]
        self._size = proxies
        self._traffic = [Traffic() for _ in range(proxies)]
        self._rules: list[_Rule] = []
        self._started: float | None = None
        self._servers = Servers(self.now, self._decide, self._page, latency)
        self._ports: dict[tuple[str, bool], int] = {}
        self._proxy_ports: list[int] = []
        self._listeners: dict[object, asyncio.Server | socket.socket] = {}
        self._crawls: list[Crawl] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="lab", daemon=True)

    def __enter__(self) -> Lab:
        self._thread.start()
        self._run(self._open())
        return self

    def __exit__(self, *exc_info: object) -> None:
        for crawl in self._crawls:
            crawl.kill()
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def proxy_urls(self) -> list[str]:
        return [
            f"http://user{index}:{PASSWORD}@127.0.0.1:{port}"
            for index, port in enumerate(self._proxy_ports)
        ]

    @property
    def hits(self) -> list[Hit]:
        return list(self._servers.hits)

    @property
    def traffic(self) -> list[Traffic]:
        """The bytes that have passed between each proxy and its clients."""
        return [replace(each) for each in self._traffic]

    def url(self, path: str = "/", *, site: int = 0, scheme: str = "http") -> str:
        host = self.hosts[site]
        return f"{scheme}://{host}:{self._ports[host, scheme == 'https']}{path}"

    def now(self) -> float:
        return 0.0 if self._started is None else time.monotonic() - self._started

    def fail(
        self,
        fault: Fault,
        *,
        proxies: Collection[int] | None = None,
        site: int | None = None,
        start: float = 0.0,
        until: float = math.inf,
    ) -> None:
        """Apply a fault to some proxies (default: all), for one site (default: all), for a time."""
        rule = _Rule(fault, proxies, None if site is None else self.hosts[site], start, until)
        self._rules.append(rule)
        if fault.kind == "refuse":
            self._run(self._apply_refusal(rule))

    def limit(
        self,
        requests: int,
        seconds: float = 1.0,
        *,
        per: str = "address",
        penalty: float = 0.0,
        headers: str | None = None,
        site: int | None = None,
        start: float = 0.0,
        until: float = math.inf,
    ) -> None:
        """Answer 429 past so many requests in so many seconds, per address, site or account."""
        host = None if site is None else self.hosts[site]
        limit = Limit(requests, seconds, per, penalty, headers, host, start, until)
        # A request meets the proxy's limit before the site's.
        self._servers.limits = sorted(
            [*self._servers.limits, limit], key=lambda each: each.per != "account"
        )

    def heal(self) -> None:
        """Remove every fault given to `fail`, and every limit."""
        self._rules, self._servers.limits = [], []
        self._run(self._update_ports())

    def start(
        self, spider: type[Spider], settings: Mapping[str, Any] | None = None, **arguments: Any
    ) -> Crawl:
        """Start a spider in its own process, on the project's settings and the lab's proxies."""
        self._crawls.append(Crawl(spider, self.proxy_urls, settings or {}, arguments))
        return self._crawls[-1]

    def crawl(
        self, spider: type[Spider], settings: Mapping[str, Any] | None = None, **arguments: Any
    ) -> Crawl:
        """Like `start`, but waits for the crawl to end."""
        return self.start(spider, settings, **arguments).wait()

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _decide(self, hit: Hit) -> Fault | None:
        if self._started is None:
            self._started = time.monotonic()
            for rule in self._rules:
                self._schedule_ports(rule)
        for rule in self._rules:
            if rule.covers(hit.proxy, hit.start) and rule.site in (None, hit.site):
                return rule.fault
        return self.script(hit) if self.script else None

    def _page(self, hit: Hit) -> bytes | None:
        path = hit.path.partition("?")[0]
        if isinstance(self.pages, Path):
            file = (self.pages / path.lstrip("/")).resolve()
            for each in (file, file / "index.html", Path(f"{file}.html")):
                if each.is_relative_to(self.pages.resolve()) and each.is_file():
                    return each.read_bytes()
        elif (body := self.pages.get(hit.path, self.pages.get(path))) is not None:
            return body.encode() if isinstance(body, str) else body
        return None if path == "/robots.txt" else true_page(hit.path)

    async def _open(self) -> None:
        self._switching = asyncio.Lock()
        context = self_signed_context()
        for host in self.hosts:
            for tls in (False, True):
                server = await asyncio.start_server(
                    self._servers.site, host, 0, ssl=context if tls else None, backlog=512
                )
                self._listeners[host, tls] = server
                self._ports[host, tls] = server.sockets[0].getsockname()[1]
                self._servers.site_ports.setdefault(tls, self._ports[host, tls])
        for index in range(self._size):
            self._listeners[index] = bound = _bind(0)
            self._proxy_ports.append(bound.getsockname()[1])
        await self._update_ports()

    async def _apply_refusal(self, rule: _Rule) -> None:
        if self._started is not None:
            self._schedule_ports(rule)
        await self._update_ports(rule.proxies)

    def _schedule_ports(self, rule: _Rule) -> None:
        def update() -> None:
            asyncio.run_coroutine_threadsafe(self._update_ports(rule.proxies), self._loop)

        for moment in (rule.start, rule.until):
            if rule.fault.kind == "refuse" and self.now() < moment < math.inf:
                self._loop.call_later(moment - self.now() + 0.001, update)

    async def _update_ports(self, proxies: Collection[int] | None = None) -> None:
        """A port that is bound but not listening refuses connections, and stays ours."""
        async with self._switching:
            refusals = [
                rule for rule in self._rules if rule.fault.kind == "refuse" and not rule.site
            ]
            for index in range(self._size) if proxies is None else proxies:
                listener = self._listeners[index]
                closed = any(rule.covers(index, self.now()) for rule in refusals)
                if closed and isinstance(listener, asyncio.Server):
                    listener.close()
                    self._listeners[index] = _bind(self._proxy_ports[index])
                elif not closed and isinstance(listener, socket.socket):
                    serve = partial(self._servers.proxy, index)
                    protocol = partial(MeteredProtocol, serve, self._traffic[index])
                    self._listeners[index] = await self._loop.create_server(
                        protocol, sock=listener, backlog=512
                    )

    async def _close(self) -> None:
        for listener in self._listeners.values():
            listener.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _bind(port: int) -> socket.socket:
    # asyncio turns Nagle's delay off only on sockets that name their protocol.
    bound = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.bind(("127.0.0.1", port))
    return bound
