"""Samples the `schedstat` of the watched threads and their workers, through descriptors that stay open."""

import os
import struct
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from rankwatch.records.inputs import BLOCKED, CONFINED, ROAMING, STARVED, WORKER
from rankwatch.sensors import cgroups, procfs
from rankwatch.sensors.workers import Census

MAX_WORKERS = 2048

_NOTABLE_NS = 10_000_000
_DOZING_SAMPLES = 4  # after which its state is read only once in twice as many
_CENSUS_NS = 1_000_000_000
_pack_sample = struct.Struct("<4i2q").pack


@dataclass(slots=True)
class _OpenThread:
    descriptor: int
    flags: int  # those that last from one census to the next
    run_ns: int = 0
    wait_ns: int = 0
    asleep: int = 0  # by its own choice, in so many samples in a row


class Sampler:
    def __init__(self) -> None:
        self._open: dict[tuple[int, int], _OpenThread] = {}
        self._asked_for: Collection[tuple[int, int]] = ()
        self._censuses: dict[int, Census] = {}
        self._sampled_ns = self._counted_ns = 0

    def sample(self, threads: Collection[tuple[int, int]]) -> bytes:
        """SAMPLE rows for these (pid, tid) pairs, and for their workers. A thread that cannot be read has none."""
        now_ns = time.monotonic_ns()
        census_is_due = now_ns - self._counted_ns >= _CENSUS_NS
        if census_is_due or threads != self._asked_for:
            self._follow(threads)
        rows, interval_ns, self._sampled_ns = [], now_ns - self._sampled_ns, now_ns
        for (pid, tid), thread in list(self._open.items()):
            try:
                rows.append(_read(pid, tid, thread, interval_ns))
            except OSError:
                os.close(self._open.pop((pid, tid)).descriptor)
        if census_is_due:
            self._adopt_workers(min(now_ns - self._counted_ns, 2 * _CENSUS_NS))
            self._note_bindings()
            self._counted_ns = now_ns
        return b"".join(rows)

    def close(self) -> None:
        self._follow(())

    def _follow(self, threads: Collection[tuple[int, int]]) -> None:
        self._asked_for = list(threads)
        self._censuses = {pid: self._censuses.get(pid) or Census(pid) for pid, _ in threads}
        for key in self._open.keys() - set(threads):
            if not (self._open[key].flags & WORKER and key[0] in self._censuses):
                os.close(self._open.pop(key).descriptor)
        for pid, tid in threads:
            self._add(pid, tid, 0)

    def _add(self, pid: int, tid: int, flags: int) -> None:
        if (pid, tid) not in self._open:
            with suppress(OSError):
                self._open[pid, tid] = _OpenThread(procfs.open_task(pid, tid, "schedstat"), flags)

    def _adopt_workers(self, since_ns: int) -> None:
        watched: dict[int, dict[int, int]] = defaultdict(dict)
        for (pid, tid), thread in self._open.items():
            watched[pid][tid] = thread.run_ns
        for pid, run_ns in watched.items():
            with suppress(OSError):
                room = max(MAX_WORKERS + len(self._asked_for) - len(self._open), 0)
                for tid in self._censuses[pid].newcomers(run_ns, since_ns)[:room]:
                    self._add(pid, tid, WORKER)

    def _note_bindings(self) -> None:
        bound = []
        for (_, tid), thread in self._open.items():
            with suppress(OSError):
                bound.append((thread, frozenset(os.sched_getaffinity(tid))))
        sharing = Counter(cores for _, cores in bound)
        for thread, cores in bound:
            binding = CONFINED if sharing[cores] > len(cores) else ROAMING if len(cores) > 1 else 0
            thread.flags = thread.flags & WORKER | binding


def _read(pid: int, tid: int, thread: _OpenThread, interval_ns: int) -> bytes:
    run, wait, _ = os.pread(thread.descriptor, 128, 0).split()
    run_ns, wait_ns, cpu, flags = int(run), int(wait), -1, thread.flags
    # `stat` costs several times what `schedstat` does, and matters only for a thread that is held up.
    waited = wait_ns - thread.wait_ns > _NOTABLE_NS or not thread.run_ns
    if not waited and 4 * (run_ns - thread.run_ns) >= 3 * interval_ns:
        thread.asleep = 0
    elif not waited and thread.asleep > _DOZING_SAMPLES and thread.asleep % (2 * _DOZING_SAMPLES):
        thread.asleep += 1
    else:
        stat = procfs.task_stat(pid, tid)
        # A kernel built without scheduler statistics reports zeros for ever.
        cpu, stood_still = stat.cpu, 0 < run_ns == thread.run_ns
        flags |= STARVED * (stood_still and stat.state == "R")
        flags |= BLOCKED * (stat.state == "D" and not (stood_still and cgroups.is_frozen(pid)))
        thread.asleep = thread.asleep + 1 if stat.state == "S" else 0
    thread.run_ns, thread.wait_ns = run_ns, wait_ns
    return _pack_sample(pid, tid, cpu, flags, run_ns, wait_ns)
