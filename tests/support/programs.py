"""Real servers on loopback. A test that needs one skips if it is not installed."""

import os
import select
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

LOGIN = "ann:s3cr/t:pw"
QUOTED_LOGIN = "ann:s3cr%2Ft%3Apw"


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def free_port():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]


@contextmanager
def closed_port(host="127.0.0.1"):
    with socket.socket() as sock:
        sock.bind((host, 0))
        yield sock.getsockname()[1]


def find(program):
    path = shutil.which(program, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    return path or pytest.skip(f"{program} is not installed")


def scrapy(*arguments, cwd, module="scrapy"):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, text=True, timeout=120, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


class Server:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()

    def __enter__(self):
        self.process = subprocess.Popen(
            self.command(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        eventually(self.listening)
        return self

    def __exit__(self, *exc_info):
        self.process.kill()
        self.process.wait()

    def listening(self):
        assert self.process.poll() is None, f"{type(self).__name__} did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False


class Redis(Server):
    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        options = f"--bind 127.0.0.1 --port {self.port} --dir {self.folder}".split()
        return [find("redis-server"), *options, "--save", ""]


class Microsocks(Server):
    @property
    def url(self):
        return f"socks5://{QUOTED_LOGIN}@127.0.0.1:{self.port}"

    def command(self):
        user, _, password = LOGIN.partition(":")
        return [
            find("microsocks"),
            "-i",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-u",
            user,
            "-P",
            password,
        ]


class Tinyproxy(Server):
    @property
    def url(self):
        return f"http://ann:s3cret@127.0.0.1:{self.port}"

    def command(self):
        config = self.folder / f"tinyproxy-{self.port}.conf"
        config.write_text(
            f"Port {self.port}\nListen 127.0.0.1\nMaxClients 100\nBasicAuth ann s3cret\n"
        )
        return [find("tinyproxy"), "-d", "-c", config]


class Squid(Server):
    @property
    def url(self):
        return f"http://{QUOTED_LOGIN}@127.0.0.1:{self.port}"

    def command(self):
        squid = find("squid")
        # Squid drops root, and then cannot read pytest's folders.
        self.own_folder = tempfile.TemporaryDirectory()
        folder = Path(self.own_folder.name)
        folder.chmod(0o755)
        (folder / "auth").write_text(
            "#!/bin/sh\nwhile read -r user password; do\n"
            '  case "$user:$password" in ann:s3cr*t*pw) echo OK;; *) echo ERR;; esac\ndone\n'
        )
        (folder / "auth").chmod(0o755)
        (folder / "squid.conf").write_text(f"""
            http_port 127.0.0.1:{self.port}
            auth_param basic program {folder}/auth
            acl members proxy_auth REQUIRED
            http_access allow members
            visible_hostname lab
            dns_nameservers 127.0.0.1
            pid_filename none
            access_log none
            cache_log /dev/null
            cache deny all
            pinger_enable off
            max_filedescriptors 1024
        """)
        return [squid, "-N", "-n", f"lab{self.port}", "-f", folder / "squid.conf"]

    def __exit__(self, *exc_info):
        super().__exit__()
        self.own_folder.cleanup()


@contextmanager
def ipv6_relay(port):
    """A port on ::1 that leads to that port on 127.0.0.1."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
                peers = {self.request: upstream, upstream: self.request}
                while data := (source := select.select(peers, [], [])[0][0]).recv(65536):
                    peers[source].sendall(data)

    class Listener(socketserver.ThreadingTCPServer):
        address_family, daemon_threads = socket.AF_INET6, True

    with Listener(("::1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
