"""The order in which endpoints are considered for one request."""

from __future__ import annotations

from collections.abc import Container, Iterable

from .records import Member, Site, Tier
from .rotation import Rotation
from .states import State
from .tickets import Need

_UNTRUSTED = (Tier.RETURNING, Tier.UNTRIED, Tier.UNPROMISING, Tier.RESTING)


class Choice:
    __slots__ = ("avoid", "may_probe", "met_route", "most_in_flight", "need", "rotation", "site")

    def __init__(self, need: Need, site: Site, rotation: Rotation, may_probe: bool) -> None:
        self.need = need
        self.site = site
        self.rotation = rotation
        self.may_probe = may_probe
        self.met_route = rotation.site is not None  # a route stood in the way
        self.avoid: Container[str] = ()
        self.most_in_flight = 0.0

    def make(self, trials: Iterable[Tier], winners: dict[Member, int], load: int) -> Member | None:
        """`trials` are the tiers within the ration; `winners` have lately worked for any site."""
        site, trail = self.site, self.need.trail
        tried = trail.tried if trail else []
        in_doubt = site.in_outage or site.state is State.PROBE_ALLOWED
        self.avoid = {*tried, *site.witnesses} if in_doubt else tried
        if trail or in_doubt:
            # A failure here should mean something, so it goes through the surest endpoint.
            surest = (winners, site.winners) if site.in_outage else (site.winners, winners)
            member = self._latest(surest[0]) or self._latest(surest[1])
        elif self.may_probe and not site.failing_pages:
            member = self._among(trials)
        else:
            member = None
        if (member := member or self._trusted(load)) or not self.may_probe:
            return member
        if self.avoid:
            if member := self._among([Tier.UNTRIED]):
                return member
            self.avoid = tried[-1:]
            if member := self._trusted(load):
                return member
        if (member := self._among(_UNTRUSTED)) or not self.avoid:
            return member
        self.avoid = ()
        return self._among(Tier)

    def suits(self, member: Member) -> bool:
        if not member.has_room or member.label in self.avoid:
            return False
        if member.on_trial and not self.need.out_of_time:
            return False
        route = self.site.routes.get(member.label)
        if route is None or (
            route.load < route.window and (self.may_probe or route.state is State.ELIGIBLE)
        ):
            return True
        self.met_route = True
        return False

    def _latest(self, winners: dict[Member, int]) -> Member | None:
        for member in reversed(winners):
            if member.tier is Tier.TRUSTED and self.rotation.matches(member) and self.suits(member):
                return member
        return None

    def _among(self, tiers: Iterable[Tier]) -> Member | None:
        for tier in tiers:
            ring = self.rotation.rings[tier]
            if ring.members and (member := ring.next(self.suits)):
                return member
        return None

    def _trusted(self, load: int) -> Member | None:
        """Round robin, passing over an endpoint on which requests are piling up."""
        ring, site = self.rotation.trusted, self.site
        if not ring.members:
            return None
        self.most_in_flight = load / len(ring.members) + 1
        member, site.turn = ring.find(site.turn, self._suits_and_keeps_up)
        if member is None:
            member, site.turn = ring.find(site.turn, self.suits)
        return member

    def _suits_and_keeps_up(self, member: Member) -> bool:
        return member.in_flight <= self.most_in_flight and self.suits(member)
