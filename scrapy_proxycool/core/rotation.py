"""Which endpoint is next, in time that does not grow with the pool."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from random import Random

from .records import Member, Site, Tier
from .tickets import Need

# Stepping over a site's cooling routes is cheap until they are this many. Then the site gets a
# rotation of its own without them, as long as all such copies stay within the second limit.
OWN_ROTATION_AT = 64
MAX_COPIED_MEMBERS = 1_000_000


class Ring:
    """A set that can be walked in a circle from any position."""

    def __init__(self, turn: int) -> None:
        self.members: list[Member] = []
        self.turn = turn
        self._places: dict[Member, int] = {}

    def __len__(self) -> int:
        return len(self.members)

    def add(self, member: Member) -> None:
        if member not in self._places:
            self._places[member] = len(self.members)
            self.members.append(member)

    def discard(self, member: Member) -> None:
        place = self._places.pop(member, None)
        if place is not None:
            last = self.members.pop()
            if last is not member:
                self.members[place] = last
                self._places[last] = place

    def find(self, turn: int, suits: Callable[[Member], bool]) -> tuple[Member | None, int]:
        """The first suitable member from `turn` on, and the turn after it."""
        size = len(self.members)
        for step in range(size):
            place = (turn + step) % size
            if suits(self.members[place]):
                return self.members[place], place + 1
        return None, turn

    def next(self, suits: Callable[[Member], bool]) -> Member | None:
        member, self.turn = self.find(self.turn, suits)
        return member


class Rotation:
    """The endpoints that suit one kind of request, sorted into tiers."""

    def __init__(self, need: Need, site: Site | None, members: Iterable[Member], turn: int) -> None:
        self.tags = need.policy.tags
        self.schemes = need.schemes
        self.site = site
        self.rings = [Ring(turn) for _ in Tier]
        self.trusted = self.rings[Tier.TRUSTED]
        self.size = 0  # matching endpoints in any state
        for member in filter(self.matches, members):
            self.size += 1
            if (tier := self._tier(member)) is not None:
                self.rings[tier].add(member)

    @property
    def in_service(self) -> int:
        return sum(map(len, self.rings))

    def matches(self, member: Member) -> bool:
        return member.endpoint.scheme in self.schemes and self.tags <= member.endpoint.tags

    def refile(self, member: Member) -> None:
        tier = self._tier(member) if self.matches(member) else None
        for index, ring in enumerate(self.rings):
            if index == tier:
                ring.add(member)
            else:
                ring.discard(member)

    def _tier(self, member: Member) -> Tier | None:
        return None if self.site and member.label in self.site.cooling_routes else member.tier


_Kind = tuple[frozenset[str], frozenset[str]]


class Rotations:
    """One rotation per kind of request, each made when first needed and then kept up to date."""

    def __init__(self, members: dict[str, Member], random: Random) -> None:
        self._members = members
        self._random = random
        self._shared: dict[_Kind, Rotation] = {}
        self._own: dict[Site, dict[_Kind, Rotation]] = {}

    def __iter__(self) -> Iterator[Rotation]:
        return chain(self._shared.values(), *(own.values() for own in self._own.values()))

    def __bool__(self) -> bool:
        return bool(self._shared or self._own)

    def get(self, need: Need, site: Site) -> Rotation:
        kind = (need.policy.tags, need.schemes)
        own = self._own.get(site)
        rotations = self._shared if own is None else own
        if kind not in rotations:
            # A random start, or every short crawl would lean on the head of the list.
            turn = self._random.randrange(len(self._members) or 1)
            rotations[kind] = Rotation(
                need, None if own is None else site, self._members.values(), turn
            )
        return rotations[kind]

    def refile(self, member: Member) -> None:
        for rotation in self:
            rotation.refile(member)

    def count(self, member: Member, change: int) -> None:
        for rotation in self:
            rotation.size += change * rotation.matches(member)

    def route_changed(self, site: Site, label: str) -> None:
        cooling = len(site.cooling_routes)
        if cooling < OWN_ROTATION_AT // 2:
            self._own.pop(site, None)
        elif site in self._own:
            if member := self._members.get(label):
                for rotation in self._own[site].values():
                    rotation.refile(member)
        elif (
            cooling >= OWN_ROTATION_AT and len(self._own) * len(self._members) < MAX_COPIED_MEMBERS
        ):
            self._own[site] = {}
