"""A store as seen by labels, while it holds each login under its key (see core/labels.py).

The keys are the labels of versions 0.1.0 and 0.2.0, so their stores need no rewriting, and their
workers can share a store with ours. A crawl notes each key's label among the key's counters. The
commands go by those notes, so they agree with the latest log, and need no list from the network.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from ..core.labels import UNLISTED, Labels, is_key
from ..core.states import Key, Transition
from .base import Claim, Counters, Counts, Pace, Record, Store, StoreError, Vacancy, Write

NOTE = "label:"  # begins a counter's name; its value is the millisecond at which it was written

_Rename = Callable[[str], str]


def for_crawl(store: Store, labels: Labels) -> Store:
    return cast(Store, _Noting(store, labels))


def for_command(store: Store, listed: Labels) -> Store:
    """Each key goes by its noted label, or else by its label in the list, or else by a number."""
    counts = store.counts()
    notes = [
        (written, name.removeprefix(NOTE), key)
        for (key, _), named in counts.items()
        for name, written in named.items()
        if key and name.startswith(NOTE)
    ]
    noted = [(key, label) for _, label, key in sorted(notes, reverse=True)]
    labels: dict[str, str] = {}
    keys: dict[str, str] = {}
    for key, label in (*noted, *listed.by_key.items()):
        if key not in labels and label not in keys:
            labels[key], keys[label] = label, key
    stored = {key for key, _ in (*counts, *(record.key for record in store.read())) if key}
    numbers: Counter[str] = Counter()
    for key in sorted(filter(is_key, stored - labels.keys())):
        numbers[address := key.partition("#")[0]] += 1
        labels[key] = f"{address}{UNLISTED}-{numbers[address]}"
        keys[labels[key]] = key
    return cast(
        Store,
        _Renaming(
            store,
            to_key=lambda label: keys.get(label, label),
            to_label=lambda key: labels.get(key) or listed.label(key),
        ),
    )


class _Renaming:
    """Has each method of a store that names an endpoint, and passes on the others."""

    def __init__(self, store: Store, to_key: _Rename, to_label: _Rename) -> None:
        self._store, self._to_key, self._to_label = store, to_key, to_label

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def write(self, write: Write) -> Record:
        last = _transition(write.last, self._to_key)
        return self._record(self._store.write(replace(write, last=last)))

    def scan(self, labels: Container[str] | None = None) -> Iterator[list[Record]]:
        for batch in self._store.scan(None if labels is None else _Among(labels, self._to_label)):
            yield [self._record(each) for each in batch]

    def news(self, since: Any) -> tuple[list[Record], Any] | None:
        news = self._store.news(since)
        return news and ([self._record(each) for each in news[0]], news[1])

    def read(self) -> list[Record]:
        return [self._record(each) for each in self._store.read()]

    def claim(self, claims: Sequence[Claim], *, together: bool = False) -> list[Vacancy]:
        return self._store.claim([self._claim(each) for each in claims], together=together)

    def write_pace(self, pace: Pace) -> None:
        self._store.write_pace(pace._replace(key=_key(pace.key, self._to_key)))

    def paces(self, since: Any = None) -> tuple[list[Pace], Any]:
        paces, cursor = self._store.paces(since)
        return [each._replace(key=_key(each.key, self._to_label)) for each in paces], cursor

    def add_counts(self, counts: Counts, erased: Collection[Counters] = ()) -> None:
        self._store.add_counts(
            {_key(key, self._to_key): named for key, named in counts.items()},
            [(_key(key, self._to_key), name) for key, name in erased],
        )

    def counts(self, *, endpoints_only: bool = False) -> dict[Key, dict[str, int]]:
        return {
            _key(key, self._to_label): counted
            for key, named in self._store.counts(endpoints_only=endpoints_only).items()
            if (counted := {name: n for name, n in named.items() if not name.startswith(NOTE)})
        }

    def _record(self, record: Record) -> Record:
        if not is_key(record.last.endpoint or ""):
            return record
        history = tuple((at, _transition(each, self._to_label)) for at, each in record.history)
        return replace(record, last=_transition(record.last, self._to_label), history=history)

    def _claim(self, claim: Claim) -> Claim:
        rule, colon, scope = claim.name.partition(":")
        label, space, site = scope.partition(" ")
        return claim._replace(name=rule + colon + self._to_key(label) + space + site)


class _Noting(_Renaming):
    """Notes the label of each listed login that passes, with the crawl's next counters."""

    def __init__(self, store: Store, labels: Labels) -> None:
        super().__init__(store, self._key_of, self._label_of)
        self._labels = labels
        self._met: dict[str, str] = {}  # labels by key
        self._noted: set[str] = set()

    def add_counts(self, counts: Counts, erased: Collection[Counters] = ()) -> None:
        super().add_counts(counts, erased)
        if met := self._met:
            # Apart from the counters, which would be added twice if a failure here were retried.
            with suppress(StoreError):
                now = int(1000 * self._store.now())
                notes: Counts = {(key, None): {NOTE + label: now} for key, label in met.items()}
                self._store.add_counts(notes, [((key, None), NOTE + met[key]) for key in met])
                self._noted.update(met)
                self._met = {}

    def _key_of(self, label: str) -> str:
        self._label_of(key := self._labels.key(label))
        return key

    def _label_of(self, key: str) -> str:
        if is_key(key) and key not in self._noted and key in self._labels.by_key:
            self._met[key] = self._labels.by_key[key]
        return self._labels.label(key)


class _Among(Container[str]):
    """The keys of some labels."""

    def __init__(self, labels: Container[str], to_label: _Rename) -> None:
        self._labels, self._to_label = labels, to_label

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._to_label(key) in self._labels


def _key(key: Key, rename: _Rename) -> Key:
    return key[0] and rename(key[0]), key[1]


def _transition(transition: Transition, rename: _Rename) -> Transition:
    return replace(transition, endpoint=transition.endpoint and rename(transition.endpoint))
