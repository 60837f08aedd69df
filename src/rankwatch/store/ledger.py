"""Which IPM logs have been taken, so that a restart takes none again."""

import os
import sqlite3
import time
from collections.abc import Callable, Collection
from pathlib import Path

from rankwatch.store.database import Database, Schema

LEDGER_NAME = "ipm-logs.sqlite"
LEDGER_VERSION = 1

_DAY_SECONDS = 86_400
_FORGET_DAYS = 30  # a folder that is unmounted for a while must not be taken anew

_SCHEMA = Schema(
    LEDGER_VERSION,
    (
        "CREATE TABLE files (path BLOB PRIMARY KEY, stamp TEXT NOT NULL, run TEXT, seen_day INTEGER NOT NULL)",
        "CREATE INDEX files_by_run ON files (run)",
    ),
    "SELECT path, stamp, run, seen_day FROM files LIMIT 0",
)
_NOTE = """
INSERT INTO files VALUES (?, ?, ?, ?) ON CONFLICT (path) DO UPDATE
SET stamp = excluded.stamp, run = coalesce(excluded.run, run), seen_day = excluded.seen_day
"""

_Row = tuple[bytes, str, str | None, int]


class Ledger:
    """A file's stamp changes with its content. Its run is null until it has been whole.

    The rows are also kept in memory, to fill a ledger that takes the place of a damaged or deleted one.
    """

    def __init__(self, path: Path, repaired: Callable[[str], None] = lambda _: None) -> None:
        self._rows: list[_Row] = []
        self._database = Database(path, _SCHEMA, repaired, lambda database: database.executemany(_NOTE, self._rows))

    def stamps(self) -> dict[Path, str]:
        self._rows = self._database.write(_all_rows)
        return {Path(os.fsdecode(path)): stamp for path, stamp, _, _ in self._rows}

    def has_run(self, run: str) -> bool:
        query = "SELECT 1 FROM files WHERE run = ?"
        return bool(self._database.write(lambda database: database.execute(query, (run,)).fetchall()))

    def note(self, path: Path, stamp: str, run: str | None) -> None:
        row = bytes(path), stamp, run, _today()
        self._database.write(lambda database: database.execute(_NOTE, row))
        self._rows.append(row)

    def forget_all_but(self, present: Collection[Path]) -> None:
        """Forgets the files that have been gone for long."""

        def forget(database: sqlite3.Connection) -> None:
            rows = [(_today(), bytes(path)) for path in present]
            database.executemany("UPDATE files SET seen_day = ?1 WHERE path = ?2 AND seen_day != ?1", rows)
            database.execute("DELETE FROM files WHERE seen_day < ?", (_today() - _FORGET_DAYS,))

        self._database.write(forget)


def _all_rows(database: sqlite3.Connection) -> list[_Row]:
    rows = database.execute("SELECT path, stamp, run, seen_day FROM files")
    return [(path, stamp.decode(), run and run.decode(), day) for path, stamp, run, day in rows]


def _today() -> int:
    return int(time.time() // _DAY_SECONDS)
