"""Keeps `--summary` and `--report` current, so that a `run` that is killed leaves both."""

import math
import resource
import threading
import time
from collections.abc import Callable
from pathlib import Path

from rankwatch.files.outputs import is_stream, replace_files
from rankwatch.records.snapshot import Snapshot
from rankwatch.summary.symbols import time_limit
from rankwatch.summary.whole_job import summary_of
from rankwatch.views.summary.files import summary_files

CPU_SHARE = 0.005  # of a core, for each file

_LEAST_SECONDS, _SHARE_OF_AGE, _USUAL_SECONDS = 2.0, 0.1, 60.0
_NAMING_SECONDS = 0.03  # longer on a rank's core, and addr2line would be a fault


class CurrentFile:
    """It is written on a thread, since a shared file system may stall, and the job's events must go on being read."""

    def __init__(self, path: Path, as_page: bool, complain: Callable[[str], None]) -> None:
        self._path, self._as_page, self._complain = path, as_page, complain
        self._began = time.monotonic()
        self._due = math.inf if is_stream(path) else self._began + _LEAST_SECONDS  # a stream takes one answer
        self._writer: threading.Thread | None = None
        self._complained = False

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def update(self, snapshot: Snapshot) -> None:
        self._due = math.inf
        self._writer = threading.Thread(target=self._write, args=(snapshot,), name="current file", daemon=True)
        self._writer.start()

    def close(self) -> None:
        """After this, no earlier summary can replace the last."""
        if self._writer:
            self._writer.join()

    def _write(self, snapshot: Snapshot) -> None:
        before = _cpu_seconds()
        try:
            with time_limit(_NAMING_SECONDS):
                if summary := summary_of(snapshot):
                    as_json, as_page = (None, self._path) if self._as_page else (self._path, None)
                    replace_files(summary_files(summary, as_json, as_page))
        except Exception as error:  # it is tried again, and at the end
            if not self._complained:
                cause = error.strerror if isinstance(error, OSError) else repr(error)
                self._complain(f"cannot keep {self._path} current: {cause}")
            self._complained = True
        now = time.monotonic()
        wanted = min(max(_LEAST_SECONDS, _SHARE_OF_AGE * (now - self._began)), _USUAL_SECONDS)
        self._due = now + max(wanted, (_cpu_seconds() - before) / CPU_SHARE)


def _cpu_seconds() -> float:
    """Of this thread, and of the programs that it has run to name places."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime
