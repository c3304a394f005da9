"""Finds attributes that were meant to be ours, and that would otherwise be silently ignored."""

from __future__ import annotations

import difflib
import inspect
from types import CodeType

from ..core.values import ConfigError

NAMES = ("proxycool_policy", "proxycool_classify", "response_is_ban", "exception_is_ban")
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
    """Whether the class's own methods refer to it, as they would to a helper."""
    members = (member for each in cls.__mro__ for member in vars(each).values())
    # Properties, class methods and decorators keep the function inside.
    functions = (inspect.unwrap(getattr(member, "fget", member)) for member in members)
    return hasattr(cls, name) and any(
        _mentions(each.__code__, name) for each in functions if inspect.isfunction(each)
    )


def _mentions(code: CodeType, name: str) -> bool:
    nested = filter(inspect.iscode, code.co_consts)  # comprehensions and inner functions
    return name in code.co_names or any(_mentions(each, name) for each in nested)
