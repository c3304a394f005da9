"""`scrapy proxycool check`: every mistake that can be found without the network."""

from __future__ import annotations

import argparse
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from scrapy import Spider
from scrapy.commands import ScrapyCommand
from scrapy.settings import Settings

from ..classify.hooks import refuse_async_hooks
from ..config import PREFIX, Config, is_enabled, policies_of
from ..core.outcome import printable
from ..core.policy import READERS
from ..core.values import ConfigError, located, plain
from ..crawl.spelling import check_spelling
from ..doors.settings import component_classes
from ..lists.stand_ins import NOWHERE
from ..middleware import ProxyCoolMiddleware
from ..stores import is_file, open_store
from .common import load_spider, print_json, print_table, settings_of
from .replaced import replacements


def check(command: ScrapyCommand, opts: argparse.Namespace, *names: str) -> int:
    assert command.crawler_process
    chosen = [*names, *filter(None, [opts.spider])] or sorted(
        command.crawler_process.spider_loader.list()
    )
    if opts.no_list:
        assert command.settings
        command.settings.set("PROXYCOOL_STAND_INS", NOWHERE, "cmdline")
    results = [_check(command, load_spider(command, name)) for name in chosen or [None]]
    if opts.json:
        print_json(results)
    else:
        _show(results, with_defaults=opts.all)
    return int(any(result["error"] for result in results))


def _check(command: ScrapyCommand, spider: type[Spider]) -> dict[str, Any]:
    result: dict[str, Any] = {
        "spider": getattr(spider, "name", None),
        "error": None,
        "proxies": None,
        "policy": {},
        "warnings": [],
        "skipped": [],
    }
    try:
        with _warnings_into(result["warnings"]):
            _examine(command, spider, result)
    except ConfigError as error:
        result["error"] = str(error)
    except (ImportError, NameError) as error:
        result["error"] = f"a component cannot be loaded: {error}"
    return result


def _examine(command: ScrapyCommand, spider: type[Spider], result: dict[str, Any]) -> None:
    settings, skipped = settings_of(command, spider), result["skipped"]
    if not is_enabled(settings):
        skipped.append("everything, since PROXYCOOL_ENABLED is off")
        return
    middlewares = component_classes(settings, "DOWNLOADER_MIDDLEWARES")
    ours = [each for each in middlewares if issubclass(each, ProxyCoolMiddleware)]
    if not ours:
        if hasattr(spider, "proxycool_policy") or any(
            name.startswith(PREFIX) for name in map(str, settings)
        ):
            raise ConfigError(
                "the plugin is configured but not enabled, so requests would go direct: "
                'set ADDONS = {"scrapy_proxycool.Addon": 500}'
            )
        skipped.append("everything, since the plugin is not enabled")
        return

    config = _config_of(settings, spider, skipped)
    config.check_components(ours[0])
    check_spelling(spider, config.hooks)
    refuse_async_hooks(spider)
    result["policy"] = {
        name: {
            "value": plain(getattr(config.policies.base, name)),
            "from": config.policies.origins.get(name, "default"),
        }
        for name in READERS
    }
    assert command.settings
    with suppress(ConfigError):  # the project's values may be right only with the spider's
        result["warnings"] += replacements(policies_of(command.settings, None), config.policies)
    result["proxies"] = _count_proxies(config, skipped)
    if config.store:
        if not is_file(config.store):
            with located("PROXYCOOL_STORE"):
                open_store(config.store, config.namespace).close()
        skipped.append("the store's contents")


def _config_of(settings: Settings, spider: type[Spider], skipped: list[str]) -> Config:
    """As far as the spider's class shows it, without an instance."""
    if is_property := isinstance(getattr(spider, "proxycool_policy", None), property):
        skipped.append("proxycool_policy, which is a property")
    config = Config(settings, None if is_property else spider)
    own = (cls for cls in spider.__mro__ if not cls.__module__.startswith(("scrapy.", "builtins")))
    if any("__init__" in vars(cls) for cls in own):
        skipped.append("any policy that the spider's __init__ sets")
    return config


def _count_proxies(config: Config, skipped: list[str]) -> int | None:
    """None if not all of them can be read offline."""
    if config.stand_ins:
        config.load_endpoints()
        skipped.append("the proxies and lists, and whether they have the tags and prices to suit")
    elif remote := [source for source in config.sources if source.kind != "path"]:
        config.load_files()
        skipped += [f"{source}, which needs the network or runs code" for source in remote]
        skipped.append("whether the pool has proxies, tags and schemes to suit")
    else:
        return len(config.load_endpoints())
    return None


@contextmanager
def _warnings_into(messages: list[str]) -> Iterator[None]:
    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    logger, collector = logging.getLogger("scrapy_proxycool"), Collector(logging.WARNING)
    logger.addHandler(collector)
    try:
        yield
    finally:
        logger.removeHandler(collector)


def _show(results: list[dict[str, Any]], *, with_defaults: bool) -> None:
    """What holds for every spider that has a policy is said once."""
    details = [_details(result, with_values=not with_defaults) for result in results]
    examined = [lines for lines, result in zip(details, results, strict=True) if result["policy"]]
    shared = []
    if len(examined) > 1:
        shared = [line for line in examined[0] if all(line in lines for lines in examined)]
    if shared:
        _print("every spider:", shared)
    for result, lines in zip(results, details, strict=True):
        verdict = f"ERROR: {result['error']}" if result["error"] else "ok"
        size = "" if result["proxies"] is None else f", {result['proxies']} proxies"
        own = [line for line in lines if line not in shared]
        _print(f"{result['spider'] or 'settings'}: {verdict}{size}", own)
        if with_defaults and result["policy"]:
            rows = [(name, each["value"], each["from"]) for name, each in result["policy"].items()]
            print_table(("field", "value", "from"), rows)


def _details(result: dict[str, Any], *, with_values: bool) -> list[str]:
    return [
        *(
            f"{name} = {json.dumps(each['value'], ensure_ascii=False)}, from {each['from']}"
            for name, each in result["policy"].items()
            if with_values and each["from"] != "default"
        ),
        *(f"warning: {warning}" for warning in result["warnings"]),
        *(f"skipped: {what}" for what in result["skipped"]),
    ]


def _print(heading: str, lines: list[str]) -> None:
    print("\n  ".join(printable(line, 2000) for line in (heading, *lines)))
