"""Where the daemon itself ran, so that its time is not taken for a fault there, nor hides one on another core."""

import ctypes
import os
import threading
import time
from collections import Counter
from contextlib import suppress

from rankwatch.sensors import procfs

_NOTABLE_NS = 2_000_000  # of the other threads' time in one tick; less is not worth the reading of /proc

_current_cpu = ctypes.PyDLL(None).sched_getcpu


class OwnTime:
    """For the main thread. The kernel keeps no times by core, so a thread's time goes to the core where it last ran."""

    def __init__(self) -> None:
        self._by_cpu: Counter[int] = Counter()
        self._main_ns = time.thread_time_ns()
        self._others_ns = time.process_time_ns() - self._main_ns
        self._run_ns: dict[int, int] = {}  # of the other threads, by tid

    def note(self) -> None:
        """To be called before each sleep, after which the thread may wake on another core."""
        before, self._main_ns = self._main_ns, time.thread_time_ns()
        self._by_cpu[max(_current_cpu(), 0)] += self._main_ns - before

    def take(self) -> list[tuple[int, int]]:
        """Cores and nanoseconds, since the last call."""
        self.note()
        before, self._others_ns = self._others_ns, time.process_time_ns() - self._main_ns
        if (spent_ns := self._others_ns - before) >= _NOTABLE_NS and (ran := self._other_threads()):
            for cpu, run_ns in ran.items():
                self._by_cpu[cpu] += spent_ns * run_ns // ran.total()
        by_cpu, self._by_cpu = self._by_cpu, Counter()
        return list(by_cpu.items())

    def _other_threads(self) -> Counter[int]:
        pid, ran, before, self._run_ns = os.getpid(), Counter[int](), self._run_ns, {}
        with suppress(OSError):
            for tid in set(procfs.thread_ids(pid)) - {threading.get_native_id()}:
                with suppress(OSError):
                    self._run_ns[tid] = procfs.thread_run_ns(pid, tid)
                    if (run_ns := self._run_ns[tid] - before.get(tid, 0)) > 0:
                        ran[procfs.task_stat(pid, tid).cpu] += run_ns
        return ran
