"""The store for a fleet. Only Redis's own clock is read, so the workers' clocks do not matter."""

from __future__ import annotations

import json
import uuid
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..core.states import Key, State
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
    Vacancy,
    Write,
    apply,
    decode,
    decode_pace,
    is_among,
    key_text,
    text_key,
)
from .redis_errors import explain

TIMEOUT = 2.0
FEED_LENGTH = 10_000

# Each name is a sorted set of holders, scored by the microsecond at which their claims lapse.
_CLAIM = """
local claims, together = cjson.decode(ARGV[1]), ARGV[2] == '1'
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local function lapses(key, rank)
    return tonumber(redis.call('ZRANGE', key, rank, rank, 'WITHSCORES')[2])
end
local vacancies, all_free = {}, true
for i, key in ipairs(KEYS) do
    local holder, places = unpack(claims[i])
    redis.call('ZREMRANGEBYSCORE', key, 0, now)
    local holds = redis.call('ZSCORE', key, holder)
    local others = redis.call('ZCARD', key) - (holds and 1 or 0)
    local wait = (holds or others < places) and 0 or lapses(key, 0) - now
    vacancies[i], all_free = {others, wait}, all_free and wait == 0
end
for i, key in ipairs(KEYS) do
    local holder, places, seconds = unpack(claims[i])
    if seconds == 0 then
        redis.call('ZREM', key, holder)
    elseif all_free or (vacancies[i][2] == 0 and not together) then
        redis.call('ZADD', key, now + math.ceil(seconds * 1e6), holder)
        redis.call('PEXPIREAT', key, math.ceil(lapses(key, -1) / 1e3))
    end
end
return vacancies
"""

# Counters must work under the ACL of version 0.2.0, which grants neither DEL nor HDEL.
_ZERO = """
local fields = redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
    if fields[i] == ARGV[1] then redis.call('HINCRBY', KEYS[1], ARGV[1], 0 - fields[i + 1]) end
end
"""

_TAKE = """
local keys = redis.call('HRANDFIELD', KEYS[1], ARGV[1])
if #keys > 0 then redis.call('HDEL', KEYS[1], unpack(keys)) end
return keys
"""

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
        self._paces = f"{self._prefix}paces"

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            # After a failover the address leads to the new primary, but only a new connection does.
            self._redis.connection_pool.disconnect()
            raise explain(error, self._prefix) from None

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

    def cursor(self) -> _Cursor:
        pipe = self._redis.pipeline()
        pipe.set(self._epoch, f"{FORMAT_VERSION} {uuid.uuid4().hex}", nx=True, ex=KEEP_FOR)
        pipe.expire(self._epoch, KEEP_FOR).get(self._epoch).xrevrange(self._feed, count=1)
        with self._errors():
            *_, epoch, newest = pipe.execute()
        version = epoch.partition(" ")[0]
        if version != str(FORMAT_VERSION):
            raise ConfigError(
                f"Redis holds format {version!r}; this release reads {FORMAT_VERSION}"
            )
        return epoch, newest[0][0] if newest else "0-0"

    def try_writing(self) -> None:
        with self._errors():
            self._redis.expire(self._epoch, KEEP_FOR)

    def scan(self, labels: Container[str] | None = None) -> Iterator[list[Record]]:
        prefix = f"{self._prefix}record:"
        with self._errors():
            for names in self._names("record:*"):
                wanted = [name for name in names if is_among(name.removeprefix(prefix), labels)]
                records, pipe = self._records(wanted), self._redis.pipeline()
                for record in records:
                    if record.state is State.DISABLED:  # nothing else would ever touch it again
                        pipe.expire(prefix + key_text(record.key), KEEP_FOR)
                pipe.execute()
                yield records

    def news(self, since: _Cursor) -> tuple[list[Record], _Cursor] | None:
        with self._errors():
            pipe = self._redis.pipeline().get(self._epoch)
            epoch, news = pipe.xrange(self._feed, f"({since[1]}", count=FEED_LENGTH).execute()
            # A new epoch means that Redis lost its data; a full feed, that we fell behind.
            if epoch != since[0] or len(news) == FEED_LENGTH:
                return None
            names = list({fields["name"] for _, fields in news})
            return self._records(names), (epoch, news[-1][0]) if news else since

    def _names(self, pattern: str) -> Iterator[list[str]]:
        position = None
        while position != 0:
            position, names = self._redis.scan(position or 0, self._prefix + pattern, BATCH)
            yield names

    def _records(self, names: list[str]) -> list[Record]:
        if not names:
            return []
        time, texts = self._redis.pipeline().time().mget(names).execute()
        return [decode(text, _seconds(time)) for text in texts if text is not None]

    def claim(self, claims: Sequence[Claim], *, together: bool = False) -> list[Vacancy]:
        names = [f"{self._prefix}claims:{claim.name}" for claim in claims]
        terms = json.dumps([claim[1:] for claim in claims])
        with self._errors():
            answers = self._redis.eval(_CLAIM, len(names), *names, terms, int(together))
        return [Vacancy(others, wait / 1e6) for others, wait in answers]

    def write_pace(self, pace: Pace) -> None:
        pipe = self._redis.pipeline()
        pipe.xadd(self._paces, {"pace": json.dumps(pace)}, maxlen=MAX_PACES)
        with self._errors():
            pipe.expire(self._paces, KEEP_FOR).execute()

    def paces(self, since: str | None = None) -> tuple[list[Pace], str]:
        since = since or "0-0"
        with self._errors():
            entries = self._redis.xrange(self._paces, f"({since}")
        paces = (decode_pace(fields["pace"]) for _, fields in entries)
        latest = {pace.key: pace for pace in paces}
        return list(latest.values()), entries[-1][0] if entries else since

    def add_counts(self, counts: Counts, erased: Collection[Counters] = ()) -> None:
        pipe = self._redis.pipeline()
        for key, counter in erased:
            name = f"{self._prefix}counts:{key_text(key)}"
            if counter is None:
                pipe.expire(name, 0)
            else:
                pipe.eval(_ZERO, 1, name, counter)
        for key, named in counts.items():
            name = f"{self._prefix}counts:{key_text(key)}"
            for counter, count in named.items():
                pipe.hincrby(name, counter, count)
            pipe.expire(name, KEEP_FOR)
        with self._errors():
            pipe.execute()

    def counts(self, *, endpoints_only: bool = False) -> dict[Key, dict[str, int]]:
        counts = {}
        with self._errors():
            for batch in self._names("counts:* " if endpoints_only else "counts:*"):
                pipe = self._redis.pipeline(transaction=False)
                for name in batch:
                    pipe.hgetall(name)
                for name, named in zip(batch, pipe.execute(), strict=True):
                    key = text_key(name.removeprefix(f"{self._prefix}counts:"))
                    counts[key] = {counter: int(count) for counter, count in named.items()}
        return counts

    def _shelf(self, shelf: str) -> str:
        return f"{self._prefix}shelf:{shelf}"

    def shelve(self, shelf: str, changes: Mapping[str, str | None]) -> None:
        name, pipe = self._shelf(shelf), self._redis.pipeline()
        if removed := [key for key, text in changes.items() if text is None]:
            pipe.hdel(name, *removed)
        if texts := {key: text for key, text in changes.items() if text is not None}:
            pipe.hset(name, mapping=texts)
        with self._errors():
            pipe.expire(name, KEEP_FOR).execute()

    def browse(self, shelf: str) -> Iterator[dict[str, str]]:
        position = None
        with self._errors():
            while position != 0:
                position, texts = self._redis.hscan(self._shelf(shelf), position or 0, count=BATCH)
                yield texts

    def look_up(self, shelf: str, keys: Sequence[str]) -> dict[str, str]:
        with self._errors():
            texts = self._redis.hmget(self._shelf(shelf), keys) if keys else []
        return {key: text for key, text in zip(keys, texts, strict=True) if text is not None}

    def take(self, shelf: str) -> list[str]:
        with self._errors():
            return list(self._redis.eval(_TAKE, 1, self._shelf(shelf), BATCH))

    def is_bare(self, shelf: str) -> bool:
        with self._errors():
            return not self._redis.hlen(self._shelf(shelf))

    def now(self) -> float:
        with self._errors():
            return _seconds(self._redis.time())

    def close(self) -> None:
        self._redis.close()


def _seconds(time: tuple[int, int]) -> float:
    return time[0] + time[1] / 1e6
