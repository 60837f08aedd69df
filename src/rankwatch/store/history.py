"""A node's or a judge's alerts and job ends, in SQLite."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from rankwatch.policy.privacy import Viewer
from rankwatch.records.alert import Alert, AlertState
from rankwatch.records.entries import KINDS, TOPICS, Entry, identity
from rankwatch.records.errors import RankwatchError
from rankwatch.records.job_list import Grouping, JobFilter, JobRow, JobTotal
from rankwatch.records.profile import JobEnd
from rankwatch.store import job_index, job_search
from rankwatch.store.database import Database, Schema

HISTORY_NAME = "history.sqlite"
HISTORY_VERSION = 2

_DAY_SECONDS = 86_400
_EVICT_EVERY = 50  # entries
_PAGE_ROWS = 200  # so that no reader holds the file's lock, or much memory, for long

_Rows = Mapping[tuple[str, str], bytes | None]


def _upgrade_to_2(database: sqlite3.Connection) -> None:
    for statement in (
        "CREATE INDEX entries_by_topic ON entries (topic, time)",
        "CREATE TABLE checkpoint (kind TEXT NOT NULL, name TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (kind, name))",
        *job_index.STATEMENTS,
    ):
        database.execute(statement)
    rows = database.execute("SELECT topic, key, message FROM entries WHERE +topic != 'fault' ORDER BY rowid")
    for topic, key, text in rows:
        # One spoilt entry must not cost all the others.
        with suppress(msgspec.DecodeError, UnicodeDecodeError, KeyError):
            if not isinstance(entry := msgspec.json.decode(text, type=KINDS[topic.decode()]), Alert):
                job_index.refresh(database, job_index.index_entry(database, key.decode(), entry))


_SCHEMA = Schema(
    HISTORY_VERSION,
    (
        """CREATE TABLE entries (
    topic TEXT NOT NULL, key TEXT NOT NULL, job_id TEXT NOT NULL, uid INTEGER, time REAL NOT NULL,
    open INTEGER NOT NULL, message TEXT NOT NULL, PRIMARY KEY (topic, key)
)""",
        "CREATE INDEX entries_by_job ON entries (job_id)",
        "CREATE INDEX entries_by_time ON entries (time)",
        "CREATE INDEX entries_by_user ON entries (uid, time)",
        "CREATE INDEX open_entries ON entries (open) WHERE open",
    ),
    "SELECT topic, e.key, e.job_id, e.uid, time, open, message, verdict "
    "FROM entries e, jobs, job_hosts, job_ends, job_days, checkpoint LIMIT 0",
    (_upgrade_to_2,),
)
_EVICT = """
DELETE FROM entries WHERE rowid IN (
    SELECT rowid FROM entries WHERE uid IS ?1 ORDER BY time
    LIMIT (SELECT min(1 + count(*) / 4, 10000) FROM entries WHERE uid IS ?1)
)
"""
_RANKS_OF_RUN = """
SELECT json_extract(message, '$.profile.ranks') FROM entries
WHERE job_id = ? AND +topic = 'job.end' AND +uid = ? AND json_extract(message, '$.run') = ? ORDER BY rowid DESC
"""


class PastFault(msgspec.Struct, frozen=True, gc=False):
    """As much of an alert as a job's end needs. A job's end can be read as one too, for its `run`."""

    start: float
    end: float | None
    lost_seconds: float
    id: str = ""
    run: str | None = None


@dataclass(slots=True)
class Past:
    """What a daemon takes over from those before it."""

    alerts: list[Alert] = field(default_factory=list)  # the latest that closed
    ends: list[JobEnd] = field(default_factory=list)
    left_open: list[Alert] = field(default_factory=list)
    uncounted: dict[tuple[int, str | None], list[PastFault]] = field(default_factory=dict)  # by uid and run


class History:
    def __init__(self, state: Path, repaired: Callable[[str], None] = lambda _: None) -> None:
        self.database = Database(state / HISTORY_NAME, _SCHEMA, repaired)
        self.path = self.database.path

    def add(self, entries: Iterable[Entry], days: float, max_bytes: float, others: _Rows | None = None) -> int:
        """Past its size, the user with the most entries loses the oldest, so that no one can push out another's.

        Returns how many went for that reason. `others` change a judge's checkpoint in the same transaction, by kind and
        name. None deletes a row of that, or the entry with that topic and key.
        """
        now, entries = time.time(), list(entries)

        def insert(database: sqlite3.Connection) -> int:
            database.execute("DELETE FROM entries WHERE time < ?", (now - days * _DAY_SECONDS,))
            for key, value in (others or {}).items():
                if key[0] in KINDS:
                    database.execute("DELETE FROM entries WHERE topic = ? AND key = ?", key)
                elif value is None:
                    database.execute("DELETE FROM checkpoint WHERE kind = ? AND name = ?", key)
                else:
                    database.execute("REPLACE INTO checkpoint VALUES (?, ?, ?)", (*key, value))
            evicted, changed = 0, set[int]()
            for count, entry in enumerate(entries, 1):
                changed.update(_insert(database, entry, now))
                if count % _EVICT_EVERY == 0:  # the file never shrinks, so it must not grow far past its limit
                    evicted += _evict(database, max_bytes)
            job_index.refresh(database, changed)
            database.execute(f"PRAGMA user_version = {HISTORY_VERSION}")  # so that with no entry it still has to write
            return evicted + _evict(database, max_bytes)

        return self.database.write(insert)

    def of_job(self, job_id: str) -> list[Entry]:
        rows = self.database.read(lambda database: _select(database, "job_id = ? ORDER BY time, rowid", job_id))
        return [entry for _, entry in rows]

    def alerts_since(self, moment: float, uid: int | None = None) -> list[Alert]:
        """An alert that was stored without `job_ranks` gets it from its job's end. `uid` selects one owner's alerts."""
        where = "topic = 'fault' AND time >= ?1 AND (?2 IS NULL OR uid = ?2) ORDER BY time, rowid"

        def read(database: sqlite3.Connection) -> list[Alert]:
            rows = _select(database, where, moment, uid)
            return [alert if alert.job_ranks else _with_job_ranks(database, alert) for _, alert in rows]

        return self.database.read(read)

    def stored_json(
        self, viewer: Viewer, job_id: str | None, alerts_since: float | None
    ) -> Iterator[tuple[str, bytes]]:
        """The topic and the message of each entry that the viewer may see, without decoding it."""
        tests: dict[str, object] = {} if job_id is None else {"job_id = ?": job_id}
        tests |= {} if viewer.sees_all else {"+uid = ?": viewer.uid}
        tests |= {} if alerts_since is None else {"+topic = ?": TOPICS[Alert], "+time >= ?": alerts_since}
        where = " AND ".join([*tests, "rowid > ?"])
        select = f"SELECT rowid, topic, message FROM entries WHERE {where} ORDER BY rowid LIMIT {_PAGE_ROWS}"

        def page(after: int) -> list[tuple[int, bytes, bytes]]:
            return self.database.read(lambda database: database.execute(select, (*tests.values(), after)).fetchall())

        last = 0
        while rows := page(last):
            last = rows[-1][0]
            yield from ((topic.decode(), message) for _, topic, message in rows)

    def jobs(self, wanted: JobFilter, viewer: Viewer) -> list[JobRow]:
        return self.database.read(lambda database: job_search.list_jobs(self._indexed(database), wanted, viewer))

    def totals(self, wanted: JobFilter, by: Grouping, viewer: Viewer) -> list[JobTotal]:
        return self.database.read(lambda database: job_search.total_jobs(self._indexed(database), wanted, by, viewer))

    def _indexed(self, database: sqlite3.Connection) -> sqlite3.Connection:
        if database.execute("PRAGMA user_version").fetchone()[0] < 2:
            raise RankwatchError(f"{self.path} has no list of jobs yet; restart its daemon or judge, which adds one")
        return database

    def take_over(self, count: int) -> Past:
        """Only for the writer, since it sets a damaged file aside."""
        return self.database.write(
            lambda database: Past(
                _latest(database, Alert, count),
                _latest(database, JobEnd, count),
                _left_open(database),
                _uncounted(database),
            )
        )

    def take_over_judge(self) -> tuple[list[Alert], dict[tuple[str, str], bytes]]:
        """The alerts that were left open, and the checkpoint. Unlike `take_over`, it reads no job's end."""

        def read(database: sqlite3.Connection) -> tuple[list[Alert], dict[tuple[str, str], bytes]]:
            rows = database.execute("SELECT kind, name, value FROM checkpoint")
            return _left_open(database), {(kind.decode(), name.decode()): value for kind, name, value in rows}

        return self.database.write(read)


def _with_job_ranks(database: sqlite3.Connection, alert: Alert) -> Alert:
    found = database.execute(_RANKS_OF_RUN, (alert.job_id, alert.uid, alert.run)).fetchone()
    return msgspec.structs.replace(alert, job_ranks=found[0]) if found else alert


def _select(database: sqlite3.Connection, where: str, *values: object) -> list[tuple[float, Any]]:
    rows = database.execute(f"SELECT time, topic, message FROM entries WHERE {where}", values)
    return [
        (at, msgspec.json.decode(text, type=kind)) for at, topic, text in rows if (kind := KINDS.get(topic.decode()))
    ]


def _latest(database: sqlite3.Connection, kind: type[Entry], count: int) -> list[Any]:
    where = "+topic = ? AND NOT open ORDER BY time DESC, rowid DESC LIMIT ?"
    return [entry for _, entry in reversed(_select(database, where, TOPICS[kind], count))]


def _left_open(database: sqlite3.Connection) -> list[Alert]:
    """The alerts that a killed daemon had open, closed at the time when it last wrote of them."""
    return [
        msgspec.structs.replace(alert, state=AlertState.CLOSED, end=round(max(seen, alert.start), 3))
        for seen, alert in _select(database, "open")
    ]


def _uncounted(database: sqlite3.Connection) -> dict[tuple[int, str | None], list[PastFault]]:
    """The alerts of the launches that have no end in the history yet."""
    faults: dict[tuple[int, str | None], list[PastFault]] = {}
    query = "SELECT topic = ?1, uid, message FROM entries WHERE +topic IN (?1, ?2) ORDER BY rowid"
    for is_alert, uid, text in database.execute(query, (TOPICS[Alert], TOPICS[JobEnd])):
        entry = msgspec.json.decode(text, type=PastFault)
        if is_alert:
            faults.setdefault((uid, entry.run), []).append(entry)
        else:
            faults.pop((uid, entry.run), None)
    return faults


def _insert(database: sqlite3.Connection, entry: Entry, now: float) -> list[int]:
    """Returns the rows of the list of jobs that are out of date."""
    topic, key = TOPICS[type(entry)], identity(entry)
    is_open = isinstance(entry, Alert) and entry.state == AlertState.OPEN
    message = msgspec.json.encode(entry).decode()
    database.execute("DELETE FROM entries WHERE topic = ? AND key = ?", (topic, key))  # REPLACE would fire no trigger
    row = topic, key, entry.job_id, entry.uid, now, is_open, message
    database.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    if isinstance(entry, Alert):
        return [] if is_open else job_index.rows_with(database, entry)
    return job_index.index_entry(database, key, entry)


def _evict(database: sqlite3.Connection, max_bytes: float) -> int:
    evicted = 0
    while _used_bytes(database) > max_bytes and (
        heaviest := database.execute("SELECT uid FROM entries GROUP BY uid ORDER BY count(*) DESC").fetchone()
    ):
        evicted += database.execute(_EVICT, heaviest).rowcount
    return evicted


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)
