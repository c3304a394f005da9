"""Second opinions on a withheld answer: the copies that are sent, and what they amount to."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from . import account
from .controls import Need
from .events import Verdict
from .outcome import Sign
from .page import Doubt, Lease, Page, Purpose
from .results import Results
from .states import State
from .waiting.dispatch import Dispatch

SPARE_COPIES = 8  # for those that fail on the way


@dataclass(slots=True, eq=False)
class Inquiry:
    lease: Lease  # whose result is withheld
    doubt: Doubt  # about that, or about the redirect that led to it
    is_open: bool = False
    copies: int = 0
    copies_out: list[Page] = field(default_factory=list)
    has_better: bool = False  # a copy got an answer that is likelier to be true
    is_same_page: bool = False  # a copy got the same page in a trusted shape, or a worse one
    was_controlled: bool = False  # and the control showed nothing
    rests_until: float = 0.0  # a copy has got a 429, and more at once would be wasted
    awaits: tuple[Doubt, ...] = ()  # those that their routes have yet to settle
    until: float | None = None  # or else the time that it waits for


class Witnesses:
    def __init__(self, dispatch: Dispatch, results: Results) -> None:
        self._dispatch, self._results = dispatch, results
        self._evidence, self._controls = dispatch.evidence, dispatch.controls
        self._subjects: dict[Page, Inquiry] = {}  # of the copies that are out

    # Asking

    def send_copies(self, inquiry: Inquiry, missing: int, now: float) -> None:
        doubt = inquiry.doubt
        if self._controls.is_alert and doubt.lease.site.state is not State.ELIGIBLE:
            return  # the page itself will wait for the site, and be asked for again
        site = doubt.lease.site
        usual = Need.of_witness(doubt, self._evidence.case(site))
        # The page at the end of a redirect may have used up even the overdraft.
        first = Need.FIRST_CHECK if doubt.lease is inquiry.lease else Need.TROUBLE
        while (
            doubt.lease.replica
            and len(inquiry.copies_out) < missing
            and inquiry.copies < missing + SPARE_COPIES
        ):
            need = first if usual is Need.NEWS and not inquiry.copies else usual
            if not self._controls.can_afford(site, need):
                break
            self._controls.spend(site, need)
            inquiry.copies += 1
            self._send(self._controls.copy(doubt.lease, Purpose.WITNESS), inquiry, now)

    def send_contrast(self, inquiry: Inquiry, lease: Lease, other: Lease, now: float) -> None:
        if lease.sighting and self._controls.can_afford(lease.site, Need.FIRST_CHECK):
            self._controls.spend(lease.site, Need.FIRST_CHECK)
            inquiry.lease.page.contrasted |= {lease.sighting.shape}
            self._send(self._controls.contrast(lease, other), inquiry, now)

    def _send(self, copy: Page, inquiry: Inquiry, now: float) -> None:
        self._subjects[copy] = inquiry
        inquiry.copies_out.append(copy)
        self._dispatch.queue(copy, now)

    def copy_ended(self, copy: Page, lease: Lease | None, doubt: Doubt | None) -> None:
        """Without a lease it has nothing to tell. Without a doubt it got an ordinary page."""
        inquiry = self._subjects.pop(copy)
        inquiry.copies_out.remove(copy)
        if doubt and doubt.outcome.sign is Sign.THROTTLED:
            inquiry.rests_until = doubt.raised_at + copy.policy.cooldown
        if not lease or (doubt and not doubt.is_answer):
            return
        if lease.url == inquiry.doubt.lease.url:
            self._hear_copy(inquiry, lease, doubt)
        elif doubt:  # the inquiry has gone on to the redirect that led there
            self._evidence.withdraw(doubt)

    def _hear_copy(self, inquiry: Inquiry, copy: Lease, doubt: Doubt | None) -> None:
        held, page = inquiry.doubt.lease, inquiry.lease.page
        mine, other = held.sighting, copy.sighting
        if mine and held.got_the_same(copy) and held.site.truth.is_sound(mine):
            for each in (held, copy):
                each.proxy.agreed_at = each.proxy.agreed_at or held.site.site
        # Even an unfamiliar page beats a status, a redirect or a likely wall.
        is_better = other and (not mine or held.site.truth.is_outdone(mine, other))
        if doubt and (not is_better or self._evidence.is_damning(doubt)):
            if inquiry.is_open:
                page.doubts.append(doubt)  # a witness
            else:
                self._evidence.withdraw(doubt)
        elif mine and other and held.site.truth.compare(mine, other):
            inquiry.is_same_page = True
        elif not (page.substitute and inquiry.has_better):
            inquiry.has_better, page.substitute = True, None if doubt else copy
            if doubt:
                self._evidence.withdraw(doubt)
                if held.is_redirect or inquiry.doubt.is_wall_like:  # or its like could yet stand
                    self._evidence.discredit(replace(inquiry.doubt))
            # A retry may take the way that did better.
            page.tried[:] = (each for each in page.tried if each != copy.proxy.address)

    # What has been heard

    def for_a_better(self, inquiry: Inquiry) -> Verdict | None:
        """A copy's page will do, unless it lacked cookies. Then it is only the last resort."""
        page, answer = inquiry.lease.page, inquiry.lease.answer
        copies = (each.lease for each in page.standing_doubts if each.lease.page is not page)
        # A copy of a redirect's target says nothing of the redirect.
        for copy in (each for each in copies if each.url == inquiry.doubt.lease.url):
            if not page.substitute and self._results.is_ordinary(copy):  # it has been trusted since
                page.substitute, inquiry.has_better = copy, True
        is_gone = not inquiry.has_better and answer is not None and answer.status >= 400
        is_alike = page.substitute and page.substitute.url == inquiry.lease.url
        if is_alike and (is_gone or (inquiry.has_better and not page.has_cookies)):
            return Verdict.SUBSTITUTE
        return Verdict.RETRY if inquiry.has_better else None

    def is_worth_a_retry(self, inquiry: Inquiry) -> bool:
        """Whether all has been heard, and the answer is outvoted or short of witnesses."""
        doubt, lease, page = inquiry.doubt, inquiry.doubt.lease, inquiry.lease.page
        is_spent = account.is_last_answer(doubt, page) or account.obstacle(page)
        if is_spent or self._results.is_ordinary(lease):
            return False
        case = self._evidence.case(lease.site)
        rival = account.rival_of(doubt, case)
        if self.may_ask_again(lease):
            # A false error looks like a true one, and its route may have stopped lying since.
            is_error = lease.answer is not None and lease.answer.status >= 400
            needed = max(account.witnesses_needed(doubt, page, case), 1 + is_error)
            if not (lease.site.truth.has_history or doubt.is_wall_like):
                needed = min(needed, account.SUSPECT_WITNESSES)  # where few exits get through
            return bool(rival) or 1 + account.second_opinions(doubt) < needed
        # On healthy proxies a page that is outvoted is likely a link that works only once.
        has_flaws = bool(lease.sighting and lease.site.truth.is_altered(lease.sighting))
        is_moved = rival and not (rival.lease.sighting or lease.site.truth.has_history)
        return bool(rival and (has_flaws or is_moved or account.has_come_before(doubt)))

    def may_ask_again(self, lease: Lease) -> bool:
        """Only where answers have been proving false is one given up with no better in hand."""
        may_repeat = lease.page.repeatable and lease.page.policy.control_requests
        return self._controls.is_alert and may_repeat
