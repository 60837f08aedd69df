"""Remembers alerts and job ends: the last few in memory, all in the history, and in the shared job folder."""

import tempfile
import time
from collections import Counter, deque
from pathlib import Path

from rankwatch.daemon.background import Background
from rankwatch.daemon.config import Config
from rankwatch.records.alert import Alert
from rankwatch.records.entries import Entry
from rankwatch.records.errors import RankwatchError
from rankwatch.records.profile import JobEnd
from rankwatch.store.history import History
from rankwatch.store.job_folder import append_entry

RECENT = 10
MAX_SHARED_BYTES_AN_HOUR = 16 << 20  # of one user

_BACKLOG = 1024
_HOUR_SECONDS = 3600.0
_RETRY_SECONDS = 60.0


class Archive:
    """A store that fails loses its own entries, and stops nothing else."""

    def __init__(self, config: Config) -> None:
        self.config = config  # may be replaced, for the limits of the history
        self.recent_alerts: deque[Alert] = deque(maxlen=RECENT)
        self.recent_ends: deque[JobEnd] = deque(maxlen=RECENT)
        self.left_open: list[Alert] = []
        self.stores: list[Background[Entry | None]] = []  # None only makes a store tidy up, and show that it works
        self._shared_bytes: Counter[int | None] = Counter()
        self._tidied = self._hour_began = time.monotonic()
        if config.state:
            self._history = History(Path(config.state))
            self.stores.append(Background("history", self._write_history, _BACKLOG))
            self._recall()
        if config.job_folder:
            self._folder = Path(config.job_folder)
            self._sharing = Background("job_folder", self._share, _BACKLOG)
            self._sharing.put(None)
            self.stores.append(self._sharing)

    def add(self, entry: Entry) -> None:
        if isinstance(entry, JobEnd):
            self.recent_ends.append(entry)
        elif isinstance(entry, Alert) and entry.state == "closed":
            self.recent_alerts.append(entry)
        for store in self.stores:
            store.put(entry)

    def keep_up(self, open_alerts: list[Alert]) -> None:
        """Open alerts are written again, so that after a crash it is known how far they had come."""
        for alert in open_alerts if self.config.state else ():
            self.stores[0].put(alert)
        age = time.monotonic() - self._tidied
        if age > _HOUR_SECONDS or (age > _RETRY_SECONDS and any(store.problem for store in self.stores)):
            self._tidied += age
            for store in self.stores:
                store.put(None)

    def close(self) -> None:
        for store in self.stores:
            store.close()

    def _recall(self) -> None:
        try:
            self._write_history([])
            self.recent_alerts += self._history.latest(Alert, RECENT)
            self.recent_ends += self._history.latest(JobEnd, RECENT)
            self.left_open = self._history.left_open()
        except RankwatchError as error:
            self.stores[0].fail(str(error))

    def _write_history(self, entries: list[Entry | None]) -> None:
        self._history.add(filter(None, entries), self.config.history_days, self.config.history_mebibytes * 2**20)

    def _share(self, entries: list[Entry | None]) -> None:
        if None in entries:
            with tempfile.TemporaryFile(dir=self._folder) as trial:
                trial.write(b"\n")
        if time.monotonic() - self._hour_began > _HOUR_SECONDS:
            self._hour_began = time.monotonic()
            self._shared_bytes.clear()
        for entry in filter(None, entries):
            if self._shared_bytes[entry.uid] >= MAX_SHARED_BYTES_AN_HOUR:
                self._sharing.dropped += 1
            else:  # a file takes a block, however short
                self._shared_bytes[entry.uid] += max(append_entry(self._folder, self.config.host, entry), 4096)
