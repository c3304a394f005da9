"""What is read from a response with status 200, on made-up pages."""

import gzip
import json
import tracemalloc
import zlib
from random import Random

import brotli
import pytest
import zstandard
from scrapy.http import Response

from scrapy_proxycool.classify.content import read_content
from scrapy_proxycool.classify.excerpt import excerpt
from scrapy_proxycool.classify.freshness import is_cached
from scrapy_proxycool.core.content import Look
from scrapy_proxycool.testing.pages import ADVERT, block_page, true_page

PAGE = true_page("/a")
HTML = {"Content-Type": "text/html"}
PACKERS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("deflate", lambda body: zlib.compress(body)[2:-4]),
    ("br", lambda body: brotli.compress(body, quality=1)),
    ("zstd", zstandard.compress),
    ("deflate, GZIP", lambda body: gzip.compress(zlib.compress(body))),
]


def response(body, headers=HTML, url="http://shop.example/a", **rest):
    body = body.encode() if isinstance(body, str) else body
    return Response(url, body=body, headers=headers, **rest)


def read(*arguments, **keywords):
    return read_content(response(*arguments, **keywords))


def likeness(one, other):
    return len(one.markup & other.markup) / len(one.markup | other.markup)


def test_true_pages_share_their_markup_and_not_their_words():
    one, other = read(PAGE), read(true_page("/b"))
    assert (one.look, one.flaws, one.wall) == (Look.RICH, set(), None)
    assert one.markup == other.markup
    assert one.digest != other.digest
    assert likeness(one, read(block_page("/a"))) < 0.6


def test_checksums_are_the_same_in_every_run_and_ignore_digits():
    content = read('<P CLASS="col-12 wide">Two words</P>')
    assert content.markup == {zlib.crc32(b"p.col-"), zlib.crc32(b"p.wide")}
    assert content.digest == zlib.crc32(b"two words")


@pytest.mark.parametrize(
    "template",
    [
        "<p>Nothing for “{word}” at {url}. Ticket {token}-abcd</p><script>{word}</script>",
        "<p>Nothing for &quot;{word}&quot;<!-- <b>{token}</b> --></p>",
        "<p>找不到{word}的结果。编号{token}请重试</p>",
    ],
)
def test_tokens_and_echoes_do_not_change_the_words(template):
    def copy(word, token):
        url = f"http://shop.example/find?q={word}"
        return read(template.format(word=word, url=url, token=token), url=url)

    first, second = copy("手机", "a1b2"), copy("电脑", "99ffe")
    assert first.words
    assert first.digest == second.digest
    if template.isascii():
        assert copy("kettle", "1").digest == first.digest


@pytest.mark.parametrize(
    ("link", "look"),
    [
        ("/p{}", Look.RICH),
        ("p{}.html", Look.RICH),
        ("https://www.shop.example/{}", Look.RICH),
        ("//other.example/{}", Look.PLAIN),
        ("https://notshop.example/{}", Look.PLAIN),
        ("#{}", Look.PLAIN),
        ("javascript:go({})", Look.PLAIN),
        ("/same", Look.PLAIN),
    ],
)
def test_only_links_into_the_site_make_a_page_rich(link, look):
    assert read(true_page("/a", [link.format(number) for number in range(20)])).look is look


@pytest.mark.parametrize("body", [b"", b" \n", b"Go away", ADVERT, block_page("/a")])
def test_little_text_is_thin(body):
    assert read(body).look is Look.THIN


@pytest.mark.parametrize("sentence", ["今天的天气很好所以我们去公园", "วันนี้อากาศดีเราจึงไปสวน"])
def test_text_without_spaces_is_measured_by_its_length(sentence):
    assert read(f"<p>{sentence * 3}</p>").look is Look.THIN
    assert read(f"<p>{sentence * 50}</p>").look is Look.PLAIN


def test_page_is_read_behind_a_long_head():
    head = b"<style>%s</style><script>%s</script>" % (b"a{b:c}" * 20_000, b"a<b;" * 40_000)
    content = read(PAGE.replace(b"</head>", head + b"</head>"))
    assert (content.look, content.digest) == (Look.RICH, read(PAGE).digest)


def test_long_page_gives_the_text_under_its_heading_and_its_whole_size():
    menu = '<li><a href="/m">some menu entry</a></li>' * 1000
    one, other = (read(f"<body>{menu}<h1>{name}</h1>{menu * 2}") for name in ("Emma", "Kim"))
    assert one.digest != other.digest
    assert 7000 < one.size < 11_000


@pytest.mark.parametrize("first", range(0, 2000, 200))
def test_long_pages_that_differ_in_any_third_of_their_list_are_no_repeats(first):
    def listing(name):
        rows = (name if first <= number < first + 1000 else "same" for number in range(3000))
        return read("<html><h1>Offers</h1>" + "".join(f"<li>{row}" for row in rows))

    assert listing("kettle").digest != listing("toaster").digest


def test_notice_in_a_long_frame_is_one_page_whatever_its_token_and_its_echo():
    menu = "".join(
        f'<li><a href="/{n}">entry {"abc"[n % 3] * (n % 7)}</a></li>' for n in range(400)
    )

    def notice(path, token):
        body = f"<html><script>{'a<b;' * len(token)}</script>{menu}<h1>No {path}</h1>{token} {menu}"
        return read(body, url=f"http://shop.example/{path}")

    assert notice("kettle", "a1").digest == notice("large-toaster", "9f" * 99).digest


def test_json_has_its_keys_for_markup_and_its_numbers_for_words():
    one, other = read('{"id": 1, "price": 20}'), read('{"id": 1, "price": 30}', {})
    assert (one.look, one.markup) == (Look.RICH, other.markup)
    assert one.digest != other.digest
    assert likeness(one, read('{"error": "no"}')) == 0
    assert len(read(json.dumps({f"u{n}": {"name": "x"} for n in range(5000)})).markup) == 2


@pytest.mark.parametrize("error", ["no", {"code": 7}, ["no"], [{"code": 7}], True, 403])
@pytest.mark.parametrize("indent", [None, 2])
def test_json_that_reports_an_error_is_thin(error, indent):
    assert read(json.dumps({"errors": error}, indent=indent)).look is Look.THIN


@pytest.mark.parametrize("error", [None, False, 0, "", [], {}])
def test_json_with_an_empty_field_for_errors_is_not(error):
    assert read(json.dumps({"error": error, "id": 1})).look is Look.RICH


def test_other_types_are_rich_and_each_a_shape_of_its_own():
    image = read(b"\x89PNG\r\n\x1a\n\0\0")
    others = [image, read('<?xml version="1.0"?><urlset/>'), read("a,b", {"Content-Type": "text"})]
    assert {each.look for each in others} == {Look.RICH}
    assert len({each.markup for each in others}) == 3
    assert not image.words
    assert image.digest != read(b"\x89PNG\r\n\x1a\n\0\1").digest
    assert read(ADVERT, {"Content-Type": "image/png"}) == read(ADVERT)


@pytest.mark.parametrize(("encoding", "pack"), PACKERS)
def test_packed_page_reads_as_the_plain_one(encoding, pack):
    assert read(pack(PAGE), {**HTML, "Content-Encoding": encoding}) == read(PAGE)


@pytest.mark.parametrize(("encoding", "pack"), PACKERS)
def test_bomb_is_not_unpacked(encoding, pack):
    bomb = response(pack(b"<p>word " * 5_000_000), {**HTML, "Content-Encoding": encoding})
    tracemalloc.start()
    content = read_content(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert content.look is Look.PLAIN
    assert peak < 8_000_000


def test_body_that_will_not_unpack_is_flawed_unless_scrapy_forgives_it():
    assert read(PAGE, {"Content-Encoding": "gzip"}).flaws == {"will not unpack"}
    wrong_checksum = gzip.compress(PAGE)[:-8] + bytes(8)
    assert read(wrong_checksum, {"Content-Encoding": "gzip"}) == read(PAGE)
    assert read(PAGE, {"Content-Encoding": "UTF-8"}) == read(PAGE)


def test_nothing_is_read_of_another_status_or_a_stopped_download():
    assert read(PAGE, status=404) is None
    assert read(PAGE, flags=["download_stopped"]) is None


@pytest.mark.parametrize(
    ("whole", "cut"), [(PAGE, -30), (b'[{"a": "\\"{"}, {"a": 2}]', -1), (b'{"a": "b"}', -3)]
)
def test_open_end_is_a_flaw_only_where_no_length_was_given(whole, cut):
    content = read(whole[:cut], flags=["partial"])
    assert (content.look, content.flaws) == (Look.THIN, {"is cut short"})
    assert read(whole[:cut], protocol="HTTP/1.0").flaws == {"is cut short"}
    assert not read(whole[:cut]).flaws
    assert not read(whole, flags=["partial"]).flaws


@pytest.mark.parametrize(
    ("rules", "age", "is_stale"),
    [
        ("max-age=60", 700_000, True),
        ("no-store", 700_000, True),
        ("max-age=60", 600, False),
        ("max-age=0, s-maxage=604800", 700_000, False),
        ("max-age=60, stale-while-revalidate=604800", 700_000, False),
        ("public", 700_000, False),
        ("max-age=60", "old", False),
    ],
)
def test_copy_far_older_than_the_site_allows(rules, age, is_stale):
    content = read(PAGE, {"Cache-Control": rules, "Age": age})
    assert content.flaws == ({"is far older than the site allows"} if is_stale else set())
    assert content.look is (Look.THIN if is_stale else Look.RICH)


@pytest.mark.parametrize("padding", [0, 600_000])
def test_foreign_script_is_a_flaw_outside_tls(padding):
    own = b'<script src="/a.js"></script><script src="//shop.example/b.js"></script>'
    body = own + PAGE + b" " * padding + b"<SCRIPT src='http://ann:pw@Ads.example:81/x'></SCRIPT>"
    content = read(body)
    assert (content.look, content.flaws) == (Look.RICH, {"loads a script from ads.example"})
    assert not read(body, url="https://shop.example/a").flaws


def test_markup_and_flaws_are_bounded():
    names = ["".join(Random(n).choices("abcdefgh", k=9)) for n in range(400)]
    scripts = "".join(f'<script src="//{name}.example/"></script>' for name in names)
    assert len(read(scripts).flaws) == 16
    assert len(read("".join(f'<p class="{name}">' for name in names)).markup) == 256


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, False),
        ({"Age": "0", "X-Cache": "MISS from white.example"}, False),
        ({"Cache-Status": "hit-box; fwd=stale"}, False),
        ({"Age": "3"}, True),
        ({"X-Cache": "MISS, TCP_HIT"}, True),
        ({"Cache-Status": "squid; hit"}, True),
        ({"CF-Cache-Status": "HIT"}, True),
    ],
)
def test_cached_answer(headers, expected):
    assert is_cached(response(PAGE, headers)) is expected


def test_excerpt_is_inert_and_keeps_no_secret():
    body = (
        "<title>Blocked</title><script>hidden</script><p>Zugang über &lt;b&gt; \x1b 192.0.2.7 "
        "fe::ab http://ann:hunter@proxy.example Password: swordfish, Authorization: Basic YWJj "
        "Cookie: a=b; sid=opensesame Username carol ray 8f3a " + "and so on " * 99
    )
    text = excerpt(response(gzip.compress(body.encode()), {**HTML, "Content-Encoding": "gzip"}))
    assert text.startswith("Blocked Zugang über b ? … ray … and so on")
    assert len(text) == 300
    assert excerpt(response('{"error":"denied","token":"a b"}')).split()[:2] == [
        '"error":',
        '"denied"',
    ]
    assert excerpt(response(b"\0\1\2")) == ""


def test_no_bytes_make_it_raise():
    dice = Random(0)
    bits = b"< > <a href=// <script <!-- --> </script> <h1 <title> class= \" ' { [ : \\ &#".split()
    bits += [b"&#xd800;", b"&#99999999;", b"\xff", b"\xe2\x80", b" ", b"\0", b"<meta charset=hex>"]
    types = ["text/html", "text/html; charset=utf-16", "application/json", "a; charset=rot13", ""]
    for _ in range(1500):
        body = b"".join(dice.choices([*bits, dice.randbytes(5)], k=dice.choice([1, 9, 99, 3000])))
        headers = {"Content-Type": dice.choice(types), "Age": dice.randbytes(2).hex()}
        if dice.random() < 0.3:
            headers["Content-Encoding"], pack = dice.choice(PACKERS)
            body = pack(body)[: dice.choice([3, 30, None])] + dice.randbytes(dice.randrange(3))
        each = response(body, headers, "http://shöp.example/%ff?q=é", flags=["partial"])
        assert all(flaw.isprintable() for flaw in read_content(each).flaws)
        assert excerpt(each).isprintable()
