"""Takes the IPM logs that appear in a folder: each run once, and only when its log is whole."""

import hashlib
import os
import queue
import stat
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from rankwatch.agent.upkeep.folders import StateFolder
from rankwatch.background import Background
from rankwatch.boundary import Boundary, Component
from rankwatch.fingerprint.ipm.log import Log, LogError
from rankwatch.fingerprint.ipm.reading import read_log
from rankwatch.log import log
from rankwatch.records.errors import RankwatchError
from rankwatch.records.profile import JobEnd
from rankwatch.store.ledger import LEDGER_NAME, Ledger


class IpmFolder:
    """It is read on a thread, because a shared folder can hang and a log can be huge."""

    def __init__(self, folder: Path, state: StateFolder, host: str, boundary: Boundary) -> None:
        """Each poke of `reader` is one scan of the folder."""
        self.reader: Background[None] = Background("ipm_folder", lambda _: self._scan(), 1, boundary, Component.SENSOR)
        self.refusals = 0
        self._folder = folder
        self._state = state
        self._host = host
        self._boundary = boundary
        self._ledger = Ledger(state.path / LEDGER_NAME, partial(state.repairs.note, "ipm_ledger"))
        self._ends: queue.Queue[JobEnd] = queue.Queue()
        self._closed = threading.Event()
        self._before: dict[Path, str] = {}

    def collect(self) -> Iterator[JobEnd]:
        """A log is noted as taken only once the caller has come back for more, so a crash loses none."""
        with suppress(queue.Empty):
            while True:
                yield self._ends.get_nowait()
                self._ends.task_done()

    def close(self) -> None:
        self._closed.set()

    def _scan(self) -> None:
        self._state.keep()
        known, files = self._ledger.stamps(), dict(self._files())
        stamps = {path: f"{status.st_size} {status.st_mtime_ns}" for path, status in files.items()}
        before, self._before = self._before, stamps
        for path, stamp in stamps.items():
            # One that has changed since the last scan is still being written.
            if known.get(path) != stamp == before.get(path) and not self._closed.is_set():
                self._take(path, stamp, files[path])
        self._ledger.forget_all_but(files)

    def _files(self) -> Iterator[tuple[Path, os.stat_result]]:
        """Users write here, so links are not followed, and a pipe is not opened."""
        if not self._folder.is_dir():
            raise RankwatchError(f"{self._folder} is not a folder")
        for path in sorted(self._folder.rglob("[!.]*")):
            with suppress(OSError):
                if stat.S_ISREG((status := path.lstat()).st_mode):
                    yield path, status

    def _take(self, path: Path, stamp: str, status: os.stat_result) -> None:
        try:
            found = read_log(path)
            if not found.whole:
                raise LogError(f"{path} is not whole; it is read again if it changes")
            run = f"ipm-{hashlib.blake2b(msgspec.msgpack.encode(found), digest_size=10).hexdigest()}"
            end = self._job_end(found, run, status)
        except Exception as error:  # One log must not keep those after it from being read.
            if not isinstance(error, LogError | OSError):
                self._boundary.contain(error, Component.SENSOR, "ipm_log")
            self.refusals += 1
            log.warning("ipm_log_refused", reason=str(error))
            self._ledger.note(path, stamp, None)
            return
        if not self._ledger.has_run(run):  # under another name, or before it was compressed
            self._ledger.note(path, "", None)  # on a full disk this fails, and the run is not sent over and over
            self._ends.put(end)
            self._ends.join()
        self._ledger.note(path, stamp, run)

    def _job_end(self, found: Log, run: str, status: os.stat_result) -> JobEnd:
        """The owner is the file's, since the log's text is whatever its writer likes."""
        end = found.end or round(status.st_mtime, 3)
        return JobEnd(
            host=found.host or self._host,
            job_id=found.job_id or run,
            account=found.account or None,
            run=run,
            uid=status.st_uid,
            program=found.program,
            application=None,
            start=found.start or end - found.profile.wall_seconds,
            end=end,
            finalized=True,
            faults=0,
            lost_seconds=0.0,
            events=0,
            events_dropped=0,
            profile=found.profile,
            source="ipm",
        )
