"""Is this answer ordinary? What one site's true pages look like.

A page has a shape (its markup, its rough size and its flaws) and words. It is ordinary if its shape
is trusted and it has something of its own to say. A shape is trusted once a page in it has been
accepted. Nothing here convicts: an answer that is not ordinary is only a doubt.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from .content import ENOUGH_WORDS, Content, Look
from .recent import Recent

MARKUP_BITS = 4096
SAME_MARKUP = 0.6  # the share that two pages of one shape have in common
FRAME = 0.4  # the share of a trusted shape that the site's other templates have too
SAME_SIZE = 4  # a factor
SAME_WORDS = 0.7  # the share of a page's words that another layout of it keeps
MAX_SHAPES = 64
REMEMBERED = 64  # pages, by their words
VARIED = 4  # more pages with words of their own than without, after which that is expected


@dataclass(slots=True, eq=False)
class Shape:
    markup: int  # a bit for each tag and class, or key
    size: int
    flaws: frozenset[str]
    credit: int = 0  # its pages that were accepted, less twice those that the spider reported
    is_slight: bool = False  # far shorter than the site's other pages, and so mostly its frame
    digest: int = 0  # of its first page
    is_varied: bool = False  # another has had other words
    latest: tuple[int, int] | None = None  # the digest of its latest page, and a hash of the exit
    is_steady: bool = False  # two exits have got the same words in it

    @property
    def is_trusted(self) -> bool:
        return self.credit > 0

    def note(self, digest: int, exit: Hashable) -> None:
        before, self.latest = self.latest, (digest, hash(exit))
        self.is_varied |= self.digest != digest
        self.is_steady |= before is not None and before[0] == digest and before != self.latest

    def fits(self, other: Shape) -> bool:
        small, large = sorted((self.size + 1, other.size + 1))
        if large > SAME_SIZE * small or self.flaws != other.flaws:
            return False
        if small <= ENOUGH_WORDS < large:  # or a ban in the site's frame would damn its true pages
            return False
        if self.is_slight or other.is_slight:
            return self.markup == other.markup
        shared, either = self.markup & other.markup, self.markup | other.markup
        return shared.bit_count() >= SAME_MARKUP * either.bit_count()


class Sighting(NamedTuple):
    """A page, placed among its site's others."""

    content: Content
    shape: Shape


class Truth:
    __slots__ = (
        "_best_look",
        "_flaws",
        "_shapes",
        "_urls",
        "_usual_size",
        "_variety",
        "has_history",
    )

    def __init__(self) -> None:
        self.has_history = False
        self._shapes: list[Shape] = []  # the latest first
        # By words. None once several URLs have had them.
        self._urls: Recent[int, str | None] = Recent(REMEMBERED)
        self._variety = 0
        self._best_look = Look.THIN  # of the pages that were accepted
        self._usual_size = 0.0
        self._flaws: frozenset[str] = frozenset()  # that true pages have, such as their scripts

    def see(self, content: Content, url: str, exit: Hashable) -> Sighting:
        first = self._urls.get(content.digest, url)
        self._urls.keep(content.digest, url if first == url else None)

        markup = 0
        for each in content.markup:
            markup |= 1 << (each % MARKUP_BITS)
        is_slight = (
            2 * content.size < self._usual_size or content.look is Look.THIN < self._best_look
        )
        own = Shape(markup, content.size, content.flaws, is_slight=is_slight, digest=content.digest)
        shape = next((each for each in self._shapes if each.fits(own)), own)
        shape.note(content.digest, exit)
        if not shape.is_trusted and self._refutes_history(Sighting(content, shape)):
            return self._start_again(content, own)
        if not self._shapes or self._shapes[0] is not shape:
            others = (each for each in self._shapes if each is not shape)
            self._shapes = [shape, *others][:MAX_SHAPES]
        return Sighting(content, shape)

    def _refutes_history(self, sighting: Sighting) -> bool:
        """Whether its words go with its URL, while all that was believed is one short page."""
        content, shape = sighting
        if content.wall or self._is_repeated(content) or not (shape.is_varied and shape.is_steady):
            return False
        believed = [each for each in self._shapes if each.is_trusted]
        is_one_page = len(believed) == 1 and not believed[0].is_varied
        is_for_all = is_one_page and self._urls.get(believed[0].digest, "") is None
        return is_for_all and self._best_look is not Look.RICH

    def _start_again(self, content: Content, shape: Shape) -> Sighting:
        """In a new shape, against which nothing has been tallied."""
        for each in self._shapes:  # pages that are withheld still refer to them
            each.credit = 0
        shape.is_varied, shape.is_slight = True, False
        self._shapes, self._variety, self._usual_size = [shape], 0, 0.0
        self._best_look, self._flaws = Look.THIN, frozenset()
        self.accept(sighting := Sighting(content, shape))
        return sighting

    def accept(self, sighting: Sighting, *, has_stood: bool = False) -> None:
        """`has_stood`: it was in doubt. Only such a page shows that the site repeats itself."""
        content = sighting.content
        if not self.is_poor(sighting):
            self._variety = min(self._variety + 1, REMEMBERED)
            self._usual_size += (content.size - self._usual_size) / self._variety
            if content.look > self._best_look:  # so the pages before it may have been damaged
                self._best_look, self._flaws = content.look, frozenset()
        elif has_stood:
            self._variety = max(self._variety - 1, 0)
        if content.flaws and (has_stood or content.look >= self._best_look):
            self._flaws = frozenset(sorted(self._flaws | content.flaws)[:REMEMBERED])
        sighting.shape.credit = min(sighting.shape.credit + 1, REMEMBERED)
        self.has_history = True

    def has_met_elsewhere(self, content: Content, url: str) -> bool:
        """Whether another URL has got its words lately."""
        return self._urls.get(content.digest, url) != url

    def is_ordinary(self, sighting: Sighting) -> bool:
        """An API with few answers repeats itself all the time, so there that raises no doubt."""
        look = sighting.content.look
        if self.is_altered(sighting):
            return False
        if self.is_poor(sighting):
            is_usual = self._variety < VARIED and look >= self._best_look
            return sighting.shape.is_trusted and is_usual
        # So the word of many exits for a wall is undone by the first true page.
        is_best = self.has_history and self._best_look < look and self.is_sound(sighting)
        return sighting.shape.is_trusted or is_best

    def is_sound(self, sighting: Sighting) -> bool:
        """Whether it is all that a wall is not, so that nothing its shape has done can damn it."""
        content = sighting.content
        # With no true page to end it, a wrong verdict on a site's only shape would last for ever.
        is_full = content.look is Look.RICH or (content.look is Look.PLAIN and not self.has_history)
        return is_full and not (self.is_altered(sighting) or self.is_poor(sighting))

    def has_own_words(self, sighting: Sighting) -> bool:
        """Whether it is a full page whose words go with its URL, as far as can be seen."""
        is_plain = sighting.content.look is Look.PLAIN and sighting.shape.is_varied
        is_whole = not (self.is_altered(sighting) or self.is_poor(sighting))
        return self.is_sound(sighting) or (is_plain and is_whole)

    def has_new_flaw(self, sighting: Sighting) -> bool:
        return not sighting.content.flaws <= self._flaws

    def is_altered(self, sighting: Sighting) -> bool:
        """Whether it has a flaw that the site's true pages have not had."""
        return self.has_history and self.has_new_flaw(sighting)

    def is_damaged(self, sighting: Sighting) -> bool:
        """Whether such a flaw has left nothing in it to rely on."""
        return self.is_altered(sighting) and sighting.content.look is Look.THIN

    def is_weak(self, sighting: Sighting) -> bool:
        """Whether it could be a wall, however many exits get it."""
        return sighting.content.look is not Look.RICH and self.is_poor(sighting)

    def is_outdone(self, sighting: Sighting, other: Sighting) -> bool:
        """Whether it is like a wall, and the other answer to its URL has words of its own."""
        return self.is_wall_like(sighting) and not self._is_repeated(other.content)

    def is_wall_like(self, sighting: Sighting) -> bool:
        """Whether it is a short page that several URLs got."""
        return self.is_weak(sighting) and self._is_repeated(sighting.content)

    def is_poor(self, sighting: Sighting) -> bool:
        """Whether it has nothing of its own to say: other URLs got its words, or it has few."""
        return self._is_repeated(sighting.content) or self._is_scanty(sighting.content)

    def is_suspect(self, sighting: Sighting) -> bool:
        """Whether it is like a wall: with few links, and poor or in none of the site's frames."""
        if sighting.content.look is Look.RICH:
            return False
        markup, frames = sighting.shape.markup, (e.markup for e in self._shapes if e.is_trusted)
        is_framed = any((markup & each).bit_count() >= FRAME * each.bit_count() for each in frames)
        return not is_framed or self.is_damaged(sighting) or self.is_poor(sighting)

    def is_odd(self, sighting: Sighting) -> bool:
        """Whether a wall could look so, even though it is in one of the site's frames."""
        content, shape = sighting
        is_short_and_alone = content.look is not Look.RICH and not shape.is_varied
        return is_short_and_alone or shape.is_slight or self.is_altered(sighting)

    def kind_of(self, sighting: Sighting) -> Hashable:
        """By its words, where they are what sets it apart from the others in its shape."""
        content, shape = sighting
        is_told_apart = self._is_repeated(content) or (
            shape.is_trusted and not self._is_scanty(content)
        )
        is_by_words = shape.is_varied and is_told_apart and not self.is_altered(sighting)
        return content.digest if is_by_words else shape

    def describe(self, sighting: Sighting) -> str:
        content = sighting.content
        if flaws := content.flaws - self._flaws:
            return f"a page that {min(flaws)}"
        if self._is_repeated(content):
            return "one page for several URLs"
        return "a page unlike the site's others"

    def merit(self, sighting: Sighting, exits: int) -> tuple[object, ...]:
        """Of two answers that cannot both be true, the likelier has the greater merit.

        `exits`: how many have brought a page in its shape.
        """
        content = sighting.content
        return (
            content.look is Look.RICH,
            content.size > 0 and not self._is_repeated(content),
            content.look,
            content.has_links,
            content.size > 0,
            -len(content.flaws),
            exits,
            round(math.log2(content.size + 1)),
        )

    def compare(self, doubted: Sighting, ordinary: Sighting) -> bool:
        """Whether a doubted answer to the same URL is as good. If better, it ends the trust."""
        mine, other = doubted.content, ordinary.content
        # Walls that were believed show nothing of the scripts that the site's true pages load.
        may_all_be_walls = self._variety < VARIED and self.is_weak(ordinary)
        if self.is_poor(doubted) or (mine.flaws - other.flaws and not may_all_be_walls):
            return False
        words = set(other.words)
        is_same_page = len(words.intersection(mine.words)) >= SAME_WORDS * max(len(words), 1)
        if doubted.shape.is_slight:  # so it has that much in common with any short page
            is_same_page = mine.digest == other.digest
        is_better = (
            bool(other.flaws - mine.flaws)
            if is_same_page
            else self.is_poor(ordinary) and mine.look >= other.look
        )
        if is_better:
            ordinary.shape.credit = 0
        return is_same_page or is_better

    def retract(self, sighting: Sighting) -> None:
        """The spider has found that an accepted page was a block."""
        is_news = not self._is_repeated(sighting.content)  # one page counts against a shape once
        sighting.shape.credit = max(sighting.shape.credit - 1 - is_news, -1)

    def _is_repeated(self, content: Content) -> bool:
        return self._urls.get(content.digest, "") is None

    def _is_scanty(self, content: Content) -> bool:
        return content.look is Look.THIN and SAME_SIZE * content.size < self._usual_size

    # Other runs

    @property
    def trusted(self) -> list[Shape]:
        """Not those with little to say, which need the site's other pages beside them."""
        shapes = (each for each in self._shapes if each.is_trusted)
        return [each for each in shapes if SAME_SIZE * each.size >= self._usual_size]

    def restore(self, shapes: Iterable[Shape]) -> None:
        self._shapes = [*self._shapes, *shapes][:MAX_SHAPES]
        self._flaws = self._flaws.union(*(each.flaws for each in self._shapes if each.is_trusted))
        self.has_history |= any(each.is_trusted for each in self._shapes)
