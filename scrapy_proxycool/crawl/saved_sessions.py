"""Keeps sessions in JOBDIR. They belong to the job, and not to a store that other jobs share."""

from __future__ import annotations

import json
from pathlib import Path

from ..core.pool import SavedSession
from ..core.values import ConfigError
from .driver import Driver

FILE_NAME = "proxycool-sessions.json"
FORMAT_VERSION = 1


class SavedSessions:
    def __init__(self, jobdir: str, driver: Driver) -> None:
        self._path, self._pool = Path(jobdir, FILE_NAME), driver.pool
        if self._path.exists():
            self._pool.resume_sessions(self._load(), driver.now())

    def save(self, reason: str) -> None:
        sessions = self._pool.saved_sessions()
        if reason == "finished":  # no flow is left, so none should keep the next run's waiting
            sessions = [each._replace(sites=[]) for each in sessions if not each.lost]
        if not sessions:
            self._path.unlink(missing_ok=True)
            return
        saved = {"format": FORMAT_VERSION, "sessions": [each._asdict() for each in sessions]}
        draft = self._path.with_suffix(".tmp")
        draft.write_text(json.dumps(saved), encoding="utf-8")
        draft.replace(self._path)

    def _load(self) -> list[SavedSession]:
        try:
            saved = json.loads(self._path.read_bytes())
            if saved["format"] == FORMAT_VERSION:
                return [SavedSession(**fields) for fields in saved["sessions"]]
            why = f"its format is not this release's {FORMAT_VERSION}"
        except OSError as error:
            why = str(error.strerror)
        except (ValueError, TypeError, KeyError):
            why = "it is damaged"
        raise ConfigError(
            f"{self._path} cannot be read: {why}. Move it away to start every session afresh"
        )
