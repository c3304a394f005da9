"""Which certificates verify, and when one that does not is refused."""

import asyncio

import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from interceptors import CHAINS, HOST, MIDDLE, certificate, trust_root
from scrapy import Request
from twisted.internet.task import Clock

from scrapy_proxycool.classify import certificates
from scrapy_proxycool.compat.tls import certificate_check
from scrapy_proxycool.core.endpoint import DIRECT, parse_url
from scrapy_proxycool.crawl import interception
from scrapy_proxycool.crawl.interception import ANY_WITNESSES, PERSISTENCE, Interception
from scrapy_proxycool.handlers.transfer import Transfer


def der(chain):
    return tuple(each.public_bytes(Encoding.DER) for each, _ in chain)


TRUE, FORGED, EXPIRED = (der(CHAINS[name]) for name in ("true", "forged", "expired"))


@pytest.fixture(autouse=True)
def _trusted_root(tmp_path, monkeypatch):
    trust_root(tmp_path, monkeypatch)
    certificates._system_trust.cache_clear()
    yield
    certificates._system_trust.cache_clear()


class Watch:
    def __init__(self):
        self.clock = Clock()
        self.interception = Interception(self.clock)

    def accepts(self, proxy, chain, port=443):
        endpoint = DIRECT if proxy is None else parse_url(f"http://127.0.0.2:{proxy + 1}")
        request = Request(f"https://{HOST}:{port}/")
        self.transfer = Transfer(request, endpoint, 10, self.clock.seconds, 0)
        with self.interception.watching(self.transfer):
            return certificate_check.get()(chain)


@pytest.fixture
def watch():
    return Watch()


@pytest.mark.parametrize(
    ("chain", "host", "verifies"),
    [
        (TRUE, HOST, True),
        (der([certificate("a", MIDDLE, host="*.shop.test"), MIDDLE]), "www.shop.test", True),
        (der([certificate("a", MIDDLE, host="other.test"), MIDDLE]), "shop.test", False),
        (der([certificate("a", CHAINS["true"][0]), *CHAINS["true"]]), HOST, False),
        (TRUE, "127.0.0.2", False),
        (TRUE, "not a_name!", False),
        (TRUE[:1], HOST, False),
        (FORGED, HOST, False),
        (EXPIRED, HOST, False),
        ((), HOST, False),
        ((b"nonsense",), HOST, False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_chain_dates_and_name_must_all_be_right(chain, host, verifies):
    assert certificates.verifies(chain, host) is verifies


def test_answer_over_a_bad_certificate_is_forged_once_the_site_has_verified(watch):
    assert watch.accepts(0, FORGED)
    early = watch.transfer
    assert not asyncio.run(watch.interception.is_forged(early))
    assert watch.accepts(1, TRUE)
    assert asyncio.run(watch.interception.is_forged(early))


def test_another_port_and_our_own_address_are_not_refused(watch):
    watch.accepts(0, TRUE)
    assert watch.accepts(1, FORGED, port=8443)
    assert watch.accepts(None, FORGED)
    assert not watch.accepts(1, FORGED)


def test_interceptors_do_not_get_through_by_waiting(watch):
    watch.accepts(0, TRUE)
    for _ in range(50):
        assert not any(watch.accepts(proxy, FORGED) for proxy in range(1, 9))
        watch.clock.advance(3600)


def test_nor_by_numbers_or_a_good_past_while_the_site_verifies(watch):
    watch.accepts(1, TRUE)
    for _ in range(3):
        watch.accepts(0, TRUE)
        assert not any(watch.accepts(proxy, FORGED) for proxy in range(1, 100))
        watch.clock.advance(PERSISTENCE)


def test_honest_exits_excuse_one_certificate_until_the_site_verifies_again(watch):
    for proxy in range(3):
        watch.accepts(proxy, TRUE)
    assert [watch.accepts(proxy, EXPIRED) for proxy in range(4)] == [False, False, True, True]
    assert not watch.accepts(4, FORGED)
    watch.accepts(0, TRUE)
    assert not watch.accepts(3, EXPIRED)


@pytest.mark.parametrize("proxies", [[0], range(1, ANY_WITNESSES + 1)], ids=["lone", "new list"])
def test_a_certificate_that_stays_bad_is_excused_in_the_end(watch, proxies):
    watch.accepts(0, TRUE)
    assert not any(watch.accepts(proxy, EXPIRED) for proxy in proxies)
    watch.clock.advance(PERSISTENCE)
    assert watch.accepts(proxies[0], EXPIRED)


def test_the_certificate_that_verified_may_expire(watch, monkeypatch):
    watch.accepts(0, TRUE)
    monkeypatch.setattr(interception, "verifies", lambda chain, host: False)
    assert watch.accepts(1, TRUE)


def test_a_site_in_use_outlasts_those_that_are_forgotten(monkeypatch):
    monkeypatch.setattr(interception, "MAX_SITES", 3)
    watch = Watch()
    for port in range(1, 9):
        watch.accepts(0, TRUE, port)
        assert not watch.accepts(1, FORGED, port=1)
    assert watch.accepts(1, FORGED, port=2)
