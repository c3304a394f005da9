"""The requests of `scrapy fetch`, `view` and `shell`, which only their callbacks give away."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.commands import fetch
from scrapy.http import Response
from scrapy.utils.datatypes import SequenceExclude
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from ..errors import ProxyCoolError

logger = logging.getLogger(__name__)


def is_for_display(request: Request) -> bool:
    """Whether a command asks for every status, only to show whatever comes."""
    # The shell has a Deferred stand in for the callback.
    if not isinstance(getattr(request.callback, "__self__", None), (fetch.Command, Deferred)):
        return False
    statuses = request.meta.get("handle_httpstatus_list")
    return isinstance(statuses, SequenceExclude) or bool(request.meta.get("handle_httpstatus_all"))


@dataclass(frozen=True)
class _ShowLastAnswer:
    show: Callable[[Response], Any]
    errback: Callable[[Failure], Any] | None

    def __call__(self, failure: Failure) -> Any:
        error = failure.value
        if isinstance(error, ProxyCoolError) and error.response is not None:
            logger.warning("Showing the last answer, which is not the page: %s", error)
            return self.show(error.response)
        return self.errback(failure) if self.errback else failure


def show_last_answer(request: Request) -> None:
    """If the pool gives up, the command would show no page, and the shell would not even open."""
    if request.callback and not isinstance(request.errback, _ShowLastAnswer):
        show = partial(request.callback, **request.cb_kwargs)
        request.errback = _ShowLastAnswer(show, request.errback)
