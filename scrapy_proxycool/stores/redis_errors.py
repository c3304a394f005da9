"""What Redis's refusals mean. Its own words may quote a login, so none are passed on."""

from __future__ import annotations

import re

import redis

from .base import StoreError, StoreRefused

# All that an ACL user needs. docs/guides.md lists them too.
COMMANDS = (
    *("select", "time", "multi", "exec", "watch", "unwatch", "scan", "expire"),
    *("get", "mget", "set", "hincrby", "hgetall", "xadd", "xrange", "xrevrange"),
    *("eval", "zadd", "zrem", "zcard", "zscore", "zrange", "zremrangebyscore", "pexpireat"),
    *("hset", "hdel", "hscan", "hmget", "hlen", "hrandfield"),
)

# Versions of redis-py differ in which of these have a class, and strip the code from those that do.
_CLUSTER = re.compile(r"MOVED|MovedError|AskError|CROSSSLOT|CLUSTERDOWN|[Cc]luster")
_REPLICA = re.compile(r"ReadOnlyError|READONLY")
_PERMISSION = re.compile(
    r"NoPermissionError|no permissions|executing the script|ACL failure|EXEC without MULTI"
)


def explain(error: Exception, prefix: str) -> StoreError:
    # A pipeline's error begins with the command, whose key may name any site.
    text = f"{type(error).__name__} {str(error).rpartition('caused error')[2]}"
    if isinstance(error, redis.AuthenticationError):
        return StoreRefused("Redis refused the login; check the user and password in its URL")
    if isinstance(error, redis.ResponseError) and _PERMISSION.search(text):
        grants = " ".join(f"+{command}" for command in COMMANDS)
        return StoreRefused(f"the Redis user lacks a permission; it needs ~{prefix}* {grants}")
    if isinstance(error, redis.ResponseError) and _CLUSTER.search(text):
        return StoreRefused("Redis runs as a cluster, which is not supported; use a single server")
    if isinstance(error, redis.ResponseError) and _REPLICA.search(text):
        return StoreError("Redis is a read-only replica; the URL must lead to the primary")
    return StoreError(f"Redis: {type(error).__name__}")
