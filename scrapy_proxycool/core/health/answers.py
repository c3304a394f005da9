"""What a site usually answers, and so which answers may be a proxy's lie."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..outcome import Answer, Outcome
from .suspicion import CLEAR

if TYPE_CHECKING:
    from ..pages.lease import Lease
    from ..pages.page import Kind

RECENT = 32
USUAL_SHARE, USUAL_AFTER = 0.9, 4
FAMILIAR_AFTER = 3
MAX_LIES = 16
MAX_WITHHELD = 16  # on one route
CONTROL_AGE = 1.0  # a control page is replaced no more often than this, since copying costs
MAX_CONTROL_SIZE = 1_000_000


@dataclass(frozen=True, slots=True)
class Control:
    """A page that was served a moment ago, and can be asked for again."""

    url: str
    kind: Kind
    replica: object
    digest: int
    taken_at: float


@dataclass(slots=True, eq=False)
class Withheld:
    lease: Lease
    outcome: Outcome
    answer: Answer
    repeated: bool
    awaits: int  # the latest attempt that had been sent when it came
    deadline: float
    has_waited: bool = False  # it has been given longer, once


class Answers:
    __slots__ = (
        "_digests",
        "_lies",
        "_recent",
        "_spare",
        "checking",
        "control",
        "controlled",
        "unchecked",
        "withheld",
    )

    def __init__(self) -> None:
        # Status and URL, and the endpoint if there is nothing but its word for the answer.
        self._recent: deque[tuple[int, str, str | None]] = deque(maxlen=RECENT)
        self._digests: deque[int] = deque(maxlen=RECENT)
        self._lies: tuple[int, ...] = ()
        self.control: Control | None = None
        self._spare: Control | None = None  # the one before, in case this proves to be a lie
        self.withheld: dict[str, list[Withheld]] = {}  # by endpoint
        self.checking: set[str] = set()  # endpoints that take no more pages meanwhile
        self.controlled: set[str] = set()  # those of them for which a control is on its way
        self.unchecked: deque[str] = deque(maxlen=RECENT)  # whose latest answer was taken on trust

    def is_repeated(self, lease: Lease, answer: Answer) -> bool:
        """Whether some other URL got this very answer, here or from this endpoint anywhere."""
        digest, proxy = answer.digest, lease.proxy
        (last, url), proxy.last_answer = proxy.last_answer, (digest, lease.url)
        if digest == last and url != lease.url and not lease.page.is_robots:
            return True
        if digest in self._digests:
            pairs = zip(self._digests, self._recent, strict=True)
            return any(each == digest and url != lease.url for each, (_, url, _) in pairs)
        others = (each for route in self.withheld.values() for each in route)
        return digest in self._lies or (
            bool(self.withheld) and any(each.answer.digest == digest for each in others)
        )

    def is_usual(self, answer: Answer, repeated: bool, label: str) -> bool:
        """Whether nearly all pages get this answer, or half get a redirect of their own."""
        if len(self._digests) < USUAL_AFTER or self.is_lie(answer):
            return False
        if answer.status < 400 and not repeated:
            return 2 * sum(status == answer.status for status, *_ in self._recent) >= RECENT
        is_common = self._digests.count(answer.digest) >= USUAL_SHARE * len(self._digests)
        return is_common and self._is_seconded(answer, label)

    def is_familiar(self, answer: Answer, label: str) -> bool:
        is_common = self._digests.count(answer.digest) >= FAMILIAR_AFTER
        return is_common and not self.is_lie(answer) and self._is_seconded(answer, label)

    def was_accepted(self, answer: Answer) -> bool:
        """Whether it has passed a check. The first time that a body comes, none is made."""
        return self._digests.count(answer.digest) > (not answer.odd)

    def _is_seconded(self, answer: Answer, label: str) -> bool:
        """No endpoint can make an answer normal by its own word alone."""
        pairs = zip(self._digests, self._recent, strict=True)
        return any(each == answer.digest and giver != label for each, (_, _, giver) in pairs)

    def is_lie(self, answer: Answer) -> bool:
        return answer.digest in self._lies

    def unlikely_run(self, answer: Answer, threshold: int) -> int:
        """How many such answers in a row, on one route, outweigh chance."""
        if self.is_lie(answer):
            return 1
        share = min(self._digests.count(answer.digest) / max(len(self._digests), 1), USUAL_SHARE)
        dilution = max(1.0, math.log(CLEAR) / math.log(share)) if share else 1.0
        return min(round(threshold * dilution), MAX_WITHHELD)

    def accept(self, lease: Lease, answer: Answer, now: float) -> None:
        is_borne_out = lease.is_checked or lease.endpoint.rotating
        self._digests.append(answer.digest)
        self._recent.append((answer.status, lease.url, None if is_borne_out else lease.proxy.label))
        page = lease.page
        if (
            (self.control is None or now - self.control.taken_at > CONTROL_AGE)
            and answer.status == 200
            and lease.size <= MAX_CONTROL_SIZE
            and page.replicate
            and page.policy.control_requests
            # A site may well serve robots.txt to those that it bans.
            and not (page.is_robots or lease.session or self.is_lie(answer))
        ):
            if self.control and self.control.digest != answer.digest:
                self._spare = self.control
            replica = page.replicate()
            self.control = Control(lease.url, page.kind, replica, answer.digest, now)

    def drop_control(self) -> None:
        self.control = self._spare = None

    def distrust(self, answer: Answer) -> None:
        if self._spare and self._spare.digest == answer.digest:
            self._spare = None
        if self.control and self.control.digest == answer.digest:
            self.control, self._spare = self._spare, None

    def expose(self, answer: Answer) -> None:
        self.distrust(answer)
        if not self.is_lie(answer):
            self._lies = (*self._lies[1 - MAX_LIES :], answer.digest)
