"""Proxies that lead a tunnel to the site, or to a server of their own with another certificate."""

import asyncio
import datetime
import ipaddress
import ssl
import threading
from contextlib import suppress
from functools import partial

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HOST = "127.0.0.1"
PEM = serialization.Encoding.PEM


def certificate(name, issuer=None, *, host=HOST, days=1):
    """A certificate and its key. Without a host it is an authority's."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, signing_key = (issuer[0].subject, issuer[1]) if issuer else (subject, key)
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        signer,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - 9 * day,
        now + days * day,
    ).add_extension(x509.BasicConstraints(host is None, None), critical=True)
    if host:
        is_address = host[0].isdigit()
        own = x509.IPAddress(ipaddress.ip_address(host)) if is_address else x509.DNSName(host)
        builder = builder.add_extension(x509.SubjectAlternativeName([own]), critical=False)
    return builder.sign(signing_key, hashes.SHA256()), key


ROOT = certificate("root", host=None)
MIDDLE = certificate("middle", ROOT, host=None)
CHAINS = {
    "true": [certificate("true", MIDDLE), MIDDLE],
    "forged": [certificate("forged")],
    "expired": [certificate("expired", MIDDLE, days=-1), MIDDLE],
}


def trust_root(folder, monkeypatch):
    (folder / "root.pem").write_bytes(ROOT[0].public_bytes(PEM))
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "root.pem"))


class Interceptors:
    """`leads_to(proxy)` names one of CHAINS. The server that has it answers with that name."""

    def __init__(self, folder, count, leads_to, *, scheme="http", true_delay=0.0, keeps_alive=True):
        self.requests = []  # the server's name and the path, in the order of arrival
        self._folder, self._count, self._leads_to, self._scheme = folder, count, leads_to, scheme
        self._true_delay, self._keeps_alive = true_delay, keeps_alive
        self._servers = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._ports = {name: self._listen(partial(self._site, name), name) for name in CHAINS}
        own = "forged" if self._scheme == "https" else None
        ports = [self._listen(partial(self._proxy, number), own) for number in range(self._count)]
        self.urls = [f"{self._scheme}://{HOST}:{port}" for port in ports]
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def pages(self, count, prefix="p"):
        return [f"https://{HOST}:{self._ports['true']}/{prefix}{number}" for number in range(count)]

    def read_by(self, name):
        return [path for server, path in self.requests if server == name]

    def _listen(self, serve, name):
        context = None
        if name:
            chain, path = CHAINS[name], self._folder / f"{name}.pem"
            key = chain[0][1].private_bytes(
                PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
            path.write_bytes(b"".join(each.public_bytes(PEM) for each, _ in chain) + key)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(path)
        server = self._loop.run_until_complete(asyncio.start_server(serve, HOST, 0, ssl=context))
        self._servers.append(server)
        return server.sockets[0].getsockname()[1]

    async def _proxy(self, number, reader, writer):
        with suppress(OSError, EOFError, asyncio.CancelledError):
            await reader.readuntil(b"\r\n\r\n")
            name = self._leads_to(number)
            await asyncio.sleep(self._true_delay if name == "true" else 0)
            from_site, to_site = await asyncio.open_connection(HOST, self._ports[name])
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_pipe(reader, to_site), _pipe(from_site, writer))
        writer.close()

    async def _site(self, name, reader, writer):
        with suppress(OSError, EOFError, asyncio.CancelledError):
            while True:
                # An earlier request's body, which has no spaces, joins the method's name.
                path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
                self.requests.append((name, path))
                await asyncio.sleep(0.02)
                body = f"<html><title>{name} {path}</title></html>"
                close = "" if self._keeps_alive else "Connection: close\r\n"
                head = f"HTTP/1.1 200 OK\r\n{close}Content-Length: {len(body)}\r\n\r\n"
                writer.write((head + body).encode())
        writer.close()

    async def _close(self):
        for server in self._servers:
            server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _pipe(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    finally:
        writer.close()
