"""The store interface, and the one rule that both back ends apply to a write.

A store knows nothing of the state machine. It holds the latest snapshot of each breaker and accepts
a new one only from a writer who has seen the one before. A probe's lease is such a write too, so
the generation that it creates is its fencing token.

Beside the records it holds claims, by which workers share a limit, and the rates that they learn.
Whatever else is kept, such as lost pages, lies on a shelf: a named table of texts by key.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from ..core.states import HISTORY_LENGTH, Cause, Key, Phase, State, Transition

FORMAT_VERSION = 1
KEEP_FOR = 30 * 24 * 3600  # seconds that an untouched record lasts
LEASE = 5.0  # seconds for which a dead worker keeps what it held
BATCH = 500  # records read at once
MAX_PACES = 10_000
SERVED = "served"  # the counter of an endpoint's successes, beside one for each cause

Counts: TypeAlias = Mapping[Key, Mapping[str, int]]
Counters: TypeAlias = tuple[Key, str | None]  # one of a key's by its name, or all of them


class StoreError(Exception):
    """The store cannot be reached just now, or what it holds cannot be read."""


class StoreRefused(StoreError):
    """The store is there, but will not serve us until its setup or ours is changed."""


@dataclass(frozen=True, slots=True)
class Write:
    last: Transition
    level: float
    left: float  # seconds of cooldown, or of a probe's lease
    expected: int | None  # the generation that the writer last saw; None overrides any
    writer: str
    is_news: bool = True  # False for a lease, which adds nothing to the history
    exceeds_policy: bool = False  # the site asked for this pause

    @property
    def key(self) -> Key:
        return self.last.endpoint, self.last.site


@dataclass(frozen=True, slots=True)
class Record:
    """A breaker as a store holds it. Times are relative to when the record was read."""

    last: Transition
    level: float
    left: float
    generation: int
    writer: str
    exceeds_policy: bool
    history: tuple[tuple[float, Transition], ...]  # with Unix times by the store's clock

    @property
    def key(self) -> Key:
        return self.last.endpoint, self.last.site

    @property
    def state(self) -> State:
        over = self.last.new is State.COOLING and not self.left
        return State.PROBE_ALLOWED if over else self.last.new


class Claim(NamedTuple):
    """Asks for one of the places that go by a name, or renews the holder's."""

    name: str
    holder: str
    places: int
    seconds: float  # 0 takes no place, and gives back the holder's


class Vacancy(NamedTuple):
    others: int  # holders besides the one who asked
    wait: float  # 0 if they leave a place free; otherwise until the first of their claims lapses


class Pace(NamedTuple):
    key: Key
    rate: float | None  # requests a second for each worker; None once the limit has lifted
    workers: int | None  # None if they had not been counted
    writer: str


class Store(ABC):
    @abstractmethod
    def write(self, write: Write) -> Record:
        """Apply `write` atomically, if it is not stale. Returns the record as it then stands."""

    @abstractmethod
    def cursor(self) -> Any:
        """The point from which `news` will tell of whatever a `scan` begun now could miss."""

    @abstractmethod
    def try_writing(self) -> None:
        """Raise StoreError unless writes work. A locked file or a replica still answers reads."""

    @abstractmethod
    def scan(self, labels: Container[str] | None = None) -> Iterator[list[Record]]:
        """Every record, or those of some endpoints and their routes, a batch at a time.

        One that is written meanwhile may come twice.
        """

    @abstractmethod
    def news(self, since: Any) -> tuple[list[Record], Any] | None:
        """Records written after a cursor, and the next cursor. None if it takes a new scan."""

    def read(self) -> list[Record]:
        """Every record, once."""
        return list({record.key: record for batch in self.scan() for record in batch}.values())

    @abstractmethod
    def claim(self, claims: Sequence[Claim], *, together: bool = False) -> list[Vacancy]:
        """Atomically grant each claim that finds a place; if `together`, all of them or none."""

    @abstractmethod
    def write_pace(self, pace: Pace) -> None: ...

    @abstractmethod
    def paces(self, since: Any = None) -> tuple[list[Pace], Any]:
        """The latest pace of each key that was written after a cursor, and the next cursor."""

    @abstractmethod
    def add_counts(self, counts: Counts, erased: Collection[Counters] = ()) -> None:
        """Atomically erase some counters, which may leave a zero, and then add to these."""

    @abstractmethod
    def counts(self, *, endpoints_only: bool = False) -> dict[Key, dict[str, int]]: ...

    @abstractmethod
    def shelve(self, shelf: str, changes: Mapping[str, str | None]) -> None:
        """Atomically put these texts on a shelf. None removes a key."""

    @abstractmethod
    def browse(self, shelf: str) -> Iterator[dict[str, str]]:
        """All that is on a shelf, a batch at a time."""

    @abstractmethod
    def look_up(self, shelf: str, keys: Sequence[str]) -> dict[str, str]:
        """Those of a batch of keys that are on a shelf."""

    @abstractmethod
    def take(self, shelf: str) -> list[str]:
        """Remove a batch of keys from a shelf. No two callers get the same one."""

    @abstractmethod
    def is_bare(self, shelf: str) -> bool: ...

    def read_shelf(self, shelf: str) -> dict[str, str]:
        return {key: text for batch in self.browse(shelf) for key, text in batch.items()}

    @abstractmethod
    def now(self) -> float:
        """The store's own Unix time."""

    @abstractmethod
    def close(self) -> None: ...


def apply(write: Write, stored: str | bytes | None, now: float) -> tuple[Record, str | None]:
    """The record after `write`, and the text to store, which is None if the write is stale."""
    old = None if stored is None else decode(stored, now)
    if old and write.expected not in (None, old.generation) and old.writer != write.writer:
        return old, None
    history = old.history if old else ()
    if write.is_news or not old or old.last.new is not write.last.new:
        history = (*history, (now, write.last))[-HISTORY_LENGTH:]
    record = Record(
        last=write.last,
        level=write.level,
        left=write.left,
        generation=(old.generation if old else 0) + 1,
        writer=write.writer,
        exceeds_policy=write.exceeds_policy,
        history=history,
    )
    return record, json.dumps({**asdict(record), "written": now})


def decode(stored: str | bytes, now: float) -> Record:
    try:
        fields = json.loads(stored)
        # A clock that has stepped back makes no time pass, rather than adding to what is left.
        age = max(0.0, now - fields.pop("written"))
        record = Record(**fields)
        return replace(
            record,
            last=_transition(fields["last"]),
            left=max(0.0, record.left - age),
            history=tuple((at, _transition(each)) for at, each in fields["history"]),
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        raise StoreError("a record is damaged") from None


def decode_pace(stored: str) -> Pace:
    try:
        (label, site), *rest = json.loads(stored)
        return Pace((label, site), *rest)
    except (ValueError, TypeError):
        raise StoreError("a pace is damaged") from None


def _transition(fields: dict[str, Any]) -> Transition:
    enums = {
        "old": State(fields["old"]),
        "new": State(fields["new"]),
        "cause": fields["cause"] and Cause(fields["cause"]),
        "phase": Phase(fields["phase"]),
    }
    return Transition(**{**fields, **enums})


def is_among(key: str, labels: Container[str] | None) -> bool:
    """The key's text tells whose a record is, which saves decoding the others."""
    return labels is None or text_key(key)[0] in labels


def key_text(key: Key) -> str:
    """Neither a label nor a host holds a space."""
    return f"{key[0] or ''} {key[1] or ''}"


def text_key(text: str) -> Key:
    label, _, site = text.partition(" ")
    return label or None, site or None
