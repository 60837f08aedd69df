"""Each watched thread has a slot: its row in every table that the signals and finders keep."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwatch.observe.state.jobs import Job, Rank
from rankwatch.records.alert import Region
from rankwatch.records.finding import Victim
from rankwatch.records.wire import COMPUTE

MAX_SLOTS = 8192
MAX_CALLERS_A_RANK = 4

THREAD = np.dtype(
    [
        ("job", "i8"),  # its serial number; 0 while the slot is free
        ("pid", "i8"),
        ("cpu", "i8"),
        ("events_until_ns", "i8"),  # 0 for a worker, which sends no events
        ("ending", "?"),  # the slot is freed at the end of this tick
    ],
    align=True,
)


@dataclass(slots=True, eq=False)
class Thread:
    job: Job
    rank: Rank
    tid: int
    slot: int
    number: int | None  # in its rank's batches; None for a worker
    digest: int = 0  # of its latest batch; 0 if the next must be decoded in full
    roles: bytes = b""  # of that batch's calls

    @property
    def victim(self) -> Victim:
        return Victim(self.rank.rank, self.rank.pid, self.tid)

    def region(self, context: Any) -> Region:
        """Of a CONTEXT row from one of its batches."""
        _, offset, call, module, kind, _ = context.item()
        return self.rank.region("before" if kind == COMPUTE else "in", self.number, call, module, offset)


@dataclass(slots=True)
class Table:
    """`rows` has a row for each slot, which is zero when a thread gets it. The array is replaced when it grows."""

    rows: NDArray[Any]


class Threads:
    """The tables span all jobs, so that a kernel is called once a tick however many jobs there are."""

    def __init__(self) -> None:
        self.by_slot: dict[int, Thread] = {}
        self.by_id: dict[tuple[int, int], Thread] = {}  # by pid and tid
        self.changes = 0
        self._by_pid: dict[int, list[Thread]] = {}
        self._free: list[int] = []
        self._tables: list[Table] = []
        self._size = 0
        self.table = self.new_table(THREAD)

    def new_table(self, dtype: np.dtype[Any], *shape: int) -> Table:
        self._tables.append(Table(np.zeros((self._size, *shape), dtype)))
        return self._tables[-1]

    def of_process(self, pid: int) -> list[Thread]:
        return self._by_pid.get(pid, [])

    def open(self, job: Job, rank: Rank, tid: int, number: int | None, cpu: int) -> Thread | None:
        """None if the rank or the node has no slot to spare."""
        callers = 0 if number is None else sum(other.number is not None for other in self.of_process(rank.pid))
        if callers >= MAX_CALLERS_A_RANK or len(self.by_slot) >= MAX_SLOTS:
            return None
        if not self._free:
            self._grow()
        thread = Thread(job, rank, tid, self._free.pop(), number)
        self.by_slot[thread.slot] = self.by_id[rank.pid, tid] = thread
        self._by_pid.setdefault(rank.pid, []).append(thread)
        job.slots.append(thread.slot)
        row = self.table.rows[thread.slot]
        row["job"], row["pid"], row["cpu"] = job.serial, rank.pid, cpu
        self.changes += 1
        return thread

    def end(self, rank: Rank) -> None:
        for thread in self.of_process(rank.pid):
            self.table.rows[thread.slot]["ending"] |= thread.rank is rank

    def disown(self, pid: int) -> None:
        """The pid has gone to another program, whose threads need slots of their own at once."""
        for thread in self._by_pid.pop(pid, []):
            self.table.rows[thread.slot]["ending"] = True
            del self.by_id[pid, thread.tid]
        self.changes += 1

    def close(self, thread: Thread) -> None:
        for table in self._tables:
            table.rows[thread.slot : thread.slot + 1].view(np.uint8).fill(0)
        self._free.append(thread.slot)
        del self.by_slot[thread.slot]
        thread.job.slots.remove(thread.slot)
        if self.by_id.get((pid := thread.rank.pid, thread.tid)) is thread:
            del self.by_id[pid, thread.tid]
            self._by_pid[pid].remove(thread)
            if not self._by_pid[pid]:
                del self._by_pid[pid]
        self.changes += 1

    def _grow(self) -> None:
        before, self._size = self._size, max(2 * self._size, 4)
        for table in self._tables:
            grown = np.zeros((self._size, *table.rows.shape[1:]), table.rows.dtype)
            grown[:before] = table.rows
            table.rows = grown
        self._free.extend(reversed(range(before, self._size)))
