"""The embedded store: one file, which the processes of one machine may share."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.states import Key
from ..core.values import ConfigError
from .base import (
    FORMAT_VERSION,
    KEEP_FOR,
    Counts,
    Record,
    Store,
    StoreError,
    Write,
    apply,
    decode,
    key_text,
    text_key,
)

APPLICATION_ID = int.from_bytes(b"PrCo", "big")
BUSY_TIMEOUT = 5.0
PRUNE_INTERVAL = 3600
MAX_ROWS = 1_000_000  # in each table; the oldest go first, and disabled endpoints never

_SCHEMA = (
    """CREATE TABLE records (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT, namespace TEXT NOT NULL, key TEXT NOT NULL,
        state TEXT NOT NULL, written REAL NOT NULL, record TEXT NOT NULL,
        UNIQUE (namespace, key))""",
    """CREATE TABLE counts (
        namespace TEXT NOT NULL, key TEXT NOT NULL, name TEXT NOT NULL, count INTEGER NOT NULL,
        written REAL NOT NULL, UNIQUE (namespace, key, name))""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class SqliteStore(Store):
    def __init__(self, path: str, namespace: str) -> None:
        self._namespace = namespace
        self._pruned_at = 0.0
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(
                path, timeout=BUSY_TIMEOUT, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"{path} cannot be opened: {error}") from None
        try:
            self._prepare()
        except StoreError as error:
            self._db.close()
            if "locked" in str(error):
                raise ConfigError(f"{path} is kept busy by another process; try again") from None
            raise ConfigError(
                f"{path} is refused and left as it is: {error}. Move it away to start afresh"
            ) from None
        # Readers then never wait for a writer. Another process may be making the same switch.
        with suppress(sqlite3.OperationalError):
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")

    def _prepare(self) -> None:
        with self._errors():
            if self._is_empty():
                with self._transaction():
                    for statement in _SCHEMA if self._is_empty() else ():
                        self._db.execute(statement)
            (application,) = self._db.execute("PRAGMA application_id").fetchone()
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if application != APPLICATION_ID:
                raise StoreError("it is another program's database")
            if version > FORMAT_VERSION:
                raise StoreError(
                    f"its format {version} is newer than this release's {FORMAT_VERSION}"
                )
            if self._db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise StoreError("it is damaged")
        self.read()

    def _is_empty(self) -> bool:
        return not self._db.execute("SELECT 1 FROM sqlite_master").fetchone()

    def _prune(self) -> None:
        # Age counts from the newest row, so that a store left alone for months loses nothing.
        for table, keep in (("records", "state = 'disabled'"), ("counts", "0")):
            self._db.execute(
                f"""DELETE FROM {table} WHERE NOT {keep} AND (
                    written < (SELECT max(written) FROM {table}) - ? OR
                    written < (SELECT written FROM {table} ORDER BY written DESC
                               LIMIT 1 OFFSET ?))""",
                (KEEP_FOR, MAX_ROWS),
            )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise StoreError(str(error)) from None
        except sqlite3.Error as error:
            raise StoreError(f"it is damaged ({error})") from None

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def write(self, write: Write) -> Record:
        where = (self._namespace, key_text(write.key))
        with self._transaction():
            query = "SELECT record FROM records WHERE namespace = ? AND key = ?"
            row = self._db.execute(query, where).fetchone()
            record, text = apply(write, row and row[0], now := self.now())
            if text is not None:
                self._db.execute(
                    "INSERT OR REPLACE INTO records VALUES (NULL, ?, ?, ?, ?, ?)",
                    (*where, record.last.new.value, now, text),
                )
        return record

    def read(self, since: int | None = None) -> tuple[list[Record], int, bool]:
        with self._errors():
            # The plus keeps the planner on the sequence, which makes an idle poll one lookup.
            rows = self._db.execute(
                "SELECT sequence, record FROM records WHERE sequence > ? AND +namespace = ?",
                (since or 0, self._namespace),
            ).fetchall()
        now = self.now()
        cursor = max((sequence for sequence, _ in rows), default=since or 0)
        return [decode(text, now) for _, text in rows], cursor, since is None

    def add_counts(self, counts: Counts) -> None:
        now = self.now()
        with self._transaction():
            if now - self._pruned_at > PRUNE_INTERVAL:
                self._pruned_at = now
                self._prune()
            self._db.executemany(
                """INSERT INTO counts VALUES (?, ?, ?, ?, ?) ON CONFLICT (namespace, key, name)
                   DO UPDATE SET count = count + excluded.count, written = excluded.written""",
                (
                    (self._namespace, key_text(key), name, count, now)
                    for key, named in counts.items()
                    for name, count in named.items()
                ),
            )

    def counts(self) -> dict[Key, dict[str, int]]:
        counts: dict[Key, dict[str, int]] = {}
        with self._errors():
            query = "SELECT key, name, count FROM counts WHERE namespace = ?"
            for key, name, count in self._db.execute(query, (self._namespace,)):
                counts.setdefault(text_key(key), {})[name] = count
        return counts

    def now(self) -> float:
        return time.time()

    def close(self) -> None:
        self._db.close()
