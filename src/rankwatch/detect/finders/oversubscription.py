"""More of a job's ranks and threads are bound to some cores than there are cores. That is a plain fact, so a rule."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from rankwatch.detect.clustering import ENDED, INTERVAL, add_label, clear, confirm_if_dense, expire
from rankwatch.detect.finder import Finder, NodeView
from rankwatch.kernels import kernel
from rankwatch.observe.constants import FAULT_SHARE, LONG_GAP_SECONDS
from rankwatch.observe.state.jobs import Job
from rankwatch.observe.state.threads import Thread
from rankwatch.records.alert import Cause, Kind
from rankwatch.records.finding import Finding
from rankwatch.records.inputs import CONFINED


class Oversubscription(Finder):
    def __init__(self, node: NodeView) -> None:
        super().__init__(node)
        self.intervals = node.threads.new_table(INTERVAL)
        self.slots: list[int] = []  # of the threads that are confirmed to be crowded
        self._crowded: dict[Job, list[Thread]] = {}

    def label(self) -> Iterable[Job]:
        self._crowded, self.slots = defaultdict(list), []
        if _label(self.node.signals.waits.rows, self.intervals.rows, self.node.tick.now_ns * 1e-9):
            self.slots = self.intervals.rows["confirmed"].nonzero()[0].tolist()
            for slot in self.slots:
                thread = self.node.threads.by_slot[slot]
                self._crowded[thread.job].append(thread)
        return self._crowded

    def findings(self, job: Job) -> Iterable[Finding]:
        for thread in self._crowded[job]:
            interval, row = self.intervals.rows[thread.slot], self.node.threads.table.rows[thread.slot]
            state, _, _, start, end, _, lost = interval.item()
            if state == ENDED:
                clear(interval)
            yield Finding(
                kind=Kind.CROWDED, cause=Cause.OWN_JOB, key=(thread.tid, Kind.CROWDED.value, start),
                victims=(thread.victim,), start=start, end=end, lost_seconds=lost,
                cpu=int(row["cpu"]) if row["cpu"] >= 0 else None, ended=state == ENDED or bool(row["ending"]),
            )  # fmt: skip


@kernel(entry=True)
def _label(waits: NDArray[Any], intervals: NDArray[Any], now: float) -> bool:
    """Returns whether any interval is confirmed."""
    confirmed = False
    for slot in range(len(waits)):
        wait, interval = waits[slot], intervals[slot]
        shared, seconds = min(wait["lost"], wait["by_ranks"] + wait["by_threads"]), wait["end"] - wait["start"]
        if wait["fresh"] and wait["flags"] & CONFINED and shared >= FAULT_SHARE * seconds:
            # Until it is confirmed, what the rank's own threads take counts as a stolen core.
            lost = shared if interval["confirmed"] else min(wait["lost"], wait["by_ranks"])
            add_label(interval, wait["start"], wait["end"], lost)
            confirm_if_dense(interval, LONG_GAP_SECONDS, FAULT_SHARE)
        expire(interval, now, LONG_GAP_SECONDS)
        confirmed |= interval["confirmed"]
    return confirmed
