"""Which thread has which lane."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.detect.clustering import PERIOD
from rankwatch.detect.jobs import Job, Rank
from rankwatch.detect.pace import PACE, REGION, REGIONS
from rankwatch.detect.spells import SPELL, SPELL_KINDS
from rankwatch.detect.windows import FIELDS, LANE, RING

MAX_LANES = 8192
MAX_CALLERS_A_RANK = 4

_TABLES = ("states", "rings", "periods", "paces", "regions", "spells")


@dataclass(slots=True, eq=False)
class Thread:
    job: Job
    rank: Rank
    tid: int
    lane: int
    number: int | None  # in its rank's batches; None for a worker, which sends none


class Lanes:
    """Each table has a row for each lane, and grows as lanes are needed."""

    def __init__(self) -> None:
        self.states = np.zeros(0, LANE)
        self.rings = np.zeros((0, RING, FIELDS), np.float32)
        self.periods = np.zeros(0, PERIOD)
        self.paces = np.zeros(0, PACE)
        self.regions = np.zeros((0, REGIONS), REGION)
        self.spells = np.zeros((0, SPELL_KINDS), SPELL)
        self.by_lane: dict[int, Thread] = {}
        self.by_id: dict[tuple[int, int], Thread] = {}  # by pid and tid
        self.changes = 0
        self._by_pid: dict[int, list[Thread]] = {}
        self._free: list[int] = []

    def of_process(self, pid: int) -> list[Thread]:
        return self._by_pid.get(pid, [])

    def open(self, job: Job, rank: Rank, tid: int, number: int | None, cpu: int, first_window: int) -> Thread | None:
        """None if the rank or the node has no lane to spare."""
        callers = 0 if number is None else sum(other.number is not None for other in self.of_process(rank.pid))
        if callers >= MAX_CALLERS_A_RANK or len(self.by_lane) >= MAX_LANES:
            return None
        if not self._free:
            self._grow()
        thread = Thread(job, rank, tid, self._free.pop(), number)
        self.by_lane[thread.lane] = self.by_id[rank.pid, tid] = thread
        self._by_pid.setdefault(rank.pid, []).append(thread)
        job.lanes.append(thread.lane)
        state = self.states[thread.lane]
        state["job"], state["pid"], state["cpu"], state["next_window"] = job.serial, rank.pid, cpu, first_window
        self.changes += 1
        return thread

    def close(self, thread: Thread) -> None:
        for name in _TABLES:
            getattr(self, name)[thread.lane : thread.lane + 1].view(np.uint8).fill(0)
        self._free.append(thread.lane)
        del self.by_lane[thread.lane], self.by_id[thread.rank.pid, thread.tid]
        thread.job.lanes.remove(thread.lane)
        self._by_pid[thread.rank.pid].remove(thread)
        if not self._by_pid[thread.rank.pid]:
            del self._by_pid[thread.rank.pid]
        self.changes += 1

    def _grow(self) -> None:
        before = len(self.states)
        size = max(2 * before, 4)
        for name in _TABLES:
            table: NDArray[Any] = getattr(self, name)
            grown = np.zeros((size, *table.shape[1:]), table.dtype)
            grown[:before] = table
            setattr(self, name, grown)
        self._free.extend(reversed(range(before, size)))
