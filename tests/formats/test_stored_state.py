"""What version 0.1.0 stored opens whole. `1/write.py` wrote the files."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import scrapy
from programs import Redis
from programs import scrapy as command
from scrapy.utils.misc import load_object

import scrapy_proxycool as proxycool
from scrapy_proxycool.core.endpoint import parse_url

FILES = Path(__file__).parent / "1"
RETIRED = "127.0.3.4"
PROXIES = [f"http://ann:night-s3cret@127.0.3.{number}:8080" for number in range(1, 5)]
OLD_LABEL = re.compile(r"([\d.]+:8080)#[0-9a-f]{8}\b")


def written(name):
    """With today's labels."""
    text = (FILES / name).read_text()
    return json.loads(OLD_LABEL.sub(lambda old: parse_url(f"ann:any@{old[1]}").label, text))


def second_night(folder, **settings):
    result = folder / "result"
    arguments = [sys.executable, FILES / "nightly.py", "second", result, json.dumps(settings)]
    crawl = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=120)
    assert crawl.returncode == 0, crawl.stderr
    result = pickle.loads(result.read_bytes())
    assert (result.get("reason"), result["errors"]) == ("finished", []), crawl.stderr
    assert not OLD_LABEL.search(crawl.stderr + repr(result))
    return result


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    """The settings that name it, and what version 0.1.0 saw in it."""
    contents = written(f"{request.param}.json")
    if request.param == "sqlite":
        yield {"PROXYCOOL_STORE": shutil.copy(FILES / "store.sqlite3", str(tmp_path))}, contents
        return
    shutil.copy(FILES / "dump.rdb", tmp_path)
    with Redis(tmp_path) as server:
        yield {"PROXYCOOL_STORE": server.url, "PROXYCOOL_STORE_NAMESPACE": "nightly"}, contents


def lasting(row):
    """A row of `status`, less what depends on the day: a pause runs down, and then ends."""
    state = "cooling" if row["state"] == "probe_allowed" else row["state"]
    return state, row["scope"], row["cause"], row["phase"], row["evidence"]


def test_a_store_opens_whole(store, tmp_path):
    settings, contents = store

    def ask(*arguments):
        flags = [f"--set={name}={value}" for name, value in settings.items()]
        flags.append(f"--set=PROXYCOOL_PROXIES={','.join(PROXIES)}")
        return json.loads(command("proxycool", *arguments, "--json", *flags, cwd=tmp_path).stdout)

    rows = {(row["label"], row["site"]): row for row in ask("status")}
    for old in contents["status"]:
        new = rows[old["label"], old["site"]]
        assert lasting(new) == lasting(old)
        assert new["counts"].items() >= old["counts"].items()

    label = next(row["label"] for row in contents["status"] if row["scope"] == "route")
    for new, old in zip(ask("history", label), contents["history"][label], strict=True):
        assert new.items() >= old.items()

    result = second_night(tmp_path, **settings)
    for label, history in contents["history"].items():
        status = result["at_start"][label]
        assert status.state == rows[label, None]["state"]
        assert status.proven == (label in contents["proven"])
        assert (status.seconds_left > 0) == (status.state == "cooling")
        own = [(row["new"], row["evidence"]) for row in history if row["site"] is None]
        assert [(each.new, each.evidence) for each in status.history] == own
    assert len(result["pages"]) == 1


def test_a_jobdir_resumes_whole(tmp_path):
    name = "jobdir-2.13" if scrapy.version_info < (2, 14) else "jobdir-2.19"
    left = written(f"{name}.json")
    result = second_night(tmp_path, JOBDIR=str(shutil.copytree(FILES / name, tmp_path / "job")))

    assert sorted(p["url"] for p in result["pages"]) == sorted([*left, "http://shop.test/new"])
    pages = {page["url"]: page for page in result["pages"]}
    for url, before in left.items():
        provenance = pages[url]["provenance"]
        assert pages[url]["note"] == url
        assert provenance["causes"] == before["causes"]
        assert provenance["attempts"] == len(before["causes"]) + 1
    assert pages["http://shop.test/basket"]["options"] == {"session": ("ann", 1), "max_attempts": 3}
    assert pages["http://shop.test/order"]["method"] == "POST"
    # The JOBDIR's own store keeps the disabled and the cooling proxy out.
    assert result["proxies"] <= {"127.0.3.1", "127.0.3.2"}


@pytest.fixture
def values():
    return pickle.loads((FILES / "values.pickle").read_bytes())


def test_pickled_values(values):
    for name in ("State", "Cause", "Phase"):
        assert {type(member) for member in values[name]} == {getattr(proxycool, name)}
    status = values["status"]
    assert repr(status)  # fails on any field that an old pickle leaves unset
    assert (status.state, status.proven, status.in_flight) == ("disabled", False, 0)
    assert (status.tags, status.seconds_left) == (frozenset(), 0)
    (transition,) = status.history
    assert isinstance(transition, proxycool.Transition)
    assert transition.endpoint.startswith(RETIRED)
    assert (transition.scope, transition.site, transition.cause) == ("endpoint", None, None)
    assert (transition.old, transition.new, transition.pause) == ("eligible", "disabled", 0)
    assert (transition.phase, transition.evidence) == ("unknown", "the contract ended")
    assert values["classes"] == [proxycool.Addon, proxycool.ProxyCoolMiddleware]


def test_pickled_errors(values):
    assert type(values["ConfigError"]) is proxycool.ConfigError
    for name in ("ProxyCoolError", "AttemptsExhausted", "WaitExpired", "CannotCarry"):
        error = values[name]
        assert (type(error), str(error)) == (getattr(proxycool, name), "gave up")
        assert error.response is None
        (attempt,) = error.attempts
        assert (attempt.endpoint, attempt.cause, attempt.phase) == (
            "192.0.2.1:80",
            "auth",
            "tunnel",
        )
        assert (attempt.evidence, attempt.seconds, attempt.charged) == ("407", 2, True)


@pytest.mark.parametrize(
    "path",
    [
        "Addon",
        "addon.Addon",
        "ProxyCoolMiddleware",
        "middleware.ProxyCoolMiddleware",
        "items.ProvenanceMiddleware",
        "commands.Command",
        "contracts.ProxiedContract",
        "contracts.PolicyContract",
        "contracts.ClassifiesContract",
    ],
)
def test_class_paths_that_settings_may_name(path):
    assert isinstance(load_object(f"scrapy_proxycool.{path}"), type)
