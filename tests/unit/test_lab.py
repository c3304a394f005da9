"""The lab's limits and its meter, as a plain client sees them."""

import http.client
import socket
import ssl
from contextlib import closing, suppress
from urllib.parse import urlsplit

import pytest

from scrapy_proxycool.testing import Fault, Hit, Lab
from scrapy_proxycool.testing.limits import Limit


def address(lab, proxy):
    return "127.0.0.1", urlsplit(lab.proxy_urls[proxy]).port


def unverified():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def get(lab, proxy=0, site=0):
    with closing(http.client.HTTPConnection(*address(lab, proxy))) as connection:
        connection.request("GET", lab.url(site=site))
        with connection.getresponse() as response:
            return response


def statuses_in_one_tunnel(lab, count):
    tunnel = http.client.HTTPSConnection(*address(lab, 0), context=unverified())
    tunnel.set_tunnel(urlsplit(lab.url(scheme="https")).netloc)
    with closing(tunnel):
        for _ in range(count):
            tunnel.request("GET", "/")
            response = tunnel.getresponse()
            response.read()
            yield response.status


@pytest.mark.parametrize(
    ("options", "statuses"),
    [
        ({"per": "address"}, [200, 429, 200, 200]),
        ({"per": "site"}, [200, 429, 429, 200]),
        ({"per": "account"}, [200, 429, 429, 429]),
        ({"per": "site", "site": 1}, [200, 200, 200, 200]),
        ({"start": 600}, [200, 200, 200, 200]),
    ],
)
def test_who_shares_a_limit(options, statuses):
    with Lab(sites=2) as lab:
        lab.limit(1, 600, **options)
        assert [get(lab, *route).status for route in [(0, 0), (0, 0), (1, 0), (0, 1)]] == statuses
        lab.heal()
        assert get(lab).status == 200


def test_site_counts_requests_in_a_tunnel_and_account_counts_tunnels(lab):
    lab.limit(2, 600)
    lab.limit(1, 600, per="account")
    assert list(statuses_in_one_tunnel(lab, 3)) == [200, 200, 429]
    with pytest.raises(OSError, match="Tunnel connection failed: 429"):
        list(statuses_in_one_tunnel(lab, 1))


@pytest.mark.parametrize(
    ("style", "name", "values"),
    [
        (None, "Retry-After", [None, None, None]),
        ("retry-after", "Retry-After", [None, None, "900"]),
        ("ratelimit", "RateLimit-Policy", ['"lab";q=2;w=600'] * 3),
        ("x-ratelimit", "X-RateLimit-Remaining", ["1", "0", "0"]),
    ],
)
def test_headers(lab, style, name, values):
    lab.limit(2, 600, penalty=900, headers=style)
    assert [get(lab).headers[name] for _ in values] == values


@pytest.mark.parametrize(("penalty", "refused"), [(0, [2, 9]), (20, [2, 9, 10, 21])])
def test_window_and_penalty(penalty, refused):
    limit = Limit(2, 10, "address", penalty, "ratelimit", None, 0, 100)
    hits = [Hit(0, "", 0, "GET", "a", "/", {}, time) for time in (0, 1, 2, 9, 10, 21, 22)]
    for hit in hits:
        limit.apply(hit, seen_by_proxy=True)
    assert [hit.start for hit in hits if hit.fault] == refused
    assert hits[1].quota["RateLimit"] == '"lab";r=0;t=9'
    assert hits[2].fault.headers["RateLimit"] == f'"lab";r=0;t={penalty or 8}'


@pytest.mark.parametrize(
    "options", [{"per": "ip"}, {"headers": "yes"}, {"seconds": 0}, {"penalty": -1}]
)
def test_bad_limits(lab, options):
    with pytest.raises(ValueError, match=r"must be|needs"):
        lab.limit(1, **options)


def test_traffic_is_what_the_clients_socket_carried(lab):
    lab.fail(Fault.reject_login(), proxies=[2])
    request = f"GET {lab.url()} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n".encode()
    for proxy in (1, 2):
        with socket.create_connection(address(lab, proxy)) as client:
            client.sendall(request)
            received = sum(map(len, iter(lambda: client.recv(65536), b"")))
        assert (lab.traffic[proxy].up, lab.traffic[proxy].down) == (len(request), received)
    assert lab.traffic[0].total == 0


def test_traffic_includes_connect_and_tls(lab):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls, page = unverified().wrap_bio(incoming, outgoing), b""
    request = b"GET / HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"
    with socket.create_connection(address(lab, 0)) as client:
        sent = client.send(b"CONNECT 127.0.0.1:443 HTTP/1.1\r\n\r\n")
        received = len(client.recv(65536))
        while True:
            with suppress(ssl.SSLWantReadError):
                request = request and request[tls.write(request) :]
                page += tls.read(65536)
            if page.endswith(b"</html>"):
                break
            sent += client.send(outgoing.read())
            received += incoming.write(client.recv(65536))
        assert (lab.traffic[0].up, lab.traffic[0].down) == (sent, received)
    assert received > len(page)


def body_of(lab, path):
    with closing(http.client.HTTPConnection(*address(lab, 0))) as connection:
        connection.request("GET", lab.url(path))
        with connection.getresponse() as response:
            assert response.status == 200
            return response.read()


def test_generated_page_depends_on_its_path_alone():
    with Lab(proxies=1) as lab:
        assert body_of(lab, "/a") == body_of(lab, "/a") != body_of(lab, "/b")
        assert b"<title>/a</title>" in body_of(lab, "/a")


def test_false_pages_have_status_200():
    faults = {"/block": Fault.block_page(), "/advert": Fault.advert(), "/empty": Fault.empty()}
    with Lab(proxies=1, script=lambda hit: faults[hit.path]) as lab:
        assert body_of(lab, "/block") != body_of(lab, "/block")
        assert b"prize" in body_of(lab, "/advert")
        assert body_of(lab, "/empty") == b""


def test_cut_off_body_ends_without_an_error():
    with Lab(pages={"/": "12345678"}, script=lambda hit: Fault.cut_off()) as lab:
        assert body_of(lab, "/") == b"1234"
