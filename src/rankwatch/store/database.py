"""A SQLite file with one writer, which begins a new file if the old one is damaged."""

import itertools
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from rankwatch.records.errors import RankwatchError

_WAIT_FOR_READERS_SECONDS = 1.0  # new readers are kept out meanwhile, and they wait for 5 s
_CHECK_SECONDS = 3600.0
_BYTES_A_SECOND = 256 << 20  # roughly, at which a file can be checked
_WRITE_VERSION_OFFSET = 18
# A process's connections share one lock on the file. While their reads overlapped, the writer would never get its turn.
_READING = threading.Lock()

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Schema:
    version: int
    statements: tuple[str, ...]  # of format 1
    probe: str  # a query that names every column
    upgrades: tuple[Callable[[sqlite3.Connection], None], ...] = ()  # from format 1 to 2, from 2 to 3, and so on


class DatabaseLockedError(RankwatchError):
    """Another program holds the file. Nothing was written, and a later try may succeed."""


class _DamageError(Exception):
    pass


_FAILURES = (sqlite3.Error, _DamageError, msgspec.DecodeError, UnicodeDecodeError)


class Database:
    """Each use opens the file anew, so that it recovers from a full disk, and from being moved aside.

    There is no write-ahead log, because a reader of one needs the right to write beside it.
    """

    def __init__(
        self,
        path: Path,
        schema: Schema,
        repaired: Callable[[str], None],
        fill: Callable[[sqlite3.Connection], object] = lambda _: None,
    ) -> None:
        """`repaired` is told when the file had to be begun anew, and `fill` gives a new one its first rows."""
        self.path = path.absolute()
        self._schema = schema
        self._repaired = repaired
        self._fill = fill
        self._written: tuple[int, ...] | None = None  # the file's stamp after our last write
        self._checked = time.monotonic()

    def needs_check(self) -> bool:
        """Whether something else has changed the file, or it has long gone unchecked."""
        return self._written != self._stamp() or time.monotonic() - self._checked > _CHECK_SECONDS

    def read(self, work: Callable[[sqlite3.Connection], list[T]]) -> list[T]:
        try:
            with _READING, closing(_connect(self.path, "rw", 5.0)) as database:  # read-only, where it may not write
                return work(database) if self._version(database) else []
        except _FAILURES as error:
            raise RankwatchError(f"{self.path}: {error}") from None

    def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """In one transaction. `work` is called again if the file turns out to be damaged."""
        if self._written and not self._stamp():
            self._repaired(f"{self.path} was deleted or emptied, and a new one was begun")
        try:
            try:
                return self._transact(work)
            except _FAILURES as error:
                if not _is_damage(error, self.path):
                    raise
                aside = self._set_aside()
                self._repaired(f"{self.path} was damaged ({error}); it is now {aside.name}, and a new one was begun")
                return self._transact(work)
        except _FAILURES as error:
            if _code(error) == sqlite3.SQLITE_BUSY:
                raise DatabaseLockedError(f"{self.path} is locked by another program; end its query") from None
            raise RankwatchError(f"{self.path}: {error}") from None
        finally:
            self._written = self._stamp()

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        check, check_seconds = self.needs_check(), (self._stamp() or (0, 0))[1] / _BYTES_A_SECOND
        with closing(_connect(self.path, "rwc", _WAIT_FOR_READERS_SECONDS)) as database:
            version = self._version(database)
            database.execute("BEGIN")  # deferred, so that work which changes nothing need not wait for readers
            if not version:
                self._create(database)
            elif check or version < self._schema.version:
                self._check(database, version, every_page=check_seconds <= 1)
            if check:
                self._checked = time.monotonic()
            result = work(database)
            database.execute("COMMIT")
            return result

    def _version(self, database: sqlite3.Connection) -> int:
        version: int = database.execute("PRAGMA user_version").fetchone()[0]
        if version > self._schema.version:
            raise RankwatchError(
                f"{self.path} has format {version}, and this release reads {self._schema.version}; upgrade rankwatch"
            )
        return version

    def _create(self, database: sqlite3.Connection) -> None:
        if database.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise _DamageError("it has tables, but no format")
        for statement in (*self._schema.statements, f"PRAGMA user_version = {self._schema.version}"):
            database.execute(statement)
        for upgrade in self._schema.upgrades:
            upgrade(database)
        self._fill(database)

    def _check(self, database: sqlite3.Connection, version: int, every_page: bool) -> None:
        """This also upgrades an earlier format. In a large file, damage is found only where it is met."""
        try:
            if every_page and (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != b"ok":
                raise _DamageError(verdict.decode(errors="replace").splitlines()[-1])
            for number, upgrade in enumerate(self._schema.upgrades, 2):
                if number > version:
                    upgrade(database)
                    database.execute(f"PRAGMA user_version = {number}")
            database.execute(self._schema.probe)
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_ERROR:
                raise
            raise _DamageError(error) from None

    def _set_aside(self) -> Path:
        names = (Path(f"{self.path}.damaged-{number}") for number in itertools.count(1))
        aside = next(name for name in names if not os.path.lexists(name) and not os.path.lexists(_journal(name)))
        with suppress(FileNotFoundError):
            _journal(self.path).rename(_journal(aside))
        return self.path.rename(aside)

    def _stamp(self) -> tuple[int, ...]:
        """Empty if there is no file, or nothing in it."""
        try:
            status = self.path.stat()
        except OSError:
            return ()
        return (status.st_ino, status.st_size, status.st_mtime_ns) if status.st_size else ()


def _connect(path: Path, mode: str, seconds: float) -> sqlite3.Connection:
    database = sqlite3.connect(f"{path.as_uri()}?mode={mode}", seconds, isolation_level=None, uri=True)
    database.text_factory = bytes  # so that damaged text fails where it is decoded, as damage
    return database


def _journal(path: Path) -> Path:
    return Path(f"{path}-journal")


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_damage(error: Exception, path: Path) -> bool:
    """SQLite reports a damaged write version as a read-only file, and a damaged schema format with a generic code."""
    if _code(error) == sqlite3.SQLITE_READONLY:
        with path.open("rb") as file:
            return os.pread(file.fileno(), 1, _WRITE_VERSION_OFFSET) > b"\x02"
    if isinstance(error, sqlite3.Error):
        return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or "unsupported file" in str(error)
    return True
