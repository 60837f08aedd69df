"""Samples the `schedstat` of the watched threads, through descriptors that stay open."""

import os
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from rankwatch.node import procfs
from rankwatch.records.inputs import SAMPLE

_NOTABLE_WAIT_NS = 10_000_000


@dataclass(slots=True)
class _OpenThread:
    descriptor: int
    run_ns: int = 0
    wait_ns: int = 0


class Sampler:
    def __init__(self) -> None:
        self._open: dict[tuple[int, int], _OpenThread] = {}

    def sample(self, threads: Collection[tuple[int, int]]) -> bytes:
        """SAMPLE rows for these (pid, tid) pairs. A thread that cannot be read has none."""
        for key in self._open.keys() - set(threads):
            os.close(self._open.pop(key).descriptor)
        rows = []
        for pid, tid in threads:
            try:
                rows.append(self._read(pid, tid))
            except OSError:
                continue
        return np.array(rows, SAMPLE).tobytes()

    def close(self) -> None:
        self.sample([])

    def _read(self, pid: int, tid: int) -> tuple[int, int, int, bool, int, int]:
        thread = self._open.get((pid, tid))
        if not thread:
            descriptor = os.open(procfs.PROC / f"{pid}/task/{tid}/schedstat", os.O_RDONLY)
            thread = self._open[pid, tid] = _OpenThread(descriptor)
        run_ns, wait_ns, _ = map(int, os.pread(thread.descriptor, 128, 0).split())
        cpu, starved, stood_still = -1, False, run_ns == thread.run_ns
        # `stat` costs several times what `schedstat` does, and matters only for a thread that is held up.
        if stood_still or wait_ns - thread.wait_ns > _NOTABLE_WAIT_NS:
            stat = procfs.task_stat(pid, tid)
            # A kernel built without scheduler statistics reports zeros for ever.
            cpu, starved = stat.cpu, stood_still and stat.state == "R" and run_ns > 0
        thread.run_ns, thread.wait_ns = run_ns, wait_ns
        return pid, tid, cpu, starved, run_ns, wait_ns
