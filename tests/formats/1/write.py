"""Wrote the files beside it. They stand for what users have, so later code must never rewrite them.

It needs redis-server, and commit 56bf1f9 (version 0.1.0) on PYTHONPATH. It was run with Scrapy
2.13.4 and then 2.19, since each lays out a JOBDIR in its own way.
"""

import json
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import redis
import scrapy

import scrapy_proxycool as proxycool
from scrapy_proxycool.errors import Attempt

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "support"))

from programs import Redis, scrapy as command  # noqa: E402  # isort: skip


def first_night(folder, **settings):
    script, result = HERE / "nightly.py", folder / "result"
    subprocess.run([sys.executable, script, "first", result, json.dumps(settings)], check=True)
    return pickle.loads(result.read_bytes())


def write_json(name, value):
    (HERE / name).write_text(json.dumps(value, indent=1) + "\n")


def describe_store(name, result, folder, **settings):
    """What this version's commands and `endpoint_status` say is in the store."""

    def ask(*arguments):
        flags = [f"--set={key}={value}" for key, value in settings.items()]
        return json.loads(command("proxycool", *arguments, "--json", *flags, cwd=folder).stdout)

    status = ask("status")
    assert {row["scope"] for row in status} >= {"endpoint", "route"}
    assert {row["state"] for row in status} >= {"eligible", "cooling", "disabled"}
    history = {label: ask("history", label) for label in result["at_end"]}
    proven = [label for label, each in result["at_end"].items() if each.proven]
    write_json(name, {"status": status, "history": history, "proven": proven})


def write_jobdir(folder):
    name = "jobdir-{}.{}".format(*scrapy.version_info)
    shutil.rmtree(HERE / name, ignore_errors=True)
    result = first_night(folder, JOBDIR=str(HERE / name))
    done = {page["url"] for page in result["pages"]}
    left = {}
    for url, request in result["scheduled"].items():
        record = request["meta"].get("_proxycool", {"attempts": [], "deferrals": 0})
        if url not in done:
            causes = [attempt[1] for attempt in record["attempts"]]
            kind = "deferred" if record["deferrals"] else "retried" if causes else "queued"
            left[url] = {"kind": kind, "causes": causes}
    assert {each["kind"] for each in left.values()} == {"queued", "deferred", "retried"}
    assert not result["errors"]
    write_json(f"{name}.json", left)


def write_sqlite(folder):
    (file := HERE / "store.sqlite3").unlink(missing_ok=True)
    result = first_night(folder, PROXYCOOL_STORE=str(file))
    describe_store("sqlite.json", result, folder, PROXYCOOL_STORE=file)
    return result


def write_redis(folder):
    with Redis(folder) as server, redis.from_url(server.url) as client:
        settings = {"PROXYCOOL_STORE": server.url, "PROXYCOOL_STORE_NAMESPACE": "nightly"}
        describe_store("redis.json", first_night(folder, **settings), folder, **settings)
        for key in client.scan_iter():
            client.persist(key)  # or the dump would be empty in thirty days
        client.save()
    shutil.copy(folder / "dump.rdb", HERE)


def write_values(result):
    status = next(each for each in result["at_end"].values() if each.state == "disabled")
    attempt = Attempt("192.0.2.1:80", proxycool.Cause.AUTH, proxycool.Phase.TUNNEL, "407", 2, True)
    errors = ("ProxyCoolError", "AttemptsExhausted", "WaitExpired", "CannotCarry")
    values = {
        **{name: list(getattr(proxycool, name)) for name in ("State", "Cause", "Phase")},
        **{name: getattr(proxycool, name)("gave up", [attempt]) for name in errors},
        "ConfigError": proxycool.ConfigError("a bad setting"),
        "status": status,
        "classes": [proxycool.Addon, proxycool.ProxyCoolMiddleware],
    }
    (HERE / "values.pickle").write_bytes(pickle.dumps(values, protocol=4))


if __name__ == "__main__":
    assert (Path(proxycool.__file__).parent / "journey.py").exists(), "this is not version 0.1.0"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_jobdir(folder)
        write_redis(folder)
        write_values(write_sqlite(folder))
