"""An episode is one thread's period of loss, with the evidence gathered during it."""

from collections.abc import Iterable
from typing import Any

from rankwatch.detect.clustering import ENDED, lost_seconds
from rankwatch.detect.evidence import Blame, Evidence
from rankwatch.detect.lanes import Thread
from rankwatch.detect.windows import ABNORMALITY, ASLEEP
from rankwatch.records.inputs import Scan


class Episode:
    """Times are seconds on the monotonic clock."""

    def __init__(self, thread: Thread, first_window: int, window_seconds: float) -> None:
        self.thread = thread
        self.first_window = first_window
        self.start = self.end = first_window * window_seconds
        self.cpu = -1
        self.lost_seconds = self.abnormality = 0.0
        self.ended = False
        self.blame: Blame | None = None
        self._window_seconds = window_seconds
        self._evidence = Evidence(thread.job, thread.tid)
        self._scanned_until_ns = int(self.start * 1e9)

    def update(self, period: Any, cpu: int, scans: Iterable[Scan]) -> None:
        """Takes in the lane's PERIOD row, and the recent scans that it now reaches."""
        end = (int(period["last"]) + 1) * self._window_seconds
        if end > self.end:
            self.end, self.cpu = end, cpu
        sums = period["sums"]
        self.lost_seconds = lost_seconds(sums)
        self.abnormality = float(sums[ABNORMALITY])
        self.ended = bool(period["state"] == ENDED)
        for scan in scans:
            if scan.end_ns > self._scanned_until_ns and scan.start_ns < self.end * 1e9:
                self._evidence.add(scan, self.cpu)
                self._scanned_until_ns = scan.end_ns
        seconds = self.end - self.start
        self.blame = self._evidence.blame(self.lost_seconds / seconds, float(sums[ASLEEP]) / seconds)

    def features(self) -> dict[str, float]:
        return self._evidence.features(self.blame.taker if self.blame else None)

    @property
    def culprit_pid(self) -> int | None:
        return self.blame.taker.latest.pid if self.blame and self.blame.taker else None
