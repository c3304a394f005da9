"""Who is at fault? A doubt waits on its route, and the route's next answers settle it.

1. The route's next ordinary page charges the doubt to its page. A run of doubts from fresh pages,
   too long for the site's chance, cools the route and clears them, once one of those pages is known
   to be good: it was served after all, or it is a control.
2. The same run, across routes, counts against the site. It counts against the endpoint where that
   has no other site to speak for it, and what only a proxy can cause counts against it alone.
3. Each site tallies how often each kind of doubt stood, and how often it was overturned.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace

from .breakers import Breakers
from .events import Blamed, PoolEvent
from .outcome import SILENT, Sign, Suspect
from .page import Doubt, Lease, Page, Purpose
from .recent import Recent
from .records import Breaker, Proxy, Site
from .states import Cause, State

PAGE, ROUTE, ENDPOINT, SITE = Suspect.PAGE, Suspect.ROUTE, Suspect.ENDPOINT, Suspect.SITE

Listener = Callable[[Doubt, float], None]

CLEAR = 0.1  # where chance fails more pages than this, it takes a longer run to convict
GATEWAY_CHANCE = 0.55  # one failure behind a gateway is one bad exit among many
MOST_CHANCE = 0.85
CHANCE_MEMORY = 32  # attempts
TALLY_MEMORY = 200  # pages, after which every count is halved
HEARSAY = 8  # endpoints that have brought no answer, to say as much of a site as one that has
ALIBI_SECONDS = 60.0  # how long an answer from another site speaks for an endpoint
REMEMBERED = 128  # the bound on each run, and on a site's tallies


@dataclass(slots=True)
class Tally:
    """What became of one kind of doubt at one site."""

    stood: float = 0.0
    seconded: int = 0  # the second opinions that agreed with those, of which there may be none
    overturned: float = 0.0
    strays: float = 0.0  # of those, the ones for which no route was to blame


_NOTHING_YET = Tally()


class Case:
    """The evidence at one site."""

    __slots__ = ("awaited", "chance", "is_in_question", "pages", "run", "runs", "tallies")

    def __init__(self) -> None:
        self.runs: dict[Proxy, list[Doubt]] = {}  # on each route, since its last ordinary page
        self.run: list[Doubt] = []  # against the site, since its last ordinary page
        self.is_in_question = False  # that run is too long, and new work waits for a verdict
        self.awaited: list[Proxy] = []  # routes whose next page would settle one that waits
        self.chance = 0.0  # how often a sound route fails a fresh page
        self.pages = 0.0
        self.tallies: Recent[Hashable, Tally] = Recent(REMEMBERED)

    def tally(self, kind: Hashable) -> Tally:
        return self.tallies.get(kind, _NOTHING_YET)

    def is_discredited(self, lease: Lease, kind: Hashable) -> bool:
        sighting = lease.sighting
        is_sound = sighting and kind is sighting.shape and lease.site.truth.is_sound(sighting)
        tally = self.tally(kind)
        return tally.overturned > tally.stood and not is_sound

    def run_needed(self, doubt: Doubt) -> int:
        """How many such doubts in a row are too many for chance."""
        lease, outcome = doubt.lease, doubt.outcome
        chance = min(max(self.chance, CLEAR), MOST_CHANCE)
        if lease.endpoint.rotating and PAGE in outcome.suspects:
            chance = max(chance, GATEWAY_CHANCE)
        threshold = lease.page.policy.for_cause(outcome.cause).failure_threshold
        return min(round(threshold * math.log(CLEAR) / math.log(chance)), REMEMBERED)

    @property
    def voices(self) -> float:
        """How many endpoints the site has failed in its run, with hearsay counting for little."""
        return _voices(self.run)

    def lacks_only_proof(self, proxy: Proxy) -> bool:
        """Whether the route's run is long enough to convict it."""
        run = self.runs.get(proxy)
        return run is not None and _length(run) >= self.run_needed(run[-1])

    def is_full(self, proxy: Proxy) -> bool:
        """Whether the route should get no more work. A control is cheaper than more retries."""
        run = self.runs.get(proxy)
        if run and run[-1].lease.site.controls:
            return len(run) >= self.run_needed(run[-1])
        return self.lacks_only_proof(proxy)


class Evidence:
    def __init__(
        self, breakers: Breakers, events: list[PoolEvent], on_ban: Listener, on_fall: Listener
    ) -> None:
        """`on_ban` hears that a route or an endpoint is about to cool, and `on_fall` a site."""
        self._breakers, self._events = breakers, events
        self._on_ban, self._on_fall = on_ban, on_fall
        self._cases: dict[Site, Case] = {}
        self._runs: dict[Proxy, list[Doubt]] = {}  # against each endpoint, since its last answer

    def case(self, site: Site) -> Case:
        if case := self._cases.get(site):
            return case
        is_forgotten = self._breakers.has_forgotten(site)
        return Case() if is_forgotten else self._cases.setdefault(site, Case())

    def archive(self, page: Page) -> None:
        """Nothing can settle a doubt whose site has been forgotten, so it counts as it stands."""
        has_forgotten = self._breakers.has_forgotten
        for doubt in [each for each in page.doubts if has_forgotten(each.lease.site)]:
            page.doubts.remove(doubt)
            if doubt.lease.page is page:  # and not a copy's
                page.earlier.append(doubt.attempt)

    def forget(self, site: Site) -> None:
        self._cases.pop(site, None)

    def forget_unlisted(self) -> None:
        for runs in (self._runs, *(case.runs for case in self._cases.values())):
            for proxy in [each for each in runs if not each.listed]:
                for doubt in runs.pop(proxy):
                    self.clear(doubt)

    def await_routes(self, site: Site, proxies: Iterable[Proxy]) -> None:
        self.case(site).awaited = list(dict.fromkeys(proxies))

    def is_damning(self, doubt: Doubt) -> bool:
        """Whether it is surely not the page that was asked for."""
        return not doubt.is_answer or self.case(doubt.lease.site).is_discredited(
            doubt.lease, doubt.kind
        )

    # Ordinary answers

    def answered(self, lease: Lease) -> None:
        if self._runs:
            _take_earlier(self._runs, lease)

    def served(self, lease: Lease) -> None:
        case = self.case(lease.site)
        case.chance -= case.chance / CHANCE_MEMORY
        case.pages += 1
        if case.pages >= 2 * TALLY_MEMORY:
            self._fade(case)
        if lease.is_stale:
            return
        if case.runs:
            lease.vouched_for = _take_earlier(case.runs, lease)
            for doubt in lease.vouched_for:
                self.charge(doubt)
        if case.run or lease.site.is_failing:
            self.dismiss(lease.site)

    def charge(self, doubt: Doubt) -> None:
        """Its route works, or nothing will show otherwise."""
        case = self.case(doubt.lease.site)
        if doubt.is_open:
            doubt.is_charged = True
            case.chance += doubt.is_fresh * (1 - case.chance) / CHANCE_MEMORY

    def acquit(self, site: Site, proxy: Proxy) -> None:
        """Nothing can prove the route's run, so its pages take the blame."""
        for doubt in self.case(site).runs.pop(proxy, ()):
            self.charge(doubt)

    def dismiss(self, site: Site) -> None:
        """Drop the case against the site."""
        case = self.case(site)
        case.run, case.is_in_question, site.is_failing = [], False, False

    # Doubts

    def retract(self, lease: Lease) -> None:
        """What passed for an ordinary page was none, so it settled nothing."""
        doubts, lease.vouched_for = lease.vouched_for, []
        for doubt in doubts:
            doubt.is_charged = False
            _append(self.case(lease.site).runs, doubt)

    def enter(self, doubt: Doubt, now: float, *, is_excused: bool, is_late: bool) -> None:
        """`is_excused`: our own speed explains it. `is_late`: it had passed for a page."""
        lease, outcome = doubt.lease, doubt.outcome
        was_stale = lease.is_stale  # cooling its route, below, makes it stale too
        is_overdue = outcome.sign is Sign.OVERDUE
        doubt.is_fresh = _is_fresh(doubt) and not is_overdue
        doubt.is_proven = self._is_page_known_good(doubt)
        is_free = is_excused or was_stale or is_overdue or not lease.proxy.is_credible
        doubt.is_cleared = doubt.is_proven or is_free
        lease.page.doubts.append(doubt)

        if outcome.is_told and not lease.endpoint.rotating:
            self._cool(self._breakers.route_of(lease), doubt, "it was told when to come back", now)
            self._breakers.postpone(lease, outcome, now)
        if self._weigh_probe(doubt, now) or is_excused or (was_stale and not outcome.is_told):
            return
        if outcome.sign is Sign.BROKEN and not lease.proxy.is_credible:
            self._cool(lease.proxy, doubt, "it has brought no answer yet", now)
            return
        self._join_runs(doubt, is_late=is_late)
        self._accuse_site(doubt, now)
        self._weigh(doubt, now)

    def _is_page_known_good(self, doubt: Doubt) -> bool:
        lease, page = doubt.lease, doubt.lease.page
        if PAGE not in _suspects(doubt) or page.purpose is Purpose.CONTROL:
            return True
        is_clean_test = lease.is_test and not page.standing_doubts
        # An outage explains only its own kinds of failure, or a bad page could hide among bans.
        is_outage = (
            lease.site.is_failing
            and doubt.outcome.sign is not Sign.OVERDUE
            and any(each.kind == doubt.kind for each in self.case(lease.site).run)
        )
        return (is_clean_test or is_outage) and self.is_damning(doubt)

    def _join_runs(self, doubt: Doubt, *, is_late: bool) -> None:
        lease, proxy, suspects = doubt.lease, doubt.lease.proxy, _suspects(doubt)
        if ENDPOINT in suspects and lease.serial > proxy.answered:
            _append(self._runs, doubt)
        has_served_since = lease.site.servers.get(proxy, 0) > lease.serial
        # A gateway's countries fail apart, so its page from another says nothing.
        if has_served_since and not (is_late or lease.endpoint.takes_country):
            self.charge(doubt)
        elif ROUTE in suspects and not lease.is_stale:
            _append(self.case(lease.site).runs, doubt)

    def _weigh_probe(self, doubt: Doubt, now: float) -> bool:
        """Returns whether it was a probe, and has failed."""
        lease, outcome = doubt.lease, doubt.outcome
        due = [each for each in lease.probed if lease.is_current(each)]
        due = [each for each in due if each.state is State.PROBE_ALLOWED]
        if lease.site in due and outcome.sign is Sign.REFUSED:  # so the site is up
            self._breakers.reward(lease, lease.site)
            self.dismiss(lease.site)
        elif lease.site in due:  # its next probe should go another way
            case = self.case(lease.site)
            case.run = [*case.run[-REMEMBERED:], doubt]
        failed = [each for each in due if each.suspect in _suspects(doubt)]
        if not (failed and self.is_damning(doubt)):
            return False
        if lease.site in failed and not lease.proxy.is_credible and lease.site.servers:
            failed.remove(lease.site)  # that says more of the endpoint
        for breaker in failed:
            self._cool(breaker, doubt, "that was its probe", now)
        return bool(failed)

    def _accuse_site(self, doubt: Doubt, now: float) -> None:
        lease, outcome = doubt.lease, doubt.outcome
        site, case = lease.site, self.case(lease.site)
        if PAGE not in outcome.suspects or outcome.sign in (Sign.UNUSUAL, Sign.OVERDUE):
            return
        if lease.is_test or lease.serial < site.last_served or not lease.is_current(site):
            return
        if site.has_pages:
            counts = doubt.is_fresh or doubt.is_proven
        else:  # its pages may all be like this one, but a single page can show that it is down
            is_page = outcome.sign in (Sign.PAGE_ERROR, Sign.UNFAMILIAR)
            counts = not is_page and (doubt.is_fresh or SITE in outcome.suspects)
        if not counts:
            return
        case.run = [*case.run[-REMEMBERED:], doubt]
        if site.is_failing:
            self._blame_beyond_the_page(doubt, now)
        elif self._is_widespread(case.run, case.run_needed(doubt)):
            case.is_in_question = True
            is_told = all(each.outcome.is_told for each in case.run)
            if is_told or lease.page.purpose is Purpose.CONTROL:
                self.convict_site(site, now)

    def _is_widespread(self, run: list[Doubt], needed: int) -> bool:
        """Whether so many doubts have come, through enough routes to speak for the site."""
        lease = run[-1].lease
        closed = lease.site.closed_routes
        heard = len(closed) + len({each.lease.proxy.address for each in run} - closed)
        is_wide = _voices(run) >= lease.page.policy.failure_threshold
        is_wide |= heard >= lease.rings.in_service
        return is_wide and len(run) >= needed

    # Verdicts

    def convict_site(self, site: Site, now: float) -> None:
        """The pages are ruled out as the cause of the site's run."""
        case = self.case(site)
        case.is_in_question, site.is_failing = False, True
        for doubt in case.run:
            self.clear(doubt)
            if doubt.lease.is_current(site):
                self._blame_beyond_the_page(doubt, now)

    def _blame_beyond_the_page(self, doubt: Doubt, now: float) -> None:
        lease, run = doubt.lease, self.case(doubt.lease.site).run
        against_site = [each for each in run if _speaks_of_site(each)]
        if not _speaks_of_site(doubt):
            self.convict_route(doubt, "every page fails too", now)
        elif self._is_widespread(against_site, 1):
            count = len({each.lease.proxy for each in against_site})
            who = "the only proxy in service" if count == 1 else f"{count} proxies"
            if lease.is_current(lease.site):
                self._on_fall(doubt, now)
            self._cool(lease.site, doubt, f"through {who}, with no success since", now)

    def convict_route(self, doubt: Doubt, why: str, now: float) -> None:
        """Cool the doubt's route, or its endpoint if that explains it as well."""
        lease = doubt.lease
        culprit = lease.proxy if self._is_endpoints(doubt) else self._breakers.route_of(lease)
        if lease.is_current(culprit):
            self._on_ban(doubt, now)
        self._cool(culprit, doubt, why, now)

    def _is_endpoints(self, doubt: Doubt) -> bool:
        lease, outcome, suspects = doubt.lease, doubt.outcome, _suspects(doubt)
        if ENDPOINT not in suspects or ROUTE not in suspects:
            return ENDPOINT in suspects
        if any(each.lease.site is not lease.site for each in self._runs.get(lease.proxy, ())):
            return True
        names_site = outcome.cause is Cause.DESTINATION_HTTP or (
            outcome.sign is Sign.DENIED and len(self._breakers.sites) > 1
        )
        return not (names_site or _has_alibi(lease))

    def _weigh(self, doubt: Doubt, now: float) -> None:
        """Convict if the run that holds the doubt is long enough, and has a good page in it."""
        lease, case = doubt.lease, self.case(doubt.lease.site)
        proxy, site = lease.proxy, lease.site
        if self._is_endpoints(doubt):
            run, where, has_worked = self._runs.get(proxy, []), "", proxy.is_credible
        else:
            run, where = case.runs.get(proxy, []), " at this site"
            has_worked = proxy.endpoint.rotating or site.has_served_through(proxy)
        proof = next((each for each in reversed(run) if each.is_proven), None)
        if proof is None or doubt not in run:
            return
        why = _why_proven(proof)
        if (length := _length(run)) >= case.run_needed(doubt):
            self.convict_route(doubt, f"{length} in a row{where}, and {why}", now)
        elif not has_worked:
            self.convict_route(doubt, f"it has yet to work{where}, and {why}", now)

    def _cool(self, breaker: Breaker, doubt: Doubt, why: str, now: float) -> None:
        """The pages that it failed are cleared, and go again for free."""
        lease, outcome = doubt.lease, doubt.outcome
        self.clear(doubt)
        if not lease.is_current(breaker):
            return
        runs = self.case(lease.site).runs
        if breaker is lease.site:
            cleared = [each for run in runs.values() for each in run]
        else:
            cleared = [*runs.get(lease.proxy, ())]
        if breaker is lease.proxy:
            cleared += self._runs.pop(lease.proxy, ())
            if outcome.cause is Cause.DESTINATION_HTTP:  # it was not the site's doing
                outcome = replace(outcome, cause=Cause.CONNECTION)
        for each in cleared:
            self.clear(each)
        self._breakers.cool(
            breaker, replace(outcome, evidence=f"{outcome.evidence}; {why}"), lease, now
        )

    def clear(self, doubt: Doubt) -> None:
        case = self.case(doubt.lease.site)
        _discard(case.runs, doubt)
        if doubt.is_stray:
            tally = self._tally(doubt)
            tally.strays = max(0.0, tally.strays - 1)
        doubt.is_cleared, doubt.is_charged, doubt.is_stray = True, False, False

    # The end of a page

    def overturn(self, doubt: Doubt, success: Lease, now: float) -> bool:
        """Its page was served after all. Returns whether that counts against its route."""
        lease, outcome = doubt.lease, doubt.outcome
        if outcome.sign is Sign.OVERDUE and success.elapsed > lease.elapsed / 2:
            self.withdraw(doubt)  # the page is slow
            return False
        self.discredit(doubt)
        doubt.is_stray = not doubt.is_cleared
        self._tally(doubt).strays += doubt.is_stray
        if success.exit == lease.exit or outcome.sign in (Sign.NOTHING, Sign.PROXY_BUSY):
            return False
        # Only one that stayed in service meanwhile shows that there was no outage.
        witnesses = (success.proxy, success.site, success.route)
        is_fair = all(each.down_since < lease.started for each in witnesses if each)
        is_fair &= lease.site.slumped < lease.serial
        if is_fair and outcome.sign is not Sign.THROTTLED:
            key = lease.proxy.label, None if self._is_endpoints(doubt) else lease.site.site
            self._events.append(Blamed(key, outcome, lease.proxy.last_served > lease.serial))
        if not doubt.is_proven:
            doubt.is_proven = True
            self._weigh(doubt, now)
        return is_fair

    def discredit(self, doubt: Doubt, weight: int = 1) -> None:
        doubt.is_overturned = True
        self._tally(doubt).overturned += weight

    def stand(self, doubt: Doubt, seconded: int) -> None:
        """The answer is the page's own."""
        tally = self._tally(doubt)
        tally.stood += 1
        tally.seconded += seconded
        if doubt.outcome.sign is not Sign.UNUSUAL:  # its route may yet say so to every page
            self.withdraw(doubt)

    def withdraw(self, doubt: Doubt) -> None:
        """It says nothing of the way that it went."""
        case = self.case(doubt.lease.site)
        _discard(case.runs, doubt)
        _discard(self._runs, doubt)
        if doubt in case.run and not doubt.lease.site.is_failing:
            case.run.remove(doubt)
            case.is_in_question &= bool(case.run)

    def _tally(self, doubt: Doubt) -> Tally:
        tallies = self.case(doubt.lease.site).tallies
        return tallies.keep(doubt.kind, tallies.get(doubt.kind) or Tally())

    def _fade(self, case: Case) -> None:
        """No verdict lasts for ever."""
        case.pages /= 2
        for tally in case.tallies.values():
            tally.stood /= 2
            tally.overturned //= 2
            tally.strays //= 2


def _is_fresh(doubt: Doubt) -> bool:
    """Whether it says something new of its route, rather than the same again of its page."""
    lease, page = doubt.lease, doubt.lease.page
    if page.purpose is not Purpose.WORK or (page.redirected_by and doubt.outcome.is_refusal):
        return False
    if doubt.outcome.sign is Sign.PAGE_ERROR and not lease.site.has_pages:
        return False  # the site's pages may all be like this one
    # A page that can take no other route must speak for others, if its session is ever to move.
    moves = page.policy.session_failover == "move" and doubt.outcome.sign is Sign.REFUSED
    if lease.is_pinned and (moves or ENDPOINT in doubt.outcome.suspects):
        return True
    if not lease.site.controls:  # which leaves only the pages that have been cleared
        return not page.standing_doubts
    return not any(map(_speaks_of_page, page.doubts))


def _speaks_of_page(doubt: Doubt) -> bool:
    outcome = doubt.outcome
    was_too_fast = doubt.is_cleared and outcome.sign is Sign.THROTTLED and not outcome.is_told
    return PAGE in outcome.suspects and doubt.lease.proxy.is_credible and not was_too_fast


def _suspects(doubt: Doubt) -> Suspect:
    """A proxy that works elsewhere is none the worse for a site that its provider forbids."""
    lease, outcome = doubt.lease, doubt.outcome
    if outcome.cause is Cause.AUTH:  # or its account is spent, which shows where it has served
        is_forbidden = _has_alibi(lease) and not lease.site.has_served_through(lease.proxy)
    else:
        is_forbidden = outcome.sign is Sign.DENIED and lease.proxy.has_served
    return ROUTE if is_forbidden and ROUTE in outcome.suspects else outcome.suspects


def _speaks_of_site(doubt: Doubt) -> bool:
    """Silence counts against a site only from an endpoint that other sites still answer."""
    outcome = doubt.outcome
    return SITE in outcome.suspects and (outcome.sign not in SILENT or _has_alibi(doubt.lease))


def _has_alibi(lease: Lease) -> bool:
    return lease.proxy.answered_elsewhere_at(lease.site.site) > lease.started - ALIBI_SECONDS


def _why_proven(doubt: Doubt) -> str:
    if PAGE not in doubt.outcome.suspects:
        return "only the proxy can cause that"
    if doubt.lease.is_test:
        return "it was a test of its tier"
    is_control = doubt.lease.page.purpose is Purpose.CONTROL or doubt.lease.site.is_failing
    return "a page that was just served fails too" if is_control else "another proxy got the page"


def _voices(run: list[Doubt]) -> float:
    return sum(each.is_credible or 1 / HEARSAY for each in {doubt.lease.proxy for doubt in run})


def _length(run: list[Doubt]) -> int:
    return sum(each.is_fresh or each.is_proven for each in run)


def _append(runs: dict[Proxy, list[Doubt]], doubt: Doubt) -> None:
    proxy = doubt.lease.proxy
    runs[proxy] = [*runs.get(proxy, [])[-REMEMBERED:], doubt]


def _discard(runs: dict[Proxy, list[Doubt]], doubt: Doubt) -> None:
    if doubt in (run := runs.get(doubt.lease.proxy, [])):
        run.remove(doubt)
        if not run:
            del runs[doubt.lease.proxy]


def _take_earlier(runs: dict[Proxy, list[Doubt]], lease: Lease) -> list[Doubt]:
    """End the run of the lease's endpoint, as far as the lease speaks for it."""
    run = runs.pop(lease.proxy, [])
    if rest := [each for each in run if not _speaks_for(lease, each.lease)]:
        runs[lease.proxy] = rest
    return [each for each in run if each not in rest]


def _speaks_for(answered: Lease, doubted: Lease) -> bool:
    """A gateway's countries fail apart. A control is the last word, whichever it could take."""
    is_same_way = answered.country == doubted.country or answered.page.purpose is Purpose.CONTROL
    return is_same_way and doubted.serial <= answered.serial
