"""What the actions share: finding a spider's settings, opening the store, and printing."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from scrapy import Spider
from scrapy.commands import ScrapyCommand
from scrapy.crawler import Crawler
from scrapy.settings import Settings

from ..config import Config
from ..core.outcome import printable
from ..core.values import ConfigError, check_names, located
from ..stores import is_file, open_store
from ..stores.base import Store
from ..stores.labelled import for_command

_COLOURS = {
    "eligible": "green",
    "working": "green",
    "cooling": "yellow",
    "refused": "yellow",
    "disabled": "red",
    "failed": "red",
}


def load_spider(command: ScrapyCommand, name: str | None) -> type[Spider]:
    if name is None:
        return Spider
    assert command.crawler_process
    loader = command.crawler_process.spider_loader
    if not loader.list():
        raise ConfigError("no spiders were found; run this inside a Scrapy project")
    check_names([name], loader.list(), "spider")
    return loader.load(name)


def settings_of(command: ScrapyCommand, spider: type[Spider]) -> Settings:
    """The settings as a crawl would have them, add-ons applied."""
    crawler = Crawler(spider, command.settings)
    crawler.addons.load_settings(crawler.settings)
    return crawler.settings


def config_of(command: ScrapyCommand, name: str | None) -> Config:
    spider = load_spider(command, name)
    return Config(settings_of(command, spider), spider)


@contextmanager
def existing_store(config: Config) -> Iterator[Store]:
    with _existing(config.store, config.namespace, "PROXYCOOL_STORE") as store:
        with suppress(ConfigError):  # the list only labels what no crawl has labelled yet
            config.load_files()
        config.endpoints()
        yield for_command(store, config.labels)


def existing_record(config: Config) -> AbstractContextManager[Store]:
    """The store that holds the lost pages."""
    setting = "JOBDIR" if config.jobdir else "PROXYCOOL_STORE"
    return _existing(config.record, config.namespace, setting)


@contextmanager
def _existing(location: str | None, namespace: str, setting: str) -> Iterator[Store]:
    if not location:
        raise ConfigError("there is no store: set PROXYCOOL_STORE or JOBDIR, here too with -s")
    with located(setting):
        if is_file(location) and not Path(location).exists():
            raise ConfigError(f"{location} does not exist; a crawl creates it")
        store = open_store(location, namespace)
    with closing(store):
        yield store


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    table.columns[0].no_wrap = True
    for row in rows:
        # Text, or rich would read "[red]" in a cell as markup.
        cells = ["" if cell is None else printable(str(cell), 2000) for cell in row]
        table.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in cells))
    Console(width=None if sys.stdout.isatty() else 250).print(table)
