"""Keeps requests from proxies that end TLS themselves, and their pages from the spider.

Scrapy accepts any certificate, and so do we until a site's has verified through some exit. From
then on, one that does not verify is taken for the proxy's. Time alone never changes that. Only
exits that agree do, while no connection to the site verifies: see `_Site.has_gone_bad`.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from scrapy.utils.httpobj import urlparse_cached

from ..classify.certificates import verifies
from ..compat.tls import Chain, certificate_check
from ..core.endpoint import Endpoint
from ..core.outcome import Outcome, Reach, Sign
from ..core.recent import Recent
from ..core.states import Cause, Phase
from ..handlers.transfer import Transfer
from .clock import Clock, sleep

logger = logging.getLogger(__name__)

INTERCEPTED = Outcome(
    Sign.PROXY_FAILED,
    Cause.CONNECTION,
    Phase.TLS,
    "TLS intercepted: the certificate is not the site's",
    Reach.HANDSHAKE,
)
# The proxy has read this request, and may have passed it on.
INTERCEPTED_EARLIER = replace(INTERCEPTED, reach=Reach.SITE)

MAX_SITES = 10_000
MAX_EXITS = 32  # remembered for each site
# A site's first answers over unverified connections wait for the other handshakes, so long each.
WAITING_ANSWERS, WAIT, _TICK = 32, 2.0, 0.02
# A bad certificate is the site's own once so many honest exits have shown it. If it lasts for so
# many seconds, one will do, or else so many exits of any kind, in case the honest ones have gone.
HONEST_WITNESSES, PERSISTENCE, ANY_WITNESSES = 3, 60.0, 16

_INTERCEPTS = (
    "%(proxy)s intercepts TLS: its certificate for %(site)s does not verify, though the site's "
    "does. Such proxies are sent no requests. If it is meant to, mark it as rotating or add its "
    "authority to SSL_CERT_FILE"
)
_GATEWAY = (
    "The gateway %(proxy)s shows no certificate that verifies, so it may end TLS itself. It stays "
    "in use, and could read or alter pages"
)
_BAD_SITE = (
    "The certificate of %(site)s does not verify through %(proxy)s. Such sites are crawled all "
    "the same, but until one verifies, a proxy could read or alter its pages"
)


class _Refusal(NamedTuple):
    leaf: int
    label: str
    at: float


@dataclass(slots=True)
class _Site:
    """Certificates are kept as hashes, which Python salts anew in each process."""

    verified: int | None = None  # the latest certificate that did
    excused: int | None = None  # a bad one that has since proved to be the site's own
    # The endpoints through which it has verified.
    honest: deque[str] = field(default_factory=partial(deque, maxlen=MAX_EXITS))
    refusals: list[_Refusal] = field(default_factory=list)  # since a connection last verified
    connecting: set[Transfer] = field(default_factory=set)
    waits_left: int = WAITING_ANSWERS

    def note_verified(self, leaf: int, label: str) -> None:
        self.verified, self.excused = leaf, None
        self.refusals.clear()
        if label not in self.honest:
            self.honest.append(label)

    def has_gone_bad(self, new: _Refusal) -> bool:
        """Note a bad certificate, and say whether it must be the site's own after all."""
        if not any((each.leaf, each.label) == (new.leaf, new.label) for each in self.refusals):
            self.refusals = [*self.refusals[1 - MAX_EXITS :], new]
        alike = [each for each in self.refusals if each.leaf == new.leaf]
        honest = [each for each in alike if each.label in self.honest]
        witnesses = alike if len(alike) >= ANY_WITNESSES else honest
        has_lasted = bool(witnesses) and new.at - witnesses[0].at >= PERSISTENCE
        return has_lasted or len(honest) >= HONEST_WITNESSES


class Interception:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._sites: Recent[str, _Site] = Recent(MAX_SITES)
        self._tunnelling: set[str] = set()  # gateways through which some certificate has verified
        self._said: set[str] = set()

    @contextmanager
    def watching(self, transfer: Transfer) -> Iterator[None]:
        """Have each connection that the download takes checked before it is written to."""
        if not transfer.request.url.startswith("https"):
            yield
            return
        site = self._site(transfer)
        site.connecting.add(transfer)
        certificate_check.set(partial(self._check, site, transfer))
        try:
            yield
        finally:
            certificate_check.set(None)
            site.connecting.discard(transfer)

    async def is_forged(self, transfer: Transfer) -> bool:
        """Whether the answer came over a connection that would be refused by now."""
        if transfer.bad_certificate is None:
            return False
        site, endpoint = self._site(transfer), transfer.endpoint
        if self._may_yet_be_refused(site, endpoint) and site.waits_left and site.connecting:
            site.waits_left -= 1
            transfer.answered_at = now = transfer.now()  # the wait is not the proxy's time
            others = set(site.connecting)
            while others & site.connecting and transfer.now() < now + WAIT:
                await sleep(self._clock, _TICK)
                if not self._may_yet_be_refused(site, endpoint):
                    break
        if self._refuses(site, endpoint, transfer.bad_certificate):
            self._say(_INTERCEPTS, transfer)
            return True
        self._say(_GATEWAY if self._may_end_tls(endpoint) else _BAD_SITE, transfer)
        return False

    def _check(self, site: _Site, transfer: Transfer, chain: Chain) -> bool:
        endpoint, leaf = transfer.endpoint, hash(chain[:1])
        site.connecting.discard(transfer)
        host = (urlparse_cached(transfer.request).hostname or "").rstrip(".")
        # Only the site holds the key of a certificate that has verified, even once it has expired.
        if leaf == site.verified or verifies(chain, host):
            site.note_verified(leaf, endpoint.label)
            if endpoint.rotating:
                self._tunnelling.add(endpoint.label)
            transfer.bad_certificate = None
            return True
        transfer.bad_certificate = leaf
        if not self._refuses(site, endpoint, leaf):
            return True
        if site.has_gone_bad(_Refusal(leaf, endpoint.label, transfer.now())):
            site.excused = leaf
            return True
        transfer.outcome = INTERCEPTED
        self._say(_INTERCEPTS, transfer)
        return False

    def _refuses(self, site: _Site, endpoint: Endpoint, leaf: int) -> bool:
        is_exempt = endpoint.is_direct or self._may_end_tls(endpoint)
        return site.verified is not None and leaf != site.excused and not is_exempt

    def _may_yet_be_refused(self, site: _Site, endpoint: Endpoint) -> bool:
        return site.verified is None or self._may_end_tls(endpoint)

    def _may_end_tls(self, endpoint: Endpoint) -> bool:
        return endpoint.rotating and endpoint.label not in self._tunnelling

    def _site(self, transfer: Transfer) -> _Site:
        key = _address(transfer)
        return self._sites.keep(key, self._sites.get(key) or _Site())

    def _say(self, message: str, transfer: Transfer) -> None:
        if message not in self._said:
            self._said.add(message)
            logger.warning(message, {"proxy": transfer.endpoint.label, "site": _address(transfer)})


def _address(transfer: Transfer) -> str:
    """With the port, since each of a host's ports may have a certificate of its own."""
    return urlparse_cached(transfer.request).netloc.rpartition("@")[2].removesuffix(":443")
