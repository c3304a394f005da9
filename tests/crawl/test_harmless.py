"""Real crawls: the plugin harms no healthy crawl, and lets no false page through."""

import json
import re
from collections import Counter
from secrets import token_hex

import pytest
from simulation import markup
from spiders import QUICK, Chain, Pages, ParsesBlocks, cooled, failed, served, urls

import scrapy_proxycool as proxycool
from scrapy_proxycool.testing import Fault, Lab

HANDFUL = 8
# A crawl that would never end closes, so that the test can say what is missing.
GUARDED = {**QUICK, "CLOSESPIDER_TIMEOUT": 40}


@pytest.fixture(autouse=True)
def no_download_of_public_suffixes(monkeypatch):
    monkeypatch.setenv("TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS", "")


@pytest.fixture
def ten():
    with Lab(proxies=10) as lab:
        yield lab


def path_of(url):
    return "/" + url.split("/", 3)[3]


def number_of(path):
    return int(re.search(r"\d+$", path)[0])


def page(hit, headers=None):
    """The lab's own pages all have the same words, which no real site's do."""
    title = markup.phrase(hit.path, 4)
    main = markup.filled("article", title, markup.paragraphs(hit.path, 1500))
    return Fault.answer(200, markup.framed(hit.site, title, main, token_hex(12)), headers)


def block_page(headers=None):
    body = f"<h1>Please wait</h1><p>We are looking at your request. Reference {token_hex(12)}</p>"
    return Fault.answer(200, markup.document("Please wait", body), headers)


def as_json(value):
    return Fault.answer(200, json.dumps(value).encode(), {"Content-Type": "application/json"})


def assert_true_pages(crawl, wanted):
    """The callback had each of these pages once, and nothing else."""
    items = served(crawl)
    assert sorted(item["url"] for item in items) == sorted(wanted), crawl.log[-3000:]
    for item in items:
        assert markup.phrase(path_of(item["url"]), 4).encode() in item["body"]


def assert_cheap(lab, crawl, needed):
    assert len(lab.hits) <= needed * 1.02 + HANDFUL
    assert cooled(crawl) == []


def one_gateway(lab):
    return {"PROXYCOOL_PROXIES": [{"url": lab.proxy_urls[0], "rotating": True}]}


class Scrolls(Pages):
    async def start(self):
        yield self.request({"url": self.url, "callback": self.rows, "dont_filter": True})

    def rows(self, response):
        rows = response.json()["rows"]
        for row in rows:
            yield {"row": row}
            yield self.request(response.urljoin(f"/row{row}"))
        if rows:
            yield response.request.replace()


class LogsIn(Chain):
    async def start(self):
        yield self.request({"url": self.urls[0], "method": "POST"})


class Reports403(Pages):
    handle_httpstatus_list = [403]

    def parse(self, response):
        if response.status == 403:
            yield proxycool.report_block(response, spider=self)
        else:
            yield from super().parse(response)


class Searches(Pages):
    def parse(self, response):
        if b"Nothing found" in response.body:
            yield proxycool.report_block(response, spider=self)
        else:
            yield from super().parse(response)


class IgnoresFailures(Pages):
    def failed(self, failure):
        pass


# Healthy proxies


@pytest.mark.parametrize("concurrency", [1, 4])
def test_scrolling_api_loses_no_rows(lab, concurrency):
    left = list(range(100))

    def site(hit):
        if hit.path == "/scroll":
            return as_json({"rows": [left.pop() for _ in left[:2]]})
        return page(hit) if number_of(hit.path) % 5 else Fault.answer(404, b"No such row")

    lab.script = site
    settings = {**GUARDED, "CONCURRENT_REQUESTS_PER_DOMAIN": concurrency}
    crawl = lab.crawl(Scrolls, settings, url=lab.url("/scroll"))
    assert sorted(item["row"] for item in crawl.items if "row" in item) == list(range(100))


def test_logged_in_get_is_sent_once(lab):
    def site(hit):
        return page(hit, {"Set-Cookie": "id=ann"}) if hit.method == "POST" else as_json({"ok": 1})

    lab.script = site
    wanted = [lab.url("/login"), *urls(lab, 8, "add")]
    crawl = lab.crawl(LogsIn, GUARDED, urls=wanted)
    assert [item["url"] for item in served(crawl)] == wanted
    assert [hit.path for hit in lab.hits] == [path_of(url) for url in wanted]
    assert {hit.headers.get("cookie") for hit in lab.hits[1:]} == {"id=ann"}


@pytest.mark.parametrize("redirects", [False, True])
def test_single_use_links_all_arrive(redirects):
    used = set()

    def site(hit):
        if not hit.path.startswith("/once"):
            return page(hit)
        if hit.path in used:
            return Fault.answer(410, b"This link has been used")
        used.add(hit.path)
        file = lab.url(hit.path.replace("once", "file"), site=1)
        return Fault.answer(302, b"", {"Location": file}) if redirects else page(hit)

    with Lab(sites=2, script=site) as lab:
        links = urls(lab, 40, "once")
        crawl = lab.crawl(Pages, GUARDED, urls=links)
        assert_true_pages(crawl, urls(lab, 40, "file", site=1) if redirects else links)
        assert cooled(crawl) == []


def test_single_use_links_to_tiny_files_all_arrive():
    used = set()

    def site(hit):
        if not hit.path.startswith("/once"):
            return Fault.answer(200, hit.path.encode())
        if hit.path in used:
            return Fault.answer(410, b"This link has been used")
        used.add(hit.path)
        file = lab.url(hit.path.replace("once", "file/"), site=1)
        return Fault.answer(302, b"", {"Location": file})

    with Lab(proxies=4, sites=2, script=site) as lab:
        crawl = lab.crawl(Pages, GUARDED, urls=urls(lab, 40, "once"))
    assert (len(served(crawl)), failed(crawl)) == (40, [])


@pytest.mark.parametrize("gateway", [False, True])
def test_api_that_says_yes_or_no_is_cheap(ten, gateway):
    ten.script = lambda hit: as_json({"in_stock": number_of(hit.path) % 4 > 0})
    settings = {**GUARDED, **(one_gateway(ten) if gateway else {})}
    crawl = ten.crawl(Pages, settings, urls=urls(ten, 200))
    assert Counter(json.loads(item["body"])["in_stock"] for item in served(crawl)) == {
        True: 150,
        False: 50,
    }
    assert_cheap(ten, crawl, 200)


def test_site_of_redirects_204s_and_410s_is_cheap(ten):
    def site(hit):
        if hit.path.startswith("/moved"):
            return page(hit)
        moved = Fault.answer(301, b"", {"Location": f"/moved{hit.path}"})
        answers = [moved, moved, Fault.answer(204, b""), Fault.answer(410, b"Withdrawn")]
        return answers[number_of(hit.path) % 4]

    ten.script = site
    crawl = ten.crawl(Pages, GUARDED, urls=urls(ten, 200))
    assert Counter(item["status"] for item in served(crawl)) == {200: 100, 204: 50}
    assert Counter((item["error"], item["last"][0]) for item in failed(crawl)) == {
        ("HttpError", 410): 50
    }
    assert_cheap(ten, crawl, 300)


# Control requests


@pytest.mark.parametrize("heeds_no_cache", [True, False])
def test_cache_does_not_hide_an_outage(lab, heeds_no_cache):
    cache, outage_ends = {}, []

    def cache_and_site(hit):
        stands_aside = heeds_no_cache and "no-cache" in hit.headers.get("cache-control", "")
        if hit.path in cache and not stands_aside:
            return Fault.answer(200, cache[hit.path].body, {**cache[hit.path].headers, "Age": "2"})
        if len(cache) == 40 and not outage_ends:
            outage_ends.append(hit.start + 3)
        if outage_ends and hit.start < outage_ends[0]:
            return Fault.answer(503, b"Down")
        cache[hit.path] = page(hit, {"Cache-Control": "max-age=600"})
        return cache[hit.path]

    lab.script = cache_and_site
    assert_true_pages(lab.crawl(Pages, GUARDED, urls=(wanted := urls(lab, 150))), wanted)


def test_control_page_that_has_become_a_404_convicts_no_route(lab):
    sold = set()

    def site(hit):
        if hit.path in sold or hit.path.startswith("/missing"):
            return Fault.answer(404, b"No such offer")
        sold.add(hit.path)
        return page(hit)

    lab.script = site
    first, last = urls(lab, 20), urls(lab, 20, "q")
    settings = {**GUARDED, "CONCURRENT_REQUESTS": 1}
    crawl = lab.crawl(Pages, settings, urls=first + urls(lab, 20, "missing") + last)
    assert_true_pages(crawl, first + last)
    assert Counter(item["error"] for item in failed(crawl)) == {"HttpError": 20}
    assert cooled(crawl) == []


@pytest.mark.parametrize("allowed", [True, False])
def test_request_can_forbid_copies_of_itself(lab, allowed):
    # The refusal comes last, so that only a control request could settle it.
    lab.script = lambda hit: Fault.answer(403, b"No") if hit.path == "/private" else page(hit)
    wanted, meta = urls(lab, 10), {"proxycool": {"control_requests": allowed}}
    settings = {**GUARDED, "PROXYCOOL_MAX_WAIT": 5}
    crawl = lab.crawl(Chain, settings, urls=[*wanted, lab.url("/private")], meta=meta)
    assert_true_pages(crawl, wanted)
    copies = sum(hit.path != "/private" for hit in lab.hits) - len(wanted)
    assert (copies > 0) is allowed


# Doubts


def test_one_false_404_behind_a_gateway_is_forgotten(lab):
    lies = ["/p11"]

    def site(hit):
        if hit.path in lies:
            lies.remove(hit.path)
        elif not hit.path.startswith("/missing"):
            return page(hit)
        return Fault.answer(404, b"Not found")

    lab.script = site
    good, missing = urls(lab, 320), urls(lab, 100, "missing")
    rest = [url for n in range(100) for url in [*good[20 + 3 * n : 23 + 3 * n], missing[n]]]
    crawl = lab.crawl(Pages, {**GUARDED, **one_gateway(lab)}, urls=good[:20] + rest)
    assert_true_pages(crawl, good)
    fetches = Counter(hit.path for hit in lab.hits if hit.path.startswith("/missing"))
    latest = list(fetches.values())[-20:]
    assert sum(latest) <= 2 * len(latest)


def break_three_urls(lab, retry_after):
    """Returns all the URLs, and the good ones."""
    broken, every = {"/p20", "/p50", "/p80"}, urls(lab, 150)
    refusal = Fault.answer(502, b"Bad gateway", {"Retry-After": retry_after})
    lab.script = lambda hit: refusal if hit.path in broken else page(hit)
    return every, [url for url in every if path_of(url) not in broken]


def test_broken_urls_with_retry_after_hold_up_no_other_page(ten):
    every, good = break_three_urls(ten, "200")
    settings = {**GUARDED, "CLOSESPIDER_ITEMCOUNT": len(good)}
    assert_true_pages(ten.crawl(IgnoresFailures, settings, urls=every), good)


def test_broken_urls_with_retry_after_are_given_up(ten):
    every, good = break_three_urls(ten, "1")
    crawl = ten.crawl(Pages, GUARDED, urls=every)
    assert_true_pages(crawl, good)
    assert (len(failed(crawl)), crawl.stats["finish_reason"]) == (3, "finished")


# False pages


def test_block_page_with_a_token_reaches_neither_callback_nor_cache_nor_cookie_jar(lab, tmp_path):
    lab.script = lambda hit: page(hit) if hit.proxy else block_page({"Set-Cookie": "marked=1"})
    settings = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    crawl = lab.crawl(Pages, settings, urls=(wanted := urls(lab, 80)))
    assert_true_pages(crawl, wanted)
    cached = [path.read_bytes() for path in tmp_path.rglob("response_body")]
    assert len(cached) == len(wanted)
    assert not any(b"Please wait" in body for body in cached)
    assert not any("cookie" in hit.headers for hit in lab.hits)
    (warning,) = re.findall(r"\[scrapy_proxycool[\w.]*\] WARNING: (.*)", crawl.log)
    assert lab.hosts[0] in warning
    assert 0 < crawl.stats["proxycool/false_pages"] <= sum(hit.proxy == 0 for hit in lab.hits)


def test_without_check_pages_every_200_is_taken_as_it_comes(lab):
    lab.script = lambda hit: page(hit) if hit.proxy else block_page()
    crawl = lab.crawl(Pages, {"PROXYCOOL_CHECK_PAGES": False}, urls=urls(lab, 80))
    blocks = sum(b"Please wait" in item["body"] for item in served(crawl))
    assert blocks == sum(hit.proxy == 0 for hit in lab.hits) > 0
    assert len(served(crawl)) == len(lab.hits) == 80
    assert not crawl.stats.get("proxycool/false_pages")


@pytest.mark.parametrize("pages", [1, 12])
def test_short_start_page_is_not_given_up_for_a_wordier_block_page(lab, pages):
    notice = markup.document("Notice", markup.paragraphs("notice", 1500))

    def site(hit):
        if hit.proxy == 0:
            return Fault.answer(200, notice)
        text = markup.phrase(hit.path, 20)
        return Fault.answer(200, markup.document("Shop", f"<main><b>{text}</b></main>"))

    lab.script = site
    crawl = lab.crawl(Pages, GUARDED, urls=urls(lab, pages))
    assert [b"Shop" in item["body"] for item in served(crawl)] == [True] * pages


@pytest.mark.parametrize("patterns", [[], ["looking at your request"]])
def test_meta_refresh_to_a_block_page_loses_no_page(lab, patterns):
    def site(hit):
        if hit.path.startswith("/check"):
            return block_page()
        refresh = f'<meta http-equiv="refresh" content="5; url=/check?id={token_hex(8)}">'
        return page(hit) if hit.proxy else Fault.answer(200, markup.document("", "", refresh))

    lab.script = site
    settings = {**GUARDED, "PROXYCOOL_BAN_PATTERNS": patterns}
    assert_true_pages(lab.crawl(Pages, settings, urls=(wanted := urls(lab, 80))), wanted)


@pytest.mark.parametrize(
    ("status", "headers"),
    [(403, {"cf-mitigated": "challenge"}), (202, {"x-amzn-waf-action": "challenge"})],
)
def test_challenge_on_robots_txt_holds_up_no_page_whatever_its_status(lab, status, headers):
    challenge = Fault.answer(status, b"", headers)
    lab.script = lambda hit: challenge if hit.path == "/robots.txt" else page(hit)
    crawl = lab.crawl(Pages, {**GUARDED, "ROBOTSTXT_OBEY": True}, urls=(wanted := urls(lab, 3)))
    assert_true_pages(crawl, wanted)


# The spider's word


def test_report_block_after_a_probe(lab):
    refusals = [Fault.answer(403, b"No", {"Retry-After": "1"})] * 2
    lab.script = lambda hit: refusals.pop() if refusals else page(hit)
    settings = {**GUARDED, "PROXYCOOL_PROXIES": lab.proxy_urls[:1]}
    crawl = lab.crawl(Reports403, settings, urls=(wanted := urls(lab, 1)))
    assert_true_pages(crawl, wanted)
    assert "internal meta keys" not in crawl.log
    assert "Traceback" not in crawl.log


def test_truly_empty_searches_rest_no_good_route(ten):
    banned, empty = range(3), range(60, 120)

    def site(hit):
        if hit.proxy not in banned and number_of(hit.path) not in empty:
            return page(hit)
        text = f"Nothing found for {hit.path}"
        return Fault.answer(200, markup.notice(hit.site, "Search", text, token_hex(12)))

    ten.script = site
    searches = urls(ten, 180, "find?q=")
    crawl = ten.crawl(Searches, GUARDED, urls=searches)
    assert_true_pages(crawl, [url for url in searches if number_of(url) not in empty])
    assert sorted(number_of(item["url"]) for item in failed(crawl)) == list(empty)
    rested = {each.endpoint.partition("#")[0] for each in cooled(crawl) if each.endpoint}
    assert rested <= {ten.proxy_urls[number].rpartition("@")[2] for number in banned}


def test_report_block_works_when_the_cache_revalidates(lab, tmp_path):
    blocks = []

    def site(hit):
        if blocks:
            return blocks.pop()
        if hit.headers.get("if-none-match") == '"v1"':
            return Fault.answer(304, b"", {"ETag": '"v1"'})
        return page(hit, {"ETag": '"v1"', "Cache-Control": "max-age=0"})

    lab.script = site
    settings = {
        **GUARDED,
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_DIR": str(tmp_path),
        "HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy",
        "PROXYCOOL_CHECK_PAGES": False,  # so that it is the spider that finds the block
    }
    wanted = urls(lab, 1)
    assert_true_pages(lab.crawl(ParsesBlocks, settings, urls=wanted), wanted)
    blocks.append(Fault.answer(200, b"<html>captcha</html>", {"Cache-Control": "no-store"}))
    assert_true_pages(lab.crawl(ParsesBlocks, settings, urls=wanted), wanted)
    assert blocks == []
