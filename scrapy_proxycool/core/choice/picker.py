"""Who goes next: a filter, and then the rank."""

from __future__ import annotations

import math

from ..breakers import Breakers
from ..evidence import Case
from ..pace.leading import LEAD
from ..pace.paces import Paces
from ..page import Page, Purpose
from ..records import Breaker, Proxy, Session, Site, Standing
from ..states import UNLIMITED, State
from .rank import Score, is_among_best
from .rings import Ring, Rings
from .wait import Block, Lack, Wait

CANDIDATES = 16  # that suit, after which the best of them goes
WALK = 256  # that do not, after which a short cut is looked for
RECHECK = 1.0  # seconds, for a page that waits for an endpoint which other sites keep busy


class Picker:
    """One search for an endpoint, which notes what stood in its way."""

    __slots__ = (
        "_avoid",
        "_breakers",
        "_case",
        "_lacks",
        "_lenient",
        "_may_probe",
        "_now",
        "_paces",
        "_page",
        "_passed_over",
        "_probes",
        "_rings",
        "_session",
        "_site",
        "_soonest",
        "_waits_on_others",
        "is_busy",
    )

    def __init__(
        self,
        page: Page,
        site: Site,
        case: Case,
        rings: Rings,
        breakers: Breakers,
        paces: Paces,
        session: Session | None,
        now: float,
        may_probe: bool,
    ) -> None:
        self._page, self._site, self._rings, self._paces = page, site, rings, paces
        self._session, self._now, self._may_probe = session, now, may_probe
        self._case, self._breakers = case, breakers
        self._avoid: set[str] = set()
        self._lenient = False  # suspects will do
        self._probes = Standing.WORKING  # the worst standing whose route may be probed
        self._passed_over = False
        self._lacks: tuple[Lack, ...] = ()
        self._soonest = math.inf
        self._waits_on_others = False  # what other sites do with an endpoint is in the way
        self.is_busy = False  # some endpoint is in service, and will be free

    def pick(self, budget: Standing) -> Proxy | None:
        """`budget` is the worst standing that may be tried while a working endpoint is free."""
        page, site = self._page, self._site
        if page.purpose is Purpose.SCOUT:
            return self._trial(Standing.UNTRIED)
        if page.tried or site.is_in_doubt or page.purpose is Purpose.CONTROL:
            # A failure here should mean something, so it goes through the surest endpoint.
            self._avoid = {*page.tried, *(each.lease.proxy.address for each in self._case.run)}
            if page.purpose is Purpose.WITNESS:
                self._avoid |= {each.address for each in self._case.runs}
            if site.is_in_doubt:
                self._probes = Standing.RETURNING  # since its best routes have cooled
            # If it keeps failing, that may be for following too closely on other requests.
            needs_rest = len(page.doubts) > page.policy.failure_threshold
            proxy = None if site.pace.is_limited else self._latest_server(oldest=needs_rest)
        else:
            proxy = self._to_vouch_for() if self._case.awaited else None
            if proxy is None and self._may_probe and budget:
                self._probes = budget
                proxy = self._trial(budget)
            proxy = proxy or self._leader()
        return proxy or self._ranked() or self._second_best(page.tried[-1:])

    def only(self, proxy: Proxy) -> Proxy | None:
        self._lenient, self._probes = True, Standing.UNPROMISING
        return proxy if self._suits(proxy) else None

    def wait(self, label: str | None = None) -> Wait:
        """What the page must wait for, after a search that found nothing."""
        lack = next((each for each in Lack if each in self._lacks), Lack.ENDPOINT)
        until = self._soonest if self._soonest < math.inf else None
        if label is not None:
            lack = lack if lack.is_queueing else Lack.SESSION
            return Wait(Block(lack, self._site.site, label, self._page.lane), until)
        if lack is Lack.ENDPOINT:
            return Wait(Block(lack, detail=self._rings))
        exclusive = self._session is not None and self._page.policy.session_exclusive
        detail = (self._rings, exclusive, self._page.barred)
        recheck = self._now + RECHECK if self._waits_on_others else math.inf
        block = Block(lack, self._site.site, detail=detail, is_shared=self._waits_on_others)
        return Wait(block, min(self._soonest, recheck))

    def _second_best(self, last_tried: list[str]) -> Proxy | None:
        """Lower the bar a step at a time."""
        self._avoid = set(last_tried)
        # A session does better to try a new exit than to go back to one that it has left.
        may_return = self._site.has_pages and self._passed_over and not self._session
        if may_return and (proxy := self._ranked()):
            return proxy
        if proxy := self._trial(Standing.UNTRIED):
            return proxy
        self._lenient, self._probes = True, Standing.UNPROMISING
        for avoid in (last_tried, []) if last_tried else ([],):
            self._avoid = set(avoid)
            proxy = self._ranked() if self._passed_over else None
            if proxy := proxy or self._trial(Standing.UNPROMISING):
                return proxy
        return None

    # The filter

    def _suits(self, proxy: Proxy) -> bool:
        page, site, label = self._page, self._site, proxy.address
        route = site.routes.get(label) if site.routes else None
        if route is not None and (route.load >= route.window or not self._may_take(route)):
            self.is_busy |= bool(route.window)
            self._note(Lack.ROUTE)
            return False
        limit = proxy.endpoint.max_concurrency or UNLIMITED
        if proxy.load >= proxy.window or proxy.in_flight >= limit or not self._may_take(proxy):
            self.is_busy |= bool(proxy.window)
            self._waits_on_others |= bool(proxy.window)
            return False
        if self._is_barred(proxy):
            return False
        if (ready := self._paces.route_ready_at(site, proxy, page.policy, self._now)) > self._now:
            self.is_busy, self._soonest = True, min(self._soonest, ready)
            self._waits_on_others |= proxy.pace is not None or bool(page.policy.entries)
            self._note(Lack.PACE)
            return False

        if route is not None and route.state is State.PROBE_ALLOWED:
            standing = Standing.RETURNING if route.has_served else Standing.UNPROMISING
            doubtful = standing > self._probes
        else:
            doubtful = not self._lenient and self._is_suspect(proxy)
        if doubtful or label in self._avoid:
            self._passed_over = True
            return False
        return True

    def _may_take(self, breaker: Breaker) -> bool:
        if self._may_probe or breaker.state is not State.PROBE_ALLOWED:
            return True
        if self._site.is_failing and self._site.controls and self._page.repeatable:
            return True  # a control can stand in, which beats combing a long list
        # An endpoint that has never worked loses nothing by a poor probe.
        return isinstance(breaker, Proxy) and not breaker.proven and self._page.repeatable

    def _is_barred(self, proxy: Proxy) -> bool:
        page, site, label = self._page, self._site, proxy.address
        if (
            site.owners
            and self._session
            and site.owners.get(label, self._session) is not self._session
        ):
            self.is_busy = True
            self._note(Lack.OWN_EXIT)
            return True
        is_heard_enough = label in page.barred and self._now < page.barred_until
        if is_heard_enough:
            self._soonest = min(self._soonest, page.barred_until)
        elif not (self._case.runs and page.purpose is Purpose.WORK and self._case.is_full(proxy)):
            return False
        self.is_busy = True
        self._note(Lack.PACE if is_heard_enough else Lack.ROUTE)
        return True

    def _is_suspect(self, proxy: Proxy) -> bool:
        """Whether it has done nothing here but raise doubts, or has fallen silent."""
        site = self._site
        if proxy.endpoint.rotating:
            return False
        if proxy in self._case.runs and not site.has_served_through(proxy):
            return True
        if self._breakers.is_banned_nearby(site, proxy, self._now - self._page.policy.max_cooldown):
            return True
        # Requests are piling up on it, while others are answered.
        late = self._now - 2 * site.latencies[self._page.renders].median
        if proxy.in_flight <= 2 or proxy.answered_at >= late:
            return False
        return any(
            e.proxy is proxy and 0 < e.serial < site.last_served for e in self._breakers.leases
        )

    def _note(self, lack: Lack) -> None:
        if lack not in self._lacks:
            self._lacks += (lack,)

    # The order

    def _ranked(self) -> Proxy | None:
        rings, rank, score = self._rings, self._site.rank, self._score
        members, best, best_place = rings.working, None, 0
        suited = unsuited = 0
        for step in range(len(members)):
            place = (rank.turn + step) % len(members)
            proxy = members[place]
            if not self._suits(proxy):
                unsuited += 1
                if unsuited % WALK:
                    continue
                # In turn order, the endpoints further on are paced for longer still.
                if best or self._soonest < math.inf:
                    break
                if unsuited == WALK and (server := self._latest_server(oldest=True)):
                    rank.turn = place
                    return server
                continue
            # A limit on each address is best met by equal shares.
            if self._site.pace.is_limited or rings.earns_turn(proxy, score(proxy), rank):
                rank.turn = place + 1
                return proxy
            if best is None or score(proxy).credit > score(best).credit:
                best, best_place = proxy, place
            if (suited := suited + 1) == CANDIDATES:
                break
        if best:
            rank.turn = best_place + 1
            score(best).waive()
        return best

    def _score(self, proxy: Proxy) -> Score:
        return self._site.scores.get(proxy, proxy.score)

    def _leader(self) -> Proxy | None:
        """The address that should meet a limit first, if it has fallen behind its lead."""
        site = self._site
        lead = site.pace.lead
        if self._case.run or not self._page.policy.learn_pace or (site.pace.rate and not lead.rate):
            return None
        proxy = lead.leader and self._breakers.proxies.get(lead.leader.address)
        if not (lead.leader and proxy and self._is_working(proxy)):
            return None
        in_use = site.in_use.get(proxy.address, 0)
        if lead.leader.is_refused:  # whether that is a ban must be known before the others catch up
            is_due = not in_use
        else:
            is_sound = bool(lead.bans) or is_among_best(self._score(proxy), site.rank)
            has_room = in_use * len(self._rings.working) <= LEAD * site.in_flight
            is_due = is_sound and has_room and lead.is_due(self._rings.greatest_share)
        return proxy if is_due and self._suits(proxy) else None

    def _latest_server(self, *, oldest: bool = False) -> Proxy | None:
        servers = self._site.servers
        for proxy in servers if oldest else reversed(servers):
            if self._is_working(proxy) and self._suits(proxy):
                return proxy
        return None

    def _to_vouch_for(self) -> Proxy | None:
        """An endpoint whose doubts this page could settle, at no cost."""
        for proxy in self._case.awaited:
            if proxy.address not in self._site.in_use and self._is_working(proxy):
                if self.only(proxy):
                    return proxy
                self._lenient, self._probes = False, Standing.WORKING
        return None

    def _is_working(self, proxy: Proxy) -> bool:
        return proxy.standing is Standing.WORKING and self._rings.kind.matches(proxy.endpoint)

    def _trial(self, worst: Standing) -> Proxy | None:
        rings = self._rings
        for standing in range(Standing.RETURNING, worst + 1):
            ring = rings.by_standing[standing]
            if ring.members and (proxy := self._next_in(ring)):
                return proxy
            if standing == Standing.UNTRIED:
                while rings.has_unused and (proxy := rings.draw()):
                    if self._suits(proxy):
                        return proxy
        return None

    def _next_in(self, ring: Ring) -> Proxy | None:
        members = ring.members
        for _ in range(len(members) if self._lenient else min(len(members), WALK)):
            ring.turn = (ring.turn + 1) % len(members)
            if self._suits(members[ring.turn]):
                return members[ring.turn]
        return None
