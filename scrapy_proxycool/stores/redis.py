"""The store for a fleet. Only Redis's own clock is read, so the workers' clocks do not matter."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..core.states import Key, State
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

TIMEOUT = 2.0
FEED_LENGTH = 10_000
BATCH = 1000

# Which incarnation of the data was read, and how far into its feed of changed keys.
_Cursor = tuple[str, str]


class RedisStore(Store):
    def __init__(self, url: str, namespace: str) -> None:
        try:
            self._redis: Any = redis.Redis.from_url(
                url,
                decode_responses=True,
                socket_timeout=TIMEOUT,
                socket_connect_timeout=TIMEOUT,
                retry=Retry(NoBackoff(), 0),
            )
            self._redis.connection_pool.make_connection()  # checks the options; connects to nothing
        except (TypeError, ValueError, redis.RedisError):
            raise ConfigError("it is not a valid Redis URL") from None
        self._prefix = f"proxycool:{namespace}:"
        self._feed = f"{self._prefix}feed"
        self._epoch = f"{self._prefix}epoch"

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            raise StoreError(f"Redis: {type(error).__name__}") from None

    def write(self, write: Write) -> Record:
        name = f"{self._prefix}record:{key_text(write.key)}"

        def attempt(pipe: Any) -> Record:
            record, text = apply(write, pipe.get(name), _seconds(pipe.time()))
            pipe.multi()
            if text is not None:
                pipe.set(name, text, ex=KEEP_FOR)
                pipe.xadd(self._feed, {"name": name}, maxlen=FEED_LENGTH)
                pipe.expire(self._feed, KEEP_FOR)
            return record

        with self._errors():
            record: Record = self._redis.transaction(attempt, name, value_from_callable=True)
        return record

    def read(self, since: _Cursor | None = None) -> tuple[list[Record], _Cursor, bool]:
        with self._errors():
            if since is not None:
                pipe = self._redis.pipeline().get(self._epoch)
                epoch, news = pipe.xrange(self._feed, f"({since[1]}", count=FEED_LENGTH).execute()
                # A new epoch means that Redis lost its data; a full feed, that we fell behind.
                if epoch == since[0] and len(news) < FEED_LENGTH:
                    names = list({fields["name"] for _, fields in news})
                    return self._records(names), (epoch, news[-1][0]) if news else since, False
            return self._read_all()

    def _read_all(self) -> tuple[list[Record], _Cursor, bool]:
        pipe = self._redis.pipeline()
        pipe.set(self._epoch, f"{FORMAT_VERSION} {uuid.uuid4().hex}", nx=True, ex=KEEP_FOR)
        _, epoch, newest = pipe.get(self._epoch).xrevrange(self._feed, count=1).execute()
        version = epoch.partition(" ")[0]
        if version != str(FORMAT_VERSION):
            raise ConfigError(
                f"Redis holds format {version!r}; this release reads {FORMAT_VERSION}"
            )
        records = self._records(self._scan("record"))
        pipe.expire(self._epoch, KEEP_FOR)
        for record in records:
            if record.state is State.DISABLED:  # nothing else would ever touch it again
                pipe.expire(f"{self._prefix}record:{key_text(record.key)}", KEEP_FOR)
        pipe.execute()
        return records, (epoch, newest[0][0] if newest else "0-0"), True

    def _scan(self, kind: str) -> list[str]:
        return list(set(self._redis.scan_iter(f"{self._prefix}{kind}:*", count=BATCH)))

    def _records(self, names: list[str]) -> list[Record]:
        records = []
        for batch in _batches(names):
            time, texts = self._redis.pipeline().time().mget(batch).execute()
            records += [decode(text, _seconds(time)) for text in texts if text is not None]
        return records

    def add_counts(self, counts: Counts) -> None:
        pipe = self._redis.pipeline()
        for key, named in counts.items():
            name = f"{self._prefix}counts:{key_text(key)}"
            for counter, count in named.items():
                pipe.hincrby(name, counter, count)
            pipe.expire(name, KEEP_FOR)
        with self._errors():
            pipe.execute()

    def counts(self) -> dict[Key, dict[str, int]]:
        counts = {}
        with self._errors():
            for batch in _batches(self._scan("counts")):
                pipe = self._redis.pipeline(transaction=False)
                for name in batch:
                    pipe.hgetall(name)
                for name, named in zip(batch, pipe.execute(), strict=True):
                    key = text_key(name.removeprefix(f"{self._prefix}counts:"))
                    counts[key] = {counter: int(count) for counter, count in named.items()}
        return counts

    def now(self) -> float:
        with self._errors():
            return _seconds(self._redis.time())

    def close(self) -> None:
        self._redis.close()


def _seconds(time: tuple[int, int]) -> float:
    return time[0] + time[1] / 1e6


def _batches(names: list[str]) -> Iterator[list[str]]:
    remaining = iter(names)
    while batch := list(islice(remaining, BATCH)):
        yield batch
