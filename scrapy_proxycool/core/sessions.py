"""Keeps related requests on one endpoint, and on one exit of a gateway."""

from __future__ import annotations

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import NamedTuple

from .breakers import Breakers
from .events import GiveUp, Reason
from .outcome import ERROR_STATUSES, Outcome, Sign
from .page import Lease, Page
from .records import Breaker, Proxy, Session, Site
from .states import State
from .timers import Timers

MAX_SESSIONS = 100_000
IDLE_SECONDS = 300.0  # after which a session no longer keeps others off its endpoint
DEAD_EXIT_ANSWERS = 2  # of 502 or 504 in a row


class SavedSession(NamedTuple):
    """A session in plain values. Its key may be a secret, so only a digest of that is kept."""

    digest: str
    tags: list[str]
    label: str | None
    id: str
    settled: bool
    moved_from: str | None
    lost: str | None
    sites: list[str]


@dataclass(frozen=True, slots=True)
class _Digest:
    """Stands for the key of a resumed session, until a page brings the key itself."""

    text: str

    @classmethod
    def of(cls, key: Hashable) -> _Digest:
        return key if isinstance(key, cls) else cls(hashlib.sha256(repr(key).encode()).hexdigest())


class Sessions:
    def __init__(self, random: Random, timers: Timers, on_free: Callable[[Breaker], None]) -> None:
        self._random = random
        self._timers = timers
        self._on_free = on_free
        self._by_key: OrderedDict[Hashable, dict[frozenset[str], Session]] = OrderedDict()
        self._has_resumed = False

    def of(self, page: Page) -> Session:
        if (by_tags := self._by_key.get(page.session)) is None:
            by_tags = self._by_key[page.session] = self._take_resumed(page.session)
        self._by_key.move_to_end(page.session)
        if len(self._by_key) > MAX_SESSIONS:
            self.end(next(iter(self._by_key)))
        if (place := page.kind.place) not in by_tags:
            by_tags[place] = Session()
        return by_tags[place]

    def end(self, key: Hashable, place: frozenset[str] | None = None) -> None:
        """Without a place, it ends in all of them."""
        by_tags = self._by_key.pop(key, None) or self._take_resumed(key)
        for each in [each for each in by_tags if place in (None, each)]:
            self._disown(session := by_tags.pop(each))
            session.id = ""  # so that none of its queued leases leaves for a freed endpoint
        if by_tags:
            self._by_key[key] = by_tags

    def note_wait(self, page: Page, *, for_an_exit: bool) -> None:
        self.of(page).awaits_exit = for_an_exit

    def new_id(self) -> str:
        # Eight digits satisfy every provider's rule that we know of.
        return str(self._random.randrange(10**7, 10**8))

    def home(self, session: Session, page: Page, site: Site) -> Proxy | None:
        """The endpoint that its pages should go to, or wait for. None if it needs another."""
        proxy, failover = session.proxy, page.policy.session_failover
        if proxy is None:
            if session.settled and failover == "fail":  # it was resumed without its endpoint
                session.lost = session.lost or f"{session.moved_from} has left the list"
            return None
        route = site.routes.get(proxy.address)
        if not proxy.listed:
            why = "has left the list"
        elif not page.may_use(proxy.endpoint):
            why = "is not allowed for this request"
        elif proxy.state is State.DISABLED:
            why = "is disabled"
        elif session.settled and failover == "wait":
            return proxy
        elif not session.id:
            why = "has lost its exit"
        elif site.owners.get(proxy.address, session) is not session:
            why = "has gone to another session"
        elif not proxy.window or (route and not route.window):
            why = "is cooling"
        else:  # a probe that is free or on its way is worth the short wait
            return proxy
        if session.settled and failover == "fail":
            session.lost = f"{proxy.label} {why}"
            self._disown(session)
        return None

    def lend(self, session: Session, lease: Lease, now: float) -> None:
        proxy, site = lease.proxy, lease.site
        if session.proxy is not proxy or not session.id:
            if session.settled and session.proxy:
                session.moved_from = session.proxy.label
            self._disown(session)
            session.proxy, session.id, session.settled = proxy, self.new_id(), False
            session.bad_gateways = 0
        # Behind a placeholder, each session has an exit of its own anyway.
        if lease.page.policy.session_exclusive and not proxy.endpoint.has_placeholder:
            self._own(session, site)
        lease.session, lease.session_id = session, session.id
        session.in_flight += 1
        self._touch(session, now)

    def depart(self, session: Session, lease: Lease) -> None:
        lease.moved_from, session.moved_from = session.moved_from, None

    def recall(self, session: Session, lease: Lease) -> None:
        """The lease has not left, so the next one tells of the move."""
        session.moved_from, lease.moved_from = session.moved_from or lease.moved_from, None

    def give_back(self, session: Session, now: float) -> None:
        session.in_flight -= 1
        self._touch(session, now)

    def served(self, session: Session, lease: Lease) -> None:
        if session.id == lease.session_id:
            is_first = not session.settled or session.settled_by == lease.serial
            session.settled, session.settled_by = True, lease.serial if is_first else 0
            session.bad_gateways = 0

    def retract(self, session: Session, lease: Lease) -> None:
        """What it was served has proved to be a block, which is no reason to stay."""
        if session.id == lease.session_id and session.settled_by == lease.serial:
            session.settled = False

    def move_on(self, session: Session, lease: Lease) -> None:
        """Its next page is to take another exit, if the policy lets it."""
        if session.id == lease.session_id and lease.page.policy.session_failover == "move":
            session.id = ""

    def failed(self, session: Session, lease: Lease, outcome: Outcome) -> None:
        """Until it is settled it moves freely. Behind a gateway it moves by taking a new id."""
        if session.id != lease.session_id:
            return
        session.bad_gateways += _may_be_dead_exit(lease)
        is_harmless = outcome.sign in (*ERROR_STATUSES, Sign.PROXY_BUSY)
        if is_harmless and session.bad_gateways < DEAD_EXIT_ANSWERS:
            return
        failover, is_sticky = lease.page.policy.session_failover, _is_sticky(lease)
        if not session.settled:
            self._disown(session)
            session.proxy, session.id = None, ""
        elif failover == "move" and is_sticky:
            session.id = ""
        elif failover == "fail" and (is_sticky or _is_turned_away(session, lease, outcome)):
            session.lost = session.lost or f"its exit at {lease.proxy.label} met {outcome.evidence}"
            self._disown(session)

    def loss(self, session: Session | None) -> GiveUp | None:
        if session is None or not session.lost:
            return None
        return GiveUp(Reason.SESSION_LOST, f"the session cannot go on, since {session.lost}")

    def _expire(self, session: Session, now: float) -> None:
        # Sessions that wait for each other's endpoints must not keep their own for ever.
        if session.in_flight or (session.stall.demand and not session.awaits_exit):
            self._touch(session, now)
        else:
            self._disown(session)

    # Other processes

    def cede(self, site: Site, proxy: Proxy) -> None:
        """Another process's session has the endpoint at this site."""
        if owner := site.owners.get(proxy.address):
            if owner.is_foreign:
                return
            owner.sites.remove(site)
            if not owner.settled:
                owner.id = ""
        site.owners[proxy.address] = Session(proxy, is_foreign=True)
        self._on_free(site)  # the pages that waited for it may have to go elsewhere

    def reclaim(self, site: Site, label: str) -> None:
        if (owner := site.owners.get(label)) and owner.is_foreign:
            del site.owners[label]

    # Other runs

    def saved(self) -> list[SavedSession]:
        return [
            SavedSession(
                digest=_Digest.of(key).text,
                tags=sorted(tags),
                label=each.proxy.label if each.proxy else None,
                id=each.id,
                settled=each.settled,
                moved_from=each.moved_from,
                lost=each.lost,
                sites=[site.site for site in each.sites],
            )
            for key, by_tags in self._by_key.items()
            for tags, each in by_tags.items()
            if each.proxy or each.moved_from
        ]

    def resume(self, saved: Iterable[SavedSession], breakers: Breakers, now: float) -> None:
        for each in saved:
            session = Session(None, each.id, each.settled, each.moved_from, each.lost)
            if each.label and each.label in breakers.endpoints:
                session.proxy = breakers.proxy(each.label)
                for name in each.sites:
                    self._own(session, breakers.site(name))
                self._touch(session, now)
            elif each.settled:
                session.moved_from = each.label or each.moved_from
            self._by_key.setdefault(_Digest(each.digest), {})[frozenset(each.tags)] = session
            self._has_resumed = True

    def _take_resumed(self, key: Hashable) -> dict[frozenset[str], Session]:
        return self._by_key.pop(_Digest.of(key), {}) if self._has_resumed else {}

    def _own(self, session: Session, site: Site) -> None:
        assert session.proxy
        if session.proxy.address not in site.owners:
            site.owners[session.proxy.address] = session
            session.sites.append(site)

    def _touch(self, session: Session, now: float) -> None:
        if session.sites:
            self._timers.set(session, now + IDLE_SECONDS, partial(self._expire, session))

    def _disown(self, session: Session) -> None:
        self._timers.cancel(session)
        while session.sites:
            assert session.proxy
            site = session.sites.pop()
            del site.owners[session.proxy.address]
            self._on_free(site)


def _is_sticky(lease: Lease) -> bool:
    """Whether it went through one of a gateway's exits, which no breaker watches."""
    return lease.endpoint.rotating and lease.endpoint.has_placeholder


def _may_be_dead_exit(lease: Lease) -> bool:
    """Without a tunnel, a gateway's own error looks like the site's."""
    is_bad_gateway = lease.answer is not None and lease.answer.status in (502, 504)
    return is_bad_gateway and _is_sticky(lease) and lease.url.startswith("http:")


def _is_turned_away(session: Session, lease: Lease, outcome: Outcome) -> bool:
    """Whether a session that had been served was redirected to a block page or a login page."""
    is_false_redirect = lease.answer and lease.answer.target
    origin = lease if is_false_redirect else lease.page.redirected_by
    is_refused = is_false_redirect or outcome.sign is Sign.REFUSED
    return bool(origin and is_refused and origin.serial != session.settled_by)
