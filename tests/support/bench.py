"""A pool on a fake clock, for the tests of the core."""

from random import Random

from scrapy_proxycool.core.endpoint import DEFAULT_PORTS
from scrapy_proxycool.core.outcome import SERVED, Outcome, Reach, Sign
from scrapy_proxycool.core.policy import Policy
from scrapy_proxycool.core.pool import Pool
from scrapy_proxycool.core.states import Cause, Phase
from scrapy_proxycool.core.tickets import Need, Ticket
from scrapy_proxycool.lists.sources import read_entry

CLOSED = Outcome(Sign.PROXY_FAILED, Cause.CONNECTION, Phase.CONNECT, reach=Reach.PROXY)
BAD_LOGIN = Outcome(Sign.PROXY_FAILED, Cause.AUTH, Phase.TUNNEL, reach=Reach.PROXY)
RESET = Outcome(Sign.BROKEN, Cause.CONNECTION, Phase.HEADERS)
CUT_BODY = Outcome(Sign.BROKEN, Cause.SLOW_BODY, Phase.BODY)
OVERDUE = Outcome(Sign.OVERDUE, Cause.CONNECTION)
FORBIDDEN = Outcome(Sign.REFUSED, Cause.DESTINATION_HTTP)
THROTTLED = Outcome(Sign.THROTTLED, Cause.DESTINATION_HTTP, retry_after=30)
UNREACHABLE = Outcome(Sign.UNREACHABLE, Cause.DESTINATION_HTTP, reach=Reach.PROXY)
UNAVAILABLE = Outcome(Sign.UNAVAILABLE, Cause.DESTINATION_HTTP)
SERVER_ERROR = Outcome(Sign.PAGE_ERROR, Cause.DESTINATION_HTTP)


def endpoint(number, **options):
    return read_entry({"url": f"http://127.0.0.1:{number + 1}", **options})


def number_of(ticket):
    return ticket.member.endpoint.port - 1


class Bench:
    def __init__(self, size=4, *, capacity=16, options=None, **policy):
        self.policy = Policy(**policy)
        self.now = 0.0
        endpoints = [endpoint(number, **(options or {})) for number in range(size)]
        self.pool = Pool(endpoints, capacity=capacity, random=Random(1))
        self.ledger = self.pool.ledger
        self.members = list(self.ledger.members.values())

    def need(self, site="shop", **options):
        return Need(site, options.pop("policy", self.policy), frozenset(DEFAULT_PORTS), **options)

    def send(self, need=None):
        """A departed ticket, or the block."""
        result = self.pool.admit(need or self.need(), self.now, may_probe=True)
        return self.pool.depart(result, self.now, 180) if isinstance(result, Ticket) else result

    def report(self, ticket, outcome, seconds=0.0):
        self.wait(seconds)
        return self.pool.report(ticket, outcome, self.now)

    def wait(self, seconds):
        self.now += seconds
        self.pool.advance(self.now)

    def wait_for_deadline(self):
        self.wait(self.ledger.next_deadline - self.now)

    def fetch(self, script, site="shop", attempts=6, others=False, **options):
        """One page and its prompt retries. `script` maps an endpoint's number to an outcome."""
        need, used = self.need(site, **options), []
        while attempts and isinstance(ticket := self.send(need), Ticket):
            used.append(number_of(ticket))
            outcome = script(used[-1]) or SERVED
            attempts -= self.report(ticket, outcome, 0.05).charged
            if outcome is SERVED:
                break
            if others and need.trail.yields:  # there are other pages, and one goes first
                self.fetch(healthy, site)
        return used

    def warm(self, *sites, rounds=3):
        for _ in range(rounds * len(self.members)):
            for site in sites or ["shop"]:
                self.fetch(healthy, site)
        return self

    def cooled(self, scope=None):
        transitions = (change.transition for change in self.ledger.changes)
        return [
            each for each in transitions if each.new == "cooling" and scope in (None, each.scope)
        ]


def healthy(number):
    return None


def only(numbers, outcome):
    return lambda number: outcome if number in numbers else None
