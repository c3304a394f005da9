"""What the common walls look like."""

from __future__ import annotations

from .webpage import WebPage


def wall_of(page: WebPage, size: int) -> str | None:
    return None
