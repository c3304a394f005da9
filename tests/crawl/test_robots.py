"""Real crawls: robots.txt stays in force, whatever becomes of its download."""

import gzip

import pytest
from setups import SETUPS
from spiders import LONG, QUICK, Pages, assert_all_served, failed, served, urls

from scrapy_proxycool.testing import Fault, Lab

RULES = b"User-agent: *\nDisallow: /captcha\nDisallow: /private\n"
OBEY = {**QUICK, "ROBOTSTXT_OBEY": True}
both_reactors = pytest.mark.parametrize("reactor", ["default", "no-asyncio"])


def assert_obeyed(lab, crawl, wanted):
    assert sorted(item["url"] for item in served(crawl)) == sorted(wanted), crawl.log[-3000:]
    assert not any("private" in hit.path for hit in lab.hits)
    assert "KeyError" not in crawl.log


@pytest.mark.parametrize(
    "fault", [Fault.reset(), Fault.unreachable(), Fault.answer(429), Fault.answer(503)]
)
def test_robots_txt_is_obeyed_when_its_download_meets_an_outage(lab, fault):
    lab.pages = {"/robots.txt": "User-agent: *\nDisallow: /private"}
    lab.script = lambda hit: fault if len(lab.hits) < (4 if fault.status == 503 else 12) else None
    wanted = urls(lab, 10)
    crawl = lab.crawl(Pages, OBEY, urls=urls(lab, 10, "private") + wanted)
    assert sorted(item["url"] for item in served(crawl)) == sorted(wanted)
    assert not any("private" in hit.path for hit in lab.hits)


@both_reactors
def test_pages_fail_rather_than_ignore_an_unreadable_robots_txt(lab, reactor):
    lab.script = lambda hit: Fault.garbage() if hit.path == "/robots.txt" else None
    settings = {**OBEY, **LONG, **SETUPS[reactor], "PROXYCOOL_MAX_WAIT": 1}
    crawl = lab.crawl(Pages, settings, urls=urls(lab, 5))
    assert ["robots.txt could not be read" in item["message"] for item in crawl.items] == [True] * 5
    assert {hit.path for hit in lab.hits} == {"/robots.txt"}


def test_robots_txt_that_is_forbidden_to_all_sets_no_rules(lab):
    lab.script = lambda hit: Fault.answer(403) if hit.path == "/robots.txt" else None
    assert_all_served(
        lab.crawl(Pages, {"ROBOTSTXT_OBEY": True}, urls=(wanted := urls(lab, 5))), wanted
    )


def test_challenge_for_robots_txt_is_a_refusal_whatever_its_status_but_an_error_page_is_not():
    challenge = b"<html><script>window._cf_chl_opt = {}</script></html>"
    answers = [
        Fault.answer(503, challenge),
        Fault.answer(429, challenge),
        Fault.answer(503, b"", {"Cf-Mitigated": "challenge"}),
        Fault.answer(522, b'<html><div id="cf-error-details">Timed out</div></html>'),
    ]

    def script(hit):
        return answers[lab.hosts.index(hit.site)] if hit.path == "/robots.txt" else None

    with Lab(sites=len(answers), script=script) as lab:
        *wanted, down = (lab.url("/p", site=site) for site in range(len(answers)))
        crawl = lab.crawl(Pages, {**OBEY, "PROXYCOOL_MAX_WAIT": 2}, urls=[*wanted, down])
    assert_obeyed(lab, crawl, wanted)
    assert ["robots.txt could not be read" in item["message"] for item in failed(crawl)] == [True]


@both_reactors
def test_403_to_the_only_proxy_that_answers_at_first_is_not_the_sites_word(lab, reactor):
    lab.pages = {"/robots.txt": RULES}
    lab.fail(Fault.answer(403), proxies=[0])
    lab.fail(Fault.reset(), proxies=[1, 2, 3], until=0.8)
    wanted = urls(lab, 5)
    crawl = lab.crawl(Pages, {**OBEY, **SETUPS[reactor]}, urls=urls(lab, 5, "private") + wanted)
    assert_obeyed(lab, crawl, wanted)
    assert (0, "/robots.txt") in {(hit.proxy, hit.path) for hit in lab.hits}


@both_reactors
def test_ban_pattern_spares_the_rules_and_a_5xx_allows_nothing(reactor):
    plain = Fault.answer(body=RULES)
    zipped = Fault.answer(body=gzip.compress(RULES), headers={"Content-Encoding": "gzip"})
    block_page = Fault.answer(body=b"<html>Solve the captcha</html>")
    # What each site answers to its first requests for robots.txt. The last answer stays.
    readable = [[plain], [zipped], [block_page, plain], [Fault.answer(500), plain]]
    answers = [*readable, *([Fault.answer(status)] for status in (500, 501, 503))]

    def script(hit):
        left = answers[lab.hosts.index(hit.site)]
        return None if hit.path != "/robots.txt" else left.pop(0) if left[1:] else left[0]

    limits = {"PROXYCOOL_BAN_PATTERNS": ["captcha"], "PROXYCOOL_MAX_WAIT": 1}
    with Lab(sites=len(answers), script=script) as lab:
        wanted = [lab.url("/p", site=site) for site in range(len(readable))]
        # More than are let in at once, so that some come after the download has failed.
        private = [url for site in range(7) for url in urls(lab, 6, "private", site=site)]
        crawl = lab.crawl(Pages, {**OBEY, **limits, **SETUPS[reactor]}, urls=wanted + private)
    assert_obeyed(lab, crawl, wanted)
    messages = {item["url"]: item["message"] for item in failed(crawl)}
    assert [messages[url] for url in private[:24]] == ["Forbidden by robots.txt"] * 24
    assert all("robots.txt could not be read" in messages[url] for url in private[24:])
