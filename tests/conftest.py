import os
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings
from programs import Redis
from virtual_fleet import Fleet

pytest_plugins = ["scrapy_proxycool.testing"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip fails in CI: {report.longrepr[2]}"
    return report


@pytest.fixture
def lab(proxycool_lab):
    yield proxycool_lab
    assert [hit for hit in proxycool_lab.hits if hit.proxy is None] == [], "a request went direct"


@pytest.fixture
def redis_server(tmp_path):
    with Redis(tmp_path) as server:
        yield server


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    with closing(Fleet(tmp_path / "fleet.db", monkeypatch)) as fleet:
        yield fleet
