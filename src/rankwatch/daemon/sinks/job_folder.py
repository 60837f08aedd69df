"""Writes alerts and job ends to the shared job folder."""

import time
from collections import Counter
from pathlib import Path

from rankwatch.boundary import Boundary
from rankwatch.daemon.sinks.sink import Beat, Message
from rankwatch.daemon.upkeep.background import Background
from rankwatch.daemon.upkeep.folders import SharedFolder
from rankwatch.daemon.upkeep.repairs import Repairs
from rankwatch.records.entries import Entry
from rankwatch.store.job_folder import append_entry

MAX_SHARED_BYTES_AN_HOUR = 16 << 20  # of one user

_BACKLOG = 1024
_HOUR_SECONDS = 3600.0


class JobFolderSink:
    def __init__(self, folder: Path, host: str, boundary: Boundary, repairs: Repairs) -> None:
        self.store: Background[Entry] = Background("job_folder", self._write, _BACKLOG, boundary)
        self._folder = SharedFolder(folder, "job_folder", repairs)
        self._host = host
        self._bytes: Counter[int | None] = Counter()
        self._hour_began = time.monotonic()

    def emit(self, message: Message) -> None:
        if isinstance(message, Entry):
            self.store.put(message)
        elif isinstance(message, Beat):
            self.store.poke()

    def close(self) -> None:
        self.store.close()

    def _write(self, entries: list[Entry]) -> None:
        self._folder.keep(in_doubt=bool(self.store.problem) and not entries)
        if time.monotonic() - self._hour_began > _HOUR_SECONDS:
            self._hour_began = time.monotonic()
            self._bytes.clear()
        for entry in entries:
            if self._bytes[entry.uid] >= MAX_SHARED_BYTES_AN_HOUR:
                self.store.dropped += 1
            else:  # a file takes a block, however short
                self._bytes[entry.uid] += max(append_entry(self._folder.path, self._host, entry), 4096)
