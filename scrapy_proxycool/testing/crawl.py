"""A crawl in a process of its own, since a reactor cannot be started twice."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from itemadapter import ItemAdapter
from scrapy import Spider
from scrapy import signals as scrapy_signals
from scrapy.utils.project import get_project_settings

from .. import signals
from ..core.states import Transition
from ..doors.settings import crawler_process

# Imports make no garbage, so collecting it meanwhile would only slow every test.
_CHILD = (
    "import gc, sys; gc.disable(); from scrapy_proxycool.testing.crawl import main; "
    "gc.freeze(); gc.enable(); main(sys.argv[1])"
)


def lab_settings(proxies: list[Any], own: Collection[str] = ()) -> dict[str, Any]:
    """What replaces a project's proxies, and keeps the lab out of its store and cache.

    A test whose `own` settings name a list arranges the pool for itself.
    """
    pool: dict[str, Any] = {"PROXYCOOL_STAND_INS": proxies}
    if "PROXYCOOL_PROXIES" in own or "PROXYCOOL_SOURCE" in own:
        pool = {"PROXYCOOL_STAND_INS": "", "PROXYCOOL_PROXIES": proxies, "PROXYCOOL_SOURCE": ""}
    return {**pool, "PROXYCOOL_STORE": "", "HTTPCACHE_ENABLED": False}


class Crawl:
    """After `wait`: `items` (as dicts), `stats`, `transitions`, `log` and `returncode`."""

    def __init__(
        self,
        spider: type[Spider],
        proxies: list[str],
        settings: Mapping[str, Any],
        arguments: Mapping[str, Any],
    ) -> None:
        self.items: list[dict[str, Any]] = []
        self.stats: dict[str, Any] = {}
        self.transitions: list[Transition] = []
        self.log = ""
        self.returncode: int | None = None
        self._folder = tempfile.TemporaryDirectory(prefix="proxycool-lab-")
        self._path = Path(self._folder.name)
        job = (spider, {**lab_settings(proxies, settings), **settings}, dict(arguments))
        (self._path / "job").write_bytes(pickle.dumps(job))
        with (self._path / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _CHILD, self._folder.name],
                stdout=log,
                stderr=log,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
        self.pid = self._process.pid

    def interrupt(self) -> None:
        """Press Ctrl-C once."""
        self._process.send_signal(signal.SIGINT)

    def kill(self) -> None:
        self._process.kill()
        self.wait()

    def wait(self, timeout: float | None = 120) -> Crawl:
        if self.returncode is not None:
            return self
        try:
            self.returncode = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise TimeoutError(f"the crawl took over {timeout}s:\n{self.log[-4000:]}") from None
        self.log = (self._path / "log").read_text(errors="replace")
        if (result := self._path / "result").exists():
            self.items, self.stats, self.transitions = pickle.loads(result.read_bytes())
        self._folder.cleanup()
        return self


def main(folder: str) -> None:
    spider, overrides, arguments = pickle.loads(Path(folder, "job").read_bytes())
    settings = get_project_settings()
    if not any("scrapy_proxycool" in str(addon) for addon in settings.getdict("ADDONS")):
        settings["ADDONS"]["scrapy_proxycool.Addon"] = 500
    settings.setdict({"TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False}, "project")
    settings.setdict(overrides, "cmdline")
    items, transitions = [], []

    def keep_item(item: Any) -> None:
        items.append(ItemAdapter(item).asdict())

    def keep_transition(transition: Transition) -> None:
        transitions.append(transition)

    process = crawler_process(settings)
    crawler = process.create_crawler(spider)
    crawler.signals.connect(keep_item, scrapy_signals.item_scraped)
    crawler.signals.connect(keep_transition, signals.state_changed)
    process.crawl(crawler, **arguments)
    process.start()
    stats = crawler.stats.get_stats()
    Path(folder, "result").write_bytes(pickle.dumps((items, stats, transitions)))
    sys.exit("finish_reason" not in stats)
