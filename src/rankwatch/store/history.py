"""A node's alerts and job ends, in SQLite."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from rankwatch.records.alert import Alert
from rankwatch.records.entries import KINDS, TOPICS, Entry, identity
from rankwatch.records.errors import RankwatchError

HISTORY_NAME = "history.sqlite"
HISTORY_VERSION = 1

_DAY_SECONDS = 86_400

# There is no write-ahead log, because a reader of one needs the right to write beside it.
_SCHEMA = f"""
BEGIN;
CREATE TABLE entries (
    topic TEXT NOT NULL, key TEXT NOT NULL, job_id TEXT NOT NULL, uid INTEGER, time REAL NOT NULL,
    open INTEGER NOT NULL, message TEXT NOT NULL, PRIMARY KEY (topic, key)
);
CREATE INDEX entries_by_job ON entries (job_id);
CREATE INDEX entries_by_time ON entries (time);
CREATE INDEX entries_by_user ON entries (uid, time);
CREATE INDEX open_entries ON entries (open) WHERE open;
PRAGMA user_version = {HISTORY_VERSION};
COMMIT;
"""
_EVICT = """
DELETE FROM entries WHERE rowid IN (
    SELECT rowid FROM entries WHERE uid IS ?1 ORDER BY time LIMIT (SELECT 1 + count(*) / 4 FROM entries WHERE uid IS ?1)
)
"""


class History:
    """Each use opens the file anew, so that it recovers from a full disk, and from being moved aside."""

    def __init__(self, state: Path) -> None:
        self.path = state.absolute() / HISTORY_NAME

    def add(self, entries: Iterable[Entry], days: float, max_bytes: float) -> None:
        """Past its size, the user with the most entries loses the oldest, so that no one can push out another's."""
        now = time.time()
        with self._opened("rwc") as database, database:
            database.execute("DELETE FROM entries WHERE time < ?", (now - days * _DAY_SECONDS,))
            database.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", (_row(e, now) for e in entries))
            database.execute(f"PRAGMA user_version = {HISTORY_VERSION}")  # so that with no entry it still has to write
            while _used_bytes(database) > max_bytes and (
                heaviest := database.execute("SELECT uid FROM entries GROUP BY uid ORDER BY count(*) DESC").fetchone()
            ):
                database.execute(_EVICT, heaviest)

    def of_job(self, job_id: str) -> list[Entry]:
        return [entry for _, entry in self._select("job_id = ? ORDER BY time, rowid", job_id)]

    def latest(self, kind: type[Entry], count: int) -> list[Any]:
        where = "+topic = ? AND NOT open ORDER BY time DESC, rowid DESC LIMIT ?"
        return [entry for _, entry in reversed(self._select(where, TOPICS[kind], count))]

    def left_open(self) -> list[Alert]:
        """The alerts that a killed daemon had open, closed at the time when it last wrote of them."""
        return [
            msgspec.structs.replace(alert, state="closed", end=round(max(seen, alert.start), 3))
            for seen, alert in self._select("open")
        ]

    def _select(self, where: str, *values: object) -> list[tuple[float, Any]]:
        with self._opened("rw") as database:  # SQLite reads only, where it may not write
            rows = database.execute(f"SELECT time, topic, message FROM entries WHERE {where}", values)
            return [(at, msgspec.json.decode(text, type=KINDS[topic])) for at, topic, text in rows if topic in KINDS]

    @contextmanager
    def _opened(self, mode: str) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(f"{self.path.as_uri()}?mode={mode}", uri=True)) as database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > HISTORY_VERSION:
                    raise RankwatchError(
                        f"{self.path} has format {version}, and this release reads {HISTORY_VERSION}; upgrade rankwatch"
                    )
                if not version:
                    database.executescript(_SCHEMA)
                yield database
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise RankwatchError(f"{self.path}: {error}") from None


def _row(entry: Entry, now: float) -> tuple[object, ...]:
    is_open = isinstance(entry, Alert) and entry.state == "open"
    message = msgspec.json.encode(entry).decode()
    return TOPICS[type(entry)], identity(entry), entry.job_id, entry.uid, now, is_open, message


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)
