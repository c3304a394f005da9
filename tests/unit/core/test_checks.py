from random import Random

import pytest
from bench import (
    ADVERT,
    BANNED,
    DEAD,
    HANG,
    HTTP,
    LATENCY,
    NOT_FOUND,
    OTHER,
    RESET,
    SITE,
    TO_LOGIN,
    UNAVAILABLE,
    A,
    B,
    Bench,
    C,
    Reply,
    body_of,
    come_back_in,
    gateway,
    proxy,
)

from scrapy_proxycool.core.events import Judged, Verdict
from scrapy_proxycool.core.health import answers
from scrapy_proxycool.core.health.checks import MAX_OPINIONS, doubt_of
from scrapy_proxycool.core.outcome import SERVED, Answer, Outcome, Sign
from scrapy_proxycool.core.pages.patience import CONTROL_WAIT
from scrapy_proxycool.core.states import Phase

LIES = [ADVERT, NOT_FOUND, TO_LOGIN]


def lie_through(bench, label, lie):
    bench.network = lambda lease: Reply(lie, 0.01) if lease.endpoint.label == label else SERVED


def wrong(bench):
    return sum(end != body_of(page.url) for page, end in bench.ends.items())


@pytest.mark.parametrize("proven", [False, True])
@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("lie", [ADVERT, NOT_FOUND])
def test_liar_is_found_out_and_its_pages_are_fetched_elsewhere(lie, concurrency, proven):
    bench = Bench(6).warm() if proven else Bench(6)
    lie_through(bench, C, lie)
    bench.crawl(60, concurrency)
    assert wrong(bench) <= (lie is ADVERT)  # one body alone cannot be told from a page
    assert set(bench.cooled) == {(C, SITE)}
    assert len(bench.sent) <= 70


@pytest.mark.parametrize("is_post", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_liars_cannot_confirm_each_other_through_pages_that_cannot_go_elsewhere(is_post, seed):
    bench = Bench(8, seed=seed)
    bench.network = lambda lease: Reply(ADVERT, 0.01) if lease.endpoint.label in (A, B) else SERVED
    bound = [bench.page(safe=False) if is_post else bench.page(session=n) for n in range(20)]
    free = bench.pages(20)
    pages = [page for pair in zip(bound, free, strict=True) for page in pair]
    assert bench.crawl(pages, 16).count(ADVERT) <= 1


def test_liars_first_advert_does_not_make_it_a_witness_for_the_next():
    bench = Bench(6)
    bench.attempt(ADVERT, A)
    bench.network = lambda lease: ADVERT if lease.endpoint.label in (A, B) else SERVED
    page = bench.attempt(ADVERT, B).page
    assert bench.verdicts == {page: Verdict.RETRY}
    assert bench.report(bench.send(page, A), ADVERT) is Verdict.WITHHOLD


def test_liar_cannot_confirm_itself_while_the_others_are_down():
    bench = Bench(4).warm()
    lie_through(bench, C, ADVERT)
    bench.crawl(20, 1)
    back_at, fooled = bench.now + 60, wrong(bench)

    def blackout(lease):
        if lease.endpoint.label == C:
            return ADVERT
        return DEAD if bench.now < back_at else SERVED

    bench.network = blackout
    assert bench.serves(30)
    assert wrong(bench) == fooled


def test_false_404_is_found_out_without_controls():
    bench = Bench(6, control_requests=False).warm()
    lie_through(bench, C, NOT_FOUND)
    bench.crawl(40, 1)
    assert wrong(bench) == 0
    assert bench.cooled == [(C, SITE)]
    assert bench.coolings[0].evidence.endswith("; another proxy got a different answer")


def test_control_through_the_suspect_exposes_it():
    bench = Bench(3).warm()
    lie_through(bench, A, NOT_FOUND)
    page = bench.attempt(NOT_FOUND, A).page
    bench.wait(1)
    assert (bench.verdicts, page.charged, len(page.attempts)) == ({page: Verdict.RETRY}, 0, 1)
    assert [each.endpoint.label for each in bench.own()] == [A]
    why = "HTTP 404; it says so of a page that another proxy just got"
    assert [(each.endpoint, each.evidence) for each in bench.coolings] == [(A, why)]


@pytest.mark.parametrize(("control", "verdict"), [(SERVED, Verdict.DELIVER), (DEAD, Verdict.RETRY)])
def test_control_through_the_suspect_clears_it_or_leaves_the_page_to_be_retried(control, verdict):
    bench = Bench(3).warm()
    bench.network = lambda lease: control
    page = bench.attempt(NOT_FOUND, A).page
    bench.wait(1)
    assert (bench.verdicts, bench.cooled) == ({page: verdict}, [])
    for label in (B, C):
        bench.pool.disable(label, "")
    assert bench.ask().endpoint.label == A


def test_route_under_check_takes_no_more_pages():
    bench = Bench(2).warm()
    queued = next(each for each in [bench.ask(), bench.ask()] if each.endpoint.label == A)
    bench.network = lambda lease: HANG
    for _ in range(3):
        bench.attempt(NOT_FOUND, A)
    assert {bench.depart(each).endpoint.label for each in (queued, bench.ask(), bench.ask())} == {B}


def test_later_page_on_the_route_vouches_at_no_cost():
    bench = Bench(4).warm()
    earlier = bench.send(via=A)
    bench.send(via=B)
    page = bench.attempt(NOT_FOUND, A).page
    bench.report(earlier)
    assert bench.verdicts == {}
    assert bench.attempt().endpoint.label == A
    assert (bench.verdicts, bench.own()) == ({page: Verdict.DELIVER}, [])


def test_answer_that_nothing_vouches_for_is_checked_in_good_time():
    bench = Bench(4).warm()
    bench.send(via=B)
    page = bench.attempt(NOT_FOUND, A).page
    bench.wait(LATENCY)
    assert bench.own() == []
    bench.wait(1)
    assert (bench.verdicts, len(bench.own())) == ({page: Verdict.DELIVER}, 1)


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("every", [1, 2, 10])
@pytest.mark.parametrize("answer", LIES)
def test_pages_that_really_are_missing_or_alike_stay_cheap(answer, every, concurrency):
    bench = Bench(4)
    pages = bench.pages(50)
    odd = pages[every - 1 :: every]
    bench.network = lambda lease: answer if lease.url in {each.url for each in odd} else SERVED
    ends = bench.crawl(pages, concurrency)
    assert ends == [answer if page in odd else body_of(page.url) for page in pages]
    assert bench.cooled == []
    # Where every other page is odd, two of the four endpoints get nothing else, and are checked.
    assert len(bench.sent) <= (63 if (every, concurrency) == (2, 1) else 60)


@pytest.mark.parametrize(
    ("size", "has_served", "asked"), [(6, True, 2), (6, False, 4), (2, False, 2)]
)
def test_further_opinions_settle_a_lone_answer(size, has_served, asked):
    bench = Bench(size).warm(OTHER) if has_served else Bench(size)
    bench.network = lambda lease: NOT_FOUND
    assert bench.crawl(1) == [NOT_FOUND]
    assert list(bench.shares().values()) == [1] * asked


def test_endpoints_caught_lying_at_one_site_cannot_confirm_each_other_at_another():
    bench = Bench(4).warm(OTHER)
    bench.network = lambda lease: NOT_FOUND if lease.endpoint.label in (A, B) else SERVED
    assert bench.serves(bench.pages(20, OTHER))
    leases = [bench.send(via=label) for label in (A, B)]
    for lease in leases:
        bench.report(lease, NOT_FOUND)
    assert [bench.verdicts[lease.page] for lease in leases] == [Verdict.RETRY] * 2


@pytest.mark.parametrize("route_delay", [0, 10])
def test_endpoint_that_turns_to_a_familiar_error_is_found_out(route_delay):
    bench = Bench(4, route_delay=route_delay)
    missing = bench.pages(4)
    bench.network = lambda lease: NOT_FOUND if lease.page in missing else SERVED
    bench.crawl(bench.pages(8) + missing + bench.pages(8))
    bench.ends.clear()
    lie_through(bench, C, NOT_FOUND)
    bench.crawl(40, 8 if route_delay else 1)
    assert wrong(bench) <= (not route_delay)  # with no page to vouch, one is taken on trust
    assert set(bench.cooled) == {(C, SITE)}


def test_endpoints_that_agree_at_the_start_confirm_each_other():
    bench = Bench(4).warm(OTHER)
    leases = [bench.send(via=label) for label in (A, B)]
    bench.report(leases[0], NOT_FOUND)
    bench.wait(1)
    assert bench.verdicts == {}
    bench.report(leases[1], NOT_FOUND)
    assert list(bench.verdicts.values()) == [Verdict.DELIVER] * 2


def test_page_whose_answers_never_agree_is_delivered_in_the_end():
    bench = Bench(8)
    bench.network = lambda lease: Answer(400 + len(bench.sent), 400 + len(bench.sent), odd=True)
    bench.crawl(1)
    assert len(bench.sent) == MAX_OPINIONS + 1


@pytest.mark.parametrize(("answer", "asked"), [(NOT_FOUND, 2), (TO_LOGIN, 1)])
def test_gateway_is_asked_again_for_an_error(answer, asked):
    bench = Bench([gateway()]).warm()
    bench.network = lambda lease: answer
    assert (bench.crawl(1), len(bench.sent)) == ([answer], asked)


def test_gateway_with_lying_exits_neither_cools_nor_keeps_delivering_lies():
    bench, random = Bench([gateway()]).warm(), Random(2)
    bench.network = lambda lease: ADVERT if random.random() < 0.25 else SERVED
    bench.crawl(100)
    assert (wrong(bench) <= 1, bench.cooled) == (True, [])


BOUND = [{"session": "s"}, {"safe": False}, {"may_retry": False}]


def with_a_session():
    bench = Bench(3).warm()
    bench.attempt(page=bench.page(session="s"))
    return bench


def test_session_does_not_settle_on_a_false_error_even_where_no_control_can_be_sent():
    bench = Bench(4)
    lie_through(bench, C, NOT_FOUND)
    assert bench.serves([bench.page(session=number % 12) for number in range(36)], 1)


@pytest.mark.parametrize("answer", [TO_LOGIN, ADVERT])
def test_logins_that_all_get_one_answer_are_sent_once(answer):
    bench = Bench(3)
    bench.network = lambda lease: answer
    assert bench.crawl([bench.page(session=number) for number in range(4)], 1) == [answer] * 4
    assert (len(bench.sent), bench.cooled) == (4, [])


def test_doubted_error_is_retried_if_its_session_has_since_settled_elsewhere():
    bench = Bench(3).warm()
    doubted, other = (bench.send(bench.page(session="s")) for _ in range(2))
    bench.network = lambda lease: HANG
    assert bench.report(doubted, NOT_FOUND) is Verdict.WITHHOLD
    bench.report(other, RESET)
    bench.attempt(page=other.page)
    bench.wait(60)
    assert bench.verdicts == {doubted.page: Verdict.RETRY}


def test_session_whose_login_is_withheld_keeps_its_exit():
    bench = Bench(3).warm()
    bench.attempt(ADVERT, page=bench.page(safe=False))
    login, other = (bench.send(bench.page(session="s", safe=safe)) for safe in (False, True))
    assert bench.report(login, ADVERT) is Verdict.WITHHOLD
    bench.report(other, RESET)
    assert (other.session.id, other.session.settled) == (login.session_id, True)


@pytest.mark.parametrize(("served", "stays"), [(1, False), (2, True)])
def test_block_frees_a_session_only_if_it_has_been_served_nothing_else(served, stays):
    bench = Bench(3).warm()
    first, *_ = [bench.attempt(page=bench.page(session="s")) for _ in range(served)]
    bench.pool.report_block(first, BANNED, bench.now)
    assert (bench.ask(first.page).session_id == first.session_id) is stays


def test_true_error_passes_as_the_probe_of_a_waiting_session_though_others_lie_with_it():
    bench = Bench(3, session_failover="wait").warm()
    lie_through(bench, C, NOT_FOUND)
    bench.crawl(12)
    home = bench.attempt(page=bench.page(session="s")).endpoint.label
    bench.attempt(come_back_in(5), home)
    page = bench.page(session="s")
    bench.network = lambda lease: NOT_FOUND if lease.page is page else SERVED
    assert bench.crawl([page]) == [NOT_FOUND]
    assert len(page.attempts) == 0


def test_post_keeps_a_body_that_its_endpoint_once_lied_with_if_a_control_bears_it_out():
    bench = Bench(3).warm()
    lie_through(bench, C, ADVERT)
    bench.crawl(12, 1)
    bench.network = lambda lease: SERVED
    bench.wait(30)
    bench.crawl(12, 1)
    post = bench.attempt(ADVERT, C, bench.page(safe=False)).page
    bench.wait(1)
    assert bench.verdicts[post] is Verdict.DELIVER


def test_advert_exposed_at_one_site_frees_a_session_at_another():
    bench = Bench(3).warm()
    home = bench.attempt(page=bench.page(OTHER, session="s")).endpoint.label
    lie_through(bench, home, ADVERT)
    bench.crawl(12, 1)
    assert bench.serves(bench.pages(3, OTHER, session="s"), 1)
    assert (home, OTHER) in bench.cooled


def test_advert_exposed_at_one_site_passes_for_no_control_at_another():
    bench = Bench(3).warm().warm(OTHER, labels=[A, B])
    lie_through(bench, C, ADVERT)
    bench.crawl(12, 1)
    bench.network = lambda lease: ADVERT if lease.endpoint.label == C else UNAVAILABLE
    [page] = bench.start(bench.pages(1, OTHER))
    bench.wait(30)
    assert C in {lease.endpoint.label for lease in bench.own() if lease.page.site == OTHER}
    bench.network = lambda lease: ADVERT if lease.endpoint.label == C else SERVED
    bench.wait(300)
    assert bench.ends[page] == body_of(page.url)


@pytest.mark.parametrize("lie", [NOT_FOUND, TO_LOGIN])
def test_liar_exposed_at_one_site_cannot_discredit_the_control_at_another(lie):
    bench = Bench(3).warm().warm(OTHER)
    lie_through(bench, C, lie)
    bench.crawl(12, 1)
    for label in (A, B):
        bench.pool.disable(label, "")
    [page] = bench.pages(1, OTHER)
    bench.network = lambda lease: UNAVAILABLE if lease.page is page else lie
    bench.start([page])
    bench.wait(5)
    [control] = [lease for lease in bench.own() if lease.page.site == OTHER]
    assert control.site.answers.control
    assert (C, OTHER) in bench.cooled


def test_advert_in_answer_to_a_post_vouches_for_no_other():
    bench = Bench(3)
    first, held, post = bench.attempt(ADVERT, A), bench.send(via=A), bench.page(safe=False)
    bench.send(via=B)
    assert bench.report(held, first.answer) is Verdict.WITHHOLD
    bench.report(bench.send(post, A), ADVERT)
    assert bench.verdicts == {}


def test_answer_of_the_only_endpoint_is_delivered_at_once():
    bench = Bench(1).warm()
    assert bench.report(bench.send(), NOT_FOUND) is Verdict.DELIVER


@pytest.mark.parametrize("fields", BOUND)
@pytest.mark.parametrize(("answer", "site"), [(NOT_FOUND, OTHER), (TO_LOGIN, SITE)])
def test_page_that_cannot_go_elsewhere_gets_a_redirect_or_an_uncheckable_answer_at_once(
    fields, answer, site
):
    bench = with_a_session()
    assert bench.report(bench.send(bench.page(site, **fields)), answer) is Verdict.DELIVER


@pytest.mark.parametrize("fields", BOUND)
@pytest.mark.parametrize(
    ("control", "verdict"),
    [(SERVED, Verdict.DELIVER), (RESET, Verdict.DELIVER), (NOT_FOUND, Verdict.RETRY)],
)
def test_page_that_cannot_go_elsewhere_keeps_its_answer_unless_the_route_lies(
    fields, control, verdict
):
    bench = with_a_session()
    bench.network = lambda lease: control
    lease = bench.attempt(NOT_FOUND, page=bench.page(**fields))
    bench.wait(1)
    assert bench.verdicts == {lease.page: verdict}
    assert [each.endpoint for each in bench.own()] == [lease.endpoint]


@pytest.mark.parametrize("lie", [ADVERT, NOT_FOUND])
def test_session_leaves_an_endpoint_that_turns_to_lying(lie):
    bench = Bench(3).warm()
    home = bench.attempt(page=bench.page(session="s")).endpoint.label
    lie_through(bench, home, lie)
    bench.crawl(bench.pages(20, session="s"), 1)
    assert wrong(bench) <= (lie is ADVERT)
    assert set(bench.cooled) == {(home, SITE)}


@pytest.mark.parametrize(
    ("same_url", "verdict"), [(False, Verdict.WITHHOLD), (True, Verdict.DELIVER)]
)
@pytest.mark.parametrize(("site", "via"), [(OTHER, A), (SITE, B)])
def test_body_is_suspect_once_it_comes_for_another_url(site, via, same_url, verdict):
    bench = Bench(3).warm()
    first, page = bench.attempt(ADVERT, A), bench.page(site)
    page.url = first.url if same_url else page.url
    assert bench.report(bench.send(page, via), ADVERT) is verdict


def test_known_lie_fails_the_routes_probe_without_a_control():
    bench = Bench(3).warm()
    lie_through(bench, A, NOT_FOUND)
    bench.attempt(NOT_FOUND, A)
    bench.wait(10)
    page = bench.attempt(NOT_FOUND, A).page
    assert (bench.verdicts[page], len(bench.own())) == (Verdict.RETRY, 1)
    assert bench.coolings[-1].evidence == "HTTP 404; that was its probe"


def test_answer_is_retried_when_its_endpoint_cools_meanwhile():
    bench = Bench(3).warm()
    bench.send(via=B)
    page = bench.attempt(NOT_FOUND, A).page
    bench.cool(A, Reply(DEAD, 0))
    assert bench.verdicts == {page: Verdict.RETRY}


def test_answer_is_retried_when_its_control_cannot_be_sent():
    bench = Bench(3).warm()
    lease = bench.send(via=A)
    bench.pool.report(lease, SERVED, bench.now, answer=NOT_FOUND)
    [control] = bench.pool.advance(bench.now)
    bench.pool.release(control.lease, bench.now)
    assert bench.pool.advance(bench.now) == [Judged(lease.page, Verdict.RETRY)]


def test_closing_retries_what_is_withheld():
    bench = Bench(3).warm()
    out = bench.send(via=B)
    page = bench.attempt(NOT_FOUND, A).page
    bench.pool.close(bench.now)
    bench.settle()
    assert bench.verdicts == {page: Verdict.RETRY}
    bench.report(out, NOT_FOUND)
    assert bench.withheld == {}


def test_answer_is_not_withheld_for_ever_behind_a_control_that_waits():
    bench = Bench(3, route_delay=100)
    bench.attempt(via=B)
    page = bench.attempt(NOT_FOUND, A).page
    bench.wait(CONTROL_WAIT + 1)
    assert bench.verdicts == {page: Verdict.RETRY}


def test_control_goes_only_through_an_endpoint_that_suits_it():
    bench = Bench([proxy(0, "us"), proxy(1, "de"), proxy(2, "de")])
    bench.crawl(bench.pages(3, tags=["us"]))
    bench.network = lambda lease: NOT_FOUND
    assert (bench.crawl(bench.pages(1, tags=["de"])), bench.own()) == ([NOT_FOUND], [])


# Redirects


def redirected(bench, site=SITE):
    page = bench.attempt(TO_LOGIN, A).page
    asked, page.site, page.url = page.url, site, f"http://{site}/blocked"
    return page, asked


@pytest.mark.parametrize("site", [SITE, "wall.test"])
@pytest.mark.parametrize("by_callback", [False, True])
def test_block_behind_a_redirect_belongs_to_the_route_that_was_redirected(site, by_callback):
    bench = Bench(3).warm()
    page, asked = redirected(bench, site)
    if by_callback:
        bench.pool.report_block(bench.attempt(via=B, page=page), BANNED, bench.now)
    else:
        assert bench.report(bench.send(page, B), BANNED) is Verdict.RESTART
    assert ([each.endpoint for each in page.attempts], page.redirected_by) == ([A], None)
    page.site, page.url = SITE, asked
    bench.attempt(via=C, page=page)
    assert bench.cooled == [(A, SITE)]


@pytest.mark.parametrize(("site", "failure"), [(SITE, RESET), (OTHER, BANNED)])
def test_other_failures_behind_a_redirect_are_the_hops_own(site, failure):
    bench = Bench(3).warm(SITE, OTHER)
    page, _ = redirected(bench, site)
    assert bench.report(bench.send(page, B), failure) is Verdict.RETRY


def test_robots_txt_that_redirects_to_a_refusal_is_forbidden():
    bench = Bench(1)
    page = bench.page(is_robots=True)
    bench.attempt(TO_LOGIN, page=page)
    page.site, page.url = OTHER, f"http://{OTHER}/robots.txt"
    assert bench.report(bench.send(page), BANNED) is Verdict.DELIVER
    assert page.was_refused


def test_limit_behind_a_redirect_is_obeyed_and_costs_the_page_nothing():
    bench = Bench(3).warm()
    page, _ = redirected(bench)
    bench.attempt(come_back_in(60), B, page)
    assert (bench.cooled, page.charged) == ([(B, SITE)], 0)


def test_without_control_requests_no_successful_get_is_repeated():
    bench = Bench(4, control_requests=False).warm()
    bench.network = lambda lease: ADVERT
    bench.crawl(8)
    assert len(bench.sent) == 8


def test_restart_honours_retry_after():
    bench = Bench(3).warm()
    page, _ = redirected(bench)
    bench.attempt(come_back_in(20), B, page)
    began = bench.now
    assert bench.serves([page])
    assert bench.sent[-1].started == pytest.approx(began + 20)


# The parts


@pytest.mark.parametrize(
    ("answer", "phase", "evidence"),
    [
        (Answer(400, 400, odd=True), Phase.HEADERS, "HTTP 400"),
        (TO_LOGIN, Phase.HEADERS, "a redirect (302)"),
        (Answer(3, 200, odd=True), Phase.HEADERS, "a web page for robots.txt"),
        (ADVERT, Phase.BODY, "one body for several pages"),
    ],
)
def test_doubted_answer_is_described_as_a_refusal(answer, phase, evidence):
    assert doubt_of(SERVED, answer) == Outcome(Sign.REFUSED, HTTP, phase, evidence)


def seen(*given):
    record, lease = answers.Answers(), Bench().send(via=A)
    for answer in given:
        record.accept(lease, answer, 0)
    return record


@pytest.mark.parametrize(
    ("given", "usual"),
    [
        ([NOT_FOUND] * (answers.USUAL_AFTER - 1), False),
        ([NOT_FOUND] * answers.USUAL_AFTER, True),
        ([NOT_FOUND] * 9 + [ADVERT], True),
        ([NOT_FOUND] * 20 + [ADVERT] * 3, False),
    ],
)
def test_answer_is_usual_when_nearly_all_pages_get_it(given, usual):
    assert seen(*given).is_usual(NOT_FOUND, False, B) is usual


def test_no_endpoint_makes_an_answer_normal_by_its_own_word():
    record = seen(*[NOT_FOUND] * 10)
    assert (record.is_usual(NOT_FOUND, True, A), record.is_familiar(NOT_FOUND, A)) == (False, False)
    assert (record.is_usual(NOT_FOUND, True, B), record.is_familiar(NOT_FOUND, B)) == (True, True)


def test_earlier_control_page_stands_in_for_one_that_proves_false():
    record, lease = answers.Answers(), Bench().send()
    record.accept(lease, body_of(lease.url), 0)
    record.accept(lease, ADVERT, 2 * answers.CONTROL_AGE)
    record.distrust(ADVERT)
    assert record.control.digest == body_of(lease.url).digest


@pytest.mark.parametrize("short", [0, 1])
def test_redirect_of_its_own_is_usual_when_half_the_pages_get_one(short):
    record = seen(*[Answer(each + 10, 302, True) for each in range(answers.RECENT // 2 - short)])
    assert record.is_usual(TO_LOGIN, False, B) is not bool(short)
    assert not record.is_usual(TO_LOGIN, True, B)


@pytest.mark.parametrize(("missing", "run"), [(0, 3), (1, 3), (5, 10), (10, answers.MAX_WITHHELD)])
def test_common_answer_needs_a_longer_run_to_be_suspect(missing, run):
    record = seen(*[NOT_FOUND] * missing, *[ADVERT] * (10 - missing))
    assert record.unlikely_run(NOT_FOUND, 3) == run


def test_exposed_lie_is_neither_usual_nor_familiar():
    record = seen(*[ADVERT] * 10)
    record.expose(ADVERT)
    assert not record.is_usual(ADVERT, True, B)
    assert (record.is_familiar(ADVERT, B), record.unlikely_run(ADVERT, 3)) == (False, 1)
    assert record.control is None


def test_only_the_latest_lies_are_remembered():
    record, lies = seen(), [Answer(each, 200) for each in range(answers.MAX_LIES + 1)]
    for lie in [*lies, lies[-1]]:
        record.expose(lie)
    assert list(filter(record.is_lie, lies)) == lies[1:]
