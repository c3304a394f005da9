"""Readers for configuration values, each of which also takes the string that `-s` delivers."""

from __future__ import annotations

import difflib
import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from .outcome import printable


class ConfigError(ValueError):
    """A setting, a policy or a proxy list is wrong. The message holds no secret."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix any ConfigError with the place that the value came from."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def check_names(given: Collection[Any], known: Collection[str], noun: str) -> None:
    for name in given:
        if name in known:
            continue
        # A mapping keyed by proxy URLs is a likely slip, and its keys are secrets.
        shown = repr(printable(name)) if re.fullmatch(r"[\w -]+", str(name)) else "(not shown)"
        close = difflib.get_close_matches(str(name), known, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(sorted(known))}"
        raise ConfigError(f"unknown {noun} {shown}; {hint}")


def _expected(kind: str, value: object) -> ConfigError:
    harmless = isinstance(value, int | float) or re.fullmatch(r"[\w. -]{0,20}", str(value))
    return ConfigError(f"expected {kind}, got {repr(value) if harmless else type(value).__name__}")


def _finite(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    return None


def number(value: Any) -> float:
    if (result := _finite(value)) is None or result < 0:
        raise _expected("a number, 0 or more", value)
    return result


def positive(value: Any) -> float:
    if (result := _finite(value)) is None or result <= 0:
        raise _expected("a number above 0", value)
    return result


def count(value: Any) -> int:
    if (result := _finite(value)) is None or result < 1 or not result.is_integer():
        raise _expected("a whole number, 1 or more", value)
    return int(result)


def limit(value: Any) -> int:
    if (result := _finite(value)) is None or result < 0 or not result.is_integer():
        raise _expected("a whole number, or 0 for no limit", value)
    return int(result)


def flag(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "1", "false", "0"):
        raise _expected("True or False", value)
    return word in ("true", "1")


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ConfigError(f"expected a string, got {type(value).__name__}")
    return value


def path(value: Any) -> str:
    return text(os.fspath(value) if isinstance(value, os.PathLike) else value)


def one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        check_names([text(value)], choices, "value")
        return str(value)

    return read


def mapping(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not isinstance(value, Mapping):
        raise _expected("a dict (or, from -s, a JSON object)", value)
    return value


def items(value: Any, separator: str | None = ",") -> list[Any]:
    """A list, a JSON array, separated text, or a lone value."""
    if isinstance(value, list | tuple | set | frozenset | range):
        return list(value)
    if not isinstance(value, str):
        return [] if value is None else [value]
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(value), list | dict):
            return items(parsed)
    parts = [part.strip() for part in value.split(separator)] if separator else [value]
    return [part for part in parts if part]


def tags(value: Any) -> frozenset[str]:
    return frozenset(map(text, items(value)))


def country(value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"[A-Za-z]{2}", value)):
        raise _expected('a two-letter code such as "de"', value)
    return "gb" if value.lower() == "uk" else value.lower()


def ordered_tags(value: Any) -> tuple[str, ...]:
    if isinstance(value, set | frozenset):
        raise ConfigError("expected a list, since the order matters")
    names = tuple(map(text, items(value)))
    if len(set(names)) < len(names):
        raise ConfigError("a tag is listed twice")
    return names


def statuses(value: Any) -> frozenset[int]:
    codes = frozenset(map(count, items(value)))
    if not all(100 <= code <= 999 for code in codes):
        raise ConfigError("expected HTTP statuses, from 100 to 999")
    return codes


def patterns(value: Any) -> tuple[re.Pattern[str], ...]:
    compiled = []
    for item in items(value, separator=None):
        source = text(getattr(item, "pattern", item))
        try:
            compiled.append(re.compile(item))
        except re.error as error:
            raise ConfigError(f"{source!r} is not a regular expression: {error}") from None
        if compiled[-1].fullmatch(""):
            raise ConfigError(f"{source!r} would match every page")
    return tuple(compiled)


def plain(value: Any) -> Any:
    """A value that a reader returned, as JSON can hold it."""
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, tuple):
        return [getattr(each, "pattern", each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
