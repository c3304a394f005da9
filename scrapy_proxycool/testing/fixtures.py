"""Enabled by `pytest_plugins = ["scrapy_proxycool.testing"]`."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from .lab import Lab


@pytest.fixture
def proxycool_lab() -> Iterator[Lab]:
    """A running lab with four healthy proxies."""
    with Lab() as lab:
        yield lab
