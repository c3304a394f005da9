"""What can go wrong with a request in the lab, and the lab's record of each one."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from . import pages


@dataclass(frozen=True)
class Fault:
    """Make one with the class methods."""

    kind: str
    delay: float = 0.0
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    body_for: Callable[[str], bytes] | None = None  # makes one anew for each request's path

    @classmethod
    def refuse(cls) -> Fault:
        """The proxy's port is closed. From a script, which comes too late for that, a reset."""
        return cls("refuse")

    @classmethod
    def reset(cls) -> Fault:
        """The proxy hangs up without an answer."""
        return cls("reset")

    @classmethod
    def hang(cls) -> Fault:
        """The proxy never answers."""
        return cls("hang")

    @classmethod
    def garbage(cls) -> Fault:
        """The proxy answers with something other than HTTP."""
        return cls("garbage")

    @classmethod
    def reject_login(cls) -> Fault:
        return cls.proxy_error(407, {"Proxy-Authenticate": 'Basic realm="lab"'})

    @classmethod
    def unreachable(cls) -> Fault:
        """The proxy reports that it cannot reach the site."""
        return cls.proxy_error(502, {"Proxy-Status": "lab; error=connection_refused"})

    @classmethod
    def proxy_error(cls, status: int, headers: Mapping[str, str] | None = None) -> Fault:
        """The proxy's own answer, to a CONNECT too."""
        return cls("proxy_error", status=status, headers=headers or {}, body=b"")

    @classmethod
    def answer(
        cls, status: int = 200, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Fault:
        """The site's answer in place of the page: a 403, a redirect, a block page."""
        return cls("answer", status=status, headers=headers or {}, body=body)

    @classmethod
    def block_page(cls) -> Fault:
        """A refusal with status 200, and a fresh token each time."""
        return cls("answer", body_for=pages.block_page)

    @classmethod
    def advert(cls) -> Fault:
        """The same advert in place of every page, with status 200."""
        return cls.answer(body=pages.ADVERT)

    @classmethod
    def empty(cls) -> Fault:
        """Status 200, and no body."""
        return cls.answer(body=b"")

    @classmethod
    def slow(cls, seconds: float) -> Fault:
        """The page comes whole, but late."""
        return cls("answer", delay=seconds)

    @classmethod
    def drip(cls, bytes_per_second: float = 10) -> Fault:
        """The headers come at once, and the body at this rate."""
        return cls("drip", delay=1 / bytes_per_second)

    @classmethod
    def stall(cls) -> Fault:
        """Half of the body comes, and then nothing."""
        return cls("stall")

    @classmethod
    def truncate(cls) -> Fault:
        """Half of the body comes, and then the connection closes."""
        return cls("truncate")

    @classmethod
    def cut_off(cls) -> Fault:
        """The same with no length stated, so that only the page itself shows the loss."""
        return cls("cut_off")

    @property
    def at_proxy(self) -> bool:
        return self.kind in ("refuse", "reset", "hang", "garbage", "proxy_error")


@dataclass(slots=True)
class Hit:
    """One request, or one CONNECT that failed. Times count from the lab's first request."""

    proxy: int | None  # None: it did not come through one of the lab's proxies
    login: str
    connection: int  # requests with the same number shared a connection
    method: str
    site: str
    path: str
    headers: dict[str, str]  # with lower-case names
    start: float
    end: float = math.inf
    fault: Fault | None = None
    quota: dict[str, str] = field(default_factory=dict)  # the headers that limits add to its page
