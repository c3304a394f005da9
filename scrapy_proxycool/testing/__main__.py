"""Runs a `scrapy` command with the lab's proxies in place of the project's."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path

from ..core.endpoint import COUNTRY
from .crawl import lab_settings
from .lab import Lab


def main() -> int:
    parser = argparse.ArgumentParser("python -m scrapy_proxycool.testing", description=__doc__)
    parser.add_argument("--pages", type=Path, help="a folder of saved pages, laid out by URL path")
    parser.add_argument("--tag", action="append", default=[], help="give the proxies this tag too")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="for example: check")
    options = parser.parse_args()
    if not options.command:
        parser.error("name a scrapy command, such as check")
    if options.pages and not options.pages.is_dir():
        parser.error(f"{options.pages} is not a folder")
    with Lab(pages=options.pages) as lab:
        # Each takes any country, since a list that is not read may be what names them.
        urls = [url.replace("@", f"{COUNTRY}@") for url in lab.proxy_urls]
        settings = lab_settings([{"url": u, "tags": options.tag, "country": "us"} for u in urls])
        settings["PROXYCOOL_STAND_INS"] = json.dumps(settings["PROXYCOOL_STAND_INS"])
        overrides = [f"--set={name}={value}" for name, value in settings.items()]
        return subprocess.call([sys.executable, "-m", "scrapy", *options.command, *overrides])


if __name__ == "__main__":
    sys.exit(main())
