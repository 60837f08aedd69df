"""Finds the threads that run on contended cores, by comparing one look at the node with the look before."""

import mmap
import os
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from rankwatch.observe.constants import NOTABLE_SHARE
from rankwatch.records.inputs import CoreTime, Scan, Suspect, WorkingSet
from rankwatch.sources import cgroups, procfs, topology
from rankwatch.sources.membership import job_ids
from rankwatch.sources.privileged_helper import PrivateReader
from rankwatch.sources.tlb import evict_translations

_BUSY_SHARE = 0.005
_MAX_SUSPECTS_A_CORE = 6  # and as many of the ranks' own threads
# Looks after its pages' marks were cleared. They are cleared again at the first, to leave a program's start behind.
_MEASURING_LOOKS = (1, 2, 3, 5, 8)
_EVICTING_LOOKS = 4  # a TLB may keep some translations through one eviction
_REMEMBERED_LOOKS = 16  # for which a process that was busy is still read, so that its next burst is measured
_MAX_MEASURED_BYTES = 4 << 30  # walking a larger process's page tables would stall it
_MAX_CHILDREN_PER_OWN_SECOND = 30

_RANK_VARIABLE = re.compile(rb"\0(OMPI_COMM_WORLD|PMIX?)_RANK=")

_Kin = Literal["", "rank", "helper"]


@dataclass(frozen=True, slots=True)
class _Origin:
    uid: int
    ancestors: dict[int, str]
    cgroup: str
    kin: _Kin
    jobs: list[str]


@dataclass(frozen=True, slots=True)
class _Reading:
    pid: int
    tid: int
    run_ns: int
    stat: procfs.TaskStat


class CulpritScan:
    """One search for culprits. The first look only sets the clocks, and the second only learns who is busy."""

    def __init__(self, private: PrivateReader, mark: bytes | None = None) -> None:
        """`mark` is an entry that is in the environment of all the processes of our own `run`."""
        self._mark = mark
        self._private = private
        self._tickless = topology.tickless_cpus()
        self._unlisted: dict[int, float] = {}  # seconds by CPU
        self._looked_ns = time.monotonic_ns()
        self._process_ns = _process_clocks()
        self._cores = procfs.core_ticks()
        self._threads: dict[int, _Reading] | None = None
        self._measured: dict[int, int] = {}  # by pid, the looks since its marks were cleared
        self._rested: dict[int, int] = {}  # by pid, the looks since it was last busy
        self._to_evict: set[int] = set()  # CPUs
        self._evicting: threading.Thread | None = None
        self._origins: dict[int, _Origin] = {}
        self._cgroups: dict[int, Path] = {}  # by pid
        self._throttled: dict[Path, float] = {}

    def look(self, cpus: Collection[int], ranks: Collection[int]) -> Scan | None:
        """`ranks` are pids whose memory is never touched, whoever they hold up."""
        start_ns, end_ns = self._looked_ns, time.monotonic_ns()
        clocks, cores = _process_clocks(), procfs.core_ticks()
        busy_ns = _BUSY_SHARE * (end_ns - start_ns)
        busy = {pid for pid, ns in clocks.items() if ns - self._process_ns.get(pid, 0) >= busy_ns}
        # One that has a tickless CPU to itself seems to rest between the bookings of its time.
        last = (self._threads or {}).values()
        busy |= {one.pid for one in last if one.stat.state == "R" and one.stat.cpu in self._tickless}
        self._rested = {pid: looks + 1 for pid, looks in self._rested.items() if looks < _REMEMBERED_LOOKS}
        self._rested |= dict.fromkeys(busy, 0)
        threads = _read_threads(self._rested.keys() & clocks.keys())
        throttled = self._throttling({now.pid for now in threads.values() if now.stat.cpu in cpus and now.pid in ranks})
        scan = None
        if self._threads is not None:
            # A thread that was born since the last look has run only since then.
            unread = self._process_ns.keys() - {one.pid for one in last}
            pairs = [
                (before, now)
                for tid, now in threads.items()
                if now.stat.cpu in cpus
                and ((before := self._threads.get(tid) or self._before_waking(now)) or now.pid not in unread)
            ]
            suspects = self._suspects(pairs, (end_ns - start_ns) * 1e-9, ranks)
            self._evict()
            known = cores.keys() & self._cores.keys() & set(cpus)
            times = [
                _core_time(cpu, self._cores[cpu], cores[cpu], self._unlisted.get(cpu, 0.0)) for cpu in sorted(known)
            ]
            scan = Scan(start_ns, end_ns, times, suspects, throttled, procfs.hides_other_users())
        self._looked_ns, self._process_ns, self._cores, self._threads = end_ns, clocks, cores, threads
        self._measured = {pid: looks + 1 for pid, looks in self._measured.items() if pid in clocks}
        self._origins = {pid: origin for pid, origin in self._origins.items() if pid in clocks}
        return scan

    def _before_waking(self, now: _Reading) -> _Reading | None:
        """A kernel thread is a whole process, so its clock shows even its first burst, such as one of writeback."""
        if now.stat.kernel and now.pid in self._process_ns:
            return _Reading(now.pid, now.tid, self._process_ns[now.pid], now.stat)
        return None

    def _evict(self) -> None:
        """On another thread, because the daemon's time is booked on the core where each of its threads last ran.

        If this thread visited a victim's core, all its work elsewhere would be excused there. That would hide the
        fault, and leave a loss without a culprit on the core where the work was really done.
        """
        if self._to_evict and not (self._evicting and self._evicting.is_alive()):
            cpus, self._to_evict = self._to_evict, set()
            self._evicting = threading.Thread(target=_evict_all, args=[cpus], name="tlb", daemon=True)
            self._evicting.start()

    def _throttling(self, pids: set[int]) -> list[tuple[int, float]]:
        """A cgroup's throttled time since the last look, shared among those of these ranks that are in it."""
        for pid in pids - self._cgroups.keys():
            with suppress(OSError):
                self._cgroups[pid] = cgroups.cpu_folder(pid)
        self._cgroups = {pid: folder for pid, folder in self._cgroups.items() if pid in pids}
        members, before = Counter(self._cgroups.values()), self._throttled
        self._throttled = {folder: cgroups.throttled_seconds(folder) for folder in members}
        more = {folder: seconds - before.get(folder, seconds) for folder, seconds in self._throttled.items()}
        return [(pid, more[folder] / members[folder]) for pid, folder in self._cgroups.items() if more[folder] > 0]

    def _suspects(
        self, pairs: list[tuple[_Reading | None, _Reading]], seconds: float, ranks: Collection[int]
    ) -> list[Suspect]:
        working_sets: dict[int, WorkingSet] = {}
        for pid in (pid for pid, looks in self._measured.items() if looks in _MEASURING_LOOKS):
            with suppress(OSError):
                first = self._measured[pid] == 1
                working_sets[pid] = replace(self._private.working_set(pid), growing=not first)
                if first:
                    self._private.clear_references(pid)
        suspects: list[Suspect] = []
        on_core: Counter[tuple[int, bool]] = Counter()
        self._unlisted = defaultdict(float)
        for before, now in sorted(pairs, key=lambda pair: -_run_seconds(*pair)):
            share = _run_seconds(before, now) / seconds
            if on_core[group := (now.stat.cpu, now.pid in ranks)] >= _MAX_SUSPECTS_A_CORE:
                self._unlisted[now.stat.cpu] += share * seconds * (now.pid not in ranks)
            elif share >= _BUSY_SHARE:
                on_core[group] += 1
                if share >= NOTABLE_SHARE and now.pid not in ranks:
                    self._measure(now)
                sockets, measuring = None, self._measured.get(now.pid) == 0
                with suppress(OSError):
                    sockets = None if now.pid in ranks else self._private.socket_count(now.pid)
                with suppress(OSError):
                    origin = self._origins[now.pid] = self._origin_of(now, now.pid in ranks)
                    suspects.append(_describe(before, now, origin, sockets, working_sets.get(now.pid), measuring))
        return suspects

    def _origin_of(self, reading: _Reading, is_rank: bool) -> _Origin:
        known = self._origins.get(reading.pid)
        if known and is_rank:  # there are many, and they stay as they are
            return known
        origin = _origin(reading, None if is_rank else self._mark)
        # One that is dying with its job has lost its environment and its parents, but is still that job's.
        return known if known and (known.jobs or known.kin) and not (origin.jobs or origin.kin) else origin

    def _measure(self, reading: _Reading) -> None:
        pid, fits = reading.pid, 0 < reading.stat.resident_bytes <= _MAX_MEASURED_BYTES
        if fits and pid not in self._measured:
            self._measured[pid] = _MEASURING_LOOKS[-1] + 1  # so that a refusal is final
            with suppress(OSError):
                self._private.clear_references(pid)
                self._measured[pid] = 0
        # A real-time task would never let us on its core.
        if fits and self._measured[pid] < _EVICTING_LOOKS and not reading.stat.real_time:
            self._to_evict.add(reading.stat.cpu)


def _evict_all(cpus: set[int]) -> None:
    for cpu in cpus:
        evict_translations(cpu)


def _process_clocks() -> dict[int, int]:
    clocks = {}
    for pid in procfs.process_ids():
        try:
            clocks[pid] = procfs.process_run_ns(pid)
        except OSError:
            continue
    clocks.pop(os.getpid(), None)
    return clocks


def _read_threads(pids: set[int]) -> dict[int, _Reading]:
    threads = {}
    for pid in pids:
        with suppress(OSError):
            for tid in procfs.thread_ids(pid):
                with suppress(OSError):
                    threads[tid] = _Reading(pid, tid, procfs.thread_run_ns(pid, tid), procfs.task_stat(pid, tid))
    return threads


def _run_seconds(before: _Reading | None, now: _Reading) -> float:
    """A script's children live too briefly to be seen, so it answers for them.

    The cap is for a parent that merely reaps one old child, whose whole life is booked at that moment.
    """
    own = (now.run_ns - (before.run_ns if before else 0)) * 1e-9
    children = (now.stat.children_ticks - before.stat.children_ticks) * procfs.TICK_SECONDS if before else 0
    return own + min(children, _MAX_CHILDREN_PER_OWN_SECOND * own)


def _origin(reading: _Reading, mark: bytes | None) -> _Origin:
    kin: _Kin = ""
    pid, entries = reading.pid, b""
    uid, ancestors = procfs.real_uid(pid), procfs.ancestors(reading.stat)
    with suppress(OSError):
        entries = procfs.environment(pid)
    if mark and uid == os.getuid() and b"\0%s\0" % mark in entries:
        kin = "helper" if b"\0RANKWATCH_IS_HELPER=" in entries else "rank" if _RANK_VARIABLE.search(entries) else ""
    return _Origin(uid, ancestors, procfs.cgroup(pid), kin, job_ids(pid, ancestors, entries))


def _describe(
    before: _Reading | None,
    now: _Reading,
    origin: _Origin,
    sockets: int | None,
    working_set: WorkingSet | None,
    measuring: bool,
) -> Suspect:
    stat, ancestors = now.stat, origin.ancestors
    return Suspect(
        pid=now.pid,
        tid=now.tid,
        comm=stat.comm,
        uid=origin.uid,
        cpu=stat.cpu,
        ancestors=list(ancestors),
        parents=[name for name in ancestors.values() if name],
        kernel=stat.kernel,
        run_seconds=_run_seconds(before, now),
        user_seconds=(stat.user_ticks - (before.stat.user_ticks if before else 0)) * procfs.TICK_SECONDS,
        system_seconds=(stat.system_ticks - (before.stat.system_ticks if before else 0)) * procfs.TICK_SECONDS,
        page_faults=stat.page_faults - (before.stat.page_faults if before else 0),
        resident_bytes=stat.resident_bytes,
        sockets=sockets,
        working_set=working_set,
        measuring=measuring,
        cgroup=origin.cgroup,
        kin=origin.kin,
        jobs=origin.jobs,
        faulted_bytes=stat.page_faults * mmap.PAGESIZE,
        anonymous_bytes=procfs.anonymous_bytes(now.pid),
    )


def _core_time(cpu: int, before: procfs.CoreTicks, now: procfs.CoreTicks, unlisted: float) -> CoreTime:
    return CoreTime(
        cpu,
        user=(now.user - before.user) * procfs.TICK_SECONDS,
        system=(now.system - before.system) * procfs.TICK_SECONDS,
        softirq=(now.softirq - before.softirq) * procfs.TICK_SECONDS,
        unused=(now.unused - before.unused) * procfs.TICK_SECONDS,
        unlisted=unlisted,
    )
