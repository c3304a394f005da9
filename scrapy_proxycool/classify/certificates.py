"""Whether a certificate is valid for a host, by the system's trust store."""

from __future__ import annotations

from functools import cache, lru_cache

from OpenSSL import SSL, crypto
from service_identity import CertificateError, VerificationError
from service_identity.cryptography import verify_certificate_hostname, verify_certificate_ip_address
from twisted.internet.abstract import isIPAddress, isIPv6Address

from ..compat.tls import Chain


@cache
def _system_trust() -> SSL.Context:
    """As Scrapy's own verification loads it, which honours SSL_CERT_FILE and SSL_CERT_DIR."""
    context = SSL.Context(SSL.TLS_CLIENT_METHOD)
    context.set_default_verify_paths()
    return context


@lru_cache(maxsize=256)
def verifies(chain: Chain, host: str) -> bool:
    store = _system_trust().get_cert_store()
    assert store
    is_address = isIPAddress(host) or isIPv6Address(host)
    verify_name = verify_certificate_ip_address if is_address else verify_certificate_hostname
    try:
        leaf, *others = (crypto.load_certificate(crypto.FILETYPE_ASN1, each) for each in chain)
        crypto.X509StoreContext(store, leaf, others).verify_certificate()
        verify_name(leaf.to_cryptography(), host)
    except (
        ValueError,
        crypto.Error,
        crypto.X509StoreContextError,
        CertificateError,
        VerificationError,
    ):
        return False
    return True
