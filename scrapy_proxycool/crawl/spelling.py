"""Finds attributes that were meant to be ours, and that would otherwise be silently ignored."""

from __future__ import annotations

import difflib
import inspect
from contextlib import suppress

from ..core.values import ConfigError

NAMES = (
    "proxycool_policy",
    "proxycool_classify",
    "proxycool_session_start",
    "response_is_ban",
    "exception_is_ban",
)
LIKENESS = 0.85  # a slip of two or three letters


def check_spelling(*owners: object) -> None:
    """Each owner is a spider or a classifier, or the class of one."""
    for owner in owners:
        cls = owner if isinstance(owner, type) else type(owner)
        for name in dir(owner):
            if name in NAMES or name.startswith("_"):
                continue
            close = difflib.get_close_matches(name.lower(), NAMES, n=1, cutoff=LIKENESS)
            if close and not _is_used(cls, name):
                raise ConfigError(f"{cls.__name__}.{name} is not read; did you mean {close[0]!r}?")


def _is_used(cls: type, name: str) -> bool:
    """Whether the source of the class or its bases refers to it, as it would to a helper."""
    for each in cls.__mro__ if hasattr(cls, name) else ():
        with suppress(OSError, TypeError):  # it has no source
            if f".{name}" in inspect.getsource(each):
                return True
    return False
