"""`scrapy proxycool`. Scrapy imports this for every command, so the rest loads only when run."""

from __future__ import annotations

import argparse
import importlib
import sys

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError

from ..core.values import ConfigError
from ..stores.base import StoreError

# action: its module, its arguments, what it does
ACTIONS = {
    "check": ("check", "[SPIDER]...", "validate each spider's configuration, offline"),
    "probe": ("probe", "URL", "request URL once through each proxy"),
    "status": ("status", "", "show the stored state of each proxy and site, and the cost"),
    "history": ("operate", "LABEL", "show one proxy's stored transitions"),
    "disable": ("operate", "LABEL", "take a proxy out of service, in running crawls too"),
    "enable": ("operate", "LABEL", "let a disabled proxy come back through a probe"),
    "lost": ("lost", "", "list the pages that were given up or left unfinished"),
    "report": ("report", "", "write an HTML report"),
}


class Command(ScrapyCommand):
    requires_project = False
    default_settings = {"LOG_ENABLED": False}  # noqa: RUF012

    def syntax(self) -> str:
        lines = [f"  {name} {args}".ljust(24) + about for name, (_, args, about) in ACTIONS.items()]
        return "\n".join(["ACTION [options]", "", *lines])

    def short_desc(self) -> str:
        return "Check, probe and operate the proxy pool"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--spider", metavar="NAME", help="use this spider's settings, policy and classifier")
        add("--json", action="store_true", help="print JSON")
        add("--no-list", action="store_true", help="check: without your proxies and list files")
        add("--all", action="store_true", help="check: show the defaults too")
        add(
            "--min-working",
            type=int,
            default=1,
            metavar="N",
            help="probe: fail below N (default 1)",
        )
        add("--echo", action="store_true", help="probe: URL echoes its request; show each exit")
        add("--sites", action="store_true", help="status: only the sites and the cost, all rows")
        add("--requeue", action="store_true", help="lost: have the next run fetch them")
        add("--unsafe", action="store_true", help="lost: requeue POSTs that may have arrived, too")
        add("--forget", action="store_true", help="lost: take them off the record")
        add("--site", metavar="HOST", type=str.lower, help="lost: only this site's pages")
        add("--reason", default="disabled by an operator", help="disable: why")
        add("-o", "--output", default="report.html", metavar="FILE", help="report: where to write")

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        if not args or args[0] not in ACTIONS:
            raise UsageError(f"choose an action: {', '.join(ACTIONS)}")
        action, *arguments = args
        module, expected, _ = ACTIONS[action]
        wrong_number = not expected.endswith("...") and len(arguments) != len(expected.split())
        if wrong_number or any(argument.startswith("-") for argument in arguments):
            raise UsageError(f"expected: {action} {expected}")
        run = getattr(importlib.import_module(f"{__name__}.{module}"), action)
        try:
            self.exitcode = run(self, opts, *arguments)
        except (ConfigError, StoreError) as error:
            print(f"scrapy proxycool: {error}", file=sys.stderr)
            self.exitcode = 1
