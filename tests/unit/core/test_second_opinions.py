"""False answers that one witness, or the site's budget, would let through."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from bench import (
    ADVERT,
    BANNED,
    HANG,
    LOGIN_URL,
    NOT_FOUND,
    OTHER,
    RESET,
    SITE,
    THROTTLED,
    TO_LOGIN,
    UNAVAILABLE,
    UNREACHABLE,
    A,
    B,
    Bench,
    C,
    Reply,
    body_of,
    foreign_page,
    gateway,
    redirect_to,
    urls,
    web_page,
)

from scrapy_proxycool.core.content import Look
from scrapy_proxycool.core.controls import OVERDRAFT
from scrapy_proxycool.core.outcome import SERVED
from scrapy_proxycool.core.page import Purpose
from scrapy_proxycool.core.records import HANDFUL

WALL = foreign_page("blocked")
SCRIPT = frozenset({"loads a script from ads.test"})
MOVED_URL = f"http://{SITE}/moved"


def stale(lease):
    return body_of(lease.url, look=Look.THIN, flaws=frozenset({"is far too old"}))


def warm():
    bench = Bench(30)
    bench.crawl(40)
    return bench


def spend_budget(bench):
    odd = [foreign_page("no results"), foreign_page("contact us"), *[NOT_FOUND] * 4]
    for answer in odd:
        bench.crawl(bench.spoil([bench.page()], answer))
    return bench


def alert(bench):
    """Have an answer prove false, at another site."""
    bench.network = lambda lease: SERVED
    bench.crawl(bench.pages(4, OTHER))
    turn_first_route(bench, page := bench.page(OTHER), lambda lease: ADVERT)
    assert bench.serves([page])
    return bench


def turn_first_route(bench, page, lie, truth=lambda lease: SERVED):
    """The proxy that first carries the page lies from then on."""
    url, liars = page.url, []

    def network(lease):
        if lease.url == url and not liars:
            liars.append(lease.endpoint)
        return (lease.endpoint in liars and lie(lease)) or truth(lease)

    bench.network = network


@pytest.mark.parametrize("look", [Look.THIN, Look.RICH])
def test_soft_ban_in_a_large_frame_is_not_taken_for_a_short_page(look):
    bench = warm()
    ban = web_page("slow down", size=190 if look is Look.RICH else 130, look=look)
    ban = ban._replace(content=replace(ban.content, markup=ban.content.markup | {7}))
    turn_first_route(bench, page := bench.page(), lambda lease: ban)
    assert bench.serves([page])


def test_soft_ban_does_not_damn_a_site_whose_own_pages_load_scripts():
    def truth(url):
        return body_of(url, look=Look.PLAIN, flaws=SCRIPT)

    bench, ban = Bench(8), web_page("slow down", size=120, look=Look.THIN, flaws=SCRIPT)
    pages = bench.pages(60)
    turn_first_route(bench, pages[0], lambda lease: ban, lambda lease: truth(lease.url))
    assert bench.wrong(pages, 4, truth) == []
    assert (None, SITE) not in bench.cooled


@pytest.mark.parametrize("look", [Look.PLAIN, Look.RICH])
def test_wall_that_was_believed_gives_way_to_true_pages_that_load_scripts(look):
    def truth(url):
        return body_of(url, look=look, flaws=SCRIPT)

    bench = Bench(30)
    bench.network = lambda lease: WALL
    assert bench.crawl(1) == [WALL]
    banned = bench.sent[0].endpoint
    bench.network = lambda lease: WALL if lease.endpoint is banned else truth(lease.url)
    assert bench.wrong(60, 4, truth) == []


@pytest.mark.parametrize(("wall_size", "has_links"), [(10, True), (140, True), (0, False)])
def test_short_first_page_is_not_outdone_for_loading_a_script(wall_size, has_links):
    bench, wall = Bench(30), foreign_page("blocked", size=wall_size)
    truth = web_page("no results", size=70, look=Look.THIN, flaws=SCRIPT, has_links=has_links)
    turn_first_route(bench, page := bench.page(), lambda lease: wall, lambda lease: truth)
    assert bench.crawl([page]) == [truth]


@pytest.mark.parametrize("proxies", [3, 30])
@pytest.mark.parametrize("pages", [1, 6])
def test_wall_is_not_believed_because_its_copies_came_too_fast(proxies, pages):
    bench = Bench(proxies)
    turn_first_route(bench, (pages := bench.pages(pages))[0], lambda lease: WALL)
    bench.limit(2, seconds=1)
    assert bench.wrong(pages, 6) == []


def test_wall_is_not_believed_as_a_first_page_that_has_moved():
    bench = Bench(30)
    url = (page := bench.page()).url
    moves = {url: redirect_to(MOVED_URL)}
    turn_first_route(bench, page, lambda lease: WALL, lambda lease: moves.get(lease.url, SERVED))
    assert bench.crawl([page]) == [body_of(MOVED_URL)]


@pytest.mark.parametrize("hops", [1, 2])
def test_redirect_to_a_wall_is_checked_even_with_the_budget_spent(hops):
    bench = spend_budget(warm())
    url = (page := bench.page()).url
    last = MOVED_URL if hops == 2 else url
    answers, liars = {url: redirect_to(MOVED_URL), last: SERVED, LOGIN_URL: WALL}, []

    def network(lease):
        if lease.url == last and not liars:
            liars.append(lease.endpoint)
        is_lie = lease.endpoint in liars and lease.url != LOGIN_URL
        return TO_LOGIN if is_lie else answers.get(lease.url, SERVED)

    bench.network = network
    assert bench.crawl([page]) == [body_of(last)]


def test_budget_does_not_bind_once_an_answer_has_proved_false_at_any_site():
    bench = alert(spend_budget(warm()))
    turn_first_route(bench, page := bench.page(), lambda lease: NOT_FOUND)
    assert bench.serves([page])


def test_flawed_page_gives_way_to_a_true_one_in_a_new_template():
    bench = warm()
    url = (page := bench.page()).url

    def answer(lease, **fields):
        return body_of(lease.url, "rare" if lease.url == url else "item", **fields)

    turn_first_route(bench, page, lambda lease: answer(lease, flaws=SCRIPT), answer)
    assert bench.crawl([page]) == [body_of(url, "rare")]


@pytest.mark.parametrize("seconds", [0.25, 0.35, 0.45])
def test_maintenance_page_is_not_vouched_for_by_pages_that_come_after_it(seconds):
    bench = warm()
    bench.outage(seconds, foreign_page("back soon"))
    assert bench.serves(1)


def test_page_whose_copies_are_all_turned_away_is_asked_for_again():
    bench = alert(warm())
    answers = [foreign_page("buy this"), *[THROTTLED] * 11]
    url = (page := bench.page()).url
    bench.network = lambda lease: answers.pop(0) if lease.url == url and answers else SERVED
    assert bench.serves([page])


@pytest.mark.parametrize("is_alert", [False, True])
def test_odd_page_of_a_session_is_repeated_only_where_answers_have_proved_false(is_alert):
    bench = alert(warm()) if is_alert else warm()
    answers = [WALL]
    url = (page := bench.page(session="ann")).url
    bench.network = lambda lease: answers.pop() if lease.url == url and answers else SERVED
    assert bench.crawl([page]) == [body_of(url) if is_alert else WALL]


def test_missing_page_ends_though_too_few_exits_are_left_to_vouch_for_it():
    bench = Bench(3)
    for _ in range(2):
        bench.attempt(via=A)
    bench.attempt(NOT_FOUND, via=B)
    bench.wait(1)
    for label in (A, C):
        bench.pool.disable(label, "by a test")
    assert bench.crawl(bench.spoil([bench.page()], NOT_FOUND)) == [NOT_FOUND]


@pytest.mark.parametrize("seed", range(12))
def test_wall_by_chance_does_not_stand_at_a_site_of_many_templates(seed):
    def truth(url):
        template = f"template {int(url.rpartition('/')[2]) % 12}"
        return body_of(url, template, frame=template, look=Look.PLAIN)

    bench, random = Bench([gateway()], seed=seed), Random(seed)
    bench.network = lambda lease: (
        Reply(WALL, 0.03)
        if random.random() < 0.3
        else Reply(truth(lease.url), random.uniform(0.05, 0.2))
    )
    assert bench.wrong(60, 16, truth) == []


def test_broad_crawl_checks_few_first_pages_while_trials_hang():
    bench = Bench(12)
    hung = bench.labels[6:]
    bench.network = lambda lease: (
        HANG if lease.endpoint.label in hung else body_of(lease.url, look=Look.PLAIN)
    )
    pages = [bench.page(f"s{number}.test") for number in range(100)]
    assert bench.wrong(pages, 100, lambda url: body_of(url, look=Look.PLAIN)) == []
    assert len(bench.own()) < 100


def test_new_part_of_a_site_is_accepted_while_no_page_of_the_old_comes():
    def truth(url):
        return body_of(url, "new", frame="new", look=Look.PLAIN)

    bench = warm()
    bench.network = lambda lease: truth(lease.url)
    pages = bench.start(bench.pages(200))
    bench.wait(3)
    assert [bench.ends.get(page) for page in pages] == [truth(page.url) for page in pages]


@pytest.mark.parametrize("failure", [UNREACHABLE, UNAVAILABLE], ids=["502", "503"])
@pytest.mark.parametrize("seed", range(6))
def test_chance_failures_among_a_crawls_first_pages_lose_none(failure, seed):
    def truth(url):
        return body_of(url, look=Look.PLAIN)

    bench, random = Bench(6, capacity=32, seed=seed), Random(seed)
    bench.network = lambda lease: Reply(
        failure if random.random() < 0.3 else truth(lease.url), random.uniform(0.5, 2)
    )
    assert bench.wrong(64, 64, truth) == []


def framed_wall(text="blocked"):
    """It shares enough of the site's markup to pass for one more template."""
    return web_page(text, text, size=140, look=Look.THIN)


def short_pages(url):
    return body_of(url, size=200, look=Look.PLAIN)


def site_of_short_pages(endpoints=30):
    bench = Bench(endpoints)
    bench.network = lambda lease: short_pages(lease.url)
    bench.crawl(40)
    return bench


def answer_once(bench, pages, answer):
    waiting = urls(pages)

    def network(lease):
        is_first = lease.url in waiting
        waiting.discard(lease.url)
        return answer if is_first else short_pages(lease.url)

    bench.network = network


@pytest.mark.parametrize("is_spent", [False, True])
def test_short_wall_that_comes_once_is_not_believed_on_its_routes_word(is_spent):
    bench = spend_budget(site_of_short_pages()) if is_spent else site_of_short_pages()
    pages = bench.pages(200)
    answer_once(bench, pages[:1], framed_wall())
    assert bench.wrong(pages, 4, short_pages) == []


def test_wall_that_passed_unchecked_does_not_vouch_for_its_like():
    bench = site_of_short_pages()
    for options in ({"safe": False}, {}):
        answer_once(bench, pages := bench.pages(8, **options), framed_wall())
        ends = bench.crawl(pages, 1)
    assert ends == [short_pages(page.url) for page in pages]


def test_pages_that_have_two_urls_each_stay_within_the_budget():
    def truth(url):
        number = int(url.rpartition("/")[2])
        return short_pages(f"page {number - (number % 10 == 1)}")

    bench = Bench(8)
    bench.network = lambda lease: truth(lease.url)
    assert bench.wrong(500, 8, truth) == []
    assert len(bench.own()) <= HANDFUL + OVERDRAFT + 500 * 0.02


def test_soft_ban_is_not_believed_for_sharing_the_template_of_a_true_empty_page():
    empty, ban = (web_page(text, "notice", size=20, look=Look.THIN) for text in ("none", "later"))
    bench = warm()
    assert bench.crawl(bench.spoil(bench.pages(10), empty), 1) == [empty] * 10
    alert(bench)
    answers = Counter()
    pages = bench.pages(2)

    def network(lease):
        answers[lease.url] += 1
        is_banned = lease.url in urls(pages) and answers[lease.url] <= 2
        return ban if is_banned else SERVED

    bench.network = network
    assert bench.serves(pages)


def test_slight_page_gives_way_to_the_redirect_that_other_exits_get():
    bench = alert(warm())
    ban = web_page("slow down", "notice", size=190)
    url = (page := bench.page()).url
    first, moves = {url: ban}, {url: redirect_to(MOVED_URL)}
    bench.network = lambda lease: first.pop(lease.url, None) or moves.get(lease.url, SERVED)
    assert bench.crawl([page]) == [body_of(MOVED_URL)]


def test_sessions_thin_first_page_waits_for_what_the_other_requests_show():
    bench = Bench(30)
    bench.crawl(bench.pages(4, OTHER))
    own, others = bench.page(session="ann"), bench.pages(8, OTHER)
    answers = {own.url: Reply(WALL, 0.01), others[0].url: ADVERT}
    bench.network = lambda lease: answers.pop(lease.url, SERVED)
    assert bench.serves([own, *others], 9)


@pytest.mark.parametrize("seconds", [0.45, 0.55, 0.65, 0.75])
def test_sessions_ban_is_not_vouched_for_by_a_control_that_comes_after_it(seconds):
    bench = warm()
    turn_first_route(bench, page := bench.page(), lambda lease: WALL)
    assert bench.serves([page])
    bench.network = lambda lease: SERVED
    assert bench.serves([bench.page(session="ann")])
    banned, ends = bench.sent[-1].endpoint, bench.now + seconds
    bench.network = lambda lease: WALL if lease.endpoint is banned and bench.now < ends else SERVED
    assert WALL not in bench.crawl([bench.page(session="ann")])


def test_stale_page_of_a_session_does_not_excuse_the_next():
    bench = warm()
    bench.crawl([bench.page(session="ann")])
    own = bench.page(session="ann")
    bench.network = lambda lease: stale(lease) if lease.page is own else SERVED
    bench.crawl([own])
    turn_first_route(bench, page := bench.page(), stale)
    assert bench.serves([page])


def session_pages(bench, count, *, renews=False):
    pages = [bench.page(session="ann") for _ in range(count)]
    for page in pages:
        page.blames_session = page.can_log_in_again = renews
    return pages


def signed_in(pages_first):
    """A session at a site that has no page to copy, in a crawl where an answer has proved false."""
    bench = alert(Bench(30))
    bench.network = lambda lease: SERVED
    bench.crawl(session_pages(bench, pages_first), 1)
    return bench, bench.sent[-1].endpoint


@pytest.mark.parametrize(("lie", "renews"), [(stale, False), (lambda lease: WALL, True)])
def test_session_gets_a_second_opinion_from_another_exit(lie, renews):
    bench, liar = signed_in(6)
    bench.network = lambda lease: lie(lease) if lease.endpoint is liar else SERVED
    assert bench.serves(session_pages(bench, 3, renews=renews), 1)


def test_session_settles_down_where_every_exit_gets_stale_pages():
    bench, _ = signed_in(6)
    bench.network, before = stale, len(bench.sent)
    assert len(bench.crawl(session_pages(bench, 20), 1)) == 20
    assert len({lease.endpoint for lease in bench.sent[before:]}) <= 4


def test_session_that_cannot_start_afresh_keeps_its_exit_for_an_odd_page():
    bench, home = signed_in(6)
    (receipt,) = bench.spoil(session_pages(bench, 1), thanks := foreign_page("thank you"))
    assert bench.crawl([receipt]) == [thanks]
    assert bench.sent[-1].endpoint is home


def test_control_that_comes_back_as_a_soft_ban_makes_no_friend_of_it():
    bench, ban = warm(), web_page("slow down", "notice", size=190)
    gone, bans = bench.page(), [ban]

    def network(lease):
        if bans and lease.page.purpose is Purpose.CONTROL:
            return bans.pop()
        return NOT_FOUND if lease.url == gone.url else SERVED

    bench.network = network
    bench.crawl([gone])
    assert not bans
    bench.network = lambda lease: SERVED
    bench.crawl(100)
    turn_first_route(bench, page := bench.page(), lambda lease: ban)
    assert bench.serves([page])


def test_page_that_is_gone_does_not_end_on_a_stray_answer_at_its_last_attempt():
    bench = alert(warm())
    turn_first_route(bench, page := bench.page(), lambda lease: NOT_FOUND)
    assert bench.serves([page])  # so a 404 now needs every attempt
    gone, answers = bench.page(), [WALL, *[NOT_FOUND] * 5]
    bench.network = lambda lease: (
        SERVED if lease.url != gone.url else answers.pop() if answers else NOT_FOUND
    )
    assert bench.crawl([gone]) == [NOT_FOUND]


def test_two_thin_first_pages_do_not_outweigh_many_refusals():
    bench, ban = alert(Bench(30)), foreign_page("slow down")
    first, answers = bench.page(), iter([*[BANNED] * 3, ban, ban, *[BANNED] * 10])
    bench.network = lambda lease: next(answers, SERVED)
    assert bench.serves([first])


def test_soft_ban_is_not_taken_for_another_layout_of_a_short_page():
    bench, frame = warm(), [f"menu{letter}".encode() for letter in "abcdefghijklmnopqrstuvwxyz"]

    def framed(page, word):
        return page._replace(content=replace(page.content, words=[*frame, word]))

    ban, true = framed(web_page("slow down", "notice", size=190), b"wait"), body_of("contact")
    url = (page := bench.page()).url
    answers = [framed(true, b"write"), ban]
    bench.network = lambda lease: answers.pop() if lease.url == url else SERVED
    assert bench.crawl([page]) == [framed(true, b"write")]


@pytest.mark.parametrize("control", [RESET, NOT_FOUND])
def test_false_404_does_not_stand_on_a_control_that_showed_nothing(control):
    bench = alert(warm())
    bench.crawl(bench.spoil(bench.pages(20), NOT_FOUND), 1)
    bench.network = lambda lease: SERVED
    bench.crawl(40)

    def others(lease):
        return control if lease.page.purpose is Purpose.CONTROL else SERVED

    turn_first_route(bench, page := bench.page(), lambda lease: NOT_FOUND, others)
    assert bench.serves([page])


def test_first_page_that_some_exits_get_is_not_given_up_for_the_refusals_of_others():
    bench, thin = alert(Bench(30)), foreign_page("no results")
    bench.network = lambda lease: SERVED
    bench.crawl(bench.pages(200, OTHER), 30)
    first, own = bench.page(), iter([thin, *[BANNED] * 8])
    bench.network = lambda lease: next(own, thin) if lease.page is first else BANNED
    assert bench.crawl([first]) == [thin]


def test_logins_that_meet_a_maintenance_page_do_not_vouch_for_it():
    bench, notice = alert(warm()), foreign_page("back soon")
    ends = bench.now + 20
    bench.network = lambda lease: notice if bench.now < ends else SERVED
    logins = [bench.page(session=number) for number in range(300)]
    for login in logins:
        login.is_set_up = True
    pages = bench.pages(2)
    assert notice not in bench.crawl([*pages, *logins], 6)[:2]


def test_false_404_does_not_stand_because_its_route_has_stopped_lying():
    bench = alert(warm())
    bench.crawl(bench.spoil(bench.pages(20), NOT_FOUND), 1)
    lies = [NOT_FOUND]
    bench.network = lambda lease: lies.pop() if lies else SERVED
    assert bench.serves(1)


def test_page_that_failed_only_during_a_short_outage_is_asked_for_again():
    bench, errors = alert(warm()), [UNAVAILABLE] * 3
    page = bench.page(error_attempts=3)
    bench.network = lambda lease: errors.pop() if errors else SERVED
    assert bench.serves([page])


@pytest.mark.parametrize("refusals", range(3, 12))
def test_session_loses_no_page_to_a_proxy_that_is_throttled_for_a_while(refusals):
    bench = alert(warm())
    assert bench.serves([bench.page(session=1) for _ in range(3)])
    home, errors = bench.sent[-1].endpoint, [THROTTLED] * refusals
    bench.network = lambda lease: errors.pop() if errors and lease.endpoint is home else SERVED
    assert bench.serves([bench.page(session=1)])


@pytest.mark.parametrize("is_alert", [False, True])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_maintenance_page_does_not_outvote_the_redirect_that_comes_after_it(count, is_alert):
    bench, notice = alert(warm()) if is_alert else warm(), foreign_page("back soon")
    pages, before = bench.pages(count), len(bench.sent)
    moves = {page.url: redirect_to(f"{page.url}/new") for page in pages}

    def network(lease):
        is_over = any(each.page.purpose is Purpose.CONTROL for each in bench.sent[before:])
        return moves.get(lease.url, SERVED) if is_over else notice

    bench.network = network
    assert bench.crawl(pages) == [body_of(f"{url}/new") for url in moves]
