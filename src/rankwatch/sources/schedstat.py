"""Samples the `schedstat` of the watched threads and their workers, through descriptors that stay open."""

import errno
import os
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from rankwatch.boundary import Boundary, Cap
from rankwatch.kernels import kernel
from rankwatch.records.inputs import BLOCKED, CONFINED, ROAMING, SAMPLE, STARVED, WORKER
from rankwatch.sources import cgroups, procfs, topology
from rankwatch.sources.workers import Census

MAX_WORKERS = 2048

_NOTABLE_NS = 10_000_000
_DOZING_SAMPLES = 4  # after which its state is read only once in twice as many
_CENSUS_NS = 1_000_000_000
_BINDINGS_NS = 10_000_000_000  # between two readings, while no thread is held up; they only explain why one is
# On a tickless CPU, the run time of a thread that has it to itself is booked once a second. So one that is runnable
# and stands still is taken to be running, for this long; unless it has had to wait for the CPU within this time.
_BOOKING_NS = 1_500_000_000
_GONE, _MAY_BE_FROZEN, _NAPPED = 1 << 16, 1 << 17, 1 << 18  # flags that a sample has only until Python has seen them
_RUNNABLE, _SLEEPING, _UNINTERRUPTIBLE, _SPACE, _BRACKET, _ZERO = b"RSD )0"
_FIELDS_FROM_STATE_TO_CPU = 36

_THREAD = np.dtype(
    [
        ("pid", "i4"),
        ("tid", "i4"),
        ("descriptor", "i4"),
        ("flags", "i4"),  # those that last from one census to the next
        ("booked_ns", "i8"),  # its run time, as the kernel has it
        ("run_ns", "i8"),  # with what it is taken to have run on a tickless CPU
        ("unbooked_ns", "i8"),  # the part of that which is since the last booking
        ("undisturbed_ns", "i8"),  # since it last waited for its CPU
        ("wait_ns", "i8"),
        ("asleep", "i8"),  # by its own choice, in so many samples in a row
        ("slept_ns", "i8"),  # since the sample before, if it has _NAPPED
        ("stat_path", "u1", 256),
    ]
)

_open: Any = types.ExternalFunction("open", types.int32(types.uintp, types.int32))
_pread: Any = types.ExternalFunction("pread", types.intp(types.int32, types.uintp, types.uintp, types.int64))
_close: Any = types.ExternalFunction("close", types.int32(types.int32))
_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC


class _DiskWaits:
    """How long each core has stood idle while one of its tasks waited for a disk.

    A thread whose waits are brief is seldom caught in one. The daemon wakes on the core that the thread has left idle,
    and by the time that it reads the thread's state, the disk has answered.
    """

    def __init__(self) -> None:
        self._read_ns = 0
        self._before: dict[int, procfs.CoreTicks] = {}
        self._cores: dict[int, procfs.CoreTicks] = {}

    def since_last_sample(self, cpu: int, now_ns: int, interval_ns: int) -> float:
        """In nanoseconds. It is 0 unless this was asked at the last sample too."""
        if now_ns != self._read_ns:
            self._before = self._cores if now_ns - interval_ns == self._read_ns else {}
            self._read_ns, self._cores = now_ns, procfs.core_ticks()
        known = cpu in self._before and cpu in self._cores
        return (self._cores[cpu].io_wait - self._before[cpu].io_wait) * procfs.TICK_SECONDS * 1e9 if known else 0


class Sampler:
    def __init__(self, boundary: Boundary) -> None:
        self.held_up = False  # whether the latest samples show a thread that waited for its core or for a disk
        self._boundary = boundary
        self._tickless, self._isolated = np.array([*topology.tickless_cpus()], np.int64), topology.isolated_cpus()
        self._threads, self._text = np.zeros(0, _THREAD), np.zeros(2048, np.uint8)
        self._asked_for: Collection[tuple[int, int]] = ()
        self._censuses: dict[int, Census] = {}
        self._disk_waits = _DiskWaits()
        self._sampled_ns = self._counted_ns = self._bindings_due_ns = 0

    def sample(self, threads: Collection[tuple[int, int]]) -> bytes:
        """SAMPLE rows for these (pid, tid) pairs, and for their workers. A thread that cannot be read has none."""
        if not (threads or self._asked_for):
            return b""
        now_ns = time.monotonic_ns()
        census_is_due = now_ns - self._counted_ns >= _CENSUS_NS
        if threads != self._asked_for or (census_is_due and self._caller_count() < len(threads)):
            self._follow(threads)
        samples, interval_ns, self._sampled_ns = np.empty(len(self._threads), SAMPLE), now_ns - self._sampled_ns, now_ns
        self.held_up, flags = _read_all(self._threads, interval_ns, self._tickless, self._text, samples)
        if flags & _MAY_BE_FROZEN:
            for index in np.flatnonzero(samples["flags"] & _MAY_BE_FROZEN):
                samples["flags"][index] &= ~(_MAY_BE_FROZEN | BLOCKED * cgroups.is_frozen(int(samples["pid"][index])))
        for index in np.flatnonzero(samples["flags"] & _NAPPED) if flags & _NAPPED else ():
            disk_ns = self._disk_waits.since_last_sample(int(samples["cpu"][index]), now_ns, interval_ns)
            samples["flags"][index] &= ~_NAPPED
            samples["flags"][index] |= BLOCKED * int(2 * disk_ns > self._threads["slept_ns"][index])
        if flags & _GONE:
            self._keep(alive := samples["flags"] != _GONE)
            samples = samples[alive]
        if self.held_up:
            self._bindings_due_ns = 0
        if census_is_due:
            self._adopt_workers(min(now_ns - self._counted_ns, 2 * _CENSUS_NS))
            if now_ns >= self._bindings_due_ns:
                self._bindings_due_ns = now_ns + _BINDINGS_NS
                self._note_bindings()
            self._counted_ns = now_ns
        return samples.tobytes()

    def close(self) -> None:
        self._follow(())

    def _caller_count(self) -> int:
        return int(np.count_nonzero(self._threads["flags"] & WORKER == 0))

    def _ids(self) -> list[tuple[int, int]]:
        return list(zip(self._threads["pid"].tolist(), self._threads["tid"].tolist(), strict=True))

    def _follow(self, threads: Collection[tuple[int, int]]) -> None:
        self._asked_for, wanted = list(threads), set(threads)
        self._censuses = {pid: self._censuses.get(pid) or Census(pid) for pid, _ in threads}
        rows = zip(self._ids(), self._threads["flags"].tolist(), strict=True)
        self._keep(
            np.array([key in wanted or (flags & WORKER and key[0] in self._censuses) for key, flags in rows], "?")
        )
        followed = set(self._ids())
        self._add([key for key in threads if key not in followed], 0)

    def _keep(self, kept: NDArray[np.bool_]) -> None:
        for descriptor in self._threads["descriptor"][~kept].tolist():
            os.close(descriptor)
        self._threads = self._threads[kept]

    def _add(self, threads: list[tuple[int, int]], flags: int) -> None:
        rows = []
        for pid, tid in threads:
            try:
                descriptor = procfs.open_task(pid, tid, "schedstat")
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._boundary.reach(Cap.DESCRIPTORS)
                continue
            path = os.fsencode(f"{procfs.PROC}/{pid}/task/{tid}/stat").ljust(_THREAD["stat_path"].itemsize, b"\0")
            rows.append((pid, tid, descriptor, flags, 0, 0, 0, _BOOKING_NS, 0, 0, 0, np.frombuffer(path, np.uint8)))
        if rows:
            self._bindings_due_ns = 0
            self._threads = np.concatenate([self._threads, np.array(rows, _THREAD)])

    def _adopt_workers(self, since_ns: int) -> None:
        watched: dict[int, dict[int, int]] = defaultdict(dict)
        for (pid, tid), booked_ns in zip(self._ids(), self._threads["booked_ns"].tolist(), strict=True):
            watched[pid][tid] = booked_ns
        for pid, run_ns in watched.items():
            try:
                newcomers = self._censuses[pid].newcomers(run_ns, since_ns)
            except OSError:
                continue
            if newcomers or self._censuses[pid].capped:
                room = max(MAX_WORKERS + len(self._asked_for) - len(self._threads), 0)
                self._add([(pid, tid) for tid in newcomers[:room]], WORKER)
                if newcomers[room:] or self._censuses[pid].capped:
                    self._boundary.reach(Cap.WORKERS)

    def _note_bindings(self) -> None:
        bound = [self._cores_of(pid, tid) for pid, tid in self._ids()]
        by_cores = {
            cores: CONFINED if 0 < len(cores) < threads else ROAMING if len(cores) > 1 else 0
            for cores, threads in Counter(bound).items()
        }
        self._threads["flags"] = self._threads["flags"] & WORKER | np.array([by_cores[one] for one in bound], np.int32)

    def _cores_of(self, pid: int, tid: int) -> frozenset[int]:
        with suppress(OSError):
            cores = os.sched_getaffinity(tid)
            if len(cores) > 1 and not cores.isdisjoint(self._isolated):
                cpu = procfs.task_stat(pid, tid).cpu
                cores = {cpu} if cpu in self._isolated else cores - self._isolated
            return frozenset(cores)
        return frozenset()


def warm_up_reading() -> None:
    _read_all(np.zeros(0, _THREAD), 0, np.zeros(0, np.int64), np.zeros(1, np.uint8), np.zeros(0, SAMPLE))


@kernel(entry=True, nogil=True)
def _read_all(
    threads: NDArray[Any], interval_ns: int, tickless: NDArray[np.int64], text: NDArray[np.uint8], samples: NDArray[Any]
) -> tuple[bool, int]:
    """Returns whether any thread was held up, and all flags together. Python would cost more than /proc does."""
    held_up, flags = False, 0
    for index in range(len(threads)):
        sample = samples[index]
        _read(threads[index], interval_ns, tickless, text, sample)
        flags |= sample["flags"]
        held_up |= threads[index]["undisturbed_ns"] == 0
    return held_up or flags & (STARVED | BLOCKED) != 0, flags


@kernel()
def _read(thread: Any, interval_ns: int, tickless: NDArray[np.int64], text: NDArray[np.uint8], sample: Any) -> None:
    sample["flags"] = _GONE
    length = _pread(thread["descriptor"], text.ctypes.data, 128, 0)
    if length <= 0:
        return
    booked_ns, wait_ns = _field(text, 0, length, 0), _field(text, 0, length, 1)
    cpu, flags, gained_ns = -1, np.int64(thread["flags"]), booked_ns - thread["booked_ns"]
    # A kernel built without scheduler statistics reports zeros for ever.
    stood_still = booked_ns > 0 and gained_ns == 0
    waited = thread["booked_ns"] > 0 and wait_ns - thread["wait_ns"] > _NOTABLE_NS
    thread["undisturbed_ns"] = 0 if waited else thread["undisturbed_ns"] + interval_ns
    may_be_unbooked = stood_still and thread["unbooked_ns"] < _BOOKING_NS <= thread["undisturbed_ns"]
    unbooked = may_be_unbooked and thread["unbooked_ns"] > 0
    # `stat` costs several times what `schedstat` does, and matters only for a thread that is held up.
    calm = thread["booked_ns"] > 0 and not waited
    if unbooked or (calm and 4 * gained_ns >= 3 * interval_ns):
        thread["asleep"] = 0
    elif calm and thread["asleep"] > _DOZING_SAMPLES and thread["asleep"] % (2 * _DOZING_SAMPLES):
        thread["asleep"] += 1
    else:
        state, cpu = _state_and_cpu(thread["stat_path"], text)
        if not state:
            return
        idle, unbooked = stood_still and state == _RUNNABLE, False
        for tickless_cpu in tickless:
            unbooked |= idle and may_be_unbooked and cpu == tickless_cpu
        flags |= STARVED * (idle and not unbooked)
        flags |= (BLOCKED | _MAY_BE_FROZEN * stood_still) * (state == _UNINTERRUPTIBLE)
        thread["slept_ns"] = interval_ns - gained_ns - (wait_ns - thread["wait_ns"])
        flags |= _NAPPED * (state != _SLEEPING and not stood_still and thread["slept_ns"] > _NOTABLE_NS)
        thread["asleep"] = thread["asleep"] + 1 if state == _SLEEPING else 0
    if unbooked:
        thread["run_ns"] += interval_ns
        thread["unbooked_ns"] += interval_ns
    elif gained_ns:
        thread["run_ns"] += max(gained_ns - thread["unbooked_ns"], 0)
        thread["unbooked_ns"] = 0
    thread["booked_ns"], thread["wait_ns"] = booked_ns, wait_ns
    sample["pid"], sample["tid"], sample["cpu"], sample["flags"] = thread["pid"], thread["tid"], cpu, flags
    sample["run_ns"], sample["wait_ns"] = thread["run_ns"], wait_ns


@kernel()
def _state_and_cpu(path: NDArray[np.uint8], text: NDArray[np.uint8]) -> tuple[int, int]:
    """The state is 0 if the thread cannot be read. Its name, which comes first, may hold spaces and brackets."""
    descriptor = _open(path.ctypes.data, _OPEN_FLAGS)
    if descriptor < 0:
        return 0, -1
    length = _pread(descriptor, text.ctypes.data, len(text), 0)
    _close(descriptor)
    for at in range(length - 3, -1, -1):
        if text[at] == _BRACKET:
            return int(np.int64(text[at + 2])), _field(text, at + 2, length, _FIELDS_FROM_STATE_TO_CPU)
    return 0, -1


@kernel()
def _field(text: NDArray[np.uint8], start: int, end: int, skipped: int) -> int:
    """The number after so many spaces."""
    number = 0
    for at in range(start, end):
        if text[at] == _SPACE:
            skipped -= 1
        elif skipped == 0 and _ZERO <= text[at] < _ZERO + 10:
            number = 10 * number + (int(np.int64(text[at])) - _ZERO)
    return number
