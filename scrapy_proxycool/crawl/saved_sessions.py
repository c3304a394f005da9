"""Keeps sessions in JOBDIR. They belong to the job, and not to a store that other jobs share."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

from ..core.labels import Labels
from ..core.pool import SavedSession
from ..core.values import ConfigError
from .driver import Driver

FILE_NAME = "proxycool-sessions.json"
FORMAT_VERSION = 1


class SavedSessions:
    def __init__(self, jobdir: str, driver: Driver, labels: Labels) -> None:
        self._path, self._pool, self._labels = Path(jobdir, FILE_NAME), driver.pool, labels
        if self._path.exists():
            sessions = [_renamed(each, labels.label) for each in self._load()]
            self._pool.resume_sessions(sessions, driver.now())

    def save(self, reason: str) -> None:
        sessions = [_renamed(each, self._labels.key) for each in self._pool.saved_sessions()]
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


def _renamed(session: SavedSession, rename: Callable[[str], str]) -> SavedSession:
    """The file names each login by its key, as a store does."""
    label, space, why = (session.lost or "").partition(" ")
    return session._replace(
        label=session.label and rename(session.label),
        moved_from=session.moved_from and rename(session.moved_from),
        lost=session.lost and rename(label) + space + why,
    )
