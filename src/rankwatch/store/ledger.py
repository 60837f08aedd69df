"""Which IPM logs have been taken, so that a restart takes none again."""

import os
import sqlite3
import time
from collections.abc import Collection
from pathlib import Path

from rankwatch.records.errors import RankwatchError

LEDGER_VERSION = 1

_DAY_SECONDS = 86_400
_FORGET_DAYS = 30  # a folder that is unmounted for a while must not be taken anew

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT NOT NULL, run TEXT, seen_day INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS files_by_run ON files (run);
PRAGMA user_version = {LEDGER_VERSION};
"""


class Ledger:
    """A file's stamp changes with its content. Its run is null until it has been whole."""

    def __init__(self, path: Path) -> None:
        try:
            self._database = sqlite3.connect(path, check_same_thread=False)
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version > LEDGER_VERSION:
                raise RankwatchError(f"{path} has format {version}, and this release reads {LEDGER_VERSION}")
            self._database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise RankwatchError(f"cannot open {path}: {error}; without it every log would be taken again") from None

    def stamps(self) -> dict[Path, str]:
        return {
            Path(os.fsdecode(path)): stamp for path, stamp in self._database.execute("SELECT path, stamp FROM files")
        }

    def has_run(self, run: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM files WHERE run = ?", (run,)).fetchone())

    def note(self, path: Path, stamp: str, run: str | None) -> None:
        with self._database:
            self._database.execute(
                "INSERT INTO files VALUES (?, ?, ?, ?) ON CONFLICT (path) DO UPDATE "
                "SET stamp = excluded.stamp, run = coalesce(excluded.run, run), seen_day = excluded.seen_day",
                (bytes(path), stamp, run, _today()),
            )

    def forget_all_but(self, present: Collection[Path]) -> None:
        """Forgets the files that have been gone for long."""
        with self._database:
            rows = [(_today(), bytes(path)) for path in present]
            self._database.executemany("UPDATE files SET seen_day = ?1 WHERE path = ?2 AND seen_day != ?1", rows)
            self._database.execute("DELETE FROM files WHERE seen_day < ?", (_today() - _FORGET_DAYS,))


def _today() -> int:
    return int(time.time() // _DAY_SECONDS)
