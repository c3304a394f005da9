"""Is this answer ordinary? A 404 or a redirect may be the page's own, or one exit's lie."""

from collections import Counter

import pytest
from bench import (
    ADVERT,
    BANNED,
    LATENCY,
    LOGIN_URL,
    NOT_FOUND,
    SITE,
    TO_LOGIN,
    A,
    B,
    Bench,
    C,
    Reply,
    body_of,
    come_back_in,
    gateway,
    redirect_to,
    web_page,
)

from scrapy_proxycool.core.content import Look
from scrapy_proxycool.core.events import Verdict
from scrapy_proxycool.core.outcome import SERVED, Answer
from scrapy_proxycool.core.records import HANDFUL


@pytest.mark.parametrize("proven", [False, True])
@pytest.mark.parametrize("concurrency", [1, 8])
def test_liar_is_found_out_and_its_pages_are_fetched_elsewhere(concurrency, proven):
    bench = Bench(6).warm() if proven else Bench(6)
    bench.spoil_route(C, Reply(NOT_FOUND, 0.01))
    assert bench.wrong(60, concurrency) == []
    assert set(bench.cooled) == {(C, SITE)}
    assert len(bench.sent) <= 70


def test_false_404_is_found_out_without_controls():
    bench = Bench(6, control_requests=False).warm()
    bench.spoil_route(C, NOT_FOUND)
    assert bench.wrong(40, 1) == []
    assert (bench.cooled, bench.own()) == ([(C, SITE)], [])


@pytest.mark.parametrize("route_delay", [0, 10])
def test_endpoint_that_turns_to_a_familiar_error_is_found_out(route_delay):
    bench = Bench(4, route_delay=route_delay)
    bench.crawl(bench.pages(8) + bench.spoil(bench.pages(4), NOT_FOUND) + bench.pages(8))
    bench.spoil_route(C, NOT_FOUND)
    # With no page to vouch, one is taken on trust.
    assert len(bench.wrong(40, 8 if route_delay else 1)) <= (not route_delay)
    assert set(bench.cooled) == {(C, SITE)}


def test_one_false_404_is_forgotten():
    bench = Bench([gateway()]).warm(rounds=4)
    bench.network = lambda lease: SERVED if bench.sent[1:] else NOT_FOUND
    assert bench.serves(1)
    pages = bench.pages(600)
    bench.spoil(pages[::10], NOT_FOUND)
    assert bench.wrong(pages) == [NOT_FOUND] * 60
    fetches = Counter(lease.url for lease in bench.sent)
    assert max(fetches[page.url] for page in pages[500::10]) <= 2


def test_page_whose_answers_never_agree_is_delivered_in_the_end():
    bench = Bench(8)
    bench.network = lambda lease: Answer(404 + len(bench.sent))
    assert isinstance(bench.crawl(1)[0], Answer)
    assert len(bench.sent) <= 1 + HANDFUL


@pytest.mark.parametrize("fields", [{"session": "s"}, {"safe": False}, {"may_retry": False}])
def test_page_that_cannot_go_elsewhere_keeps_its_true_error(fields):
    bench = Bench(3).warm()
    bench.crawl([bench.page(session="s")])
    [page] = bench.spoil([bench.page(**fields)], NOT_FOUND)
    assert bench.crawl([page]) == [NOT_FOUND]
    assert (sum(lease.url == page.url for lease in bench.sent), bench.cooled) == (1, [])


def test_session_does_not_settle_on_a_false_error_even_where_no_control_can_be_sent():
    bench = Bench(4)
    bench.spoil_route(C, NOT_FOUND)
    assert bench.wrong([bench.page(session=number % 12) for number in range(36)], 1) == []


@pytest.mark.parametrize("lie", [ADVERT, NOT_FOUND])
def test_session_leaves_an_endpoint_that_turns_to_lying(lie):
    bench = Bench(3).warm()
    home = bench.attempt(page=bench.page(session="s")).endpoint.label
    bench.spoil_route(home, lie)
    assert bench.wrong(bench.pages(20, session="s"), 1) == []
    assert set(bench.cooled) == {(home, SITE)}


def test_closing_retries_what_is_withheld():
    bench = Bench(3).warm()
    out = bench.send(via=B)
    page = bench.attempt(NOT_FOUND, A).page
    bench.pool.close(bench.now)
    bench.settle()
    assert bench.verdicts == {page: Verdict.RETRY}
    assert bench.report(out, NOT_FOUND) is Verdict.RETRY


def test_answer_is_not_withheld_for_ever_behind_a_control_that_waits():
    bench = Bench(3, route_delay=100)
    bench.crawl(2)
    [page] = bench.start(bench.spoil(bench.pages(1), NOT_FOUND))
    bench.wait(bench.policy.max_wait)
    assert bench.ends.get(page) == NOT_FOUND


def test_withheld_page_ends_though_another_process_cools_its_site():
    bench = Bench(3, control_requests=False).warm()
    [page] = bench.start(bench.spoil(bench.pages(1), NOT_FOUND))
    bench.wait(LATENCY)
    bench.cool_from_elsewhere(None, SITE)
    bench.wait(bench.policy.max_wait)
    assert bench.ends.get(page) == NOT_FOUND


@pytest.mark.parametrize("lie", [NOT_FOUND, TO_LOGIN], ids=["404", "redirect"])
@pytest.mark.parametrize("site", [SITE, None], ids=["routes", "endpoints"])
def test_liars_that_another_process_has_cooled_do_not_confirm_each_other(lie, site):
    bench, liars = Bench(6).warm(), []
    page = bench.page()
    url = page.url

    def network(lease):
        if lease.url == LOGIN_URL:
            return ADVERT
        if lease.url == url and len(liars) < 2:
            liars.append(lease.endpoint.label)
        return lie if lease.endpoint.label in liars else SERVED

    bench.network = network
    bench.start([page])
    while len(liars) < 2:
        bench.wait(LATENCY / 100)
    bench.wait(LATENCY)
    for label in liars:
        bench.cool_from_elsewhere(label, site)
    bench.wait(60)
    assert bench.ends[page] == body_of(url)


# Redirects


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("wall", [BANNED, ADVERT], ids=["403", "200"])
@pytest.mark.parametrize("site", [SITE, "wall.test"])
def test_block_behind_a_redirect_belongs_to_the_route_that_was_redirected(site, wall, concurrency):
    bench, target = Bench(4).warm(), f"http://{site}/blocked"

    def network(lease):
        if lease.url == target:
            return wall
        return redirect_to(target) if lease.endpoint.label == A else SERVED

    bench.network = network
    assert bench.wrong(40, concurrency) == []
    assert set(bench.cooled) == {(A, SITE)}


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("look", Look)
def test_links_that_work_once_are_followed_and_not_lost(look, concurrency):
    bench, used = Bench(4), set()

    def network(lease):
        if lease.url.endswith("/file"):
            return body_of(lease.url, look=look)
        is_used = lease.url in used
        used.add(lease.url)
        return Answer(410) if is_used else redirect_to(f"{lease.url}/file")

    bench.network = network
    assert bench.wrong(40, concurrency, lambda url: body_of(f"{url}/file", look=look)) == []
    assert (bench.cooled, len(bench.own()) <= HANDFUL + 1) == ([], True)


@pytest.mark.parametrize("wall", [BANNED, ADVERT], ids=["403", "200"])
@pytest.mark.parametrize("site", [SITE, "wall.test"])
def test_lone_page_that_every_exit_redirects_to_a_wall_ends(site, wall):
    bench, target = Bench(4).warm(), f"http://{site}/blocked"
    replies = {(page := bench.page()).url: redirect_to(target), target: wall}
    bench.network = lambda lease: replies.get(lease.url, SERVED)
    bench.start([page])
    bench.wait(bench.policy.max_wait)
    assert (page in bench.ends, bench.closed) == (True, None)


def test_pages_that_all_lead_to_the_login_page_get_it():
    bench, form = Bench(4).warm(), web_page("log in", "form", size=20, look=Look.THIN)
    bench.network = lambda lease: form if lease.url == LOGIN_URL else TO_LOGIN
    assert (bench.crawl(20), bench.cooled) == ([form] * 20, [])


def test_limit_behind_a_redirect_is_obeyed_and_costs_the_page_nothing():
    bench = Bench(3).warm()
    replies = iter([TO_LOGIN, come_back_in(60)])
    bench.network = lambda lease: next(replies, SERVED)
    assert bench.crawl(pages := bench.pages(1)) == [body_of(LOGIN_URL)]
    assert (bench.cooled, pages[0].charged) == ([(bench.sent[1].endpoint.label, SITE)], 0)
