"""The lab's HTTP: proxies that forward and tunnel, and the one site that they all lead to.

Whatever host a request names, the proxies take it to the lab's site. Nothing leaves the machine.
"""

from __future__ import annotations

import asyncio
import base64
import datetime
import itertools
import ssl
import tempfile
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .faults import Fault, Hit
from .limits import Limit

_GONE = (OSError, ValueError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError)
_HOP_HEADERS = ("proxy-authorization", "proxy-connection")
_DRIP_TICK = 0.05


@dataclass(slots=True)
class _Link:
    """What the site needs to know about the proxy behind a connection."""

    proxy: int | None
    connection: int
    login: str = ""
    announced: Hit | None = None  # a plain request, which the proxy has seen first


@dataclass
class Servers:
    now: Callable[[], float]
    decide: Callable[[Hit], Fault | None]
    page: Callable[[Hit], bytes | None]
    latency: float

    def __post_init__(self) -> None:
        self.hits: list[Hit] = []
        self.limits: list[Limit] = []
        self.site_ports: dict[bool, int] = {}  # by whether they speak TLS
        self._links: dict[object, _Link] = {}
        self._connections = itertools.count()

    async def proxy(self, index: int, reader: StreamReader, writer: StreamWriter) -> None:
        link = _Link(index, next(self._connections))
        upstream: StreamWriter | None = None
        relay = None
        try:
            while True:
                hit, body = await self._receive(link, reader)
                tunnel = hit.method == "CONNECT"
                if hit.fault and hit.fault.at_proxy:
                    if await self._play(hit, reader, writer):
                        continue
                    return
                if upstream is None:
                    from_site, upstream = await asyncio.open_connection(
                        "127.0.0.1", self.site_ports[tunnel]
                    )
                    self._links[upstream.get_extra_info("sockname"), self.site_ports[tunnel]] = link
                    relay = asyncio.create_task(_pipe(from_site, writer))
                if tunnel:
                    writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                    await _pipe(reader, upstream)
                    return
                link.announced = hit
                headers = {k: v for k, v in hit.headers.items() if k not in _HOP_HEADERS}
                upstream.write(_head(f"{hit.method} {hit.path} HTTP/1.1", headers) + body)
        except _GONE:
            pass
        finally:
            writer.close()
            if upstream and relay:
                upstream.close()
                relay.cancel()

    async def site(self, reader: StreamReader, writer: StreamWriter) -> None:
        key = (writer.get_extra_info("peername"), writer.get_extra_info("sockname")[1])
        link = None
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                link = link or self._links.pop(key, None) or _Link(None, next(self._connections))
                if hit := link.announced:
                    await reader.readexactly(int(hit.headers.get("content-length", 0)))
                else:
                    hit, _ = await self._receive(link, reader, head)
                if not await self._play(hit, reader, writer):
                    return
        except _GONE:
            pass
        finally:
            self._links.pop(key, None)
            writer.close()

    async def _receive(
        self, link: _Link, reader: StreamReader, head: bytes = b""
    ) -> tuple[Hit, bytes]:
        seen_by_proxy = not head
        head = head or await reader.readuntil(b"\r\n\r\n")
        first, *lines = head.decode("latin-1").split("\r\n")[:-2]
        method, target, _ = first.split(" ")
        headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        if not target.startswith("/"):
            token = headers.get("proxy-authorization", "").partition(" ")[2]
            link.login = base64.b64decode(token).decode(errors="replace")
        url = urlsplit(target if method != "CONNECT" else "")
        path = url.path + (f"?{url.query}" if url.query else "")
        site = urlsplit(f"//{headers.get('host', target)}").hostname or ""
        hit = Hit(link.proxy, link.login, link.connection, method, site, path, headers, self.now())
        hit.fault = self.decide(hit)
        for limit in self.limits:
            if not (hit.fault and hit.fault.at_proxy):
                limit.apply(hit, seen_by_proxy=seen_by_proxy)
        return hit, body

    async def _play(self, hit: Hit, reader: StreamReader, writer: StreamWriter) -> bool:
        """Answer, or fail to. Returns whether the connection stays open."""
        self.hits.append(hit)
        fault = hit.fault or Fault.answer()
        try:
            if fault.kind == "hang":
                await reader.read()
            elif fault.kind == "garbage":
                writer.write(b"SSH-2.0-lab\r\n\r\n")
            elif fault.kind == "proxy_error" and writer.get_extra_info("ssl_object"):
                pass  # a proxy cannot speak inside a tunnel, only close it
            elif fault.kind not in ("reset", "refuse"):
                return await self._answer(hit, fault, reader, writer)
            return False
        finally:
            hit.end = self.now()

    async def _answer(
        self, hit: Hit, fault: Fault, reader: StreamReader, writer: StreamWriter
    ) -> bool:
        delay = fault.delay if fault.kind == "answer" and fault.delay else self.latency
        if not fault.at_proxy and await _leaves_within(delay, reader):
            return False
        status, body = fault.status, fault.body_for(hit.path) if fault.body_for else fault.body
        if body is None and (body := self.page(hit)) is None:
            status, body = 404 if status == 200 else status, b""
        headers = {"Content-Type": "text/html", "Content-Length": str(len(body))}
        if fault.kind == "cut_off":
            del headers["Content-Length"]
        head = _head(f"HTTP/1.1 {status} Lab", {**headers, **hit.quota, **fault.headers})
        if fault.kind in ("answer", "proxy_error"):
            writer.write(head + (b"" if hit.method == "HEAD" else body))
            return hit.headers.get("connection") != "close"
        if fault.kind == "drip":
            writer.write(head)
            return await _drip(body, fault.delay, reader, writer)
        writer.write(head + body[: len(body) // 2])
        if fault.kind == "stall":
            await reader.read()
        return False


async def _drip(body: bytes, pause: float, reader: StreamReader, writer: StreamWriter) -> bool:
    """`pause` is for each byte. Returns whether the client stayed to the end."""
    step = max(1, round(_DRIP_TICK / pause))
    for start in range(0, len(body), step):
        if start and await _leaves_within(step * pause, reader):
            return False
        writer.write(body[start : start + step])
    return True


async def _leaves_within(seconds: float, reader: StreamReader) -> bool:
    """Wait, but only as long as the client does, so that a hit ends when it is abandoned."""
    while seconds > 0 and not (reader.at_eof() or reader.exception()):
        await asyncio.sleep(min(seconds, _DRIP_TICK))
        seconds -= _DRIP_TICK
    return seconds > 0


async def _pipe(reader: StreamReader, writer: StreamWriter) -> None:
    with suppress(*_GONE):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()


def _head(first_line: str, headers: dict[str, str]) -> bytes:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode("latin-1")


def self_signed_context() -> ssl.SSLContext:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "proxycool lab")])
    today, week = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=7)
    builder = x509.CertificateBuilder().subject_name(name).issuer_name(name)
    builder = builder.public_key(key.public_key()).serial_number(x509.random_serial_number())
    builder = builder.not_valid_before(today - week).not_valid_after(today + week)
    pem = serialization.Encoding.PEM
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lab.pem")
        path.write_bytes(
            builder.sign(key, hashes.SHA256()).public_bytes(pem)
            + key.private_bytes(
                pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
        )
        context.load_cert_chain(path)
    return context
