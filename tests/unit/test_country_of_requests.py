"""What a country does to a request before it reaches the pool, and where proxies get theirs."""

import json

import pytest
from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.utils.request import RequestFingerprinter, fingerprint

from scrapy_proxycool import Addon, ConfigError, read_proxies
from scrapy_proxycool.compat.wrappers import wrap_fingerprinter
from scrapy_proxycool.config import Config
from scrapy_proxycool.crawl.countries import Countries, CountryInheritance, CountryJars
from scrapy_proxycool.doors.scheduler import SchedulerWrapper
from scrapy_proxycool.doors.settings import component_classes

URL = "http://127.0.0.1/"


def request(options=None, **meta):
    return Request(URL, meta=meta if options is None else {"proxycool": options, **meta})


@pytest.fixture
def crawler():
    crawler = Crawler(Spider)
    crawler.request_fingerprinter = RequestFingerprinter()
    return crawler


def test_only_a_country_or_tags_change_a_fingerprint(crawler):
    wrap_fingerprinter(crawler)

    def of(options):
        return crawler.request_fingerprinter.fingerprint(request(options))

    for options in (None, False, {}, {"session": 1, "country": None, "tags": []}):
        assert of(options) == fingerprint(Request(URL))
    different = [{}, {"country": "de"}, {"country": "fr"}, {"tags": "de"}, {"country": 5}]
    different.append({"country": "de", "tags": "de"})
    assert len(set(map(of, different))) == len(different)
    assert of({"country": "UK", "tags": "a,b"}) == of({"country": "gb", "tags": ["b", "a"]})


@pytest.mark.parametrize(
    ("child", "expected"),
    [
        (request(), {"country": "de"}),
        (request({"max_wait": 5}), {"country": "de", "max_wait": 5}),
        (request({"country": "fr"}), {"country": "fr"}),
        (request({"country": None}), {"country": None}),
        (request(False), False),
        (request(proxy="http://127.0.0.1:1"), None),
    ],
)
def test_a_follow_up_inherits_unless_it_says_otherwise(crawler, child, expected):
    given = child.meta.get("proxycool")
    before = repr(given)
    response = Response(URL, request=request({"country": "de", "tags": "home"}))
    CountryInheritance(crawler).get_processed_request(child, response)
    assert child.meta.get("proxycool") == expected
    assert repr(given) == before  # other requests may share it


def test_a_named_jar_wins_and_a_countrys_does_not_stick():
    jars, own, german = (
        CountryJars(),
        request({"country": "de"}, cookiejar=0),
        request({"country": "de"}),
    )
    jars.process_request(own)
    jars.process_request(german)
    french = request({"country": "fr"}, cookiejar=german.meta["cookiejar"])
    jars.process_request(french)
    assert own.meta["cookiejar"] == 0
    assert french.meta["cookiejar"] != german.meta["cookiejar"]


class OwnCookies(CookiesMiddleware):
    pass


def test_the_jar_is_chosen_just_before_cookies_that_were_moved():
    settings = Settings({"DOWNLOADER_MIDDLEWARES": {OwnCookies: 120}})
    Addon().update_settings(settings)
    order = component_classes(settings, "DOWNLOADER_MIDDLEWARES")
    assert order[order.index(OwnCookies) - 1] is CountryJars


def test_without_the_add_on_a_country_is_refused(crawler):
    with pytest.raises(ConfigError, match="a country needs ADDONS"):
        Countries(crawler).of(request({"country": "de"}))


@pytest.mark.parametrize(
    ("text", "country"),
    [
        ("ip,port,country_code\n192.0.2.1,80,NA", "na"),
        ("ip;port;Code;Country\n192.0.2.1;80;x1;Côte d'Ivoire", "ci"),
        ("ip,port,country\n192.0.2.1,80,N/A", ""),
        (json.dumps([{"ip": "192.0.2.1", "port": 80, "country": "UK"}]), "gb"),
        (json.dumps([{"proxy": "192.0.2.1:80", "geolocation": {"country": "ZZ"}}]), ""),
        (json.dumps([{"proxy": "192.0.2.1:80", "geo": {"country": {"iso_code": "BR"}}}]), "br"),
        ("Fields: address, country\n🇸🇪 192.0.2.1:80 90ms", "se"),
        ("JP 192.0.2.1:80", "jp"),
        ("192.0.2.1:80 US-H-S +", "us"),
        ("192.0.2.1:80:South Africa", "za"),
        ("http://192.0.2.1:80,CA,Toronto", "ca"),
        ("192.0.2.1:80 # DE", "de"),
        ("192.0.2.1:80 # NO login needed", ""),
        ("192.0.2.1:80 elite Example AG", ""),
    ],
)
def test_a_list_supplies_the_country(text, country, tmp_path):
    (path := tmp_path / "list").write_text(text + "\n", encoding="utf-8")
    assert [each.country for each in read_proxies(path)] == [country]


def load(**settings):
    return Config(
        Settings({f"PROXYCOOL_{k}": v for k, v in settings.items()}), None
    ).load_endpoints()


@pytest.mark.parametrize(
    "login", ["ann-{city}:s3cret", "ann:s3cret_city-{city}", "ann-{Country}:x"]
)
def test_an_unknown_placeholder_is_refused(login, tmp_path):
    (path := tmp_path / "list").write_text(f"{login}@192.0.2.1:80\n")
    for settings in ({"PROXIES": [f"http://{login}@192.0.2.1:80"]}, {"SOURCE": str(path)}):
        with pytest.raises(ConfigError, match="unknown placeholder") as caught:
            load(**settings)
        assert "s3cret" not in str(caught.value)


def test_a_password_may_have_braces(tmp_path):
    (path := tmp_path / "list").write_text("192.0.2.2:80:ann:x{abc}9\n")
    endpoints = load(PROXIES=["http://ann:x%7Babc%7D9@192.0.2.1:80"], SOURCE=str(path))
    assert [each.password for each in endpoints] == ["x{abc}9"] * 2


def test_a_country_in_a_host_name_is_filled():
    [gateway] = load(PROXIES=["http://{country}.gate.test:80"])
    assert gateway.for_country("de").url == "http://de.gate.test:80"


def test_a_filter_with_its_own_fingerprints_tells_countries_apart(crawler):
    class ByUrl:
        urls = set()

        def request_seen(self, request):
            is_seen = request.url in self.urls
            self.urls.add(request.url)
            return is_seen

    class Queue:
        df = ByUrl()

        def enqueue_request(self, request):
            return not self.df.request_seen(request)

    scheduler = SchedulerWrapper.around(crawler, Queue())
    scheduler.open(Spider.from_crawler(crawler, "shop"))
    asked = [None, {"country": "de"}, {"country": "fr"}, {"country": "DE"}, {}]
    taken = [scheduler.enqueue_request(request(each)) for each in asked]
    assert taken == [True, True, True, False, False]
