"""Is it out of service? The records, and the only place where their states change."""

from __future__ import annotations

import itertools
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from random import Random

from .endpoint import Endpoint
from .events import Changed, PoolEvent
from .outcome import ANSWERED, SILENT, UNCHECKED, Outcome, Sign
from .page import Lease, Purpose
from .recent import Recent
from .records import Breaker, Proxy, Route, Site
from .states import (
    HISTORY_LENGTH,
    NEXT_STATE,
    UNLIMITED,
    Cause,
    Event,
    Key,
    Phase,
    State,
    Transition,
)
from .timers import Timers

MAX_SITES = 10_000
MAX_ROUTES = 100_000
KEEP_REMOVED_FOR = 3600.0
SUCCESSES_PER_LEVEL = 10


class Breakers:
    def __init__(
        self,
        random: Random,
        timers: Timers,
        events: list[PoolEvent],
        on_change: Callable[[Breaker], None],
        on_forget: Callable[[Site], None],
        domain_of: Callable[[str], str],
    ) -> None:
        self.endpoints: dict[str, Endpoint] = {}  # those that are listed
        self.proxies: dict[str, Proxy] = {}
        self.sites: OrderedDict[str, Site] = OrderedDict()
        self.routes: OrderedDict[Route, Site] = OrderedDict()
        self.out_of_service: Counter[State] = Counter()  # listed endpoints that are not eligible
        self.leases: dict[Lease, None] = {}
        self.serial = 0
        self._on_forget = on_forget
        self.on_change = on_change  # its state, standing or room may have changed
        self._random = random
        self._events = events
        self._exits: dict[str, str] = {}
        self._banned_at: Recent[tuple[str, str], float] = Recent(MAX_ROUTES)  # by domain, address
        self._domain_of = domain_of
        self._removed_at: dict[str, float] = {}
        self._timers = timers
        self._order = itertools.count()

    # Finding records

    def proxy(self, label: str) -> Proxy:
        """Raises KeyError for a label that is not listed."""
        endpoint = self.endpoints[label]
        if (proxy := self.proxies.get(label)) is None:
            proxy = self.proxies[label] = Proxy(endpoint, self._exits.get(endpoint.exit, ""))
            self.on_change(proxy)
        return proxy

    def site(self, name: str) -> Site:
        if (site := self.sites.get(name)) is not None:
            self.sites.move_to_end(name)
            return site
        # Each insertion looks at a few of the oldest, so that a surplus drains without a sweep.
        for _ in range(min(4, len(self.sites) - MAX_SITES + 1)):
            _, old = self.sites.popitem(last=False)
            if not old.is_idle:
                self.sites[old.site] = old
                continue
            self._on_forget(old)
            while old.routes:
                del self.routes[old.routes.popitem()[1]]
        site = self.sites[name] = Site(name, turn=next(self._order))
        return site

    def has_forgotten(self, site: Site) -> bool:
        return self.sites.get(site.site) is not site

    def route(self, site: Site, proxy: Proxy) -> Route:
        if (route := site.routes.get(proxy.address)) is not None:
            self.routes.move_to_end(route)
            return route
        for _ in range(min(4, len(self.routes) - MAX_ROUTES + 1)):
            old, its_site = self.routes.popitem(last=False)
            if old.load or not old.window:
                self.routes[old] = its_site
            else:
                del its_site.routes[old.label]
        route = Route(proxy.address, site.site, site.has_served_through(proxy))
        site.routes[proxy.address] = route
        self.routes[route] = site
        return route

    def route_of(self, lease: Lease) -> Route:
        # The site's record may have been dropped since, if the lease ended long ago.
        return self.route(self.site(lease.site.site), lease.proxy)

    def find(self, key: Key) -> Breaker | None:
        """The record, made if need be, unless its endpoint is not listed."""
        label, name = key
        if label is None:
            return self.site(name or "")
        if label not in self.endpoints:
            return None
        return self.proxy(label) if name is None else self.route(self.site(name), self.proxy(label))

    def is_banned_nearby(self, site: Site, proxy: Proxy, since: float) -> bool:
        """Whether a sibling of the site, which may have the same guard, has banned it lately."""
        if not self._banned_at or site.has_served_through(proxy):
            return False
        return self._banned_at.get((self._domain_of(site.site), proxy.address), -math.inf) > since

    def all(self) -> list[Breaker]:
        listed = (proxy for proxy in self.proxies.values() if proxy.listed)
        return [*listed, *self.sites.values(), *self.routes]

    # The list

    def add(self, endpoints: Iterable[Endpoint]) -> None:
        for endpoint in endpoints:
            self.endpoints[endpoint.label] = endpoint
            if endpoint.exit:  # the routes of one exit go by the first label that it had
                self._exits.setdefault(endpoint.exit, endpoint.label)
            if proxy := self.proxies.get(endpoint.label):
                proxy.endpoint = endpoint
                self._removed_at.pop(proxy.label, None)
                self._set_listed(proxy, True)

    def remove(self, labels: Iterable[str], now: float) -> None:
        """Records outlast their endpoints for a while, in case those return."""
        for label in labels:
            if self.endpoints.pop(label, None) and (proxy := self.proxies.get(label)):
                self._removed_at[label] = now
                self._set_listed(proxy, False)
        for label, since in list(self._removed_at.items()):
            if now - since >= KEEP_REMOVED_FOR:
                del self._removed_at[label], self.proxies[label]

    def _set_listed(self, proxy: Proxy, listed: bool) -> None:
        if proxy.state is not State.ELIGIBLE:
            self.out_of_service[proxy.state] += listed - proxy.listed
        proxy.listed = listed
        self.on_change(proxy)

    # Leases

    def lend(self, lease: Lease) -> None:
        site, label = lease.site, lease.proxy.address
        self.leases[lease] = None
        site.in_flight += 1
        site.in_use[label] = site.in_use.get(label, 0) + 1
        lease.proxy.in_flight += 1
        for breaker in lease.generations:
            breaker.load += 1

    def depart(self, lease: Lease) -> None:
        self.serial += 1
        lease.serial = self.serial
        for breaker in lease.probed:
            breaker.was_probed_by_control = lease.page.purpose is Purpose.CONTROL

    def take_back(self, lease: Lease) -> None:
        site, label = lease.site, lease.proxy.address
        del self.leases[lease]
        site.in_flight -= 1
        if (left := site.in_use.pop(label) - 1) > 0:
            site.in_use[label] = left
        lease.proxy.in_flight -= 1
        for breaker, generation in lease.generations.items():
            if breaker.generation == generation:
                breaker.load -= 1

    def make_stale(self, lease: Lease) -> None:
        lease.generations = dict.fromkeys(lease.generations, -1)

    # Results

    def answered(self, lease: Lease, now: float) -> None:
        """The site's answer, whatever it was, came through the endpoint."""
        proxy, name = lease.proxy, lease.site.site
        if not lease.is_current(proxy):
            return
        is_first = not proxy.answered
        proxy.proven, proxy.refused_logins = True, 0
        proxy.answered = max(proxy.answered, lease.serial)
        if proxy.last_site != name:
            proxy.last_site, proxy.elsewhere_at = name, proxy.answered_at
        proxy.answered_at = now
        if not proxy.history and proxy.window < UNLIMITED:
            proxy.window *= 4  # a newcomer is in no danger of a stampede, and may be a liar
        else:
            self.reward(lease, proxy)
        if is_first:
            self.on_change(proxy)

    def doubted(self, lease: Lease, outcome: Outcome) -> None:
        site, proxy = lease.site, lease.proxy
        if outcome.sign in ANSWERED - UNCHECKED:
            site.heard += 1
        elif outcome.sign in (*SILENT, Sign.UNREACHABLE):
            site.heard -= proxy.has_served
        if (
            outcome.is_refusal
            and (route := lease.route)
            and route.level
            and lease.is_current(route)
        ):
            route.window = min(route.window, 1)  # it was banned lately, and may be again
        if not (proxy.has_failed or proxy.is_credible):
            proxy.has_failed = True
            self.on_change(proxy)

    def failed(self, lease: Lease, outcome: Outcome) -> None:
        site = lease.site
        site.last_failure = outcome
        site.misses += 1
        site.falls += lease.proxy.has_served
        if site.falls > lease.page.policy.failure_threshold:
            site.slumped = self.serial

    def served(self, lease: Lease, now: float) -> None:
        """The route has brought an ordinary page."""
        site, proxy = lease.site, lease.proxy
        if lease.probed:
            self._recall_peers(lease, now)
        self.reward_route(lease)
        if site.routes and (route := lease.route) and lease.is_current(route):
            route.has_served = True
        if not lease.page.is_robots:  # a site may well serve that to those that it bans
            site.has_pages, proxy.last_served = True, max(proxy.last_served, lease.serial)
        site.misses = site.falls = 0
        site.last_served = max(site.last_served, lease.serial)
        site.servers.keep(proxy, max(site.servers.get(proxy, 0), lease.serial))

    def restore(self, label: str) -> None:
        """An earlier run found that the endpoint works."""
        proxy = self.proxy(label)
        proxy.proven = True
        if not proxy.history:
            proxy.window = UNLIMITED
        self.on_change(proxy)

    def reward_route(self, lease: Lease) -> None:
        lease.site.heard = max(lease.site.heard, 1)
        for breaker in (lease.site, lease.route):
            if breaker and lease.is_current(breaker):
                self.reward(lease, breaker)

    def reward(self, lease: Lease, breaker: Breaker) -> None:
        if breaker.state is State.PROBE_ALLOWED:
            self.fire(breaker, Event.PROBE_PASSED, "the probe succeeded")
            lease.generations[breaker] = breaker.generation  # its own doing does not make it stale
            return
        if breaker.window < UNLIMITED:
            breaker.window += 1
        if breaker.level:
            breaker.level = max(0.0, breaker.level - 1 / SUCCESSES_PER_LEVEL)

    # Transitions

    def cool(self, breaker: Breaker, outcome: Outcome, lease: Lease, now: float) -> None:
        policy = lease.page.policy.for_cause(outcome.cause)
        probed = breaker.state is State.PROBE_ALLOWED
        if isinstance(breaker, Proxy) and probed:
            refused = outcome.cause is Cause.AUTH and not outcome.imitable
            breaker.refused_logins = breaker.refused_logins + 1 if refused else 0
            if breaker.refused_logins >= policy.disable_after:
                self.fire(breaker, Event.DISABLE, outcome)
                return
        asked = min(outcome.retry_after or 0.0, policy.max_retry_after)
        wasted = 0.0 if outcome.sign in ANSWERED or isinstance(breaker, Site) else lease.elapsed
        pause = max(policy.pause(breaker.level, wasted, self._random), asked)
        # The level stops where the pause does, so that successes soon bring the pause down again.
        if (probed or not asked) and policy.backoff(breaker.level) < policy.max_cooldown:
            # All of a site's pages wait on its one probe, so its pauses grow more slowly.
            breaker.level += 0.5 if isinstance(breaker, Site) and breaker.has_answered else 1
        event = Event.PROBE_FAILED if probed else Event.THRESHOLD_REACHED
        self.fire(breaker, event, outcome, pause)
        if isinstance(breaker, Route) and outcome.is_refusal:
            self._banned_at.keep((self._domain_of(breaker.site), breaker.label), now)
        breaker.earliest_probe = now + max(policy.cooldown, asked)
        breaker.down_since = breaker.down_since if probed else now
        self._set_deadline(breaker, now + pause)

    def _recall_peers(self, probe: Lease, now: float) -> None:
        """The first is back from a general outage, so those that fell with it are due a probe."""
        site = probe.site
        if len(probe.rings.working) - len(site.closed_routes) > 1 and not site.is_failing:
            return
        for recovered in probe.probed if probe.proxy.has_served else ():
            peers: Iterable[Breaker] = (route for route in site.routes.values() if route.has_served)
            if recovered is probe.proxy:
                peers = (proxy for proxy in self.proxies.values() if proxy.has_served)
            elif recovered is site:  # sites fall silent together when it is the pool that is down
                is_silent = site.history[-1].cause is Cause.CONNECTION
                peers = (each for each in self.sites.values() if each.servers) if is_silent else ()
            length = now - recovered.down_since
            for peer in peers:
                if peer.down_since > recovered.down_since - length / 2:
                    self.hasten(peer, max(now, peer.down_since + length))

    def postpone(self, lease: Lease, outcome: Outcome, now: float) -> None:
        """Lengthen the pause of the lease's route, as the site has asked."""
        route = self.route_of(lease)
        deadline = now + min(outcome.retry_after or 0.0, lease.page.policy.max_retry_after)
        if route.state is State.COOLING:
            route.earliest_probe = max(route.earliest_probe, deadline)
            if deadline > (route.deadline or math.inf):
                self._set_deadline(route, deadline)

    def hasten(self, breaker: Breaker, deadline: float) -> None:
        """Cut a pause short, but not below `cooldown` or what the site asked for."""
        deadline = max(deadline, breaker.earliest_probe)
        if deadline < (breaker.deadline or 0.0):
            self._set_deadline(breaker, deadline)

    def fire(self, breaker: Breaker, event: Event, why: Outcome | str, pause: float = 0.0) -> None:
        new = NEXT_STATE[breaker.state, event]
        cause, phase = None, Phase.UNKNOWN
        if isinstance(why, Outcome):
            cause, phase, why = why.cause, why.phase, why.evidence
        elif breaker.history and event not in (Event.DISABLE, Event.ENABLE):
            cause, phase = breaker.history[-1].cause, breaker.history[-1].phase
        self._move(breaker, event, new, cause, phase, why, pause)

    def adopt(
        self, breaker: Breaker, history: list[Transition], level: float, left: float, now: float
    ) -> None:
        """Take over a state from a store. Time `left` on a probe is another process's lease."""
        *earlier, last = history
        breaker.history = breaker.history or tuple(earlier if isinstance(breaker, Proxy) else ())
        if last.new is not breaker.state or last.new is State.COOLING:
            self._move(breaker, None, last.new, last.cause, last.phase, last.evidence, last.pause)
        elif last.new is State.PROBE_ALLOWED:
            self._enter(breaker, last.new)
        breaker.level = level
        if last.new is State.COOLING or (last.new is State.PROBE_ALLOWED and left):
            breaker.window = 0
            # The store does not say whether a site asked for a pause, so a site's is kept whole.
            if last.new is State.COOLING and breaker.site is None:
                breaker.earliest_probe = now + max(0.0, left - last.pause / 2)
            self._set_deadline(breaker, now + left)
        if isinstance(breaker, Proxy) and last.new is State.ELIGIBLE:
            breaker.proven = True
        self._refile(breaker)

    def _set_deadline(self, breaker: Breaker, deadline: float) -> None:
        breaker.deadline = deadline
        self._timers.set(breaker, deadline, partial(self._deadline_passed, breaker))

    def _deadline_passed(self, breaker: Breaker, now: float) -> None:
        if breaker.state is State.COOLING:
            self.fire(breaker, Event.DEADLINE_PASSED, "the pause is over")
        else:  # another process's lease on the probe has run out
            breaker.deadline, breaker.window = None, 1
            self._refile(breaker)

    def _move(
        self,
        breaker: Breaker,
        event: Event | None,
        new: State,
        cause: Cause | None,
        phase: Phase,
        evidence: str,
        pause: float,
    ) -> None:
        transition = Transition(
            endpoint=breaker.label,
            site=breaker.site,
            old=breaker.state,
            new=new,
            cause=cause,
            phase=phase,
            evidence=evidence,
            pause=pause,
        )
        if isinstance(breaker, Proxy):
            self.out_of_service[breaker.state] -= breaker.listed
            self.out_of_service[new] += breaker.listed
            del self.out_of_service[State.ELIGIBLE]
            if new is State.DISABLED:
                breaker.refused_logins = 0
        self._enter(breaker, new)
        # Routes are many, and their histories are read only from a store.
        kept = breaker.history[1 - HISTORY_LENGTH :] if isinstance(breaker, Proxy) else ()
        breaker.history = (*kept, transition)
        self._events.append(Changed(transition, event))
        self._refile(breaker)

    def _enter(self, breaker: Breaker, state: State) -> None:
        breaker.state = state
        breaker.generation += 1
        breaker.window = 1 if state in (State.ELIGIBLE, State.PROBE_ALLOWED) else 0
        breaker.load = 0
        breaker.deadline = None
        self._timers.cancel(breaker)
        breaker.earliest_probe = math.inf

    def _refile(self, breaker: Breaker) -> None:
        if isinstance(breaker, Route) and (site := self.routes.get(breaker)):
            if breaker.window:
                site.closed_routes.discard(breaker.label)
            else:
                site.closed_routes.add(breaker.label)
        self.on_change(breaker)
