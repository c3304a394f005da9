"""Why a page cannot have a lease yet."""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum
from typing import NamedTuple


class Lack(Enum):
    """What a page waits for, in the words that the user reads."""

    CAPACITY = "a free download"
    PACE = "its turn"
    OWN_EXIT = "a proxy that no other session has"
    ENDPOINT = "a working proxy"
    ROUTE = "a proxy that the site accepts"
    SITE = "the site to recover"
    SESSION = "its session's proxy"

    @property
    def is_queueing(self) -> bool:
        """Nothing is wrong: the page's turn will come, however long that takes."""
        return self in (Lack.CAPACITY, Lack.PACE, Lack.OWN_EXIT)


class Block(NamedTuple):
    """Why a page must wait. Pages with equal blocks wait for the same thing."""

    lack: Lack
    site: str | None = None
    label: str | None = None
    detail: Hashable = None
    is_shared: bool = False  # it may lift when another site gives an endpoint back


class Wait(NamedTuple):
    block: Block
    until: float | None = None  # when to ask again, if no event would tell
