"""Prints what the lab sees of each download handler on each minor version of Scrapy.

    python benchmarks/versions.py [--venvs FOLDER] [2.15 ...]

It fails if a request went direct, or was neither proxied nor refused with a reason.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSIONS = [f"2.{minor}" for minor in range(13, 20)]
# Beside Scrapy: each handler's library, and what the tests need, so that they can run there too.
PACKAGES = [
    *("rich", "scrapy-impersonate", "httpx[socks]", "httpx2[socks]", "Twisted[http2]"),
    *("pytest", "pytest-xdist", "hypothesis"),
]
BUILT_IN = "scrapy.core.downloader.handlers"
HANDLERS = {
    "Default": f"{BUILT_IN}.http11.HTTP11DownloadHandler",
    "HTTP/1.0": f"{BUILT_IN}.http10.HTTP10DownloadHandler",
    "HTTP/2": f"{BUILT_IN}.http2.H2DownloadHandler",
    "httpx": f"{BUILT_IN}._httpx.HttpxDownloadHandler",
    "aiohttp": f"{BUILT_IN}._aiohttp.AiohttpDownloadHandler",
    "scrapy-impersonate": "scrapy_impersonate.ImpersonateDownloadHandler",
}
ABSENT = "absent"


def setups():
    """Each row's settings, or None if the installed Scrapy has no such thing."""
    from scrapy.settings import default_settings

    for name, path in HANDLERS.items():
        present = find_spec(path.rpartition(".")[0])
        yield name, {"DOWNLOAD_HANDLERS": {"http": path, "https": path}} if present else None
    yield "No asyncio", {"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"}
    reactorless = hasattr(default_settings, "TWISTED_REACTOR_ENABLED")
    yield "No reactor", {"TWISTED_REACTOR_ENABLED": False} if reactorless else None


def observe(settings):
    from spiders import Pages

    from scrapy_proxycool.testing import Lab

    with Lab() as lab:
        urls = {scheme: lab.url(f"/{scheme}", scheme=scheme) for scheme in ("http", "https")}
        meta = {"impersonate": "chrome", "impersonate_args": {"verify": False}}
        crawl = lab.crawl(Pages, settings, urls=list(urls.values()), meta=meta)
    verdicts = []
    for scheme, url in urls.items():
        proxies = [hit.proxy for hit in lab.hits if hit.path == f"/{scheme}"]
        item = next((item for item in crawl.items if item["url"] == url), {})
        if None in proxies:
            verdicts.append("DIRECT")
        elif proxies and item.get("status") == 200:
            verdicts.append("proxied")
        elif not proxies and (item.get("error") == "CannotCarry" or "ConfigError: " in crawl.log):
            verdicts.append("refused")
        else:
            verdicts.append("FAILED")
    return " / ".join(dict.fromkeys(verdicts))


def column(folder, version):
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        venv.create(folder, with_pip=True)
        install = [python, "-m", "pip", "install", "-q", f"Scrapy~={version}.0", *PACKAGES]
        subprocess.run(install, check=True)
        ready.touch()
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests" / "support")])
    environment["NO_PROXY"] = "127.0.0.1"  # which must make no difference
    return json.loads(subprocess.check_output([python, __file__, "--here"], env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("versions", nargs="*", default=VERSIONS)
    parser.add_argument("--venvs", type=Path, default=Path(tempfile.gettempdir(), "venvs"))
    parser.add_argument("--here", action="store_true", help="only this Python's Scrapy, as JSON")
    options = parser.parse_args()
    if options.here:
        print(json.dumps({name: observe(each) if each else ABSENT for name, each in setups()}))
        return 0
    columns = [column(options.venvs / version, version) for version in options.versions]
    print("| Handler |", " | ".join(options.versions), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(each[name] for each in columns), "|")
    cells = {word for each in columns for cell in each.values() for word in cell.split(" / ")}
    return int(not cells <= {"proxied", "refused", ABSENT})


if __name__ == "__main__":
    sys.exit(main())
