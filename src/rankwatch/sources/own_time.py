"""Where the daemon itself ran, so that its time is not taken for a fault there, nor hides one on another core."""

import ctypes
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from rankwatch.sources import procfs
from rankwatch.sources.processes import status

_NOTABLE_NS = 2_000_000  # of the other threads' time in one tick; less is not worth the reading of /proc

_current_cpu = ctypes.PyDLL(None).sched_getcpu


class OwnTime:
    """For the main thread. The kernel keeps no times by core, so a thread's time goes to the core where it last ran."""

    def __init__(self) -> None:
        self._by_cpu: Counter[int] = Counter()
        self._main_ns = time.thread_time_ns()
        self._others_ns = time.process_time_ns() - self._main_ns
        self._run_ns: dict[int, int] = {}  # of the other threads, by tid
        self._samplers_ns: dict[int, int] = {}  # by pid, with their children
        self._children: dict[int, list[int]] = {}  # by a sampler's pid

    def note(self) -> None:
        """To be called before each sleep, after which the thread may wake on another core."""
        before, self._main_ns = self._main_ns, time.thread_time_ns()
        self._by_cpu[max(_current_cpu(), 0)] += self._main_ns - before

    def take(self, samplers: Iterable[int] = ()) -> list[tuple[int, int]]:
        """Cores and nanoseconds, since the last call. `samplers` are the pids of processes that work for the daemon."""
        self.note()
        self._note_samplers(samplers)
        before, self._others_ns = self._others_ns, time.process_time_ns() - self._main_ns
        if (spent_ns := self._others_ns - before) >= _NOTABLE_NS and (ran := self._other_threads()):
            for cpu, run_ns in ran.items():
                self._by_cpu[cpu] += spent_ns * run_ns // ran.total()
        by_cpu, self._by_cpu = self._by_cpu, Counter()
        return list(by_cpu.items())

    def _note_samplers(self, pids: Iterable[int]) -> None:
        before, self._samplers_ns, children, self._children = self._samplers_ns, {}, self._children, {}
        for pid in pids:
            with suppress(OSError):  # one that has not run has started nothing
                ran = self._note_process(pid, before.get(pid, 0))
                self._children[pid] = status.children(pid, pid) if ran else children.get(pid, [])
                for child in self._children[pid]:
                    self._note_process(child, before.get(child, 0))

    def _note_process(self, pid: int, before_ns: int) -> bool:
        """Returns whether it has run."""
        with suppress(OSError):
            self._samplers_ns[pid] = procfs.process_run_ns(pid)
            if (run_ns := self._samplers_ns[pid] - before_ns) > 0:
                self._by_cpu[procfs.task_stat(pid, pid).cpu] += run_ns
                return True
        return False

    def _other_threads(self) -> Counter[int]:
        pid, ran, before, self._run_ns = os.getpid(), Counter[int](), self._run_ns, {}
        with suppress(OSError):
            for tid in set(procfs.thread_ids(pid)) - {threading.get_native_id()}:
                with suppress(OSError):
                    self._run_ns[tid] = time.clock_gettime_ns(~tid << 3 | 6)  # the id that pthread_getcpuclockid gives
                    if (run_ns := self._run_ns[tid] - before.get(tid, 0)) > 0:
                        ran[procfs.task_stat(pid, tid).cpu] += run_ns
        return ran
