"""Sessions in a real crawl. tests/unit/test_session_lifetime.py has the finer points."""

import shutil
from pathlib import Path

from programs import scrapy
from spiders import Pages, failed, served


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


def test_example_takes_more_accounts_than_proxies_to_the_end(tmp_path):
    project = shutil.copytree(Path(__file__).parents[2] / "example_project", tmp_path / "project")
    log = scrapy("crawl", "accounts", cwd=project).stdout
    assert "'item_scraped_count': 6," in log
    assert log.count("are waiting, since each proxy already has one") == 1
