"""Countries in real crawls, judged by what the proxies and the site saw."""

import re

from markets import Markets, PathFingerprinter
from spiders import Pages, failed, served

from scrapy_proxycool.testing import Fault
from scrapy_proxycool.testing.pages import true_page


def place(hit):
    return re.search(r"country-(.*?):", hit.login)[1]


def shop(hit):
    """It remembers a visitor's market in a cookie, and each offer redirects to its page."""
    if hit.path == "/robots.txt":
        return None
    market = hit.headers.get("cookie", "").partition("=")[2] or place(hit)
    headers = {"Set-Cookie": f"market={market}; Path=/"}
    if hit.path.startswith("/offer"):
        return Fault.answer(302, b"", {**headers, "Location": hit.path.replace("offer", "item")})
    return Fault.answer(body=true_page(f"{market}{hit.path}"), headers=headers)


def test_each_country_gets_its_own_pages_cookies_and_cache_through_one_gateway(lab, tmp_path):
    lab.script = shop
    gateway = re.sub(r"//\w+", "//ann-country-{country}", lab.proxy_urls[0])
    settings = {
        "PROXYCOOL_PROXIES": [{"url": gateway, "rotating": True}],
        "ROBOTSTXT_OBEY": True,
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_DIR": str(tmp_path),
        "REQUEST_FINGERPRINTER_CLASS": PathFingerprinter,
        "PROXYCOOL_SESSION_COOKIEJAR": True,  # for which a country's jar is no session
    }
    countries, paths = ["de", "fr", "us"], ["/shelf/1", "/shelf/2", "/item/1", "/item/2"]
    wanted = sorted((country, f"{country}{path}") for country in countries for path in paths)

    crawl = lab.crawl(Markets, settings, site=lab.url(""), countries=countries)
    assert sorted((each["wanted"], each["title"]) for each in crawl.items) == wanted, crawl.log
    assert all(each["via"] == each["wanted"] and not each["jar"] for each in crawl.items)
    assert {place(hit) for hit in lab.hits} == set(countries)
    assert lab.hits[0].path == "/robots.txt"
    items = [hit for hit in lab.hits if "item" in hit.path and "pragma" not in hit.headers]
    assert [hit.headers["cookie"] for hit in items] == [f"market={place(hit)}" for hit in items]
    cached = [path.read_bytes() for path in tmp_path.rglob("response_body")]
    assert all(true_page(title) in cached for _, title in wanted)


def test_a_list_supplies_the_countries_and_the_rest_are_refused(lab, tmp_path):
    rows = zip(lab.proxy_urls, ["DE,home", "Germany,", "US,", "unknown,"], strict=True)
    (path := tmp_path / "list.csv").write_text(
        "\n".join(["proxy,country,tags", *map(",".join, rows)])
    )
    options = [{"country": each} for each in ("de", "US", "jp", "Germany")] + [{"tags": "home"}, {}]
    urls = [{"url": lab.url("/"), "meta": {"proxycool": each}} for each in options]
    urls += [{"url": lab.url(f"/de/{n}"), "meta": {"proxycool": options[0]}} for n in range(8)]
    crawl = lab.crawl(Pages, {"PROXYCOOL_PROXIES": [], "PROXYCOOL_SOURCE": str(path)}, urls=urls)

    assert len(served(crawl)) == 12
    assert {hit.proxy for hit in lab.hits if hit.path.startswith("/de/")} <= {0, 1}
    assert {"de", "us"} <= {each["provenance"]["country"] for each in served(crawl)}
    errors = {each["error"]: each["message"] for each in failed(crawl)}
    assert "no proxy is in the country 'jp'; the countries are de, us" in errors["CannotCarry"]
    assert "country: expected a two-letter code" in errors["ConfigError"]
