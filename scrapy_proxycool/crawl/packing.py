"""A request as JSON, and back.

Anybody who can write to a shared store could run code through a pickle. So values are tagged JSON,
and a class is looked up only among the items and requests that the crawl has already imported.
Pickle serves for the rest only in JOBDIR, whose queues Scrapy unpickles anyway.
"""

from __future__ import annotations

import inspect
import json
import pickle
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from functools import reduce
from typing import Any
from uuid import UUID

from itemadapter import ItemAdapter
from scrapy import Request, Spider
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.request import request_from_dict

from ..core.outcome import printable

_AS_TEXT: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    bytes: (lambda value: value.decode("latin-1"), lambda text: text.encode("latin-1")),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
}
_READERS = {kind.__name__: read for kind, (_, read) in _AS_TEXT.items()}
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (tuple, set, frozenset)}


class CannotPack(Exception):
    """Its message names types and methods, never a value."""


class Packer:
    def __init__(self, spider: Spider, *, may_pickle: bool) -> None:
        self._spider, self._may_pickle = spider, may_pickle

    def pack(self, request: Request) -> str:
        # Scrapy would search all the spider's members for each callback, which takes far longer.
        names = {role: self._name(getattr(request, role), role) for role in ("callback", "errback")}
        try:
            fields = request.replace(callback=None, errback=None).to_dict() | names
            fields["_class"] = _path(type(request))
            return json.dumps({name: self._encode(value) for name, value in fields.items()})
        except CannotPack:
            raise
        except Exception as error:  # a value that holds itself, or a class with ideas of its own
            raise CannotPack(f"it cannot be serialised ({type(error).__name__})") from None

    def unpack(self, text: str) -> Request:
        try:
            fields = {name: self._decode(value) for name, value in json.loads(text).items()}
            kind = _imported(fields["_class"], lambda each: issubclass(each, Request))
            methods = {role: self._method(fields.pop(role)) for role in ("callback", "errback")}
            request = request_from_dict({**fields, "_class": kind})
        except CannotPack:
            raise
        except Exception as error:
            raise CannotPack(f"it cannot be rebuilt ({type(error).__name__})") from None
        if not request.url.startswith(("http://", "https://")):
            raise CannotPack("its URL is not http or https")
        request.callback, request.errback = methods.values()
        return request

    def _name(self, method: Any, role: str) -> str | None:
        if method is None:
            return None
        if method is NO_CALLBACK:
            raise CannotPack("a component, such as a media pipeline, asked for it")
        if getattr(method, "__self__", None) is self._spider:
            if getattr(self._spider, method.__name__, None) == method:
                return str(method.__name__)
            for name, member in inspect.getmembers(self._spider, inspect.ismethod):
                if member == method:  # a decorator or an alias has given it another name
                    return name
        raise CannotPack(f"its {role} is not a method of the spider")

    def _method(self, name: str | None) -> Any:
        if name is None:
            return None
        method = getattr(self._spider, name, None)
        if name.startswith("__") or not inspect.ismethod(method):
            raise CannotPack(f"the spider has no method {printable(name, 60)}")
        return method

    def _encode(self, value: Any) -> Any:
        """Every JSON object is a tag with its content, so no value can pass for another."""
        kind = type(value)
        if value is None or kind in (str, int, float, bool):
            return value
        if kind is list:
            return [self._encode(each) for each in value]
        if kind is dict:
            return {"dict": [[self._encode(k), self._encode(v)] for k, v in value.items()]}
        if kind in _AS_TEXT:
            return {kind.__name__: _AS_TEXT[kind][0](value)}
        if kind in _COLLECTIONS.values():
            return {kind.__name__: self._encode(list(value))}
        if self._may_pickle:
            try:
                return {"pickle": b64encode(pickle.dumps(value, protocol=4)).decode()}
            except Exception:
                raise CannotPack(f"it holds a {kind.__name__}, which cannot be pickled") from None
        if _is_item_class(kind) and "<locals>" not in kind.__qualname__:
            return {"item": [_path(kind), self._encode(dict(ItemAdapter(value)))]}
        raise CannotPack(f"it holds a {kind.__name__}, which a store cannot keep")

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._decode(each) for each in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag == "dict":
            return dict(self._decode(content))
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self._decode(content))
        if tag == "item":
            return _imported(content[0], _is_item_class)(**self._decode(content[1]))
        if tag != "pickle":
            return _READERS[tag](content)
        if not self._may_pickle:
            raise CannotPack("it holds a pickle, which is read only from JOBDIR")
        return pickle.loads(b64decode(content))


def _is_item_class(kind: type) -> bool:
    return ItemAdapter.is_item_class(kind) and not issubclass(kind, dict)


def _path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _imported(path: str, is_allowed: Callable[[type], bool]) -> type:
    module, _, name = path.partition(":")
    found: Any = sys.modules.get(module)
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), found)
    if not (isinstance(found, type) and is_allowed(found)):
        raise CannotPack(f"the crawl has imported no item or request {printable(path, 100)}")
    return found
