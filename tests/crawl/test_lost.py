"""The record of lost pages, through real crawls and the real command."""

import json
import subprocess
import sys
from contextlib import closing

import pytest
from programs import eventually, scrapy

from scrapy_proxycool.stores import open_store
from scrapy_proxycool.stores.lost import lost_pages
from scrapy_proxycool.testing import Fault

SPIDER = """
import dataclasses, scrapy

@dataclasses.dataclass
class Book:
    path: str

class Shop(scrapy.Spider):
    name = "shop"
    paths = ""

    async def start(self):
        for path in self.paths.split():
            yield scrapy.Request(
                self.settings["SITE"] + path,
                (lambda response, book: None) if path == "/lambda" else self.book,
                method="POST" if path == "/post" else "GET",
                headers={"X-Key": "own-key"} if path == "/500" else {},
                cb_kwargs={"book": Book(path)},
                meta={"shelf": (1, b"2")},
            )

    def book(self, response, book):
        yield {"path": book.path, "is_whole": response.meta["shelf"] == (1, b"2")}
"""


class Project:
    def __init__(self, folder, lab):
        self.folder, self.lab = folder, lab
        (folder / "scrapy.cfg").write_text("[settings]\ndefault = shop_settings\n")
        (folder / "shop_spider.py").write_text(SPIDER)

    def configure(self, **settings):
        settings = {
            "SPIDER_MODULES": ["shop_spider"],
            "ADDONS": {"scrapy_proxycool.Addon": 500},
            "PROXYCOOL_PROXIES": self.lab.proxy_urls,
            "PROXYCOOL_COOLDOWN": 0.1,
            "TELNETCONSOLE_ENABLED": False,
            "REMOTE_CONTROL_ENABLED": False,
            "LOG_LEVEL": "WARNING",
            "SITE": self.lab.url(""),
            **settings,
        }
        lines = (f"{name} = {value!r}\n" for name, value in settings.items())
        (self.folder / "shop_settings.py").write_text("".join(lines))

    def crawl(self, paths, *options):
        arguments = ("-a", f"paths={paths}", "-O", "items.jl", *options)
        self.log = scrapy("crawl", "shop", *arguments, cwd=self.folder).stdout
        assert "Error caught on signal handler" not in self.log
        items = list(map(json.loads, (self.folder / "items.jl").read_text().splitlines()))
        assert all(item["is_whole"] for item in items)
        return sorted(item["path"] for item in items)

    def lost(self, *options):
        return scrapy("proxycool", "lost", *options, cwd=self.folder)

    def stored(self, location):
        """By path. It is quicker than the command."""
        with closing(open_store(str(location), "default")) as store:
            pages = [page for batch in lost_pages(store, "shop") for page in batch.values()]
        return {page.url.removeprefix(self.lab.url("")): page for page in pages}


@pytest.fixture
def project(tmp_path, lab):
    return Project(tmp_path, lab)


FAULTS = {
    "/404": Fault.answer(404),
    "/403": Fault.answer(403),
    "/moved": Fault.answer(302, headers={"Location": "/target"}),
    "/loop": Fault.answer(302, headers={"Location": "/loop?again"}),
    "/loop?again": Fault.answer(302, headers={"Location": "/loop?more"}),
    **dict.fromkeys(("/500", "/post", "/lambda", "/target"), Fault.answer(500)),
}


@pytest.mark.parametrize("place", ["JOBDIR", "redis"])
def test_each_failure_is_recorded_and_fetched_whole_after_a_requeue(project, lab, place, request):
    if place == "JOBDIR":
        location, settings = project.folder / "job/proxycool.sqlite3", {"JOBDIR": "job"}
    else:
        location = request.getfixturevalue("redis_server").url
        settings = {"PROXYCOOL_STORE": location}
    project.configure(PROXYCOOL_MAX_ATTEMPTS=3, REDIRECT_MAX_TIMES=1, **settings)
    lab.script = lambda hit: FAULTS.get(hit.path)
    assert project.crawl("/a /b /404 /403 /500 /post /lambda /moved /loop") == ["/a", "/b"]
    assert "Lost 6 pages. `scrapy proxycool lost` lists them" in project.log

    pages = project.stored(location)
    assert {path: page.cause for path, page in pages.items()} == {
        **dict.fromkeys(("/500", "/post", "/lambda", "/moved"), "http_500"),
        "/403": "attempts",
        "/loop": "redirects",
    }
    assert "HTTP 403" in pages["/403"].attempts[0]
    assert "own-key" in pages["/500"].request
    for secret in ("s3cret", "Proxy-Authorization", '"proxy"'):
        assert secret not in "".join(str(each) for page in pages.values() for each in page)

    lab.script = lambda hit: FAULTS[hit.path] if hit.path == "/moved" else None
    assert "Requeued 4 pages" in project.lost("--requeue").stdout
    # The spider's own request for one of them is a duplicate.
    assert project.crawl("/500") == ["/403", "/500", "/loop", "/moved"]
    assert set(project.stored(location)) == {"/post", "/lambda"}


def test_pages_behind_an_unreadable_robots_txt_leave_once_a_later_run_serves_them(project, lab):
    project.configure(PROXYCOOL_STORE="store", ROBOTSTXT_OBEY=True, PROXYCOOL_MAX_WAIT=0.3)
    lab.script = lambda hit: Fault.answer(500)
    assert project.crawl("/a /b /private") == []
    pages = project.stored(project.folder / "store")
    assert set(pages) == {"/a", "/b", "/private"}
    assert "robots.txt could not be read" in pages["/a"].why

    lab.script, lab.pages = None, {"/robots.txt": "User-agent: *\nDisallow: /private\n"}
    assert project.crawl("/a /private", "-s", "PROXYCOOL_MAX_WAIT=30") == ["/a"]
    assert set(project.stored(project.folder / "store")) == {"/b"}


def test_an_early_close_records_what_the_scheduler_had_only_in_memory(project, lab):
    project.configure(PROXYCOOL_STORE="store", PROXYCOOL_MAX_OUTAGE=0.5)
    lab.fail(Fault.refuse())
    paths = [f"/{number}" for number in range(200)]
    assert project.crawl(" ".join(paths)) == []
    assert set(project.stored(project.folder / "store")) == set(paths)
    listing = project.lost()
    assert listing.returncode == 1
    assert "The last run of shop closed early (proxycool_outage)" in listing.stdout


def test_the_record_survives_a_kill(project, lab):
    project.configure(JOBDIR="job", RETRY_ENABLED=False, PROXYCOOL_TRIAL_TIMEOUT=0)
    lab.script = lambda hit: Fault.hang() if hit.path == "/hang" else FAULTS.get(hit.path)
    command = [sys.executable, "-m", "scrapy", "crawl", "shop", "-a", "paths=/a /b /500 /hang"]
    location = project.folder / "job/proxycool.sqlite3"
    with subprocess.Popen(command, cwd=project.folder, stderr=subprocess.DEVNULL) as crawl:
        try:
            eventually(lambda: lab.hits and project.stored(location))
        finally:
            crawl.kill()
    listing = project.lost("--json")
    found = json.loads(listing.stdout)
    assert [page["url"] for page in found["pages"]] == [lab.url("/500")]
    assert (listing.returncode, found["runs"][0]["reason"]) == (1, None)
    assert "own-key" not in listing.stdout


def test_with_nowhere_to_keep_them_the_closing_warning_names_them(project, lab):
    project.configure()
    lab.script = lambda hit: FAULTS.get(hit.path)
    assert project.crawl("/a /b /500") == ["/a", "/b"]
    assert "Lost 1 page. Set JOBDIR or PROXYCOOL_STORE" in project.log
    assert f"Among them: {lab.url('/500')}\n" in project.log


# It has the text that a thin page lacks, and no known marks.
WORDY_BLOCK = (
    "<html><body><div class='notice'><h2>Please wait</h2><blockquote>"
    + "Our systems have noticed something about your visit that we should like to look at. " * 12
    + "</blockquote></div></body></html>"
).encode()


def test_a_second_run_knows_the_sites_shapes_and_catches_a_blocked_first_page(project, lab):
    project.configure(PROXYCOOL_STORE="store")
    assert len(project.crawl(" ".join(f"/{number}" for number in range(8)))) == 8
    # Every proxy gets it once, which a run with no history would take for the page.
    blocks = iter([Fault.answer(body=WORDY_BLOCK)] * len(lab.proxy_urls))
    lab.script = lambda hit: next(blocks, None)
    assert project.crawl("/first") == ["/first"]
    assert "A false page with status 200" in project.log

    report = json.loads(scrapy("proxycool", "report", "--json", cwd=project.folder).stdout)
    (sample,) = report["false_pages"]
    assert sample["text"].startswith("Please wait Our systems")
    counts = {each["name"]: each["counts"].get("false_pages") for each in report["endpoints"]}
    assert counts[sample["endpoint"]] >= 1
    assert {each["name"].partition("#")[0]: each["origins"] for each in report["endpoints"]} == {
        url.rpartition("@")[2]: [{"source": "PROXYCOOL_PROXIES", "place": f"entry {number}"}]
        for number, url in enumerate(lab.proxy_urls, 1)
    }
