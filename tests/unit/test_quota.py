import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy.http import Headers

from scrapy_proxycool.classify.quota import quota_of

DATE, NOW = "Fri, 01 Jan 2021 00:00:00 GMT", 1609459200


def separate(prefix="X-RateLimit-", **fields):
    return {prefix + name.replace("_", "-"): str(value) for name, value in fields.items()}


@pytest.mark.parametrize(
    ("headers", "quota"),
    [
        ({"RateLimit": '"default";r=50;t=30'}, (50, 30, None)),
        ({"RateLimit": "a; r=0; t=0", "RateLimit-Policy": '"a"; q=9; w=60'}, (0, 0, 9)),
        ({"RateLimit": '"a";r=5;pk=:YQ==:', "RateLimit-Policy": '"a";q=9;w=60'}, (5, 60, 9)),
        ({"RateLimit": '"a,b;r=1";r=5;t=2'}, (5, 2, None)),
        ({"RateLimit": "limit=100, remaining=50, reset=5"}, (50, 5, 100)),
        ({"RateLimit": "remaining=50", "RateLimit-Policy": "100;w=60"}, (50, 60, 100)),
        (separate("RateLimit-", Limit="10, 10;w=1, 50;w=60", Remaining=9, Reset=1), (9, 1, 10)),
        (separate("X-Rate-Limit-", Limit=15, Remaining=14, Reset=900), (14, 900, 15)),
        (separate(Remaining="598.0", Reset=17), (598, 17, None)),
        (separate(Remaining=0, Reset=NOW + 60, Limit=60), (0, 60, 60)),
        (separate(Remaining=0, Reset=NOW * 1000 + 2500), (0, 2.5, None)),
        (separate(Remaining=0, Reset=NOW - 60), (0, 0, None)),
        (separate(Remaining=0, Reset=NOW + 2, Reset_After=1.25), (0, 1.25, None)),
        ({"RateLimit": '"default";a=50;w=30'}, (50, 30, None)),
        ({"RateLimit": '"a";a=0;w=7', "RateLimit-Policy": '"a";q=9;w=60'}, (0, 7, 9)),
        (separate(Remaining=1, Reset="Fri, 01 Jan 2021 00:01:00 GMT"), (1, 60, None)),
        (separate(Remaining=1, Reset="2021-01-01T00:00:30Z"), (1, 30, None)),
        (separate(Remaining=1, Reset="2021-01-01T01:00:30+01:00"), (1, 30, None)),
        (separate(Remaining=1, Reset="250ms"), (1, 0.25, None)),
        (separate(Remaining=1, Reset="1m30s"), (1, 90, None)),
        (separate(Remaining=7, Reset=3, Limit="many"), (7, 3, None)),
        (separate(Remaining=7, Reset=3, Limit=1), (7, 3, None)),
    ],
)
def test_each_form(headers, quota):
    assert quota_of(Headers({"Date": DATE, **headers})) == quota


@pytest.mark.parametrize(
    ("headers", "quota"),
    [
        ({"RateLimit": '"day";r=900;t=9000, "minute";r=3;t=20'}, (3, 20, None)),
        ({"RateLimit": ['"minute";r=0;t=20', '"day";r=0;t=9000']}, (0, 9000, None)),
        ({"RateLimit": '"a";r=x;t=1, "b";r=8;t=2'}, (8, 2, None)),
        ({"RateLimit": '"a";r=9;t=1', **separate(Remaining=2, Reset=5)}, (2, 5, None)),
        (separate(Limit="10, 5000", Remaining="9, 4", Reset="1, 7000"), (4, 7000, 5000)),
    ],
)
def test_tightest_of_several_limits(headers, quota):
    assert quota_of(Headers(headers)) == quota


def test_epoch_without_a_date_is_measured_by_our_clock():
    reset = quota_of(Headers(separate(Remaining=0, Reset=int(time.time()) + 3600))).reset
    assert reset == pytest.approx(3600, abs=60)


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"RateLimit": ""},
        {"RateLimit": '"a";r=5'},
        {"RateLimit-Policy": '"a";q=9;w=60'},
        {"RateLimit": '"a";r=5;t=1', "RateLimit-Policy": '"a";q=9;qu="content-bytes"'},
        {"RateLimit": '"a";r=0;t=60', "Age": "12"},
        separate(Remaining=5),
        *(separate(Remaining=bad, Reset=1) for bad in (-1, "nan", "1e3", "", "²", "9" * 5000)),
        *(separate(Remaining=1, Reset=bad) for bad in (-1, "inf", "soon")),
    ],
)
def test_what_is_no_count_of_requests_is_ignored(headers):
    assert quota_of(Headers(headers)) is None


WORDS = [*'",;=\\ \xff', "r=", "t=", "q=", "w=", "0", "7", "9" * 14, "remaining=", "reset="]
NAMES = ["RateLimit", "RateLimit-Policy", "Date", *separate(Remaining=0, Reset=0, Limit=0)]


@given(st.dictionaries(st.sampled_from(NAMES), st.lists(st.sampled_from(WORDS)).map("".join)))
def test_garbage_never_raises(headers):
    quota = quota_of(Headers(headers))
    assert quota is None or (quota.remaining >= 0 and quota.reset >= 0)
