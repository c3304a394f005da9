"""One fault suite for every download handler and reactor."""

import re
import sys

import pytest
from programs import Microsocks, Squid, Tinyproxy, closed_port
from setups import META, SETUPS
from spiders import (
    LONG,
    QUICK,
    CountsSockets,
    Pages,
    UnknownNames,
    assert_all_served,
    cooled,
    failed,
    served,
    urls,
)

from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.testing import Fault, Lab

PASSWORD = "s3cr%2Ft%3A%40"

every_setup = pytest.mark.parametrize("setup", SETUPS)
both_schemes = pytest.mark.parametrize("scheme", ["http", "https"])

FAULTS = [
    (Fault.refuse(), "endpoint", "connection", "connect"),
    (Fault.reset(), "endpoint", "connection", None),
    (Fault.hang(), "endpoint", "connection", None),
    (Fault.garbage(), "endpoint", "connection", None),
    (Fault.reject_login(), "endpoint", "auth", None),
    (Fault.drip(), "endpoint", "slow_body", "body"),
    (Fault.stall(), "endpoint", "slow_body", "body"),
    (Fault.truncate(), "endpoint", "slow_body", "body"),
    (Fault.answer(403), "route", "destination_http", "headers"),
    (Fault.unreachable(), "route", "destination_http", None),
]


@every_setup
@both_schemes
def test_faults_are_told_apart_and_no_password_is_logged(setup, scheme):
    with Lab(proxies=len(FAULTS) + 2, latency=0.05) as lab:
        for number, (fault, *_) in enumerate(FAULTS):
            lab.fail(fault, proxies=[number])
        # Until one answers, every proxy is tried at once.
        lab.script = lambda hit: Fault.slow(1) if hit.start < 0.5 else None
        proxies = [url.replace("lab-s3cret", PASSWORD) for url in lab.proxy_urls]
        settings = {
            **SETUPS[setup],
            **LONG,
            "PROXYCOOL_PROXIES": proxies,
            # Each failure is then the endpoint's own, however busy this machine is.
            "PROXYCOOL_TRIAL_TIMEOUT": 0,
            "DOWNLOAD_TIMEOUT": 2,
            "CONCURRENT_REQUESTS_PER_DOMAIN": 16,
        }
        crawl = lab.crawl(
            Pages, settings, urls=(wanted := urls(lab, 100, scheme=scheme)), meta=META
        )
    assert_all_served(crawl, wanted)
    verdicts = {each.endpoint: each for each in cooled(crawl)}
    for url, (fault, scope, cause, phase) in zip(proxies, FAULTS, strict=False):
        verdict = verdicts.pop(parse_url(url).label, None)
        assert verdict, (fault, re.findall(f".*{parse_url(url).label}.*", crawl.log))
        assert (verdict.scope, verdict.cause, verdict.phase) == (
            scope,
            cause,
            phase or verdict.phase,
        ), fault
    assert verdicts == {}
    assert {hit.login.partition(":")[2] for hit in lab.hits} == {"s3cr/t:@"}
    assert "s3cr" not in f"{crawl.log}{crawl.items}"
    assert "Traceback" not in crawl.log


@every_setup
def test_hung_trial_is_abandoned_and_a_gateway_gets_a_fresh_tunnel(lab, setup):
    lab.fail(Fault.hang(), proxies=[1])
    lab.fail(Fault.drip(), proxies=[2])
    proxies = [{"url": lab.proxy_urls[0], "rotating": True}, *lab.proxy_urls[1:3]]
    settings = {**SETUPS[setup], **LONG, "PROXYCOOL_PROXIES": proxies}
    crawl = lab.start(Pages, settings, urls=(wanted := urls(lab, 30, scheme="https")), meta=META)
    assert_all_served(crawl.wait(60), wanted)
    assert crawl.stats["proxycool/abandoned"] >= 2
    assert len({hit.connection for hit in lab.hits}) == len(lab.hits)
    assert "Traceback" not in crawl.log


@pytest.mark.parametrize("setup", [name for name in SETUPS if name != "impersonate"])
def test_unknown_proxy_name(lab, setup):
    settings = {
        **SETUPS[setup],
        "PROXYCOOL_PROXIES": ["http://proxy.invalid:1"],
        "PROXYCOOL_MAX_WAIT": 0,
    }
    (transition,) = lab.crawl(UnknownNames, settings, urls=urls(lab, 1)).transitions
    assert (transition.cause, transition.phase) == ("connection", "dns")


@pytest.mark.parametrize("setup", [name for name in SETUPS if name in ("httpx", "impersonate")])
@both_schemes
def test_socks5(proxycool_lab, tmp_path, setup, scheme):
    lab = proxycool_lab
    with Microsocks(tmp_path) as socks, closed_port("127.0.0.2") as port:
        proxies = [socks.url, socks.url.replace("s3cr", "wrong-s3cr")]
        settings = {**SETUPS[setup], **LONG, "PROXYCOOL_PROXIES": proxies, "PROXYCOOL_MAX_WAIT": 3}
        wanted = urls(lab, 20, scheme=scheme)
        crawl = lab.crawl(Pages, settings, urls=[*wanted, f"http://127.0.0.2:{port}/"], meta=META)
    assert (len(served(crawl)), len(failed(crawl))) == (20, 1)
    assert sorted((each.scope, each.cause) for each in cooled(crawl)) == [
        ("endpoint", "auth"),
        ("site", "destination_http"),
    ]
    assert "s3cr" not in crawl.log


@both_schemes
def test_squid_and_tinyproxy_with_one_sites_port_closed(proxycool_lab, tmp_path, scheme):
    lab = proxycool_lab
    with Squid(tmp_path) as squid, Tinyproxy(tmp_path) as tiny, closed_port("127.0.0.2") as port:
        wanted = urls(lab, 60, scheme=scheme)
        dead = [f"{scheme}://127.0.0.2:{port}/{number}" for number in range(60)]
        settings = {**QUICK, "PROXYCOOL_PROXIES": [squid.url, tiny.url], "PROXYCOOL_MAX_WAIT": 3}
        crawl = lab.crawl(
            Pages, settings, urls=[url for pair in zip(dead, wanted, strict=True) for url in pair]
        )
    assert sorted(item["url"] for item in served(crawl)) == sorted(wanted)
    assert len({item["provenance"]["endpoint"] for item in served(crawl)}) == 2
    assert {item["error"] for item in failed(crawl)} == {"WaitExpired"}
    # A route to the dead site may cool first, if one proxy reports long before the other.
    assert {each.site for each in cooled(crawl)} == {"127.0.0.2"}
    assert "site" in {each.scope for each in cooled(crawl)}


@both_schemes
def test_squid_and_tinyproxy_with_wrong_logins(proxycool_lab, tmp_path, scheme):
    lab = proxycool_lab
    with Squid(tmp_path) as squid, Tinyproxy(tmp_path) as tiny:
        right = [squid.url, tiny.url]
        wrong = [url.replace("s3cr", "wrong") for url in right]
        wanted = urls(lab, 40, scheme=scheme)
        crawl = lab.crawl(Pages, {**LONG, "PROXYCOOL_PROXIES": right + wrong}, urls=wanted)
    assert_all_served(crawl, wanted)
    assert {each.endpoint: each.cause for each in cooled(crawl)} == {
        f"{parse_url(url).label}-2": "auth"  # the right password has the same label, and is first
        for url in wrong
    }
    assert not any("proxy-authorization" in hit.headers for hit in lab.hits)


@pytest.mark.skipif(sys.platform != "linux", reason="counts sockets through /proc")
@pytest.mark.parametrize(
    "fault", [Fault.reject_login(), Fault.hang(), None], ids=["407", "silent", "idle"]
)
@pytest.mark.slow
def test_default_handler_does_not_pile_up_sockets(lab, fault):
    accounts = [
        lab.proxy_urls[0].replace("user0", f"user{n}") for n in range(400 if fault is None else 60)
    ]
    lab.script = lambda hit: fault
    settings = {
        **LONG,
        "PROXYCOOL_PROXIES": accounts,
        "PROXYCOOL_MAX_WAIT": 0,
        "DOWNLOAD_TIMEOUT": 0.2 if fault else 30,
    }
    crawl = lab.crawl(CountsSockets, settings, urls=urls(lab, len(accounts), scheme="https"))
    assert len({hit.login for hit in lab.hits}) > 0.8 * len(accounts)
    assert crawl.stats["sockets"] < (25 if fault else 280)
