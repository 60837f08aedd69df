"""Who took a rank's core, and how they behaved: the cause, the culprit, and the classifier's features."""

import math
import statistics
from collections import deque
from collections.abc import Set
from dataclasses import dataclass, field

from rankwatch.detect.jobs import Job
from rankwatch.records.inputs import Scan, Suspect, WorkingSet

CORE_FEATURES = ("core_system_share", "core_softirq_share")
CULPRIT_FEATURES = ("system_share", "page_faults_a_second", "resident_bytes")
PRIVILEGED_FEATURES = ("sockets", "anonymous_working_set", "working_set")
FEATURES = CORE_FEATURES + CULPRIT_FEATURES + PRIVILEGED_FEATURES

_MAX_TAKERS = 32
_EXPLAINS = 0.4  # of the loss
_BLOCKED_SHARE = 0.15


@dataclass(slots=True)
class Taker:
    """One suspect, summed over scans."""

    latest: Suspect
    run_seconds: float = 0.0
    user_seconds: float = 0.0
    system_seconds: float = 0.0
    page_faults: int = 0
    resident_bytes: int = 0
    sockets: int | None = None
    working_sets: deque[WorkingSet] = field(default_factory=lambda: deque(maxlen=8))

    def add(self, suspect: Suspect) -> None:
        self.latest = suspect
        self.run_seconds += suspect.run_seconds
        self.user_seconds += suspect.user_seconds
        self.system_seconds += suspect.system_seconds
        self.page_faults += suspect.page_faults
        self.resident_bytes = max(self.resident_bytes, suspect.resident_bytes)
        if suspect.sockets is not None:
            self.sockets = max(self.sockets or 0, suspect.sockets)
        if suspect.working_set:
            self.working_sets.append(suspect.working_set)

    @property
    def measured(self) -> bool:
        return bool(self.working_sets) or not self.latest.measuring


@dataclass(frozen=True, slots=True)
class Blame:
    cause: str
    taker: Taker | None = None


class Scans:
    """The scans of one thread's cores during one period."""

    def __init__(self, job: Job, pid: int, tid: int) -> None:
        self._job = job
        self._pid = pid
        self._tid = tid
        self._takers: dict[int, Taker] = {}
        self._scanned = self._accounted = self._system = self._softirq = self._unused = self._throttled = 0.0

    def add(self, scan: Scan, cpus: Set[int]) -> None:
        if any(core.cpu in cpus for core in scan.cores):
            self._scanned += (scan.end_ns - scan.start_ns) * 1e-9
        for core in scan.cores:
            if core.cpu in cpus:
                self._accounted += core.user + core.system + core.softirq + core.unused
                self._system += core.system
                self._softirq += core.softirq
                self._unused += core.unused
        self._throttled += sum(seconds for pid, seconds in scan.throttled if pid == self._pid)
        for suspect in scan.suspects:
            if suspect.cpu in cpus and suspect.tid != self._tid:
                self._takers.setdefault(suspect.tid, Taker(suspect)).add(suspect)
        if len(self._takers) > _MAX_TAKERS:
            outside_first = sorted(self._busiest_first(), key=lambda taker: self._job.owns(taker.latest))
            self._takers = {taker.latest.tid: taker for taker in outside_first[:_MAX_TAKERS]}

    def blame(self, lost_share: float, asleep_share: float) -> Blame | None:
        """None if nothing on this node took the core: it stood idle, or a hypervisor had it."""
        if not self._scanned:
            return Blame("unknown")
        enough = _EXPLAINS * lost_share * self._scanned
        if self._throttled >= enough > 0:  # whatever runs meanwhile has taken nothing
            return Blame("quota")
        takers = self._busiest_first()
        outside = [taker for taker in takers if not self._job.owns(taker.latest)]
        inside = [taker for taker in takers if self._job.owns(taker.latest)]
        inside.sort(key=lambda taker: taker.latest.tid in self._job.ranks)  # another rank is the least likely cause
        # A rank that keeps blocking, and then waits behind the kernel's threads, is waiting for its own I/O.
        own_io = outside and outside[0].latest.kernel and asleep_share >= _BLOCKED_SHARE
        for cause, group in (("io" if own_io else "external", outside), ("own_job", inside)):
            if group and sum(taker.run_seconds for taker in group) >= enough:
                return Blame(cause, group[0])
        return None if self._unused >= enough else Blame("unknown")

    def features(self, taker: Taker | None) -> dict[str, float]:
        """What is not known is left out."""
        known = {}
        if self._accounted:
            known["core_system_share"] = self._system / self._accounted
            known["core_softirq_share"] = self._softirq / self._accounted
        if not taker:
            return known
        ticked = taker.user_seconds + taker.system_seconds
        known["system_share"] = taker.system_seconds / ticked if ticked else math.nan
        known["page_faults_a_second"] = taker.page_faults / taker.run_seconds if taker.run_seconds else math.nan
        # A thread inside a rank shares the rank's memory and sockets, which say nothing about it.
        if taker.latest.pid not in self._job.ranks:
            known["resident_bytes"] = taker.resident_bytes
            known["sockets"] = math.nan if taker.sockets is None else taker.sockets
        if taker.working_sets:
            known["anonymous_working_set"] = statistics.median(one.anonymous_bytes for one in taker.working_sets)
            known["working_set"] = statistics.median(one.total_bytes for one in taker.working_sets)
        return known

    def _busiest_first(self) -> list[Taker]:
        return sorted(self._takers.values(), key=lambda taker: -taker.run_seconds)
