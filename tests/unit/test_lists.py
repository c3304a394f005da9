import csv
import io
import json
from contextlib import suppress
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_proxycool import ConfigError, read_proxies
from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.lists import reader

TWO = ["http://ann:p%40ss@127.0.0.1:80", "http://bob:pw@127.0.0.2:81"]
TEXT = "127.0.0.1:80:ann:p@ss\n127.0.0.2:81:bob:pw\n"
TABLE = "host,port,username,password\n127.0.0.1,80,ann,p@ss\n127.0.0.2,81,bob,pw\n"
RECORDS = [
    {"ip": "127.0.0.1", "port": 80, "username": "ann", "password": "p@ss"},
    {"ip": "127.0.0.2", "port": "81", "username": "bob", "password": "pw"},
]
JSON = json.dumps(RECORDS, indent=1)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "list"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [endpoint.url for endpoint in read_proxies(path, **options)]

    return read


@pytest.mark.parametrize("content", [TEXT, TABLE, JSON], ids=["text", "csv", "json"])
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.rstrip("\n"),
        lambda text: "\n\n" + text.replace("\n", " \t\n\n  "),
        lambda text: text.replace("port", "PORT").replace("username", "User Name"),
    ],
)
def test_ordinary_resavings_read_the_same(read, content, resave, caplog):
    assert read(resave(content)) == TWO
    assert caplog.text == ""


@pytest.mark.parametrize(
    "content",
    [
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , "),
        "Proxies for March,,,\n,,,\n" + TABLE + ",,,\n",
        "sep=;\n" + TABLE.replace(",", ";"),
        '"' + TABLE.replace(",", '","').replace("\n", '"\n"')[:-1],
        "Entry point,Port,Assigned IP,Login,Pass\n"
        "127.0.0.1,80,127.9.9.9,ann,p@ss\n127.0.0.2,81,127.9.9.9,bob,pw",
        "Proxy,Note\n" + TEXT.replace("\n", ",x\n"),
        "My proxies\n# a comment\n" + TEXT + "Total:2\nSee https://example.com\n",
        TEXT.replace("\n", "  # office\n"),
        '"' + TEXT.replace("\n", '"\n"')[:-1],
        "ann:p@ss:127.0.0.1:80\nbob:pw:127.0.0.2:81",
        "ann:p@ss@127.0.0.1:80;\nbob:pw@127.0.0.2:81;",
        "ann:p@ss@127.0.0.1:80;bob:pw@127.0.0.2:81;",
        "HTTP://ann:p%40ss@127.0.0.1:80/,DE,Berlin\nhttp://bob:pw@127.0.0.2:81,NL,Delft",
        TEXT.replace("\n", ";\n"),
        TEXT.replace("\n", "\tDE\n"),
        TEXT.replace("\n", ","),
        " ".join(TWO),
        "Server,Frankfurt\n" + TABLE,
        "Proxy, updated daily\n" + TEXT,
        "ip,port,Login:Password\n127.0.0.1,80,ann:p@ss\n127.0.0.2,81,bob:pw",
        json.dumps({"url": "https://127.0.0.9:443", "results": RECORDS}),
        json.dumps({"europe": TWO[:1], "asia": TWO[1:]}),
        json.dumps(TWO),
        json.dumps([{"proxy": url, "protocol": "socks5"} for url in TWO]),
        json.dumps({"count": 2, "next": None, "results": RECORDS}),
        json.dumps({"data": [{**each, "protocols": ["socks4", "https"]} for each in RECORDS]}),
        "\n".join(map(json.dumps, RECORDS)),
        TABLE + "Total,2,,\n",
        "strict_chain\n[ProxyList]\nhttp 127.0.0.1 80 ann p@ss\nhttp\t127.0.0.2\t81\tbob\tpw",
    ],
)
def test_providers_shapes(read, content):
    assert read(content) == TWO


@pytest.mark.parametrize(
    ("line", "url"),
    [
        ("[::1]:80", "http://[::1]:80"),
        ("[::1]:80:ann:pw", "http://ann:pw@[::1]:80"),
        ("127.0.0.1:80 DE-H-S +", "http://127.0.0.1:80"),
        ("127.0.0.1,80", "http://127.0.0.1:80"),
        ("key:@127.0.0.1:80", "http://key:@127.0.0.1:80"),
        ("https://127.0.0.1:80", "https://127.0.0.1:80"),
        ("127.0.0.1:80:ann:a:b#%41;", "http://ann:a%3Ab%23%2541%3B@127.0.0.1:80"),
        ("127.0.0.1:80:ann:p@ss:12", "http://ann:p%40ss%3A12@127.0.0.1:80"),
        ("ann:12;x@127.0.0.1:80", "http://ann:12%3Bx@127.0.0.1:80"),
        ("http://ann:12,x@127.0.0.1:80", "http://ann:12%2Cx@127.0.0.1:80"),
        ("http://ann:12#x@gw.test", "http://ann:12%23x@gw.test:80"),
        ("127.0.0.1:80 SOCKS5", "socks5://127.0.0.1:80"),
        ('{"socks5": ["127.0.0.1:80"]}', "socks5://127.0.0.1:80"),
        ("ip,port,protocol\n127.0.0.1,80,SOCKS 5\n127.0.0.1,81,vmess", "socks5://127.0.0.1:80"),
        ("socks4 127.0.0.1 80 socks5 a:b #x", "socks4://socks5:a%3Ab@127.0.0.1:80"),
        ("127.0.0.1:80:socks5:http\tDE\ngw.test:0\tDE", "http://socks5:http@127.0.0.1:80"),
        ("gw.test:80:ann:1234", "http://ann:1234@gw.test:80"),
        ("ann:50%de@127.0.0.1:80", "http://ann:50%25de@127.0.0.1:80"),
    ],
)
def test_single_lines(read, line, url):
    assert read(line) == [url]


MIXED = ["http://127.0.0.1:80", "socks4://127.0.0.2:81", "socks5://127.0.0.3:82"]


def objects(*extras):
    return json.dumps(
        [{"ip": f"127.0.0.{n + 1}", "port": 80 + n, **extra} for n, extra in enumerate(extras)]
    )


@pytest.mark.parametrize(
    "content",
    [
        "Host,Port,SOCKS 5,Socks4,HTTPS\n127.0.0.1,80,no,no,yes\n127.0.0.2,81,,yes,yes\n"
        "127.0.0.3,82,TRUE,yes,no",
        "ip,port,http,socks4,socks5\n127.0.0.1,80,1,0,1\n127.0.0.2,81,0,1,0\n127.0.0.3,82,0,0,1\n"
        "127.0.0.4,83,0,0,0",
        "ip,port,Version,Https\n127.0.0.1,80,,no\n127.0.0.2,81,Socks4,yes\n127.0.0.3,82,Socks5,yes",
        "ip,http_port,socks4_port,socks5_port\n127.0.0.1,80,,90\n127.0.0.2,,81,\n127.0.0.3,,,82",
        "https proxies;Socks4;Socks5\n127.0.0.1:80;127.0.0.2:81;\n;;127.0.0.3:82",
        "ip,port,type\n127.0.0.1,80,mobile\n127.0.0.2,81,socks4\n127.0.0.3,82,SOCKS4/5\n"
        "127.0.0.4,83,vmess",
        objects({"speaks": ["HTTPS"]}, {"speaks": "socks4"}, {"speaks": ["socks5", "socks4"]}),
        objects({"isSocks5": False}, {"supportsSocks4": True}, {"isSocks5": True, "ssl": True}),
        objects({}, {"protocols": {"http": False, "socks4": True}}, {"can": {"socks5": 1}}),
        objects({"host": ""}, {"hostname": None, "type": "socks4"}, {"scheme": "socks5://"}),
        '{"web": ["127.0.0.1:80"], "socks4Proxies": ["127.0.0.2:81"], "socks5": ["127.0.0.3:82"]}',
        '{"http": "127.0.0.1:80", "socks4": "127.0.0.2:81", "socks5": "127.0.0.3:82"}',
        '["127.0.0.1:80"]\n{"protocol": "socks4", "data": ["127.0.0.2:81"]}\n'
        '{"protocols": ["socks5"], "data": [{"ip": "127.0.0.3", "port": 82}]}',
        "HTTP:\n127.0.0.1:80\n\n[SOCKS4]\n127.0.0.2:81\n# socks5 proxies (1)\n127.0.0.3:82",
        "https 127.0.0.1 80\nSOCKS4\t127.0.0.2:81\nsocks5,127.0.0.3,82,Chile",
        "127.0.0.1:80:Costa Rica\n127.0.0.2:81:socks4\n127.0.0.3:82:SOCKS5",
        "🇨🇱 127.0.0.1:80 9ms\n🇫🇮127.0.0.2:81 SOCKS 4\n3. FI | 127.0.0.3:82 # socks5",
        "More at https://127.0.0.9/socks.txt\n127.0.0.1:80\n# socks5://127.0.0.8:80\n"
        + "\n".join(MIXED[1:]),
        "127.0.0.1:80 Curaçao\n127.0.0.2:81 socks4\n127.0.0.3:82 socks5 Åland".encode("cp1252"),
    ],
)
def test_ways_of_naming_protocols(read, content):
    assert read(content) == MIXED


@pytest.mark.parametrize(
    "content",
    [
        "Today's fastest SOCKS5 servers\n127.0.0.1:80",
        "# HTTP and SOCKS5\n127.0.0.1:80",
        "# SOCKS5 list from https://lists.test/socks5.txt\n127.0.0.1:80",
        "# SOCKS5 proxies: https://lists.test/\n127.0.0.1:80",
        "# Fresh SOCKS5 | Donate: https://lists.test/pay\n127.0.0.1:80",
        "127.0.0.1:80 SOCKS",
        "Cheap socks5 for March,\nip,port\n127.0.0.1,80",
        "ip,port,type\n127.0.0.1,80,4",
        "ip,port,socks_version\n127.0.0.1,80,5",
        "ip,port,socks5\n127.0.0.1,80,maybe",
        objects({"socks": True}),
        objects({"note": "socks5 on request"}),
        objects({"in": "socks5", "out": "http"}),
        '{"title": "Our best SOCKS5", "proxies": ["127.0.0.1:80"]}',
    ],
)
def test_protocol_that_is_not_understood_is_an_error_until_a_scheme_is_given(read, content):
    with pytest.raises(ConfigError, match=r"(line|entry) \d: .*set the source's 'scheme'"):
        read(content)
    assert read(content, scheme="socks5h") == ["socks5h://127.0.0.1:80"]


@pytest.mark.parametrize(
    "banner",
    [
        "Socks proxy=https://lists.test/socks.txt",
        "# SOCKS5 list: https://lists.test/5.txt",
        "# For SOCKS4, see <https://lists.test/4>",
        "// HTTP only. Our SOCKS list - https://socks.lists.test",
    ],
)
def test_link_to_a_socks_list_leaves_this_one_http_with_a_warning(read, banner, caplog):
    content = f"{banner}\n127.0.0.1:80"
    assert read(content, scheme="http") == ["http://127.0.0.1:80"]
    assert "links to a SOCKS list" not in caplog.text
    assert read(content) == ["http://127.0.0.1:80"]
    assert "links to a SOCKS list" in caplog.text


def test_section_whose_end_is_unclear_is_an_error(read):
    with pytest.raises(ConfigError, match=r"line 4: .*'scheme'"):
        read("# SOCKS5\n127.0.0.1:80\n# office\n127.0.0.2:80")


def test_file_name_that_says_socks_draws_a_warning(tmp_path, caplog):
    (path := tmp_path / "socks5.txt").write_text("127.0.0.1:80")
    read_proxies(path, scheme="socks5")
    assert caplog.text == ""
    read_proxies(path)
    assert "its name says SOCKS" in caplog.text


def test_words_after_the_port_are_no_remark_among_logins(read):
    assert read(TEXT + "127.0.0.3:82:cay") == TWO


def test_ambiguous_file_is_settled_by_another_line_or_by_format(read):
    line = "ann.lee:1234:gw.test:80\n"
    with pytest.raises(ConfigError, match=r"line 1 is ambiguous.*'format'"):
        read(line)
    wanted = "http://ann.lee:1234@gw.test:80"
    assert read(line + "bob:pw:gw.test:80")[0] == wanted
    assert read(line, format="user:password:host:port") == [wanted]


def test_skipped_lines_get_one_warning_without_their_content(read, caplog):
    assert read("s3cret\n" + TEXT + "127.0.0.1:99999:ann:s3cret\n") == TWO
    (record,) = caplog.records
    assert "skipped 2 of 4 as not proxies, at line 1, 4" in record.getMessage()
    assert "s3cret" not in record.getMessage()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("<html>127.0.0.1:80</html>", "web page"),
        ('{"code": 0, "src": "no proxy"}', "holds no proxy"),
        (JSON[:-20], "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("127.0.0.1,80,ann,pw", "header row"),
        ("127.0.0.1:80:ann:pw;\n127.0.0.2:80:ann:pw;", "belongs to the password"),
        (TABLE.replace("p@ss", '"p@ss'), "quote is left open"),
        (TEXT.encode("utf-16"), "save the list as UTF-8"),
        (b"127.0.0.1:80\n127.0.0.1:81:ann:p\xe4ss", "line 2: the login is not UTF-8"),
        (TABLE.encode().replace(b"bob", b"b\xf6b"), "line 3: the login is not UTF-8"),
        (JSON.encode().replace(b"bob", b"b\xf6b"), "entry 2: the login is not UTF-8"),
        (b"ip,port,tags\n127.0.0.1,80,k\xf6ln", "a tag is not UTF-8"),
        ("127.0.0.1 80 ann pw", "ambiguous"),
        ("http 127.0.0.1 80 DE elite", "ambiguous"),
        ("proxies:\n  - server: 127.0.0.1\n    port: 80", "it is YAML.*convert it"),
        ("socks5:\n- 127.0.0.1:80", "it is YAML"),
        ("- {server: 127.0.0.1, port: 80}", "it is YAML"),
        ('<?xml version="1.0"?>\n<list>\n127.0.0.1:80\n</list>', "it is XML.*convert it"),
        ("// March\n" + JSON, "text before its JSON"),
        ('[{"proxy_address": null, "port": 80}]', "a port but no address"),
        ("Entry point,Port,IP\n,80,127.0.0.9", "holds no proxy"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_list_past_the_limit_is_refused_unread(tmp_path, read):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(reader.MAX_BYTES + 1)
    with pytest.raises(ConfigError, match="past the limit"):
        read_proxies(tmp_path / "huge")
    with pytest.raises(ConfigError, match="past the limit"):
        read("x\n" * (reader.MAX_ENTRIES + 1))


def parsed(text):
    return reader.parse(text.encode(), "http", None).endpoints()


@given(user=st.text(min_size=1, max_size=20), password=st.text(max_size=20))
def test_any_login_round_trips(user, password):
    url = f"http://{quote(user, safe='')}:{quote(password, safe='')}@127.0.0.1:80"
    record = {"host": "127.0.0.1", "port": 80, "user": user, "password": password}
    for (endpoint,) in (parsed(url), parsed(json.dumps([record])), [parse_url(url)]):
        assert (endpoint.user, endpoint.password, endpoint.url) == (user, password, url)


@given(
    st.text(st.characters(min_codepoint=33, exclude_categories=["C", "Z"]), min_size=1, max_size=20)
)
def test_any_visible_password_round_trips_raw(password):
    table = io.StringIO()
    csv.writer(table).writerows(
        [["ip", "port", "user", "pass"], ["127.0.0.1", 80, "ann", password]]
    )
    for text in (table.getvalue(), f"127.0.0.1:80:ann:{password}", f"ann:{password}:127.0.0.1:80"):
        assert [each.password for each in parsed(text)] == [password]


@given(
    st.sampled_from(["{u}:{w}@{h}:{p}", "{h}:{p}:{u}:{w}", "{u}:{w}:{h}:{p}", "socks5://{h}:{p}"]),
    st.fixed_dictionaries(
        {
            "h": st.sampled_from(["127.0.0.1", "127.0.0.256", "127.0.0.01", "gw.test", "GW.test"]),
            "p": st.sampled_from(["0", "80", "080", "65535", "65536"]),
            "u": st.sampled_from(["ann", "ann.lee", "12", "a-{session}"]),
            "w": st.text("a1.%:", max_size=6),
        }
    ),
)
@settings(max_examples=300)
def test_shortcut_for_plain_lines_changes_nothing(layout, parts):
    def outcome(text):
        try:
            return [(each, each.label) for each in parsed(text)]
        except ConfigError as error:
            return str(error)

    line = layout.format_map(parts)
    assert outcome(line) == outcome(line + " # the long way round")


PIECES = [*'{}[]",;:@#\n\r\t\0 ', "127.0.0.1", "80", "host", "port", "proxy", "tags", "://", "null"]
PIECES += ["socks5", "socks", "http", "type", "direct", "DE"]


@settings(max_examples=1000)
@given(st.binary() | st.lists(st.sampled_from(PIECES)).map(lambda pieces: "".join(pieces).encode()))
def test_any_bytes_give_endpoints_or_our_error(data):
    with suppress(ConfigError):
        for endpoint in reader.parse(data, "http", None).endpoints():
            assert parse_url(endpoint.url) == endpoint
