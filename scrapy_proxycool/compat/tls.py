"""Shows us each certificate that a handler accepts unchecked, before the request is written."""

from __future__ import annotations

import ssl
from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeAlias

from OpenSSL import crypto
from scrapy.crawler import Crawler
from twisted.internet.interfaces import IHandshakeListener
from twisted.protocols.tls import TLSMemoryBIOProtocol
from twisted.python.failure import Failure
from zope.interface import alsoProvides  # type: ignore[import-untyped]

from .wrappers import download_handler

Chain: TypeAlias = tuple[bytes, ...]  # in DER, the server's own certificate first
Check: TypeAlias = Callable[[Chain], bool]  # whether the request may be written

certificate_check: ContextVar[Check | None] = ContextVar("certificate_check", default=None)


class CertificateRefused(ssl.SSLError):
    """The connection was dropped before the request was written."""

    reason = "CERTIFICATE_REFUSED"  # which asyncio reads on Python 3.10


# The default handler


def accepts_any_certificate(handler: Any) -> bool:
    """Whether it has Scrapy's own context factory, with verification off."""
    factory = getattr(handler, "_contextFactory", None)
    return (
        type(factory).__module__ == "scrapy.core.downloader.contextfactory"
        and type(factory).__name__.endswith("ScrapyClientContextFactory")
        and not getattr(factory, "_verify_certificates", False)
    )


def check_connection(connection: Any, check: Check) -> Any:
    """Check a connection of Twisted's pool now, or else as its handshake ends."""
    transport = getattr(connection, "_clientProtocol", connection).transport
    tls: Any = transport if isinstance(transport, TLSMemoryBIOProtocol) else transport.protocol

    def passes() -> bool:
        if "proxycool_chain" not in vars(tls):
            chain = tls.getHandle().get_peer_cert_chain() or ()
            tls.proxycool_chain = tuple(
                crypto.dump_certificate(crypto.FILETYPE_ASN1, each) for each in chain
            )
        if not (is_accepted := check(tls.proxycool_chain)):
            tls.failVerification(Failure(CertificateRefused()))  # type: ignore[no-untyped-call]
        return is_accepted

    if not tls._handshakeDone:  # Twisted holds the request back until it has called this
        tls.wrappedProtocol.handshakeCompleted = passes
        alsoProvides(tls.wrappedProtocol, IHandshakeListener)
    elif not passes():
        raise CertificateRefused
    return connection


# The aiohttp and httpx handlers


class _CheckedSSLObject(ssl.SSLObject):
    """Both libraries write a request from its own task, so the context says whose it is."""

    _is_to_proxy: bool | None = None
    _asked: Check | None = None
    _is_refused = False

    @cached_property
    def _chain(self) -> Chain:
        chain = self._sslobj.get_unverified_chain() or ()  # type: ignore[attr-defined]
        return tuple(ssl.PEM_cert_to_DER_cert(each.public_bytes()) for each in chain)

    def write(self, data: Any) -> int:
        if self._is_to_proxy is None:  # an https:// proxy's certificate is not the site's
            self._is_to_proxy = data[:8] == b"CONNECT "
        check = certificate_check.get()
        if check and check is not self._asked and not (self._is_to_proxy or self._is_refused):
            self._asked, self._is_refused = check, not check(self._chain)
        if self._is_refused:  # for good, since asyncio may try again from outside that task
            raise CertificateRefused
        return super().write(data)


def check_ssl_objects(crawler: Crawler, scheme: str) -> None:
    context = getattr(download_handler(crawler, scheme), "_ssl_context", None)
    if isinstance(context, ssl.SSLContext) and context.verify_mode == ssl.CERT_NONE:
        context.sslobject_class = _CheckedSSLObject
