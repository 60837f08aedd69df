"""Which thread has which lane."""

from dataclasses import dataclass

import numpy as np

from rankwatch.detect.clustering import PERIOD
from rankwatch.detect.jobs import Job, Rank
from rankwatch.detect.windows import FIELDS, LANE, RING

MAX_LANES = 8192
MAX_LANES_A_RANK = 4


@dataclass(frozen=True, slots=True, eq=False)
class Thread:
    job: Job
    rank: Rank
    tid: int
    lane: int


class Lanes:
    """`states`, `rings` and `periods` have a row for each lane, and grow as lanes are needed."""

    def __init__(self) -> None:
        self.states = np.zeros(0, LANE)
        self.rings = np.zeros((0, RING, FIELDS), np.float32)
        self.periods = np.zeros(0, PERIOD)
        self.by_lane: dict[int, Thread] = {}
        self._by_pid: dict[int, dict[int, Thread]] = {}
        self._free: list[int] = []

    def find(self, pid: int, tid: int) -> Thread | None:
        return self._by_pid.get(pid, {}).get(tid)

    def of_process(self, pid: int) -> list[Thread]:
        return list(self._by_pid.get(pid, {}).values())

    def open(self, job: Job, rank: Rank, tid: int, cpu: int, first_window: int) -> Thread | None:
        """None if the rank or the node has no lane to spare."""
        if len(self.of_process(rank.pid)) >= MAX_LANES_A_RANK or len(self.by_lane) >= MAX_LANES:
            return None
        if not self._free:
            self._grow()
        thread = Thread(job, rank, tid, self._free.pop())
        self.by_lane[thread.lane] = self._by_pid.setdefault(rank.pid, {})[tid] = thread
        state = self.states[thread.lane]
        state["job"], state["cpu"], state["next_window"] = job.serial, cpu, first_window
        return thread

    def close(self, thread: Thread) -> None:
        self.states[thread.lane] = self.periods[thread.lane] = self.rings[thread.lane] = 0
        self._free.append(thread.lane)
        del self.by_lane[thread.lane], self._by_pid[thread.rank.pid][thread.tid]
        if not self._by_pid[thread.rank.pid]:
            del self._by_pid[thread.rank.pid]

    def _grow(self) -> None:
        before = len(self.states)
        added = max(before, 4)
        self.states = np.concatenate([self.states, np.zeros(added, LANE)])
        self.rings = np.concatenate([self.rings, np.zeros((added, RING, FIELDS), np.float32)])
        self.periods = np.concatenate([self.periods, np.zeros(added, PERIOD)])
        self._free.extend(reversed(range(before, before + added)))
