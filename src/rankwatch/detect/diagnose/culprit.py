"""Who took a thread's core: the cause and the culprit."""

import math
from collections import deque
from collections.abc import Set
from dataclasses import dataclass, field

from rankwatch.observe.constants import CULPRIT_SHARE, FAULT_SHARE, NOTABLE_SHARE
from rankwatch.observe.state.jobs import Job
from rankwatch.records.alert import Cause
from rankwatch.records.inputs import Scan, Suspect, WorkingSet

_MAX_SUSPECTS = 32
_MAX_JOB_IDS = 16


@dataclass(slots=True)
class SuspectTotals:
    """One suspect, summed over scans."""

    latest: Suspect
    run_seconds: float = 0.0
    user_seconds: float = 0.0
    system_seconds: float = 0.0
    page_faults: int = 0
    resident_bytes: int = 0
    anonymous_bytes: int = 0
    sockets: int | None = None
    working_sets: deque[WorkingSet] = field(default_factory=lambda: deque(maxlen=8))

    def add(self, suspect: Suspect) -> None:
        self.latest = suspect
        self.run_seconds += suspect.run_seconds
        self.user_seconds += suspect.user_seconds
        self.system_seconds += suspect.system_seconds
        self.page_faults += suspect.page_faults
        self.resident_bytes = max(self.resident_bytes, suspect.resident_bytes)
        self.anonymous_bytes = max(self.anonymous_bytes, suspect.anonymous_bytes or 0)
        if suspect.sockets is not None:
            self.sockets = max(self.sockets or 0, suspect.sockets)
        if suspect.working_set:
            self.working_sets.append(suspect.working_set)

    @property
    def measured(self) -> bool:
        return bool(self.working_sets) or not self.latest.measuring


@dataclass(frozen=True, slots=True)
class Attribution:
    cause: Cause
    culprit: SuspectTotals | None = None
    blind: bool = False  # /proc may have hidden one


class IndexedScan:
    """A scan by CPU and by process, since on a large node hundreds of findings each want their own part of it."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.cores = {core.cpu: core for core in scan.cores}
        self.on_cpu: dict[int, list[Suspect]] = {}
        self.jobs = {suspect.pid: suspect.jobs for suspect in scan.suspects if suspect.jobs}
        self.throttled = dict(scan.throttled)
        for suspect in scan.suspects:
            self.on_cpu.setdefault(suspect.cpu, []).append(suspect)


class Scans:
    """The scans of one thread's cores during one finding."""

    def __init__(self, job: Job, pid: int, tid: int) -> None:
        self._job = job
        self._pid = pid
        self._tid = tid
        self._suspects: dict[int, SuspectTotals] = {}
        self.accounted = self.system = self.softirq = 0.0  # seconds of those cores
        self._scanned = self._unused = self._throttled = self._unlisted = 0.0
        self.latest_start = -math.inf  # of a scan of those cores
        self._blind = False

    def add(self, indexed: IndexedScan, cpus: Set[int]) -> None:
        scan, cores = indexed.scan, [indexed.cores[cpu] for cpu in sorted(cpus) if cpu in indexed.cores]
        if cores:
            self._scanned += (scan.end_ns - scan.start_ns) * 1e-9
            self.latest_start = scan.start_ns * 1e-9
        for core in cores:
            self.accounted += core.user + core.system + core.softirq + core.unused
            self.system += core.system
            self.softirq += core.softirq
            self._unused += core.unused
            self._unlisted += core.unlisted
        self._blind = scan.blind
        self._throttled += indexed.throttled.get(self._pid, 0.0)
        if len(self._job.other_ids) < _MAX_JOB_IDS:
            self._job.other_ids.update(indexed.jobs.get(self._pid, ()))
        for suspect in (one for cpu in sorted(cpus) for one in indexed.on_cpu.get(cpu, ())):
            if suspect.tid != self._tid:
                self._suspects.setdefault(suspect.tid, SuspectTotals(suspect)).add(suspect)
        if len(self._suspects) > _MAX_SUSPECTS:
            outside_first = sorted(self._busiest_first(), key=lambda one: self._job.owns(one.latest))
            dropped = outside_first[_MAX_SUSPECTS:]
            self._unlisted += sum(one.run_seconds for one in dropped if one.latest.pid not in self._job.ranks)
            self._suspects = {one.latest.tid: one for one in outside_first[:_MAX_SUSPECTS]}

    def attribute(self, lost_share: float, asleep_share: float) -> Attribution | None:
        """None if nothing on this node took the core: it stood idle, or a hypervisor or our starting helper had it."""
        if not self._scanned:
            return Attribution(Cause.UNKNOWN)
        enough = CULPRIT_SHARE * lost_share * self._scanned
        if self._throttled >= enough > 0:  # whatever runs meanwhile has taken nothing
            return Attribution(Cause.QUOTA)
        suspects = self._busiest_first()
        outside = [one for one in suspects if not self._job.owns(one.latest)]
        inside = [one for one in suspects if self._job.owns(one.latest)]
        inside.sort(key=lambda one: one.latest.tid in self._job.ranks)  # another rank is the least likely cause
        # A rank that keeps blocking, and then waits behind the kernel's threads, is waiting for its own I/O.
        own_io = outside and outside[0].latest.kernel and asleep_share >= FAULT_SHARE
        # Those that were too many to list are taken to be of a kind with the busiest that is no rank.
        chief = next((one for one in suspects if one.latest.pid not in self._job.ranks), None)
        for cause, group in ((Cause.IO if own_io else Cause.EXTERNAL, outside), (Cause.OWN_JOB, inside)):
            if group and sum(one.run_seconds + self._unlisted * (one is chief) for one in group) >= enough:
                return None if group[0].latest.kin == "helper" else Attribution(cause, group[0])
        return None if self._unused >= enough else Attribution(Cause.UNKNOWN, blind=self._blind)

    def on_sibling(self) -> Attribution:
        """For scans of the other hardware threads of a slow core."""
        busiest = next(iter(self._busiest_first()), None)
        if not busiest or busiest.run_seconds < NOTABLE_SHARE * self._scanned:
            return Attribution(Cause.NODE, blind=self._blind)
        return Attribution(Cause.OWN_JOB if self._job.owns(busiest.latest) else Cause.NODE, busiest)

    def _busiest_first(self) -> list[SuspectTotals]:
        return sorted(self._suspects.values(), key=lambda one: -one.run_seconds)
