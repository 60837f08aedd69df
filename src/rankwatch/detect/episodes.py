"""An episode is a period of loss, with the evidence gathered during it. An alert is made of one or more."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from rankwatch.detect.clustering import ENDED, lost_seconds
from rankwatch.detect.evidence import Blame, Scans
from rankwatch.detect.jobs import Rank
from rankwatch.detect.lanes import Thread
from rankwatch.detect.spells import CERTAIN, CROWDED, SLOW, STALLED
from rankwatch.detect.windows import ABNORMALITY, ASLEEP
from rankwatch.records.alert import Region
from rankwatch.records.inputs import Scan
from rankwatch.records.wire import COMPUTE

_SPELLS = {SLOW: ("slow", "unknown"), STALLED: ("stalled", "io"), CROWDED: ("crowded", "own_job")}


class Episode:
    """Times are seconds on the monotonic clock. `key` tells it from the job's other episodes."""

    def __init__(self, finding: str, key: tuple[object, ...], ranks: list[Rank], start: float) -> None:
        self.finding = finding
        self.key = key
        self.ranks = ranks
        self.start = self.end = start
        self.cpu = -1
        self.lost_seconds = self.abnormality = 0.0
        self.ended = False
        self.blame: Blame | None = None
        self.regions: list[Region] = []

    @property
    def culprit_pid(self) -> int | None:
        return self.blame.taker.latest.pid if self.blame and self.blame.taker else None


class Loss(Episode):
    """A thread was kept from its core."""

    def __init__(self, thread: Thread, first_window: int, window_seconds: float) -> None:
        super().__init__("taken", (thread.tid, first_window), [thread.rank], first_window * window_seconds)
        self.thread = thread
        self.first_window = first_window
        self._window_seconds = window_seconds
        self._scans = Scans(thread.job, thread.rank.pid, thread.tid)
        self._scanned_until_ns = int(self.start * 1e9)

    def update(self, period: Any, lane: Any, scans: Iterable[Scan]) -> None:
        """Takes in the lane's PERIOD and LANE rows, and the recent scans that it now reaches."""
        end = (int(period["last"]) + 1) * self._window_seconds
        if end > self.end:
            self.end, self.cpu = end, int(lane["cpu"])
        if lane["hit_seconds"]:
            self.regions = [_region(self.thread, lane["hit"])]
        sums = period["sums"]
        self.lost_seconds = lost_seconds(sums)
        self.abnormality = float(sums[ABNORMALITY])
        self.ended = bool(period["state"] == ENDED)
        cpus = {self.cpu, *(self.thread.job.cores if lane["roaming"] else ())}
        for scan in scans:
            if scan.end_ns > self._scanned_until_ns and scan.start_ns < self.end * 1e9:
                self._scans.add(scan, cpus)
                self._scanned_until_ns = scan.end_ns
        seconds = self.end - self.start
        self.blame = self._scans.blame(self.lost_seconds / seconds, float(sums[ASLEEP]) / seconds)
        if lane["roaming"] and self.blame and self.blame.taker and self.blame.taker.latest.tid in self.thread.job.ranks:
            self.blame = None  # the scheduler has put two ranks together, and will part them

    def features(self) -> dict[str, float]:
        return self._scans.features(self.blame.taker if self.blame else None)


class Spell(Episode):
    def __init__(self, thread: Thread, kind: int, start: float) -> None:
        finding, cause = _SPELLS[kind]
        super().__init__(finding, (thread.tid, finding, start), [thread.rank], start)
        self.thread = thread
        self.blame = Blame(cause)

    def update(self, spell: Any, lane: Any, regions: NDArray[Any]) -> None:
        """Takes in the lane's SPELL, LANE and REGION rows."""
        self.ended = bool(spell["state"] != CERTAIN or spell["start"] != self.start or lane["ending"])
        if spell["start"] == self.start and spell["end"] > self.end:
            self.end, self.lost_seconds, self.cpu = float(spell["end"]), float(spell["lost"]), int(lane["cpu"])
            if self.finding == "slow":
                self.regions = [_region(self.thread, regions[regions["excess"].argmax()]["context"])]
                self.abnormality = max(self.abnormality, float(lane["peak"]))


def _region(thread: Thread, context: Any) -> Region:
    _, offset, call, module, kind, _ = context.item()
    return thread.rank.region("before" if kind == COMPUTE else "in", thread.number, call, module, offset)
