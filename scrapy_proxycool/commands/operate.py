"""`scrapy proxycool history`, `disable` and `enable`."""

from __future__ import annotations

import argparse
import difflib
from datetime import datetime, timezone

from scrapy.commands import ScrapyCommand

from ..config import Config
from ..core.outcome import printable
from ..core.states import Key, Phase, State, Transition
from ..core.values import ConfigError
from ..stores.base import Record, Store, Write
from .common import config_of, existing_store, print_json, print_table
from .stored import stored_records


def history(command: ScrapyCommand, opts: argparse.Namespace, label: str) -> int:
    config = config_of(command, opts.spider)
    with existing_store(config) as store:
        records = stored_records(store)
        _check_label(label, config, store, records)
    entries = [
        each for key, record in records.items() if key[0] == label for each in record.history
    ]
    rows = [
        {
            "time": datetime.fromtimestamp(at, timezone.utc).isoformat(timespec="seconds"),
            "site": transition.site,
            "old": transition.old,
            "new": transition.new,
            "cause": transition.cause,
            "phase": transition.phase,
            "pause": round(transition.pause, 1),
            "evidence": transition.evidence,
        }
        for at, transition in sorted(entries, key=lambda entry: entry[0])
    ]
    if opts.json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), (row.values() for row in rows))
    else:
        print(f"{label} has never changed state")
    return 0


def disable(command: ScrapyCommand, opts: argparse.Namespace, label: str) -> int:
    return _switch(command, opts, label, State.DISABLED, printable(opts.reason))


def enable(command: ScrapyCommand, opts: argparse.Namespace, label: str) -> int:
    return _switch(command, opts, label, State.PROBE_ALLOWED, "enabled by an operator")


def _switch(
    command: ScrapyCommand, opts: argparse.Namespace, label: str, new: State, why: str
) -> int:
    config = config_of(command, opts.spider)
    with existing_store(config) as store:
        records = stored_records(store)
        _check_label(label, config, store, records)
        record = records.get((label, None))
        old = record.state if record else State.ELIGIBLE
        if changed := (old is State.DISABLED) != (new is State.DISABLED):
            transition = Transition(
                endpoint=label,
                site=None,
                old=old,
                new=new,
                cause=None,
                phase=Phase.UNKNOWN,
                evidence=why,
                pause=0.0,
            )
            store.write(Write(transition, record.level if record else 0.0, 0.0, None, "operator"))
    if opts.json:
        print_json({"label": label, "state": new if changed else old, "changed": changed})
    else:
        print(f"{label}: {old} -> {new}" if changed else f"{label} is {old}; nothing to do")
    return 0


def _check_label(label: str, config: Config, store: Store, records: dict[Key, Record]) -> None:
    known = {key[0] for key in (*records, *store.counts()) if key[0]}
    if label not in known:  # it may be listed, but not yet used
        config.load_files()
        known |= {endpoint.label for endpoint in config.endpoints()[0]}
    if label not in known:
        close = difflib.get_close_matches(label, known, n=1)
        hint = f"did you mean {close[0]}?" if close else "`scrapy proxycool status` lists them"
        raise ConfigError(f"no proxy has that label; {hint}")
