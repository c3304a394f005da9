"""The embedded store: one file, which the processes of one machine may share."""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.states import Key
from ..core.values import ConfigError
from .base import (
    BATCH,
    FORMAT_VERSION,
    KEEP_FOR,
    MAX_PACES,
    Claim,
    Counters,
    Counts,
    Pace,
    Record,
    Store,
    StoreError,
    Vacancy,
    Write,
    apply,
    decode,
    decode_pace,
    is_among,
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
# Older files lack some of these. Older versions ignore them, so the format is the same.
_ADDITIONS = {
    "TABLE claims": """(
        namespace TEXT NOT NULL, name TEXT NOT NULL, holder TEXT NOT NULL, taken REAL NOT NULL,
        lapses REAL NOT NULL, PRIMARY KEY (namespace, name, holder)) WITHOUT ROWID""",
    "TABLE paces": """(
        sequence INTEGER PRIMARY KEY AUTOINCREMENT, namespace TEXT NOT NULL, key TEXT NOT NULL,
        written REAL NOT NULL, pace TEXT NOT NULL, UNIQUE (namespace, key))""",
    "TABLE shelves": """(
        sequence INTEGER PRIMARY KEY, namespace TEXT NOT NULL, shelf TEXT NOT NULL,
        key TEXT NOT NULL, text TEXT NOT NULL, UNIQUE (namespace, shelf, key))""",
    "INDEX shelves_in_order": "ON shelves (namespace, shelf)",
}
_SHELF = "FROM shelves WHERE namespace = ? AND shelf = ?"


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
            self._check_format()
            present = {name for (name,) in self._db.execute("SELECT name FROM sqlite_master")}
            self._check_contents(has_shelves="shelves" in present)
            for addition, definition in _ADDITIONS.items():
                kind, name = addition.split()
                if name not in present:
                    self._db.execute(f"CREATE {kind} IF NOT EXISTS {name} {definition}")

    def _check_format(self) -> None:
        (application,) = self._db.execute("PRAGMA application_id").fetchone()
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if application != APPLICATION_ID:
            raise StoreError("it is another program's database")
        if version > FORMAT_VERSION:
            raise StoreError(f"its format {version} is newer than this release's {FORMAT_VERSION}")

    def _check_contents(self, *, has_shelves: bool) -> None:
        # The shelves may hold gigabytes, which no crawl should have to read before it starts.
        is_partial = has_shelves and sqlite3.sqlite_version_info >= (3, 33)
        for part in ("records", "counts", "claims", "paces") if is_partial else (1,):
            if self._db.execute(f"PRAGMA quick_check({part})").fetchone() != ("ok",):
                raise StoreError("it is damaged")
        for _ in self.scan():  # fails on a damaged record
            pass

    def _is_empty(self) -> bool:
        return not self._db.execute("SELECT 1 FROM sqlite_master").fetchone()

    def _prune(self) -> None:
        # Age counts from the newest row, so that a store left alone for months loses nothing.
        for table, keep, rows in (
            ("records", "state = 'disabled'", MAX_ROWS),
            ("counts", "0", MAX_ROWS),
            ("paces", "0", MAX_PACES),
        ):
            self._db.execute(
                f"""DELETE FROM {table} WHERE NOT {keep} AND (
                    written < (SELECT max(written) FROM {table}) - ? OR
                    written < (SELECT written FROM {table} ORDER BY written DESC
                               LIMIT 1 OFFSET ?))""",
                (KEEP_FOR, rows),
            )
        self._db.execute("DELETE FROM claims WHERE lapses <= ?", (self.now(),))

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

    def cursor(self) -> int:
        with self._errors():
            (newest,) = self._db.execute("SELECT max(sequence) FROM records").fetchone()
        return newest or 0

    def try_writing(self) -> None:
        with self._transaction():  # a real write, so that a full disk fails too; it changes nothing
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            self._db.execute(f"PRAGMA user_version = {version}")

    def scan(self, labels: Container[str] | None = None) -> Iterator[list[Record]]:
        cursor, end = 0, self.cursor()
        while cursor < end:
            records, following = self.news(cursor, labels)
            if following == cursor:
                return
            cursor = following
            yield records

    def news(self, since: int, labels: Container[str] | None = None) -> tuple[list[Record], int]:
        texts, cursor = self._after(since, "records", "record", BATCH)
        now = self.now()
        return [decode(text, now) for key, text in texts.items() if is_among(key, labels)], cursor

    def _after(self, since: int, table: str, column: str, limit: int) -> tuple[dict[str, str], int]:
        # The cursor passes other namespaces' rows too, or each poll would go over them again.
        with self._errors():
            rows = self._db.execute(
                f"""SELECT sequence, namespace, key, {column} FROM {table} WHERE sequence > ?
                    ORDER BY sequence LIMIT ?""",
                (since, limit),
            ).fetchall()
        texts = {key: text for _, namespace, key, text in rows if namespace == self._namespace}
        return texts, rows[-1][0] if rows else since

    def claim(self, claims: Sequence[Claim], *, together: bool = False) -> list[Vacancy]:
        with self._transaction():
            now = self.now()
            vacancies = [self._vacancy(claim, now) for claim in claims]
            is_off = together and any(vacancy.wait for vacancy in vacancies)
            for claim, vacancy in zip(claims, vacancies, strict=True):
                row = (self._namespace, claim.name, claim.holder)
                if not claim.seconds:
                    self._db.execute(
                        "DELETE FROM claims WHERE namespace = ? AND name = ? AND holder = ?", row
                    )
                elif not (is_off or vacancy.wait):
                    self._db.execute(
                        "INSERT OR REPLACE INTO claims VALUES (?, ?, ?, ?, ?)",
                        (*row, now, now + claim.seconds),
                    )
        return vacancies

    def _vacancy(self, claim: Claim, now: float) -> Vacancy:
        where, name = "FROM claims WHERE namespace = ? AND name = ?", (self._namespace, claim.name)
        # One from the future was taken before the clock stepped back, and could last for hours.
        self._db.execute(f"DELETE {where} AND (lapses <= ? OR taken > ?)", (*name, now, now))
        others = dict(self._db.execute(f"SELECT holder, lapses {where}", name))
        is_free = others.pop(claim.holder, None) or len(others) < claim.places
        return Vacancy(len(others), 0.0 if is_free else min(others.values()) - now)

    def write_pace(self, pace: Pace) -> None:
        with self._transaction():
            self._db.execute(
                "INSERT OR REPLACE INTO paces VALUES (NULL, ?, ?, ?, ?)",
                (self._namespace, key_text(pace.key), self.now(), json.dumps(pace)),
            )

    def paces(self, since: int | None = None) -> tuple[list[Pace], int]:
        texts, cursor = self._after(since or 0, "paces", "pace", MAX_PACES)
        return [decode_pace(text) for text in texts.values()], cursor

    def add_counts(self, counts: Counts, erased: Collection[Counters] = ()) -> None:
        now = self.now()
        with self._transaction():
            if now - self._pruned_at > PRUNE_INTERVAL:
                self._pruned_at = now
                self._prune()
            self._db.executemany(
                "DELETE FROM counts WHERE namespace = ? AND key = ? AND name = coalesce(?, name)",
                ((self._namespace, key_text(key), name) for key, name in erased),
            )
            self._db.executemany(
                """INSERT INTO counts VALUES (?, ?, ?, ?, ?) ON CONFLICT (namespace, key, name)
                   DO UPDATE SET count = count + excluded.count, written = excluded.written""",
                (
                    (self._namespace, key_text(key), name, count, now)
                    for key, named in counts.items()
                    for name, count in named.items()
                ),
            )

    def counts(self, *, endpoints_only: bool = False) -> dict[Key, dict[str, int]]:
        counts: dict[Key, dict[str, int]] = {}
        with self._errors():
            query = "SELECT key, name, count FROM counts WHERE namespace = ? AND key LIKE ?"
            pattern = "% " if endpoints_only else "%"
            for key, name, count in self._db.execute(query, (self._namespace, pattern)):
                counts.setdefault(text_key(key), {})[name] = count
        return counts

    def shelve(self, shelf: str, changes: Mapping[str, str | None]) -> None:
        where = (self._namespace, shelf)
        with self._transaction():
            self._db.executemany(
                f"DELETE {_SHELF} AND key = ?",
                ((*where, key) for key, text in changes.items() if text is None),
            )
            self._db.executemany(
                """INSERT INTO shelves VALUES (NULL, ?, ?, ?, ?)
                   ON CONFLICT (namespace, shelf, key) DO UPDATE SET text = excluded.text""",
                ((*where, key, text) for key, text in changes.items() if text is not None),
            )

    def browse(self, shelf: str) -> Iterator[dict[str, str]]:
        query = f"SELECT sequence, key, text {_SHELF} AND sequence > ? ORDER BY sequence LIMIT ?"
        after = 0
        with self._errors():
            while rows := list(self._db.execute(query, (self._namespace, shelf, after, BATCH))):
                after = rows[-1][0]
                yield {key: text for _, key, text in rows}

    def look_up(self, shelf: str, keys: Sequence[str]) -> dict[str, str]:
        query, where = f"SELECT key, text {_SHELF} AND key = ?", (self._namespace, shelf)
        with self._errors():
            return dict(row for key in keys for row in self._db.execute(query, (*where, key)))

    def take(self, shelf: str) -> list[str]:
        where = (self._namespace, shelf)
        with self._transaction():
            query = f"SELECT key {_SHELF} ORDER BY sequence LIMIT ?"
            keys = [key for (key,) in self._db.execute(query, (*where, BATCH))]
            self._db.executemany(f"DELETE {_SHELF} AND key = ?", ((*where, key) for key in keys))
        return keys

    def is_bare(self, shelf: str) -> bool:
        with self._errors():
            query = f"SELECT 1 {_SHELF} LIMIT 1"
            return not self._db.execute(query, (self._namespace, shelf)).fetchone()

    def now(self) -> float:
        return time.time()

    def close(self) -> None:
        self._db.close()
