"""Wrote the files beside it. They stand for what users have, so later code must never rewrite them.

It needs redis-server, and commit af4e770 (version 0.2.0) on PYTHONPATH.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import redis

import scrapy_proxycool

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "support"))

from programs import Redis, scrapy as command  # noqa: E402  # isort: skip


def first_week(name, folder, **settings):
    """Also notes what this version's crawl and commands say of the store."""
    script, result = HERE / "weekly.py", folder / "result"
    crawl = [sys.executable, script, "first", result, json.dumps(settings)]
    subprocess.run(crawl, cwd=folder, check=True)
    flags = [f"--set={key}={value}" for key, value in settings.items()]

    def status(*options):
        output = command("proxycool", "status", "--json", *options, *flags, cwd=folder).stdout
        return json.loads(output)

    pages = json.loads(result.read_text())["pages"]
    seen = {"pages": pages, "status": status(), "cost": status("--sites")["cost"]}
    (HERE / name).write_text(json.dumps(seen, indent=1) + "\n")


def write_jobdir(folder):
    first_week("jobdir.json", folder, JOBDIR="job")
    shutil.rmtree(HERE / "jobdir", ignore_errors=True)
    shutil.copytree(folder / "job", HERE / "jobdir")


def write_redis(folder):
    with Redis(folder) as server, redis.from_url(server.url) as client:
        first_week("redis.json", folder, PROXYCOOL_STORE=server.url)
        for key in client.scan_iter():
            client.persist(key)  # or the dump would be empty in thirty days
        client.save()
    shutil.copy(folder / "dump.rdb", HERE)


if __name__ == "__main__":
    package = Path(scrapy_proxycool.__file__).parent
    assert (package / "core/selection").exists(), "this is not version 0.2.0"
    with tempfile.TemporaryDirectory() as temporary:
        write_jobdir(Path(temporary))
        write_redis(Path(temporary))
