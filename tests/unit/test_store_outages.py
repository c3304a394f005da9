"""Stores that still answer reads, but take no writes."""

import logging
import sqlite3
from contextlib import closing

import pytest
import redis
from programs import closed_port
from virtual_fleet import proxies

from scrapy_proxycool.stores import open_store
from scrapy_proxycool.stores import sqlite as sqlite_store
from scrapy_proxycool.stores.base import StoreError


def test_locked_file_is_not_back_until_it_takes_writes(fleet, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(sqlite_store, "BUSY_TIMEOUT", 0)
    fleet.join(proxies(2), route_concurrency=2).crawl()
    with closing(sqlite3.connect(fleet.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        fleet.run(1)
        claims, sent = fleet.claims, len(fleet.sent)
        fleet.run(3)
        assert fleet.claims == claims  # each would hold up its request for the whole timeout
        assert len(fleet.sent) > sent + 50
        assert "The store is back" not in caplog.text
    fleet.run(1)
    assert "The store is back" in caplog.text
    assert fleet.claims > claims


def test_connection_to_a_demoted_redis_is_not_used_again(redis_server):
    """Only a new connection follows an address that has moved to the new primary."""
    with (
        closing(open_store(f"{redis_server.url}?client_name=crawl", "default")) as store,
        redis.Redis.from_url(redis_server.url) as admin,
        closed_port() as port,
    ):

        def connections():
            return {each["id"] for each in admin.client_list() if each["name"] == "crawl"}

        store.cursor()
        before = connections()
        admin.replicaof("127.0.0.1", port)
        with pytest.raises(StoreError, match="read-only replica"):
            store.try_writing()
        admin.replicaof("NO", "ONE")
        store.try_writing()
        assert len(before) == len(connections() - before) == 1
