"""The user's own ban methods: where they are found, and what they may be."""

from __future__ import annotations

import inspect
from types import SimpleNamespace
from typing import Any

from scrapy.utils.misc import load_object

from ..core.values import ConfigError

HOOKS = ("proxycool_classify", "response_is_ban", "exception_is_ban")


def load_hooks(value: Any) -> object:
    """PROXYCOOL_CLASSIFIER: a function, or a class with any of the spider's hook methods."""
    if value == "":
        return None
    try:
        hooks = load_object(value)
        if not hasattr(hooks, "from_crawler") and inspect.isclass(hooks):
            hooks = hooks()
    except (ImportError, NameError, TypeError, ValueError) as error:
        raise ConfigError(f"it cannot be loaded: {error}") from None
    if hasattr(hooks, "from_crawler"):
        refuse_async_hooks(hooks)
        return hooks  # settings are also checked where there is no crawler
    return as_hooks(hooks)


def as_hooks(hooks: object) -> object:
    if not any(hasattr(hooks, name) for name in HOOKS):
        if not callable(hooks):
            raise ConfigError(f"expected a function, or a class with one of {', '.join(HOOKS)}")
        hooks = SimpleNamespace(proxycool_classify=hooks)
    refuse_async_hooks(hooks)
    return hooks


def refuse_async_hooks(owner: object) -> None:
    """`owner` is a spider or a classifier, or the class of one."""
    for name in HOOKS:
        hook = getattr(owner, name, None)
        if inspect.iscoroutinefunction(hook) or inspect.isasyncgenfunction(hook):
            cls = owner if isinstance(owner, type) else type(owner)
            prefix = "" if cls is SimpleNamespace else f"{cls.__name__}."
            raise ConfigError(
                f"{prefix}{name} is async, but is never awaited; "
                "define it with a plain def, or use report_block in an async callback"
            )
