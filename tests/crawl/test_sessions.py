"""Sessions in a real crawl. tests/unit/test_session_lifetime.py has the finer points."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

from programs import scrapy
from spiders import Members, Pages, PostsLogin, assert_all_served, failed, served, urls

from scrapy_proxycool.testing import Fault, Lab


def step(lab, key, path, **options):
    meta = {"proxycool": {"session": f"{key}-s3cret-key", **options}}
    return {"url": lab.url(f"/{key}/{path}"), "meta": meta}


def test_after_a_restart_a_session_has_its_exit_or_is_told(lab, tmp_path):
    keys = ["ann", "bob", "cy", "dee"]
    proxies = [url.replace("//", "//id{session}-") for url in lab.proxy_urls]
    tagged = [{"url": url, "tags": [key]} for url, key in zip(proxies, keys, strict=True)]
    settings = {"JOBDIR": str(tmp_path), "PROXYCOOL_PROXIES": tagged}
    lab.crawl(Pages, settings, urls=[step(lab, key, "login", tags=[key]) for key in keys])
    assert not any(b"s3cret-key" in path.read_bytes() for path in tmp_path.glob("proxycool*"))

    # The last two proxies leave the list, and the second can stand in for them.
    settings["PROXYCOOL_PROXIES"] = [tagged[0], {**tagged[1], "tags": keys[1:]}]
    failovers = {"ann": "fail", "bob": "move", "cy": "move", "dee": "fail"}
    steps = [step(lab, k, "pay", tags=[k], session_failover=v) for k, v in failovers.items()]
    crawl = lab.crawl(Pages, settings, urls=steps)

    exits = {hit.path: (hit.proxy, hit.login) for hit in lab.hits}
    assert all(exits[f"/{key}/login"] == exits[f"/{key}/pay"] for key in ("ann", "bob"))
    moved = [item["url"] for item in served(crawl) if item["provenance"]["session_moved"]]
    assert moved == [lab.url("/cy/pay")]
    assert [(e["url"], e["error"]) for e in failed(crawl)] == [(lab.url("/dee/pay"), "SessionLost")]
    assert "/dee/pay" not in exits


def test_each_session_has_a_jar_unless_the_request_names_one(lab):
    def visit(key, path, cookies):
        request = step(lab, key, path)
        return {**request, "meta": request["meta"] | jars[key], "cookies": cookies}

    jars = {"ann": {}, "bob": {}, "cy": {"cookiejar": "shared"}, "dee": {"cookiejar": "shared"}}
    steps = [visit(key, "in", [{"name": key, "value": "1", "path": "/"}]) for key in jars]
    steps += [*(visit(key, "pay", None) for key in jars), lab.url("/nobody")]
    lab.crawl(Pages, {"CONCURRENT_REQUESTS": 1}, urls=steps)
    cookies = {hit.path: hit.headers.get("cookie") for hit in lab.hits}
    assert (cookies["/ann/pay"], cookies["/bob/pay"]) == ("ann=1", "bob=1")
    assert (cookies["/dee/pay"], cookies["/nobody"]) == ("cy=1; dee=1", None)


def expire_logins(lab):
    pages = Counter()

    def two_pages_a_login(hit):
        pages[cookie := hit.headers.get("cookie")] += hit.path.startswith("/p")
        if hit.path.startswith("/p") and (not cookie or pages[cookie] > 2):
            return Fault.answer(302, headers={"Location": "/login"})
        return None

    lab.script, lab.pages = two_pages_a_login, {"/login": "Please sign in"}


def test_a_cached_redirect_to_the_login_page_loses_no_page(lab, tmp_path):
    expire_logins(lab)
    settings = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path), "CONCURRENT_REQUESTS": 2}
    wanted = urls(lab, 8)
    assert_all_served(lab.crawl(Members, settings, urls=wanted, enter=lab.url("/enter")), wanted)


def test_a_block_page_that_a_session_has_met_swallows_no_other_page(lab):
    block = Fault.answer(302, headers={"Location": "/blocked"})
    once = {"/p1": block, "/p2": replace(block, delay=1)}
    lab.script = lambda hit: (
        Fault.answer(403) if hit.path == "/blocked" else once.pop(hit.path, None)
    )
    *own, other = wanted = urls(lab, 3)
    steps = [*own, {"url": other, "meta": {}}]
    crawl = lab.crawl(PostsLogin, {"CONCURRENT_REQUESTS": 2}, urls=steps, enter=lab.url("/enter"))
    assert_all_served(crawl, wanted)


def test_a_login_that_is_sent_to_a_block_page_does_not_clear_its_name():
    def site(hit):
        if hit.path != "/blocked":
            return once.pop(hit.path, None)
        return None if hit.headers.get("referer", "").endswith("/enter") else Fault.answer(403)

    with Lab(sites=2) as lab:
        block = Fault.answer(302, headers={"Location": lab.url("/blocked")})
        once = {"/p1": block, "/enter": replace(block, delay=1.5), "/p2": replace(block, delay=3)}
        lab.script = site
        own, *others = wanted = [*urls(lab, 2), lab.url("/p2", site=1)]
        steps = [own, *({"url": each, "meta": {}} for each in others)]
        patient = {"PROXYCOOL_TRIAL_TIMEOUT": 0}
        crawl = lab.crawl(PostsLogin, patient, urls=steps, enter=lab.url("/enter"))
    assert_all_served(crawl, wanted)


def test_a_login_that_meets_an_error_once_logs_none(lab):
    errors = {"/enter": Fault.answer(500)}
    lab.script, wanted = lambda hit: errors.pop(hit.path, None), urls(lab, 2)
    crawl = lab.crawl(PostsLogin, urls=wanted, enter=lab.url("/enter"))
    assert_all_served(crawl, wanted)
    assert ([hit.method for hit in lab.hits].count("POST"), "ERROR" in crawl.log) == (2, False)


def test_a_session_that_is_too_old_lasts_for_a_posts_redirect(lab):
    moved = replace(Fault.answer(302, headers={"Location": "/done"}), delay=0.5)
    lab.script = lambda hit: moved if hit.path == "/pay" else None
    first, *later = urls(lab, 4)
    steps = [first, {"url": lab.url("/pay"), "method": "POST"}, *later]
    settings = {"PROXYCOOL_SESSION_MAX_AGE": 0.001, "CONCURRENT_REQUESTS": 2}
    crawl = lab.crawl(Members, settings, urls=steps, enter=lab.url("/enter"))
    assert_all_served(crawl, [first, *later, lab.url("/done")])


def test_a_resumed_job_logs_in_again_though_it_has_seen_the_login_page(lab, tmp_path):
    expire_logins(lab)
    settings, wanted = {"JOBDIR": str(tmp_path), "CONCURRENT_REQUESTS": 2}, urls(lab, 16)
    arguments = {"urls": wanted, "enter": lab.url("/enter")}
    first = lab.crawl(Members, {**settings, "CLOSESPIDER_ITEMCOUNT": 4}, **arguments)
    second = lab.crawl(Members, settings, **arguments)
    assert len(first.items) < 12
    assert sorted(item["url"] for item in served(first) + served(second)) == sorted(wanted)


def test_example_takes_more_accounts_than_proxies_to_the_end(tmp_path):
    project = shutil.copytree(Path(__file__).parents[2] / "example_project", tmp_path / "project")
    log = scrapy("crawl", "accounts", cwd=project).stdout
    assert "'item_scraped_count': 6," in log
    assert log.count("are waiting, since each proxy already has one") == 1


def test_an_exclusive_pool_is_no_larger_than_its_country(lab):
    countries = zip(lab.proxy_urls, ("de", "fr", "fr", "fr"), strict=True)
    settings = {
        "PROXYCOOL_PROXIES": [{"url": url, "country": country} for url, country in countries],
        "PROXYCOOL_SESSION_POOL": 3,
        "PROXYCOOL_SESSION_EXCLUSIVE": True,
    }
    wanted = urls(lab, 6)
    crawl = lab.crawl(Pages, settings, urls=wanted, meta={"proxycool": {"country": "de"}})
    assert_all_served(crawl, wanted)
    assert crawl.stats["proxycool/sessions_started"] == 1
