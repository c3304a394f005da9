"""One life of a session, which is an exit and a cookie jar, and the mark that its requests bear."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakSet

from scrapy import Request
from scrapy.http.request import NO_CALLBACK

from ..core.events import GiveUp
from ..core.pool import Lease

MARK = "_proxycool_life"
JAR = "proxycool-session-"  # text, which any scheduler can store
MAX_LIVES_SPENT = 8  # on one page


class PoolKey(NamedTuple):
    """The key of one of a site's `session_pool`."""

    site: str
    number: int


@dataclass(slots=True, eq=False)
class Life:
    key: Hashable
    place: frozenset[str]  # a key has a session for each set of tags, and for each country
    renews: bool  # when it is lost another begins, so it never has to change its exit
    jar: str = field(default_factory=lambda: JAR + uuid.uuid4().hex)  # also the life's name
    ready_at: float | None = None  # once it is set up
    exit: tuple[str, str] | None = None  # once its jar has seen a response
    address: str | None = None  # of the latest exit that it tried, unless that is a gateway's
    served_at: Counter[str] = field(default_factory=Counter)  # its pages, by site
    busy: WeakSet[Request] = field(default_factory=WeakSet)
    redirects_due: int = 0  # on their way back through the scheduler
    redirected_at: float = 0.0
    is_over: bool = False
    failure: GiveUp | None = None  # what its pages get, if they are not to wait for another life

    @property
    def served(self) -> int:
        return self.served_at.total()

    def can_use(self, lease: Lease) -> bool:
        """Whether its cookies may travel that way."""
        return not self.renews or (not self.is_over and self.exit in (None, exit_of(lease)))


def exit_of(lease: Lease) -> tuple[str, str]:
    return lease.endpoint.label, lease.session_id


class Mark(NamedTuple):
    """Kept in meta as a plain tuple. Redirects and retries copy it."""

    life: str | None
    # The request as it was before any redirect.
    url: str
    redirects: int
    is_safe: bool
    renews: bool = True
    is_set_up: bool = False
    # What it carries from life to life.
    rewinds: int = 0  # since any session last served a page
    lives_spent: int = 0  # that its refusals have ended, or in which they came before any page
    refused_in: str | None = None  # the life of its latest refusal
    served_then: int = 0  # how many pages of its site that life had served
    stood: int = 0  # refusals between which its life served other pages
    end: str | None = None  # for a reported page that is not to go again, the value of a `Reason`
    detour: str | None = None  # the thin page to which it was redirected, as one of a run
    detours: int = 0  # lives that this has cost
    progress: int = 0  # how many pages all sessions had served at its latest rewind

    def put_on(self, request: Request) -> None:
        request.meta[MARK] = tuple(self)

    def is_redirected(self, request: Request) -> bool:
        return self.life is not None and request.meta.get("redirect_times", 0) > self.redirects


def mark_of(request: Request) -> Mark | None:
    return Mark(*mark) if (mark := request.meta.get(MARK)) else None


def pass_mark(hop: Request, origin: Request) -> None:
    """The page goes back to before its redirects, and may do so in any life."""
    if (mark := mark_of(hop)) and not mark.is_set_up:
        mark._replace(life=None, rewinds=mark.rewinds + 1).put_on(origin)


def is_set_up(request: Request) -> bool:
    mark = mark_of(request)
    return bool(mark and mark.is_set_up and request.callback is NO_CALLBACK)


def is_lent(jar: object) -> bool:
    return isinstance(jar, str) and jar.startswith(JAR)


def take_jar_back(request: Request) -> None:
    if is_lent(request.meta.get("cookiejar")):
        del request.meta["cookiejar"]
