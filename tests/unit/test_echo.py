import json

import pytest

from scrapy_proxycool.classify.echo import read_echo

OWN, EXIT, CDN = "192.0.2.1", "198.51.100.7", "203.0.113.9"
USUAL = {"Host": CDN, "User-Agent": "Chrome/120.0.0.0", "Via": f"1.1 {CDN}"}


def echoed(headers, **fields):
    return json.dumps({"headers": {**USUAL, **headers}, **fields})


@pytest.mark.parametrize(
    ("page", "shown"),
    [
        (f"{EXIT}\n", (EXIT, None)),
        ("2001:db8::7", ("2001:db8::7", None)),
        (echoed({}, origin=EXIT), (EXIT, None)),
        (echoed({}, origin=f"{OWN}, {EXIT}"), (EXIT, OWN)),
        (echoed({"X-Forwarded-For": OWN}, ip=f"::ffff:{EXIT}"), (EXIT, OWN)),
        (echoed({"X-Forwarded-For": [OWN, EXIT]}, remote_addr=f"{EXIT}:4000"), (EXIT, OWN)),
        (echoed({"X-Forwarded-For": f"{EXIT}, {CDN}"}, ip=EXIT), (EXIT, None)),
        (echoed({"X-Forwarded-For": "unknown", "X-Forwarded-Host": CDN}, ip=EXIT), (EXIT, None)),
        (echoed({"Forwarded": 'proto=http;for="[2001:db8::1]:80"'}), (None, "2001:db8::1")),
        (echoed({"Any-Name": OWN}, ip=EXIT), (EXIT, OWN)),
        (echoed({}), (None, None)),
        (f"<pre>\nREMOTE_ADDR = {EXIT}\nHTTP_X_REAL_IP = {OWN}\n</pre>", (EXIT, OWN)),
        (f"GET / HTTP/1.1\r\nHost: {CDN}\r\nClient-IP: {OWN}\r\n", (None, OWN)),
        (echoed({"X-Real-IP": "fe80::1%\x1b[2J"}, ip=EXIT), (EXIT, "fe80::1")),
        ("<html><p>Our shop: open 9:00 to 17:00</p></html>", None),
        ("[" * 5000, None),
        ("", None),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_exit_and_the_address_passed_on(page, shown):
    assert read_echo(page) == shown
