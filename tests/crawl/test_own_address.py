"""A real Squid tells plain http sites who its client is. The crawl warns, and `probe` shows it."""

import socketserver
import threading
from contextlib import contextmanager

from programs import Squid, scrapy
from spiders import Pages, assert_all_served, urls

from scrapy_proxycool.core.endpoint import parse_url
from scrapy_proxycool.testing import Fault, Lab

EXIT = "127.0.2.1"


class SquidElsewhere(Squid):
    def command(self):
        *command, config = super().command()
        config.write_text(f"{config.read_text()}\ntcp_outgoing_address {EXIT}\n")
        return [*command, config]


@contextmanager
def echo_site():
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n"))
            body = f"Remote: {self.client_address[0]}\r\n".encode() + head
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/"
        finally:
            server.shutdown()


def test_crawl_warns_once_of_squid_and_not_of_a_cdn(tmp_path):
    with Squid(tmp_path) as squid, Lab(proxies=1) as lab:
        lab.fail(Fault.answer(headers={"Via": "1.1 edge (squid/5.7), 1.1 varnish"}))
        proxies = [
            {"url": squid.url, "tags": ["squid"]},
            {"url": lab.proxy_urls[0], "tags": ["lab"]},
        ]
        wanted = urls(lab, 8)
        requests = [
            {"url": url, "meta": {"proxycool": {"tags": ["squid" if number > 3 else "lab"]}}}
            for number, url in enumerate(wanted)
        ]
        settings = {"PROXYCOOL_PROXIES": proxies, "CONCURRENT_REQUESTS": 1}
        crawl = lab.crawl(Pages, settings, urls=requests)
    assert_all_served(crawl, wanted)
    (warning,) = [line for line in crawl.log.splitlines() if "own address" in line]
    assert f"WARNING: {parse_url(squid.url).label} looks like Squid" in warning


def test_probe_shows_each_exit_and_who_gives_us_away(tmp_path):
    with SquidElsewhere(tmp_path) as squid, Lab(proxies=2) as lab, echo_site() as url:
        lab.fail(Fault.answer(body=b'{"origin": "127.0.2.2"}'), proxies=[0])
        lab.fail(Fault.reject_login(), proxies=[1])
        proxies = [squid.url, *lab.proxy_urls]
        probe = (
            "proxycool",
            "probe",
            url,
            "--echo",
            "-s",
            f"PROXYCOOL_PROXIES={','.join(proxies)}",
        )
        quiet = ("-s", "TELNETCONSOLE_ENABLED=0", "-s", "REMOTE_CONTROL_ENABLED=0")
        table = scrapy(*probe, *quiet, cwd=tmp_path).stdout
    rows = {cells[0]: cells for cells in map(str.split, table.splitlines()) if cells}
    transparent, discreet, locked = (rows[parse_url(proxy).label] for proxy in proxies)
    assert rows["label"][-3:] == ["exit", "transparent", "passes_on"]
    assert transparent[-3:] == [EXIT, "True", "127.0.0.1"]
    assert discreet[-2:] == ["127.0.2.2", "False"]
    assert locked[-1] == "407"
    assert "1 of 2 give this machine's own address away" in table
