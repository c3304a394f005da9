"""Which login each label stands for, and the key under which that login's state is stored.

A label is public, so it owes nothing to the password. What is stored must follow the whole login,
or a corrected password would inherit the wrong one's record. So it goes by a key, which has a
digest of the password and is never shown. Versions 0.1.0 and 0.2.0 used the key as the label.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from .endpoint import Endpoint, labels_like

MAX_UNLISTED = 100_000  # logins that keep their labels after they have left the list
UNLISTED = "#old"  # in place of the digest of a key that no label stands for

_KEY = re.compile(r"[^#\s]+#(?:[0-9a-f]{8}){1,2}")  # a label's digest has another length


class Labels:
    """One thread assigns. Others may look, since a table is replaced and never changed."""

    def __init__(self) -> None:
        self._table = _Table({})

    def assign(self, endpoints: list[Endpoint]) -> list[Endpoint]:
        """Label a new reading of the list, so that no label passes from one login to another."""
        known = self._table.logins
        if known and any(known.get(each.label) != each for each in endpoints if each.has_login):
            endpoints = list(_labelled(endpoints, known))
        listed = {each.label: each for each in endpoints if each.has_login}
        if not listed.keys() <= known.keys():
            unlisted = [item for item in known.items() if item[0] not in listed]
            self._table = _Table(dict(unlisted[-MAX_UNLISTED:]) | listed)
        return endpoints

    @property
    def by_key(self) -> dict[str, str]:
        return self._table.labels

    def key(self, label: str) -> str:
        """An endpoint without a login is stored under its label."""
        return self._table.keys.get(label, label)

    def label(self, stored: str) -> str:
        """What may be shown of a stored name."""
        if not is_key(stored):
            return stored
        return self.by_key.get(stored) or stored.partition("#")[0] + UNLISTED


def is_key(name: str) -> bool:
    return bool(_KEY.fullmatch(name))


def _labelled(endpoints: list[Endpoint], known: dict[str, Endpoint]) -> Iterator[Endpoint]:
    labels = {each: label for label, each in known.items()}
    spare: dict[str, Iterator[str]] = {}
    for each in endpoints:
        label = labels.get(each) if each.has_login else each.label
        if label is None:
            candidates = spare.setdefault(next(labels_like(each)), labels_like(each))
            label = next(new for new in candidates if new not in known)
        yield each if label == each.label else replace(each, label=label)


class _Table:
    """The keys are worked out when first needed, which a crawl that stores nothing is spared."""

    def __init__(self, logins: dict[str, Endpoint]) -> None:
        self.logins = logins

    @cached_property
    def keys(self) -> dict[str, str]:
        keys = {label: _key(each, digits=8) for label, each in self.logins.items()}
        uses = Counter(keys.values())
        return {
            label: key if uses[key] == 1 else _key(self.logins[label], digits=16)
            for label, key in keys.items()
        }

    @cached_property
    def labels(self) -> dict[str, str]:
        return {key: label for label, key in self.keys.items()}


def _key(endpoint: Endpoint, digits: int) -> str:
    address = endpoint.label.partition("#")[0]
    login = f"{address}\0{endpoint.user}\0{endpoint.password}".encode()
    return f"{address}#{hashlib.sha256(login).hexdigest()[:digits]}"
