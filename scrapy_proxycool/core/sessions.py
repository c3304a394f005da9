"""Keeps related requests on one endpoint, and on one exit of a gateway."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from random import Random

from .records import Member, Site
from .states import State
from .tickets import Need, Ticket

MAX_SESSIONS = 100_000


@dataclass(slots=True)
class Session:
    member: Member | None = None
    id: str = ""  # fills a {session} placeholder
    settled: bool = False  # the site has seen it, so a move matters
    moved_from: str | None = None  # until the next request to leave has been told

    def stays(self, need: Need, site: Site) -> bool:
        """Whether requests should still go to, or wait for, its present endpoint."""
        member = self.member
        if member is None or not member.listed or member.state is State.DISABLED:
            return False
        if self.settled and need.policy.session_failover == "wait":
            return True
        route = site.routes.get(member.label)
        # A probe that is free or on its way is worth the short wait.
        return bool(member.window and (route is None or route.window))


class Sessions:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._sessions: OrderedDict[Hashable, Session] = OrderedDict()

    def __len__(self) -> int:
        return len(self._sessions)

    def get(self, key: Hashable) -> Session:
        session = self._sessions.setdefault(key, Session())
        self._sessions.move_to_end(key)
        if len(self._sessions) > MAX_SESSIONS:
            self._sessions.popitem(last=False)
        return session

    def new_id(self) -> str:
        # Eight digits satisfy every provider's rule that we know of.
        return str(self._random.randrange(10**7, 10**8))

    def bind(self, session: Session, ticket: Ticket) -> None:
        if session.member is not ticket.member or not session.id:
            if session.settled and session.member:
                session.moved_from = session.member.label
            session.member, session.id, session.settled = ticket.member, self.new_id(), False
        ticket.session, ticket.session_id = session, session.id
